//! Leaderboards. The highest score has rank 1, and ties go by name.

use skelf_sdk::{Db, Result, SortedSet};

/// A sorted set puts the least first, so these hold `!score`, which reverses the order.
const BOARDS: u64 = 9;

/// `BOARD PLAYER POINTS`: adds to a score, which starts at zero, and replies with the new one.
pub async fn add(db: &Db) -> Result<()> {
    let [board, player, points] = db.words()?;
    let board = SortedSet::new(db, BOARDS, board.as_bytes())?;
    let old = board.score(player.as_bytes()).await?.map_or(0, |stored| !stored);
    let score = old.checked_add(points.parse()?).ok_or("the score overflows")?;
    board.insert(player.as_bytes(), !score).await?;
    db.resp_text(score)
}

/// `BOARD PLAYER`: replies `RANK SCORE`.
pub async fn rank(db: &Db) -> Result<()> {
    let [board, player] = db.words()?.map(str::as_bytes);
    let board = SortedSet::new(db, BOARDS, board)?;
    let found = board.rank(player).await?.zip(board.score(player).await?);
    let (ahead, stored) = found.ok_or("no such player")?;
    db.resp_text(format!("{} {}", ahead + 1, !stored))
}

/// `BOARD SKIP COUNT`: replies with a line of `PLAYER SCORE` for each of `COUNT` players.
pub async fn top(db: &Db) -> Result<()> {
    let [board, skip, count] = db.words()?;
    let skip: u64 = skip.parse()?;
    let board = SortedSet::new(db, BOARDS, board.as_bytes())?;
    for entry in board.range(skip..skip.saturating_add(count.parse()?)).await? {
        db.resp(&entry.member)?;
        db.resp_text(format!(" {}\n", !entry.score))?;
        db.yield_now().await;
    }
    Ok(())
}

/// `BOARD PLAYER`: removes a player. Replies `1`, or `0` if there was none.
pub async fn remove(db: &Db) -> Result<()> {
    let [board, player] = db.words()?.map(str::as_bytes);
    let removed = SortedSet::new(db, BOARDS, board)?.remove(player).await?;
    db.resp_text(u8::from(removed.is_some()))
}
