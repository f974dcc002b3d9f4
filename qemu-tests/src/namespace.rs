//! A private network, for tests that need a tap, and the system calls that reach into it.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::{Host, Outcome};

thread_local! {
    /// Whether this thread has left the machine's own namespace.
    static MOVED: Cell<bool> = const { Cell::new(false) };
}

#[track_caller]
fn check(status: libc::c_int) -> libc::c_int {
    assert!(status >= 0, "{}", std::io::Error::last_os_error());
    status
}

/// Moves this thread, and all that it starts from now on, into a new network namespace with only
/// a loopback interface. The shared server is out of reach from there. Needs root.
pub fn enter_network_namespace() {
    // SAFETY: no pointers, and it affects only the calling thread.
    let status = unsafe { libc::unshare(libc::CLONE_NEWNET) };
    assert_eq!(status, 0, "a network namespace needs root: {}", std::io::Error::last_os_error());
    MOVED.set(true);
    ip("link set lo up");
}

/// Whether the whole process has left the machine's own namespace.
static ISOLATED: AtomicBool = AtomicBool::new(false);

/// Runs before `main`, while there is one thread, so that no test can miss the DPDK host's taps and
/// reach for their addresses on the machine's own network.
#[used]
// SAFETY: the section holds functions of this type, and this one needs nothing that `main` sets up.
#[unsafe(link_section = ".init_array")]
static ISOLATE: extern "C" fn() = {
    extern "C" fn isolate() {
        if Host::current() == Host::Dpdk {
            enter_network_namespace();
            ISOLATED.store(true, Relaxed);
        }
    }
    isolate
};

/// Fails unless this thread is in a namespace that the tests made.
pub(crate) fn assert_isolated() {
    assert!(MOVED.get() || ISOLATED.load(Relaxed), "this must stay inside a test's namespace");
}

/// Opens the far end of a tap. Reads do not block.
pub fn open_tap(name: &str) -> File {
    let tap = File::options()
        .read(true)
        .write(true)
        .custom_flags(libc::O_NONBLOCK)
        .open("/dev/net/tun")
        .unwrap();
    // SAFETY: all zeros is a valid request, and it outlives the call.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name.iter_mut().zip(name.bytes()).for_each(|(to, byte)| *to = byte as _);
        request.ifr_ifru.ifru_flags = (libc::IFF_TAP | libc::IFF_NO_PI) as _;
        check(libc::ioctl(tap.as_raw_fd(), libc::TUNSETIFF, &mut request));
    }
    tap
}

/// Sends an Ethernet frame, byte for byte, on an interface of this thread's own namespace.
pub fn send_frame(interface: &str, frame: &[u8]) {
    assert_isolated();
    let name = std::ffi::CString::new(interface).unwrap();
    // SAFETY: the descriptor is new, all zeros is a valid address, and each pointer has its length.
    unsafe {
        let socket = OwnedFd::from_raw_fd(check(libc::socket(
            libc::AF_PACKET,
            libc::SOCK_RAW | libc::SOCK_CLOEXEC,
            0,
        )));
        let mut to: libc::sockaddr_ll = std::mem::zeroed();
        (to.sll_family, to.sll_ifindex) =
            (libc::AF_PACKET as _, libc::if_nametoindex(name.as_ptr()) as _);
        let (to, to_len) = ((&raw const to).cast(), size_of_val(&to) as _);
        check(libc::sendto(socket.as_raw_fd(), frame.as_ptr().cast(), frame.len(), 0, to, to_len)
            as _);
    }
}

/// Raises this process's limit on open files to at least `count`.
pub fn allow_open_files(count: u64) {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls are given a live struct.
    unsafe {
        check(libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit));
        (limit.rlim_cur, limit.rlim_max) = (limit.rlim_cur.max(count), limit.rlim_max.max(count));
        check(libc::setrlimit(libc::RLIMIT_NOFILE, &limit));
    }
}

/// Runs iproute2's `ip` with these words, and returns what it printed.
#[track_caller]
pub fn ip(words: &str) -> String {
    Outcome::of(Command::new("ip").args(words.split_whitespace())).ok()
}
