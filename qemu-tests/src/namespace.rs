//! A private network, for tests that need a tap.
#![allow(unsafe_code)]

use std::process::Command;

use crate::Outcome;

/// Moves this thread, and all that it starts from now on, into a new network namespace with only
/// a loopback interface. The shared server is out of reach from there. Needs root.
pub fn enter_network_namespace() {
    // SAFETY: no pointers, and it affects only the calling thread.
    let status = unsafe { libc::unshare(libc::CLONE_NEWNET) };
    assert_eq!(status, 0, "a network namespace needs root: {}", std::io::Error::last_os_error());
    ip("link set lo up");
}

/// Runs iproute2's `ip` with these words, and returns what it printed.
#[track_caller]
pub fn ip(words: &str) -> String {
    Outcome::of(Command::new("ip").args(words.split_whitespace())).ok()
}
