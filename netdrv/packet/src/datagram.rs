//! Batches of UDP payloads.

use core::net::SocketAddrV4;

use arrayvec::ArrayVec;

/// The largest UDP payload under an MTU of 1,500 bytes.
pub const MAX_PAYLOAD: usize = 1472;

/// The other end of a datagram, and the way back to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Peer {
    /// Its address and port.
    pub addr: SocketAddrV4,
    /// The local port in the low 16 bits. Above them, the next hop's MAC address on a NIC, or the
    /// local IP address on sockets. Zero leaves the choice to a client's link.
    pub route: u64,
}

impl Peer {
    /// The port that the peer sent to, and expects an answer from.
    #[inline]
    pub fn local_port(&self) -> u16 {
        self.route as u16
    }
}

impl From<SocketAddrV4> for Peer {
    fn from(addr: SocketAddrV4) -> Self {
        Self { addr, route: 0 }
    }
}

/// A received payload, in the buffer where it arrived.
#[derive(Clone, Copy, Debug)]
pub struct Datagram<'a> {
    /// Who sent it.
    pub peer: Peer,
    /// At most [`MAX_PAYLOAD`] bytes.
    pub payload: &'a [u8],
}

/// Datagrams that arrived together.
pub type Batch<'a> = ArrayVec<Datagram<'a>, { crate::BATCH }>;

/// Builds datagrams in transmit buffers.
pub trait Sender {
    /// Queues a datagram. `fill` is given [`MAX_PAYLOAD`] stale bytes, and returns how many it wrote
    /// from the start; zero sends nothing. When there is no room, `fill` is not called, the loss
    /// is counted, and the result is false.
    fn send(&mut self, peer: Peer, fill: impl FnOnce(&mut [u8]) -> usize) -> bool;

    /// Hands everything queued to the network.
    fn flush(&mut self);

    /// Queues a copy of `payload`, which holds at most [`MAX_PAYLOAD`] bytes.
    #[inline]
    fn send_bytes(&mut self, peer: Peer, payload: &[u8]) -> bool {
        self.send(peer, |buffer| {
            buffer[..payload.len()].copy_from_slice(payload);
            payload.len()
        })
    }
}

/// One thread's or core's access to UDP.
pub trait Link {
    /// The sending half.
    type Sender: Sender;

    /// Fills an empty `batch` with what has arrived, without waiting. Its buffers are reused by the
    /// next call. Returns the sender, so that replies can be written while the batch is read.
    fn receive<'a>(&'a mut self, batch: &mut Batch<'a>) -> &'a mut Self::Sender;

    /// The sending half.
    fn sender(&mut self) -> &mut Self::Sender;
}

impl<L: Link> Link for &mut L {
    type Sender = L::Sender;

    #[inline]
    fn receive<'a>(&'a mut self, batch: &mut Batch<'a>) -> &'a mut L::Sender {
        L::receive(self, batch)
    }

    #[inline]
    fn sender(&mut self) -> &mut L::Sender {
        L::sender(self)
    }
}
