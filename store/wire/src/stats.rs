//! Counters and log lines, as the engine reports them.

use alloc::{string::String, vec::Vec};

use serde::{Deserialize, Serialize};

/// How many buckets a latency histogram has.
pub const LATENCY_BUCKETS: usize = 12;

/// The upper bound of `bucket` in nanoseconds: 1 µs times a power of four. The last has none.
pub fn bucket_bound_ns(bucket: usize) -> Option<u64> {
    (bucket + 1 < LATENCY_BUCKETS).then(|| 1000 << (2 * bucket))
}

/// The bucket that counts a latency of `ns`.
#[inline]
pub fn bucket_of(ns: u64) -> usize {
    let bits = u64::BITS - (ns.saturating_sub(1) / 1000).leading_zeros();
    (bits.div_ceil(2) as usize).min(LATENCY_BUCKETS - 1)
}

/// The counters of calls, for one function or summed over a tenant.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
// What every call changes comes first.
#[repr(C)]
pub struct CallStats {
    /// Calls that ended at the server, well or badly.
    pub calls: u64,
    /// CPU time.
    pub cpu_ns: u64,
    /// The sum of the latencies below.
    pub latency_ns: u64,
    /// Calls by time from arrival to reply; see [`bucket_bound_ns`]. Not cumulative.
    pub latency: [u64; LATENCY_BUCKETS],
    /// Those that ended in an error.
    pub errors: u64,
    /// Attempts lost to a conflict.
    pub conflicts: u64,
    /// Calls handed back to clients.
    pub pushbacks: u64,
    /// Commits of calls that ran at clients.
    pub client_commits: u64,
    /// Calls stopped by the watchdog.
    pub watchdog_stops: u64,
}

impl CallStats {
    /// Adds `other` to these counters.
    pub fn add(&mut self, other: &Self) {
        self.calls += other.calls;
        self.errors += other.errors;
        self.conflicts += other.conflicts;
        self.pushbacks += other.pushbacks;
        self.client_commits += other.client_commits;
        self.watchdog_stops += other.watchdog_stops;
        self.cpu_ns += other.cpu_ns;
        self.latency_ns += other.latency_ns;
        self.latency.iter_mut().zip(other.latency).for_each(|(sum, count)| *sum += count);
    }
}

/// One function's counters, which carry over from one version to the next.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FunctionStats {
    /// `EXTENSION.FUNCTION`.
    pub name: String,
    /// Its calls.
    pub calls: CallStats,
}

/// One tenant's counters since the server started.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TenantStats {
    /// Its id.
    pub id: u64,
    /// Its name.
    pub name: String,
    /// Records stored, with expired ones not yet reclaimed.
    pub records: u64,
    /// Memory counted against its limit.
    pub memory_bytes: u64,
    /// That limit.
    pub memory_limit_bytes: u64,
    /// Open connections to the data port.
    pub connections: u64,
    /// Requests waiting or part-run.
    pub queued: u64,
    /// Plain reads.
    pub reads: u64,
    /// Plain writes.
    pub writes: u64,
    /// Requests turned away as overloaded or throttled.
    pub refused: u64,
    /// All its calls, with those of removed extensions.
    pub calls: CallStats,
    /// Its functions.
    pub functions: Vec<FunctionStats>,
}

/// One worker's counters since the server started.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkerStats {
    /// Packets of every kind taken from its own NIC queue or socket.
    pub queue_packets: u64,
    /// Those among them that it passed to another core.
    pub steered: u64,
    /// Datagrams received.
    pub datagrams: u64,
    /// Frames received.
    pub requests: u64,
    /// Time spent on requests, from taking them off the network to sending the replies.
    pub busy_ns: u64,
    /// Requests waiting now.
    pub queued: u64,
    /// Requests taken from other workers.
    pub steals: u64,
    /// Datagrams or frames dropped as malformed.
    pub malformed: u64,
    /// Packets dropped because a transmit queue or another core's mailbox was full.
    pub dropped: u64,
    /// The measured cost of serving one get (the paper's D).
    pub dispatch_ns: u64,
    /// The measured extra cost of the cheapest invocations (the paper's I).
    pub invoke_ns: u64,
}

/// The whole store's counters.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoreStats {
    /// Time since the start.
    pub uptime_ms: u64,
    /// Memory that tenants' heaps can use.
    pub memory_total_bytes: u64,
    /// How much of it they hold.
    pub memory_used_bytes: u64,
    /// Memory in queued requests, half-received values and kept replies.
    pub buffer_bytes: u64,
    /// Tenants.
    pub tenants: u64,
    /// Open connections to the data port.
    pub connections: u64,
    /// Each worker's counters.
    pub workers: Vec<WorkerStats>,
}

/// Why a line was logged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogKind {
    /// `db.log`.
    Log,
    /// The call returned an error.
    Error,
    /// The call was stopped.
    Fault,
    /// The call took 100 ms or more.
    Slow,
}

/// One line of a tenant's log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogLine {
    /// Counts up from 1 for each tenant, so a gap shows lines that were dropped.
    pub sequence: u64,
    /// Unix time.
    pub time_ms: u64,
    /// Why it was logged.
    pub kind: LogKind,
    /// `EXTENSION.FUNCTION`.
    pub function: String,
    /// The extension's version.
    pub version: u64,
    /// The caller's address and key id, or the door that it came through.
    pub caller: String,
    /// How many attempts the call took.
    pub attempts: u32,
    /// The tenant's own text, unescaped.
    pub text: String,
}
