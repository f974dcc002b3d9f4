//! Views of records.

use core::fmt;
use core::ops::{Deref, DerefMut};

use crate::backend;

/// A view of a stored value. It can be held across awaits, and later writes do not change it.
#[derive(Clone)]
pub struct ReadBuf {
    pub(crate) value: backend::Value,
    pub(crate) version: u64,
    pub(crate) expires_at_ms: u64,
}

impl ReadBuf {
    /// The record's version. A key's versions only rise. A write of this invocation's own has none
    /// until it commits, and gives 0.
    #[inline]
    pub fn version(&self) -> u64 {
        self.version
    }

    /// The Unix time at which the record expires, if it does.
    #[inline]
    pub fn expires_at_ms(&self) -> Option<u64> {
        (self.expires_at_ms != 0).then_some(self.expires_at_ms)
    }
}

impl Deref for ReadBuf {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.value.bytes()
    }
}

impl AsRef<[u8]> for ReadBuf {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl fmt::Debug for ReadBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ReadBuf(\"{}\")", self.escape_ascii())
    }
}

/// A zeroed value to fill and give to [`Db::put`](crate::Db::put). Dropping it writes nothing.
pub struct WriteBuf(pub(crate) backend::Draft);

impl Deref for WriteBuf {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.0.bytes()
    }
}

impl DerefMut for WriteBuf {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        self.0.bytes_mut()
    }
}

impl fmt::Debug for WriteBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "WriteBuf(\"{}\")", self.escape_ascii())
    }
}
