//! What the three protocols have in common: parsers make a [`Command`], execution turns its
//! [`Op`] into an [`Outcome`], and encoders write that in the command's [`Style`].

use skelf_wire::ErrorCode;

/// memcached's bound, which is tighter than the store's.
pub const MAX_KEY_BYTES: usize = 250;

/// An expiry as clients give it: 0 for never, seconds from now up to 30 days, a Unix time above
/// that, and at once below 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ttl(pub i64);

impl Ttl {
    const MAX_RELATIVE_S: i64 = 30 * 24 * 3600;

    pub fn expires_at_ms(self, now_ms: u64) -> u64 {
        match self.0 {
            0 => 0,
            ..0 => 1,
            1..=Self::MAX_RELATIVE_S => now_ms + self.0 as u64 * 1000,
            _ => (self.0 as u64).saturating_mul(1000),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Command<'a> {
    /// As it was sent; empty if `op` has none.
    pub key: &'a [u8],
    pub op: Op<'a>,
    pub style: Style<'a>,
}

impl Command<'_> {
    pub fn has_base64_key(&self) -> bool {
        matches!(self.style, Style::Meta { base64: true, .. })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op<'a> {
    /// A read that never writes.
    Get,
    Fetch(Fetch),
    Store(Store<'a>),
    /// A store whose value is being skipped.
    TooLarge(Mode),
    Delete(Delete),
    Count(Count),
    Flush(Ttl),
    Stats(&'a [u8]),
    /// SASL, with the mechanism as the key.
    Login(&'a [u8]),
    Mechanisms,
    /// The parser knows the outcome already.
    Answer(Answer),
}

/// A read that may write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fetch {
    pub touch: Option<Ttl>,
    /// On a miss, store an empty value and win the right to fill it.
    pub vivify: Option<Ttl>,
    /// Win the right to refill a record that expires before this.
    pub recache: Option<Ttl>,
    /// Win the right to refill a stale record.
    pub claims: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Set,
    Add,
    Replace,
    Append,
    Prepend,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Store<'a> {
    pub mode: Mode,
    pub value: &'a [u8],
    pub flags: u32,
    pub ttl: Ttl,
    pub cas: Option<u64>,
    /// An older `cas` is accepted, and marks the record stale.
    pub invalidate: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Delete {
    pub cas: Option<u64>,
    /// Keep the record, marked stale.
    pub invalidate: bool,
    pub touch: Option<Ttl>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    pub delta: u64,
    pub down: bool,
    /// What to store on a miss.
    pub create: Option<(u64, Ttl)>,
    pub touch: Option<Ttl>,
    pub cas: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Ok,
    Noop,
    Version,
    Quit,
    UnknownCommand,
    ClientError(&'static str),
    /// The stream cannot be followed any further.
    Invalid,
}

/// All that the encoder needs to know of the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style<'a> {
    Text {
        noreply: bool,
    },
    /// One key of `get`, `gets`, `gat` or `gats`.
    Value {
        with_cas: bool,
        last: bool,
    },
    /// `letter` is the command's second, and `flags` the rest of its line.
    Meta {
        letter: u8,
        flags: &'a [u8],
        quiet: bool,
        base64: bool,
    },
    Binary {
        opcode: u8,
        opaque: [u8; 4],
        quiet: bool,
    },
}

/// A record, as found or as just written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Item<'a> {
    pub value: &'a [u8],
    pub flags: u32,
    pub cas: u64,
    pub expires_at_ms: u64,
    /// The expiry before this command touched it.
    pub expired_at_ms: u64,
    /// [`STALE`] and [`CLAIMED`], as they were before this command.
    pub marks: u8,
    /// This command won the right to refill it.
    pub won: bool,
}

/// The mark of a record that has been invalidated but may still be served.
pub const STALE: u8 = 1;
/// The mark of a record that some client has been told to refill.
pub const CLAIMED: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome<'a> {
    Hit(Item<'a>),
    Stored {
        cas: u64,
    },
    Deleted,
    Counted {
        number: u64,
        item: Item<'a>,
        created: bool,
    },
    NotFound,
    NotStored,
    Exists,
    NotANumber,
    TooLarge,
    /// The store refused a write.
    Refused(ErrorCode),
    Stats(&'a [(&'static str, alloc::string::String)]),
    StatsReset,
    Mechanisms,
    LoggedIn,
    LoginFailed,
    LoginNeeded,
    Answer(Answer),
}
