//! A Linux process as a [`Machine`]: each core is a thread with a doorbell.

use std::net::Ipv4Addr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use skelf_host::Machine;
use skelf_local_server::Heaps;
use skelf_packet::stream::Tcp;
use skelf_sockets::{Doorbell, SocketTcp, wait_readable};

use crate::clock::Clock;

/// For each worker, since any one of them may accept them all.
const MEMCACHED_CONNECTIONS: usize = 1 << 16;

pub(crate) struct Process {
    /// The group that the workers' TCP belongs to.
    pub memcached: SocketTcp,
    pub local_heaps: Arc<Heaps>,
    on_dpdk: bool,
    clock: Clock,
    doorbells: Vec<Doorbell>,
}

impl Process {
    pub fn new(cores: usize, ip: Ipv4Addr, on_dpdk: bool, memory_bytes: u64) -> io::Result<Self> {
        let doorbells = (0..cores).map(|_| Doorbell::new()).collect::<Result<_, _>>()?;
        let memcached = SocketTcp::new(ip, MEMCACHED_CONNECTIONS)?;
        Ok(Self {
            memcached,
            local_heaps: Arc::new(Heaps::new(memory_bytes as usize)),
            on_dpdk,
            clock: Clock::new(),
            doorbells,
        })
    }

    /// Sleeps as [`Machine::sleep`] does, or until one of `sources` is readable. Says which are.
    pub fn wait(&self, core: usize, sources: [BorrowedFd<'_>; 2], deadline_ns: u64) -> [bool; 2] {
        let doorbell = &self.doorbells[core];
        let timeout = (deadline_ns < u64::MAX)
            .then(|| Duration::from_nanos(deadline_ns.saturating_sub(self.now_ns())));
        // A wait that fails is only a short one.
        let [rung, first, second] =
            wait_readable([doorbell.as_fd(), sources[0], sources[1]], timeout).unwrap_or([true; 3]);
        if rung {
            doorbell.clear();
        }
        [first, second]
    }
}

impl Machine for Process {
    fn now_ns(&self) -> u64 {
        self.clock.now_ns()
    }

    fn unix_ms(&self) -> u64 {
        self.clock.unix_ms()
    }

    fn local_region(&self, tenant: u64) -> Option<skelf_table::Region> {
        let region = self.local_heaps.region(tenant);
        region
            .inspect_err(|error| self.say(format_args!("cannot make a memory file: {error}")))
            .ok()
    }

    fn wake(&self, core: usize) {
        self.doorbells[core].ring();
    }

    fn sleep(&self, core: usize, deadline_ns: u64) {
        self.wait(core, [self.doorbells[core].as_fd(); 2], deadline_ns);
    }

    fn first_listener(&self) -> Option<Box<dyn Tcp + Send>> {
        let member = (!self.on_dpdk).then(|| self.memcached.another());
        Some(Box::new(member?.ok()?))
    }

    fn shares_core(&self) -> bool {
        std::thread::available_parallelism().is_ok_and(|cpus| cpus.get() < self.doorbells.len())
    }

    fn say(&self, line: fmt::Arguments<'_>) {
        // A closed terminal must not stop the server.
        let _ = io::Write::write_fmt(&mut io::stderr(), format_args!("{line}\n"));
    }
}
