//! The store as an extension sees it at the client, for one slice.
#![allow(unsafe_code)]

use skelf_loader::{Host, Keys, Lookup, Stop};
use skelf_wire::Key;

use super::transaction::{Kept, Transaction};

/// The server's time, for one attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Time {
    /// No reply has brought it yet.
    Unknown,
    /// The extension asked too soon and got a guess. It starts again once a reply brings the time.
    Guessed,
    Known(u64),
}

pub struct ClientHost<'a> {
    pub transaction: &'a mut Transaction,
    pub kept: Kept<'a>,
    pub args: &'a [u8],
    pub time: &'a mut Time,
    pub guess_ms: u64,
    pub clock: &'a dyn Fn() -> u64,
    pub slice_end_ns: u64,
}

// SAFETY: values and drafts lie in the transaction's `Bump`, which never moves or reuses bytes until
// it is cleared, and a run ends its invocation before it clears the transaction or changes `args`.
unsafe impl Host for ClientHost<'_> {
    fn args(&self) -> &[u8] {
        self.args
    }

    fn now_ms(&mut self) -> u64 {
        if let Time::Known(now_ms) = *self.time {
            return now_ms;
        }
        *self.time = Time::Guessed;
        self.guess_ms
    }

    fn get(&mut self, table: u64, key: &[u8]) -> Result<Lookup<'_>, Stop> {
        self.transaction.get(&self.kept, table, key)
    }

    fn announce(&mut self, table: u64, mut keys: Keys<'_>) -> Result<bool, Stop> {
        keys.try_fold(true, |ready, key| {
            Ok(self.transaction.want(&self.kept, table, key)?.1 && ready)
        })
    }

    fn alloc(&mut self, table: u64, key: &[u8], len: usize) -> Result<(u64, &mut [u8]), Stop> {
        self.transaction.alloc(table, key, len)
    }

    fn put(&mut self, handle: u64) -> Result<(), Stop> {
        self.transaction.end_draft(handle, true)
    }

    fn discard(&mut self, handle: u64) -> Result<(), Stop> {
        self.transaction.end_draft(handle, false)
    }

    fn set(
        &mut self,
        table: u64,
        key: &[u8],
        value: &[u8],
        expires_at_ms: u64,
    ) -> Result<(), Stop> {
        self.transaction.write(Key { table, key }, Some((value, expires_at_ms)))
    }

    fn delete(&mut self, table: u64, key: &[u8]) -> Result<(), Stop> {
        self.transaction.write(Key { table, key }, None)
    }

    fn resp(&mut self, bytes: &[u8]) -> Result<(), Stop> {
        self.transaction.resp(bytes)
    }

    fn log(&mut self, text: &str) {
        self.transaction.log(text);
    }

    fn slice_spent(&mut self) -> bool {
        (self.clock)() >= self.slice_end_ns
    }
}
