//! Request bodies.

use crate::codec::fields;
use crate::{Codec, Kind, List, Malformed, Reader, Rest, Sink};

/// Names a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key<'a> {
    /// The table.
    pub table: u64,
    /// The key.
    pub key: &'a [u8],
}
fields!(Key<'a>: table, key);

/// When a record expires.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ttl {
    /// It does not.
    #[default]
    Never,
    /// This many milliseconds after the write.
    AfterMs(u64),
    /// At this Unix time.
    AtMs(u64),
}

impl Ttl {
    /// The Unix time of expiry for a write made at `now_ms`; 0 for never.
    pub fn expires_at_ms(self, now_ms: u64) -> u64 {
        match self {
            Self::Never => 0,
            Self::AfterMs(span) => now_ms.saturating_add(span).max(1),
            Self::AtMs(time) => time.max(1),
        }
    }
}

impl Codec<'_> for Ttl {
    #[inline]
    fn encode(&self, sink: &mut impl Sink) {
        match *self {
            Self::Never => 0u8.encode(sink),
            Self::AfterMs(ms) | Self::AtMs(ms) => {
                (1 + u8::from(matches!(self, Self::AtMs(_)))).encode(sink);
                ms.encode(sink);
            }
        }
    }

    #[inline]
    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        match reader.field::<u8>()? {
            0 => Ok(Self::Never),
            1 => reader.field().map(Self::AfterMs),
            2 => reader.field().map(Self::AtMs),
            _ => Err(Malformed("unknown form of expiry")),
        }
    }
}

/// A record's new content.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Change<'a> {
    /// Opaque to the store.
    pub flags: u32,
    /// When it expires.
    pub ttl: Ttl,
    /// The value.
    pub value: &'a [u8],
}
fields!(Change<'a>: flags, ttl, value);

/// Compare-and-set: the version that the record must have, with 0 for "must be absent".
pub type Condition = Option<u64>;

/// Stores one record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Put<'a> {
    /// Where.
    pub key: Key<'a>,
    /// If this does not hold, the put fails with a conflict.
    pub condition: Condition,
    /// What.
    pub change: Change<'a>,
}
fields!(Put<'a>: key, condition, change);

/// One write of a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Write<'a> {
    /// Where.
    pub key: Key<'a>,
    /// What; none deletes.
    pub change: Option<Change<'a>>,
}
fields!(Write<'a>: key, change);

/// One read of a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Read<'a> {
    /// Where.
    pub key: Key<'a>,
    /// The version seen, or 0 if the key was absent.
    pub version: u64,
}
fields!(Read<'a>: key, version);

/// Asks for one page of a tenant's records, in no particular order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scan<'a> {
    /// One table, or none for all.
    pub table: Option<u64>,
    /// Only keys that start with this.
    pub prefix: &'a [u8],
    /// 0 to start, then [`Page::next`](crate::Page::next).
    pub cursor: u64,
    /// 1 to get the values too; with 0 they come back empty.
    pub values: u8,
}
fields!(Scan<'a>: table, prefix, cursor, values);

/// Invokes an extension's function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call<'a> {
    /// `EXTENSION.FUNCTION`.
    pub name: &'a [u8],
    /// The arguments.
    pub args: Rest<'a>,
}
fields!(Call<'a>: name, args);

/// Validates and applies a transaction that ran at the client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Commit<'a> {
    /// The `EXTENSION.FUNCTION` that ran, or empty for a transaction of the client's own.
    pub name: &'a [u8],
    /// The extension's version. If it has been replaced, the commit fails as outdated.
    pub version: u64,
    /// What it read. If any has changed, the commit fails with a conflict.
    pub reads: List<'a, Read<'a>>,
    /// What it wrote. The last write to a key wins.
    pub writes: List<'a, Write<'a>>,
    /// Its `db.log` lines, which are kept unless the commit conflicts.
    pub log: List<'a, &'a [u8]>,
}
fields!(Commit<'a>: name, version, reads, writes, log);

macro_rules! requests {
    ($($name:ident($body:ty), $text:literal;)+) => {
        /// An operation, with what its successful reply holds.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Request<'a> {
            $(#[doc = $text] $name($body),)+
        }

        impl<'a> Request<'a> {
            /// Parses the body of a message of `kind`.
            #[inline]
            pub fn parse(kind: Kind, body: &'a [u8]) -> Result<Self, Malformed> {
                match kind {
                    $(Kind::$name => Codec::parse(body).map(Self::$name),)+
                    _ => Err(Malformed("it is not a request")),
                }
            }

            /// The kind of message that carries it.
            #[inline]
            pub fn kind(&self) -> Kind {
                match self {
                    $(Self::$name(_) => Kind::$name,)+
                }
            }

            /// Appends the message's body.
            #[inline]
            pub fn encode(&self, sink: &mut impl Sink) {
                match self {
                    $(Self::$name(body) => body.encode(sink),)+
                }
            }
        }
    };
}

requests! {
    Get(Key<'a>), "Reply: an `Option` of [`Record`](crate::Record).";
    Put(Put<'a>), "Reply: the new version, a `u64`.";
    Delete(Key<'a>), "Reply: a `u8`, 1 if the record existed.";
    MultiGet(List<'a, Key<'a>>), "Reads at one point in time. Reply: [`Found`](crate::Found).";
    MultiPut(List<'a, Write<'a>>), "Writes all or nothing. Reply: the new version, a `u64`.";
    Scan(Scan<'a>), "Reply: a [`Page`](crate::Page).";
    Call(Call<'a>), "Reply: the function's bytes, or in a dry run a [`Trace`](crate::Trace).";
    Commit(Commit<'a>), "Reply: the server's Unix time in milliseconds, a `u64`.";
    Fetch(&'a [u8]), "Names an extension. Reply: [`Fetched`](crate::Fetched).";
}
