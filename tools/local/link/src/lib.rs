//! What a local client and the Linux server share.
//!
//! They meet on a Unix socket, where each proves the tenant's key to the other ([`handshake`]). The
//! server then passes three memory files: the tenant's heap and its own [`Pulse`], both sealed against
//! writing, and the client's own [`Link`]. After that the socket carries only wake-ups.

pub mod handshake;
mod memory;
mod pulse;
mod ring;

pub use memory::{Mapping, MemoryFile};
pub use pulse::{Pulse, PulseView};
pub use ring::{Broken, Link, Side};
