//! A thread's share of the network on DPDK. Linux cannot see that NIC, so UDP is also served on
//! kernel sockets, for commands on the same machine.

use std::io;
use std::sync::Arc;

use skelf_host::{ControlNic, Host, Loops, Machine, Net, WorkerNic};
use skelf_packet::{Batch, Counters, Link, Peer, Sender};
use skelf_sockets::SocketSender;
use skelf_stack::{Change, NicSender};

use crate::sockets::SocketNet;

/// In a route this is the group bit of a MAC address, which no peer on the NIC has.
const ON_SOCKET: u64 = 1 << 56;
/// A quiet socket costs a system call only once in this many polls.
const SOCKET_PERIOD: u32 = 256;
/// DPDK cannot wake a worker, so an idle one naps, for longer each time that it finds nothing.
const SHORTEST_NAP_NS: u64 = 20_000;
const LONGEST_NAP_NS: u64 = 1_000_000;

/// Opens DPDK's first port, and serves on it beside `sockets`.
pub(crate) fn loops(
    mut host: Host,
    arguments: &str,
    sockets: (SocketNet, Vec<SocketNet>),
) -> io::Result<Loops<DpdkNet<ControlNic>, DpdkNet<WorkerNic>>> {
    let nic = skelf_dpdk::open(arguments, host.ports())?;
    let steering = if nic.steers { "the NIC" } else { "software" };
    sockets.0.process.say(format_args!(
        "nic: {}, queues: {}, steering in {steering}",
        nic.driver,
        nic.queues.len()
    ));
    let (control, workers) = host.share(nic);
    let workers = workers.into_iter().zip(sockets.1).map(|(nic, local)| DpdkNet::new(nic, local));
    host.on(DpdkNet::new(control, sockets.0), workers.collect()).map_err(io::Error::other)
}

pub(crate) struct DpdkNet<N> {
    nic: N,
    local: SocketNet,
    /// Polls until the socket's turn.
    countdown: u32,
    nap_ns: u64,
    senders: Senders,
}

pub(crate) struct Senders {
    nic: NicSender,
    socket: SocketSender,
}

impl<N: Net<Link: Link<Sender = NicSender>>> DpdkNet<N> {
    fn new(mut nic: N, local: SocketNet) -> Self {
        let senders =
            Senders { nic: nic.link().sender().clone(), socket: local.socket.another_sender() };
        Self { nic, local, countdown: 0, nap_ns: SHORTEST_NAP_NS, senders }
    }
}

impl Sender for Senders {
    #[inline]
    fn send(&mut self, peer: Peer, fill: impl FnOnce(&mut [u8]) -> usize) -> bool {
        if peer.route & ON_SOCKET == 0 {
            self.nic.send(peer, fill)
        } else {
            self.socket.send(peer, fill)
        }
    }

    #[inline]
    fn flush(&mut self) {
        self.nic.flush();
        self.socket.flush();
    }
}

impl<N: Net> Link for DpdkNet<N> {
    type Sender = Senders;

    fn receive<'a>(&'a mut self, batch: &mut Batch<'a>) -> &'a mut Senders {
        if self.countdown > 0 {
            self.countdown -= 1;
            self.nic.link().receive(batch);
            if !batch.is_empty() {
                self.nap_ns = SHORTEST_NAP_NS;
            }
        } else {
            self.local.socket.receive(batch);
            batch.iter_mut().for_each(|datagram| datagram.peer.route |= ON_SOCKET);
            self.countdown = if batch.is_empty() { SOCKET_PERIOD } else { 1 };
        }
        &mut self.senders
    }

    fn sender(&mut self) -> &mut Senders {
        &mut self.senders
    }
}

impl<N: Net> Net for DpdkNet<N> {
    type Link = Self;
    type Tcp = N::Tcp;

    const SPIN_NS: u64 = 500_000;

    fn link(&mut self) -> &mut Self {
        self
    }

    fn tcp(&mut self) -> &mut N::Tcp {
        self.nic.tcp()
    }

    fn counters(&self) -> &Arc<Counters> {
        self.nic.counters()
    }

    fn sleep(&mut self, deadline_ns: u64) {
        let nap_ns =
            if self.local.core == 0 { u64::MAX } else { self.local.process.now_ns() + self.nap_ns };
        self.nap_ns = LONGEST_NAP_NS.min(self.nap_ns + self.nap_ns / 4);
        let [socket_is_ready, _] = self.local.wait(deadline_ns.min(nap_ns));
        self.countdown = if socket_is_ready { 0 } else { SOCKET_PERIOD };
    }

    fn upkeep(&mut self, now_ns: u64, report: &mut dyn FnMut(Change)) -> u64 {
        // Core 0 has the time to look at both on every turn.
        self.countdown = self.countdown.min(1);
        self.nic.upkeep(now_ns, report)
    }
}
