//! The C boundary between an extension and its host.
//!
//! An extension exports [`ENTRY_SYMBOL`] and [`VERSION_SYMBOL`], and imports only the functions in
//! [`imports`] and C's memory functions. Any change to this file's layouts or meanings raises
//! [`VERSION`].
#![no_std]

/// The version of this boundary. A host loads no other.
pub const VERSION: u32 = 1;
/// The exported `u32` that holds the [`VERSION`] an extension was built for.
pub const VERSION_SYMBOL: &str = "skelf_abi_version";
/// The exported `extern "C" fn(*mut Call) -> u32` that runs one slice. It returns an [`exit`] code.
pub const ENTRY_SYMBOL: &str = "skelf_entry";

/// The longest key. The shortest is one byte.
pub const MAX_KEY_BYTES: usize = 1024;
/// The longest value.
pub const MAX_VALUE_BYTES: usize = 1 << 20;
/// The most keys in one multiget.
pub const MAX_MULTIGET_KEYS: usize = 16_384;
/// Error texts, panic messages and log lines are cut to this length.
pub const MAX_TEXT_BYTES: usize = 1024;
/// Arguments, values and write buffers start at a multiple of this.
pub const ALIGN: usize = 8;
/// The size of [`Call::room`].
pub const ROOM_BYTES: usize = 256;

/// What the entry point returns.
pub mod exit {
    /// The function returned `Ok`.
    pub const DONE: u32 = 0;
    /// The function's future is pending.
    pub const PENDING: u32 = 1;
}

/// What a store call returns.
pub mod status {
    /// The call is complete.
    pub const READY: u32 = 0;
    /// The call is complete and the time slice is spent: suspend once, then go on.
    pub const YIELD: u32 = 1;
    /// The records are not here yet: suspend, then make the call again.
    pub const WAIT: u32 = 2;
}

/// A run of bytes.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Bytes {
    /// The first byte.
    pub start: *const u8,
    /// How many there are.
    pub len: usize,
}

impl Bytes {
    /// No bytes at all, as distinct from an empty run.
    pub const NULL: Self = Self { start: core::ptr::null(), len: 0 };

    /// Points at `bytes`.
    #[inline]
    pub const fn new(bytes: &[u8]) -> Self {
        Self { start: bytes.as_ptr(), len: bytes.len() }
    }
}

/// What one invocation keeps between slices.
#[derive(Debug)]
#[repr(C)]
pub struct Call {
    /// The arguments.
    pub args: Bytes,
    /// The extension's suspended task. Null before the first slice; the host never follows it.
    pub task: *mut u8,
    /// The function's position in the artifact's list.
    pub function: u32,
    /// Aligned space in the arena, so that a small task starts with no call to the host.
    pub room: *mut u8,
}

/// The answer to a get. The bytes stay in place until the invocation ends.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Record {
    /// The value, or [`Bytes::NULL`] if the key is absent.
    pub value: Bytes,
    /// The record's version.
    pub version: u64,
    /// Unix time of expiry, or 0 for never.
    pub expires_at_ms: u64,
}

impl Record {
    /// The answer for a key that has no record.
    pub const ABSENT: Self = Self { value: Bytes::NULL, version: 0, expires_at_ms: 0 };
}

/// A record that is being filled.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Draft {
    /// The zeroed value.
    pub start: *mut u8,
    /// Names the draft to the host, which checks it on every use.
    pub handle: u64,
}

/// The host's functions. One that cannot be served does not return: the invocation ends.
#[allow(unsafe_code)]
pub mod imports {
    use super::{Bytes, Draft, Record};

    unsafe extern "C" {
        /// Allocates from the invocation's arena.
        pub fn skelf_arena_alloc(size: usize, align: usize) -> *mut u8;
        /// Returns a block to the arena.
        pub fn skelf_arena_free(block: *mut u8, size: usize, align: usize);
        /// Ends the invocation with a panic.
        pub fn skelf_panic(message: Bytes, file: Bytes, line: u32) -> !;
        /// Ends the invocation with an application error.
        pub fn skelf_fail(message: Bytes) -> !;
        /// Looks up one key and returns a [status](super::status).
        pub fn skelf_get(table: u64, key: Bytes, found: *mut Record) -> u32;
        /// Names the keys of the gets that follow, and returns a status.
        pub fn skelf_announce(table: u64, keys: *const Bytes, count: usize) -> u32;
        /// Starts a record of `len` bytes.
        pub fn skelf_draft(table: u64, key: Bytes, len: usize, draft: *mut Draft);
        /// Adds a draft to the write set and returns a status.
        pub fn skelf_put(handle: u64) -> u32;
        /// Gives up a draft.
        pub fn skelf_discard(handle: u64);
        /// Adds a copy of `value` to the write set and returns a status.
        pub fn skelf_set(table: u64, key: Bytes, value: *const Bytes, expires_at_ms: u64) -> u32;
        /// Adds a deletion to the write set and returns a status.
        pub fn skelf_delete(table: u64, key: Bytes) -> u32;
        /// Appends to the reply.
        pub fn skelf_resp(bytes: Bytes);
        /// Writes a log line.
        pub fn skelf_log(text: Bytes);
        /// The attempt's Unix time.
        pub fn skelf_now_ms() -> u64;
        /// Returns a status that says whether to suspend.
        pub fn skelf_yield() -> u32;
    }
}
