//! How a protocol on a byte stream, such as memcached's or HTTP, talks to the host that carries it.
//!
//! The host hands a connection all its unconsumed input, and a buffer to append output to.

/// The most unconsumed input that a connection ever needs.
pub const MAX_INPUT_BYTES: usize = crate::MAX_VALUE_BYTES + (16 << 10);
/// A connection stops once its output passes this, which it does by one value at most.
pub const OUTPUT_PAUSE_BYTES: usize = 64 << 10;

/// What one turn of a connection did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    /// How many bytes at the front of the input are done with.
    pub consumed: usize,
    /// When the next turn is due.
    pub next: Next,
}

/// When a connection wants its next turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// When more input has arrived.
    Input,
    /// When the output has drained, with or without more input.
    More,
    /// Soon: it waits on a call or the disk. The output so far may be sent.
    Waiting,
    /// Never. Send the output, then close.
    Close,
}
