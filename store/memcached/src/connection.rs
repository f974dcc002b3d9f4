//! What is kept between a connection's turns.

use alloc::vec::Vec;

use skelf_wire::stream::Next;

use crate::door::Pass;
use crate::parse::Parser;

/// One client. An idle one owns no other memory.
pub struct Connection {
    pub(crate) parser: Parser,
    /// `None` until it has logged in.
    pub(crate) pass: Option<Pass>,
    /// When its next command first had to wait.
    pub(crate) waiting_since_ns: Option<u64>,
    /// Its next command is a call that has begun.
    pub(crate) calling: bool,
    pub(crate) held: Option<Held>,
}

/// A durable tenant's replies, which wait for the disk.
pub(crate) struct Held {
    pub version: u64,
    pub output: Vec<u8>,
    pub next: Next,
    pub since_ns: u64,
}

impl Connection {
    pub(crate) fn new(pass: Option<Pass>) -> Self {
        Self { parser: Parser::default(), pass, waiting_since_ns: None, calling: false, held: None }
    }

    /// The memory that its replies take while they wait for the disk.
    #[inline]
    pub fn held_bytes(&self) -> usize {
        self.held.as_ref().map_or(0, |held| held.output.capacity())
    }

    /// False once its key is revoked or its tenant removed. The host should then close it, even if
    /// it is idle, since it keeps the tenant's memory.
    #[inline]
    pub fn is_welcome(&mut self) -> bool {
        self.pass.as_mut().is_none_or(Pass::is_good)
    }
}
