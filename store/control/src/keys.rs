//! Keys, fingerprints and entropy. Each key's text form is 64 hexadecimal digits.

use alloc::string::String;
use core::fmt;
use core::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use snow::params::{DHChoice, HashChoice};
use snow::resolvers::{CryptoResolver, DefaultResolver};

/// The text is not a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected 64 hexadecimal digits")]
pub struct ParseKeyError;

fn parse(text: &str) -> Result<[u8; 32], ParseKeyError> {
    let mut bytes = [0; 32];
    hex::decode_to_slice(text.trim(), &mut bytes).map_err(|_| ParseKeyError)?;
    Ok(bytes)
}

/// Text for people's files, and bytes for postcard.
macro_rules! public_value {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub [u8; 32]);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl FromStr for $name {
            type Err = ParseKeyError;
            fn from_str(text: &str) -> Result<Self, ParseKeyError> {
                parse(text).map(Self)
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                if to.is_human_readable() { to.collect_str(self) } else { self.0.serialize(to) }
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                if from.is_human_readable() {
                    String::deserialize(from)?.parse().map_err(de::Error::custom)
                } else {
                    Deserialize::deserialize(from).map(Self)
                }
            }
        }
    };
}

public_value! {
    /// The X25519 public key of an operator, a server or a tenant's key.
    PublicKey
}
public_value! {
    /// The hash of a server's public key, which clients pin.
    Fingerprint
}
public_value! {
    /// The Ed25519 public key of a builder.
    BuilderKey
}
public_value! {
    /// The hash that names an artifact.
    Digest
}

impl PublicKey {
    /// What a server with this key prints.
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint(derive(&self.0, b"skelf fingerprint"))
    }
}

/// The X25519 private key of an operator or a server.
#[derive(Clone)]
pub struct SecretKey([u8; 32]);

impl SecretKey {
    /// Any 32 random bytes are a key.
    pub fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }

    /// The management key that goes with a tenant's secret.
    pub fn of_tenant(secret: &[u8; 32]) -> Self {
        Self(derive(secret, b"skelf management key"))
    }

    /// The key, for saving.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }

    /// The key as text, which `parse` reads.
    pub fn to_text(&self) -> String {
        alloc::format!("{}", Digest(self.0))
    }

    /// The public half.
    pub fn public(&self) -> PublicKey {
        let mut dh = DefaultResolver.resolve_dh(&DHChoice::Curve25519).expect("compiled in");
        dh.set(&self.0);
        PublicKey(dh.pubkey().try_into().expect("an X25519 key has 32 bytes"))
    }
}

impl FromStr for SecretKey {
    type Err = ParseKeyError;
    fn from_str(text: &str) -> Result<Self, ParseKeyError> {
        parse(text).map(Self)
    }
}

impl fmt::Debug for SecretKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("SecretKey(..)")
    }
}

/// Who a client is, with the secret that proves it.
#[derive(Clone)]
pub enum Identity {
    /// Holds a key whose public half is in the server's configuration.
    Operator(SecretKey),
    /// Holds one of a tenant's keys.
    Tenant {
        /// The tenant's id.
        tenant: u64,
        /// The key's id.
        key: u32,
        /// The key's secret.
        secret: [u8; 32],
    },
}

/// Who a client says it is. Append only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Claim {
    /// An operator.
    Operator,
    /// The holder of one of a tenant's keys.
    Tenant {
        /// The tenant's id.
        tenant: u64,
        /// The key's id.
        key: u32,
    },
}

impl Identity {
    /// The key that the handshake proves.
    pub fn key(&self) -> SecretKey {
        match self {
            Self::Operator(key) => key.clone(),
            Self::Tenant { secret, .. } => SecretKey::of_tenant(secret),
        }
    }

    /// All but the secret.
    pub fn claim(&self) -> Claim {
        match *self {
            Self::Operator(_) => Claim::Operator,
            Self::Tenant { tenant, key, .. } => Claim::Tenant { tenant, key },
        }
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.claim().fmt(f)
    }
}

/// The first `N` bytes, at most 32, of HMAC-BLAKE2s.
pub(crate) fn derive<const N: usize>(key: &[u8; 32], label: &[u8]) -> [u8; N] {
    const { assert!(N <= 32) };
    let mut mac = [0; 64];
    let mut hash = DefaultResolver.resolve_hash(&HashChoice::Blake2s).expect("compiled in");
    hash.hmac(key, label, &mut mac);
    core::array::from_fn(|i| mac[i])
}

/// Stretches a host's seed into secrets. Each draw replaces the state, so the state never gives
/// away an earlier draw.
pub struct Entropy([u8; 32]);

impl Entropy {
    /// `seed` must be real entropy, used for nothing else.
    pub fn new(seed: [u8; 32]) -> Self {
        Self(seed)
    }

    /// Up to 32 random bytes.
    pub fn bytes<const N: usize>(&mut self) -> [u8; N] {
        let bytes = derive(&self.0, b"output");
        self.0 = derive(&self.0, b"state");
        bytes
    }
}

impl snow::types::Random for Entropy {
    fn try_fill_bytes(&mut self, dest: &mut [u8]) -> Result<(), snow::Error> {
        for chunk in dest.chunks_mut(32) {
            chunk.copy_from_slice(&self.bytes::<32>()[..chunk.len()]);
        }
        Ok(())
    }
}
