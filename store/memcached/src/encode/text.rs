//! Replies to the classic text commands, and every text error.

use alloc::string::ToString;
use alloc::vec::Vec;

use skelf_wire::ErrorCode;

use super::{Append, VERSION};
use crate::command::{Answer, Outcome};

#[inline]
pub fn value(key: &[u8], outcome: &Outcome, with_cas: bool, last: bool, out: &mut Vec<u8>) {
    match outcome {
        Outcome::Hit(item) => {
            out.put(b"VALUE ")
                .put(key)
                .put(b" ")
                .number(item.flags)
                .put(b" ")
                .number(item.value.len());
            if with_cas {
                out.put(b" ").number(item.cas);
            }
            out.put(b"\r\n").put(item.value).put(b"\r\n");
        }
        Outcome::NotFound | Outcome::Answer(Answer::Noop) => {}
        // An error ends a retrieval's reply, so the caller sends one only as the last.
        error => return line(error, out),
    }
    if last {
        out.put(b"END\r\n");
    }
}

pub fn line(outcome: &Outcome, out: &mut Vec<u8>) {
    match *outcome {
        Outcome::Hit(_) => out.put(b"TOUCHED"),
        Outcome::Stored { .. } | Outcome::LoggedIn => out.put(b"STORED"),
        Outcome::Deleted => out.put(b"DELETED"),
        Outcome::Counted { number, .. } => out.number(number),
        Outcome::NotFound => out.put(b"NOT_FOUND"),
        Outcome::NotStored => out.put(b"NOT_STORED"),
        Outcome::Exists => out.put(b"EXISTS"),
        Outcome::NotANumber => {
            out.put(b"CLIENT_ERROR cannot increment or decrement non-numeric value")
        }
        Outcome::TooLarge => out.put(b"SERVER_ERROR object too large for cache"),
        Outcome::Refused(ErrorCode::Quota) => out.put(b"SERVER_ERROR out of memory storing object"),
        Outcome::Refused(code) => out.put(b"SERVER_ERROR ").put(code.to_string().as_bytes()),
        Outcome::Stats(stats) => {
            for (name, value) in stats {
                out.put(b"STAT ").put(name.as_bytes()).put(b" ").put(value.as_bytes()).put(b"\r\n");
            }
            out.put(b"END")
        }
        Outcome::StatsReset => out.put(b"RESET"),
        Outcome::LoginFailed => out.put(b"CLIENT_ERROR authentication failure"),
        Outcome::LoginNeeded => out.put(b"CLIENT_ERROR unauthenticated"),
        Outcome::Answer(Answer::Ok) => out.put(b"OK"),
        Outcome::Answer(Answer::Noop) => out.put(b"MN"),
        Outcome::Answer(Answer::Version) => out.put(b"VERSION ").put(VERSION.as_bytes()),
        Outcome::Answer(Answer::UnknownCommand) | Outcome::Mechanisms => out.put(b"ERROR"),
        Outcome::Answer(Answer::ClientError(why)) => out.put(b"CLIENT_ERROR ").put(why.as_bytes()),
        Outcome::Answer(Answer::Invalid) => out.put(b"CLIENT_ERROR line too long"),
        Outcome::Answer(Answer::Quit) => return,
    }
    .put(b"\r\n");
}
