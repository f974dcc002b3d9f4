//! The platform: pages from `mmap`.
#![allow(unsafe_code)]

use std::ptr::{self, NonNull};
use std::sync::Arc;

use skelf_loader::{Access, PAGE_BYTES, Platform, Watch};

use crate::{thread, watchdog};

/// The loader's platform in a Linux process.
#[derive(Clone, Copy, Debug)]
pub struct Linux;

// SAFETY: mmap, mprotect and munmap do what the trait asks, for every thread.
unsafe impl Platform for Linux {
    fn map(&self, len: usize, align: usize) -> Option<NonNull<u8>> {
        let slack = align - PAGE_BYTES;
        let (access, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
        // SAFETY: a new anonymous mapping disturbs nothing.
        let base = unsafe { libc::mmap(ptr::null_mut(), len + slack, access, flags, -1, 0) };
        if base == libc::MAP_FAILED {
            return None;
        }
        let before = base.addr().next_multiple_of(align) - base.addr();
        for (offset, unused) in [(0, before), (before + len, slack - before)] {
            if unused != 0 {
                // SAFETY: these pages are the ends of the new mapping, which nobody has seen.
                unsafe { libc::munmap(base.byte_add(offset), unused) };
            }
        }
        NonNull::new(base.wrapping_byte_add(before).cast())
    }

    unsafe fn protect(&self, start: NonNull<u8>, len: usize, access: Access) -> bool {
        let access = match access {
            Access::None => libc::PROT_NONE,
            Access::Read => libc::PROT_READ,
            Access::Execute => libc::PROT_READ | libc::PROT_EXEC,
        };
        // SAFETY: the caller owns these pages.
        unsafe { libc::mprotect(start.as_ptr().cast(), len, access) == 0 }
    }

    unsafe fn unmap(&self, start: NonNull<u8>, len: usize, _align: usize) {
        // SAFETY: the caller has finished with these pages.
        unsafe { libc::munmap(start.as_ptr().cast(), len) };
    }

    fn entering(&self, watch: &Arc<Watch>) {
        thread::attach(watch);
        watchdog::wake();
    }
}
