//! The index's directory, which maps the top bits of a hash to a segment (extendible hashing).
//!
//! Each entry is a 32-bit page number. A segment covers one aligned range of entries for all its
//! life: a split or a merge builds new segments and leaves the old ones, frozen, to their readers.

use core::ops::Range;

use crate::bucket::Segment;
use crate::memory::Memory;

/// A lock-free walk joins at most this many entries into one step.
const MAX_STRIDE: u64 = 1024;

/// The directory's offset, above eight bits that give the logarithm of its length.
#[derive(Clone, Copy)]
pub(crate) struct Directory(pub u64);

impl Directory {
    pub fn new(offset: u64, depth: u32) -> Self {
        Self(offset << 8 | u64::from(depth))
    }

    #[inline(always)]
    pub fn offset(self) -> u64 {
        self.0 >> 8
    }

    #[inline(always)]
    pub fn depth(self) -> u32 {
        self.0 as u32 & 31
    }

    pub fn len(self) -> u64 {
        1 << self.depth()
    }

    #[inline(always)]
    pub fn index_of(self, hash: u64) -> u64 {
        hash >> 32 >> (32 - self.depth())
    }

    /// The lowest hash of entry `index`; `None` past the end.
    pub fn first_hash(self, index: u64) -> Option<u64> {
        (index < self.len()).then(|| index << (32 - self.depth()) << 32)
    }

    /// The offset of entry `index`.
    #[inline(always)]
    pub fn entry(self, index: u64) -> u64 {
        self.offset() + 4 * index
    }

    #[inline(always)]
    pub fn get(self, memory: Memory, index: u64) -> Segment {
        Segment(memory.load_u32(self.entry(index)))
    }

    #[inline(always)]
    pub fn segment_of(self, memory: Memory, hash: u64) -> Segment {
        self.get(memory, self.index_of(hash))
    }

    pub fn set(self, memory: Memory, entries: Range<u64>, segment: Segment) {
        for index in entries {
            memory.store_u32(self.entry(index), segment.0);
        }
    }

    /// Every entry that names the same segment as entry `index`. Needs the heap's lock.
    pub fn span(self, memory: Memory, index: u64) -> Range<u64> {
        let (segment, mut len) = (self.get(memory, index), 1);
        while len < self.len() && self.get(memory, index ^ len) == segment {
            len *= 2;
        }
        let first = index & !(len - 1);
        first..first + len
    }

    /// The segment for `cursor`, and a hash up to which (exclusive) it is known to reach; `None`
    /// if it reaches the end. Needs only a pin.
    pub fn walk(self, memory: Memory, cursor: u64) -> (Segment, Option<u64>) {
        let first = self.index_of(cursor);
        let segment = self.get(memory, first);
        let limit = self.len().min(first + MAX_STRIDE);
        let end = (first + 1..limit).find(|&index| self.get(memory, index) != segment);
        (segment, self.first_hash(end.unwrap_or(limit)))
    }
}
