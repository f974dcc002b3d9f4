//! The rings carry memcached's binary protocol, so the server has one meaning for each operation.

use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::{Error, Result};

const REQUEST_MAGIC: u8 = 0x80;

#[derive(Clone, Copy)]
pub(crate) enum Opcode {
    Get = 0x00,
    Set = 0x01,
    Add = 0x02,
    Replace = 0x03,
    Delete = 0x04,
    Increment = 0x05,
    Decrement = 0x06,
    Flush = 0x08,
    Append = 0x0e,
    Prepend = 0x0f,
    Touch = 0x1c,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(crate) struct Header {
    magic: u8,
    opcode: u8,
    key_bytes: U16,
    extras_bytes: u8,
    data_type: u8,
    status: U16,
    body_bytes: U32,
    opaque: U32,
    cas: U64,
}

pub(crate) struct Request<'a> {
    pub opcode: Opcode,
    pub extras: &'a [u8],
    pub key: &'a [u8],
    pub value: &'a [u8],
    pub cas: u64,
}

impl<'a> Request<'a> {
    pub fn new(opcode: Opcode, key: &'a [u8]) -> Request<'a> {
        Request { opcode, extras: &[], key, value: &[], cas: 0 }
    }

    pub fn header(&self) -> Header {
        Header {
            magic: REQUEST_MAGIC,
            opcode: self.opcode as u8,
            key_bytes: (self.key.len() as u16).into(),
            extras_bytes: self.extras.len() as u8,
            body_bytes: ((self.extras.len() + self.key.len() + self.value.len()) as u32).into(),
            cas: self.cas.into(),
            ..Header::new_zeroed()
        }
    }
}

pub(crate) struct Reply<'a> {
    pub extras: &'a [u8],
    pub value: &'a [u8],
    pub cas: u64,
}

/// The length of the first reply in `bytes`, once all of it is there.
pub(crate) fn whole_reply(bytes: &[u8]) -> Option<usize> {
    let (header, body) = Header::ref_from_prefix(bytes).ok()?;
    let body_bytes = header.body_bytes.get() as usize;
    (body.len() >= body_bytes).then_some(size_of::<Header>() + body_bytes)
}

/// Reads exactly one reply.
pub(crate) fn parse(bytes: &[u8]) -> Result<Reply<'_>> {
    let (header, body) = Header::ref_from_prefix(bytes).map_err(|_| Error::OutcomeUnknown)?;
    let (extras, rest) =
        body.split_at_checked(header.extras_bytes.into()).ok_or(Error::OutcomeUnknown)?;
    let value = rest.get(header.key_bytes.get().into()..).ok_or(Error::OutcomeUnknown)?;
    Err(match header.status.get() {
        0x00 => return Ok(Reply { extras, value, cas: header.cas.get() }),
        // 0x05 is what appending to nothing gets.
        0x01 | 0x05 => Error::NotFound,
        0x02 => Error::Exists,
        0x03 => Error::TooLarge,
        0x06 => Error::NotANumber,
        0x82 => Error::Full,
        _ => Error::Refused(value.escape_ascii().to_string()),
    })
}
