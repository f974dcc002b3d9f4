//! Loads what a batch of lookups will need, so that their cache misses overlap. Loading needs no pin.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::mem::offset_of;

use arrayvec::ArrayVec;

use crate::bucket::{Entry, Segment, Slot, tag_of};
use crate::heap::{Heap, Shared};
use crate::index::Directory;
use crate::memory::Memory;
use crate::pin::Pin;
use crate::record::{RETIRED, Record};
use crate::slab::Slabs;
use crate::writer::State;

/// How many lookups go through the passes together.
const BATCH: usize = 128;
/// How many buckets of one lookup are loaded ahead. Few entries lie further from home.
const MAX_BUCKETS: u64 = 3;

/// How much of a record to load.
#[derive(Clone, Copy)]
pub enum Reach {
    /// Two cache lines: the key and the start of the value, as a rule.
    Head,
    /// Up to four. The processor follows a longer copy by itself.
    Whole,
}

impl Reach {
    #[inline(always)]
    fn each_line(self, slot: Slot, load: impl Fn(u64)) {
        match self {
            Self::Head => slot.lines::<2>().into_iter().for_each(load),
            Self::Whole => slot.lines::<4>().into_iter().for_each(load),
        }
    }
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

    /// The live record of this key, if `hint` leads to it. If not, only [`Heap::get`] can tell.
    ///
    /// A commit that began after the hint was found may already have replaced the record, so the read
    /// must be validated unless the heap is unchanged since before then.
    ///
    /// # Safety
    ///
    /// The hint is the default, or [`find_hints`] found it in this heap while `pin` was held.
    #[inline]
    pub unsafe fn get_hinted<'pin>(
        &self,
        pin: &'pin Pin,
        hint: Hint,
        table: u64,
        key: &[u8],
        now_ms: u64,
    ) -> Option<Record<'pin>> {
        let heap = &*self.shared;
        pin.assert_of(heap);
        // A cache's get must warm the slot.
        if hint.slot == 0 || Slot(hint.slot).is_locked() || heap.evicts() {
            return None;
        }
        let offset = Slot(hint.slot).record();
        let record = Record::at(heap.memory, offset, heap.memory.word(offset).load());
        let is_current = record.version() & RETIRED == 0 && record.is(table, key);
        (is_current && record.is_live(heap.cleared.load(), now_ms)).then_some(record)
    }

    /// Starts to load the key's bucket.
    #[inline]
    pub(crate) fn prefetch_bucket(&self, hash: u64) {
        let memory = self.shared.memory;
        memory.prefetch(self.shared.directory().segment_of(memory, hash).bucket(hash, 0));
    }
}

/// Where a lookup will probably find its record. See [`Heap::get_hinted`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Hint {
    /// What the slot held, or 0.
    slot: u64,
    /// The address from which its offset counts.
    base: usize,
    /// The offsets of the directory's entry and of the bucket that led to it.
    path: [u64; 2],
}

impl Hint {
    /// As [`Hint::warm`], for a lookup that will go through the index again.
    #[inline]
    pub fn warm_lookup(self) {
        if self.slot != 0 {
            self.path.into_iter().for_each(|line| Memory(self.base).warm(line));
        }
        self.warm(Reach::Whole);
    }

    /// Brings the record nearer, just before its turn. Any hint may be given, however old.
    #[inline]
    pub fn warm(self, reach: Reach) {
        if self.slot != 0 {
            reach.each_line(Slot(self.slot), |line| Memory(self.base).warm(line));
        }
    }
}

/// A lookup on its way through the passes.
struct Probe<T> {
    memory: Memory,
    directory: Directory,
    /// Known from the second pass on.
    segment: Segment,
    hash: u64,
    /// What the caller knows it by.
    label: T,
}

/// Starts to load the records that these heaps know by these hashes.
#[inline]
pub fn prefetch_lookups<'a>(lookups: impl IntoIterator<Item = (&'a Heap, u64)>, reach: Reach) {
    follow_all(lookups.into_iter().map(|(heap, hash)| (heap, hash, ())), reach, |(), _| ());
}

/// As [`prefetch_lookups`], and notes where each record was found.
#[inline]
pub fn find_hints<'a>(
    lookups: impl IntoIterator<Item = (&'a Heap, u64, &'a Cell<Hint>)>,
    reach: Reach,
) {
    follow_all(lookups, reach, Cell::set);
}

#[inline(always)]
fn follow_all<'a, T: Copy>(
    lookups: impl IntoIterator<Item = (&'a Heap, u64, T)>,
    reach: Reach,
    note: impl Fn(T, Hint),
) {
    let mut probes = ArrayVec::<Probe<T>, BATCH>::new();
    lookups.into_iter().for_each(|(heap, hash, label)| {
        let (memory, directory) = (heap.shared.memory, heap.shared.directory());
        probes.push(Probe { memory, directory, segment: Segment(0), hash, label });
        if probes.is_full() {
            follow(&mut probes, reach, &note);
        }
    });
    follow(&mut probes, reach, &note);
}

/// Leaves `probes` empty.
///
/// Each loop is kept short on purpose. A prefetch that misses the TLB holds up the instructions behind
/// it, so page walks overlap only if the prefetches are close together.
fn follow<T: Copy>(probes: &mut ArrayVec<Probe<T>, BATCH>, reach: Reach, note: &impl Fn(T, Hint)) {
    let mut found = ArrayVec::<(Memory, Slot), BATCH>::new();
    for probe in &mut *probes {
        probe.segment = probe.directory.segment_of(probe.memory, probe.hash);
    }
    for step in 0..MAX_BUCKETS {
        for probe in &*probes {
            probe.memory.prefetch(probe.segment.bucket(probe.hash, step));
        }
        // The records found in the last step load while these buckets do.
        prefetch_found(&mut found, reach);
        let mut displaced = 0;
        for index in 0..probes.len() {
            let Probe { memory, directory, segment, hash, label } = probes[index];
            let bucket = segment.bucket(hash, step);
            let matches = memory.match_tags(bucket, tag_of(hash));
            if matches != 0 {
                let slot =
                    Entry::load(memory, bucket + 8 * u64::from(matches.trailing_zeros())).slot;
                found.push((memory, slot));
                let path = [directory.entry(directory.index_of(hash)), bucket];
                note(label, Hint { slot: slot.0, base: memory.0, path });
            } else if Entry::load(memory, bucket).slot.spare() != 0 {
                probes.swap(displaced, index);
                displaced += 1;
            }
        }
        probes.truncate(displaced);
    }
    prefetch_found(&mut found, reach);
    probes.clear();
}

#[inline(always)]
fn prefetch_found(found: &mut ArrayVec<(Memory, Slot), BATCH>, reach: Reach) {
    found.iter().for_each(|&(memory, slot)| reach.each_line(slot, |line| memory.prefetch(line)));
    found.clear();
}
