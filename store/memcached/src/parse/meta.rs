//! The meta commands: `mg`, `ms`, `md`, `ma` and `me`.

use super::text::{BAD_FORMAT, Line, answer, block_length};
use super::{Words, decode_key, number};
use crate::command::*;

/// With its letter.
const MAX_OPAQUE_BYTES: usize = 32;
const BAD_TOKEN: &str = "bad token in command line format";

/// The flags that change what a command does. The encoder reads the rest from the line itself.
#[derive(Default)]
struct Flags {
    /// A bit for each ASCII letter.
    seen: u128,
    touch: Option<Ttl>,
    vivify: Option<Ttl>,
    recache: Option<Ttl>,
    cas: Option<u64>,
    client_flags: u32,
    initial: u64,
    delta: Option<u64>,
    mode: Option<u8>,
    opaque_bytes: usize,
}

impl Flags {
    fn parse(key: &[u8], words: Words) -> Result<Self, &'static str> {
        let mut flags = Self::default();
        for word in words {
            let (letter, token) = (word[0], &word[1..]);
            if !letter.is_ascii() || flags.has(letter) {
                return Err("duplicate flag");
            }
            flags.seen |= 1 << letter;
            let ttl = || number(token).map(Ttl).ok_or(BAD_TOKEN);
            match letter {
                b'T' => flags.touch = Some(ttl()?),
                b'N' => flags.vivify = Some(ttl()?),
                b'R' => flags.recache = Some(ttl()?),
                b'C' => flags.cas = Some(number(token).ok_or(BAD_TOKEN)?),
                b'F' => flags.client_flags = number(token).ok_or(BAD_FORMAT)?,
                b'J' => flags.initial = number(token).ok_or("invalid numeric initial value")?,
                b'D' => flags.delta = Some(number(token).ok_or("invalid numeric delta value")?),
                b'M' if token.len() == 1 => flags.mode = Some(token[0]),
                b'M' => return Err("incorrect length for M token"),
                b'O' => flags.opaque_bytes = word.len(),
                b'b' => drop(decode_key(key, &mut [0; MAX_KEY_BYTES]).ok_or("error decoding key")?),
                b'c' | b'f' | b'h' | b'k' | b'l' | b'q' | b's' | b't' | b'u' | b'v' | b'I'
                | b'L' | b'P' => {}
                _ => return Err("invalid flag"),
            }
        }
        Ok(flags)
    }

    fn has(&self, letter: u8) -> bool {
        self.seen >> letter & 1 == 1
    }

    fn op(&self, letter: u8) -> Result<Op<'static>, &'static str> {
        let Self { touch, vivify, recache, cas, .. } = *self;
        let invalidate = self.has(b'I');
        let op = match letter {
            b'g' => Op::Fetch(Fetch { touch, vivify, recache, claims: true }),
            b'd' => Op::Delete(Delete { cas, invalidate, touch }),
            b's' => {
                let mode = match self.mode.unwrap_or(b'S') {
                    b'S' => Mode::Set,
                    b'E' => Mode::Add,
                    b'R' => Mode::Replace,
                    b'A' => Mode::Append,
                    b'P' => Mode::Prepend,
                    _ => return Err("invalid mode for ms M token"),
                };
                let (flags, ttl, cas) = (
                    self.client_flags,
                    touch.unwrap_or_default(),
                    cas.filter(|_| mode != Mode::Add),
                );
                Op::Store(Store { mode, value: &[], flags, ttl, cas, invalidate })
            }
            b'a' => {
                let down = match self.mode.unwrap_or(b'I') {
                    b'I' | b'+' => false,
                    b'D' | b'-' => true,
                    _ => return Err("invalid mode for ma M token"),
                };
                let (create, cas) =
                    (vivify.map(|ttl| (self.initial, ttl)), cas.filter(|&cas| cas != 0));
                Op::Count(Count { delta: self.delta.unwrap_or(1), down, create, touch, cas })
            }
            _ => Op::Get,
        };
        if self.opaque_bytes > MAX_OPAQUE_BYTES { Err("opaque token too long") } else { Ok(op) }
    }
}

pub fn parse(letter: u8, mut words: Words) -> Line {
    let refuse = |why| answer(Answer::ClientError(why));
    let key = match words.next() {
        Some(key) if key.len() <= MAX_KEY_BYTES => key,
        None if letter != b'e' => return (answer(Answer::UnknownCommand), None),
        _ => return (refuse(BAD_FORMAT), None),
    };
    let block = if letter == b's' { words.next().and_then(block_length) } else { None };
    if letter == b's' && block.is_none() {
        return (refuse(BAD_FORMAT), None);
    }
    let command = match Flags::parse(key, words.clone()) {
        Err(_) if matches!(letter, b'd' | b'a') => Err("invalid or duplicate flag"),
        flags => flags.and_then(|flags| {
            let style = Style::Meta {
                letter,
                flags: words.0,
                quiet: flags.has(b'q'),
                base64: flags.has(b'b'),
            };
            Ok(Command { key, op: flags.op(letter)?, style })
        }),
    };
    (command.unwrap_or_else(refuse), block)
}
