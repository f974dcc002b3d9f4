//! The boot area: the one allocation that the kernel keeps.

use alloc::{format, string::String};
use core::mem::MaybeUninit;

use skelf_handover::Span;
use uefi::boot::{self, AllocateType, MemoryType, PAGE_SIZE};

pub struct Area {
    span: Span,
    rest: &'static mut [MaybeUninit<u8>],
}

impl Area {
    pub fn new(bytes: usize) -> Result<Self, String> {
        // The other cores load the page table's address while still in 32-bit mode.
        let low = AllocateType::MaxAddress(u32::MAX.into());
        let pages = bytes.div_ceil(PAGE_SIZE);
        let start = boot::allocate_pages(low, MemoryType::LOADER_CODE, pages)
            .map_err(|error| format!("no memory for the kernel: {error}"))?
            .as_ptr();
        // SAFETY: the firmware has just given these pages up, and they are never freed.
        let rest = unsafe { core::slice::from_raw_parts_mut(start.cast(), pages * PAGE_SIZE) };
        Ok(Self { span: Span { start: start as u64, end: start as u64 + rest.len() as u64 }, rest })
    }

    pub fn span(&self) -> Span {
        self.span
    }

    /// The next `bytes`, starting on a page.
    pub fn take(&mut self, bytes: usize) -> (Span, &'static mut [MaybeUninit<u8>]) {
        let pages = self.rest.split_off_mut(..bytes.next_multiple_of(PAGE_SIZE));
        let part = &mut pages.expect("the boot area was sized for its contents")[..bytes];
        let start = part.as_ptr() as u64;
        (Span { start, end: start + bytes as u64 }, part)
    }

    pub fn copy(&mut self, bytes: &[u8]) -> Span {
        let (span, part) = self.take(bytes.len());
        part.write_copy_of_slice(bytes);
        span
    }

    pub fn place<T>(&mut self, value: T) -> (u64, &'static mut T) {
        let (span, part) = self.take(size_of::<T>());
        // SAFETY: the part is page-aligned, as large as `T`, and handed out once.
        (span.start, unsafe { &mut *part.as_mut_ptr().cast::<MaybeUninit<T>>() }.write(value))
    }
}
