//! A segment of the index: one page of 64 buckets, each a cache line of eight slots.
//!
//! ```text
//! slot:  | tag 16 | spare 6 | lines 2 | locked 1 | heat 2 | record offset / 8, 37 |
//! hash:  | directory 32 | unused 4 | stride 6 | home bucket 6 | tag 16 |
//! ```
//!
//! A tag of 0 marks an empty slot. The spare bits of a bucket's first slot count the entries that
//! passed the bucket by because it was full; a lookup stops at the first bucket where that is 0.
//! Entries never move within a segment. `lines` says how many more cache lines than one the record
//! spans, up to three, so that a prefetch loads neither too little nor too much.

use core::ops::Range;

use crate::memory::{Memory, PAGE};
use crate::record::{LEAD, Layout};

pub(crate) const BUCKETS: u64 = 64;
pub(crate) const SLOTS: usize = 512;
/// An entry that finds this many buckets full counts the segment, and splits it if it holds
/// [`SPLIT_AT`] entries or more.
const PROBES_BEFORE_COUNT: u64 = 6;
const SPLIT_AT: usize = SLOTS * 7 / 8;

const SPARE: u64 = 0x3f << 42;
const ONE_SPARE: u64 = 1 << 42;
const LINES: u64 = 3 << 40;
const ONE_LINE: u64 = 1 << 40;
/// The slots whose spare bits hold a retired segment's link. None is the first of its bucket.
const LINK_SLOTS: [u64; 8] = [1, 2, 3, 4, 5, 6, 7, 9];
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

    pub fn new(memory: Memory, hash: u64, record: u64) -> Self {
        Self(u64::from(tag_of(hash)) << 48).with_record(memory, record)
    }

    #[inline(always)]
    pub fn tag(self) -> u16 {
        (self.0 >> 48) as u16
    }

    #[inline(always)]
    pub fn record(self) -> u64 {
        (self.0 & OFFSET) * 8
    }

    pub fn with_record(self, memory: Memory, record: u64) -> Self {
        let last = (record - LEAD) % 64 + Layout::read(memory, record).block_bytes() - 1;
        Self(self.0 & !(OFFSET | LINES) | ((last / 64).min(3) * ONE_LINE) | (record / 8))
    }

    /// An offset in each of the record's first `N` cache lines. The last repeats if it has fewer.
    #[inline(always)]
    pub fn lines<const N: usize>(self) -> [u64; N] {
        let (start, more) = (self.record().wrapping_sub(LEAD), (self.0 & LINES) / ONE_LINE);
        core::array::from_fn(|line| start.wrapping_add(64 * more.min(line as u64)))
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
        ((self.0 & SPARE) / ONE_SPARE) as u8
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
        self.slot.lines::<2>().into_iter().for_each(|line| memory.prefetch(line));
    }

    /// Stores `slot` here, leaving the spare bits as they are.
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

    /// A retired segment is still being read, so its link hides in unused spare bits.
    pub fn set_link(self, memory: Memory, link: u64) {
        for (digit, slot) in LINK_SLOTS.into_iter().enumerate() {
            let word = memory.word(self.offset() + 8 * slot);
            word.store(word.load() & !SPARE | ((link >> (6 * digit) & 0x3f) * ONE_SPARE));
        }
    }

    pub fn link(self, memory: Memory) -> u64 {
        let spare = |slot: u64| Entry::load(memory, self.offset() + 8 * slot).slot.spare();
        LINK_SLOTS.into_iter().rev().fold(0, |link, slot| link << 6 | u64::from(spare(slot)))
    }
}
