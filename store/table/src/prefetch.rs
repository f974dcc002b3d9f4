//! Loads what a batch of lookups will need, so that their cache misses overlap. These are only hints,
//! and need no pin.

use core::mem::offset_of;

use arrayvec::ArrayVec;

use crate::bucket::{Entry, Segment, Slot, tag_of};
use crate::heap::{Heap, Shared};
use crate::memory::Memory;
use crate::slab::Slabs;
use crate::writer::State;

/// How many lookups go through the passes together.
const BATCH: usize = 128;
/// How many buckets of one lookup are loaded ahead. Few entries lie further from home.
const MAX_BUCKETS: u64 = 2;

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

    /// Starts to load the key's bucket.
    #[inline]
    pub fn prefetch_bucket(&self, hash: u64) {
        let memory = self.shared.memory;
        memory.prefetch(self.shared.directory().segment_of(memory, hash).bucket(hash, 0));
    }
}

/// A lookup on its way through the passes.
#[derive(Clone, Copy)]
struct Probe {
    memory: Memory,
    segment: Segment,
    hash: u64,
}

/// Starts to load the records that these heaps know by these hashes.
///
/// Each loop is kept short on purpose. A prefetch that misses the TLB holds up the instructions behind
/// it, so page walks overlap only if the prefetches are close together.
#[inline]
pub fn prefetch_lookups<'a>(lookups: impl IntoIterator<Item = (&'a Heap, u64)>, reach: Reach) {
    let mut probes = ArrayVec::<Probe, BATCH>::new();
    for (heap, hash) in lookups {
        let memory = heap.shared.memory;
        probes.push(Probe {
            memory,
            segment: heap.shared.directory().segment_of(memory, hash),
            hash,
        });
        if probes.is_full() {
            follow(&mut probes, reach);
        }
    }
    follow(&mut probes, reach);
}

/// Leaves `probes` empty.
fn follow(probes: &mut ArrayVec<Probe, BATCH>, reach: Reach) {
    let mut found = ArrayVec::<(Memory, Slot), BATCH>::new();
    for step in 0..MAX_BUCKETS {
        probes
            .iter()
            .for_each(|probe| probe.memory.prefetch(probe.segment.bucket(probe.hash, step)));
        // The records found in the last step load while these buckets do.
        prefetch_found(&mut found, reach);
        probes.retain(|&mut Probe { memory, segment, hash }| {
            let bucket = segment.bucket(hash, step);
            let matches = memory.match_tags(bucket, tag_of(hash));
            if matches == 0 {
                return Entry::load(memory, bucket).slot.spare() != 0;
            }
            found.push((
                memory,
                Entry::load(memory, bucket + 8 * u64::from(matches.trailing_zeros())).slot,
            ));
            false
        });
        if probes.is_empty() {
            break;
        }
    }
    prefetch_found(&mut found, reach);
    probes.clear();
}

#[inline(always)]
fn prefetch_found(found: &mut ArrayVec<(Memory, Slot), BATCH>, reach: Reach) {
    match reach {
        Reach::Head => found.iter().for_each(|&(memory, slot)| slot.prefetch::<2>(memory)),
        Reach::Whole => found.iter().for_each(|&(memory, slot)| slot.prefetch::<4>(memory)),
    }
    found.clear();
}
