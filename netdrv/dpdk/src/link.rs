//! A client's UDP over a DPDK port: one thread, one local port, one next hop.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::{Duration, Instant};

use skelf_packet::frame::{self, Local, Parsed};
use skelf_packet::{Batch, Frames, Link, Mac, Peer, Ports, RxQueue, Sender, TxQueue};
use smoltcp::wire::{
    ArpOperation, ArpPacket, ArpRepr, EthernetAddress, EthernetFrame, EthernetProtocol,
};

const ARP_INTERVAL: Duration = Duration::from_millis(200);

/// A [`Link`] to one server. It never sleeps, so its owner polls.
pub struct DpdkLink {
    queues: Vec<Box<dyn RxQueue>>,
    next: usize,
    sender: DpdkSender,
}

/// The sending half of a [`DpdkLink`].
pub struct DpdkSender {
    queues: Vec<Box<dyn TxQueue>>,
    local: Local,
    local_port: u16,
    server: Ports,
    next_hop: Ipv4Addr,
    next_hop_mac: Option<Mac>,
}

impl DpdkLink {
    /// Opens DPDK's first port as `local`, and waits up to `timeout` for `next_hop`, which is the
    /// server or the router to it, to answer ARP. Worker `i`'s datagrams leave on queue `i`, so a
    /// virtual link such as memif or vhost-user delivers them straight to that worker.
    pub fn open(
        arguments: &str,
        local: SocketAddrV4,
        next_hop: Ipv4Addr,
        server: Ports,
        timeout: Duration,
    ) -> io::Result<Self> {
        let mut nic = crate::open(arguments, server)?;
        let (rx, tx) = nic.queues.into_iter().unzip();
        let (local, local_port) = (Local { mac: nic.mac, ip: *local.ip() }, local.port());
        let sender =
            DpdkSender { queues: tx, local, local_port, server, next_hop, next_hop_mac: None };
        let mut link = Self { queues: rx, next: 0, sender };
        let (start, mut asked) = (Instant::now(), None::<Instant>);
        while link.sender.next_hop_mac.is_none() {
            let up = nic.control.link_up();
            if start.elapsed() > timeout {
                let cause = if up {
                    format!("{next_hop} does not answer ARP")
                } else {
                    "the link is down".into()
                };
                return Err(io::Error::new(
                    io::ErrorKind::TimedOut,
                    format!("{}: {cause}", nic.driver),
                ));
            }
            if up && asked.is_none_or(|asked| asked.elapsed() > ARP_INTERVAL) {
                asked = Some(Instant::now());
                link.sender.send_arp(ArpOperation::Request, EthernetAddress::BROADCAST, next_hop);
            }
            link.receive(&mut Batch::new());
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(link)
    }
}

impl DpdkSender {
    fn send_arp(&mut self, operation: ArpOperation, to: EthernetAddress, ip: Ipv4Addr) {
        let arp = ArpRepr::EthernetIpv4 {
            operation,
            source_hardware_addr: EthernetAddress(self.local.mac),
            source_protocol_addr: self.local.ip,
            target_hardware_addr: to,
            target_protocol_addr: ip,
        };
        let Some(buffer) = self.queues[0].buffer() else { return };
        let mut ethernet = EthernetFrame::new_unchecked(&mut *buffer);
        ethernet.set_dst_addr(to);
        ethernet.set_src_addr(EthernetAddress(self.local.mac));
        ethernet.set_ethertype(EthernetProtocol::Arp);
        arp.emit(&mut ArpPacket::new_unchecked(ethernet.payload_mut()));
        let len = frame::pad(buffer, frame::ETHERNET_LEN + arp.buffer_len());
        self.queues[0].commit(len, false);
        self.queues[0].flush();
    }

    fn receive_arp(&mut self, bytes: &[u8]) {
        let Ok(ethernet) = EthernetFrame::new_checked(bytes) else { return };
        let arp =
            ArpPacket::new_checked(ethernet.payload()).and_then(|packet| ArpRepr::parse(&packet));
        if let Ok(ArpRepr::EthernetIpv4 {
            operation,
            source_hardware_addr,
            source_protocol_addr,
            target_protocol_addr,
            ..
        }) = arp
            && ethernet.ethertype() == EthernetProtocol::Arp
            && target_protocol_addr == self.local.ip
        {
            if source_protocol_addr == self.next_hop {
                self.next_hop_mac = Some(source_hardware_addr.0);
            }
            if operation == ArpOperation::Request {
                self.send_arp(ArpOperation::Reply, source_hardware_addr, source_protocol_addr);
            }
        }
    }
}

impl Sender for DpdkSender {
    #[inline]
    fn send(&mut self, peer: Peer, fill: impl FnOnce(&mut [u8]) -> usize) -> bool {
        let route = frame::route(self.next_hop_mac.unwrap_or_default(), self.local_port);
        let (worker, count) =
            (self.server.worker(peer.addr.port()).unwrap_or(0), self.queues.len());
        let queue = if worker < count { worker } else { worker % count };
        frame::send_udp(&mut *self.queues[queue], self.local, Peer { route, ..peer }, fill)
            .is_some()
    }

    fn flush(&mut self) {
        self.queues.iter_mut().for_each(|queue| queue.flush());
    }
}

impl Link for DpdkLink {
    type Sender = DpdkSender;

    fn receive<'a>(&'a mut self, batch: &mut Batch<'a>) -> &'a mut DpdkSender {
        for _ in 0..self.queues.len() {
            self.next = if self.next + 1 < self.queues.len() { self.next + 1 } else { 0 };
            if !self.queues[self.next].arm() {
                let mut frames = Frames::new();
                self.queues[self.next].receive(&mut frames);
                for &frame in &frames {
                    match frame::parse(frame, self.sender.local.ip) {
                        Parsed::Udp(datagram)
                            if datagram.peer.local_port() == self.sender.local_port =>
                        {
                            batch.push(datagram)
                        }
                        Parsed::Other => self.sender.receive_arp(frame.bytes),
                        _ => {}
                    }
                }
                break;
            }
        }
        &mut self.sender
    }

    fn sender(&mut self) -> &mut DpdkSender {
        &mut self.sender
    }
}
