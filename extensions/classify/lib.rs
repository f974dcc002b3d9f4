//! Inference over 25 features, with models stored as records in table 0.
//!
//! Every function takes the features, each an `f32`, then the model's key.

use skelf_sdk::collections::BTreeMap;
use skelf_sdk::{Db, ReadBuf, Result, cast};

type Features = [f32; 25];

/// The model is 25 weights and a bias, each an `f32`. Replies with the probability, an `f32`.
pub async fn logistic(db: &Db) -> Result<()> {
    let (features, model) = load(db).await?;
    let [weights @ .., bias] = cast::view::<[f32; 26]>(&model)?;
    let terms = weights.iter().zip(features).map(|(w, x)| f64::from(*w) * f64::from(*x));
    let probability = 1.0 / (1.0 + exp(-(f64::from(*bias) + terms.sum::<f64>())));
    db.resp(cast::bytes(&(probability as f32)))
}

/// The model is a run of nodes, the root first. Replies with the class, a `u32`.
///
/// A node is `feature: u32, threshold: f32, left: u32, right: u32`. A feature at or below the
/// threshold goes left. In a leaf, `feature` is 25 or more and `left` is the class.
pub async fn tree(db: &Db) -> Result<()> {
    let (features, model) = load(db).await?;
    db.resp(cast::bytes(&decide(features, &model)?))
}

/// The model is a run of the 8-byte keys of trees. Replies with the class that most of them choose,
/// a `u32`. A tie goes to the lowest class.
pub async fn forest(db: &Db) -> Result<()> {
    let (features, model) = load(db).await?;
    let mut votes = BTreeMap::new();
    for tree in db.multiget(0, model.chunks(8)).await? {
        *votes.entry(decide(features, &tree.ok_or("no such tree")?)?).or_insert(0u32) += 1;
        db.yield_now().await;
    }
    let (class, _) = votes.iter().rev().max_by_key(|vote| vote.1).ok_or("the forest is empty")?;
    db.resp(cast::bytes(class))
}

async fn load(db: &Db) -> Result<(&Features, ReadBuf)> {
    let (features, key) = cast::split(db.args())?;
    Ok((features, db.get(0, key).await?.ok_or("no such model")?))
}

fn decide(features: &Features, tree: &[u8]) -> Result<u32> {
    let nodes = cast::view::<[[u32; 4]]>(tree)?;
    let mut at = 0;
    for _ in nodes {
        let &[feature, threshold, left, right] = nodes.get(at as usize).ok_or("no such node")?;
        let Some(value) = features.get(feature as usize) else { return Ok(left) };
        at = if *value <= f32::from_bits(threshold) { left } else { right };
    }
    Err("the tree has no leaf on this path".into())
}

/// `core` has no `exp`. This is 2^k, times a Taylor series for the small remainder.
fn exp(x: f64) -> f64 {
    let x = x.clamp(-700.0, 700.0);
    let k = (x * core::f64::consts::LOG2_E) as i64;
    let rest = x - k as f64 * core::f64::consts::LN_2;
    let series = (1..=12).rev().fold(1.0, |sum, n| 1.0 + sum * rest / f64::from(n));
    series * f64::from_bits(((k + 1023) as u64) << 52)
}
