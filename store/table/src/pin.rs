//! Pins, which keep what a reader has found from being reused.
//!
//! Each reader slot counts its pins by the parity of the epoch in which they began. The epoch
//! advances once the pins of the epoch before have gone, so pins that overlap for ever still let
//! memory be reclaimed, as long as each one ends.

#![allow(unsafe_code)]

use core::ptr::NonNull;

use crate::heap::{Heap, Shared};
use crate::record::Record;
use crate::sync::Word;

/// How many readers have a cache line of their own in each heap. Higher slot numbers wrap round,
/// and any number of threads may share a slot, at some cost in speed.
pub const READER_SLOTS: usize = 32;

/// The epoch word holds the epoch above one bit for each slot that is in use.
const ONE_EPOCH: u64 = 1 << READER_SLOTS;

#[derive(Default)]
#[repr(align(64))]
pub(crate) struct ReaderSlot([Word; 2]);

fn parity(epoch: u64) -> usize {
    (epoch / ONE_EPOCH % 2) as usize
}

/// While it lives, no record found through it is reused, even if the heap is dropped.
pub struct Pin {
    heap: NonNull<Shared>,
    count: NonNull<Word>,
}

// SAFETY: both pointers lead to `Sync` data that outlives the pin.
unsafe impl Send for Pin {}
// SAFETY: as above.
unsafe impl Sync for Pin {}

impl Pin {
    /// Looks a record up as [`Heap::get`] does, and keeps it past this pin's borrow.
    pub fn hold(&self, hash: u64, table: u64, key: &[u8], now_ms: u64) -> Option<Held> {
        // SAFETY: a heap that is dropped while pinned is kept by its pool until the pins are gone.
        let record = unsafe { self.heap.as_ref() }.get(hash, table, key, now_ms)?;
        Some(Held { record, _pin: self.clone() })
    }

    #[inline(always)]
    pub(crate) fn assert_of(&self, heap: &Shared) {
        assert!(self.heap == NonNull::from(heap), "the pin belongs to another heap");
    }

    #[inline(always)]
    fn count(&self) -> &Word {
        // SAFETY: as in `hold`.
        unsafe { self.count.as_ref() }
    }
}

impl Clone for Pin {
    /// A pin as old as this one.
    #[inline]
    fn clone(&self) -> Self {
        self.count().add(1);
        Self { heap: self.heap, count: self.count }
    }
}

impl Drop for Pin {
    #[inline]
    fn drop(&mut self) {
        self.count().subtract(1);
    }
}

/// A record with a pin of its own.
#[derive(Clone)]
pub struct Held {
    record: Record<'static>,
    _pin: Pin,
}

impl Held {
    /// The record.
    #[inline]
    pub fn record(&self) -> Record<'_> {
        self.record
    }
}

impl Heap {
    /// Pins the heap on reader slot `slot`, normally the worker's number.
    #[inline]
    pub fn pin(&self, slot: usize) -> Pin {
        let (heap, slot) = (&*self.shared, slot % READER_SLOTS);
        loop {
            let epoch = heap.epoch.load();
            if epoch & 1 << slot == 0 {
                heap.epoch.set_bits(1 << slot);
                continue;
            }
            let count = &heap.readers[slot].0[parity(epoch)];
            count.add(1);
            if heap.epoch.load() == epoch {
                return Pin { heap: heap.into(), count: count.into() };
            }
            count.subtract(1);
        }
    }
}

impl Shared {
    /// Whether only one slot is in use, and holds no pin: then nothing is being read. Looking at
    /// several slots would cost a cache miss for each. Needs the heap's lock.
    pub(crate) fn is_quiet(&self) -> bool {
        let slots = self.epoch.load() % ONE_EPOCH;
        if slots.count_ones() > 1 {
            return false;
        }
        // What has just left the index must be visibly gone before the pins are counted.
        self.stamp.add(0);
        let is_idle = |slot: &ReaderSlot| slot.0.iter().all(|count| count.load() == 0);
        self.epoch.load() % ONE_EPOCH == slots
            && self.readers.get(slots.trailing_zeros() as usize).is_none_or(is_idle)
    }

    /// Forgets the slots that hold no pin; the next pin on one marks it again. Needs the lock.
    pub(crate) fn forget_idle_slots(&self) {
        let epoch = self.epoch.load();
        let slots = epoch % ONE_EPOCH;
        if slots.count_ones() > 1 && self.epoch.replace(epoch, epoch - slots) {
            let is_busy = |slot: &usize| {
                slots >> slot & 1 != 0
                    && self.readers[*slot].0.iter().any(|count| count.load() != 0)
            };
            self.epoch.set_bits((0..READER_SLOTS).filter(is_busy).map(|slot| 1 << slot).sum());
        }
    }

    /// Starts a new epoch if no pin is left from the one before this. Needs the heap's lock.
    pub(crate) fn advance_epoch(&self) -> bool {
        let epoch = self.epoch.load();
        let mut slots = epoch % ONE_EPOCH;
        while slots != 0 {
            if self.readers[slots.trailing_zeros() as usize].0[1 - parity(epoch)].load() != 0 {
                return false;
            }
            slots &= slots - 1;
        }
        self.epoch.add(ONE_EPOCH);
        true
    }

    pub(crate) fn is_pinned(&self) -> bool {
        self.readers.iter().flat_map(|slot| &slot.0).any(|count| count.load() != 0)
    }
}
