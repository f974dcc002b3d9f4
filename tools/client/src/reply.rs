//! Successful replies, in place and owned.

use skelf_wire::{self as wire, Codec, Kind, Status, Ttl};

use crate::{Error, Result};

/// A successful reply, in the buffer where it arrived.
#[derive(Clone, Copy, Debug)]
pub struct ReplyView<'a> {
    /// The kind of the request.
    pub kind: Kind,
    /// Whether the request was a dry run.
    pub dry_run: bool,
    /// What [`wire::Request`] says that this kind is answered with.
    pub body: &'a [u8],
}

/// A stored record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// The value.
    pub value: Vec<u8>,
    /// Never 0, and rises with every write to the key.
    pub version: u64,
    /// As they were stored.
    pub flags: u32,
    /// The Unix time of expiry, or 0 for never.
    pub expires_at_ms: u64,
}

impl From<wire::Record<'_>> for Record {
    fn from(record: wire::Record<'_>) -> Self {
        let wire::Record { version, expires_at_ms, flags, value } = record;
        Self { value: value.to_vec(), version, flags, expires_at_ms }
    }
}

/// The name of a record.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    /// The table.
    pub table: u64,
    /// The key.
    pub key: Vec<u8>,
}

impl From<wire::Key<'_>> for Key {
    fn from(key: wire::Key<'_>) -> Self {
        Self { table: key.table, key: key.key.to_vec() }
    }
}

/// One page of a scan, in no particular order. A page may be empty before the end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Page {
    /// The records.
    pub entries: Vec<(Key, Record)>,
    /// The next page's cursor, or none at the end.
    pub next: Option<u64>,
}

/// What a call wrote to one key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Written {
    /// The value.
    pub value: Vec<u8>,
    /// When it expires.
    pub expiry: Ttl,
}

/// What a dry run would have done.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trace {
    /// Each key read, with its version, or 0 if it was absent.
    pub reads: Vec<(Key, u64)>,
    /// Each key written, with its content, or none for a delete.
    pub writes: Vec<(Key, Option<Written>)>,
    /// What the caller would have got.
    pub result: Result<Vec<u8>>,
}

/// A successful reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    /// To a get.
    Record(Option<Record>),
    /// To a put or a multiput: the new version.
    Version(u64),
    /// To a delete: whether the record existed.
    Deleted(bool),
    /// To a multiget.
    Records(Vec<Option<Record>>),
    /// To a scan.
    Page(Page),
    /// To a call: the function's bytes. To a fetch: the artifact.
    Bytes(Vec<u8>),
    /// To a dry run.
    Trace(Trace),
    /// To a commit.
    Committed,
}

impl ReplyView<'_> {
    /// Parses and copies the reply.
    pub fn decode(self) -> Result<Reply> {
        let body = self.body;
        Ok(match self.kind {
            Kind::Get => Reply::Record(Option::<wire::Record>::parse(body)?.map(Record::from)),
            Kind::Put | Kind::MultiPut => Reply::Version(u64::parse(body)?),
            Kind::Delete => Reply::Deleted(u8::parse(body)? != 0),
            Kind::MultiGet => {
                let records = wire::Found::parse(body)?.records.iter();
                Reply::Records(records.map(|record| record.map(Record::from)).collect())
            }
            Kind::Scan => {
                let wire::Page { next, records } = Codec::parse(body)?;
                let entries = records.iter().map(|found| (found.key.into(), found.record.into()));
                Reply::Page(Page { entries: entries.collect(), next })
            }
            Kind::Commit => Reply::Committed,
            Kind::Fetch => Reply::Bytes(wire::Fetched::parse(body)?.artifact.0.to_vec()),
            _ if self.dry_run => Reply::Trace(wire::Trace::parse(body)?.into()),
            _ => Reply::Bytes(body.to_vec()),
        })
    }
}

impl From<wire::Trace<'_>> for Trace {
    fn from(trace: wire::Trace<'_>) -> Self {
        let content =
            |change: wire::Change<'_>| Written { value: change.value.to_vec(), expiry: change.ttl };
        Self {
            reads: trace.reads.iter().map(|read| (read.key.into(), read.version)).collect(),
            writes: trace.writes.iter().map(|w| (w.key.into(), w.change.map(content))).collect(),
            result: match Status::from(trace.status) {
                Status::Error(code) => Err(Error::from_reply(code, trace.reply.0)),
                _ => Ok(trace.reply.0.to_vec()),
            },
        }
    }
}

macro_rules! accessors {
    ($($method:ident: $variant:ident($content:ty);)+) => {
        impl Reply {$(
            #[doc = concat!("The content of [`Reply::", stringify!($variant), "`]; any other is an error.")]
            pub fn $method(self) -> Result<$content> {
                match self {
                    Self::$variant(content) => Ok(content),
                    _ => Err(Error::new(wire::ErrorCode::Other, "the reply is of another kind")),
                }
            }
        )+}
    };
}

accessors! {
    into_record: Record(Option<Record>);
    into_version: Version(u64);
    into_deleted: Deleted(bool);
    into_records: Records(Vec<Option<Record>>);
    into_page: Page(Page);
    into_bytes: Bytes(Vec<u8>);
    into_trace: Trace(Trace);
}
