//! What one tenant may use.

use serde::{Deserialize, Serialize};

/// A tenant's limits. `docs/limits.md` says what happens at each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// Records, index, fragmentation, half-received values and kept replies.
    pub memory_bytes: u64,
    /// Extensions installed.
    pub extensions: u32,
    /// Connections to the data port.
    pub connections: u32,
    /// Requests waiting or part-run, on all workers together.
    pub queued: u32,
    /// What one invocation may allocate.
    pub arena_bytes: u32,
    /// How long an extension may run without yielding.
    pub watchdog_us: u32,
    /// CPU time of one call, across its retries.
    pub call_cpu_ms: u32,
    /// Elapsed time of one call, across its retries.
    pub call_elapsed_ms: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            memory_bytes: 64 << 20,
            extensions: 64,
            connections: 256,
            queued: 2048,
            arena_bytes: 4 << 20,
            watchdog_us: 2000,
            call_cpu_ms: 1000,
            call_elapsed_ms: 10_000,
        }
    }
}
