//! Raw memory, reached by offset.
//!
//! [`Memory`] is private to the crate, and its callers keep three rules:
//!
//! 1. An offset lies in pages that the pool lent to this heap (a prefetch or a tag search, whose
//!    results are only hints, may use any offset that once did).
//! 2. Plain bytes are written only while no reader can reach them: before a record is published,
//!    or after every pin that could have found it is gone. Whatever changes in place is atomic.
//! 3. Slab headers are touched only under the heap's lock.

#![allow(unsafe_code)]

use alloc::boxed::Box;
use alloc::vec;
use core::any::Any;
use core::ptr;
use core::sync::atomic::{AtomicU32, Ordering};

use crate::PAGE_BYTES;
use crate::slab::Slab;
use crate::sync::{Word, step};

pub(crate) const PAGE: u64 = PAGE_BYTES as u64;

/// A stretch of memory that a host hands over. It need not be zeroed.
pub struct Region {
    pub(crate) address: usize,
    pub(crate) len: usize,
    _owner: Box<dyn Any + Send + Sync>,
}

impl Region {
    /// Takes over `len` bytes at `start`. `owner` is dropped when they are no longer in use, and
    /// may unmap them; pass `()` for memory that lasts for ever.
    ///
    /// # Safety
    ///
    /// 1. The bytes are readable and writable until `owner` is dropped.
    /// 2. Nothing else writes them, or reads them other than through a [`crate::MappedHeap`].
    ///
    /// # Panics
    ///
    /// If `start` is not aligned to a page.
    pub unsafe fn new(start: *mut u8, len: usize, owner: impl Any + Send + Sync) -> Self {
        let address = start.expose_provenance();
        assert!(address.is_multiple_of(PAGE_BYTES), "a region starts on a page boundary");
        Self { address, len, _owner: Box::new(owner) }
    }

    /// Takes `len` bytes from the global allocator.
    pub fn allocate(len: usize) -> Self {
        let mut bytes = vec![0u8; len + PAGE_BYTES];
        let address = bytes.as_mut_ptr().expose_provenance().next_multiple_of(PAGE_BYTES);
        Self { address, len, _owner: Box::new(bytes) }
    }

    /// The first byte.
    pub fn as_ptr(&self) -> *const u8 {
        ptr::with_exposed_provenance(self.address)
    }
}

/// The address from which a pool's offsets count.
#[derive(Clone, Copy)]
pub(crate) struct Memory(pub usize);

impl Memory {
    #[inline(always)]
    pub fn pointer(self, offset: u64) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.0.wrapping_add(offset as usize))
    }

    #[inline(always)]
    pub fn word<'a>(self, offset: u64) -> &'a Word {
        debug_assert!(offset.is_multiple_of(8));
        // SAFETY: rule 1, and the offset is aligned.
        unsafe { &*self.pointer(offset).cast() }
    }

    #[inline(always)]
    fn half_word<'a>(self, offset: u64) -> &'a AtomicU32 {
        debug_assert!(offset.is_multiple_of(4));
        step();
        // SAFETY: rule 1, and the offset is aligned.
        unsafe { &*self.pointer(offset).cast() }
    }

    #[inline(always)]
    pub fn load_u32(self, offset: u64) -> u32 {
        self.half_word(offset).load(Ordering::SeqCst)
    }

    pub fn store_u32(self, offset: u64, value: u32) {
        self.half_word(offset).store(value, Ordering::Release);
    }

    #[inline(always)]
    pub fn read<const N: usize>(self, offset: u64) -> [u8; N] {
        // SAFETY: rules 1 and 2.
        unsafe { self.pointer(offset).cast::<[u8; N]>().read() }
    }

    #[inline(always)]
    pub fn bytes<'a>(self, offset: u64, len: usize) -> &'a [u8] {
        // SAFETY: rules 1 and 2.
        unsafe { core::slice::from_raw_parts(self.pointer(offset), len) }
    }

    #[inline(always)]
    pub fn bytes_mut<'a>(self, offset: u64, len: usize) -> &'a mut [u8] {
        // SAFETY: rules 1 and 2.
        unsafe { core::slice::from_raw_parts_mut(self.pointer(offset), len) }
    }

    #[inline(always)]
    pub fn write(self, offset: u64, bytes: &[u8]) {
        self.bytes_mut(offset, bytes.len()).copy_from_slice(bytes);
    }

    /// Runs `with` on the header of the slab that starts at `page`. Calls do not nest.
    #[inline(always)]
    pub fn slab<T>(self, page: u32, with: impl FnOnce(&mut Slab) -> T) -> T {
        // SAFETY: rules 1 and 3; any bytes make a valid `Slab`.
        with(unsafe { &mut *self.pointer(u64::from(page) * PAGE).cast() })
    }

    /// Starts to load a line into the second-level cache. The first level tracks only a couple of
    /// dozen misses, and a processor may drop prefetches beyond that, which is most of a batch's.
    #[inline(always)]
    pub fn prefetch(self, offset: u64) {
        use core::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        // SAFETY: a prefetch cannot fault.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(self.pointer(offset).cast()) }
    }

    /// Starts to load a line into the first-level cache, for use in a moment.
    #[inline(always)]
    pub fn warm(self, offset: u64) {
        use core::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: a prefetch cannot fault.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(self.pointer(offset).cast()) }
    }

    /// Bit `i` is set if the top 16 bits of word `i` in the cache line at `offset` equal `tag`.
    #[inline(always)]
    pub fn match_tags(self, offset: u64, tag: u16) -> u32 {
        step();
        let matches: u32;
        // SAFETY: rule 1, and the line is aligned. The loads are in assembly because they race
        // with atomic stores, which the processor allows and Rust's plain loads do not.
        unsafe {
            core::arch::asm!(
                "movaps {low}, [{line}]",
                "shufps {low}, [{line} + 16], 0xdd",
                "movaps {high}, [{line} + 32]",
                "shufps {high}, [{line} + 48], 0xdd",
                "psrad {low}, 16",
                "psrad {high}, 16",
                "packssdw {low}, {high}",
                "movd {high}, {tag:e}",
                "pshuflw {high}, {high}, 0",
                "pshufd {high}, {high}, 0",
                "pcmpeqw {low}, {high}",
                "packsswb {low}, {low}",
                "pmovmskb {matches:e}, {low}",
                line = in(reg) self.pointer(offset),
                tag = in(reg) u32::from(tag),
                matches = lateout(reg) matches,
                low = out(xmm_reg) _,
                high = out(xmm_reg) _,
                options(nostack, readonly, preserves_flags),
            );
        }
        matches & 0xff
    }
}

/// Starts to load the cache line at `value`, which need not be valid.
#[inline(always)]
pub fn prefetch_value<T>(value: *const T) {
    Memory(value.addr()).prefetch(0);
}
