//! Settings of a client, and of one operation.

use std::str::FromStr;
use std::time::Duration;

use skelf_wire::Ttl;

/// Settings of a client.
#[derive(Clone, Debug)]
pub struct Config {
    /// How long an operation may take, unless its [`Options`] say otherwise.
    pub timeout: Duration,
    /// How long `connect` waits for the server.
    pub connect_timeout: Duration,
    /// Ed25519 keys of the builders whose artifacts may run in this process. With none, a client
    /// whose credential pins the server's key asks the server which builders it trusts.
    pub trusted_builders: Vec<[u8; 32]>,
    /// Send to the tenant's home worker. When off, requests go to every worker in turn.
    pub locality: bool,
    /// The most operations in one datagram.
    pub batch: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            // Longer than a server's default limit on a call, so that its error comes first.
            timeout: Duration::from_secs(15),
            connect_timeout: Duration::from_secs(5),
            trusted_builders: Vec::new(),
            locality: true,
            batch: usize::MAX,
        }
    }
}

/// Where a call runs. Its result is the same in each place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum At {
    /// At the server while it keeps up, and partly at the client when that is faster.
    #[default]
    Auto,
    /// At the server, which may not hand it back.
    Server,
    /// In this process, unless it keeps conflicting with other writers.
    Client,
}

impl FromStr for At {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "auto" => Ok(Self::Auto),
            "server" => Ok(Self::Server),
            "client" => Ok(Self::Client),
            _ => Err("expected auto, server or client"),
        }
    }
}

/// Settings of one operation.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Replaces [`Config::timeout`].
    pub timeout: Option<Duration>,
    /// Take effect after every earlier ordered operation of this connection.
    pub ordered: bool,
    /// For a call: where it runs.
    pub at: At,
    /// For a call: run it at the server, commit nothing, and answer with a [`Trace`](crate::Trace).
    pub dry_run: bool,
}

impl From<At> for Options {
    fn from(at: At) -> Self {
        Self { at, ..Self::default() }
    }
}

/// What is stored beside a value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Meta {
    /// Opaque to the store.
    pub flags: u32,
    /// When the record expires.
    pub expiry: Ttl,
}

/// A duration in nanoseconds, capped so that adding it to a time cannot overflow.
#[inline]
pub(crate) fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().min(1 << 62) as u64
}
