//! Physical memory and the one address space.
//!
//! ```text
//! below 4 GiB       the boot area, at its physical address; only the kernel's code is executable
//! 0x4000_0000_0000  the heap, growing by 2 MiB pages
//! 0x4800_0000_0000  extensions' code and stacks: no page is both writable and executable
//! 0x5000_0000_0000  stacks, each above an unmapped guard
//! 0x5800_0000_0000  device registers, DMA memory and the table pool
//! ```
//!
//! No frame is mapped twice, so code has no writable alias, and a stray pointer faults.
#![allow(unsafe_code)]

pub mod code;
mod heap;
mod space;

use alloc::{format, string::String, sync::Arc};
use core::ops::Range;
use core::ptr::NonNull;

use skelf_handover::Handover;
use skelf_pci::{Dma, Mmio};
use skelf_table::{Pool, Region};

use space::{Access, LARGE_PAGE, PAGE, space};

const HEAP: usize = 0x4000_0000_0000;
const CODE: usize = 0x4800_0000_0000;
const STACKS: usize = 0x5000_0000_0000;
const OTHER: usize = 0x5800_0000_0000;
/// The heap gets this much, more for each worker, and one part in `HEAP_SHARE` of all memory.
const HEAP_BASE_BYTES: usize = 32 << 20;
const HEAP_WORKER_BYTES: usize = 4 << 20;
const HEAP_SHARE: usize = 8;
const POOL_BYTES_MIN: usize = 16 << 20;
/// Wider than any frame that skips a stack probe.
const GUARD_BYTES: usize = 1 << 20;
/// Where Hermit puts the code that the other cores start in.
const STARTUP_PAGE: usize = 0x8000;

core::arch::global_asm!(
    include_str!("copy.s"),
    ".global memcpy, memmove, memset, memcmp, bcmp",
    ".set memcpy, skelf_move",
    ".set memmove, skelf_move",
    ".set memset, skelf_fill",
    ".set memcmp, skelf_compare",
    ".set bcmp, skelf_compare",
);

unsafe extern "C" {
    // The linker puts read-only data, code and writable data in that order, on separate pages.
    safe static __executable_start: u8;
    safe static _etext: u8;
}

fn kernel_text() -> Range<usize> {
    (&raw const __executable_start).addr()..(&raw const _etext).addr()
}

/// Takes over free memory, and leaves the firmware's page tables for our own.
///
/// # Safety
/// Call it once, with nothing outside the boot area in use.
pub unsafe fn init(handover: &Handover) {
    let text = kernel_text().start..kernel_text().end.next_multiple_of(PAGE);
    // SAFETY: passed on to the caller.
    unsafe { space::init(handover, text) }
}

/// Gives all free memory but the heap's share to the tenants' pool. Also returns the two's total.
pub fn divide(workers: usize) -> Result<(Arc<Pool>, u64), String> {
    let mut space = space();
    let free = space.free_bytes();
    let heap = HEAP_BASE_BYTES + workers * HEAP_WORKER_BYTES + free / HEAP_SHARE;
    let wanted = free.saturating_sub(heap);
    let start = space.reserve(wanted, LARGE_PAGE);
    let pages = (start..).step_by(LARGE_PAGE).take(wanted / LARGE_PAGE);
    let bytes = pages.take_while(|&page| space.back_large(page).is_some()).count() * LARGE_PAGE;
    // The heap takes this lock to grow.
    drop(space);
    if bytes < POOL_BYTES_MIN {
        let needed = (heap + POOL_BYTES_MIN) >> 20;
        return Err(format!("{} MiB of memory is free, and over {needed} is needed", free >> 20));
    }
    let (tenants, rest) = (bytes >> 20, (free - bytes) >> 20);
    say!("memory: {tenants} MiB for tenants, {rest} MiB for extensions and buffers");
    // SAFETY: the pages were just mapped, for good and for nothing else.
    let pool = Pool::new([unsafe { Region::new(start as *mut u8, bytes, ()) }]);
    heap::set_reserves(heap / 3, pool.clone());
    Ok((pool, free as u64))
}

/// A stack that is never freed.
pub fn stack(bytes: usize) -> Option<Range<usize>> {
    let (mut space, bytes) = (space(), bytes.next_multiple_of(PAGE));
    let start = space.reserve_stack(GUARD_BYTES + bytes) + GUARD_BYTES;
    (start..start + bytes).step_by(PAGE).try_for_each(|page| space.back(page))?;
    Some(start..start + bytes)
}

pub fn map_device(physical: u64, bytes: usize) -> Option<Mmio> {
    let offset = physical as usize % PAGE;
    let start = space().window(physical - offset as u64, offset + bytes, Access::Device)?;
    // SAFETY: the window is new, and is never unmapped.
    Some(unsafe { Mmio::new(pointer(start + offset), bytes) })
}

/// Maps the APIC's page at its physical address, where Hermit looks for it too.
pub fn map_apic(physical: u64) -> Mmio {
    space().map(physical as usize, physical, Access::Device).expect("a spare page table");
    // SAFETY: the page was just mapped, for good.
    unsafe { Mmio::new(pointer(physical as usize), PAGE) }
}

pub fn dma(bytes: usize) -> Option<Dma> {
    let mut space = space();
    let physical = space.frames(bytes.max(1).next_multiple_of(PAGE), PAGE)?;
    let start = pointer(space.window(physical, bytes, Access::Write)?);
    // SAFETY: the frames are contiguous, mapped only here, and never freed. No IOMMU is turned on,
    // so devices use physical addresses.
    unsafe {
        start.write_bytes(0, bytes);
        Some(Dma::new(start, physical, bytes))
    }
}

/// Runs `start` while the page that cores start in is mapped.
pub fn with_startup_page(start: impl FnOnce()) {
    space().map(STARTUP_PAGE, STARTUP_PAGE as u64, Access::All).expect("a spare page table");
    start();
    space().protect(STARTUP_PAGE..STARTUP_PAGE + PAGE, Access::None);
    crate::machine::cores::flush_everywhere();
}

/// The address that the kernel's ELF file gives this code.
pub fn offset_in_kernel(address: u64) -> Option<usize> {
    let (text, address) = (kernel_text(), address as usize);
    text.contains(&address).then(|| address - text.start)
}

/// Whether the address lies in a stack. It takes no lock, so a crash may ask.
pub fn is_stack(address: u64) -> bool {
    (STACKS..OTHER).contains(&(address as usize)) && space::is_mapped(address)
}

fn pointer(address: usize) -> NonNull<u8> {
    NonNull::new(address as *mut u8).expect("no window starts at 0")
}
