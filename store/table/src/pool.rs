//! The machine's memory, lent to heaps in runs of zeroed pages.

use alloc::sync::Arc;
use alloc::vec::Vec;

use crate::PAGE_BYTES;
use crate::heap::Shared;
use crate::memory::{Memory, PAGE, Region};
use crate::runs::Runs;
use crate::sync::{Lock, Word};

/// An index slot has room for offsets this large.
const MAX_SPAN_BYTES: usize = 1 << 40;

/// Records may not take the last of the pool, which is left for new tenants, for snapshots, and for
/// a restore, whose index is never laid out exactly as the saved one was.
const RESERVE_DIVISOR: u64 = 64;

/// Where a region's pages lie, counted from the base and in the bitmap. Gaps between regions
/// shrink to one page in the bitmap.
struct Extent {
    page: u32,
    bit: u32,
}

/// The memory that tenants share. A page is zeroed each time it is lent.
pub struct Pool {
    pub(crate) memory: Memory,
    extents: Vec<Extent>,
    runs: Lock<Runs>,
    total_bytes: u64,
    used_bytes: Word,
    reserve_bytes: Word,
    /// Heaps that were dropped while pinned.
    orphans: Lock<Vec<Arc<Shared>>>,
    _regions: Vec<Region>,
}

impl Pool {
    /// A pool of `regions`. Align them to 2 MiB and back them with huge pages for speed.
    ///
    /// # Panics
    ///
    /// If no region has two pages, or if the regions lie more than 1 TiB apart.
    pub fn new(regions: impl IntoIterator<Item = Region>) -> Arc<Self> {
        let mut regions: Vec<_> = regions.into_iter().filter(|r| r.len >= 2 * PAGE_BYTES).collect();
        regions.sort_by_key(|region| region.address);
        let base = regions.first().expect("a pool needs memory").address;
        assert!(regions.iter().all(|r| r.address + r.len - base <= MAX_SPAN_BYTES));
        let pages = |region: &Region| (region.len / PAGE_BYTES) as u32;
        let total: u32 = regions.iter().map(pages).sum();
        let mut runs = Runs::new(total + regions.len() as u32 - 1);
        let (mut extents, mut bit) = (Vec::new(), 0);
        for region in &regions {
            extents.push(Extent { page: ((region.address - base) / PAGE_BYTES) as u32, bit });
            runs.give(bit, pages(region));
            bit += pages(region) + 1;
        }
        // Page 0 is never lent, so that offset 0 can mean "none".
        runs.take(1);
        Memory(base).bytes_mut(0, PAGE_BYTES).fill(0);
        Arc::new(Self {
            memory: Memory(base),
            extents,
            runs: Lock::new(runs),
            total_bytes: u64::from(total - 1) * PAGE,
            used_bytes: Word::default(),
            reserve_bytes: Word::new(u64::from(total - 1) * PAGE / RESERVE_DIVISOR),
            orphans: Lock::new(Vec::new()),
            _regions: regions,
        })
    }

    /// A pool of `bytes` from the global allocator.
    pub fn allocate(bytes: usize) -> Arc<Self> {
        Self::new([Region::allocate(bytes)])
    }

    /// How much the pool can lend.
    pub fn total_bytes(&self) -> u64 {
        self.total_bytes
    }

    /// How much heaps hold.
    pub fn used_bytes(&self) -> u64 {
        self.maintain();
        self.used_bytes.load()
    }

    /// Lets records use the pool's last 64th, as a restore needs to, or holds it back again.
    pub fn open_reserve(&self, is_open: bool) {
        self.reserve_bytes.store(if is_open { 0 } else { self.total_bytes / RESERVE_DIVISOR });
    }

    /// Whether `pages` can be lent without touching the reserve.
    pub(crate) fn can_spare(&self, pages: u32) -> bool {
        self.used_bytes.load() + u64::from(pages) * PAGE + self.reserve_bytes.load()
            <= self.total_bytes
    }

    /// Frees the heaps that were dropped while pinned, if their pins have since gone.
    pub fn maintain(&self) {
        let unpinned: Vec<_> =
            self.orphans.lock().extract_if(.., |heap| !heap.is_pinned()).collect();
        drop(unpinned);
    }

    /// Gives up at least `bytes` for good, to a host whose own heap has run out. They stay counted
    /// as used, and are valid for as long as the pool. This does not allocate.
    pub fn surrender(&self, bytes: usize) -> Option<*mut [u8]> {
        let pages = bytes.div_ceil(PAGE_BYTES).max(1);
        let first = self.take(pages.try_into().ok()?)?;
        Some(self.memory.bytes_mut(u64::from(first) * PAGE, pages * PAGE_BYTES))
    }

    pub(crate) fn adopt(&self, heap: Arc<Shared>) {
        self.orphans.lock().push(heap);
    }

    /// The first of `pages` zeroed pages.
    pub(crate) fn take(&self, pages: u32) -> Option<u32> {
        let bit = self.runs.lock().take(pages)?;
        self.used_bytes.add(u64::from(pages) * PAGE);
        let extent = &self.extents[self.extents.partition_point(|extent| extent.bit <= bit) - 1];
        let page = extent.page + (bit - extent.bit);
        self.memory.bytes_mut(u64::from(page) * PAGE, pages as usize * PAGE_BYTES).fill(0);
        Some(page)
    }

    pub(crate) fn give(&self, page: u32, pages: u32) {
        let extent = &self.extents[self.extents.partition_point(|extent| extent.page <= page) - 1];
        self.used_bytes.subtract(u64::from(pages) * PAGE);
        self.runs.lock().give(extent.bit + (page - extent.page), pages);
    }
}

#[test]
fn surrendered_pages_stay_used_and_are_never_lent_again() {
    let pool = Pool::allocate(8 * PAGE_BYTES);
    let gone = pool.surrender(4 * PAGE_BYTES + 1).unwrap();
    assert_eq!((gone.len(), pool.used_bytes()), (5 * PAGE_BYTES, 5 * PAGE));
    assert!(pool.take(3).is_none() && pool.surrender(3 * PAGE_BYTES).is_none());
}
