//! Pages, as the operating system or the appliance's kernel supplies them.
#![allow(unsafe_code)]

use alloc::sync::Arc;
use core::{ops::Range, ptr::NonNull};

use crate::{LoadError, Watch};

/// The unit of protection.
pub const PAGE_BYTES: usize = 4096;

/// What sealed pages allow. None of these allows writing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Nothing: a guard.
    None,
    /// Reading.
    Read,
    /// Reading and executing.
    Execute,
}

/// Supplies pages for code and stacks. Arenas come from the global allocator.
///
/// # Safety
///
/// The methods do what they say, and the result holds on every core by the time they return.
pub unsafe trait Platform: Sync {
    /// Maps `len` zeroed, writable, non-executable bytes at a multiple of `align`. Both are
    /// multiples of [`PAGE_BYTES`], and `align` is a power of two.
    fn map(&self, len: usize, align: usize) -> Option<NonNull<u8>>;

    /// Restricts whole pages, and says whether that worked.
    ///
    /// # Safety
    ///
    /// The pages are within one live mapping, and no reference to them needs the access they lose.
    unsafe fn protect(&self, start: NonNull<u8>, len: usize, access: Access) -> bool;

    /// Takes back a mapping, whatever its pages now allow.
    ///
    /// # Safety
    ///
    /// The arguments are those of one `map`, whose pages are not used again.
    unsafe fn unmap(&self, start: NonNull<u8>, len: usize, align: usize);

    /// Whether an arena or a new tenant may take `bytes` more from the global allocator. A host with a fixed heap
    /// says no early, so that extensions cannot leave the server itself without memory.
    fn can_spare(&self, _bytes: usize) -> bool {
        true
    }

    /// Called on the worker before every slice, for a platform that must learn which runner is on
    /// which thread or wake its watchdog.
    fn entering(&self, _watch: &Arc<Watch>) {}
}

/// Pages that are unmapped on drop.
pub(crate) struct Mapping {
    platform: &'static dyn Platform,
    start: NonNull<u8>,
    len: usize,
    align: usize,
}

// SAFETY: a mapping is plain memory that any thread may unmap.
unsafe impl Send for Mapping {}
// SAFETY: a shared reference gives only the address.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps pages, lets `fill` write them, then restricts the page ranges in `sealed`.
    pub fn new(
        platform: &'static dyn Platform,
        len: usize,
        align: usize,
        fill: impl FnOnce(&mut [u8]),
        sealed: impl IntoIterator<Item = (Range<usize>, Access)>,
    ) -> Result<Self, LoadError> {
        let start = platform.map(len, align).ok_or(LoadError::OutOfMemory)?;
        let mapping = Self { platform, start, len, align };
        // SAFETY: the platform just mapped these bytes, zeroed and writable, for us alone.
        fill(unsafe { core::slice::from_raw_parts_mut(start.as_ptr(), len) });
        for (pages, access) in sealed {
            assert!(pages.start < pages.end && pages.end <= len);
            // SAFETY: the range is within the mapping, and the borrow given to `fill` has ended.
            if !unsafe { platform.protect(start.add(pages.start), pages.len(), access) } {
                return Err(LoadError::OutOfMemory);
            }
        }
        Ok(mapping)
    }

    #[inline]
    pub fn addresses(&self) -> Range<usize> {
        let start = self.start.as_ptr() as usize;
        start..start + self.len
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: these are the arguments of the `map` in `new`, and the owner is going away.
        unsafe { self.platform.unmap(self.start, self.len, self.align) }
    }
}
