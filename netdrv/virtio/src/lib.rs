//! Virtio 1.x over PCI: the transport and the split ring, which suit any device, and the
//! poll-mode network driver.
#![no_std]

extern crate alloc;

pub mod net;
mod queue;
mod transport;

pub use queue::{Buffer, Used, Virtqueue};
pub use transport::{Transport, device_type};
