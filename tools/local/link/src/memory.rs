//! Memory files, and mappings of them that another process may change at any time.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU32;

use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::mm::{self, MapFlags, ProtFlags};

/// A shared mapping of a whole file. No Rust reference to its bytes is ever made.
pub struct Mapping {
    start: NonNull<u8>,
    len: usize,
    writable: bool,
}

// SAFETY: the memory belongs to no thread, and is reached only through atomics and raw copies.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps `file`, which must be sealed against shrinking, so that no access can fault.
    pub fn new(file: impl AsFd, writable: bool) -> io::Result<Mapping> {
        if !fs::fcntl_get_seals(&file)?.contains(SealFlags::SHRINK) {
            return Err(io::Error::other("the memory file could shrink"));
        }
        let len = fs::fstat(&file)?.st_size as usize;
        let access = if writable { ProtFlags::READ | ProtFlags::WRITE } else { ProtFlags::READ };
        // SAFETY: the kernel picks an unused address.
        let start = unsafe { mm::mmap(ptr::null_mut(), len, access, MapFlags::SHARED, file, 0)? };
        Ok(Mapping {
            start: NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?,
            len,
            writable,
        })
    }

    /// The first byte.
    pub fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    /// The length.
    pub fn bytes(&self) -> usize {
        self.len
    }

    /// Whether this process may write through it.
    pub fn is_writable(&self) -> bool {
        self.writable
    }

    #[inline]
    fn at(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(offset <= self.len && len <= self.len - offset);
        self.start().wrapping_add(offset)
    }

    #[inline]
    pub(crate) fn word(&self, offset: usize) -> &AtomicU32 {
        assert!(offset.is_multiple_of(4));
        // SAFETY: it is in bounds and aligned, and lives as long as `self`.
        unsafe { AtomicU32::from_ptr(self.at(offset, 4).cast()) }
    }

    /// Appends a copy. If the other process is writing there, the copy holds arbitrary bytes.
    #[inline]
    pub(crate) fn append_to(&self, offset: usize, len: usize, out: &mut Vec<u8>) {
        out.reserve(len);
        // SAFETY: the source is in bounds, the vector has room, and the copy fills what it claims.
        unsafe {
            ptr::copy_nonoverlapping(self.at(offset, len), out.as_mut_ptr().add(out.len()), len);
            out.set_len(out.len() + len);
        }
    }

    /// Copies within the mapping. If the other process is writing there, the copy holds arbitrary bytes.
    #[inline]
    pub(crate) fn copy(&self, from: usize, to: usize, len: usize) {
        assert!(self.writable);
        // SAFETY: both ranges are in bounds, the target is writable, and no reference points into it.
        unsafe { ptr::copy(self.at(from, len), self.at(to, len), len) }
    }

    #[inline]
    pub(crate) fn write(&self, offset: usize, bytes: &[u8]) {
        assert!(self.writable);
        // SAFETY: the target is in bounds and writable, and no reference points into it.
        unsafe {
            ptr::copy_nonoverlapping(bytes.as_ptr(), self.at(offset, bytes.len()), bytes.len())
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the range that was mapped, and nothing borrows it now.
        let _ = unsafe { mm::munmap(self.start().cast(), self.len) };
    }
}

/// A zeroed file in memory, of a fixed size.
pub struct MemoryFile(OwnedFd);

impl MemoryFile {
    /// Makes one that anybody who is given it can write, and maps it.
    pub fn shared(name: &str, bytes: usize) -> io::Result<(MemoryFile, Mapping)> {
        MemoryFile::new(name, bytes, SealFlags::empty())
    }

    /// Makes one that can only ever be written through the mapping returned here. Not even root can
    /// reopen it for writing, or punch holes in it.
    pub fn published(name: &str, bytes: usize) -> io::Result<(MemoryFile, Mapping)> {
        MemoryFile::new(name, bytes, SealFlags::FUTURE_WRITE)
    }

    fn new(name: &str, bytes: usize, last_seals: SealFlags) -> io::Result<(MemoryFile, Mapping)> {
        let file = fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        fs::ftruncate(&file, bytes as u64)?;
        fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW)?;
        let mapping = Mapping::new(&file, true)?;
        fs::fcntl_add_seals(&file, last_seals | SealFlags::SEAL)?;
        Ok((MemoryFile(file), mapping))
    }
}

impl AsFd for MemoryFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::fd::AsRawFd;

    use super::*;

    #[test]
    fn a_published_file_cannot_be_changed_by_those_who_are_given_it() {
        let (file, mapping) = MemoryFile::published("test", 4096).unwrap();
        mapping.write(0, b"mine");
        let reopened = std::fs::File::options()
            .read(true)
            .write(true)
            .open(format!("/proc/self/fd/{}", file.0.as_raw_fd()));
        let mut reopened = reopened.unwrap();
        assert!(reopened.write(b"x").is_err() && reopened.set_len(0).is_err());
        assert!(Mapping::new(&reopened, true).is_err());
        assert!(
            fs::fallocate(
                &reopened,
                fs::FallocateFlags::PUNCH_HOLE | fs::FallocateFlags::KEEP_SIZE,
                0,
                4096
            )
            .is_err()
        );

        let (view, mut seen) = (Mapping::new(&reopened, false).unwrap(), Vec::new());
        // SAFETY: the range is this test's own mapping.
        assert_ne!(unsafe { libc::mprotect(view.start().cast(), 4096, libc::PROT_WRITE) }, 0);
        view.append_to(0, 4, &mut seen);
        assert_eq!(seen, b"mine");
    }
}
