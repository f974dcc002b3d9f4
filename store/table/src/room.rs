//! Making room in a full heap: reclaiming, compacting and evicting.
//!
//! Eviction is a clock over the index. A get warms its slot, up to three steps; the hand cools each
//! slot that it passes and drops the cold ones, sparing the newest records. It ignores sizes, and
//! compaction then moves pages to the size that needs them.

use arrayvec::ArrayVec;

use crate::Error;
use crate::bucket::{BUCKETS, Entry};
use crate::index::Directory;
use crate::memory::{Memory, PAGE};
use crate::record::{BACK, LEAD, RETIRED, Record, set_marks};
use crate::writer::Writer;

/// Rounds of work for one request, beside one more for each page that it wants.
const BASE_ROUNDS: u64 = 64;
/// Retired things freed in one round.
pub(crate) const FREE_BATCH: usize = 256;
/// Slots that the hand passes in one move.
const HAND_SLOTS: usize = 16;
/// Its moves in one round, at most. After half of them it spares no record.
const HAND_MOVES: u64 = 512;
/// Segments searched for dead records for one request.
const SWEEP_SEGMENTS: u32 = 8;
/// A cache keeps this share of its quota free, so that writes seldom wait for readers.
const HEADROOM_DIVISOR: u64 = 64;
const MIN_HEADROOM_BYTES: u64 = 24 << 10;
const MAX_HEADROOM_BYTES: u64 = 4 << 20;
/// Eviction spares this share of the records, the newest.
const YOUNG_DIVISOR: u64 = 16;

/// The clock's hand. It passes the first slot of every bucket, then the second, and so on, which
/// leaves the buckets evenly loaded.
#[derive(Default)]
pub(crate) struct Hand {
    column: u64,
    /// The lowest hash of its segment.
    cursor: u64,
    bucket: u64,
}

impl Hand {
    fn advance(
        &mut self,
        memory: Memory,
        directory: Directory,
    ) -> impl Iterator<Item = Entry> + use<> {
        let index = directory.index_of(self.cursor);
        let buckets = self.bucket..self.bucket + HAND_SLOTS as u64;
        let entries = directory.get(memory, index).column(memory, self.column, buckets.clone());
        self.bucket = buckets.end % BUCKETS;
        if self.bucket == 0 {
            let next = directory.first_hash(directory.span(memory, index).end);
            self.column = (self.column + u64::from(next.is_none())) % 8;
            self.cursor = next.unwrap_or(0);
        }
        entries
    }
}

impl Writer<'_> {
    /// A block for a draft.
    pub fn allocate(&mut self, bytes: u64) -> Result<u64, Error> {
        let heap = self.heap;
        self.with_room(bytes, |writer| {
            if heap.budget.is_exceeded() {
                return Err(Error::TenantFull);
            }
            writer.state.slabs.allocate(&heap.budget, bytes)
        })
        .or_else(|error| match heap.budget.is_exceeded() {
            true => Err(error),
            false => self.state.slabs.borrow(bytes).ok_or(error),
        })
    }

    /// Repeats `attempt`, which wants about `bytes`, for as long as room can be made for it.
    #[inline]
    pub fn with_room<T>(
        &mut self,
        bytes: u64,
        mut attempt: impl FnMut(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (mut rounds, mut sweeps) =
            (BASE_ROUNDS + bytes.min(1 << 24) / PAGE * 4, SWEEP_SEGMENTS);
        loop {
            match attempt(self) {
                Err(full @ (Error::TenantFull | Error::MachineFull)) => {
                    self.make_room(bytes, full, &mut sweeps)?
                }
                result => return result,
            }
            rounds -= 1;
            if rounds == 0 {
                return Err(Error::Busy);
            }
        }
    }

    #[cold]
    fn make_room(&mut self, bytes: u64, full: Error, sweeps: &mut u32) -> Result<(), Error> {
        let budget = &self.heap.budget;
        let overhead = self.state.index.bytes() + 2 * PAGE;
        if bytes > PAGE
            && bytes.saturating_add(overhead) > budget.quota.load().min(budget.pool.total_bytes())
        {
            // Evicting everything would not help.
            return Err(full);
        }
        if self.reclaim(FREE_BATCH) {
            return Ok(());
        }
        if self.state.limbo.bytes() >= bytes {
            return Err(Error::Busy);
        }
        if *sweeps > 0 && self.may_hold_dead_records() {
            // A segment that yields something does not count.
            *sweeps -= u32::from(self.sweep_segment() == 0);
            return Ok(());
        }
        let made = self.compact() || self.heap.evicts() && self.evict(bytes.max(PAGE));
        if made { Ok(()) } else { Err(full) }
    }

    /// Has a cache evict ahead of need. Says whether it did anything.
    #[inline]
    pub fn keep_headroom(&mut self) -> bool {
        self.heap.evicts() && self.restore_headroom()
    }

    fn restore_headroom(&mut self) -> bool {
        let (quota, used) = (self.heap.budget.quota.load(), self.heap.budget.used.load());
        let headroom = (quota / HEADROOM_DIVISOR).clamp(MIN_HEADROOM_BYTES, MAX_HEADROOM_BYTES);
        let settled = used.saturating_sub(self.state.limbo.bytes());
        if settled.saturating_sub(self.state.slabs.free_bytes) + headroom > quota {
            if self.sweep_is_due() && self.sweep_segment() > 0 {
                return true;
            }
            return self.evict(PAGE / 2);
        }
        // Some of it must be whole pages, for the index and for other sizes.
        settled + headroom / 2 > quota && (self.compact() || self.evict(PAGE / 2))
    }

    /// Moves the hand until about `bytes` are dropped. Says whether there was anything to try.
    fn evict(&mut self, bytes: u64) -> bool {
        let memory = self.heap.memory;
        let any = self.state.records > 0;
        let young_from = self.state.version.saturating_sub(self.state.records / YOUNG_DIVISOR);
        let (mut dropped, mut moves) = (0, 0);
        while dropped < bytes && moves < HAND_MOVES && self.state.records > 0 {
            moves += 1;
            let mut cold = ArrayVec::<Entry, HAND_SLOTS>::new();
            for entry in self.state.hand.advance(memory, self.heap.directory()) {
                if let Some(cooler) = entry.slot.cooler() {
                    entry.set(memory, cooler);
                } else {
                    entry.prefetch_record(memory);
                    cold.push(entry);
                }
            }
            for entry in cold {
                let record = self.record(entry);
                let is_spared = record.version() > young_from && moves < HAND_MOVES / 2;
                if !is_spared && dropped < bytes.max(PAGE) {
                    dropped += record.layout.block_bytes();
                    self.state.evicted += 1;
                    self.stamped(|writer| writer.remove(writer.heap.hash_of(record), entry));
                }
            }
        }
        any
    }

    /// Moves every record out of one slab, so that its pages go back to the pool.
    pub fn compact(&mut self) -> bool {
        let Some((page, offsets)) = self.state.slabs.drain() else { return false };
        let stuck = offsets.filter(|&offset| !self.relocate(page, offset)).count();
        if stuck > 0 {
            self.state.slabs.open(page);
        }
        stuck == 0
    }

    /// Says whether the block is free now or will be soon. A draft or a snapshot's record stays.
    fn relocate(&mut self, page: u32, old: u64) -> bool {
        let memory = self.heap.memory;
        let version = memory.word(old).load();
        if version == 0 || version & RETIRED != 0 {
            return version != 0;
        }
        let record = Record::at(memory, old, version);
        let hash = self.heap.hash_of(record);
        let is_old = |entry: Entry| (entry.slot.record() == old).then_some(entry);
        let Some(entry) = self.segment_of(hash).search(memory, hash, is_old) else { return false };
        let Some(new) = self.state.slabs.take_like(page) else { return false };
        let rest = (record.layout.block_bytes() - LEAD - BACK - 1) as usize;
        memory.write(new - LEAD, memory.bytes(old - LEAD, LEAD as usize));
        memory.write(new + BACK + 1, memory.bytes(old + BACK + 1, rest));
        set_marks(memory, new, record.marks());
        memory.word(new).store(version);
        entry.set(memory, entry.slot.with_record(memory, new));
        self.retire_record(old);
        true
    }
}
