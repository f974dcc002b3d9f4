//! The batch packet interface, and the UDP fast path.
//!
//! There are two levels. A NIC driver moves Ethernet frames ([`RxQueue`], [`TxQueue`]). A host or a
//! client moves UDP payloads ([`Link`], [`Sender`]), over those frames or over kernel sockets. At
//! both levels a batch is read in place, and output is written straight into transmit buffers.
//! TCP connections come through [`stream`].
#![no_std]

extern crate alloc;

mod counters;
mod datagram;
pub mod frame;
mod nic;
mod ports;
pub mod stream;

pub use counters::{Counter, Counters};
pub use datagram::{Batch, Datagram, Link, MAX_PAYLOAD, Peer, Sender};
pub use nic::{Control, Frame, Frames, MAX_FRAME, Mac, Nic, RxQueue, TxQueue};
pub use ports::{Ports, Rss};

/// The most frames or datagrams in one batch.
pub const BATCH: usize = 64;
