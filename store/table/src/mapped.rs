//! Gets from another process, which maps a heap read-only and can pin nothing.
//!
//! Memory may be reused under such a reader at any moment, so it checks every offset against the
//! mapping, copies what it finds, and keeps the copy only if no reuse began in the meantime.

#![allow(unsafe_code)]

use core::sync::atomic::{Ordering, fence};

use crate::PAGE_BYTES;
use crate::bucket::Entry;
use crate::hash::Hasher;
use crate::index::Directory;
use crate::memory::{Memory, PAGE};
use crate::record::{Layout, Meta, OPTIONAL, RETIRED, Record};
use crate::sync::relax;

/// The offsets of the words in page 0.
pub(crate) mod header {
    /// Holds [`FORMAT_1`], or 0 once the heap is gone.
    pub const FORMAT: u64 = 0;
    pub const HASH_KEYS: u64 = 8;
    pub const DIRECTORY: u64 = 24;
    pub const CLEARED: u64 = 32;
    /// Rises before memory that the index once led to is reused.
    pub const REUSES: u64 = 40;

    pub const FORMAT_1: u64 = u64::from_le_bytes(*b"\x01skelfhp");
}

const MAX_ATTEMPTS: u32 = 256;

/// Why a mapped get gave no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MappedError {
    /// The tenant was removed, or the heap has a format that this reader does not know.
    #[error("the mapping holds no heap of a known format")]
    Closed,
    /// Writers kept getting in the way. Ask the server instead.
    #[error("the record kept changing while it was read")]
    Contended,
}

/// What a mapped get found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Found {
    /// The length of the whole value, which may be more than was copied.
    pub len: usize,
    /// The record's version.
    pub version: u64,
    /// Its flags and expiry.
    pub meta: Meta,
}

/// What was read cannot be trusted.
struct Torn;

/// A read-only view of a heap made by [`crate::Heap::in_region`]. It never writes.
pub struct MappedHeap {
    memory: Memory,
    len: u64,
}

impl MappedHeap {
    /// Views the `len` bytes at `start`, whatever they hold.
    ///
    /// # Safety
    ///
    /// They are mapped, and readable during every call of [`MappedHeap::get`].
    ///
    /// # Panics
    ///
    /// If they do not start with a whole, aligned page.
    pub unsafe fn new(start: *const u8, len: usize) -> Self {
        assert!(start.addr().is_multiple_of(PAGE_BYTES) && len >= PAGE_BYTES);
        Self { memory: Memory(start.expose_provenance()), len: len as u64 }
    }

    /// Copies as much of the key's value as fits into `value`. What `value` holds beyond that, or
    /// when nothing is found, is unspecified.
    pub fn get(
        &self,
        table: u64,
        key: &[u8],
        now_ms: u64,
        value: &mut [u8],
    ) -> Result<Option<Found>, MappedError> {
        let field = |offset| self.memory.word(offset).load();
        let hash =
            Hasher([field(header::HASH_KEYS), field(header::HASH_KEYS + 8)]).hash(table, key);
        for _ in 0..MAX_ATTEMPTS {
            let (reuses, cleared) = (field(header::REUSES), field(header::CLEARED));
            let found = self.search(Directory(field(header::DIRECTORY)), hash, |entry| {
                let record = match self.record(entry) {
                    Ok(record) if !record.is(table, key) => return None,
                    Ok(record) if record.is_live(cleared, now_ms) => record,
                    other => return Some(other.map(|_| None)),
                };
                let (len, version, meta) = (record.value().len(), record.version(), record.meta());
                let copied = len.min(value.len());
                value[..copied].copy_from_slice(&record.value()[..copied]);
                Some(Ok(Some(Found { len, version, meta })))
            });
            // As with any sequence lock, the copy may have raced; then it is thrown away unread.
            fence(Ordering::Acquire);
            if field(header::FORMAT) != header::FORMAT_1 {
                return Err(MappedError::Closed);
            }
            if let (Ok(found), true) = (found, field(header::REUSES) == reuses) {
                return Ok(found);
            }
            relax();
        }
        Err(MappedError::Contended)
    }

    fn search(
        &self,
        directory: Directory,
        hash: u64,
        check: impl FnMut(Entry) -> Option<Result<Option<Found>, Torn>>,
    ) -> Result<Option<Found>, Torn> {
        if !directory.offset().is_multiple_of(4) {
            return Err(Torn);
        }
        self.check(directory.offset(), 4 * directory.len())?;
        let segment = directory.segment_of(self.memory, hash);
        self.check(segment.offset(), PAGE)?;
        segment.search(self.memory, hash, check).unwrap_or(Ok(None))
    }

    fn record(&self, entry: Entry) -> Result<Record<'_>, Torn> {
        let offset = entry.slot.record();
        self.check(offset, OPTIONAL)?;
        let (version, layout) =
            (self.memory.word(offset).load(), Layout::read(self.memory, offset));
        // The layout must be read once only: the bounds below are checked against this copy.
        let layout = core::hint::black_box(layout);
        self.check(offset, layout.value_at() + layout.value_len() as u64)?;
        if entry.slot.is_locked() || version & RETIRED != 0 {
            return Err(Torn);
        }
        Ok(Record::with_layout(self.memory, offset, version, layout))
    }

    fn check(&self, offset: u64, len: u64) -> Result<(), Torn> {
        if offset >= PAGE && offset + len <= self.len { Ok(()) } else { Err(Torn) }
    }
}
