//! Frames: the unit that datagrams are made of.
//!
//! ```text
//!  0        1     2      3        4       6       8     10        16           24
//!  version  kind  flags  attempt  length  behind  lag   id (48)   connection   body
//! ```

use crate::{Codec, ErrorCode, HEADER_BYTES, Malformed, Reader, Sink, SliceSink, VERSION, WINDOW};

/// The bits of [`Header::flags`] in a request.
pub mod flags {
    /// Take effect after the request [`behind`](crate::Header::behind) names, and keep the reply.
    pub const ORDERED: u8 = 1;
    /// The client can run this call itself if the server hands it back.
    pub const PUSHABLE: u8 = 2;
    /// Run the call, commit nothing, and answer with a [`Trace`](crate::Trace).
    pub const DRY_RUN: u8 = 4;
    /// On a part: answer with the parts still missing.
    pub const REPORT: u8 = 8;
}

macro_rules! kinds {
    ($($name:ident = $number:literal, $text:literal;)+) => {
        /// What a frame's body holds. Kinds from 128 up travel from the server.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Kind {
            $(#[doc = $text] $name = $number,)+
        }

        impl Codec<'_> for Kind {
            #[inline]
            fn encode(&self, sink: &mut impl Sink) {
                (*self as u8).encode(sink);
            }

            #[inline(always)]
            fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
                match reader.field::<u8>()? {
                    $($number => Ok(Self::$name),)+
                    _ => Err(Malformed("unknown frame kind")),
                }
            }
        }
    };
}

kinds! {
    Hello = 1, "A [`Hello`](crate::Hello). The header's id is a random nonce, echoed in the answer.";
    Prove = 2, "A [`Prove`](crate::Prove), with the same nonce.";
    Settle = 3, "No body, no answer unless the connection is lost: `id - lag` frees kept replies.";
    Close = 4, "No body, no answer: ends the connection.";
    Part = 5, "A [`Part`](crate::Part) of a long request.";
    Pull = 6, "A [`Missing`](crate::Missing): asks for parts of a long reply.";
    Get = 16, "[`Request::Get`](crate::Request::Get)";
    Put = 17, "[`Request::Put`](crate::Request::Put)";
    Delete = 18, "[`Request::Delete`](crate::Request::Delete)";
    MultiGet = 19, "[`Request::MultiGet`](crate::Request::MultiGet)";
    MultiPut = 20, "[`Request::MultiPut`](crate::Request::MultiPut)";
    Scan = 21, "[`Request::Scan`](crate::Request::Scan)";
    Call = 22, "[`Request::Call`](crate::Request::Call)";
    Commit = 23, "[`Request::Commit`](crate::Request::Commit)";
    Fetch = 24, "[`Request::Fetch`](crate::Request::Fetch)";
    Challenge = 128, "A [`Challenge`](crate::Challenge).";
    Welcome = 129, "A [`Welcome`](crate::Welcome).";
    Reply = 130, "A whole reply. The header's flags hold its [`Status`].";
    ReplyPart = 131, "A [`Part`](crate::Part) of a long reply, with its [`Status`].";
    Progress = 132, "A [`Missing`](crate::Missing): the parts of a long request still wanted.";
}

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// It succeeded; [`Request`](crate::Request) says what the body holds.
    Ok,
    /// This attempt had no effect and its reply was not kept. Send the next attempt.
    Again,
    /// The call was handed back, with a [`Pushback`](crate::Pushback).
    Pushback,
    /// The request is queued or running. Keep waiting.
    Pending,
    /// It failed with no effect. The body is UTF-8 detail, which may be empty or a tenant's text.
    Error(ErrorCode),
}

impl From<Status> for u8 {
    #[inline]
    fn from(status: Status) -> Self {
        match status {
            Status::Ok => 0,
            Status::Again => 1,
            Status::Pushback => 2,
            Status::Pending => 3,
            Status::Error(code) => code.into(),
        }
    }
}

impl From<u8> for Status {
    #[inline]
    fn from(number: u8) -> Self {
        match number {
            0 => Self::Ok,
            1 => Self::Again,
            2 => Self::Pushback,
            3 => Self::Pending,
            _ => Self::Error(number.into()),
        }
    }
}

/// A frame's header, without the body's length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// What the body holds.
    pub kind: Kind,
    /// [`flags`] in a request, the [`Status`] in a reply.
    pub flags: u8,
    /// Rises only after a reply says that the attempt before had no effect. Echoed in replies.
    pub attempt: u8,
    /// In an ordered request, how many ids back its predecessor is; 0 for none.
    pub behind: u16,
    /// How many ids back the client's oldest unsettled request is. Below [`WINDOW`].
    pub lag: u16,
    /// The request's id: 48 bits, counting up on each connection.
    pub id: u64,
    /// The connection, or 0 in a handshake.
    pub connection: u64,
}

impl Header {
    /// A first attempt with no flags and nothing unsettled before it.
    #[inline]
    pub fn new(kind: Kind, connection: u64, id: u64) -> Self {
        Self { kind, flags: 0, attempt: 0, behind: 0, lag: 0, id, connection }
    }

    /// The header of an answer to this request.
    #[inline]
    pub fn answer(&self, kind: Kind, status: Status) -> Self {
        Self { kind, flags: status.into(), behind: 0, lag: 0, ..*self }
    }

    /// The status of a reply.
    #[inline]
    pub fn status(&self) -> Status {
        self.flags.into()
    }

    /// Whether a request carries `flag`.
    #[inline]
    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    /// Writes a frame that fills `frame`, which is `HEADER_BYTES + body.encoded_len()` long.
    #[inline]
    pub fn write<'a>(&self, body: &impl Codec<'a>, frame: &mut [u8]) {
        self.encode(body, &mut SliceSink(frame));
    }

    /// Appends a frame with this header and `body`, which must fit a datagram.
    #[inline]
    pub fn encode<'a>(&self, body: &impl Codec<'a>, sink: &mut impl Sink) {
        let first = u64::from(VERSION)
            | (self.kind as u64) << 8
            | u64::from(self.flags) << 16
            | u64::from(self.attempt) << 24
            | (body.encoded_len() as u64) << 32
            | u64::from(self.behind) << 48;
        first.encode(sink);
        (u64::from(self.lag) | self.id << 16).encode(sink);
        self.connection.encode(sink);
        body.encode(sink);
    }
}

/// One frame of a datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    /// The header.
    pub header: Header,
    /// The body.
    pub body: &'a [u8],
}

impl<'a> Frame<'a> {
    #[inline]
    fn take(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let mut fixed = Reader(reader.bytes(HEADER_BYTES)?);
        if fixed.field::<u8>()? != VERSION {
            return Err(Malformed("unknown protocol version"));
        }
        let (kind, flags, attempt) = (fixed.field()?, fixed.field()?, fixed.field()?);
        let (length, behind): (u16, u16) = (fixed.field()?, fixed.field()?);
        let (packed, connection): (u64, u64) = (fixed.field()?, fixed.field()?);
        let (lag, id) = (packed as u16, packed >> 16);
        if usize::from(lag) >= WINDOW || u64::from(lag.max(behind)) > id {
            return Err(Malformed("the request lies outside its window"));
        }
        // A call borrows its arguments from the packet only because they are short enough to copy.
        if usize::from(length) > crate::MAX_BODY_BYTES {
            return Err(Malformed("a frame is longer than a datagram"));
        }
        let header = Header { kind, flags, attempt, behind, lag, id, connection };
        Ok(Self { header, body: reader.bytes(length.into())? })
    }
}

/// The frames of a datagram. A zero byte starts padding; an error is the last item.
#[derive(Clone)]
pub struct Frames<'a>(Reader<'a>);

impl<'a> Frames<'a> {
    /// Reads `datagram` from its start.
    #[inline]
    pub fn new(datagram: &'a [u8]) -> Self {
        Self(Reader(datagram))
    }
}

impl<'a> Iterator for Frames<'a> {
    type Item = Result<Frame<'a>, Malformed>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.0.0.first().filter(|&&version| version != 0)?;
        Some(Frame::take(&mut self.0).inspect_err(|_| self.0.0 = &[]))
    }
}
