//! The two things that the library must ask of the C library on every call, neither a system call.
#![allow(unsafe_code)]

use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

static FORKS: AtomicU32 = AtomicU32::new(0);

/// Starts counting forks. A child shares its parent's rings, so it must make its own connection.
pub(crate) fn watch_forks() {
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
    }
    static WATCHING: Once = Once::new();
    // SAFETY: the handler only changes an atomic.
    WATCHING.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
}

#[inline]
pub(crate) fn forks() -> u32 {
    FORKS.load(Relaxed)
}

/// Unix time as of the kernel's last tick, which is a few milliseconds old at most, and cheap.
#[inline]
pub(crate) fn unix_ms() -> u64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `now` is writable.
    unsafe { libc::clock_gettime(libc::CLOCK_REALTIME_COARSE, &mut now) };
    now.tv_sec as u64 * 1000 + now.tv_nsec as u64 / 1_000_000
}
