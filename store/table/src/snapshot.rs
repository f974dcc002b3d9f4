//! A heap's records as of one commit, read while writes go on.
//!
//! The snapshot walks the index in hash order and takes the records that are no newer than its
//! version. When a commit displaces such a record before the walk has reached it, the record goes
//! on a stack for the snapshot instead of being retired.

use alloc::vec::Vec;

use crate::Error;
use crate::bucket::SLOTS;
use crate::heap::Heap;
use crate::memory::PAGE;
use crate::pin::{Pin, READER_SLOTS};
use crate::record::Record;
use crate::writer::Writer;

/// A page of the stack holds the number of the page below, then offsets.
const STACK_ENTRIES: u32 = PAGE as u32 / 8 - 1;

/// What commits need to know of a snapshot.
pub(crate) struct Progress {
    version: u64,
    /// Hashes below this have been taken; `None` once all have.
    cursor: Option<u64>,
    /// The stack's top page, which does not count against the quota, and its entries.
    top: u32,
    len: u32,
    /// A record was lost because the stack could not grow.
    broken: bool,
}

/// Every record that was live at one commit. Records replaced since then count against the
/// tenant's quota until the snapshot has passed them on.
pub struct Snapshot {
    heap: Heap,
    version: u64,
    cleared: u64,
    now_ms: u64,
    /// Offsets and versions, kept readable by `pin`.
    batch: Vec<(u64, u64)>,
    pin: Option<Pin>,
}

impl Heap {
    /// Starts a snapshot at the last commit. Fails with [`Error::Busy`] if one is under way.
    pub fn snapshot(&self, now_ms: u64) -> Result<Snapshot, Error> {
        let batch = Vec::with_capacity(SLOTS);
        let mut writer = self.shared.lock();
        if writer.state.snapshot.is_some() {
            return Err(Error::Busy);
        }
        let (version, cleared) = (writer.state.version, self.shared.cleared.load());
        writer.state.snapshot =
            Some(Progress { version, cursor: Some(0), top: 0, len: 0, broken: false });
        Ok(Snapshot { heap: self.clone(), version, cleared, now_ms, batch, pin: None })
    }
}

impl Snapshot {
    /// The version of the last commit that it includes.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// The next record, in no useful order. Fails with [`Error::MachineFull`] if the machine had
    /// no page left to remember a replaced record in.
    pub fn next_record(&mut self) -> Result<Option<Record<'_>>, Error> {
        loop {
            if let Some((offset, version)) = self.batch.pop() {
                let record = Record::at(self.heap.shared.memory, offset, version);
                if record.is_live(self.cleared, self.now_ms) {
                    return Ok(Some(record));
                }
            } else if !self.refill()? {
                self.pin = None;
                return Ok(None);
            }
        }
    }

    fn refill(&mut self) -> Result<bool, Error> {
        self.pin = Some(self.heap.pin(READER_SLOTS - 1));
        let (heap, memory) = (&*self.heap.shared, self.heap.shared.memory);
        let mut writer = heap.lock();
        if writer.progress().broken {
            return Err(Error::MachineFull);
        }
        while self.batch.len() < SLOTS
            && let Some(offset) = writer.pop_kept()
        {
            self.batch.push((offset, memory.word(offset).load()));
            writer.retire_record(offset);
        }
        let (Some(cursor), true) = (writer.progress().cursor, self.batch.is_empty()) else {
            return Ok(!self.batch.is_empty());
        };
        // Take the cache misses before the lock, so that writers wait as little as they can.
        drop(writer);
        let (segment, _) = heap.directory().walk(memory, cursor);
        segment.prefetch_records(memory);
        for entry in segment.entries(memory).filter(|entry| !entry.slot.is_locked()) {
            memory.word(entry.slot.record()).load();
        }

        let (mut writer, directory) = (heap.lock(), heap.directory());
        let span = directory.span(memory, directory.index_of(cursor));
        // After a merge, the segment also holds records that have been taken.
        let is_whole = directory.first_hash(span.start) == Some(cursor);
        for entry in directory.get(memory, span.start).entries(memory) {
            let (offset, version) = (entry.slot.record(), memory.word(entry.slot.record()).load());
            if version <= self.version && (is_whole || heap.hash_of(writer.record(entry)) >= cursor)
            {
                self.batch.push((offset, version));
            }
        }
        writer.progress().cursor = directory.first_hash(span.end);
        Ok(true)
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        let mut writer = self.heap.shared.lock();
        while let Some(offset) = writer.pop_kept() {
            writer.retire_record(offset);
        }
        writer.state.snapshot = None;
        self.pin = None;
    }
}

impl Writer<'_> {
    fn progress(&mut self) -> &mut Progress {
        self.state.snapshot.as_mut().expect("a snapshot is under way")
    }

    /// Says whether a snapshot has taken charge of a record that has just left the index.
    #[inline]
    pub fn keep_for_snapshot(&mut self, hash: u64, offset: u64, version: u64) -> bool {
        let (memory, pool) = (self.heap.memory, &self.heap.budget.pool);
        let Some(progress) = &mut self.state.snapshot else { return false };
        if progress.broken
            || version > progress.version
            || progress.cursor.is_none_or(|at| hash < at)
        {
            return false;
        }
        if progress.top == 0 || progress.len == STACK_ENTRIES {
            let Some(page) = pool.take(1) else {
                progress.broken = true;
                return false;
            };
            memory.word(u64::from(page) * PAGE).store(progress.top.into());
            (progress.top, progress.len) = (page, 0);
        }
        progress.len += 1;
        memory.word(u64::from(progress.top) * PAGE + 8 * u64::from(progress.len)).store(offset);
        true
    }

    fn pop_kept(&mut self) -> Option<u64> {
        let heap = self.heap;
        let progress = self.progress();
        let page = Some(progress.top).filter(|&page| page != 0)?;
        let entry =
            |index: u32| heap.memory.word(u64::from(page) * PAGE + 8 * u64::from(index)).load();
        let offset = entry(progress.len);
        progress.len -= 1;
        if progress.len == 0 {
            (progress.top, progress.len) = (entry(0) as u32, STACK_ENTRIES);
            heap.budget.pool.give(page, 1);
        }
        Some(offset)
    }
}
