//! The stages of a lookup, as hints. A caller takes a batch through each in turn, so that the
//! batch's cache misses overlap. None needs a pin.

use core::mem::offset_of;

use crate::bucket::{Entry, tag_of};
use crate::heap::{Heap, Shared};
use crate::memory::Memory;
use crate::slab::Slabs;
use crate::writer::State;

/// How much of a record to load.
#[derive(Clone, Copy)]
pub enum Reach {
    /// Two cache lines: the key and the start of the value, as a rule.
    Head,
    /// Up to four. The processor follows a longer copy by itself.
    Whole,
}

impl Heap {
    /// Before a staged lookup: starts to load the heap's own lines for reader slot `slot`.
    #[inline]
    pub fn prefetch_heap(&self, slot: usize) {
        let heap = &*self.shared;
        crate::memory::prefetch_value(heap);
        crate::memory::prefetch_value(&heap.readers[slot % crate::READER_SLOTS]);
    }

    /// Before a staged put whose key and value add up to `bytes`: starts to load what it locks.
    #[inline]
    pub fn prefetch_for_put(&self, bytes: usize) {
        let heap = Memory(core::ptr::from_ref(&*self.shared).addr());
        let state = offset_of!(Shared, state) as u64;
        // The line before the heap holds its reference count.
        let class = state + 8 + (offset_of!(State, slabs) + Slabs::class_offset(bytes)) as u64;
        for offset in [64u64.wrapping_neg(), state - 1, state + 63, state + 127, state + 191, class]
        {
            heap.prefetch(offset);
        }
    }

    /// Before a staged lookup: starts to load the key's entry in the directory.
    #[inline]
    pub fn prefetch_directory(&self, hash: u64) {
        let directory = self.shared.directory();
        self.shared.memory.prefetch(directory.offset() + 4 * directory.index_of(hash));
    }

    /// The first stage of a lookup: starts to load the key's bucket.
    #[inline]
    pub fn prefetch_bucket(&self, hash: u64) {
        let memory = self.shared.memory;
        memory.prefetch(self.shared.directory().segment_of(memory, hash).bucket(hash, 0));
    }

    /// The second stage: reads the bucket, and starts to load the record. If that is not listed
    /// there but may be in the next bucket, it starts to load that one and returns false.
    #[inline]
    pub fn prefetch_record(&self, hash: u64, reach: Reach) -> bool {
        self.prefetch_from(hash, 0, reach)
    }

    /// The third stage, for the few lookups whose second returned false.
    #[inline]
    pub fn prefetch_displaced(&self, hash: u64, reach: Reach) {
        self.prefetch_from(hash, 1, reach);
    }

    /// The second and third stages for the first 64 of `hashes`.
    #[inline]
    pub fn prefetch_records(&self, hashes: impl Iterator<Item = u64> + Clone, reach: Reach) {
        let mut displaced = 0u64;
        for (index, hash) in hashes.clone().take(64).enumerate() {
            displaced |= u64::from(!self.prefetch_record(hash, reach)) << index;
        }
        while displaced != 0 {
            let hash = hashes.clone().nth(displaced.trailing_zeros() as usize);
            hash.inspect(|&hash| self.prefetch_displaced(hash, reach));
            displaced &= displaced - 1;
        }
    }

    #[inline(always)]
    fn prefetch_from(&self, hash: u64, probe: u64, reach: Reach) -> bool {
        let memory = self.shared.memory;
        let segment = self.shared.directory().segment_of(memory, hash);
        let bucket = segment.bucket(hash, probe);
        let matches = memory.match_tags(bucket, tag_of(hash));
        if matches == 0 {
            let passed = Entry::load(memory, bucket).slot.spare() != 0;
            if passed {
                memory.prefetch(segment.bucket(hash, probe + 1));
                memory.prefetch(segment.bucket(hash, probe + 2));
            }
            return !passed;
        }
        let slot = Entry::load(memory, bucket + 8 * u64::from(matches.trailing_zeros())).slot;
        match reach {
            Reach::Head => slot.prefetch::<2>(memory),
            Reach::Whole => slot.prefetch::<4>(memory),
        }
        true
    }
}
