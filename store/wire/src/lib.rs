//! The data port's wire format, and the plain types that servers and clients both name.
//!
//! `docs/wire.md` describes the protocol. Parsing borrows from the packet and never allocates.

#![no_std]

extern crate alloc;

mod codec;
mod error;
mod frame;
#[doc(hidden)]
pub mod fuzz;
mod handshake;
mod limits;
mod parts;
mod reply;
mod request;
pub mod stats;
pub mod stream;
#[cfg(test)]
mod tests;

pub use codec::{Codec, Items, List, Malformed, Reader, Rest, Sink, SliceSink};
pub use error::ErrorCode;
pub use frame::{Frame, Frames, Header, Kind, Status, flags};
pub use handshake::{Challenge, Cookie, Hello, Prove, Role, Secret, Welcome, keyed_hash};
pub use limits::Limits;
pub use parts::{Assembly, Missing, Part, part_count};
pub use reply::{Fetched, Found, Page, Pushback, Record, Scanned, Shipped, Trace};
pub use request::{Call, Change, Commit, Condition, Key, Put, Read, Request, Scan, Ttl, Write};

/// The first byte of every frame.
pub const VERSION: u8 = 1;
/// The largest UDP payload: a 1,500-byte MTU less the IPv4 and UDP headers.
pub const MAX_DATAGRAM_BYTES: usize = 1472;
/// The size of a frame's header.
pub const HEADER_BYTES: usize = 24;
/// The largest body that travels in one frame. Longer ones travel as [`Part`]s.
pub const MAX_BODY_BYTES: usize = MAX_DATAGRAM_BYTES - HEADER_BYTES;
/// The payload of every [`Part`] but a message's last.
pub const PART_BYTES: usize = MAX_BODY_BYTES - 8;
/// How many parts of a reply the server sends before it is asked for more.
pub const BURST_PARTS: usize = 8;
/// The largest request or reply body.
pub const MAX_MESSAGE_BYTES: usize = (2 << 20) + (64 << 10);
/// The longest key.
pub const MAX_KEY_BYTES: usize = 1024;
/// The largest value, and the largest reply of a call.
pub const MAX_VALUE_BYTES: usize = 1 << 20;
/// The most entries in any list: the keys of a multiget, the reads or writes of a transaction.
pub const MAX_LIST_ITEMS: usize = 16_384;
/// The most records that one call may allocate, set or delete.
pub const MAX_CALL_WRITES: usize = 4096;
/// The most bytes of keys and values that one call may write.
pub const MAX_CALL_WRITE_BYTES: usize = 2 << 20;
/// The most bytes of keys that one call may read. It may make [`MAX_LIST_ITEMS`] reads.
pub const MAX_CALL_READ_BYTES: usize = 1 << 20;
/// How many consecutive request ids a connection may have unsettled.
pub const WINDOW: usize = 1024;
/// The server closes a connection that has been silent this long.
pub const IDLE_TIMEOUT_MS: u64 = 120_000;
