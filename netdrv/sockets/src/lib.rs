//! The packet interface on Linux sockets: `recvmmsg` with GRO, and `sendmmsg` with GSO.
//!
//! ```
//! use skelf_sockets::{Batch, Link, Sender, Socket};
//! # fn main() -> std::io::Result<()> {
//! let mut server = Socket::bind("127.0.0.1:0".parse().unwrap())?;
//! let mut client = Socket::bind("127.0.0.1:0".parse().unwrap())?;
//! client.sender().send_bytes(server.local_addr().into(), b"ping");
//! client.sender().flush();
//!
//! server.wait(None)?;
//! let mut batch = Batch::new();
//! server.receive(&mut batch);
//! assert_eq!(batch[0].payload, b"ping");
//! # Ok(()) }
//! ```

mod epoll;
mod receive;
mod send;
mod socket;
mod sys;
mod tcp;

pub use epoll::Doorbell;
pub use send::SocketSender;
pub use skelf_packet::{Batch, Counters, Datagram, Link, MAX_PAYLOAD, Peer, Sender};
pub use socket::Socket;
pub use sys::wait_readable;
pub use tcp::SocketTcp;
