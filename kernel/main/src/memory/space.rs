//! Free frames and page tables, under one lock. Nothing here uses the heap, which calls it.

use core::ops::Range;

use free_list::{FreeList, PageLayout, PageRange};
use skelf_handover::{Handover, RAM_SPANS_MAX};
use spin::{Mutex, MutexGuard, Once};
use x86_64::registers::control::Cr3;
use x86_64::structures::paging::{
    FrameAllocator, Mapper, OffsetPageTable, Page, PageSize, PageTable, PageTableFlags as Flags,
    PhysFrame, Size2MiB, Size4KiB, Translate,
};
use x86_64::{PhysAddr, VirtAddr};

pub const PAGE: usize = 4 << 10;
pub const LARGE_PAGE: usize = 2 << 20;
/// Memory below this holds the cores' start-up code and the firmware's oddities.
const FIRST_USABLE: u64 = 1 << 20;

#[derive(Clone, Copy)]
pub enum Access {
    None,
    Read,
    Write,
    Execute,
    Device,
    All,
}

impl Access {
    fn flags(self) -> Flags {
        let read = Flags::PRESENT | Flags::NO_EXECUTE;
        match self {
            Self::None => Flags::NO_EXECUTE,
            Self::Read => read,
            Self::Write => read | Flags::WRITABLE,
            Self::Execute => Flags::PRESENT,
            Self::Device => read | Flags::WRITABLE | Flags::NO_CACHE | Flags::WRITE_THROUGH,
            Self::All => Flags::PRESENT | Flags::WRITABLE,
        }
    }
}

pub struct Space {
    /// Frames are never returned, so aligned requests split each span at most once.
    free: FreeList<{ 2 * RAM_SPANS_MAX }>,
    tables: OffsetPageTable<'static>,
    spare_tables: SpareTables,
    next_stack: usize,
    next_other: usize,
}

/// The unused part of the boot area's room for page tables.
struct SpareTables(Range<u64>);

// SAFETY: each frame is handed out once, from memory kept for this.
unsafe impl FrameAllocator<Size4KiB> for SpareTables {
    fn allocate_frame(&mut self) -> Option<PhysFrame> {
        let address = self.0.next()?;
        self.0.start = address + PAGE as u64;
        Some(PhysFrame::containing_address(PhysAddr::new(address)))
    }
}

static SPACE: Once<Mutex<Space>> = Once::new();

pub fn space() -> MutexGuard<'static, Space> {
    SPACE.get().expect("memory is set up first").lock()
}

/// # Safety
/// As for [`super::init`].
pub unsafe fn init(handover: &Handover, text: Range<usize>) {
    let mut spare_tables = SpareTables(handover.page_tables.start..handover.page_tables.end);
    let root = spare_tables.allocate_frame().expect("the stub leaves room for tables");
    // SAFETY: the frame is unused, and the boot area is mapped one to one, now and afterwards.
    let tables = unsafe { tables_at(root) };
    let (next_stack, next_other) = (super::STACKS, super::OTHER);
    let mut space = Space { free: FreeList::new(), tables, spare_tables, next_stack, next_other };
    space.tables.level_4_table_mut().zero();
    for span in &handover.ram {
        if let Ok(range) = PageRange::new(span.start.max(FIRST_USABLE) as usize, span.end as usize)
        {
            // SAFETY: the stub lists only free memory.
            unsafe { space.free.deallocate(range) }.expect("the spans do not overlap");
        }
    }
    for page in (handover.area.start as usize..handover.area.end as usize).step_by(PAGE) {
        let access = if text.contains(&page) { Access::Execute } else { Access::Write };
        space.map(page, page as u64, access).expect("the stub leaves room for tables");
    }
    // SAFETY: the new tables map the boot area, and nothing else is in use.
    unsafe { Cr3::write(root, Cr3::read().1) };
    SPACE.call_once(|| Mutex::new(space));
}

/// # Safety
/// `root` and the tables below it must be mapped one to one.
unsafe fn tables_at(root: PhysFrame) -> OffsetPageTable<'static> {
    let root = root.start_address().as_u64() as *mut PageTable;
    // SAFETY: passed on to the caller.
    unsafe { OffsetPageTable::new(&mut *root, VirtAddr::zero()) }
}

/// Reads the live tables without the lock. Only for a crash.
pub fn is_mapped(address: u64) -> bool {
    // SAFETY: tables are mapped one to one and never freed, and this only reads them.
    unsafe { tables_at(Cr3::read().0) }.translate_addr(VirtAddr::new(address)).is_some()
}

impl Space {
    pub fn free_bytes(&self) -> usize {
        self.free.free_space()
    }

    /// Takes contiguous frames for good.
    pub fn frames(&mut self, bytes: usize, align: usize) -> Option<u64> {
        let layout = PageLayout::from_size_align(bytes, align).ok()?;
        Some(self.free.allocate(layout).ok()?.start() as u64)
    }

    /// Takes addresses, with an unmapped page after them.
    pub fn reserve(&mut self, bytes: usize, align: usize) -> usize {
        let start = self.next_other.next_multiple_of(align);
        self.next_other = start + bytes + PAGE;
        start
    }

    pub fn reserve_stack(&mut self, bytes: usize) -> usize {
        self.next_stack += bytes;
        self.next_stack - bytes
    }

    /// Maps physical memory at new addresses.
    pub fn window(&mut self, physical: u64, bytes: usize, access: Access) -> Option<usize> {
        PhysAddr::try_new(physical.checked_add(bytes as u64)?).ok()?;
        let start = self.reserve(bytes.next_multiple_of(PAGE), PAGE);
        let mut offsets = (0..bytes).step_by(PAGE);
        offsets
            .try_for_each(|offset| self.map(start + offset, physical + offset as u64, access))?;
        Some(start)
    }

    /// Puts a writable frame behind an unmapped page.
    pub fn back(&mut self, page: usize) -> Option<()> {
        let frame = self.frames(PAGE, PAGE)?;
        self.map(page, frame, Access::Write)
    }

    pub fn back_large(&mut self, page: usize) -> Option<()> {
        let frame = self.frames(LARGE_PAGE, LARGE_PAGE)?;
        self.map_sized::<Size2MiB>(page, frame, Access::Write)
    }

    pub fn map(&mut self, page: usize, frame: u64, access: Access) -> Option<()> {
        self.map_sized::<Size4KiB>(page, frame, access)
    }

    fn map_sized<S: PageSize>(&mut self, page: usize, frame: u64, access: Access) -> Option<()>
    where
        OffsetPageTable<'static>: Mapper<S>,
    {
        let page = Page::<S>::containing_address(VirtAddr::new(page as u64));
        let frame = PhysFrame::containing_address(PhysAddr::new(frame));
        let (flags, parents, spare) = (access.flags(), Access::All.flags(), &mut self.spare_tables);
        // SAFETY: a page that is mapped already is refused, and callers map each frame once.
        let flush =
            unsafe { self.tables.map_to_with_table_flags(page, frame, flags, parents, spare) };
        // No core caches a page that was absent.
        flush.ok().map(|flush| flush.ignore())
    }

    /// Changes the access to mapped small pages. Other cores may keep the old until they flush.
    pub fn protect(&mut self, pages: Range<usize>, access: Access) {
        for page in pages.step_by(PAGE) {
            let page = Page::<Size4KiB>::containing_address(VirtAddr::new(page as u64));
            // SAFETY: the frame stays the same; an access that is no longer allowed only faults.
            unsafe { self.tables.update_flags(page, access.flags()) }
                .expect("it is mapped")
                .flush();
        }
    }
}
