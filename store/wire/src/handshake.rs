//! Proving a key: `Hello`, `Challenge`, `Prove`, `Welcome`.
//!
//! No answer here is longer than its request. A refusal is a bodiless `Reply` with the nonce as id.

use core::fmt;

use blake2::digest::{KeyInit, Mac, consts::U16};
use serde::{Deserialize, Serialize};

use crate::codec::fields;

/// What a key may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Read, write and call.
    Data,
    /// That, and change the tenant's extensions.
    Deploy,
}

/// A key's secret. It never prints.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret(pub [u8; 32]);

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Secret(..)")
    }
}

/// Ties a handshake to one address and a short time, so that the server keeps no state for it.
pub type Cookie = [u8; 16];

/// Keyed BLAKE2s with a 16-byte digest, over `pieces` joined.
pub fn keyed_hash(secret: &Secret, pieces: &[&[u8]]) -> [u8; 16] {
    let mut mac = <blake2::Blake2sMac<U16> as KeyInit>::new(&secret.0.into());
    pieces.iter().for_each(|piece| mac.update(piece));
    mac.finalize().into_bytes().into()
}

/// Asks for a cookie.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hello {
    /// Zeros, so that the answer is the shorter message.
    pub padding: [u8; 32],
}
fields!(Hello: padding);

/// The answer to a [`Hello`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Challenge {
    /// Good for this address and nonce, for at least ten seconds.
    pub cookie: Cookie,
}
fields!(Challenge: cookie);

/// Shows that the client holds a key. Repeating it gives the same connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Prove {
    /// The tenant's id.
    pub tenant: u64,
    /// The key's id.
    pub key: u32,
    /// From the [`Challenge`].
    pub cookie: Cookie,
    /// The keyed hash of the fields above.
    pub proof: [u8; 16],
}
fields!(Prove: tenant, key, cookie, proof);

impl Prove {
    /// Answers a challenge.
    pub fn new(tenant: u64, key: u32, secret: &Secret, cookie: Cookie) -> Self {
        let pieces: [&[u8]; 4] =
            [b"skelf data 1", &tenant.to_le_bytes(), &key.to_le_bytes(), &cookie];
        Self { tenant, key, cookie, proof: keyed_hash(secret, &pieces) }
    }

    /// Whether the proof was made with `secret`. One 128-bit comparison, so no prefix leaks.
    pub fn made_with(&self, secret: &Secret) -> bool {
        let expected = Self::new(self.tenant, self.key, secret, self.cookie);
        u128::from_le_bytes(expected.proof) ^ u128::from_le_bytes(self.proof) == 0
    }
}

/// The answer to a good [`Prove`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Welcome {
    /// Goes in every later header.
    pub connection: u64,
    /// The server's Unix time.
    pub now_ms: u64,
    /// The tenant's home worker. Its port is the management port plus one plus this.
    pub home: u16,
    /// How many workers there are. Any of their ports serves any connection.
    pub workers: u16,
    /// [`Limits::arena_bytes`](crate::Limits::arena_bytes), for calls run at the client.
    pub arena_bytes: u32,
    /// [`Limits::watchdog_us`](crate::Limits::watchdog_us), likewise.
    pub watchdog_us: u32,
    /// [`Limits::call_cpu_ms`](crate::Limits::call_cpu_ms), likewise.
    pub call_cpu_ms: u32,
}
fields!(Welcome: connection, now_ms, home, workers, arena_bytes, watchdog_us, call_cpu_ms);
