//! Requests and replies of any content, over UDP: authenticated, encrypted and run once.
//!
//! ```text
//! client                                server
//!   Hello (padded)                 ->
//!                                  <-   Retry: a cookie, and no state kept
//!   Hello + cookie, Noise XX 1     ->
//!                                  <-   Welcome, Noise XX 2: the server's key
//!   Finish, Noise XX 3: the client's key and claim  ->
//!                                  <-   Pong, or Refused
//!   Part ...                       ->
//!                                  <-   Ack ..., Working, then the reply's first Part
//!   Pull ...                       ->
//!                                  <-   Part ...
//! ```
//!
//! The client does all the retransmitting, and a session has one request at a time. Neither end
//! does I/O or reads a clock: times are nanoseconds on any monotonic clock.

mod cipher;
mod client;
mod packet;
mod server;
mod session;
#[cfg(test)]
mod tests;
mod transfer;

pub use client::{ChannelError, Client};
pub use packet::{Buffer, MAX_DATAGRAM, VERSION};
pub use server::{Call, Grant, Server, Ticket};

/// The longest request or reply.
pub const MAX_MESSAGE: usize = 8 << 20;

/// Where a datagram came from, and so where its answer goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    /// The address and port.
    pub addr: core::net::SocketAddrV4,
    /// Whatever else the host needs to answer. A socket needs nothing.
    pub route: u64,
}

const MS: u64 = 1_000_000;
const SECOND: u64 = 1_000 * MS;
