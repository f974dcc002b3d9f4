//! Reply bodies.

use crate::codec::fields;
use crate::{Key, List, Read, Rest, Write};

/// A stored record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    /// Never 0, and rises with every write to the key.
    pub version: u64,
    /// The Unix time of expiry, or 0 for never.
    pub expires_at_ms: u64,
    /// As they were stored.
    pub flags: u32,
    /// The value.
    pub value: &'a [u8],
}
fields!(Record<'a>: version, expires_at_ms, flags, value);

/// The reply to a multiget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Found<'a> {
    /// The server's Unix time.
    pub now_ms: u64,
    /// One for each key, in order.
    pub records: List<'a, Option<Record<'a>>>,
}
fields!(Found<'a>: now_ms, records);

/// One record of a [`Page`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scanned<'a> {
    /// Its name.
    pub key: Key<'a>,
    /// Its content.
    pub record: Record<'a>,
}
fields!(Scanned<'a>: key, record);

/// The reply to a scan. A page may be empty before the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Page<'a> {
    /// The next page's cursor, or none at the end.
    pub next: Option<u64>,
    /// The records.
    pub records: List<'a, Scanned<'a>>,
}
fields!(Page<'a>: next, records);

/// One read of a call that was handed back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shipped<'a> {
    /// What was asked for.
    pub key: Key<'a>,
    /// What was found.
    pub record: Option<Record<'a>>,
}
fields!(Shipped<'a>: key, record);

/// A call handed back. The client runs it from the start and commits as the next attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pushback<'a> {
    /// The version of the extension that was running.
    pub version: u64,
    /// The attempt's Unix time.
    pub now_ms: u64,
    /// The reads so far, or as many as fit one burst of parts.
    pub records: List<'a, Shipped<'a>>,
}
fields!(Pushback<'a>: version, now_ms, records);

/// The reply to a fetch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fetched<'a> {
    /// The extension's version, which rises with each push or rollback.
    pub version: u64,
    /// The signed artifact.
    pub artifact: Rest<'a>,
}
fields!(Fetched<'a>: version, artifact);

/// The reply to a dry run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trace<'a> {
    /// What the call read.
    pub reads: List<'a, Read<'a>>,
    /// What it would have written.
    pub writes: List<'a, Write<'a>>,
    /// The [`Status`](crate::Status) that it would have had.
    pub status: u8,
    /// Its reply, or its error's detail.
    pub reply: Rest<'a>,
}
fields!(Trace<'a>: reads, writes, status, reply);
