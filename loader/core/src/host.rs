//! What the server and the client each supply to a running extension.
#![allow(unsafe_code)]

use skelf_abi::Bytes;

use crate::Stop;

/// The answer to a read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lookup<'a> {
    /// The key has a live record.
    Found {
        /// Used in place if 8-byte aligned, and otherwise copied to the arena.
        value: &'a [u8],
        /// Its version; 0 for a write of this invocation's own.
        version: u64,
        /// Unix time of expiry, or 0 for never.
        expires_at_ms: u64,
    },
    /// It has none.
    Absent,
    /// Not here yet. The slice ends with `Step::Waiting` and the next one asks again.
    Wait,
}

/// One invocation's view of the store.
///
/// Methods run on the worker's own stack and are never cut off. They must not panic, which aborts.
/// Keys are already checked to be 1 to 1,024 bytes, and values to be at most 1 MiB. An `Err` ends
/// the invocation at once with `Fault::Host`.
///
/// # Safety
///
/// The extension keeps pointers across calls and slices. Until the invocation's last poll:
///
/// 1. Every value that `get` returned stays in place and unchanged, even one that the invocation
///    wrote itself and has since overwritten or deleted.
/// 2. So does `args`, if it is longer than [`COPIED_ARGS_BYTES`](crate::COPIED_ARGS_BYTES).
/// 3. A buffer from `alloc` stays in place and untouched until its handle is put or discarded.
/// 4. Every poll of one invocation is given a host that keeps these promises for the earlier polls.
pub unsafe trait Host {
    /// The arguments. Asked once, in the first poll.
    fn args(&self) -> &[u8];

    /// Unix time, the same throughout one attempt.
    fn now_ms(&mut self) -> u64;

    /// Reads a key, seeing this invocation's own writes.
    fn get(&mut self, table: u64, key: &[u8]) -> Result<Lookup<'_>, Stop>;

    /// Hears all the keys of a multiget before a `get` for each, so as to prefetch or fetch them
    /// together. `Ok(false)` means wait: the slice ends, and the next one may announce them again.
    fn announce(&mut self, table: u64, keys: Keys<'_>) -> Result<bool, Stop>;

    /// Starts a record. Returns a handle and `len` zeroed bytes, 8-byte aligned.
    fn alloc(&mut self, table: u64, key: &[u8], len: usize) -> Result<(u64, &mut [u8]), Stop>;

    /// Moves a record from `alloc` to the write set, with no expiry. A handle that is not live is
    /// [`Stop::BadHandle`].
    fn put(&mut self, handle: u64) -> Result<(), Stop>;

    /// Gives up a record from `alloc`. A handle that is not live is [`Stop::BadHandle`].
    fn discard(&mut self, handle: u64) -> Result<(), Stop>;

    /// Adds a copy of `value` to the write set. An expiry of 0 means never.
    fn set(&mut self, table: u64, key: &[u8], value: &[u8], expires_at_ms: u64)
    -> Result<(), Stop>;

    /// Adds a deletion to the write set. The SDK has just read the key, to learn if it was there.
    fn delete(&mut self, table: u64, key: &[u8]) -> Result<(), Stop>;

    /// Appends to the reply.
    fn resp(&mut self, bytes: &[u8]) -> Result<(), Stop>;

    /// Takes a log line of at most 1,024 bytes. It is the tenant's text, and not escaped.
    fn log(&mut self, text: &str);

    /// Whether the extension should yield. Asked after every get, put, set and delete, and by
    /// `yield_now`, so it should be cheap.
    fn slice_spent(&mut self) -> bool;
}

/// The keys of one multiget.
#[derive(Clone, Debug)]
pub struct Keys<'a>(core::slice::Iter<'a, Bytes>);

impl<'a> Keys<'a> {
    /// # Safety
    ///
    /// Every key is readable for `'a`.
    pub(crate) unsafe fn new(keys: &'a [Bytes]) -> Self {
        Self(keys.iter())
    }
}

impl<'a> Iterator for Keys<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        // SAFETY: `new` requires every key to be readable for 'a.
        self.0.next().map(|key| unsafe { core::slice::from_raw_parts(key.start, key.len) })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.0.size_hint()
    }
}

impl ExactSizeIterator for Keys<'_> {}
