//! The binary protocol's responses. Their header is laid out as a request's is.

use alloc::string::ToString;
use alloc::vec::Vec;

use skelf_wire::ErrorCode;

use super::{Append, VERSION};
use crate::command::{Answer, Outcome};
use crate::parse::opcode::*;

const RESPONSE: u8 = 0x81;
const SUCCESS: u16 = 0;
const NOT_FOUND: u16 = 1;
const TEMPORARY_FAILURE: u16 = 0x86;

pub struct Reply<'a> {
    pub key: &'a [u8],
    pub opcode: u8,
    pub opaque: [u8; 4],
    pub quiet: bool,
}

impl Reply<'_> {
    #[inline]
    pub fn write(&self, outcome: &Outcome, out: &mut Vec<u8>) {
        let opcode = loud(self.opcode);
        let key = if matches!(opcode, GET_KEY | GAT_KEY) { self.key } else { &[] };
        let (status, message): (u16, &[u8]) = match *outcome {
            Outcome::Hit(item) => {
                let value = if opcode == TOUCH { &[] } else { item.value };
                return self.packet(
                    SUCCESS,
                    item.cas,
                    [&item.flags.to_be_bytes(), key, value],
                    out,
                );
            }
            Outcome::NotFound if self.quiet && matches!(opcode, GET | GET_KEY | GAT | GAT_KEY) => {
                return;
            }
            Outcome::NotFound if !key.is_empty() => {
                return self.packet(NOT_FOUND, 0, [&[], key, &[]], out);
            }
            Outcome::Stored { cas } => return self.success(cas, &[], out),
            Outcome::Counted { number, item, .. } => {
                return self.success(item.cas, &number.to_be_bytes(), out);
            }
            Outcome::Stats(stats) => {
                for (name, value) in stats {
                    self.packet(SUCCESS, 0, [&[], name.as_bytes(), value.as_bytes()], out);
                }
                return self.success(0, &[], out);
            }
            Outcome::Deleted
            | Outcome::StatsReset
            | Outcome::Answer(Answer::Ok | Answer::Noop | Answer::Quit) => {
                return self.success(0, &[], out);
            }
            Outcome::Refused(code) if code != ErrorCode::Quota => {
                return self.packet(
                    TEMPORARY_FAILURE,
                    0,
                    [&[], &[], code.to_string().as_bytes()],
                    out,
                );
            }
            Outcome::Answer(Answer::Version) => (SUCCESS, VERSION.as_bytes()),
            Outcome::Mechanisms => (SUCCESS, b"PLAIN"),
            Outcome::LoggedIn => (SUCCESS, b"Authenticated"),
            Outcome::NotStored if matches!(opcode, APPEND | PREPEND) => (5, b"Not stored."),
            Outcome::NotStored if opcode == REPLACE => (NOT_FOUND, b"Not found"),
            Outcome::NotFound => (NOT_FOUND, b"Not found"),
            Outcome::Answer(Answer::UnknownCommand) if opcode == STAT => (NOT_FOUND, b"Not found"),
            Outcome::Exists | Outcome::NotStored => (2, b"Data exists for key."),
            Outcome::TooLarge => (3, b"Too large."),
            Outcome::Answer(Answer::Invalid) => (4, b"Invalid arguments"),
            Outcome::Answer(Answer::ClientError(why)) => (4, why.as_bytes()),
            Outcome::NotANumber => (6, b"Non-numeric server-side value for incr or decr"),
            Outcome::LoginFailed | Outcome::LoginNeeded => (0x20, b"Auth failure."),
            Outcome::Answer(Answer::UnknownCommand) => (0x81, b"Unknown command"),
            Outcome::Refused(_) => (0x82, b"Out of memory"),
        };
        self.packet(status, 0, [&[], &[], message], out);
    }

    fn success(&self, cas: u64, value: &[u8], out: &mut Vec<u8>) {
        if !self.quiet {
            self.packet(SUCCESS, cas, [&[], &[], value], out);
        }
    }

    #[inline]
    fn packet(&self, status: u16, cas: u64, [extras, key, value]: [&[u8]; 3], out: &mut Vec<u8>) {
        let mut header = [0; 24];
        (header[0], header[1], header[4]) = (RESPONSE, self.opcode, extras.len() as u8);
        header[2..4].copy_from_slice(&(key.len() as u16).to_be_bytes());
        header[6..8].copy_from_slice(&status.to_be_bytes());
        header[8..12]
            .copy_from_slice(&((extras.len() + key.len() + value.len()) as u32).to_be_bytes());
        header[12..16].copy_from_slice(&self.opaque);
        header[16..].copy_from_slice(&cas.to_be_bytes());
        out.put(&header).put(extras).put(key).put(value);
    }
}
