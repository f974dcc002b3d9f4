//! Counters, kept in table 0 as decimal text.

use skelf_sdk::{Db, Result};

/// `KEY AMOUNT`: adds to a counter, which starts at zero, and replies with the new value.
pub async fn add(db: &Db) -> Result<()> {
    let [key, amount] = db.words()?;
    let value = read(db, key).await?.checked_add(amount.parse()?).ok_or("the counter overflows")?;
    db.set(0, key.as_bytes(), value.to_string().as_bytes()).await?;
    db.resp_text(value)
}

/// `KEY`: replies with its value.
pub async fn get(db: &Db) -> Result<()> {
    let [key] = db.words()?;
    db.resp_text(read(db, key).await?)
}

async fn read(db: &Db, key: &str) -> Result<i64> {
    match db.get(0, key.as_bytes()).await? {
        Some(value) => Ok(str::from_utf8(&value)?.parse()?),
        None => Ok(0),
    }
}
