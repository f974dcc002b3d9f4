//! What a link has seen. One core writes each set, and any core may read it.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A count with one writer, so adding needs no locked instruction.
#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    /// Adds to the count.
    #[inline]
    pub fn add(&self, count: usize) {
        self.0.store(self.get().wrapping_add(count as u64), Relaxed);
    }

    /// The count.
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// The counts of one core's link.
#[derive(Debug, Default)]
#[repr(align(64))]
pub struct Counters {
    /// Packets taken from this core's NIC queue or socket.
    pub received: Counter,
    /// Packets that this core sent.
    pub sent: Counter,
    /// Packets dropped for a bad length, header or checksum.
    pub malformed: Counter,
    /// Packets passed to another core in software.
    pub steered: Counter,
    /// Packets lost because a ring or a socket was full, or the network refused them.
    pub dropped: Counter,
}
