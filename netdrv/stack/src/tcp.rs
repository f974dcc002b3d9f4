//! One core's TCP, on smoltcp. A packet costs one look-up, and an idle connection costs no time.

mod connection;

use alloc::collections::BTreeMap;
use alloc::{string::String, vec::Vec};
use core::net::SocketAddrV4;

use skelf_packet::stream::{Event, StreamId, Tcp};
use skelf_packet::{Batch, Datagram, Peer, Sender};
use smoltcp::iface::{Config, Interface, PollResult, SocketSet};
use smoltcp::wire::{HardwareAddress, IpCidr, Ipv4Packet, TcpPacket};

use crate::NicSender;
use crate::device::{Device, instant, nanoseconds};
use crate::mailbox::Reader;
use connection::{Connection, Stage};

/// Timers are found by looking at every connection, so no more often than this.
const TIMER_GRAIN_NS: u64 = 20_000_000;
/// More than a full send buffer makes at any sane segment size. The rest waits for the timer.
const MAX_BURST: usize = 32;

/// The TCP connections of one core.
pub struct NicTcp {
    core: usize,
    mail: Reader,
    sender: NicSender,
    interface: Interface,
    ports: Vec<u16>,
    max_connections: usize,
    connections: Vec<Option<Connection>>,
    free: Vec<StreamId>,
    flows: BTreeMap<(SocketAddrV4, u16), StreamId>,
    touched: Vec<StreamId>,
    now_ns: u64,
    timer_ns: u64,
}

fn flow(peer: Peer) -> (SocketAddrV4, u16) {
    (peer.addr, peer.local_port())
}

fn header(packet: &[u8]) -> Option<TcpPacket<&[u8]>> {
    TcpPacket::new_checked(Ipv4Packet::new_checked(packet).ok()?.payload()).ok()
}

fn asks_to_connect(packet: &[u8]) -> bool {
    header(packet).is_some_and(|tcp| tcp.syn() && !tcp.ack() && !tcp.rst())
}

fn send_burst(
    interface: &mut Interface,
    now_ns: u64,
    device: &mut Device,
    sockets: &mut SocketSet,
) {
    for _ in 0..MAX_BURST {
        if interface.poll_egress(instant(now_ns), device, sockets) == PollResult::None {
            break;
        }
    }
}

impl NicTcp {
    pub(crate) fn new(
        core: usize,
        mut sender: NicSender,
        max_connections: usize,
        seed: u64,
    ) -> Self {
        let mut config = Config::new(HardwareAddress::Ip);
        config.random_seed = seed;
        let interface = Interface::new(
            config,
            &mut Device { input: None, sender: &mut sender, route: Some(0) },
            instant(0),
        );
        Self {
            core,
            mail: Reader::default(),
            sender,
            interface,
            ports: Vec::new(),
            max_connections,
            connections: Vec::new(),
            free: Vec::new(),
            flows: BTreeMap::new(),
            touched: Vec::new(),
            now_ns: 0,
            timer_ns: u64::MAX,
        }
    }

    fn has_mail(&self) -> bool {
        self.mail.has_mail(&self.sender.switch.cores[self.core].segments)
    }

    fn touch(&mut self, id: StreamId) -> Option<&mut Connection> {
        let connection = self.connections.get_mut(id)?.as_mut()?;
        if !core::mem::replace(&mut connection.touched, true) {
            self.touched.push(id);
        }
        Some(connection)
    }

    fn accept(&mut self, segment: Datagram<'_>) -> Option<StreamId> {
        if !self.ports.contains(&segment.peer.local_port()) || !asks_to_connect(segment.payload) {
            return None;
        }
        if self.flows.len() >= self.max_connections {
            // Handshakes that never finish must not keep real clients out.
            let handshakes = self
                .connections
                .iter_mut()
                .flatten()
                .filter(|other| other.stage == Stage::Handshake);
            let oldest = handshakes.min_by_key(|other| other.expires_ns)?;
            let id = self.flows.remove(&flow(oldest.peer))?;
            self.touched.retain(|&other| other != id);
            self.free.push(id);
        }
        let id = self.free.pop().unwrap_or_else(|| {
            self.connections.push(None);
            self.connections.len() - 1
        });
        self.connections[id] = Some(Connection::listen(segment.peer, self.now_ns)?);
        self.flows.insert(flow(segment.peer), id);
        Some(id)
    }

    /// smoltcp panics on some segments while a socket's window starts beyond the end that it last
    /// announced. A reset handshake and a FIN can each bring that about, so each is settled at once.
    fn receive(&mut self, segment: Datagram<'_>) {
        let known = self.flows.get(&flow(segment.peer)).copied();
        if known.and_then(|id| self.touch(id)).is_some_and(Connection::is_finished) {
            return;
        }
        let id = known.or_else(|| self.accept(segment));
        id.and_then(|id| self.touch(id));
        // Given no socket, smoltcp answers with a reset.
        let mut none = SocketSet::new(Vec::new());
        let sockets = id
            .and_then(|id| self.connections[id].as_mut())
            .map_or(&mut none, |connection| &mut connection.sockets);
        let mut device = Device {
            input: Some(segment.payload),
            sender: &mut self.sender,
            route: Some(segment.peer.route),
        };
        self.interface.poll_ingress_single(instant(self.now_ns), &mut device, sockets);
        if header(segment.payload).is_some_and(|tcp| tcp.fin()) {
            send_burst(&mut self.interface, self.now_ns, &mut device, sockets);
        }
    }

    fn receive_mail(&mut self) {
        let ip = self.sender.switch.local().ip;
        if self.interface.ipv4_addr() != Some(ip) {
            self.interface.update_ip_addrs(|addresses| {
                addresses.clear();
                addresses.extend([IpCidr::new(ip.into(), 32)]);
            });
        }
        let mut mail = core::mem::take(&mut self.mail);
        let mut batch = Batch::new();
        mail.take(&self.sender.switch.cores[self.core].segments, &mut batch);
        batch.into_iter().for_each(|segment| self.receive(segment));
        self.mail = mail;
    }

    fn run_timers(&mut self) {
        let mut next_ns = u64::MAX;
        for id in 0..self.connections.len() {
            match self.connections[id].as_ref().map(|connection| connection.poll_ns) {
                Some(due_ns) if due_ns <= self.now_ns => drop(self.touch(id)),
                Some(due_ns) => next_ns = next_ns.min(due_ns),
                None => {}
            }
        }
        self.timer_ns = next_ns.max(self.now_ns + TIMER_GRAIN_NS);
    }

    /// Sends what a connection has queued. Returns whether it stays in the touched list.
    fn transmit(&mut self, id: StreamId) -> bool {
        let Some(connection) = &mut self.connections[id] else { return false };
        if self.now_ns >= connection.expires_ns {
            connection.socket().abort();
        }
        let now = instant(self.now_ns);
        let mut device =
            Device { input: None, sender: &mut self.sender, route: Some(connection.peer.route) };
        send_burst(&mut self.interface, self.now_ns, &mut device, &mut connection.sockets);
        if connection.is_finished() {
            self.flows.remove(&flow(connection.peer));
            self.connections[id] = None;
            self.free.push(id);
            return false;
        }
        let poll_ns =
            self.interface.poll_at(now, &connection.sockets).map_or(u64::MAX, nanoseconds);
        connection.poll_ns = poll_ns.min(connection.expires_ns);
        self.timer_ns = self.timer_ns.min(connection.poll_ns.max(self.now_ns + TIMER_GRAIN_NS));
        connection.touched = connection.is_ready();
        connection.touched
    }
}

impl Tcp for NicTcp {
    fn listen(&mut self, port: u16) -> Result<(), String> {
        self.ports.push(port);
        Ok(())
    }

    fn unlisten(&mut self, port: u16) {
        self.ports.retain(|&other| other != port);
    }

    fn poll(&mut self, now_ns: u64, events: &mut Vec<Event>) {
        self.now_ns = now_ns;
        if self.has_mail() {
            self.receive_mail();
        }
        if now_ns >= self.timer_ns {
            self.run_timers();
        }
        for &id in &self.touched {
            let Some(connection) = &mut self.connections[id] else { continue };
            events.extend(
                connection.open().then_some(Event::Opened(id, connection.peer.local_port())),
            );
            events.extend(connection.is_ready().then_some(Event::Ready(id)));
        }
    }

    fn read(&mut self, id: StreamId, buffer: &mut [u8]) -> Option<usize> {
        self.touch(id)?.socket().recv_slice(buffer).ok()
    }

    fn write(&mut self, id: StreamId, bytes: &[u8]) -> Option<usize> {
        let connection = self.touch(id)?;
        let written = connection.socket().send_slice(bytes).ok()?;
        connection.blocked = written < bytes.len();
        Some(written)
    }

    fn close(&mut self, id: StreamId) {
        let now_ns = self.now_ns;
        if let Some(connection) = self.touch(id) {
            connection.close(now_ns);
        }
    }

    fn flush(&mut self) {
        let mut touched = core::mem::take(&mut self.touched);
        touched.retain(|&id| self.transmit(id));
        self.touched = touched;
        self.sender.flush();
    }

    fn deadline_ns(&self) -> Option<u64> {
        Some(if self.has_mail() || !self.touched.is_empty() { 0 } else { self.timer_ns })
    }
}
