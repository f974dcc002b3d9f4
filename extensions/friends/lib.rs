//! A friendship graph. Each person's record lists their friends, each followed by a space.

use skelf_sdk::collections::BTreeSet;
use skelf_sdk::{Db, ReadBuf, Result};

const FRIENDS: u64 = 1;

/// `A B`: makes them friends. Replies `1`, or `0` if they already were.
pub async fn add(db: &Db) -> Result<()> {
    let [a, b] = db.words()?.map(str::as_bytes);
    if a == b {
        return Err("a friendship takes two people".into());
    }
    let lists = db.multiget(FRIENDS, [a, b]).await?;
    if names(&lists[0]).any(|name| name == b) {
        return db.resp(b"0");
    }
    for (person, list, friend) in [(a, &lists[0], b), (b, &lists[1], a)] {
        let old = list.as_deref().unwrap_or_default();
        db.set(FRIENDS, person, &[old, friend, b" "].concat()).await?;
    }
    db.resp(b"1")
}

/// `A`: how many friends A has.
pub async fn count(db: &Db) -> Result<()> {
    let [a] = db.words()?;
    db.resp_text(names(&db.get(FRIENDS, a.as_bytes()).await?).count())
}

/// `A B`: how many friends they share.
pub async fn mutual(db: &Db) -> Result<()> {
    let lists = db.multiget(FRIENDS, db.words::<2>()?).await?;
    let (mut seen, mut total) = (BTreeSet::new(), 0);
    for list in &lists {
        total += gather(db, &mut seen, list).await;
    }
    db.resp_text(total - seen.len())
}

/// `A`: how many people are exactly two hops from A.
pub async fn reach(db: &Db) -> Result<()> {
    let [a] = db.words()?.map(str::as_bytes);
    let friends = db.get(FRIENDS, a).await?;
    let lists = db.multiget(FRIENDS, names(&friends)).await?;
    let mut seen = BTreeSet::from([a]);
    gather(db, &mut seen, &friends).await;
    let nearer = seen.len();
    for list in &lists {
        gather(db, &mut seen, list).await;
    }
    db.resp_text(seen.len() - nearer)
}

fn names(list: &Option<ReadBuf>) -> impl Iterator<Item = &[u8]> {
    list.as_deref().unwrap_or_default().split(|byte| *byte == b' ').filter(|name| !name.is_empty())
}

/// Adds a list's names to `seen` and counts them, letting others run along the way.
async fn gather<'a>(db: &Db, seen: &mut BTreeSet<&'a [u8]>, list: &'a Option<ReadBuf>) -> usize {
    let mut count = 0;
    for name in names(list) {
        seen.insert(name);
        if count % 64 == 0 {
            db.yield_now().await;
        }
        count += 1;
    }
    count
}
