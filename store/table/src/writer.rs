//! What the heap's lock guards, and the steps from which every change is built.

use alloc::sync::Arc;

use crate::bucket::{Entry, Segment};
use crate::heap::Shared;
use crate::journal::Journal;
use crate::limbo::Limbo;
use crate::maintain::Sweep;
use crate::memory::Memory;
use crate::record::Record;
use crate::resize::IndexPages;
use crate::room::Hand;
use crate::slab::Slabs;
use crate::snapshot::Progress;
use crate::sync::Guard;

/// What a commit touches comes first.
#[repr(C)]
pub(crate) struct State {
    pub version: u64,
    /// The latest time that a caller has given.
    pub now_ms: u64,
    pub records: u64,
    pub payload_bytes: u64,
    pub read_only: bool,
    pub journal: Option<Arc<dyn Journal>>,
    pub snapshot: Option<Progress>,
    pub limbo: Limbo,
    pub slabs: Slabs,
    pub sweep: Sweep,
    pub hand: Hand,
    pub evicted: u64,
    pub expired: u64,
    pub index: IndexPages,
}

impl State {
    pub fn new(memory: Memory, index: IndexPages) -> Self {
        Self {
            version: 0,
            now_ms: 0,
            records: 0,
            payload_bytes: 0,
            read_only: false,
            journal: None,
            snapshot: None,
            limbo: Limbo::default(),
            slabs: Slabs::new(memory),
            sweep: Sweep::default(),
            hand: Hand::default(),
            evicted: 0,
            expired: 0,
            index,
        }
    }
}

/// A heap, locked.
pub(crate) struct Writer<'h> {
    pub heap: &'h Shared,
    pub state: Guard<'h, State>,
}

impl Shared {
    #[inline]
    pub(crate) fn lock(&self) -> Writer<'_> {
        Writer { heap: self, state: self.state.lock() }
    }

    pub(crate) fn hash_of(&self, record: Record<'_>) -> u64 {
        self.hasher.hash(record.table(), record.key())
    }
}

fn payload_bytes(record: Record<'_>) -> u64 {
    (record.layout.key_len() + record.layout.value_len()) as u64
}

impl<'h> Writer<'h> {
    pub fn record(&self, entry: Entry) -> Record<'h> {
        let (memory, offset) = (self.heap.memory, entry.slot.record());
        Record::at(memory, offset, memory.word(offset).load())
    }

    pub fn segment_of(&self, hash: u64) -> Segment {
        self.heap.directory().segment_of(self.heap.memory, hash)
    }

    /// The key's entry, whether live or not.
    pub fn find(&self, hash: u64, table: u64, key: &[u8]) -> Option<Entry> {
        let is_key = |entry| self.record(entry).is(table, key).then_some(entry);
        self.segment_of(hash).search(self.heap.memory, hash, is_key)
    }

    /// The key's version, or 0 if it is absent.
    pub fn version_of(&self, hash: u64, table: u64, key: &[u8], now_ms: u64) -> u64 {
        let record = self.find(hash, table, key).map(|entry| self.record(entry));
        record
            .filter(|record| record.is_live(self.heap.cleared.load(), now_ms))
            .map_or(0, |r| r.version())
    }

    /// Runs `change` with the stamp odd.
    pub fn stamped<T>(&mut self, change: impl FnOnce(&mut Self) -> T) -> T {
        let stamp = self.heap.stamp.load();
        self.heap.stamp.store(stamp + 1);
        let result = change(self);
        self.heap.stamp.store(stamp + 2);
        result
    }

    /// Gives a draft its version and counts it, just before a slot shows it to readers.
    pub fn admit(&mut self, offset: u64, version: u64) {
        self.heap.memory.word(offset).store(version);
        let record = Record::at(self.heap.memory, offset, version);
        self.state.records += 1;
        self.state.payload_bytes += payload_bytes(record);
        self.state.sweep.expect(record.expires_at_ms());
    }

    /// Disposes of the record of `entry`, which its slot no longer shows.
    pub fn dismiss(&mut self, hash: u64, entry: Entry) {
        let record = self.record(entry);
        if record.version() == 0 {
            // A draft that only kept a place in the index still belongs to its write.
            return;
        }
        self.state.records -= 1;
        self.state.payload_bytes -= payload_bytes(record);
        if self.keep_for_snapshot(hash, entry.slot.record(), record.version()) {
            return;
        }
        if !self.heap.mirrored && self.heap.is_quiet() {
            // Freed now, while its lines are still in the cache.
            self.state.slabs.free(&self.heap.budget, entry.slot.record());
        } else {
            self.retire_record(entry.slot.record());
        }
    }

    pub fn remove(&mut self, hash: u64, entry: Entry) {
        Segment::remove(self.heap.memory, hash, entry);
        self.dismiss(hash, entry);
        self.note_removal();
    }
}
