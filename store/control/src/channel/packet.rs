//! What travels on the management port.
//!
//! ```text
//! datagram = VERSION, Packet (postcard)
//! Packet::ToServer and Packet::ToClient each seal one Frame (postcard)
//! ```

use serde::{Deserialize, Serialize};

/// The first byte of every datagram.
pub const VERSION: u8 = 1;
/// The longest datagram in either direction.
pub const MAX_DATAGRAM: usize = 1472;
/// A hello is padded to this length, which is longer than any answer to it.
pub const HELLO_LEN: usize = 160;
/// The bytes of a message that one frame carries.
pub const CHUNK: usize = 1400;

/// Room for one datagram.
pub type Buffer = [u8; MAX_DATAGRAM];
/// Proof that a client receives what is sent to its address.
pub type Cookie = [u8; 16];

/// `id` is the client's random name for the session. Append only.
#[derive(Debug, Serialize, Deserialize)]
pub enum Packet<'a> {
    Hello { id: u64, cookie: Cookie, noise: &'a [u8] },
    Retry { id: u64, cookie: Cookie },
    Welcome { id: u64, noise: &'a [u8] },
    Finish { id: u64, noise: &'a [u8] },
    ToServer { id: u64, nonce: u64, sealed: &'a [u8] },
    ToClient { id: u64, nonce: u64, sealed: &'a [u8] },
    Gone { id: u64 },
}

/// `seq` counts the session's requests from 1. Append only.
#[derive(Debug, Serialize, Deserialize)]
pub enum Frame<'a> {
    /// Asks whether the session still exists.
    Ping {
        seq: u32,
    },
    /// A chunk of a request from the client, or of a reply from the server.
    Part {
        seq: u32,
        total: u32,
        index: u32,
        bytes: &'a [u8],
    },
    /// Asks for a chunk of the reply.
    Pull {
        seq: u32,
        index: u32,
    },
    Close,
    /// Answers a ping, or with `seq` 0 a handshake.
    Pong {
        seq: u32,
    },
    Ack {
        seq: u32,
        index: u32,
    },
    /// The whole request has arrived and has no reply yet.
    Working {
        seq: u32,
    },
    /// There is no room for the request just now.
    Busy {
        seq: u32,
    },
    TooLarge {
        seq: u32,
        max: u32,
    },
    /// The key is unknown or revoked.
    Refused,
}

impl<'a> Packet<'a> {
    pub fn parse(datagram: &'a [u8]) -> Option<Self> {
        let (&VERSION, body) = datagram.split_first()? else { return None };
        (datagram.len() <= MAX_DATAGRAM).then(|| postcard::from_bytes(body).ok())?
    }

    pub fn emit<'b>(&self, out: &'b mut Buffer) -> &'b [u8] {
        out[0] = VERSION;
        let body = postcard::to_slice(self, &mut out[1..]).expect("a chunk fits a datagram");
        let mut len = 1 + body.len();
        if matches!(self, Self::Hello { .. }) {
            out[len..HELLO_LEN].fill(0);
            len = HELLO_LEN;
        }
        &out[..len]
    }
}
