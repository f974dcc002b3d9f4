//! Adds up the first bytes of the records that another record lists, all in table 0.

use skelf_sdk::{Db, ReadBuf, Result};

/// `LIST`, whose value is a run of 8-byte keys: replies with the sum, as a `u64`.
pub async fn sum(db: &Db) -> Result<()> {
    let list = db.get(0, db.args()).await?.ok_or("no such list")?;
    let mut total = 0u64;
    for key in list.chunks(8) {
        total += first_byte(db.get(0, key).await?);
    }
    db.resp(&total.to_le_bytes())
}

/// The length of the listed keys as one byte, then `LIST`: the same sum, from one multiget.
pub async fn multisum(db: &Db) -> Result<()> {
    let &[key_len @ 1..=255, ref name @ ..] = db.args() else {
        return Err("expected a key length, then the list's key".into());
    };
    let list = db.get(0, name).await?.ok_or("no such list")?;
    let values = db.multiget(0, list.chunks(usize::from(key_len))).await?;
    db.resp(&values.into_iter().map(first_byte).sum::<u64>().to_le_bytes())
}

/// An absent or empty record counts as zero.
fn first_byte(value: Option<ReadBuf>) -> u64 {
    value.and_then(|value| value.first().copied()).map_or(0, u64::from)
}
