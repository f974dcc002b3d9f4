//! Locks with leases and fencing tokens.
//!
//! Each acquisition gets a higher token than the last. A holder can outlive its lease without knowing,
//! so it shows its token to whatever the lock guards, which refuses any lower than it has seen.

use skelf_sdk::{Db, Result, cast};

/// name -> the holder's token, until the lease ends
const LEASES: u64 = 7;
/// name -> the last token given
const TOKENS: u64 = 8;

/// `NAME LEASE_MS`: replies with a token, or `0` if the lock is held.
pub async fn acquire(db: &Db) -> Result<()> {
    let [name, lease_ms] = db.words()?;
    let (name, lease_ms) = (name.as_bytes(), lease_ms.parse()?);
    if token(db, LEASES, name).await?.is_some() {
        return db.resp(b"0");
    }
    let token = token(db, TOKENS, name).await?.unwrap_or(0) + 1;
    db.set(TOKENS, name, cast::bytes(&token)).await?;
    db.set_with_ttl(LEASES, name, cast::bytes(&token), lease_ms).await?;
    db.resp_text(token)
}

/// `NAME TOKEN LEASE_MS`: starts the lease afresh. Replies `1`, or `0` if the token has lost the lock.
pub async fn renew(db: &Db) -> Result<()> {
    let [name, mine, lease_ms] = db.words()?;
    let (name, mine, lease_ms) = (name.as_bytes(), mine.parse()?, lease_ms.parse()?);
    let held = token(db, LEASES, name).await? == Some(mine);
    if held {
        db.set_with_ttl(LEASES, name, cast::bytes(&mine), lease_ms).await?;
    }
    db.resp_text(u8::from(held))
}

/// `NAME TOKEN`: frees the lock. Replies `1`, or `0` if the token had lost it.
pub async fn release(db: &Db) -> Result<()> {
    let [name, mine] = db.words()?;
    let held = token(db, LEASES, name.as_bytes()).await? == Some(mine.parse()?);
    if held {
        db.delete(LEASES, name.as_bytes()).await?;
    }
    db.resp_text(u8::from(held))
}

async fn token(db: &Db, table: u64, name: &[u8]) -> Result<Option<u64>> {
    db.get(table, name).await?.map(|record| cast::view(&record).copied()).transpose()
}
