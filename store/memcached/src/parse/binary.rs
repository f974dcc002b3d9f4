//! The binary protocol's requests. Numbers are big-endian.
//!
//! ```text
//!  0      1       2    4       5     6       8     12      16   24
//!  magic  opcode  key  extras  type  status  body  opaque  cas  extras, key, value
//! ```

use skelf_wire::MAX_VALUE_BYTES;

use super::Parser;
use crate::command::*;

pub const REQUEST: u8 = 0x80;
const HEADER_BYTES: usize = 24;
const MAX_LOGIN_BYTES: usize = 1024;
/// As a counter's expiry, this forbids creating it.
const NO_CREATE: u64 = 0xffff_ffff;

pub mod opcode {
    pub const GET: u8 = 0x00;
    pub const SET: u8 = 0x01;
    pub const ADD: u8 = 0x02;
    pub const REPLACE: u8 = 0x03;
    pub const DELETE: u8 = 0x04;
    pub const INCREMENT: u8 = 0x05;
    pub const DECREMENT: u8 = 0x06;
    pub const QUIT: u8 = 0x07;
    pub const FLUSH: u8 = 0x08;
    pub const NOOP: u8 = 0x0a;
    pub const VERSION: u8 = 0x0b;
    pub const GET_KEY: u8 = 0x0c;
    pub const APPEND: u8 = 0x0e;
    pub const PREPEND: u8 = 0x0f;
    pub const STAT: u8 = 0x10;
    pub const TOUCH: u8 = 0x1c;
    pub const GAT: u8 = 0x1d;
    pub const SASL_LIST: u8 = 0x20;
    pub const SASL_AUTH: u8 = 0x21;
    pub const SASL_STEP: u8 = 0x22;
    pub const GAT_KEY: u8 = 0x23;

    /// The opcode that a quiet one stands for. Any other is unchanged.
    #[inline]
    pub fn loud(opcode: u8) -> u8 {
        match opcode {
            0x09 => GET,
            0x0d => GET_KEY,
            0x11..=0x18 => opcode - 0x10,
            0x19 => APPEND,
            0x1a => PREPEND,
            0x1e => GAT,
            0x24 => GAT_KEY,
            _ => opcode,
        }
    }
}
use opcode::*;

#[inline]
fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// Whether the lengths suit the opcode, or `None` if there is no such opcode.
#[inline]
fn is_well_formed(opcode: u8, extras: usize, key: usize, value: usize) -> Option<bool> {
    Some(match opcode {
        GET | GET_KEY | DELETE => extras == 0 && key > 0 && value == 0,
        SET | ADD | REPLACE => extras == 8 && key > 0,
        APPEND | PREPEND => extras == 0 && key > 0,
        INCREMENT | DECREMENT => extras == 20 && key > 0 && value == 0,
        TOUCH | GAT | GAT_KEY => extras == 4 && key > 0 && value == 0,
        FLUSH => matches!(extras, 0 | 4) && key + value == 0,
        QUIT | NOOP | VERSION | SASL_LIST => extras + key + value == 0,
        STAT => extras + value == 0,
        SASL_AUTH | SASL_STEP => extras == 0 && key > 0 && value <= MAX_LOGIN_BYTES,
        _ => return None,
    })
}

impl Parser {
    #[inline]
    pub(super) fn binary<'a>(&mut self, input: &mut &'a [u8]) -> Option<Command<'a>> {
        let (header, body) = input.split_first_chunk::<HEADER_BYTES>()?;
        let (opcode, opaque) = (loud(header[1]), [header[12], header[13], header[14], header[15]]);
        let style = Style::Binary { opcode: header[1], opaque, quiet: opcode != header[1] };
        let answer = |answer| Some(Command { key: &[], op: Op::Answer(answer), style });
        let [key_len, extras_len, body_len] =
            [2..4, 4..5, 8..12].map(|field| big_endian(&header[field]) as usize);
        let value_len = body_len.checked_sub(key_len + extras_len);
        let Some(value_len) =
            value_len.filter(|_| header[0] == REQUEST && key_len <= MAX_KEY_BYTES)
        else {
            return answer(Answer::Invalid);
        };
        match is_well_formed(opcode, extras_len, key_len, value_len) {
            Some(true) => {}
            Some(false) => return answer(Answer::Invalid),
            None => {
                (*input, self.skip) = (body, body_len);
                return answer(Answer::UnknownCommand);
            }
        }
        let (extras, body) = body.split_at_checked(extras_len)?;
        let (key, body) = body.split_at_checked(key_len)?;
        let too_large = value_len > MAX_VALUE_BYTES;
        let (value, after) = body.split_at_checked(if too_large { 0 } else { value_len })?;
        let mut op =
            op(opcode, extras, key, value, Some(big_endian(&header[16..])).filter(|&cas| cas != 0));
        if let (Op::Store(store), true) = (op, too_large) {
            (op, self.skip) = (Op::TooLarge(store.mode), value_len);
        }
        *input = after;
        Some(Command { key, op, style })
    }
}

#[inline]
fn op<'a>(opcode: u8, extras: &[u8], key: &'a [u8], value: &'a [u8], cas: Option<u64>) -> Op<'a> {
    let field = |bytes: core::ops::Range<usize>| extras.get(bytes).map_or(0, big_endian);
    let ttl = |at: usize| Ttl(field(at..at + 4) as i64);
    let store = |mode| {
        Op::Store(Store {
            mode,
            value,
            flags: field(0..4) as u32,
            ttl: ttl(4),
            cas,
            invalidate: false,
        })
    };
    match opcode {
        GET | GET_KEY => Op::Get,
        ADD if cas.is_none() => store(Mode::Add),
        SET | ADD => store(Mode::Set),
        REPLACE => store(Mode::Replace),
        APPEND => store(Mode::Append),
        PREPEND => store(Mode::Prepend),
        DELETE => Op::Delete(Delete { cas, ..Delete::default() }),
        INCREMENT | DECREMENT => {
            let create = (field(16..20) != NO_CREATE).then(|| (field(8..16), ttl(16)));
            Op::Count(Count {
                delta: field(0..8),
                down: opcode == DECREMENT,
                create,
                touch: None,
                cas,
            })
        }
        TOUCH | GAT | GAT_KEY => Op::Fetch(Fetch { touch: Some(ttl(0)), ..Fetch::default() }),
        FLUSH => Op::Flush(ttl(0)),
        STAT => Op::Stats(key),
        SASL_LIST => Op::Mechanisms,
        SASL_AUTH | SASL_STEP => Op::Login(value),
        QUIT => Op::Answer(Answer::Quit),
        VERSION => Op::Answer(Answer::Version),
        _ => Op::Answer(Answer::Noop),
    }
}
