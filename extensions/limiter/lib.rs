//! An exact sliding-window rate limiter. A key's record holds the times of its recent hits, and
//! expires with the last of them.

use skelf_sdk::{Db, Result, cast};

const HITS: u64 = 6;
const MAX_LIMIT: usize = 10_000;

/// `KEY LIMIT WINDOW_MS`: allows at most `LIMIT` hits in any window. Replies `allowed N`, with the
/// hits that remain, or `denied MS`, with the time to wait.
pub async fn hit(db: &Db) -> Result<()> {
    let [key, limit, window_ms] = db.words()?;
    let (limit, window_ms): (usize, u64) = (limit.parse()?, window_ms.parse()?);
    if !(1..=MAX_LIMIT).contains(&limit) {
        return Err(format!("the limit must be 1 to {MAX_LIMIT}").into());
    }
    let record = db.get(HITS, key.as_bytes()).await?;
    let times: &[u64] = record.as_deref().map_or(Ok(&[][..]), cast::view)?;
    // An attempt that started later may have committed first, so keep the times in order.
    let now_ms = db.now_ms().max(times.last().copied().unwrap_or(0));
    let recent = &times[times.partition_point(|time| now_ms - time >= window_ms)..];
    if recent.len() >= limit {
        let age_ms = now_ms - recent[recent.len() - limit];
        return db.resp_text(format!("denied {}", window_ms - age_ms));
    }
    let times = [recent, &[now_ms]].concat();
    let ttl_ms = window_ms.saturating_add(now_ms - db.now_ms());
    db.set_with_ttl(HITS, key.as_bytes(), cast::bytes(&times[..]), ttl_ms).await?;
    db.resp_text(format!("allowed {}", limit - times.len()))
}
