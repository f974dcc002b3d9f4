//! Gets and scans, which take no lock.

use arrayvec::ArrayVec;

use crate::bucket::{Entry, SLOTS};
use crate::heap::{Heap, Shared};
use crate::pin::Pin;
use crate::record::{RETIRED, Record};
use crate::sync::relax;

/// One call of `scan` reads at most this many segments, of about 300 records each.
const SCAN_SEGMENTS: usize = 4;

/// A moment in a heap's history.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp(u64);

/// The slot is changing; look again.
struct Changing;

impl Shared {
    /// The caller holds a pin for as long as it uses the record.
    #[inline(always)]
    pub(crate) fn get<'pin>(
        &self,
        hash: u64,
        table: u64,
        key: &[u8],
        now_ms: u64,
    ) -> Option<Record<'pin>> {
        let memory = self.memory;
        loop {
            let found =
                self.directory().segment_of(memory, hash).search(memory, hash, |entry| {
                    if entry.slot.is_locked() {
                        return Some(Err(Changing));
                    }
                    let offset = entry.slot.record();
                    let record = Record::at(memory, offset, memory.word(offset).load());
                    if record.version() & RETIRED != 0 {
                        return Some(Err(Changing));
                    }
                    record.is(table, key).then_some(Ok((entry, record)))
                })?;
            let Ok((entry, record)) = found else {
                relax();
                continue;
            };
            // A clear since the record was found may hide it only if it has not been replaced.
            let cleared = self.cleared.load();
            if record.version() <= cleared && self.is_stale(hash, entry) {
                continue;
            }
            if self.evicts()
                && let Some(warmer) = entry.slot.warmer()
            {
                memory.word(entry.at).replace(entry.slot.0, warmer.0);
            }
            return record.is_live(cleared, now_ms).then_some(record);
        }
    }

    #[cold]
    fn is_stale(&self, hash: u64, seen: Entry) -> bool {
        let same = |entry: Entry| (entry.slot.record() == seen.slot.record()).then_some(());
        self.directory().segment_of(self.memory, hash).search(self.memory, hash, same).is_none()
    }
}

impl Heap {
    /// The hash by which this heap knows a key.
    #[inline]
    pub fn hash(&self, table: u64, key: &[u8]) -> u64 {
        self.shared.hasher.hash(table, key)
    }

    /// The key's record, unless it is absent or has expired. `hash` is from [`Heap::hash`].
    ///
    /// It waits only while a commit of several writes is replacing this very key.
    ///
    /// # Panics
    ///
    /// If the pin is another heap's.
    #[inline]
    pub fn get<'pin>(
        &self,
        pin: &'pin Pin,
        hash: u64,
        table: u64,
        key: &[u8],
        now_ms: u64,
    ) -> Option<Record<'pin>> {
        pin.assert_of(&self.shared);
        self.shared.get(hash, table, key, now_ms)
    }

    /// Marks the start of a series of reads.
    #[inline]
    pub fn stamp(&self) -> Stamp {
        Stamp(self.shared.stamp.load())
    }

    /// Whether nothing has been written since `stamp`, so that reads since need no validation.
    #[inline]
    pub fn is_unchanged_since(&self, stamp: Stamp) -> bool {
        stamp.0.is_multiple_of(2) && self.stamp() == stamp
    }

    /// Offers `visit` the records of `table` (of every table, for `None`) whose keys start with
    /// `prefix`, in hash order from `cursor`, which is 0 at first. `visit` returns `false` to
    /// decline a record and stop before it.
    ///
    /// Returns the cursor to go on from, or `None` at the end. A call does
    /// bounded work, so it may offer nothing and still return a cursor. A record that is present
    /// throughout a scan is offered exactly once.
    pub fn scan<'pin>(
        &self,
        pin: &'pin Pin,
        table: Option<u64>,
        prefix: &[u8],
        mut cursor: u64,
        now_ms: u64,
        mut visit: impl FnMut(Record<'pin>) -> bool,
    ) -> Option<u64> {
        let (heap, memory) = (&*self.shared, self.shared.memory);
        pin.assert_of(heap);
        let mut found = ArrayVec::<(u64, u64), SLOTS>::new();
        let mut segments = 0;
        'segment: while segments < SCAN_SEGMENTS {
            found.clear();
            let (segment, end) = heap.directory().walk(memory, cursor);
            segment.prefetch_records(memory);
            for entry in segment.entries(memory) {
                if entry.slot.is_locked() {
                    relax();
                    continue 'segment;
                }
                let record = Record::at(memory, entry.slot.record(), 0);
                if table.is_none_or(|table| table == record.table())
                    && record.key().starts_with(prefix)
                {
                    found.push((heap.hash_of(record), entry.slot.record()));
                }
            }
            found.retain(|&mut (hash, _)| hash >= cursor && end.is_none_or(|end| hash < end));
            found.sort_unstable();
            for &(hash, offset) in &found {
                let mut record = Some(Record::at(memory, offset, memory.word(offset).load()));
                if let Some(old) = record.filter(|r| {
                    r.version() & RETIRED != 0 || !r.is_live(heap.cleared.load(), now_ms)
                }) {
                    record = heap.get(hash, old.table(), old.key(), now_ms);
                }
                if record.is_some_and(|record| !visit(record)) {
                    return Some(hash);
                }
            }
            cursor = end?;
            segments += 1;
        }
        Some(cursor)
    }
}
