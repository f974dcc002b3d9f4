//! A get and a put on table 0, as extensions: the least that a call can cost.

use skelf_sdk::{Db, Result, cast};

/// `KEY`: replies with its value.
pub async fn get(db: &Db) -> Result<()> {
    let value = db.get(0, db.args()).await?.ok_or("no such key")?;
    db.resp(&value)
}

/// The key's length as a `u16`, the key, then the value: stores it with a single copy.
pub async fn put(db: &Db) -> Result<()> {
    let (key_len, rest) = cast::split::<u16>(db.args())?;
    let (key, value) =
        rest.split_at_checked(usize::from(*key_len)).ok_or("the key is cut short")?;
    let mut record = db.alloc(0, key, value.len())?;
    record.copy_from_slice(value);
    db.put(record).await
}

/// Replies with its arguments, and touches no record.
pub async fn echo(db: &Db) -> Result<()> {
    db.resp(db.args())
}
