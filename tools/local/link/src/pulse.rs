//! Tells clients that the server is alive, at the cost of one load.
//!
//! A dead server's heap stays mapped and looks sound, so a get must check something that death
//! changes. The server's thread holds a robust mutex in a published page. When that thread ends, in
//! whatever way, the kernel clears the owner from the mutex's first word.
#![allow(unsafe_code)]

use std::io;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering;

use crate::{Mapping, MemoryFile};

const PAGE_BYTES: usize = 4096;
const FUTEX_OWNER_MASK: u32 = (1 << 30) - 1;

/// Beats until it is dropped, or the thread that made it dies.
pub struct Pulse {
    file: MemoryFile,
    page: PulseView,
    stays_on_its_thread: PhantomData<*const ()>,
}

impl Pulse {
    /// Starts one on this thread.
    pub fn start() -> io::Result<Pulse> {
        let (file, mapping) = MemoryFile::published("skelf-pulse", PAGE_BYTES)?;
        let (mut attributes, mutex) = (MaybeUninit::uninit(), mapping.start().cast());
        // SAFETY: the attributes are initialised first, and the page has room for a mutex.
        unsafe {
            libc::pthread_mutexattr_init(attributes.as_mut_ptr());
            libc::pthread_mutexattr_setpshared(
                attributes.as_mut_ptr(),
                libc::PTHREAD_PROCESS_SHARED,
            );
            libc::pthread_mutexattr_setrobust(attributes.as_mut_ptr(), libc::PTHREAD_MUTEX_ROBUST);
            if libc::pthread_mutex_init(mutex, attributes.as_ptr()) == 0 {
                libc::pthread_mutex_lock(mutex);
            }
        }
        let pulse = Pulse { file, page: PulseView(mapping), stays_on_its_thread: PhantomData };
        if pulse.page.is_alive() {
            Ok(pulse)
        } else {
            Err(io::Error::other("robust mutexes do not work here"))
        }
    }
}

impl AsFd for Pulse {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Drop for Pulse {
    fn drop(&mut self) {
        // SAFETY: this thread holds the mutex, and the page is still mapped.
        unsafe { libc::pthread_mutex_unlock(self.page.0.start().cast()) };
    }
}

/// A client's view of a [`Pulse`].
pub struct PulseView(Mapping);

impl PulseView {
    /// Maps the server's file.
    pub fn new(file: impl AsFd) -> io::Result<PulseView> {
        Mapping::new(file, false).map(PulseView)
    }

    /// Whether the server is still running.
    #[inline]
    pub fn is_alive(&self) -> bool {
        self.0.word(0).load(Ordering::Relaxed) & FUTEX_OWNER_MASK != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pulse_stops_when_its_thread_ends_without_cleaning_up() {
        let thread = std::thread::spawn(|| {
            let pulse = std::mem::ManuallyDrop::new(Pulse::start().unwrap());
            let view = PulseView::new(&*pulse).unwrap();
            assert!(view.is_alive());
            view
        });
        assert!(!thread.join().unwrap().is_alive());
    }
}
