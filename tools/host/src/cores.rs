//! The machine, and what its cores share outside the store.

use alloc::{boxed::Box, sync::Arc, vec::Vec};
use core::fmt;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use skelf_packet::Counters;
use skelf_packet::stream::Tcp;
use skelf_table::Region;
use skelf_wire::stats::WorkerStats;

use crate::bell::Bell;
use crate::listeners::Listeners;

/// What a host provides. Core 0 serves management, and core `1 + i` is worker `i`.
pub trait Machine: Send + Sync {
    /// Monotonic time, the same on every core.
    fn now_ns(&self) -> u64;

    /// Unix time, which never runs backwards.
    fn unix_ms(&self) -> u64;

    /// Ends the sleep of `core`, or its next one if it is awake.
    fn wake(&self, core: usize);

    /// Sleeps on `core` until a wake, an interrupt from the NIC, or `deadline_ns`. Returns at once
    /// if a wake or an interrupt has come since the last sleep. `u64::MAX` means no deadline.
    fn sleep(&self, core: usize, deadline_ns: u64);

    /// Whether management has to take its CPU time from a worker.
    fn shares_core(&self) -> bool {
        false
    }

    /// Tells the operator one line.
    fn say(&self, line: fmt::Arguments<'_>);

    /// Where another program may hold a port: a member of the workers' group of listeners. It binds
    /// each port before they do, and is never polled.
    fn first_listener(&self) -> Option<Box<dyn Tcp + Send>> {
        None
    }

    /// Where other processes can map it: memory for the heap of a tenant with local clients.
    fn local_region(&self, _tenant: u64) -> Option<Region> {
        None
    }
}

pub(crate) struct Cores {
    pub machine: Arc<dyn Machine>,
    /// It knows how much of a fixed heap is left.
    pub code: &'static dyn skelf_loader::Platform,
    pub bells: Box<[Bell]>,
    /// The counters of each worker's link.
    pub links: spin::Once<Vec<Arc<Counters>>>,
    pub listeners: Listeners,
    stopped: AtomicBool,
}

impl Cores {
    pub fn new(
        machine: Arc<dyn Machine>,
        code: &'static dyn skelf_loader::Platform,
        workers: usize,
    ) -> Self {
        let bells = (0..=workers).map(|_| Bell::default()).collect();
        Self {
            machine,
            code,
            bells,
            links: spin::Once::new(),
            listeners: Listeners::default(),
            stopped: AtomicBool::new(false),
        }
    }

    #[inline]
    pub fn ring(&self, core: usize) {
        if self.bells[core].ring() {
            self.machine.wake(core);
        }
    }

    pub fn ring_workers(&self) {
        (1..self.bells.len()).for_each(|core| self.ring(core));
    }

    pub fn stop_workers(&self) {
        self.stopped.store(true, Relaxed);
        self.ring_workers();
    }

    #[inline]
    pub fn is_stopped(&self) -> bool {
        self.stopped.load(Relaxed)
    }
}

impl skelf_engine::Platform for Cores {
    fn local_region(&self, tenant: u64) -> Option<Region> {
        self.machine.local_region(tenant)
    }

    fn now_ns(&self) -> u64 {
        self.machine.now_ns()
    }

    fn unix_ms(&self) -> u64 {
        self.machine.unix_ms()
    }

    fn wake(&self, worker: usize) {
        self.ring(1 + worker);
    }

    fn can_spare(&self, bytes: usize) -> bool {
        self.code.can_spare(bytes)
    }

    fn add_network_stats(&self, worker: usize, stats: &mut WorkerStats) {
        if let Some(link) = self.links.get().and_then(|links| links.get(worker)) {
            (stats.queue_packets, stats.steered) = (link.received.get(), link.steered.get());
            stats.malformed += link.malformed.get();
            // A refused reply is in both counts.
            stats.dropped = stats.dropped.max(link.dropped.get());
        }
    }
}
