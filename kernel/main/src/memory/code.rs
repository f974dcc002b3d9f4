//! The loader's pages. A page keeps its frame when it is freed, and the next mapping reuses both.

use alloc::sync::Arc;
use core::ptr::NonNull;

use free_list::{FreeList, PageLayout, PageRange};
use skelf_loader::{Platform, Watch};
use spin::Mutex;

use super::space::{Access, PAGE, space};
use super::{CODE, heap, pointer};
use crate::{machine::cores, watchdog};

static WINDOW: Mutex<Window> = Mutex::new(Window { free: FreeList::new(), end: CODE });

struct Window {
    free: FreeList<16>,
    /// Every page below this has a frame.
    end: usize,
}

impl Window {
    fn take(&mut self, layout: PageLayout) -> Option<PageRange> {
        if let Ok(pages) = self.free.allocate(layout) {
            return Some(pages);
        }
        let wanted = self.end.next_multiple_of(layout.align()) + layout.size() - self.end;
        if !heap::can_spare(wanted) {
            return None;
        }
        let pages = (self.end..self.end + wanted).step_by(PAGE);
        let added = pages.take_while(|&page| space().back(page).is_some()).count() * PAGE;
        self.give(self.end, added);
        self.end += added;
        self.free.allocate(layout).ok()
    }

    fn give(&mut self, start: usize, bytes: usize) {
        if let Ok(pages) = PageRange::from_start_len(start, bytes) {
            // SAFETY: the pages are new, or their one user has finished with them.
            unsafe { self.free.deallocate(pages) }.expect("pages are freed once");
        }
    }
}

/// The appliance, as the loader sees it.
pub struct Pages;

// SAFETY: `map` hands each page to one user, and every change of access ends with all cores
// flushing their TLBs.
unsafe impl Platform for Pages {
    fn map(&self, len: usize, align: usize) -> Option<NonNull<u8>> {
        let start = WINDOW.lock().take(PageLayout::from_size_align(len, align).ok()?)?.start();
        space().protect(start..start + len, Access::Write);
        cores::flush_everywhere();
        // SAFETY: the pages are writable and ours alone.
        unsafe { pointer(start).write_bytes(0, len) };
        Some(pointer(start))
    }

    unsafe fn protect(&self, start: NonNull<u8>, len: usize, access: skelf_loader::Access) -> bool {
        let access = match access {
            skelf_loader::Access::None => Access::None,
            skelf_loader::Access::Read => Access::Read,
            skelf_loader::Access::Execute => Access::Execute,
        };
        space().protect(start.addr().get()..start.addr().get() + len, access);
        cores::flush_everywhere();
        true
    }

    /// A worker may be the caller, so this waits for no other core: `map` flushes before reuse.
    unsafe fn unmap(&self, start: NonNull<u8>, len: usize, _align: usize) {
        space().protect(start.addr().get()..start.addr().get() + len, Access::None);
        WINDOW.lock().give(start.addr().get(), len);
    }

    fn can_spare(&self, bytes: usize) -> bool {
        heap::can_spare(bytes)
    }

    #[inline]
    fn entering(&self, watch: &Arc<Watch>) {
        watchdog::entering(watch);
    }
}
