//! What the cores share: this machine's addresses, and who gets which packet.

use alloc::{boxed::Box, vec::Vec};
use core::net::{Ipv4Addr, SocketAddrV4};
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use skelf_packet::frame::{Local, Parsed};
use skelf_packet::{Datagram, Mac, Ports};

use crate::mailbox::Mailbox;

const MAILBOX_BYTES: usize = 1 << 20;
const SLOW_PATH_BYTES: usize = 64 << 10;

pub(crate) struct Mailboxes {
    pub datagrams: Mailbox,
    pub segments: Mailbox,
}

pub(crate) struct Switch {
    mac: Mac,
    ip: AtomicU32,
    pub ports: Ports,
    control_tcp_port: Option<u16>,
    pub cores: Vec<Mailboxes>,
    /// Whole frames, for core 0.
    pub slow_path: Mailbox,
    pub wake: Box<dyn Fn(usize) + Send + Sync>,
}

impl Switch {
    pub fn new(
        mac: Mac,
        ports: Ports,
        control_tcp_port: Option<u16>,
        wake: Box<dyn Fn(usize) + Send + Sync>,
    ) -> Self {
        let mailboxes = |_| Mailboxes {
            datagrams: Mailbox::new(MAILBOX_BYTES),
            segments: Mailbox::new(MAILBOX_BYTES),
        };
        let cores = (0..=ports.workers).map(mailboxes).collect();
        Self {
            mac,
            ip: AtomicU32::new(0),
            ports,
            control_tcp_port,
            cores,
            slow_path: Mailbox::new(SLOW_PATH_BYTES),
            wake,
        }
    }

    #[inline]
    pub fn local(&self) -> Local {
        Local { mac: self.mac, ip: self.ip.load(Relaxed).into() }
    }

    pub fn set_ip(&self, ip: Ipv4Addr) {
        self.ip.store(ip.into(), Relaxed);
    }

    /// Mails a sound frame to its core. Returns that core, or `None` if its mailbox is full.
    // Inlined, so that the fast path need not keep `parsed` in memory for this.
    #[inline(always)]
    pub fn post(&self, parsed: Parsed<'_>, frame: &[u8]) -> Option<usize> {
        let to = |core, mailbox: &Mailbox, datagram| mailbox.post(datagram).then_some(core);
        match parsed {
            Parsed::Udp(datagram) if let Some(core) = self.udp_core(datagram.peer.local_port()) => {
                to(core, &self.cores[core].datagrams, datagram)
            }
            Parsed::Tcp(segment) => {
                let core = self.tcp_core(segment.peer.addr, segment.peer.local_port());
                to(core, &self.cores[core].segments, segment)
            }
            _ => {
                let peer = SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0).into();
                to(0, &self.slow_path, Datagram { peer, payload: frame })
            }
        }
    }

    fn udp_core(&self, port: u16) -> Option<usize> {
        if port == self.ports.management {
            Some(0)
        } else {
            self.ports.worker(port).map(|worker| 1 + worker)
        }
    }

    /// A flow stays on one core, whichever queues its segments arrive on.
    fn tcp_core(&self, remote: SocketAddrV4, port: u16) -> usize {
        if Some(port) == self.control_tcp_port {
            return 0;
        }
        let flow = u64::from(remote.ip().to_bits()) << 16 | u64::from(remote.port());
        let spread = flow.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        1 + ((spread * self.ports.workers as u64) >> 32) as usize
    }
}
