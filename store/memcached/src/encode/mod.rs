//! From outcomes to bytes.

mod binary;
mod meta;
mod text;

use alloc::vec::Vec;

use crate::command::{Command, Outcome, Style};

/// The release of memcached whose protocols these are. Clients choose features by it.
pub const VERSION: &str = "1.6.18";

/// Appends the reply to `command`, which may be nothing.
#[inline]
pub fn encode(command: &Command, outcome: &Outcome, now_ms: u64, out: &mut Vec<u8>) {
    match command.style {
        Style::Text { noreply: true } => {}
        Style::Text { noreply: false } => text::line(outcome, out),
        Style::Value { with_cas, last } => text::value(command.key, outcome, with_cas, last, out),
        Style::Meta { letter, flags, quiet, base64 } => {
            meta::Reply { key: command.key, letter, flags, quiet, base64, now_ms }
                .write(outcome, out);
        }
        Style::Binary { opcode, opaque, quiet } => {
            binary::Reply { key: command.key, opcode, opaque, quiet }.write(outcome, out)
        }
    }
}

/// Appends pieces of a reply.
trait Append {
    fn put(&mut self, bytes: &[u8]) -> &mut Self;

    #[inline]
    fn number(&mut self, number: impl itoa::Integer) -> &mut Self {
        self.put(itoa::Buffer::new().format(number).as_bytes())
    }
}

impl Append for Vec<u8> {
    #[inline]
    fn put(&mut self, bytes: &[u8]) -> &mut Self {
        self.extend_from_slice(bytes);
        self
    }
}
