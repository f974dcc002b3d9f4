//! A sorted set that spans many records.
//!
//! ```text
//! name length u8 | name | 'm' | member   ->  score i64
//! name length u8 | name | 'n' | id u64   ->  a node of the tree; the root is node 0
//! ```

mod node;
mod tree;

use alloc::vec::Vec;
use core::ops::Range;

use crate::{Db, Result, cast};
use tree::{Edit, Tree};

/// A member and its score. Entries are ordered by score, then by member.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    /// The score.
    pub score: i64,
    /// The member.
    pub member: Vec<u8>,
}

/// Distinct members, each with a score, in order of score.
///
/// An operation touches a few records however large the set is, and an empty set has none. Every
/// change writes the root, so changes to one set take turns. Keep other records out of its table;
/// sets with different names can share one.
pub struct SortedSet<'a>(Tree<'a>);

impl<'a> SortedSet<'a> {
    /// The longest name of a set.
    pub const MAX_NAME_BYTES: usize = 255;
    /// The longest member.
    pub const MAX_MEMBER_BYTES: usize = 512;

    /// The set called `name` in `table`. This reads nothing.
    pub fn new(db: &'a Db, table: u64, name: &[u8]) -> Result<Self> {
        let len = u8::try_from(name.len()).map_err(|_| "a sorted set's name is over 255 bytes")?;
        Ok(Self(Tree { db, table, prefix: [&[len], name].concat() }))
    }

    /// How many members there are.
    pub async fn len(&self) -> Result<u64> {
        self.0.len().await
    }

    /// Whether there are none.
    pub async fn is_empty(&self) -> Result<bool> {
        Ok(self.len().await? == 0)
    }

    /// A member's score.
    pub async fn score(&self, member: &[u8]) -> Result<Option<i64>> {
        let found = self.0.db.get(self.0.table, &self.member_key(member)?).await?;
        found.map(|score| cast::view(&score).copied()).transpose()
    }

    /// Adds a member or changes its score, and returns the score it had.
    pub async fn insert(&self, member: &[u8], score: i64) -> Result<Option<i64>> {
        let old = self.score(member).await?;
        if old == Some(score) {
            return Ok(old);
        }
        if let Some(old) = old {
            self.0.edit(Edit::Remove, old, member).await?;
        }
        self.0.edit(Edit::Insert, score, member).await?;
        self.0.db.set(self.0.table, &self.member_key(member)?, cast::bytes(&score)).await?;
        Ok(old)
    }

    /// Removes a member, and returns the score it had.
    pub async fn remove(&self, member: &[u8]) -> Result<Option<i64>> {
        let Some(score) = self.score(member).await? else { return Ok(None) };
        self.0.edit(Edit::Remove, score, member).await?;
        self.0.db.delete(self.0.table, &self.member_key(member)?).await?;
        Ok(Some(score))
    }

    /// How many members come before this one.
    pub async fn rank(&self, member: &[u8]) -> Result<Option<u64>> {
        let Some(score) = self.score(member).await? else { return Ok(None) };
        self.0.count_before(score, member).await.map(Some)
    }

    /// How many members score less than `score`. With [`range`](Self::range), this selects by score.
    pub async fn count_below(&self, score: i64) -> Result<u64> {
        self.0.count_before(score, &[]).await
    }

    /// The entries with these ranks, or as many of them as exist.
    pub async fn range(&self, ranks: Range<u64>) -> Result<Vec<Entry>> {
        self.0.range(ranks).await
    }

    /// The least entry.
    pub async fn first(&self) -> Result<Option<Entry>> {
        Ok(self.range(0..1).await?.pop())
    }

    /// Removes and returns the least entry.
    pub async fn pop_first(&self) -> Result<Option<Entry>> {
        let first = self.first().await?;
        if let Some(entry) = &first {
            self.remove(&entry.member).await?;
        }
        Ok(first)
    }

    fn member_key(&self, member: &[u8]) -> Result<Vec<u8>> {
        if member.len() > Self::MAX_MEMBER_BYTES {
            return Err("a sorted set's member is over 512 bytes".into());
        }
        Ok([&self.0.prefix[..], b"m", member].concat())
    }
}
