//! Batches of Ethernet frames: what a NIC driver provides.

use alloc::{boxed::Box, vec::Vec};

use arrayvec::ArrayVec;

/// The largest frame under an MTU of 1,500 bytes, without its CRC.
pub const MAX_FRAME: usize = 1514;

/// An Ethernet address.
pub type Mac = [u8; 6];

/// A received frame, in the buffer where it arrived.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    /// From the Ethernet header on. Empty if the device reported a damaged frame.
    pub bytes: &'a [u8],
    /// Whether the device vouches for the UDP or TCP checksum.
    pub verified: bool,
}

/// Frames that arrived together.
pub type Frames<'a> = ArrayVec<Frame<'a>, { crate::BATCH }>;

/// One receive queue, polled by one core.
pub trait RxQueue: Send {
    /// Gives the last batch's buffers back to the device, and fills the empty `frames`.
    fn receive<'a>(&'a mut self, frames: &mut Frames<'a>);

    /// Asks for an interrupt when a frame arrives. Returns false if one is already waiting.
    fn arm(&mut self) -> bool;

    /// Stops interrupts again.
    fn disarm(&mut self);
}

/// One transmit queue.
pub trait TxQueue: Send {
    /// The next buffer, of [`MAX_FRAME`] stale bytes, or `None` while the ring is full.
    fn buffer(&mut self) -> Option<&mut [u8]>;

    /// Queues the first `len` bytes of that buffer. With `offload`, they are UDP over IPv4 without
    /// options, and the device must finish the checksum, which holds the pseudo-header's sum.
    fn commit(&mut self, len: usize, offload: bool);

    /// Tells the device about everything queued, with one doorbell.
    fn flush(&mut self);

    /// Whether `commit` accepts `offload`.
    fn offloads_checksum(&self) -> bool;

    /// Whether the last flush left frames that only another flush will send.
    fn has_backlog(&self) -> bool {
        false
    }
}

/// The part of a NIC that belongs to no queue.
pub trait Control: Send {
    /// Whether the link is up. Called a few times a second, which lets a driver do its upkeep.
    fn link_up(&mut self) -> bool;
}

/// A started NIC.
pub struct Nic {
    /// The driver's name.
    pub driver: &'static str,
    /// The NIC's address.
    pub mac: Mac,
    /// Between one queue pair and one for each worker.
    pub queues: Vec<(Box<dyn RxQueue>, Box<dyn TxQueue>)>,
    /// Whether the NIC itself sends each data port to its worker's queue.
    pub steers: bool,
    /// Link state.
    pub control: Box<dyn Control>,
}
