//! The whole stack on a NIC made of queues in memory.

use alloc::collections::VecDeque;
use alloc::{vec, vec::Vec};
use core::net::SocketAddrV4;

use skelf_packet::frame::{self, HEADERS_LEN, Local, Parsed};
use skelf_packet::stream::{Event, Tcp};
use skelf_packet::{
    Batch, Control, Frame, Frames, Link, MAX_FRAME, Peer, RxQueue, Sender, TxQueue,
};
use smoltcp::iface::{Config, Interface, SocketSet};
use smoltcp::phy::{self, ChecksumCapabilities, DeviceCapabilities};
use smoltcp::socket::tcp;
use smoltcp::time::Instant;
use smoltcp::wire::{self, DhcpMessageType, DhcpPacket, DhcpRepr, EthernetAddress, IpCidr};
use spin::Mutex;

use super::*;

mod strange_peers;

const SERVER: Local = Local { mac: [2, 0, 0, 0, 0, 1], ip: Ipv4Addr::new(10, 0, 0, 1) };
const CLIENT: Local = Local { mac: [2, 0, 0, 0, 0, 2], ip: Ipv4Addr::new(10, 0, 0, 2) };
const STATIC: Addressing = Addressing::Static { ip: SERVER.ip, prefix: 24, gateway: None };
const PORTS: Ports = Ports { management: 7400, workers: 3 };
const MS: u64 = 1_000_000;

type Wire = Arc<Mutex<VecDeque<Vec<u8>>>>;

/// One end of a wire, and the frames that it has lent out.
struct End(Wire, Vec<Vec<u8>>);

impl RxQueue for End {
    fn receive<'a>(&'a mut self, frames: &mut Frames<'a>) {
        self.1 =
            core::iter::from_fn(|| self.0.lock().pop_front()).take(frames.capacity()).collect();
        frames.extend(self.1.iter().map(|bytes| Frame { bytes, verified: false }));
    }
    fn arm(&mut self) -> bool {
        self.0.lock().is_empty()
    }
    fn disarm(&mut self) {}
}

impl TxQueue for End {
    fn buffer(&mut self) -> Option<&mut [u8]> {
        self.1.resize(1, vec![0xaa; MAX_FRAME]);
        Some(&mut self.1[0])
    }
    fn commit(&mut self, len: usize, _: bool) {
        self.0.lock().push_back(self.1[0][..len].to_vec());
    }
    fn flush(&mut self) {}
    fn offloads_checksum(&self) -> bool {
        false
    }
}

/// The far side of the cable, which a second smoltcp can drive.
#[derive(Clone, Default)]
struct Cable {
    inbound: Wire,
    outbound: Wire,
}

struct Token(Wire, Vec<u8>);

impl phy::RxToken for Token {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(&self.1)
    }
}

impl phy::TxToken for Token {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, write: F) -> R {
        let mut frame = vec![0; len];
        let result = write(&mut frame);
        self.0.lock().push_back(frame);
        result
    }
}

impl phy::Device for Cable {
    type RxToken<'a> = Token;
    type TxToken<'a> = Token;
    fn receive(&mut self, now: Instant) -> Option<(Token, Token)> {
        let frame = self.outbound.lock().pop_front()?;
        Some((Token(Wire::default(), frame), self.transmit(now)?))
    }
    fn transmit(&mut self, _: Instant) -> Option<Token> {
        Some(Token(self.inbound.clone(), Vec::new()))
    }
    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.max_transmission_unit = MAX_FRAME;
        capabilities
    }
}

struct Rig {
    network: Network,
    cable: Cable,
    plugged: Arc<Mutex<bool>>,
    woken: Arc<Mutex<Vec<usize>>>,
    changes: Vec<Change>,
    now_ns: u64,
}

impl Rig {
    fn new(addressing: Addressing) -> Self {
        let (cable, woken) = (Cable::default(), Arc::new(Mutex::new(Vec::new())));
        let plugged = Arc::new(Mutex::new(true));
        let end = |wire: &Wire| Box::new(End(wire.clone(), Vec::new()));
        let queues = vec![(end(&cable.inbound) as _, end(&cable.outbound) as _)];
        let nic = Nic {
            driver: "test",
            mac: SERVER.mac,
            queues,
            steers: false,
            control: Box::new(Plug(plugged.clone())),
        };
        let log = woken.clone();
        let wake = Box::new(move |core| log.lock().push(core));
        let options = Options {
            ports: PORTS,
            control_tcp: None,
            addressing,
            max_connections: 100,
            seed: 7,
            wake,
        };
        Self {
            network: Network::new(nic, options),
            cable,
            plugged,
            woken,
            changes: Vec::new(),
            now_ns: 0,
        }
    }

    fn send(&self, from_port: u16, port: u16, payload: &[u8]) {
        let peer = Peer {
            addr: SocketAddrV4::new(SERVER.ip, port),
            route: frame::route(SERVER.mac, from_port),
        };
        End(self.cable.inbound.clone(), Vec::new()).send(CLIENT.ip, peer, payload);
    }

    fn send_ip(&self, next_header: wire::IpProtocol, payload: &[u8]) {
        let (src_addr, dst_addr, payload_len) = (CLIENT.ip, SERVER.ip, payload.len());
        let mut bytes = [&[0; 34], payload].concat();
        frame::write_ethernet(&mut bytes, CLIENT.mac, frame::route(SERVER.mac, 0));
        wire::Ipv4Repr { src_addr, dst_addr, next_header, payload_len, hop_limit: 9 }
            .emit(&mut wire::Ipv4Packet::new_unchecked(&mut bytes[14..]), &Default::default());
        self.cable.inbound.lock().push_back(bytes);
    }

    /// Lets a millisecond pass, in which worker 0 empties its queue and core 0 does its upkeep.
    fn step(&mut self) {
        self.now_ns += MS;
        while !self.cable.inbound.lock().is_empty() {
            self.network.workers[0].0.receive(&mut Batch::new());
        }
        self.network.control.0.upkeep(self.now_ns, &mut |change| self.changes.push(change));
    }
}

impl End {
    fn send(&mut self, ip: Ipv4Addr, peer: Peer, payload: &[u8]) {
        frame::send_udp(self, Local { ip, ..CLIENT }, peer, |buffer| {
            buffer[..payload.len()].copy_from_slice(payload);
            payload.len()
        });
    }
}

struct Plug(Arc<Mutex<bool>>);

impl Control for Plug {
    fn link_up(&mut self) -> bool {
        *self.0.lock()
    }
}

fn echo(link: &mut impl Link) -> usize {
    let mut batch = Batch::new();
    let sender = link.receive(&mut batch);
    batch.iter().filter(|datagram| sender.send_bytes(datagram.peer, datagram.payload)).count()
}

#[test]
fn one_queue_feeds_every_core_and_each_answers_from_its_own_port() {
    let mut rig = Rig::new(STATIC);
    (7400..7404).for_each(|port| rig.send(999, port, &port.to_be_bytes()));
    assert_eq!(echo(&mut rig.network.workers[0].0), 1);
    assert_eq!(*rig.woken.lock(), [0, 2, 3]);
    assert!(!rig.network.workers[1].0.arm(), "mail forbids sleep");
    assert_eq!(
        rig.network.workers.iter_mut().map(|worker| echo(&mut worker.0)).collect::<Vec<_>>(),
        [0, 1, 1]
    );
    assert_eq!(echo(&mut rig.network.control.0), 1);
    assert_eq!(rig.cable.outbound.lock().len(), 4);
    for bytes in rig.cable.outbound.lock().iter() {
        let Parsed::Udp(reply) = frame::parse(Frame { bytes, verified: false }, CLIENT.ip) else {
            panic!("not UDP")
        };
        assert_eq!(reply.payload, reply.peer.addr.port().to_be_bytes());
    }
}

#[test]
fn malformed_frames_and_a_full_mailbox_are_counted() {
    let mut rig = Rig::new(STATIC);
    rig.send(999, 7401, b"damaged");
    rig.cable.inbound.lock()[0][HEADERS_LEN] ^= 1;
    (0..2000).for_each(|_| rig.send(999, 7402, &[0; 1000]));
    rig.step();
    let counters = rig.network.workers[0].0.counters().clone();
    assert_eq!((counters.received.get(), counters.malformed.get()), (2001, 1));
    let delivered: usize = (0..100).map(|_| echo(&mut rig.network.workers[1].0)).sum();
    assert!(counters.dropped.get() > 0);
    assert_eq!(delivered as u64 + counters.dropped.get(), 2000);
}

/// A minute, in the first 40 s of which a DHCP server answers from `ip` with leases of 10 s.
/// Gives the number of requests that it granted, and what was reported with it and after it.
fn run_dhcp(ip: Ipv4Addr) -> (usize, [Vec<Change>; 2]) {
    let mut rig = Rig::new(Addressing::Dhcp);
    let mut neighbour = neighbour(&mut rig.cable);
    let (mut requests, mut early) = (0, Vec::new());
    for ms in 0..60_000 {
        rig.step();
        let frames: Vec<_> = rig
            .cable
            .outbound
            .lock()
            .iter()
            .filter(|frame| frame[12..14] == [8, 0])
            .cloned()
            .collect();
        rig.cable.outbound.lock().retain(|frame| frame[12..14] != [8, 0]);
        neighbour.poll(Instant::from_millis(ms), &mut rig.cable, &mut SocketSet::new(Vec::new()));
        for frame in frames.iter().filter(|_| ms < 40_000) {
            let packet = DhcpPacket::new_checked(&frame[HEADERS_LEN..]).unwrap();
            let mut reply = DhcpRepr::parse(&packet).unwrap();
            let is_request = reply.message_type == DhcpMessageType::Request;
            requests += usize::from(is_request);
            reply.message_type =
                if is_request { DhcpMessageType::Ack } else { DhcpMessageType::Offer };
            (reply.your_ip, reply.server_identifier) = (SERVER.ip, Some(CLIENT.ip));
            (reply.subnet_mask, reply.lease_duration) =
                (Some(Ipv4Addr::new(255, 255, 255, 0)), Some(10));
            let mut bytes = vec![0; reply.buffer_len()];
            reply.emit(&mut DhcpPacket::new_unchecked(&mut bytes)).unwrap();
            let peer = Peer {
                addr: SocketAddrV4::new(Ipv4Addr::BROADCAST, 68),
                route: frame::route(SERVER.mac, 67),
            };
            End(rig.cable.inbound.clone(), Vec::new()).send(ip, peer, &bytes);
        }
        if ms == 40_000 {
            early = core::mem::take(&mut rig.changes);
        }
    }
    (requests, [early, rig.changes])
}

#[test]
fn a_lease_is_renewed_while_the_server_answers_and_lost_when_it_stops() {
    let (requests, changes) = run_dhcp(CLIENT.ip);
    assert!(requests >= 4, "{requests} requests");
    assert_eq!(changes, [[Change::Address(Some(SERVER.ip))], [Change::Address(None)]]);
}

#[test]
fn a_lease_that_could_not_be_renewed_is_not_taken() {
    assert_eq!(run_dhcp(Ipv4Addr::UNSPECIFIED), (0, [vec![], vec![]]));
}

#[test]
fn the_address_waits_for_the_link_and_a_short_negotiation_goes_unreported() {
    let (address, down, up) =
        (Change::Address(Some(SERVER.ip)), Change::Link(false), Change::Link(true));
    for (negotiation_ms, told) in
        [(2000, &[address, down, up][..]), (9000, &[down, up, address, down, up])]
    {
        let mut rig = Rig::new(STATIC);
        for (plugged, ms) in [(false, negotiation_ms), (true, 500), (false, 500), (true, 500)] {
            *rig.plugged.lock() = plugged;
            (0..ms).for_each(|_| rig.step());
        }
        assert_eq!(rig.changes, told);
    }
}

fn neighbour(cable: &mut Cable) -> Interface {
    let mut interface =
        Interface::new(Config::new(EthernetAddress(CLIENT.mac).into()), cable, Instant::ZERO);
    interface.update_ip_addrs(|addresses| addresses.extend([IpCidr::new(CLIENT.ip.into(), 24)]));
    interface
}

#[test]
fn a_ping_is_answered() {
    let mut rig = Rig::new(STATIC);
    let mut neighbour = neighbour(&mut rig.cable);
    let checksums = ChecksumCapabilities::default();
    let ping = wire::Icmpv4Repr::EchoRequest { ident: 1, seq_no: 2, data: b"are you there" };
    let mut bytes = vec![0; ping.buffer_len()];
    ping.emit(&mut wire::Icmpv4Packet::new_unchecked(&mut bytes), &checksums);
    // The first ping only makes the server ask who sent it.
    for _ in 0..2 {
        neighbour.poll(Instant::ZERO, &mut rig.cable, &mut SocketSet::new(Vec::new()));
        rig.send_ip(wire::IpProtocol::Icmp, &bytes);
        rig.step();
    }
    let reply = rig.cable.outbound.lock().pop_back().unwrap();
    assert_eq!((reply[34], &reply[42..55]), (0, &b"are you there"[..]));
}

#[test]
fn a_closed_udp_port_is_reported_as_one() {
    let mut rig = Rig::new(STATIC);
    let mut neighbour = neighbour(&mut rig.cable);
    for _ in 0..2 {
        neighbour.poll(Instant::ZERO, &mut rig.cable, &mut SocketSet::new(Vec::new()));
        rig.send(999, 7399, b"anyone?");
        rig.step();
    }
    let port_unreachable = [3, 3];
    assert_eq!(rig.cable.outbound.lock().pop_back().unwrap()[34..36], port_unreachable);
}

#[test]
fn tcp_echoes_on_every_worker_through_loss_and_frees_closed_connections() {
    const LEN: usize = 40_000;
    let mut rig = Rig::new(STATIC);
    let mut rng = fastrand::Rng::with_seed(3);
    let (mut neighbour, mut sockets) = (neighbour(&mut rig.cable), SocketSet::new(Vec::new()));
    rig.network.workers.iter_mut().for_each(|worker| worker.1.listen(11211).unwrap());
    let message: Vec<u8> = (0..LEN).map(|_| rng.u8(..)).collect();
    let mut connect = |from: u16, to: u16| {
        let mut socket = tcp::Socket::new(
            tcp::SocketBuffer::new(vec![0; LEN]),
            tcp::SocketBuffer::new(vec![0; LEN]),
        );
        socket.connect(neighbour.context(), (SERVER.ip, to), from).unwrap();
        sockets.add(socket)
    };
    let refused = connect(999, 80);
    let mut clients: Vec<_> = (1000..1012).map(|port| (connect(port, 11211), false)).collect();
    let (mut opened, mut closed) = ([0; 3], 0);
    let mut backlog = alloc::collections::BTreeMap::<_, Vec<u8>>::new();
    while closed < 12 {
        assert!(rig.now_ns < 600_000 * MS, "stuck with {} clients", clients.len());
        rig.now_ns += 10 * MS;
        rig.cable.outbound.lock().retain(|_| rng.u8(..50) > 0);
        neighbour.poll(device::instant(rig.now_ns), &mut rig.cable, &mut sockets);
        rig.step();
        for (worker, (_, tcp)) in rig.network.workers.iter_mut().enumerate() {
            let mut events = Vec::new();
            tcp.poll(rig.now_ns, &mut events);
            for event in events {
                let Event::Ready(id) = event else {
                    opened[worker] += 1;
                    continue;
                };
                let (unsent, mut buffer) = (backlog.entry((worker, id)).or_default(), [0; 5000]);
                if unsent.is_empty() {
                    let Some(len) = tcp.read(id, &mut buffer) else {
                        tcp.close(id);
                        closed += 1;
                        continue;
                    };
                    unsent.extend(&buffer[..len]);
                }
                let written = tcp.write(id, unsent).unwrap();
                unsent.drain(..written);
            }
            tcp.flush();
        }
        clients.retain_mut(|(handle, sent)| {
            let socket = sockets.get_mut::<tcp::Socket>(*handle);
            *sent = *sent || socket.send_slice(&message) == Ok(LEN);
            let done = socket.recv_queue() == LEN;
            if done {
                assert!(socket.peek(LEN).unwrap() == message);
                socket.close();
            }
            !done
        });
    }
    assert!(clients.is_empty() && opened.iter().all(|&count| count > 0), "{opened:?}");
    assert_eq!(sockets.get::<tcp::Socket>(refused).state(), tcp::State::Closed);
    for (_, tcp) in &mut rig.network.workers {
        tcp.poll(rig.now_ns + 40_000 * MS, &mut Vec::new());
        tcp.flush();
        tcp.poll(rig.now_ns + 80_000 * MS, &mut Vec::new());
        assert_eq!(tcp.deadline_ns(), Some(u64::MAX), "no connection is left");
    }
}
