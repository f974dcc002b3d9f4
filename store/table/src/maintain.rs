//! Upkeep between requests: removing dead records, and giving back what is no longer needed.

use crate::bucket::SLOTS;
use crate::heap::Heap;
use crate::memory::PAGE;
use crate::room::FREE_BATCH;
use crate::writer::Writer;

/// Slabs are compacted while more than this share of the heap is free blocks.
const SLACK_DIVISOR: u64 = 8;

/// A pass over the index, a segment at a time.
pub(crate) struct Sweep {
    /// Where the pass under way has reached.
    cursor: Option<u64>,
    /// When another pass will find something.
    due_ms: u64,
    /// Until then, only a write that finds no room starts a pass.
    rest_until_ms: u64,
}

impl Default for Sweep {
    fn default() -> Self {
        Self { cursor: None, due_ms: u64::MAX, rest_until_ms: 0 }
    }
}

impl Sweep {
    #[inline]
    pub fn expect(&mut self, expires_at_ms: u64) {
        if expires_at_ms != 0 {
            self.due_ms = self.due_ms.min(expires_at_ms);
        }
    }

    pub fn start_soon(&mut self) {
        (self.due_ms, self.rest_until_ms) = (0, 0);
    }
}

impl Heap {
    /// Does one bounded step of upkeep (some tens of microseconds at most), and says whether
    /// another would find more to do. It returns at once if a writer holds the lock.
    pub fn maintain(&self, now_ms: u64) -> bool {
        let Some(state) = self.shared.state.try_lock() else { return true };
        let mut writer = Writer { heap: &self.shared, state };
        writer.state.now_ms = writer.state.now_ms.max(now_ms);
        self.shared.forget_idle_slots();
        let mut worked = writer.reclaim(FREE_BATCH);
        if writer.sweep_is_due() {
            writer.sweep_segment();
            worked = true;
        }
        let budget = &self.shared.budget;
        let slack = (budget.used.load() / SLACK_DIVISOR).max(4 * PAGE);
        let is_loose = writer.state.slabs.free_bytes > slack || budget.is_exceeded();
        worked | (is_loose && writer.compact() || writer.keep_headroom())
    }
}

impl Writer<'_> {
    pub fn sweep_is_due(&self) -> bool {
        self.may_hold_dead_records() && self.state.sweep.rest_until_ms <= self.state.now_ms
    }

    pub fn may_hold_dead_records(&self) -> bool {
        self.state.sweep.cursor.is_some() || self.state.sweep.due_ms <= self.state.now_ms
    }

    /// Asks for a pass, which merges segments, once the index is under a fifth full.
    pub fn note_removal(&mut self) {
        let segments = self.state.index.segments;
        if segments > 1 && self.state.records < segments * SLOTS as u64 / 5 {
            self.state.sweep.start_soon();
        }
    }

    /// Removes the next segment's dead records, and returns how many there were.
    pub fn sweep_segment(&mut self) -> u64 {
        let heap = self.heap;
        let cursor = self.state.sweep.cursor.unwrap_or_else(|| {
            (self.state.sweep.due_ms, self.state.sweep.rest_until_ms) = (u64::MAX, 0);
            0
        });
        let (segment, end) = heap.directory().walk(heap.memory, cursor);
        let (cleared, mut removed) = (heap.cleared.load(), 0);
        segment.prefetch_records(heap.memory);
        for entry in segment.entries(heap.memory) {
            let record = self.record(entry);
            if record.is_live(cleared, self.state.now_ms) {
                self.state.sweep.expect(record.expires_at_ms());
            } else {
                self.stamped(|writer| writer.remove(heap.hash_of(record), entry));
                removed += 1;
            }
        }
        self.state.expired += removed;
        self.state.sweep.cursor = end;
        if end.is_none() && self.state.sweep.due_ms != 0 {
            // A millisecond for each segment keeps steady expiry to about 1% of a core.
            self.state.sweep.rest_until_ms =
                self.state.now_ms.saturating_add(self.state.index.segments);
        }
        if self.merge(cursor) {
            self.note_removal();
        }
        removed
    }
}
