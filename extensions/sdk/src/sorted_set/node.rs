//! The record format of one node.
//!
//! ```text
//! version u8 = 1 | level u8 | last id u64 | items
//! item in a leaf (level 0):  score i64 | member length u16 | member
//! item in a branch:          the least entry below it, as above | child id u64 | entries below u64
//! ```

use alloc::vec::Vec;

use crate::{Error, Result};

const VERSION: u8 = 1;
/// A node with more items is split.
pub(super) const MAX_ITEMS: usize = 64;

pub(super) fn damaged() -> Error {
    "a sorted set's records are damaged: does something else write to its table?".into()
}

#[derive(Clone, Copy)]
pub(super) struct Item<'a> {
    pub score: i64,
    pub member: &'a [u8],
    pub child: u64,
    /// How many entries it stands for: 1 in a leaf.
    pub count: u64,
}

impl<'a> Item<'a> {
    pub fn entry(&self) -> (i64, &'a [u8]) {
        (self.score, self.member)
    }
}

#[derive(Default)]
pub(super) struct Node<'a> {
    pub level: u8,
    /// The highest node id in use. Only the root's is kept up to date.
    pub last_id: u64,
    pub items: Vec<Item<'a>>,
}

impl<'a> Node<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        Self::read(bytes).filter(|node| !node.items.is_empty()).ok_or_else(damaged)
    }

    fn read(mut rest: &'a [u8]) -> Option<Self> {
        let [VERSION, level] = take(&mut rest)? else { return None };
        let last_id = u64::from_le_bytes(take(&mut rest)?);
        let mut items = Vec::with_capacity((rest.len() / 10 + 1).min(MAX_ITEMS + 1));
        while !rest.is_empty() {
            let score = i64::from_le_bytes(take(&mut rest)?);
            let len = u16::from_le_bytes(take(&mut rest)?);
            let member = rest.split_off(..usize::from(len))?;
            let (child, count) = match level {
                0 => (0, 1),
                _ => (u64::from_le_bytes(take(&mut rest)?), u64::from_le_bytes(take(&mut rest)?)),
            };
            items.push(Item { score, member, child, count });
        }
        Some(Self { level, last_id, items })
    }

    pub fn encode(&self) -> Vec<u8> {
        let len = 10 + self.items.iter().map(|item| 26 + item.member.len()).sum::<usize>();
        let mut bytes = Vec::with_capacity(len);
        bytes.extend([VERSION, self.level]);
        bytes.extend(self.last_id.to_le_bytes());
        for item in &self.items {
            bytes.extend(item.score.to_le_bytes());
            bytes.extend((item.member.len() as u16).to_le_bytes());
            bytes.extend_from_slice(item.member);
            if self.level != 0 {
                bytes.extend(item.child.to_le_bytes());
                bytes.extend(item.count.to_le_bytes());
            }
        }
        bytes
    }

    /// The position of the child that holds this entry, or would.
    pub fn child_for(&self, entry: (i64, &[u8])) -> usize {
        self.items.partition_point(|item| item.entry() <= entry).saturating_sub(1)
    }
}

/// How many entries these items stand for.
pub(super) fn total(items: &[Item]) -> u64 {
    items.iter().fold(0, |total, item| total.saturating_add(item.count))
}

fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}
