//! One core's share of the network, and that share on a NIC.

use alloc::sync::Arc;

use skelf_packet::stream::Tcp;
use skelf_packet::{Counters, Link};
use skelf_stack::{Change, ControlLink, NicTcp, WorkerLink};

use crate::Machine;

/// What a core's loop needs of the network.
pub trait Net: Send {
    /// Its datagrams.
    type Link: Link;
    /// Its connections.
    type Tcp: Tcp;

    /// How long a worker keeps polling after its last work.
    const SPIN_NS: u64 = 100_000;

    /// Its datagrams.
    fn link(&mut self) -> &mut Self::Link;

    /// Its connections.
    fn tcp(&mut self) -> &mut Self::Tcp;

    /// What it has seen.
    fn counters(&self) -> &Arc<Counters>;

    /// Sleeps until a packet or a connection's event, a [`Machine::wake`], or `deadline_ns`.
    fn sleep(&mut self, deadline_ns: u64);

    /// On core 0: keeps the machine on the network. Returns when that is next due.
    fn upkeep(&mut self, _now_ns: u64, _report: &mut dyn FnMut(Change)) -> u64 {
        u64::MAX
    }
}

/// A core's share of a NIC.
pub struct NicNet<L> {
    pub(crate) link: L,
    pub(crate) tcp: NicTcp,
    pub(crate) core: usize,
    pub(crate) machine: Arc<dyn Machine>,
}

/// A worker's share of a NIC.
pub type WorkerNic = NicNet<WorkerLink>;
/// Core 0's share of a NIC.
pub type ControlNic = NicNet<ControlLink>;

impl Net for WorkerNic {
    type Link = WorkerLink;
    type Tcp = NicTcp;

    fn link(&mut self) -> &mut WorkerLink {
        &mut self.link
    }

    fn tcp(&mut self) -> &mut NicTcp {
        &mut self.tcp
    }

    fn counters(&self) -> &Arc<Counters> {
        self.link.counters()
    }

    fn sleep(&mut self, deadline_ns: u64) {
        if self.link.arm() {
            self.machine.sleep(self.core, deadline_ns);
        }
        self.link.disarm();
    }
}

impl Net for ControlNic {
    type Link = ControlLink;
    type Tcp = NicTcp;

    fn link(&mut self) -> &mut ControlLink {
        &mut self.link
    }

    fn tcp(&mut self) -> &mut NicTcp {
        &mut self.tcp
    }

    fn counters(&self) -> &Arc<Counters> {
        self.link.counters()
    }

    fn sleep(&mut self, deadline_ns: u64) {
        self.machine.sleep(self.core, deadline_ns);
    }

    fn upkeep(&mut self, now_ns: u64, report: &mut dyn FnMut(Change)) -> u64 {
        self.link.upkeep(now_ns, report);
        self.link.deadline_ns()
    }
}
