//! The classic text commands, and the framing that they share with the meta commands.

use arrayvec::ArrayVec;
use skelf_wire::MAX_VALUE_BYTES;

use super::{LINE, Parser, State, Words, meta, number};
use crate::command::*;

/// Only a retrieval's line may be longer.
const MAX_LINE_BYTES: usize = 8 << 10;
const MAX_RETRIEVAL_BYTES: usize = MAX_VALUE_BYTES;

pub const BAD_FORMAT: &str = "bad command line format";
const BAD_EXPIRY: &str = "invalid exptime argument";
const BAD_DELETE: &str = "bad command line format.  Usage: delete <key> [noreply]";
const PLAIN: Style = Style::Text { noreply: false };

/// A line's command, and the length of the data block that follows it, if one does.
pub type Line<'a> = (Command<'a>, Option<usize>);

pub fn answer(answer: Answer) -> Command<'static> {
    Command { key: &[], op: Op::Answer(answer), style: PLAIN }
}

pub fn block_length(word: &[u8]) -> Option<usize> {
    number::<i32>(word)?.try_into().ok()
}

#[inline]
fn without_ending(line: &[u8]) -> &[u8] {
    let line = &line[..line.len() - 1];
    line.strip_suffix(b"\r").unwrap_or(line)
}

impl Parser {
    #[inline]
    pub(super) fn line<'a>(
        &mut self,
        searched: usize,
        input: &mut &'a [u8],
    ) -> Option<Command<'a>> {
        let end = memchr::memchr(b'\n', &input[searched..]).map(|at| searched + at + 1);
        let length = end.unwrap_or(input.len());
        if length > MAX_LINE_BYTES
            && (length > MAX_RETRIEVAL_BYTES || !matches!(input[..3], [b'g', b'e' | b'a', b't']))
        {
            return Some(answer(Answer::Invalid));
        }
        self.state = State::Line { searched: if end.is_some() { 0 } else { length } };
        let (line, after) = input.split_at(end?);
        let mut words = Words(without_ending(line));
        let (command, block) = match words.next().unwrap_or_default() {
            name @ (b"get" | b"gets" | b"gat" | b"gats") => match retrieval(name, &mut words) {
                Ok(touch) => {
                    let left = words.0.len() + line.len() - without_ending(line).len();
                    *input = &input[line.len() - left..];
                    return Some(self.key(left, name.len() == 4, touch, input));
                }
                Err(error) => (answer(error), None),
            },
            &[b'm', letter @ (b'g' | b's' | b'd' | b'a' | b'e')] => meta::parse(letter, words),
            name => classic(name, words),
        };
        let (command, after) = match block {
            Some(length) => self.block(command, length, after)?,
            None => (command, after),
        };
        *input = after;
        Some(command)
    }

    /// The next key of a retrieval.
    #[inline]
    pub(super) fn key<'a>(
        &mut self,
        left: usize,
        with_cas: bool,
        touch: Option<Ttl>,
        input: &mut &'a [u8],
    ) -> Command<'a> {
        let mut words = Words(without_ending(&input[..left]));
        let length = words.0.len();
        let key = words.next().unwrap_or_default();
        let last = words.rest().is_empty();
        let taken = if last { left } else { length - words.0.len() };
        *input = &input[taken..];
        self.state = if last { LINE } else { State::Keys { left: left - taken, with_cas, touch } };
        let op = match touch {
            _ if key.is_empty() => Op::Answer(Answer::Noop),
            None => Op::Get,
            touch => Op::Fetch(Fetch { touch, ..Fetch::default() }),
        };
        Command { key, op, style: Style::Value { with_cas, last } }
    }

    /// Gives a store its value. The value of a refused command is skipped as it arrives.
    fn block<'a>(
        &mut self,
        mut command: Command<'a>,
        length: usize,
        after: &'a [u8],
    ) -> Option<(Command<'a>, &'a [u8])> {
        match &mut command.op {
            Op::Store(store) if length <= MAX_VALUE_BYTES => {
                let (block, after) = after.split_at_checked(length + 2)?;
                match block.strip_suffix(b"\r\n") {
                    Some(value) => store.value = value,
                    None => command.op = Op::Answer(Answer::ClientError("bad data chunk")),
                }
                return Some((command, after));
            }
            Op::Store(store) => command.op = Op::TooLarge(store.mode),
            _ => {}
        }
        self.skip = length + 2;
        Some((command, after))
    }
}

/// Checks the whole line, and leaves `words` at its keys.
#[inline]
fn retrieval(name: &[u8], words: &mut Words) -> Result<Option<Ttl>, Answer> {
    if words.rest().is_empty() {
        return Err(Answer::UnknownCommand);
    }
    let touch = match name[1] {
        b'a' => Some(Ttl(words.next().and_then(number).ok_or(Answer::ClientError(BAD_EXPIRY))?)),
        _ => None,
    };
    if words.0.len() > MAX_KEY_BYTES && words.clone().any(|key| key.len() > MAX_KEY_BYTES) {
        return Err(Answer::ClientError(BAD_FORMAT));
    }
    Ok(touch)
}

fn classic<'a>(name: &[u8], words: Words<'a>) -> Line<'a> {
    let args: ArrayVec<&[u8], 7> = words.clone().take(7).collect();
    let noreply = args.last() == Some(&&b"noreply"[..]);
    let keyed = |key: &'a [u8], noreply, op: Result<Op<'a>, &'static str>| {
        let op = if key.len() > MAX_KEY_BYTES { Err(BAD_FORMAT) } else { op };
        let op = op.unwrap_or_else(|why| Op::Answer(Answer::ClientError(why)));
        Command { key, op, style: Style::Text { noreply } }
    };
    let storage = |mode, cas: Option<&[u8]>| {
        let parsed = || {
            let cas = match cas {
                Some(word) => Some(number(word)?),
                None => None,
            };
            let (flags, ttl) = (number(args[1])?, Ttl(number(args[2])?));
            Some((
                Store { mode, value: &[], flags, ttl, cas, invalidate: false },
                block_length(args[3])?,
            ))
        };
        let parsed = parsed().filter(|_| args[0].len() <= MAX_KEY_BYTES);
        let op = parsed.map(|(store, _)| Op::Store(store)).ok_or(BAD_FORMAT);
        (keyed(args[0], noreply, op), parsed.map(|(_, length)| length))
    };
    let command = match (name, args.len()) {
        (b"set", 4..=5) => return storage(Mode::Set, None),
        (b"add", 4..=5) => return storage(Mode::Add, None),
        (b"replace", 4..=5) => return storage(Mode::Replace, None),
        (b"append", 4..=5) => return storage(Mode::Append, None),
        (b"prepend", 4..=5) => return storage(Mode::Prepend, None),
        (b"cas", 5..=6) => return storage(Mode::Set, Some(args[4])),
        (b"incr" | b"decr", 2..=3) => {
            let count =
                |delta| Op::Count(Count { delta, down: name == b"decr", ..Count::default() });
            keyed(
                args[0],
                noreply,
                number(args[1]).map(count).ok_or("invalid numeric delta argument"),
            )
        }
        (b"touch", 2..=3) => {
            let touch =
                |seconds| Op::Fetch(Fetch { touch: Some(Ttl(seconds)), ..Fetch::default() });
            keyed(args[0], noreply, number(args[1]).map(touch).ok_or(BAD_EXPIRY))
        }
        (b"delete", 1..=3) => {
            // Old clients send a hold time, which must be 0.
            let valid = matches!(args[1..], [] | [b"0"] | [b"noreply"] | [b"0", b"noreply"]);
            keyed(
                args[0],
                noreply && args.len() > 1,
                valid.then_some(Op::Delete(Delete::default())).ok_or(BAD_DELETE),
            )
        }
        (b"flush_all", 0..=2) => {
            let delay = if args.len() > usize::from(noreply) { number(args[0]) } else { Some(0) };
            keyed(&[], noreply, delay.map(|seconds| Op::Flush(Ttl(seconds))).ok_or(BAD_EXPIRY))
        }
        (b"verbosity", 1..=2) => keyed(
            &[],
            noreply,
            number::<u32>(args[0]).map(|_| Op::Answer(Answer::Ok)).ok_or(BAD_FORMAT),
        ),
        (b"stats", _) => {
            keyed(&[], false, Ok(Op::Stats(args.first().copied().unwrap_or_default())))
        }
        (b"version", _) => answer(Answer::Version),
        (b"mn", _) => answer(Answer::Noop),
        (b"quit", _) => answer(Answer::Quit),
        // A web page can make a browser post to a port; its body must not be taken for commands.
        _ if words.last().is_some_and(|word| word.starts_with(b"HTTP/")) => answer(Answer::Quit),
        _ => answer(Answer::UnknownCommand),
    };
    (command, None)
}
