//! The memory that one invocation allocates from.
//!
//! Small blocks are cut from shared chunks and recycled through one free list for each power of
//! two. A large block has a chunk to itself. A chunk is all zeros whenever no arena is using it.
#![allow(unsafe_code)]

use alloc::alloc::{Layout, alloc_zeroed, dealloc};
use alloc::vec::Vec;
use core::ptr::NonNull;

use skelf_abi::{ALIGN, Bytes};

use crate::{Fault, Platform};

const MIN_BLOCK_BYTES: usize = 16;
const MAX_SMALL_BYTES: usize = 2048;
const CLASSES: usize = (MAX_SMALL_BYTES / MIN_BLOCK_BYTES).ilog2() as usize + 1;
const SHARED_CHUNK_BYTES: usize = 8 << 10;
const CHUNK_ALIGN: usize = 64;
/// How much a runner keeps for reuse.
const MAX_SPARE_BYTES: usize = 4 << 20;
const MAX_SPARE_CHUNKS: usize = 128;

struct Chunk {
    start: NonNull<u8>,
    len: usize,
    /// How many bytes at the front have been handed out.
    used: usize,
}

// SAFETY: a chunk owns its memory.
unsafe impl Send for Chunk {}

impl Chunk {
    const EMPTY: Self = Self { start: NonNull::dangling(), len: 0, used: 0 };

    fn new(len: usize) -> Option<Self> {
        let layout = Layout::from_size_align(len, CHUNK_ALIGN).ok()?;
        // SAFETY: every caller asks for at least one block, so the size is not zero.
        Some(Self { start: NonNull::new(unsafe { alloc_zeroed(layout) })?, len, used: 0 })
    }

    #[inline]
    fn cut(&mut self, len: usize) -> *mut u8 {
        let block = self.start.as_ptr().wrapping_add(self.used);
        self.used += len;
        block
    }

    #[inline]
    fn wipe(&mut self) {
        // SAFETY: `used` never passes `len`.
        unsafe { self.start.write_bytes(0, self.used) };
        self.used = 0;
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        if self.len != 0 {
            self.wipe();
            // SAFETY: `new` allocated it with this layout.
            unsafe {
                let layout = Layout::from_size_align_unchecked(self.len, CHUNK_ALIGN);
                dealloc(self.start.as_ptr(), layout);
            }
        }
    }
}

/// A runner's zeroed chunks.
pub(crate) struct Spares {
    platform: &'static dyn Platform,
    chunks: Vec<Chunk>,
    bytes: usize,
}

impl Spares {
    pub fn new(platform: &'static dyn Platform) -> Self {
        Self { platform, chunks: Vec::new(), bytes: 0 }
    }

    fn take(&mut self, len: usize) -> Option<Chunk> {
        let Some(position) = self.chunks.iter().rposition(|chunk| chunk.len == len) else {
            return self.platform.can_spare(len).then(|| Chunk::new(len))?;
        };
        self.bytes -= len;
        Some(self.chunks.remove(position))
    }

    /// Keeps `chunk` in place of the oldest, so that the sizes follow the load.
    fn give(&mut self, mut chunk: Chunk) {
        if chunk.len > MAX_SPARE_BYTES {
            return;
        }
        chunk.wipe();
        self.bytes += chunk.len;
        while self.bytes > MAX_SPARE_BYTES || self.chunks.len() >= MAX_SPARE_CHUNKS {
            self.bytes -= self.chunks.remove(0).len;
        }
        self.chunks.push(chunk);
    }
}

pub(crate) struct Arena {
    /// Where small blocks are cut from. It stays with the arena between invocations.
    current: Chunk,
    /// Full shared chunks, and large blocks.
    others: Vec<Chunk>,
    others_bytes: usize,
    /// The address of the first free block of each class, or 0. Each holds that of the next.
    free: [usize; CLASSES],
    pub limit: usize,
}

impl Arena {
    pub fn new() -> Self {
        Self {
            current: Chunk::EMPTY,
            others: Vec::new(),
            others_bytes: 0,
            free: [0; CLASSES],
            limit: 0,
        }
    }

    pub fn held_bytes(&self) -> usize {
        self.current.len + self.others_bytes
    }

    #[inline]
    pub fn alloc(
        &mut self,
        size: usize,
        align: usize,
        spares: &mut Spares,
    ) -> Result<*mut u8, Fault> {
        let Some(class) = class(size, align) else {
            return self.alloc_unusual(size, align, spares);
        };
        let block = self.free[class];
        if block != 0 {
            // SAFETY: `free` wrote a link at the start of every listed block.
            self.free[class] = unsafe { (block as *const usize).read() };
            return Ok(block as *mut u8);
        }
        self.cut(MIN_BLOCK_BYTES << class, spares)
    }

    /// A small block that skips the free lists.
    #[inline]
    pub fn cut(&mut self, size: usize, spares: &mut Spares) -> Result<*mut u8, Fault> {
        assert!(size <= MAX_SMALL_BYTES);
        let len = size.next_multiple_of(MIN_BLOCK_BYTES);
        if self.current.len - self.current.used < len {
            self.refill(spares)?;
        }
        Ok(self.current.cut(len))
    }

    /// # Safety
    ///
    /// `block` came from `alloc` with this size and alignment, and is not used again.
    #[inline]
    pub unsafe fn free(&mut self, block: *mut u8, size: usize, align: usize, spares: &mut Spares) {
        let small = match class(size, align) {
            Some(class) => Some((block, class)),
            // SAFETY: `alloc_unusual` wrote the outer block's address just before this one.
            None => outer_class(size, align)
                .map(|class| (unsafe { block.cast::<*mut u8>().sub(1).read() }, class)),
        };
        if let Some((block, class)) = small {
            // SAFETY: the block is ours again, and is large and aligned enough for a link.
            unsafe { block.cast::<usize>().write(self.free[class]) };
            self.free[class] = block as usize;
            return;
        }
        let holds = |chunk: &Chunk| block.addr().wrapping_sub(chunk.start.addr().get()) < chunk.len;
        if let Some(position) = self.others.iter().rposition(holds) {
            let chunk = self.others.swap_remove(position);
            self.others_bytes -= chunk.len;
            spares.give(chunk);
        }
    }

    /// `bytes` where they are if they are aligned, or else a copy.
    #[inline]
    pub fn aligned(&mut self, bytes: &[u8], spares: &mut Spares) -> Result<Bytes, Fault> {
        if bytes.as_ptr().addr().is_multiple_of(ALIGN) {
            return Ok(Bytes::new(bytes));
        }
        self.copy(bytes, spares)
    }

    #[inline]
    pub fn copy(&mut self, bytes: &[u8], spares: &mut Spares) -> Result<Bytes, Fault> {
        let block = match bytes.len() {
            len @ ..=MAX_SMALL_BYTES => self.cut(len, spares)?,
            len => self.alloc_large(len, ALIGN, spares)?,
        };
        // SAFETY: the block is new, and at least this long.
        unsafe { block.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(Bytes { start: block, len: bytes.len() })
    }

    /// Zeroes and forgets every block.
    #[inline]
    pub fn reset(&mut self, spares: &mut Spares) {
        self.current.wipe();
        self.free = [0; CLASSES];
        self.others_bytes = 0;
        while let Some(chunk) = self.others.pop() {
            spares.give(chunk);
        }
    }

    #[cold]
    fn refill(&mut self, spares: &mut Spares) -> Result<(), Fault> {
        let fresh = self.grow(SHARED_CHUNK_BYTES, spares)?;
        let full = core::mem::replace(&mut self.current, fresh);
        if full.len != 0 {
            self.keep(full);
        }
        Ok(())
    }

    /// A block that is large or strictly aligned. A small one lies inside an ordinary block, so
    /// that no chunk is small and an arena never has many to keep track of.
    fn alloc_unusual(
        &mut self,
        size: usize,
        align: usize,
        spares: &mut Spares,
    ) -> Result<*mut u8, Fault> {
        if !align.is_power_of_two() {
            return Err(Fault::BadCall);
        }
        let Some(class) = outer_class(size, align) else {
            return self.alloc_large(size, align, spares);
        };
        let outer = self.alloc(MIN_BLOCK_BYTES << class, 1, spares)?;
        let block = outer.map_addr(|address| (address + 1).next_multiple_of(align));
        // SAFETY: `outer` is 16-byte aligned and `align` is more, so from 16 to `align` bytes of
        // the outer block lie before this one.
        unsafe { block.cast::<*mut u8>().sub(1).write(outer) };
        Ok(block)
    }

    fn alloc_large(
        &mut self,
        size: usize,
        align: usize,
        spares: &mut Spares,
    ) -> Result<*mut u8, Fault> {
        let needed = size.max(1).saturating_add(align.saturating_sub(CHUNK_ALIGN));
        if needed > self.limit {
            return Err(Fault::ArenaExhausted);
        }
        // Four sizes to each doubling: chunks are reused often and at most a fifth is wasted.
        let len = needed.next_multiple_of((1 << needed.ilog2() >> 2).max(CHUNK_ALIGN));
        let mut chunk = self.grow(len, spares)?;
        let start = chunk.cut(needed);
        self.keep(chunk);
        Ok(start.map_addr(|address| address.next_multiple_of(align)))
    }

    fn grow(&mut self, len: usize, spares: &mut Spares) -> Result<Chunk, Fault> {
        if self.held_bytes() + len > self.limit {
            return Err(Fault::ArenaExhausted);
        }
        self.others.try_reserve(1).map_err(|_| Fault::OutOfMemory)?;
        spares.take(len).ok_or(Fault::OutOfMemory)
    }

    fn keep(&mut self, chunk: Chunk) {
        self.others_bytes += chunk.len;
        self.others.push(chunk);
    }
}

/// For a block with no [`class`] of its own, that of one with room to align it.
fn outer_class(size: usize, align: usize) -> Option<usize> {
    class(size.saturating_add(align), 1)
}

/// The free list for a block, or `None` if it needs its own chunk.
#[inline]
fn class(size: usize, align: usize) -> Option<usize> {
    // A table, because baseline x86-64 finds a logarithm with `bsr`, which is slow on AMD.
    static BY_UNITS: [u8; MAX_SMALL_BYTES / MIN_BLOCK_BYTES + 1] = {
        let (mut table, mut units) = ([0; _], 0usize);
        while units <= MAX_SMALL_BYTES / MIN_BLOCK_BYTES {
            table[units] = units.next_power_of_two().ilog2() as u8;
            units += 1;
        }
        table
    };
    (size <= MAX_SMALL_BYTES && align <= MIN_BLOCK_BYTES)
        .then(|| usize::from(BY_UNITS[size.div_ceil(MIN_BLOCK_BYTES)]) % CLASSES)
}
