//! TAO's objects and associations. Arguments and replies are `u64`s, then any data.
//!
//! The associations of one type from one object are a sorted set, newest first, so a list can be far
//! longer than one record. A list in a reply is `id2 time length data`, over and over.

use skelf_sdk::{Db, Result, SortedSet, cast};

/// id -> type, data
const OBJECTS: u64 = 3;
/// id1, type, id2 -> time, data
const ASSOCIATIONS: u64 = 4;
/// A set for each id1 and type. A member is an id2, big-endian, and its score is minus the time.
const LISTS: u64 = 5;
const LAST_ID: &[u8] = b"last id";
const MAX_LIMIT: u64 = 6000;

/// `type data`: adds an object, and replies with its id.
pub async fn obj_add(db: &Db) -> Result<()> {
    cast::split::<u64>(db.args())?;
    let id = match db.get(OBJECTS, LAST_ID).await? {
        Some(last) => cast::view::<u64>(&last)? + 1,
        None => 1,
    };
    db.set(OBJECTS, LAST_ID, cast::bytes(&id)).await?;
    db.set(OBJECTS, cast::bytes(&id), db.args()).await?;
    db.resp(cast::bytes(&id))
}

/// `id`: replies with `type data`.
pub async fn obj_get(db: &Db) -> Result<()> {
    let id = cast::view::<[u8; 8]>(db.args())?;
    db.resp(&db.get(OBJECTS, id).await?.ok_or("no such object")?)
}

/// `id data`: replaces an object's data.
pub async fn obj_update(db: &Db) -> Result<()> {
    let (id, data) = cast::split::<[u8; 8]>(db.args())?;
    let old = db.get(OBJECTS, id).await?.ok_or("no such object")?;
    let (kind, _) = cast::split::<[u8; 8]>(&old)?;
    db.set(OBJECTS, id, &[kind, data].concat()).await
}

/// `id`: deletes an object, and replies 1 if there was one.
pub async fn obj_delete(db: &Db) -> Result<()> {
    let found = db.delete(OBJECTS, cast::view::<[u8; 8]>(db.args())?).await?;
    db.resp(cast::bytes(&u64::from(found)))
}

/// `id1 type id2 time data`: adds an association, or replaces it.
pub async fn assoc_add(db: &Db) -> Result<()> {
    let (&[id1, kind, id2, time], _) = cast::split::<[u64; 4]>(db.args())?;
    list(db, id1, kind)?.insert(&id2.to_be_bytes(), -i64::try_from(time)?).await?;
    let (key, value) = db.args().split_at(24);
    db.set(ASSOCIATIONS, key, value).await
}

/// `id1 type id2`: deletes an association, and replies 1 if there was one.
pub async fn assoc_delete(db: &Db) -> Result<()> {
    let &[id1, kind, id2] = cast::view::<[u64; 3]>(db.args())?;
    list(db, id1, kind)?.remove(&id2.to_be_bytes()).await?;
    db.resp(cast::bytes(&u64::from(db.delete(ASSOCIATIONS, db.args()).await?)))
}

/// `id1 type id2...`: lists those of the associations that exist.
pub async fn assoc_get(db: &Db) -> Result<()> {
    let (&[id1, kind], id2s) = cast::split::<[u64; 2]>(db.args())?;
    reply_with(db, id1, kind, cast::view(id2s)?).await
}

/// `id1 type`: replies with the length of the list.
pub async fn assoc_count(db: &Db) -> Result<()> {
    let &[id1, kind] = cast::view::<[u64; 2]>(db.args())?;
    db.resp(cast::bytes(&list(db, id1, kind)?.len().await?))
}

/// `id1 type position limit`: lists associations, starting `position` from the newest.
pub async fn assoc_range(db: &Db) -> Result<()> {
    let &[id1, kind, position, limit] = cast::view::<[u64; 4]>(db.args())?;
    reply_with_range(db, id1, kind, position, limit).await
}

/// `id1 type high low limit`: lists the newest associations with `low <= time <= high`.
pub async fn assoc_time_range(db: &Db) -> Result<()> {
    let &[id1, kind, high, low, limit] = cast::view::<[u64; 5]>(db.args())?;
    let list = list(db, id1, kind)?;
    let start = list.count_below(-i64::try_from(high).unwrap_or(i64::MAX)).await?;
    let end = list.count_below(1 - i64::try_from(low)?).await?;
    reply_with_range(db, id1, kind, start, limit.min(end.saturating_sub(start))).await
}

fn list(db: &Db, id1: u64, kind: u64) -> Result<SortedSet<'_>> {
    SortedSet::new(db, LISTS, cast::bytes(&[id1, kind]))
}

async fn reply_with_range(db: &Db, id1: u64, kind: u64, start: u64, limit: u64) -> Result<()> {
    let mut id2s = Vec::new();
    let ranks = start..start.saturating_add(limit.min(MAX_LIMIT));
    for entry in list(db, id1, kind)?.range(ranks).await? {
        id2s.push(u64::from_be_bytes(entry.member[..].try_into()?));
    }
    reply_with(db, id1, kind, &id2s).await
}

async fn reply_with(db: &Db, id1: u64, kind: u64, id2s: &[u64]) -> Result<()> {
    let keys: Vec<_> = id2s.iter().map(|id2| [id1, kind, *id2]).collect();
    let found = db.multiget(ASSOCIATIONS, keys.iter().map(cast::bytes)).await?;
    for (id2, association) in id2s.iter().zip(found) {
        if let Some(association) = association {
            let (time, data) = cast::split::<u64>(&association)?;
            db.resp(cast::bytes(&[*id2, *time, data.len() as u64]))?;
            db.resp(data)?;
            db.yield_now().await;
        }
    }
    Ok(())
}
