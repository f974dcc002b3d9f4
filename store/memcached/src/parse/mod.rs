//! From bytes to commands. A command borrows from the input, and nothing here allocates.

mod binary;
mod meta;
mod text;

use crate::command::{Command, MAX_KEY_BYTES, Ttl};

pub use binary::opcode;

/// Where in the stream the parser stands. It is `Copy`, so that the caller can parse ahead and
/// then resume from any command.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Parser {
    state: State,
    /// Bytes to drop before anything else: a refused command's value.
    skip: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    /// The first byte picks the protocol.
    #[default]
    New,
    Binary,
    /// At the start of a line, whose first `searched` bytes hold no line feed.
    Line {
        searched: usize,
    },
    /// Among the keys of a retrieval, whose line has `left` bytes to go.
    Keys {
        left: usize,
        with_cas: bool,
        touch: Option<Ttl>,
    },
}

const LINE: State = State::Line { searched: 0 };

impl Parser {
    /// Takes the next command off the front of `input`, if all of it has arrived.
    #[inline]
    pub fn next<'a>(&mut self, input: &mut &'a [u8]) -> Option<Command<'a>> {
        if self.skip > 0 {
            let skipped = self.skip.min(input.len());
            (self.skip, *input) = (self.skip - skipped, &input[skipped..]);
        }
        let first = *input.first()?;
        if self.state == State::New {
            self.state = if first == binary::REQUEST { State::Binary } else { LINE };
        }
        match self.state {
            State::New | State::Binary => self.binary(input),
            State::Line { searched } => self.line(searched, input),
            State::Keys { left, with_cas, touch } => Some(self.key(left, with_cas, touch, input)),
        }
    }
}

/// The words of a line. Only spaces part them.
#[derive(Clone)]
pub struct Words<'a>(pub &'a [u8]);

impl<'a> Words<'a> {
    /// What is left, from the next word on.
    #[inline]
    fn rest(&self) -> &'a [u8] {
        &self.0[self.0.iter().take_while(|&&byte| byte == b' ').count()..]
    }
}

impl<'a> Iterator for Words<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        let rest = self.rest();
        let (word, after) = rest.split_at(memchr::memchr(b' ', rest).unwrap_or(rest.len()));
        self.0 = after;
        (!word.is_empty()).then_some(word)
    }
}

/// A decimal number, which may have a sign.
#[inline]
pub fn number<T: core::str::FromStr>(word: &[u8]) -> Option<T> {
    core::str::from_utf8(word).ok()?.parse().ok()
}

/// The bytes that a meta command's `b` flag hides.
pub fn decode_key<'b>(key: &[u8], buffer: &'b mut [u8; MAX_KEY_BYTES]) -> Option<&'b [u8]> {
    let len = base64::Engine::decode_slice(&base64::prelude::BASE64_STANDARD, key, buffer).ok()?;
    Some(&buffer[..len])
}
