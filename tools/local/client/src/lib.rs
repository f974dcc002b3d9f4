//! Skelf as function calls, for programs on the machine where `skelf serve` runs.
//!
//! A get runs in the calling thread, on the tenant's heap, which is mapped read-only. Everything else
//! passes through a ring in shared memory. Keys, flags and expiry are memcached's, on table 0.
//!
//! ```no_run
//! let mut skelf = skelf_local::Local::connect(&skelf_local::Credential::load("shop.toml")?)?;
//! skelf.set(b"greeting", b"hello")?;
//! let mut value = Vec::new();
//! assert!(skelf.get(b"greeting", &mut value)?.is_some());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod connection;
mod error;
mod fence;
mod process;
mod protocol;

use std::net::SocketAddrV4;
use std::time::Duration;

pub use skelf_client::Credential;
use skelf_client::TenantKey;
use skelf_local_link::handshake::{CACHE, DURABLE};
pub use skelf_table::MAX_VALUE_BYTES;

use connection::Connection;
pub use error::{Error, Result};
use fence::Gate;
pub use fence::has_protection_keys;
use protocol::{Opcode, Reply, Request};

/// The longest key.
pub const MAX_KEY_BYTES: usize = 250;
/// What to tell the user when [`has_protection_keys`] is false.
pub const WITHOUT_PROTECTION_KEYS: &str = "no protection keys here: a stray read in this process can see its \
    tenant's records, and a stray write can garble its own requests. It still cannot write to the store's memory";

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15);
/// A mapped get leaves no trace, so one in this many is repeated to a cache, to keep the record warm.
const HITS_PER_HINT: u32 = 61;

/// What a get found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Item {
    /// The length of the whole value.
    pub len: usize,
    /// The flags that were stored with it.
    pub flags: u32,
    /// Its version, for [`Store::IfVersion`].
    pub version: u64,
}

/// How [`Local::store`] treats what is already there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Store {
    /// Stores in any case.
    Set,
    /// Stores only if the key is absent.
    Add,
    /// Stores only if the key is present.
    Replace,
    /// Adds to the end of the value, and keeps its flags and expiry.
    Append,
    /// Adds to the front of the value, and keeps its flags and expiry.
    Prepend,
    /// Stores only if the record still has this version.
    IfVersion(u64),
}

/// A counter's first value, and its expiry.
pub type Initial = (u64, u32);

/// One thread's connection to one tenant. It connects again after a server restart or a `fork`.
pub struct Local {
    address: SocketAddrV4,
    key: TenantKey,
    timeout: Duration,
    connection: Option<Connection>,
    hits: u32,
}

impl Local {
    /// Connects to the server that the credential names, which must be on this machine.
    pub fn connect(credential: &Credential) -> Result<Local> {
        Local::connect_with_timeout(credential, DEFAULT_TIMEOUT)
    }

    /// As [`Local::connect`], with another limit than 15 s on each wait for the server.
    pub fn connect_with_timeout(credential: &Credential, timeout: Duration) -> Result<Local> {
        let address = skelf_client::resolve(&credential.address)
            .map_err(|error| Error::Unreachable(error.to_string()))?;
        let key = credential.key();
        Ok(Local {
            address,
            key,
            timeout,
            connection: Some(Connection::open(address, &key, timeout)?),
            hits: 0,
        })
    }

    /// Replaces the contents of `value` with the key's value.
    pub fn get(&mut self, key: &[u8], value: &mut Vec<u8>) -> Result<Option<Item>> {
        loop {
            let item = self.get_into(key, value)?;
            let (len, room) = (item.map_or(0, |item| item.len), value.len());
            value.resize(len, 0);
            if len <= room {
                return Ok(item);
            }
        }
    }

    /// Copies as much of the key's value as fits. The rest of `value` is left unspecified.
    pub fn get_into(&mut self, key: &[u8], value: &mut [u8]) -> Result<Option<Item>> {
        check_key(key)?;
        let _gate = Gate::open();
        self.hits = if self.hits == HITS_PER_HINT { 1 } else { self.hits + 1 };
        let is_sampled = self.hits == HITS_PER_HINT;
        let connection = self.connection()?;
        if connection.flags & DURABLE == 0
            && let Ok(found) = connection.heap.get(0, key, process::unix_ms(), value)
        {
            let wants_hint = is_sampled && found.is_some() && connection.flags & CACHE != 0;
            if wants_hint && connection.hint(&Request::new(Opcode::Get, key)).is_err() {
                self.connection = None;
            }
            return Ok(found.map(|found| Item {
                len: found.len,
                flags: found.meta.flags,
                version: found.version,
            }));
        }
        match self.request(&Request::new(Opcode::Get, key)) {
            Ok(reply) => {
                let copied = reply.value.len().min(value.len());
                value[..copied].copy_from_slice(&reply.value[..copied]);
                let flags = reply.extras.try_into().map_or(0, u32::from_be_bytes);
                Ok(Some(Item { len: reply.value.len(), flags, version: reply.cas }))
            }
            Err(Error::NotFound) => Ok(None),
            Err(Error::OutcomeUnknown) => Err(Error::Unreachable("it stopped answering".into())),
            Err(error) => Err(error),
        }
    }

    /// Stores a value with no flags and no expiry, and returns its version.
    pub fn set(&mut self, key: &[u8], value: &[u8]) -> Result<u64> {
        self.store(Store::Set, key, value, 0, 0)
    }

    /// Stores a value, and returns its version. `expiry` is 0 for never, seconds from now up to 30
    /// days, and a Unix time beyond that.
    pub fn store(
        &mut self,
        how: Store,
        key: &[u8],
        value: &[u8],
        flags: u32,
        expiry: u32,
    ) -> Result<u64> {
        check_key(key)?;
        if value.len() > MAX_VALUE_BYTES {
            return Err(Error::TooLarge);
        }
        let extras = [flags.to_be_bytes(), expiry.to_be_bytes()];
        let (opcode, extras, cas) = match how {
            Store::Set => (Opcode::Set, extras.as_flattened(), 0),
            Store::Add => (Opcode::Add, extras.as_flattened(), 0),
            Store::Replace => (Opcode::Replace, extras.as_flattened(), 0),
            Store::Append => (Opcode::Append, &[][..], 0),
            Store::Prepend => (Opcode::Prepend, &[][..], 0),
            // In the protocol 0 matches every version, and no record has that version.
            Store::IfVersion(0) => (Opcode::Set, extras.as_flattened(), u64::MAX),
            Store::IfVersion(version) => (Opcode::Set, extras.as_flattened(), version),
        };
        match self.request(&Request { opcode, extras, key, value, cas }).map(|reply| reply.cas) {
            // The protocol has one answer for joining to nothing, and for making too long a value.
            Err(Error::NotFound) if matches!(how, Store::Append | Store::Prepend) => {
                match self.get_into(key, &mut [])? {
                    Some(old) if old.len + value.len() > MAX_VALUE_BYTES => Err(Error::TooLarge),
                    _ => Err(Error::NotFound),
                }
            }
            stored => stored,
        }
    }

    /// Removes a record, and says whether there was one.
    pub fn delete(&mut self, key: &[u8]) -> Result<bool> {
        check_key(key)?;
        was_found(self.request(&Request::new(Opcode::Delete, key)))
    }

    /// Gives a record a new expiry, and says whether there was one.
    pub fn touch(&mut self, key: &[u8], expiry: u32) -> Result<bool> {
        check_key(key)?;
        was_found(self.request(&Request {
            extras: &expiry.to_be_bytes(),
            ..Request::new(Opcode::Touch, key)
        }))
    }

    /// Adds to a decimal value, wrapping at 64 bits. An absent key takes `initial`, if there is one.
    pub fn increment(&mut self, key: &[u8], delta: u64, initial: Option<Initial>) -> Result<u64> {
        self.count(Opcode::Increment, key, delta, initial)
    }

    /// Subtracts from a decimal value, stopping at 0. An absent key takes `initial`, if there is one.
    pub fn decrement(&mut self, key: &[u8], delta: u64, initial: Option<Initial>) -> Result<u64> {
        self.count(Opcode::Decrement, key, delta, initial)
    }

    /// Removes every record of table 0, after `delay` seconds.
    pub fn flush(&mut self, delay: u32) -> Result<()> {
        self.request(&Request { extras: &delay.to_be_bytes(), ..Request::new(Opcode::Flush, b"") })
            .map(drop)
    }

    fn count(
        &mut self,
        opcode: Opcode,
        key: &[u8],
        delta: u64,
        initial: Option<Initial>,
    ) -> Result<u64> {
        const DO_NOT_CREATE: Initial = (0, u32::MAX);
        check_key(key)?;
        let (first, expiry) = initial.unwrap_or(DO_NOT_CREATE);
        let mut extras = [0; 20];
        extras[..8].copy_from_slice(&delta.to_be_bytes());
        extras[8..16].copy_from_slice(&first.to_be_bytes());
        extras[16..].copy_from_slice(&expiry.to_be_bytes());
        let reply = self.request(&Request { extras: &extras, ..Request::new(opcode, key) })?;
        reply.value.try_into().map(u64::from_be_bytes).map_err(|_| Error::OutcomeUnknown)
    }

    #[inline]
    fn connection(&mut self) -> Result<&mut Connection> {
        if !self.connection.as_ref().is_some_and(Connection::is_usable) {
            self.connection = None;
        }
        match &mut self.connection {
            Some(connection) => Ok(connection),
            none => Ok(none.insert(Connection::open(self.address, &self.key, self.timeout)?)),
        }
    }

    /// A request is sent once. If its connection is lost meanwhile, the next call makes another.
    fn request(&mut self, request: &Request) -> Result<Reply<'_>> {
        let _gate = Gate::open();
        if self.connection()?.exchange(request).is_err() {
            self.connection = None;
        }
        protocol::parse(self.connection.as_ref().ok_or(Error::OutcomeUnknown)?.reply())
    }
}

/// Reads the credential file that `$SKELF_CREDENTIAL` names.
pub fn credential_from_environment() -> Result<Credential> {
    let path = std::env::var_os("SKELF_CREDENTIAL");
    let path = path.ok_or_else(|| {
        Error::Denied("set SKELF_CREDENTIAL to the path of a credential file".into())
    })?;
    Credential::load(path).map_err(|error| Error::Denied(error.to_string()))
}

fn check_key(key: &[u8]) -> Result<()> {
    if (1..=MAX_KEY_BYTES).contains(&key.len()) { Ok(()) } else { Err(Error::BadKey) }
}

fn was_found(reply: Result<Reply>) -> Result<bool> {
    match reply {
        Err(Error::NotFound) => Ok(false),
        other => other.map(|_| true),
    }
}
