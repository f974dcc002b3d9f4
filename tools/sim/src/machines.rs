//! The loops of a simulated worker and of a simulated client.

use std::collections::VecDeque;
use std::net::SocketAddrV4;

use skelf_client::{Endpoint, ReplyView, Result};
use skelf_engine::{Activity, Datagram, Outbox, Peer, Platform, Worker};
use skelf_packet::Sender;
use skelf_wire::{ErrorCode, Frames, Status};

use crate::clock::Clock;
use crate::network::{Network, Packet};
use crate::{Completion, Setup};

/// One core, with its receive queue.
pub struct Machine<T> {
    pub program: T,
    pub address: SocketAddrV4,
    inbox: VecDeque<Packet>,
    /// When its last step ended.
    free_ns: u64,
    /// When it next runs; `u64::MAX` while it sleeps.
    pub due_ns: u64,
}

/// A machine's way onto the network, for one step.
pub struct Port<'a> {
    pub network: &'a mut Network,
    pub clock: &'a Clock,
    pub address: SocketAddrV4,
}

impl Port<'_> {
    fn transmit(&mut self, to: SocketAddrV4, payload: &[u8]) -> bool {
        self.network.send(self.clock.peek_ns(), self.address, to, payload);
        true
    }
}

/// A worker's port, which charges for each fault before its reply leaves.
struct Replies<'a> {
    port: Port<'a>,
    fault_ns: u64,
}

impl Outbox for Replies<'_> {
    fn send(&mut self, peer: Peer, payload: &[u8]) -> bool {
        let statuses = Frames::new(payload).flatten().map(|frame| frame.header.status());
        let faults = statuses.filter(|status| *status == Status::Error(ErrorCode::Fault)).count();
        self.port.clock.spend(faults as u64 * self.fault_ns);
        self.port.transmit(peer.addr, payload)
    }
}

impl Sender for Port<'_> {
    fn send(&mut self, peer: skelf_packet::Peer, fill: impl FnOnce(&mut [u8]) -> usize) -> bool {
        let mut buffer = [0xee; skelf_packet::MAX_PAYLOAD];
        let length = fill(&mut buffer);
        length == 0 || self.transmit(peer.addr, &buffer[..length])
    }

    fn flush(&mut self) {}
}

impl<T> Machine<T> {
    pub fn new(program: T, address: SocketAddrV4) -> Self {
        Self { program, address, inbox: VecDeque::new(), free_ns: 0, due_ns: 0 }
    }

    pub fn wake(&mut self, now_ns: u64) {
        self.due_ns = self.due_ns.min(now_ns.max(self.free_ns));
    }

    pub fn deliver(&mut self, now_ns: u64, packet: Packet, inbox_packets: usize) {
        if self.inbox.len() < inbox_packets {
            self.inbox.push_back(packet);
        }
        self.wake(now_ns);
    }

    fn take_batch(&mut self) -> Vec<Packet> {
        self.inbox.drain(..self.inbox.len().min(skelf_packet::BATCH)).collect()
    }

    fn end_step(&mut self, clock: &Clock, due_ns: Option<u64>) {
        self.free_ns = clock.now_ns();
        let due_ns = if self.inbox.is_empty() { due_ns.unwrap_or(u64::MAX) } else { 0 };
        self.due_ns = due_ns.max(self.free_ns);
    }
}

impl Machine<Box<Worker>> {
    pub fn step(&mut self, port: Port<'_>, setup: &Setup) {
        let (batch, clock) = (self.take_batch(), port.clock);
        clock.spend(batch.len() as u64 * setup.datagram_ns);
        let out = &mut Replies { port, fault_ns: setup.fault_ns };
        let peer = |packet: &Packet| Peer { addr: packet.from, route: 0 };
        let datagrams: Vec<_> =
            batch.iter().map(|p| Datagram { peer: peer(p), payload: &p.payload }).collect();
        self.program.receive(&datagrams, out);
        let sleeps = self.program.run(out) == Activity::Idle && self.program.rest();
        self.end_step(clock, (!sleeps).then_some(0));
    }
}

impl Machine<Endpoint> {
    pub fn step(&mut self, mut port: Port<'_>, completions: &mut VecDeque<Completion>) {
        let (batch, clock) = (self.take_batch(), port.clock);
        let (endpoint, now_ns) = (&mut self.program, clock.now_ns());
        let done = &mut |tag, result: Result<ReplyView<'_>>| {
            completions.push_back(Completion { tag, result: result.and_then(ReplyView::decode) });
        };
        batch.iter().for_each(|packet| endpoint.handle_datagram(now_ns, &packet.payload, done));
        endpoint.handle_timeout(now_ns, done);
        endpoint.run(&|| clock.now_ns(), done);
        endpoint.poll_transmit(clock.peek_ns(), &mut port);
        let due_ns = if endpoint.has_work() { Some(0) } else { endpoint.poll_timeout() };
        self.end_step(clock, due_ns);
    }
}
