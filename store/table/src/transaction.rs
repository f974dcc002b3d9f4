//! The reads and buffered writes of one optimistic transaction.

use alloc::vec::Vec;
use core::ops::Range;

use crate::draft::Draft;
use crate::journal::{Change, Changes};
use crate::record::Record;

/// The most room that a cleared transaction keeps.
const MAX_SPARE_BYTES: usize = 64 << 10;

/// A key whose bytes lie in a buffer beside it.
pub(crate) struct Key {
    pub hash: u64,
    pub table: u64,
    pub bytes: Range<usize>,
}

pub(crate) enum Write {
    Put(Draft),
    Delete(Key),
}

impl Write {
    pub fn hash(&self) -> u64 {
        match self {
            Self::Put(draft) => draft.hash,
            Self::Delete(key) => key.hash,
        }
    }

    pub fn table_and_key<'a>(&'a self, keys: &'a [u8]) -> (u64, &'a [u8]) {
        match self {
            Self::Put(draft) => (draft.record().table(), draft.record().key()),
            Self::Delete(key) => (key.table, &keys[key.bytes.clone()]),
        }
    }
}

/// What a transaction has read and means to write. Reuse one, and it allocates nothing once warm,
/// up to about a thousand entries. The caller bounds its size.
#[derive(Default)]
pub struct Transaction {
    pub(crate) reads: Vec<(Key, u64)>,
    pub(crate) writes: Vec<Write>,
    pub(crate) keys: Vec<u8>,
}

impl Transaction {
    /// Notes that the key was seen with `version`, or seen absent if that is 0.
    #[inline]
    pub fn read(&mut self, hash: u64, table: u64, key: &[u8], version: u64) {
        let key = self.key(hash, table, key);
        self.reads.push((key, version));
    }

    /// Buffers a put. The last write to a key wins; earlier drafts stay readable until the end.
    #[inline]
    pub fn put(&mut self, draft: Draft) {
        self.writes.push(Write::Put(draft));
    }

    /// Buffers a delete.
    pub fn delete(&mut self, hash: u64, table: u64, key: &[u8]) {
        let key = self.key(hash, table, key);
        self.writes.push(Write::Delete(key));
    }

    /// The last buffered write to the key, if any: its draft, or `None` for a delete.
    #[inline]
    pub fn written(&self, hash: u64, table: u64, key: &[u8]) -> Option<Option<Record<'_>>> {
        let is_key = |write: &&Write| {
            write.hash() == hash && write.table_and_key(&self.keys) == (table, key)
        };
        self.writes.iter().rev().find(is_key).map(|write| match write {
            Write::Put(draft) => Some(draft.record()),
            Write::Delete(_) => None,
        })
    }

    /// The table, key and version of each read, in order.
    pub fn reads(&self) -> impl ExactSizeIterator<Item = (u64, &[u8], u64)> {
        self.reads.iter().map(|(key, version)| (key.table, &self.keys[key.bytes.clone()], *version))
    }

    /// The buffered writes, in order.
    pub fn writes(&self) -> impl ExactSizeIterator<Item = Change<'_>> + Clone {
        Changes::of(&self.writes, &self.keys)
    }

    /// Forgets the reads and drops the writes.
    #[inline]
    pub fn clear(&mut self) {
        self.reads.clear();
        self.writes.clear();
        self.keys.clear();
        let entries = self.reads.capacity().max(self.writes.capacity());
        if entries * size_of::<(Key, u64)>() + self.keys.capacity() > MAX_SPARE_BYTES {
            *self = Self::default();
        }
    }

    #[inline]
    fn key(&mut self, hash: u64, table: u64, key: &[u8]) -> Key {
        let start = self.keys.len();
        self.keys.extend_from_slice(key);
        Key { hash, table, bytes: start..self.keys.len() }
    }
}
