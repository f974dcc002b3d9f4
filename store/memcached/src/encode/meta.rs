//! Replies to the meta commands.

use alloc::vec::Vec;

use super::{Append, text};
use crate::command::{CLAIMED, Item, Outcome, STALE};
use crate::parse::Words;

pub struct Reply<'a> {
    pub key: &'a [u8],
    pub letter: u8,
    pub flags: &'a [u8],
    pub quiet: bool,
    pub base64: bool,
    pub now_ms: u64,
}

impl Reply<'_> {
    pub fn write(&self, outcome: &Outcome, out: &mut Vec<u8>) {
        let reads = matches!(self.letter, b'g' | b'e');
        match *outcome {
            Outcome::Hit(item) if self.letter == b'e' => {
                out.put(b"ME ")
                    .put(self.key)
                    .put(b" exp=")
                    .number(self.seconds_left(item.expires_at_ms));
                out.put(b" cas=")
                    .number(item.cas)
                    .put(b" size=")
                    .number(item.value.len())
                    .put(b"\r\n");
            }
            Outcome::Hit(item) => self.item(&item, b"cfhlst", out),
            Outcome::Counted { created: false, .. } | Outcome::Stored { .. } | Outcome::Deleted
                if self.quiet => {}
            Outcome::NotFound if self.quiet && reads => {}
            Outcome::Counted { item, .. } => self.item(&item, b"ct", out),
            Outcome::Stored { cas } => self.status(b"HD", cas, out),
            Outcome::Deleted => self.status(b"HD", 0, out),
            Outcome::NotFound => self.status(if reads { b"EN" } else { b"NF" }, 0, out),
            Outcome::NotStored => self.status(b"NS", 0, out),
            Outcome::Exists => self.status(b"EX", 0, out),
            _ => text::line(outcome, out),
        }
    }

    fn status(&self, code: &[u8; 2], cas: u64, out: &mut Vec<u8>) {
        self.echo(
            &Item { cas, ..Item::default() },
            if self.letter == b's' { b"c" } else { b"" },
            out.put(code),
        );
        out.put(b"\r\n");
    }

    fn item(&self, item: &Item, known: &[u8], out: &mut Vec<u8>) {
        let with_value = Words(self.flags).any(|word| word[0] == b'v');
        if with_value {
            out.put(b"VA ").number(item.value.len())
        } else {
            out.put(b"HD")
        };
        self.echo(item, known, out);
        for (holds, flag) in [
            (item.marks & CLAIMED != 0, b" Z"),
            (item.marks & STALE != 0, b" X"),
            (item.won, b" W"),
        ] {
            if holds {
                out.put(flag);
            }
        }
        out.put(b"\r\n");
        if with_value {
            out.put(item.value).put(b"\r\n");
        }
    }

    /// Answers the request's flags in their order: `k`, `O` and those in `known`.
    fn echo(&self, item: &Item, known: &[u8], out: &mut Vec<u8>) {
        let mut words = Words(self.flags);
        while let Some(word) = words.next() {
            match word[0] {
                b'O' => out.put(b" ").put(word),
                b'k' => out.put(b" k").put(self.key).put(if self.base64 { b" b" } else { b"" }),
                letter if !known.contains(&letter) => continue,
                b'c' => out.put(b" c").number(item.cas),
                b'f' => out.put(b" f").number(item.flags),
                b's' => out.put(b" s").number(item.value.len()),
                // A read writes nothing, so the store knows of no earlier one.
                b'h' => out.put(b" h1"),
                b'l' => out.put(b" l0"),
                _ => {
                    let before_touch = words.clone().any(|later| later[0] == b'T');
                    let at_ms = if before_touch { item.expired_at_ms } else { item.expires_at_ms };
                    out.put(b" t").number(self.seconds_left(at_ms))
                }
            };
        }
    }

    fn seconds_left(&self, expires_at_ms: u64) -> i64 {
        if expires_at_ms == 0 {
            -1
        } else {
            expires_at_ms.saturating_sub(self.now_ms).div_ceil(1000) as i64
        }
    }
}
