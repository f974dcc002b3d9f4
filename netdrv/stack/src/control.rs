//! Core 0's link: management datagrams, and the slow path of ARP, ICMP, DHCP and link state.

use alloc::{boxed::Box, sync::Arc, vec::Vec};
use core::net::Ipv4Addr;

use skelf_packet::{Batch, Control, Counters, Link, Sender};
use smoltcp::iface::{Config, Interface, SocketHandle, SocketSet};
use smoltcp::socket::dhcpv4;
use smoltcp::time::Duration;
use smoltcp::wire::{EthernetAddress, Ipv4Cidr};

use crate::device::{Device, instant, nanoseconds};
use crate::mailbox::Reader;
use crate::{Addressing, NicSender};

const LINK_CHECK_NS: u64 = 250_000_000;
/// A link that is down for this many checks after the start is probably not just negotiating.
const NEGOTIATION_CHECKS: u32 = 20;

/// Something that an operator should hear about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// The link came up, or went down.
    Link(bool),
    /// The machine can be reached at a new address, or has lost its lease.
    Address(Option<Ipv4Addr>),
}

/// Core 0's datagrams.
pub struct ControlLink {
    sender: NicSender,
    datagrams: Reader,
    frames: Reader,
    interface: Interface,
    sockets: SocketSet<'static>,
    dhcp: Option<SocketHandle>,
    nic: Box<dyn Control>,
    link_up: bool,
    /// Checks left in which a link that has never been up goes unreported.
    grace: u32,
    link_check_ns: u64,
    poll_ns: u64,
    reported: Option<Ipv4Addr>,
}

impl ControlLink {
    pub(crate) fn new(
        mut sender: NicSender,
        nic: Box<dyn Control>,
        addressing: Addressing,
        seed: u64,
    ) -> Self {
        let mut config = Config::new(EthernetAddress(sender.switch.local().mac).into());
        config.random_seed = seed;
        let interface = Interface::new(
            config,
            &mut Device { input: None, sender: &mut sender, route: None },
            instant(0),
        );
        let mut link = Self {
            sender,
            datagrams: Reader::default(),
            frames: Reader::default(),
            interface,
            sockets: SocketSet::new(Vec::new()),
            dhcp: None,
            nic,
            link_up: false,
            grace: NEGOTIATION_CHECKS,
            link_check_ns: 0,
            poll_ns: 0,
            reported: None,
        };
        match addressing {
            Addressing::Static { ip, prefix, gateway } => {
                link.configure(Some(Ipv4Cidr::new(ip, prefix.min(32))), gateway)
            }
            Addressing::Dhcp => {
                let mut socket = dhcpv4::Socket::new();
                let mut retry = socket.get_retry_config();
                (retry.discover_timeout, retry.initial_request_timeout) =
                    (Duration::from_secs(2), Duration::from_secs(2));
                socket.set_retry_config(retry);
                link.dhcp = Some(link.sockets.add(socket));
            }
        }
        link
    }

    fn configure(&mut self, address: Option<Ipv4Cidr>, gateway: Option<Ipv4Addr>) {
        // smoltcp panics when given a group address, and a DHCP server can offer anything.
        let unicast =
            |ip: &Ipv4Addr| !(ip.is_multicast() || ip.is_broadcast() || ip.is_unspecified());
        let address = address.filter(|address| unicast(&address.address()));
        self.interface.update_ip_addrs(|addresses| {
            addresses.clear();
            addresses.extend(address.map(Into::into));
        });
        self.interface.routes_mut().remove_default_ipv4_route();
        if let Some(gateway) = gateway.filter(unicast) {
            self.interface
                .routes_mut()
                .add_default_ipv4_route(gateway)
                .expect("the only route fits");
        }
        self.sender
            .switch
            .set_ip(address.map_or(Ipv4Addr::UNSPECIFIED, |address| address.address()));
    }

    /// What core 0 has seen.
    pub fn counters(&self) -> &Arc<Counters> {
        &self.sender.counters
    }

    /// When [`Self::upkeep`] is next due: at once if mail is waiting.
    pub fn deadline_ns(&self) -> u64 {
        let switch = &self.sender.switch;
        let has_mail = self.datagrams.has_mail(&switch.cores[0].datagrams)
            || self.frames.has_mail(&switch.slow_path);
        if has_mail { 0 } else { self.link_check_ns.min(self.poll_ns) }
    }

    /// Answers a batch of ARP and ICMP, keeps the lease, and watches the link.
    pub fn upkeep(&mut self, now_ns: u64, report: &mut dyn FnMut(Change)) {
        if now_ns >= self.link_check_ns {
            self.link_check_ns = now_ns + LINK_CHECK_NS;
            self.check_link(report);
        }
        if now_ns < self.poll_ns && !self.frames.has_mail(&self.sender.switch.slow_path) {
            return;
        }
        let now = instant(now_ns);
        let mut batch = Batch::new();
        self.frames.take(&self.sender.switch.slow_path, &mut batch);
        for input in batch.into_iter().map(|frame| Some(frame.payload)).chain([None]) {
            self.interface.poll(
                now,
                &mut Device { input, sender: &mut self.sender, route: None },
                &mut self.sockets,
            );
        }
        self.sender.flush();
        match self.dhcp.and_then(|dhcp| self.sockets.get_mut::<dhcpv4::Socket>(dhcp).poll()) {
            Some(dhcpv4::Event::Configured(dhcpv4::Config { address, router, .. })) => {
                self.configure(Some(address), router)
            }
            Some(dhcpv4::Event::Deconfigured) => self.configure(None, None),
            None => {}
        }
        self.poll_ns = self.interface.poll_at(now, &self.sockets).map_or(u64::MAX, nanoseconds);
        let ip = self.interface.ipv4_addr();
        if self.link_up && core::mem::replace(&mut self.reported, ip) != ip {
            report(Change::Address(ip));
        }
    }

    fn check_link(&mut self, report: &mut dyn FnMut(Change)) {
        let up = self.nic.link_up();
        let changed = core::mem::replace(&mut self.link_up, up) != up;
        let negotiating = self.grace > 0;
        if changed && !negotiating || self.grace == 1 && !up {
            report(Change::Link(up));
        }
        self.grace = if up { 0 } else { self.grace.saturating_sub(1) };
        if changed && up {
            self.poll_ns = 0;
            // A lease outlives a loose cable. Without one, there is no reason to sit out the back-off.
            if let Some(dhcp) = self.dhcp.filter(|_| self.interface.ipv4_addr().is_none()) {
                self.sockets.get_mut::<dhcpv4::Socket>(dhcp).reset();
            }
        }
    }
}

impl Link for ControlLink {
    type Sender = NicSender;

    fn receive<'a>(&'a mut self, batch: &mut Batch<'a>) -> &'a mut NicSender {
        self.datagrams.take(&self.sender.switch.cores[0].datagrams, batch);
        &mut self.sender
    }

    fn sender(&mut self) -> &mut NicSender {
        &mut self.sender
    }
}
