//! IPv4 over a NIC's queues, for the appliance and for DPDK.
//!
//! ```text
//! queue i -> worker i -+- its own data port -----> the engine, in place
//!                      +- another data port -----> that worker's mailbox
//!                      +- TCP -------------------> the mailbox of the core that owns the flow
//!                      `- management, the rest --> core 0's mailboxes; smoltcp for ARP, ICMP, DHCP
//! ```
//!
//! Cores are numbered as the appliance numbers them: 0 serves management, and `1 + i` is worker `i`.
#![no_std]

extern crate alloc;

mod control;
mod device;
mod mailbox;
mod sender;
mod switch;
mod tcp;
#[cfg(test)]
mod tests;
mod worker;

use alloc::{boxed::Box, sync::Arc, vec::Vec};
use core::net::Ipv4Addr;

use skelf_packet::{Nic, Ports};

pub use control::{Change, ControlLink};
pub use sender::NicSender;
pub use tcp::NicTcp;
pub use worker::WorkerLink;

/// Where this machine's address comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Addressing {
    /// A DHCP lease, renewed for as long as the machine runs.
    Dhcp,
    /// A fixed address.
    Static {
        /// The address.
        ip: Ipv4Addr,
        /// How many of its bits name the subnet.
        prefix: u8,
        /// The router to everything else.
        gateway: Option<Ipv4Addr>,
    },
}

/// How to run the network.
pub struct Options {
    /// The UDP ports, and so the number of workers.
    pub ports: Ports,
    /// A TCP port that core 0 serves, and its most connections. Workers serve every other port.
    pub control_tcp: Option<(u16, usize)>,
    /// Where the address comes from.
    pub addressing: Addressing,
    /// The most TCP connections on each worker.
    pub max_connections: usize,
    /// Entropy, for TCP sequence numbers and DHCP transaction ids.
    pub seed: u64,
    /// Wakes a core, if it sleeps. Called after its mail is in place.
    pub wake: Box<dyn Fn(usize) + Send + Sync>,
}

/// Each core's share of the network.
pub struct Network {
    /// Core 0's.
    pub control: (ControlLink, NicTcp),
    /// The workers', in order.
    pub workers: Vec<(WorkerLink, NicTcp)>,
}

impl Network {
    /// Shares out a NIC. Worker `i` polls queue `i` if there is one; cores without a queue of their
    /// own get their packets by mail, and take turns on a transmit queue.
    pub fn new(nic: Nic, options: Options) -> Self {
        let Options { ports, control_tcp, addressing, max_connections, seed, wake } = options;
        let (control_tcp_port, control_connections) = control_tcp.unzip();
        let switch = Arc::new(switch::Switch::new(nic.mac, ports, control_tcp_port, wake));
        let (rx, tx): (Vec<_>, Vec<_>) =
            nic.queues.into_iter().map(|(rx, tx)| (rx, sender::share(tx))).unzip();
        let sender = |worker: usize| NicSender::new(switch.clone(), tx[worker % tx.len()].clone());
        let tcp = |core: usize, sender: &NicSender| {
            let most = if core == 0 { control_connections.unwrap_or(0) } else { max_connections };
            NicTcp::new(core, sender.clone(), most, seed.rotate_left(core as u32 + 1))
        };
        let mut rx = rx.into_iter();
        let worker = |index| {
            let sender = sender(index);
            let tcp = tcp(1 + index, &sender);
            (WorkerLink::new(index, rx.next(), sender), tcp)
        };
        let workers = (0..ports.workers).map(worker).collect();
        let sender = sender(0);
        let tcp = tcp(0, &sender);
        Self { control: (ControlLink::new(sender, nic.control, addressing, seed), tcp), workers }
    }
}
