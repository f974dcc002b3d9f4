//! Requests and responses: a version byte, then postcard.
//!
//! Postcard numbers variants by position and has no optional fields. So variants are only ever
//! appended, and a type changes shape only with a new [`FORMAT`].

#![allow(missing_docs, reason = "a variant's comment covers its fields")]

use alloc::string::String;
use alloc::vec::Vec;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use skelf_wire::stats::{LogLine, StoreStats, TenantStats};
use skelf_wire::{ErrorCode, Role, Secret};

use crate::{BuilderKey, Claim, Digest, PublicKey, Setting, Settings};

const FORMAT: u8 = 1;

/// Each comment ends with the least key that may send it, and its [`Response`] on success. A
/// tenant's key reaches only the tenant that it belongs to. `tenant` is always a name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    /// Describes the server. Data; `Info`.
    Info,
    /// Makes a tenant with the configured limits, then `settings`. It has no key yet. Operator; `Tenant`.
    AddTenant { name: String, settings: Vec<Setting> },
    /// Lists tenants by name. Data, which sees only its own; `Tenants`.
    ListTenants,
    /// Makes all the changes or none. After `Frozen(true)` no write commits. Operator; `Tenant`.
    SetTenant { tenant: String, settings: Vec<Setting> },
    /// Removes a tenant and all that it holds. Operator; `Done`.
    RemoveTenant { tenant: String },
    /// Makes a key. Its secret is shown only this once. Operator; `Key`.
    AddKey { tenant: String, role: Role },
    /// Lists a tenant's keys. Deploy; `Keys`.
    ListKeys { tenant: String },
    /// Revokes a key and ends its connections. Operator; `Done`.
    RevokeKey { tenant: String, key: u32 },
    /// Installs a signed artifact as the next version of `name`. Deploy; `Extension`.
    Push { tenant: String, name: String, artifact: Vec<u8> },
    /// Lists extensions by name. Data; `Extensions`.
    ListExtensions { tenant: String },
    /// Removes an extension, both versions. Deploy; `Done`.
    RemoveExtension { tenant: String, name: String },
    /// Swaps the current version and the one before. Deploy; `Extension`.
    Rollback { tenant: String, name: String },
    /// Gives the signed artifact of the current version, or the one before. Data; `Artifact`.
    Fetch { tenant: String, name: String, previous: bool },
    /// Counters of one tenant, or of all that the key can see. Data; `Stats`.
    Stats { tenant: Option<String> },
    /// Log lines whose sequence number is above `after`. Deploy; `Logs`.
    Logs { tenant: String, after: u64 },
    /// Saves the records, and answers once they are on disk. Operator; `Done`.
    Snapshot,
    /// Refuses writes, saves and stops. If saving fails, serving resumes. Operator; `Done`.
    Shutdown,
    /// Asks whose key a client has proved to another service, such as the builder. Operator; `Caller`.
    Vouch { claim: Claim, public: PublicKey },
}

/// The answer to a [`Request`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Response {
    Done,
    /// `message` is a whole sentence for a person, with tenants' text escaped.
    Error {
        code: ErrorCode,
        message: String,
    },
    Info(ServerInfo),
    Tenant(TenantInfo),
    Tenants(Vec<TenantInfo>),
    Key {
        tenant_id: u64,
        key: KeyInfo,
        secret: Secret,
    },
    Keys(Vec<KeyInfo>),
    Extension(ExtensionInfo),
    Extensions(Vec<ExtensionInfo>),
    Artifact(Vec<u8>),
    Stats(Stats),
    Logs(Vec<LogLine>),
    /// The tenant's name and the key's role, or `None` for an operator.
    Caller(Option<(String, Role)>),
}

/// What a client needs to know of a server.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServerInfo {
    /// The release of Skelf.
    pub version: String,
    /// Worker `i` listens on `port + 1 + i`.
    pub workers: u16,
    /// The management port.
    pub port: u16,
    /// The memcached listener that asks for a login.
    pub memcached_port: Option<u16>,
    /// The HTTP listener.
    pub metrics_port: Option<u16>,
    /// The builders whose signatures it accepts.
    pub builders: Vec<BuilderKey>,
    /// Whether it has a disk to save to.
    pub persistent: bool,
}

/// One tenant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TenantInfo {
    pub id: u64,
    pub name: String,
    pub settings: Settings,
    pub records: u64,
    /// Memory counted against its limit.
    pub memory_bytes: u64,
}

/// One of a tenant's keys, without its secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyInfo {
    pub id: u32,
    pub role: Role,
}

/// One installed extension.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExtensionInfo {
    pub name: String,
    pub current: VersionInfo,
    /// What a rollback returns to.
    pub previous: Option<VersionInfo>,
}

/// One pushed artifact.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VersionInfo {
    pub version: u64,
    pub digest: Digest,
    /// The artifact's length.
    pub bytes: u64,
    pub functions: Vec<String>,
}

/// The counters that a key may see.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stats {
    /// Only an operator sees these.
    pub store: Option<StoreStats>,
    pub tenants: Vec<TenantStats>,
}

/// The bytes are not a message of this release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the management message is damaged, or comes from another release of Skelf")]
pub struct DecodeError;

fn encode(message: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(&(FORMAT, message)).expect("every list has a known length")
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    match bytes.split_first().map(|(&format, body)| (format, postcard::take_from_bytes(body))) {
        Some((FORMAT, Ok((message, [])))) => Ok(message),
        _ => Err(DecodeError),
    }
}

impl Request {
    /// The bytes to give the channel.
    pub fn encode(&self) -> Vec<u8> {
        encode(self)
    }

    /// Reads what [`encode`](Self::encode) wrote.
    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        decode(bytes)
    }

    /// Whether it changes nothing, and so may be sent again after a lost session.
    pub fn is_repeatable(&self) -> bool {
        matches!(
            self,
            Self::Info
                | Self::ListTenants
                | Self::ListKeys { .. }
                | Self::ListExtensions { .. }
                | Self::Fetch { .. }
                | Self::Stats { .. }
                | Self::Logs { .. }
                | Self::Vouch { .. }
        )
    }
}

impl Response {
    /// The bytes to give the channel.
    pub fn encode(&self) -> Vec<u8> {
        encode(self)
    }

    /// Reads what [`encode`](Self::encode) wrote.
    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        decode(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variants_keep_their_numbers() {
        assert_eq!(Request::RevokeKey { tenant: "a".into(), key: 3 }.encode(), [1, 7, 1, b'a', 3]);
        assert_eq!(Request::Shutdown.encode(), [1, 16]);
        assert_eq!(Response::Caller(None).encode(), [1, 12, 0]);
        assert_eq!(Request::decode(&[2, 16]), Err(DecodeError));
        assert_eq!(Request::decode(&[1, 16, 0]), Err(DecodeError));
    }

    #[test]
    fn whatever_decodes_encodes_again() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..50_000 {
            let mut bytes = alloc::vec![FORMAT, rng.u8(..20)];
            bytes.extend((0..rng.u8(..12)).map(|_| rng.u8(..) >> rng.u8(..8)));
            crate::fuzz::messages(&bytes);
        }
    }
}
