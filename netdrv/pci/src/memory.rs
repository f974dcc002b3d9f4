//! Memory shared with a device. Every access is bounds-checked, and words are volatile.
#![allow(unsafe_code)]

use core::ptr::NonNull;

mod sealed {
    pub trait Sealed {}
}

/// An unsigned integer that a device reads or writes in one access.
pub trait Word: Copy + sealed::Sealed {}

macro_rules! words {
    ($($word:ty)*) => { $(impl sealed::Sealed for $word {} impl Word for $word {})* };
}
words!(u8 u16 u32 u64);

/// A window of device registers. A copy names the same registers.
#[derive(Clone, Copy, Debug)]
pub struct Mmio {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: the window is valid on every core, and is only ever reached by volatile accesses.
unsafe impl Send for Mmio {}
// SAFETY: as above.
unsafe impl Sync for Mmio {}

impl Mmio {
    /// # Safety
    /// `start..start + len` must stay mapped for good, and no Rust reference may point into it.
    pub unsafe fn new(start: NonNull<u8>, len: usize) -> Self {
        Self { start, len }
    }

    /// The `len` bytes at `offset`, if they lie inside the window.
    pub fn part(&self, offset: usize, len: usize) -> Option<Self> {
        if offset.checked_add(len)? > self.len {
            return None;
        }
        // SAFETY: the offset is inside the mapping.
        Some(Self { start: unsafe { self.start.add(offset) }, len })
    }

    #[inline]
    fn at<W: Word>(&self, offset: usize) -> *mut W {
        assert!(
            offset < self.len && size_of::<W>() <= self.len - offset,
            "access outside device memory"
        );
        let word = self.start.as_ptr().wrapping_add(offset).cast::<W>();
        assert!(word.is_aligned(), "unaligned access to device memory");
        word
    }

    /// Reads the word at a byte offset.
    #[inline]
    pub fn read<W: Word>(&self, offset: usize) -> W {
        // SAFETY: `at` checked bounds and alignment, and any bits make a valid word.
        unsafe { self.at::<W>(offset).read_volatile() }
    }

    /// Writes the word at a byte offset.
    #[inline]
    pub fn write<W: Word>(&self, offset: usize, value: W) {
        // SAFETY: `at` checked bounds and alignment.
        unsafe { self.at::<W>(offset).write_volatile(value) }
    }
}

/// Physically contiguous memory that a device reads and writes.
#[derive(Debug)]
pub struct Dma {
    memory: Mmio,
    physical: u64,
}

impl Dma {
    /// # Safety
    /// 1. `start..start + len` must be initialised, writable, and given up to this value for good.
    /// 2. Devices must reach the same bytes at `physical..physical + len`.
    pub unsafe fn new(start: NonNull<u8>, physical: u64, len: usize) -> Self {
        Self { memory: Mmio { start, len }, physical }
    }

    /// Leaked heap memory, for a test that plays the device. Its physical address is made up.
    pub fn on_heap(len: usize) -> Self {
        let words = alloc::vec![0u64; len.div_ceil(8)].leak();
        Self { memory: Mmio { start: NonNull::from(words).cast(), len }, physical: 0x10_0000 }
    }

    /// The same memory as a register window.
    pub fn into_mmio(self) -> Mmio {
        self.memory
    }

    /// The address at which a device reaches byte `offset`.
    #[inline]
    pub fn physical(&self, offset: usize) -> u64 {
        self.physical + offset as u64
    }

    /// Reads a word that the device may be changing.
    #[inline]
    pub fn read<W: Word>(&self, offset: usize) -> W {
        self.memory.read(offset)
    }

    /// Writes a word that the device may be reading.
    #[inline]
    pub fn write<W: Word>(&mut self, offset: usize, value: W) {
        self.memory.write(offset, value);
    }

    /// Bytes of a buffer that the device has handed back.
    #[inline]
    pub fn bytes(&self, offset: usize, len: usize) -> &[u8] {
        let part = self.memory.part(offset, len).expect("a buffer lies inside its DMA memory");
        // SAFETY: the part is initialised memory that this value owns.
        unsafe { core::slice::from_raw_parts(part.start.as_ptr(), len) }
    }

    /// Bytes of a buffer that the device does not hold.
    #[inline]
    pub fn bytes_mut(&mut self, offset: usize, len: usize) -> &mut [u8] {
        let part = self.memory.part(offset, len).expect("a buffer lies inside its DMA memory");
        // SAFETY: the part is initialised memory that this value owns, borrowed exclusively.
        unsafe { core::slice::from_raw_parts_mut(part.start.as_ptr(), len) }
    }
}
