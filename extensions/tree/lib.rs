//! Chains of dependent gets in table 0, each of which would cost a client one round trip.

use skelf_sdk::{Db, Result, cast};

const MAX_DEPTH: usize = 64;
/// A rotation and a multiplication that depend on each other.
const CYCLES_PER_STEP: u32 = 4;
const STEPS_PER_YIELD: u32 = 512;

/// The root's key and a target, both `u64`: replies with the target's value, a `u64`.
///
/// A node is a `u64`, 1 in a leaf and 0 in a branch, then pairs of `u64` in rising order. A leaf's
/// pairs are a target and its value. A branch's are the least target under a child, and its key.
pub async fn find(db: &Db) -> Result<()> {
    let &[mut key, target] = cast::view::<[u64; 2]>(db.args())?;
    for _ in 0..MAX_DEPTH {
        let node = db.get(0, cast::bytes(&key)).await?.ok_or("no such node")?;
        let (&leaf, pairs) = cast::split::<u64>(&node)?;
        let pairs = cast::view::<[[u64; 2]]>(pairs)?;
        match pairs[..pairs.partition_point(|pair| pair[0] <= target)].last() {
            Some(&[_, child]) if leaf == 0 => key = child,
            Some(&[found, value]) if found == target => return db.resp(cast::bytes(&value)),
            _ => return Err("not found".into()),
        }
    }
    Err("the tree is too deep".into())
}

/// `gets` and `cycles`, both `u32`, then a key: follows that many records, each of which starts with
/// the next key. Then hashes the last key for about that many cycles, and replies with the `u64`.
pub async fn walk(db: &Db) -> Result<()> {
    let (&[gets, cycles], first) = cast::split::<[u32; 2]>(db.args())?;
    let mut record;
    let mut key = first;
    for _ in 0..gets {
        record = db.get(0, key).await?.ok_or("no such key")?;
        key = record.get(..first.len()).ok_or("the record is shorter than a key")?;
    }
    let mut hash = key.iter().fold(1u64, |hash, byte| hash.rotate_left(8) ^ u64::from(*byte));
    let mut steps = cycles / CYCLES_PER_STEP;
    while steps > 0 {
        let batch = steps.min(STEPS_PER_YIELD);
        for _ in 0..batch {
            hash = hash.rotate_left(29).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        }
        steps -= batch;
        db.yield_now().await;
    }
    db.resp(cast::bytes(&hash))
}
