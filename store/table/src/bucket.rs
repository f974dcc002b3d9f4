//! A segment of the index: one page of 64 buckets, each a cache line of eight slots.
//!
//! ```text
//! slot:  | tag 16 | spare 8 | locked 1 | heat 2 | record offset / 8, 37 |
//! hash:  | directory 32 | unused 4 | stride 6 | home bucket 6 | tag 16 |
//! ```
//!
//! A tag of 0 marks an empty slot. The spare byte of a bucket's first slot counts the entries that
//! passed the bucket by because it was full; a lookup stops at the first bucket where that is 0.
//! Entries never move within a segment.

use core::ops::Range;

use crate::memory::{Memory, PAGE};

pub(crate) const BUCKETS: u64 = 64;
pub(crate) const SLOTS: usize = 512;
/// An entry that finds this many buckets full counts the segment, and splits it if it holds
/// [`SPLIT_AT`] entries or more.
const PROBES_BEFORE_COUNT: u64 = 6;
const SPLIT_AT: usize = SLOTS * 7 / 8;

const SPARE: u64 = 0xff << 40;
const ONE_SPARE: u64 = 1 << 40;
const LOCKED: u64 = 1 << 39;
const HEAT: u64 = 3 << 37;
const ONE_HEAT: u64 = 1 << 37;
const OFFSET: u64 = ONE_HEAT - 1;

#[inline(always)]
pub(crate) fn tag_of(hash: u64) -> u16 {
    (hash as u16).max(1)
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Slot(pub u64);

impl Slot {
    pub const EMPTY: Self = Self(0);

    pub fn new(hash: u64, record: u64) -> Self {
        Self(u64::from(tag_of(hash)) << 48).with_record(record)
    }

    #[inline(always)]
    pub fn tag(self) -> u16 {
        (self.0 >> 48) as u16
    }

    #[inline(always)]
    pub fn record(self) -> u64 {
        (self.0 & OFFSET) * 8
    }

    pub fn with_record(self, record: u64) -> Self {
        Self(self.0 & !OFFSET | (record / 8))
    }

    /// Whether a commit of several writes is about to change it. The record may be a draft, which
    /// no pin protects, so readers do not follow a locked slot.
    #[inline(always)]
    pub fn is_locked(self) -> bool {
        self.0 & LOCKED != 0
    }

    pub fn with_lock(self, locked: bool) -> Self {
        Self(self.0 & !LOCKED | if locked { LOCKED } else { 0 })
    }

    #[inline(always)]
    pub fn warmer(self) -> Option<Self> {
        (self.0 & HEAT != HEAT).then(|| Self(self.0 + ONE_HEAT))
    }

    pub fn cooler(self) -> Option<Self> {
        (self.0 & HEAT != 0).then(|| Self(self.0 - ONE_HEAT))
    }

    #[inline(always)]
    pub fn spare(self) -> u8 {
        (self.0 >> 40) as u8
    }
}

/// A slot's offset, and what it held when read.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub at: u64,
    pub slot: Slot,
}

impl Entry {
    #[inline(always)]
    pub fn load(memory: Memory, at: u64) -> Self {
        Self { at, slot: Slot(memory.word(at).load()) }
    }

    /// Starts to load the record's header and the start of its key.
    pub fn prefetch_record(self, memory: Memory) {
        memory.prefetch(self.slot.record() - 4);
        memory.prefetch(self.slot.record() + 39);
    }

    /// Stores `slot` here, leaving the spare byte as it is.
    pub fn set(self, memory: Memory, slot: Slot) {
        let word = memory.word(self.at);
        word.store(word.load() & SPARE | slot.0 & !SPARE);
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Segment(pub u32);

impl Segment {
    #[inline(always)]
    pub fn offset(self) -> u64 {
        u64::from(self.0) * PAGE
    }

    /// The offset of the bucket that `hash` tries after `probe` others.
    #[inline(always)]
    pub fn bucket(self, hash: u64, probe: u64) -> u64 {
        self.offset() + ((hash >> 16) + probe * (hash >> 22 & 63 | 1)) % BUCKETS * 64
    }

    /// Offers `check` each entry with the tag of `hash`, until it returns something.
    #[inline(always)]
    pub fn search<T>(
        self,
        memory: Memory,
        hash: u64,
        mut check: impl FnMut(Entry) -> Option<T>,
    ) -> Option<T> {
        let tag = tag_of(hash);
        for probe in 0..BUCKETS {
            let bucket = self.bucket(hash, probe);
            let mut matches = memory.match_tags(bucket, tag);
            while matches != 0 {
                let entry = Entry::load(memory, bucket + 8 * u64::from(matches.trailing_zeros()));
                if entry.slot.tag() == tag
                    && let Some(found) = check(entry)
                {
                    return Some(found);
                }
                matches &= matches - 1;
            }
            if Entry::load(memory, bucket).slot.spare() == 0 {
                break;
            }
        }
        None
    }

    /// The empty slot that `hash` would take, unless the segment should split first.
    pub fn vacancy(self, memory: Memory, hash: u64) -> Option<Entry> {
        for probe in 0..BUCKETS {
            if probe == PROBES_BEFORE_COUNT && self.len(memory) >= SPLIT_AT {
                break;
            }
            let bucket = self.bucket(hash, probe);
            let empty = memory.match_tags(bucket, 0);
            if empty != 0 {
                return Some(Entry {
                    at: bucket + 8 * u64::from(empty.trailing_zeros()),
                    slot: Slot::EMPTY,
                });
            }
        }
        None
    }

    /// Fills a vacancy.
    pub fn insert(memory: Memory, hash: u64, vacancy: Entry, slot: Slot) {
        Self::count_passes(memory, hash, vacancy, ONE_SPARE);
        vacancy.set(memory, slot);
    }

    pub fn remove(memory: Memory, hash: u64, entry: Entry) {
        entry.set(memory, Slot::EMPTY);
        Self::count_passes(memory, hash, entry, ONE_SPARE.wrapping_neg());
    }

    /// Adds `change` to the count of each bucket that `entry` passed by. A full count sticks.
    fn count_passes(memory: Memory, hash: u64, entry: Entry, change: u64) {
        let segment = Self((entry.at / PAGE) as u32);
        let buckets = (0..BUCKETS).map(|probe| segment.bucket(hash, probe));
        for bucket in buckets.take_while(|&bucket| bucket != entry.at & !63) {
            let first = memory.word(bucket).load();
            if first & SPARE != SPARE {
                memory.word(bucket).store(first.wrapping_add(change));
            }
        }
    }

    pub fn entries(self, memory: Memory) -> impl Iterator<Item = Entry> {
        (0..BUCKETS).flat_map(move |bucket| {
            let bucket = self.offset() + bucket * 64;
            let mut occupied = memory.match_tags(bucket, 0) ^ 0xff;
            core::iter::from_fn(move || {
                while occupied != 0 {
                    let entry =
                        Entry::load(memory, bucket + 8 * u64::from(occupied.trailing_zeros()));
                    occupied &= occupied - 1;
                    if entry.slot.tag() != 0 {
                        return Some(entry);
                    }
                }
                None
            })
        })
    }

    /// The entries in slot `column` of each of `buckets`.
    pub fn column(
        self,
        memory: Memory,
        column: u64,
        buckets: Range<u64>,
    ) -> impl Iterator<Item = Entry> {
        buckets
            .map(move |bucket| Entry::load(memory, self.offset() + bucket * 64 + column * 8))
            .filter(|entry| entry.slot.tag() != 0)
    }

    pub fn len(self, memory: Memory) -> usize {
        let empty = |bucket| memory.match_tags(self.offset() + bucket * 64, 0).count_ones();
        SLOTS - (0..BUCKETS).map(empty).sum::<u32>() as usize
    }

    /// Starts to load the head of every record, ahead of a pass over them.
    pub fn prefetch_records(self, memory: Memory) {
        self.entries(memory).for_each(|entry| entry.prefetch_record(memory));
    }

    /// A retired segment is still being read, so its link hides in six unused spare bytes.
    pub fn set_link(self, memory: Memory, link: u64) {
        for byte in 0..6 {
            let word = memory.word(self.offset() + 8 + 8 * byte);
            word.store(word.load() & !SPARE | (link >> (8 * byte) & 0xff) << 40);
        }
    }

    pub fn link(self, memory: Memory) -> u64 {
        let spare = |byte: u64| Entry::load(memory, self.offset() + 8 + 8 * byte).slot.spare();
        (0..6).map(|byte| u64::from(spare(byte)) << (8 * byte)).sum()
    }
}
