//! The calls that the paper's figures need, beside those that are shipped.

use skelf_sdk::{Db, Result, cast};

/// A `u32`, then the key of a record whose number is a multiple of 128: reads those 128 records,
/// yielding after every so many, and replies with the sum of their first bytes.
pub async fn gets(db: &Db) -> Result<()> {
    let (&per_yield, first) = cast::split::<u32>(db.args())?;
    let (mut key, mut total) = (*cast::view::<[u8; 30]>(first)?, 0u64);
    for turn in 0..128u8 {
        // A key ends in its number, as one letter for each four bits.
        (key[28], key[29]) = (first[28] + turn / 16, first[29] + turn % 16);
        total += db.get(0, &key).await?.map_or(0, |value| u64::from(value[0]));
        if u32::from(turn + 1) % per_yield == 0 {
            db.yield_now().await;
        }
    }
    db.resp(cast::bytes(&total))
}

/// A `u32`, then the key of a list of 30-byte keys: adds up the first bytes of its members, makes the
/// sum odd, and raises it to that power one multiplication at a time.
pub async fn power(db: &Db) -> Result<()> {
    let (&exponent, name) = cast::split::<u32>(db.args())?;
    let list = db.get(0, name).await?.ok_or("no such list")?;
    let members = db.multiget(0, list.chunks(30)).await?;
    let base = members.iter().flatten().map(|value| u64::from(value[0])).sum::<u64>() | 1;
    let power =
        (0..exponent).fold(1u64, |power, _| power.wrapping_mul(core::hint::black_box(base)));
    db.resp(cast::bytes(&power))
}

/// A `u64`: yields that many times, and replies with it. In the simulator each yield takes one tick.
pub async fn dawdle(db: &Db) -> Result<()> {
    for _ in 0..*cast::view::<u64>(db.args())? {
        db.yield_now().await;
    }
    db.resp(db.args())
}
