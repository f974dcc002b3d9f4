//! `epoll` and `eventfd`.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use libc::c_int;

use crate::sys::check;

/// The most events in one poll, which bounds how long TCP keeps a worker from its datagrams.
const EVENTS: usize = 32;

/// Takes ownership of the descriptor that a system call has just returned.
fn created(result: c_int) -> io::Result<OwnedFd> {
    let fd = check(result)?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

pub(crate) struct Epoll(pub OwnedFd);

impl Epoll {
    pub fn new() -> io::Result<Self> {
        // SAFETY: the call takes no pointer.
        created(unsafe { libc::epoll_create1(libc::EPOLL_CLOEXEC) }).map(Self)
    }

    pub fn control(
        &self,
        operation: c_int,
        fd: BorrowedFd<'_>,
        events: c_int,
        token: u64,
    ) -> io::Result<()> {
        let mut event = libc::epoll_event { events: events as u32, u64: token };
        // SAFETY: the pointer is to a live event.
        check(unsafe { libc::epoll_ctl(self.0.as_raw_fd(), operation, fd.as_raw_fd(), &mut event) })
            .map(drop)
    }

    /// The tokens that are ready now.
    pub fn ready(&self) -> impl Iterator<Item = u64> + use<> {
        let mut events = [libc::epoll_event { events: 0, u64: 0 }; EVENTS];
        // SAFETY: the pointer and count describe `events`.
        let count = unsafe {
            libc::epoll_wait(self.0.as_raw_fd(), events.as_mut_ptr(), EVENTS as c_int, 0)
        };
        events.into_iter().take(count.max(0) as usize).map(|event| event.u64)
    }
}

/// A descriptor that any thread can make readable, to end another's wait.
pub struct Doorbell(File);

impl Doorbell {
    /// A doorbell that has not been rung.
    pub fn new() -> io::Result<Self> {
        // SAFETY: the call takes no pointer.
        created(unsafe { libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) })
            .map(|fd| Self(fd.into()))
    }

    /// Makes it readable until it is cleared. Safe in a signal handler.
    pub fn ring(&self) {
        // This fails only when the count is full, and then it is readable already.
        let _ = (&self.0).write(&1u64.to_ne_bytes());
    }

    /// Forgets every ring so far.
    pub fn clear(&self) {
        // This fails only when there was none.
        let _ = (&self.0).read(&mut [0; 8]);
    }
}

impl AsFd for Doorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
