//! What the log, the root and snapshots hold.

use alloc::vec::Vec;

use skelf_table::{Change, Changes, Meta, Record};

use crate::blob::Blob;
use crate::codec::{MAX_NUMBER_BYTES, Put, Reader};

const SERVER: u64 = 1;
const TENANT: u64 = 2;
const REMOVAL: u64 = 3;
const COMMIT: u64 = 4;

const PUT: u64 = 1;
const DELETE: u64 = 2;
const CLEAR: u64 = 3;

/// What is known of the server as a whole.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Server {
    /// Its secret key; empty until the first boot has made one.
    pub key: Vec<u8>,
    /// The highest tenant id ever used.
    pub last_id: u64,
    /// No version above this has been given out.
    pub version_ceiling: u64,
}

/// All that is kept of one tenant.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Saved {
    /// The manager's description of it.
    pub description: Vec<u8>,
    /// Its extensions' artifacts, by name. Tenants that use the same name share the blob.
    pub files: Vec<(Vec<u8>, Blob)>,
    /// The heap's version at the snapshot.
    pub version: u64,
    pub snapshot: Blob,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Entry<'a> {
    Server(Server),
    Tenant(u64, Saved),
    Removal(u64),
    Commit(Commit<'a>),
}

/// Takes a tenant's heap from version `previous` to `version`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Commit<'a> {
    pub tenant: u64,
    pub previous: u64,
    pub version: u64,
    pub writes: Vec<Write<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Write<'a> {
    Put(Stored<'a>),
    Delete(u64, &'a [u8]),
    Clear,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Stored<'a> {
    pub table: u64,
    pub meta: Meta,
    pub key: &'a [u8],
    pub value: &'a [u8],
}

impl<'a> Stored<'a> {
    #[inline]
    pub fn of(record: Record<'a>) -> Self {
        Self {
            table: record.table(),
            meta: record.meta(),
            key: record.key(),
            value: record.value(),
        }
    }

    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put(self.table);
        out.put(self.meta.flags.into());
        out.put(self.meta.expires_at_ms);
        out.put_bytes(self.key);
        out.put_bytes(self.value);
    }

    #[inline]
    pub fn decode(reader: &mut Reader<'a>) -> Option<Self> {
        let table = reader.number()?;
        let meta =
            Meta { flags: reader.number()?.try_into().ok()?, expires_at_ms: reader.number()? };
        Some(Self { table, meta, key: reader.bytes()?, value: reader.bytes()? })
    }
}

impl<'a> Write<'a> {
    fn of(change: Change<'a>) -> Self {
        match change {
            Change::Put(record) => Self::Put(Stored::of(record)),
            Change::Delete { table, key } => Self::Delete(table, key),
            Change::Clear => Self::Clear,
        }
    }

    fn encode(&self, out: &mut Vec<u8>) {
        match *self {
            Self::Put(stored) => {
                out.put(PUT);
                stored.encode(out);
            }
            Self::Delete(table, key) => {
                out.put(DELETE);
                out.put(table);
                out.put_bytes(key);
            }
            Self::Clear => out.put(CLEAR),
        }
    }

    fn decode(reader: &mut Reader<'a>) -> Option<Self> {
        match reader.number()? {
            PUT => Stored::decode(reader).map(Self::Put),
            DELETE => Some(Self::Delete(reader.number()?, reader.bytes()?)),
            CLEAR => Some(Self::Clear),
            _ => None,
        }
    }
}

/// At least as many bytes as [`encode_commit`] writes.
pub(crate) fn commit_bytes(changes: Changes<'_>) -> usize {
    let payload = |change| match Write::of(change) {
        Write::Put(stored) => stored.key.len() + stored.value.len(),
        Write::Delete(_, key) => key.len(),
        Write::Clear => 0,
    };
    5 * MAX_NUMBER_BYTES
        + changes.map(|change| 4 * MAX_NUMBER_BYTES + payload(change)).sum::<usize>()
}

pub(crate) fn encode_commit(
    tenant: u64,
    previous: u64,
    version: u64,
    changes: Changes<'_>,
    out: &mut Vec<u8>,
) {
    encode_writes([tenant, previous, version], changes.map(Write::of), out);
}

fn encode_writes<'a>(
    head: [u64; 3],
    writes: impl ExactSizeIterator<Item = Write<'a>>,
    out: &mut Vec<u8>,
) {
    [COMMIT]
        .into_iter()
        .chain(head)
        .chain([writes.len() as u64])
        .for_each(|number| out.put(number));
    writes.for_each(|write| write.encode(out));
}

impl Saved {
    pub fn encode(&self, id: u64, out: &mut Vec<u8>) {
        out.put(TENANT);
        out.put(id);
        out.put_bytes(&self.description);
        out.put(self.files.len() as u64);
        for (name, blob) in &self.files {
            out.put_bytes(name);
            blob.encode(out);
        }
        out.put(self.version);
        self.snapshot.encode(out);
    }

    fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        Some(Self {
            description: reader.bytes()?.into(),
            files: reader.list(|reader| Some((reader.bytes()?.into(), Blob::decode(reader)?)))?,
            version: reader.number()?,
            snapshot: Blob::decode(reader)?,
        })
    }
}

impl<'a> Entry<'a> {
    pub fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Server(server) => {
                out.put(SERVER);
                out.put_bytes(&server.key);
                out.put(server.last_id);
                out.put(server.version_ceiling);
            }
            Self::Tenant(id, saved) => saved.encode(*id, out),
            Self::Removal(id) => [REMOVAL, *id].into_iter().for_each(|number| out.put(number)),
            Self::Commit(commit) => {
                encode_writes(
                    [commit.tenant, commit.previous, commit.version],
                    commit.writes.iter().copied(),
                    out,
                );
            }
        }
    }

    pub fn decode(reader: &mut Reader<'a>) -> Option<Self> {
        Some(match reader.number()? {
            SERVER => Self::Server(Server {
                key: reader.bytes()?.into(),
                last_id: reader.number()?,
                version_ceiling: reader.number()?,
            }),
            TENANT => Self::Tenant(reader.number()?, Saved::decode(reader)?),
            REMOVAL => Self::Removal(reader.number()?),
            COMMIT => Self::Commit(Commit {
                tenant: reader.number()?,
                previous: reader.number()?,
                version: reader.number()?,
                writes: reader.list(Write::decode)?,
            }),
            _ => return None,
        })
    }
}
