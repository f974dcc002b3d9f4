//! A worker's loop: datagrams, the engine, memcached, and sleep when all are quiet.

use alloc::{boxed::Box, sync::Arc};

use arrayvec::ArrayVec;
use skelf_engine::{Activity, Datagram, Outbox, Worker};
use skelf_packet::stream::Tcp;
use skelf_packet::{BATCH, Batch, Link, Peer, Sender};

use crate::Net;
use crate::cores::Cores;
use crate::memcached::Memcached;

/// Gives the engine's replies to a link.
pub(crate) struct Replies<'a, S>(pub &'a mut S);

impl<S: Sender> Outbox for Replies<'_, S> {
    #[inline]
    fn send(&mut self, peer: skelf_engine::Peer, payload: &[u8]) -> bool {
        self.0.send_bytes(Peer { addr: peer.addr, route: peer.route }, payload)
    }

    #[inline]
    fn flush(&mut self) {
        self.0.flush();
    }
}

#[inline]
pub(crate) fn for_engine(datagram: skelf_packet::Datagram<'_>) -> Datagram<'_> {
    let Peer { addr, route } = datagram.peer;
    Datagram { peer: skelf_engine::Peer { addr, route }, payload: datagram.payload }
}

/// One worker, with its share of the network.
pub struct WorkerLoop<N> {
    net: N,
    engine: Box<Worker>,
    memcached: Memcached,
    cores: Arc<Cores>,
    /// When the turns that have found nothing began.
    quiet_since_ns: Option<u64>,
}

impl<N: Net> WorkerLoop<N> {
    pub(crate) fn new(
        net: N,
        engine: Box<Worker>,
        memcached: Memcached,
        cores: Arc<Cores>,
    ) -> Self {
        Self { net, engine, memcached, cores, quiet_since_ns: None }
    }

    /// Serves until core 0 has shut the server down.
    pub fn run(mut self) {
        while !self.cores.is_stopped() {
            if !self.turn() {
                self.rest(u64::MAX);
            }
        }
    }

    /// Does one batch of everything. Returns false once it has been quiet for long enough to sleep.
    pub(crate) fn turn(&mut self) -> bool {
        // Packets that were only passed on to other cores are load too.
        let received = self.net.counters().received.get();
        let mut batch = Batch::new();
        let replies = &mut Replies(self.net.link().receive(&mut batch));
        let datagrams: ArrayVec<_, BATCH> = batch.drain(..).map(for_engine).collect();
        let mut busy = !datagrams.is_empty();
        if busy {
            self.engine.receive(&datagrams, replies);
        }
        busy |= self.engine.run(replies) == Activity::Busy;
        drop((batch, datagrams));
        busy |= self.net.counters().received.get() != received;

        let now_ns = self.cores.machine.now_ns();
        busy |= self.memcached.turn(self.net.tcp(), &mut self.engine, &self.cores, now_ns, busy);
        if busy {
            self.quiet_since_ns = None;
        }
        busy || now_ns.saturating_sub(*self.quiet_since_ns.get_or_insert(now_ns)) < N::SPIN_NS
    }

    /// Sleeps until there may be work, or `deadline_ns`.
    pub(crate) fn rest(&mut self, deadline_ns: u64) {
        let deadline_ns = deadline_ns.min(self.net.tcp().deadline_ns().unwrap_or(u64::MAX));
        let deadline_ns = deadline_ns.min(self.memcached.deadline_ns());
        if deadline_ns > 0 && self.engine.rest() {
            self.cores.bells[1 + self.engine.index()].rest(|| self.net.sleep(deadline_ns));
        }
    }
}
