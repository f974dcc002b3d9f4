//! What a host hands the engine: time, packets and settings.

use core::net::SocketAddrV4;

use skelf_wire::Secret;
use skelf_wire::stats::WorkerStats;

/// The most workers that a store can have.
pub const MAX_WORKERS: usize = 64;

/// Time, and a way to wake workers.
pub trait Platform: Send + Sync {
    /// Monotonic time, the same on every core. It is read about once a request, so keep it cheap.
    fn now_ns(&self) -> u64;

    /// Unix time, which never runs backwards.
    fn unix_ms(&self) -> u64;

    /// Ends the sleep of `worker`, or its next one if it is awake.
    fn wake(&self, worker: usize);

    /// Memory of its own for the heap of a tenant with local clients, on a host that can have them.
    fn local_region(&self, _tenant: u64) -> Option<skelf_table::Region> {
        None
    }

    /// Whether the global allocator can give `bytes` more to a tenant that holds much already. The
    /// bounds on buffers, connections and code add up to more than a fixed heap may have.
    fn can_spare(&self, _bytes: usize) -> bool {
        true
    }

    /// Adds what the network has counted for `worker`, before packets reached it.
    fn add_network_stats(&self, _worker: usize, _stats: &mut WorkerStats) {}
}

/// The other end of a datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    /// Its address and port.
    pub addr: SocketAddrV4,
    /// The host's own note of the way back.
    pub route: u64,
}

/// A UDP payload that arrived on a data port.
#[derive(Clone, Copy, Debug)]
pub struct Datagram<'a> {
    /// Who sent it.
    pub peer: Peer,
    /// Its bytes.
    pub payload: &'a [u8],
}

/// Takes a worker's replies.
pub trait Outbox {
    /// Queues a datagram, or returns false if there is no room.
    fn send(&mut self, peer: Peer, payload: &[u8]) -> bool;

    /// Hands what is queued to the network. The worker calls this before work that may be long.
    fn flush(&mut self) {}
}

/// Whether a worker has more to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// Poll the network and run it again.
    Busy,
    /// It may sleep until a packet arrives or it is woken, after [`Worker::rest`](crate::Worker::rest).
    Idle,
}

/// A store's settings.
#[derive(Clone, Debug)]
pub struct Config {
    /// How many workers there are, from 1 to [`MAX_WORKERS`].
    pub workers: usize,
    /// Real entropy. Connection ids, cookies and hash keys come from it.
    pub seed: Secret,
    /// The bound on queued and part-run requests, half-received values and kept replies, for all tenants.
    pub buffer_bytes: usize,
    /// The bound on connections to the data port, for all tenants. At most 2^20.
    pub connections: usize,
    /// Whether a tenant's clients are all sent to one worker. If not, they are spread at random.
    pub locality: bool,
    /// Whether idle workers take requests from busy ones.
    pub stealing: bool,
    /// Whether clients' commits are validated. Only the test of the history checker turns it off.
    #[doc(hidden)]
    pub validate: bool,
}

impl Config {
    /// Settings for a machine with `memory_bytes`. The engine then uses up to about an eighth of
    /// that from the global allocator, beside the tenants' heaps.
    pub fn new(workers: usize, memory_bytes: u64, seed: Secret) -> Self {
        let memory_bytes = memory_bytes as usize;
        Self {
            workers: workers.clamp(1, MAX_WORKERS),
            seed,
            buffer_bytes: (memory_bytes / 16).clamp(16 << 20, 1 << 30),
            connections: (memory_bytes >> 16).clamp(2048, 1 << 20),
            locality: true,
            stealing: true,
            validate: true,
        }
    }
}
