//! Shows smoltcp one packet at a time, and lets it write into transmit buffers.

use skelf_packet::MAX_FRAME;
use skelf_packet::frame::{self, ETHERNET_LEN};
use smoltcp::phy::{self, Checksum, DeviceCapabilities, Medium};
use smoltcp::time::Instant;

use crate::NicSender;

pub(crate) fn instant(ns: u64) -> Instant {
    Instant::from_micros((ns / 1000) as i64)
}

pub(crate) fn nanoseconds(instant: Instant) -> u64 {
    (instant.total_micros() as u64).saturating_mul(1000)
}

pub(crate) struct Device<'a> {
    pub input: Option<&'a [u8]>,
    pub sender: &'a mut NicSender,
    /// With a route, smoltcp sees bare IP packets and needs no ARP. Without, it sees frames.
    pub route: Option<u64>,
}

pub(crate) struct Input<'a>(&'a [u8]);

pub(crate) struct Output<'a> {
    sender: &'a mut NicSender,
    route: Option<u64>,
}

impl phy::Device for Device<'_> {
    type RxToken<'a>
        = Input<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = Output<'a>
    where
        Self: 'a;

    fn receive(&mut self, _: Instant) -> Option<(Input<'_>, Output<'_>)> {
        Some((Input(self.input.take()?), Output { sender: self.sender, route: self.route }))
    }

    fn transmit(&mut self, _: Instant) -> Option<Output<'_>> {
        Some(Output { sender: self.sender, route: self.route })
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        (capabilities.medium, capabilities.max_transmission_unit) = if self.route.is_some() {
            (Medium::Ip, MAX_FRAME - ETHERNET_LEN)
        } else {
            (Medium::Ethernet, MAX_FRAME)
        };
        // The fast path has checked these on the way in.
        let checksum = &mut capabilities.checksum;
        (checksum.ipv4, checksum.udp, checksum.tcp) = (Checksum::Tx, Checksum::Tx, Checksum::Tx);
        capabilities
    }
}

impl phy::RxToken for Input<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl phy::TxToken for Output<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, write: F) -> R {
        let mac = self.sender.switch.local().mac;
        let start = if self.route.is_some() { ETHERNET_LEN } else { 0 };
        let (mut write, mut result) = (Some(write), None);
        if start + len <= MAX_FRAME {
            self.sender.send_frame(start + len, |buffer| {
                if let Some(route) = self.route {
                    frame::write_ethernet(buffer, mac, route);
                }
                result = write.take().map(|write| write(&mut buffer[start..]));
            });
        }
        // With no room the packet is lost, as it might be on the wire.
        let lost = write.map(|write| write(&mut alloc::vec![0; len]));
        result.or(lost).expect("the packet was written one way or the other")
    }
}
