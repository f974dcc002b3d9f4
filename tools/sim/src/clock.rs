//! Virtual time.
//!
//! Each machine's step begins at the time of its event. Within the step, every reading of the clock
//! moves it on by that machine's tick, which stands for the CPU time between two readings. So slices
//! end, queues build and costs are measured, and one seed always gives the same run.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const UNIX_START_MS: u64 = 1_800_000_000_000;

#[derive(Default)]
pub struct Clock {
    event_ns: AtomicU64,
    cursor_ns: AtomicU64,
    tick_ns: AtomicU64,
    /// One bit for each worker that has been woken.
    woken: AtomicU64,
}

impl Clock {
    pub fn begin_step(&self, now_ns: u64, tick_ns: u64) {
        self.event_ns.store(now_ns, Relaxed);
        self.cursor_ns.store(now_ns, Relaxed);
        self.tick_ns.store(tick_ns, Relaxed);
    }

    /// How far the step has come, without moving it on.
    pub fn peek_ns(&self) -> u64 {
        self.cursor_ns.load(Relaxed)
    }

    /// Charges the step for work that the ticks do not cover.
    pub fn spend(&self, cost_ns: u64) {
        self.cursor_ns.fetch_add(cost_ns, Relaxed);
    }

    pub fn take_woken(&self) -> u64 {
        self.woken.swap(0, Relaxed)
    }
}

impl skelf_engine::Platform for Clock {
    fn now_ns(&self) -> u64 {
        self.cursor_ns.fetch_add(self.tick_ns.load(Relaxed), Relaxed)
    }

    fn unix_ms(&self) -> u64 {
        UNIX_START_MS + self.event_ns.load(Relaxed) / 1_000_000
    }

    fn wake(&self, worker: usize) {
        self.woken.fetch_or(1 << worker, Relaxed);
    }
}
