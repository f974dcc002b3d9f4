//! One tenant's heap: its creation, settings and statistics.

use alloc::sync::Arc;
use core::mem::offset_of;
use core::sync::atomic::{AtomicBool, Ordering};

use crate::budget::Budget;
use crate::hash::Hasher;
use crate::index::Directory;
use crate::mapped::header;
use crate::memory::{Memory, Region};
use crate::pin::{READER_SLOTS, ReaderSlot};
use crate::resize::IndexPages;
use crate::sync::{Lock, Word};
use crate::writer::State;
use crate::{Error, Pool};

/// Leaves 2^61 commits before a version could reach the bit that marks a retired record.
const MAX_VERSION_FLOOR: u64 = 3 << 61;

/// How a heap starts.
#[derive(Clone, Copy, Debug)]
pub struct HeapOptions {
    /// The most that its pages and charges may add up to. An empty heap holds 8 KiB.
    pub quota_bytes: u64,
    /// Whether it drops cold records when full, rather than refuse writes.
    pub evict: bool,
    /// Secret random bits for the hash. Local clients can read them, so each heap needs its own.
    pub seed: [u64; 2],
    /// Every version will be higher than this.
    pub version_floor: u64,
}

impl Default for HeapOptions {
    fn default() -> Self {
        Self { quota_bytes: u64::MAX, evict: false, seed: [0; 2], version_floor: 0 }
    }
}

/// A heap's counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HeapStats {
    /// Records in the index, including expired and cleared ones that await removal.
    pub records: u64,
    /// Their keys and values.
    pub payload_bytes: u64,
    /// What counts against the quota: every page held, and the charges.
    pub used_bytes: u64,
    /// The index's share of that.
    pub index_bytes: u64,
    /// The share that waits for readers to move on.
    pub retired_bytes: u64,
    /// The quota.
    pub quota_bytes: u64,
    /// Records dropped to make room.
    pub evicted: u64,
    /// Expired or cleared records removed.
    pub expired: u64,
}

#[repr(C, align(64))]
pub(crate) struct Shared {
    // The first cache line holds all that a get needs.
    pub memory: Memory,
    pub hasher: Hasher,
    pub directory: Word,
    pub epoch: Word,
    /// Rises before and after each change of contents, so it is odd during one.
    pub stamp: Word,
    /// Records of table 0 with this version or less have been cleared.
    pub cleared: Word,
    pub evict: AtomicBool,
    /// Whether page 0 describes the heap to other processes.
    pub mirrored: bool,

    pub readers: [ReaderSlot; READER_SLOTS],
    pub budget: Budget,
    /// The versions of the last commit given to the journal, and of the last one on disk.
    pub journaled: Word,
    pub flushed: Word,
    pub state: Lock<State>,
}

const _: () = assert!(offset_of!(Shared, readers) == 64);

impl Shared {
    #[inline(always)]
    pub fn directory(&self) -> Directory {
        Directory(self.directory.load())
    }

    #[inline(always)]
    pub fn evicts(&self) -> bool {
        self.evict.load(Ordering::Relaxed)
    }

    pub fn mirror(&self, field: u64, value: u64) {
        if self.mirrored {
            self.memory.word(field).store(value);
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let directory = self.directory();
        let state = self.state.get_mut();
        state.limbo.release(&mut state.slabs, &self.budget);
        state.slabs.release_all(&self.budget);
        state.index.release(&self.budget, directory);
    }
}

/// One tenant's records. Clones are the same heap. Its pages return to the pool
/// once no clone, pin, draft or snapshot is left.
#[derive(Clone)]
pub struct Heap {
    pub(crate) shared: Arc<Shared>,
    _owner: Arc<Owner>,
}

/// Dropped with the last clone of a heap.
struct Owner {
    shared: Arc<Shared>,
    /// Where the heap waits for its pins to go.
    keeper: Arc<Pool>,
}

impl Heap {
    /// An empty heap on pages from `pool`.
    pub fn new(pool: &Arc<Pool>, options: HeapOptions) -> Result<Self, Error> {
        pool.maintain();
        Self::create(pool, None, options)
    }

    /// An empty heap that lives in `region` alone, which other processes may map and read through
    /// a [`crate::MappedHeap`]. `pool` lends it no pages, but frees it if its pins outlive it.
    pub fn in_region(
        pool: &Arc<Pool>,
        region: Region,
        options: HeapOptions,
    ) -> Result<Self, Error> {
        Self::create(pool, Some(Pool::new([region])), options)
    }

    fn create(
        keeper: &Arc<Pool>,
        own: Option<Arc<Pool>>,
        options: HeapOptions,
    ) -> Result<Self, Error> {
        let mirrored = own.is_some();
        let pool = own.unwrap_or_else(|| keeper.clone());
        let (memory, hasher) = (pool.memory, Hasher::new(options.seed));
        let budget = Budget { pool, quota: Word::new(options.quota_bytes), used: Word::default() };
        let (index, directory) = IndexPages::create(&budget, hasher.hash(0, &[]))?;
        let shared = Arc::new(Shared {
            memory,
            hasher,
            directory: Word::new(directory.0),
            epoch: Word::default(),
            stamp: Word::default(),
            cleared: Word::default(),
            evict: AtomicBool::new(options.evict),
            mirrored,
            readers: Default::default(),
            budget,
            journaled: Word::default(),
            flushed: Word::default(),
            state: Lock::new(State::new(memory, index)),
        });
        shared.mirror(header::HASH_KEYS, hasher.0[0]);
        shared.mirror(header::HASH_KEYS + 8, hasher.0[1]);
        shared.mirror(header::DIRECTORY, directory.0);
        shared.mirror(header::FORMAT, header::FORMAT_1);
        let owner = Owner { shared: shared.clone(), keeper: keeper.clone() };
        let heap = Self { shared, _owner: Arc::new(owner) };
        heap.raise_version(options.version_floor);
        Ok(heap)
    }

    /// Changes the quota. Above it, a heap refuses every put, or evicts until it fits.
    pub fn set_quota(&self, bytes: u64) {
        self.shared.budget.quota.store(bytes);
    }

    /// Turns eviction on or off.
    pub fn set_evict(&self, evict: bool) {
        self.shared.evict.store(evict, Ordering::Relaxed);
    }

    /// Refuses or allows writes. No commit is under way when this returns.
    pub fn set_read_only(&self, read_only: bool) {
        self.shared.lock().state.read_only = read_only;
    }

    /// Counts `bytes` of the caller's own memory against the quota, making room if it can.
    pub fn charge(&self, bytes: u64) -> Result<(), Error> {
        let budget = &self.shared.budget;
        budget
            .charge(bytes)
            .or_else(|_| self.shared.lock().with_room(bytes, |_| budget.charge(bytes)))
    }

    /// Undoes a charge.
    pub fn uncharge(&self, bytes: u64) {
        self.shared.budget.used.subtract(bytes);
    }

    /// What counts against the quota. Takes no lock.
    pub fn used_bytes(&self) -> u64 {
        self.shared.budget.used.load()
    }

    /// The version of the last commit, or the floor.
    pub fn version(&self) -> u64 {
        self.shared.lock().state.version
    }

    /// Makes every later version higher than `floor`.
    pub fn raise_version(&self, floor: u64) {
        let state = &mut self.shared.lock().state;
        state.version = state.version.max(floor.min(MAX_VERSION_FLOOR));
    }

    /// The counters.
    pub fn stats(&self) -> HeapStats {
        let state = &self.shared.lock().state;
        HeapStats {
            records: state.records,
            payload_bytes: state.payload_bytes,
            used_bytes: self.used_bytes(),
            index_bytes: state.index.bytes(),
            retired_bytes: state.limbo.bytes(),
            quota_bytes: self.shared.budget.quota.load(),
            evicted: state.evicted,
            expired: state.expired,
        }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.shared.mirror(header::FORMAT, 0);
        // A new pin needs a `Heap` or another pin, so none can appear after the check.
        if self.shared.is_pinned() {
            self.keeper.adopt(self.shared.clone());
        }
    }
}
