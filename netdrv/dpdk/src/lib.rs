//! The packet interface on the system's DPDK: [`open`] gives a server a NIC like any other, and
//! [`DpdkLink`] gives a client UDP over it.
//!
//! Both take DPDK's EAL arguments as one string, optionally followed by `-- queues=N`. A process
//! can open one port, once. The port is never closed: the process's exit releases it.
#![cfg(feature = "dpdk")]

mod ffi;
mod link;
mod port;
mod queues;

pub use link::{DpdkLink, DpdkSender};
pub use port::open;
