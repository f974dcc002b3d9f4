//! Application errors.

use alloc::string::{String, ToString};
use core::fmt;

/// The result of an extension's function, and of the calls it makes.
pub type Result<T, E = Error> = core::result::Result<T, E>;

/// An application error. Returning one discards the invocation's writes and sends its text to the
/// caller.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(String);

impl Error {
    /// The text that the caller gets.
    pub fn message(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl core::error::Error for Error {}

impl From<String> for Error {
    fn from(message: String) -> Self {
        Self(message)
    }
}

impl From<&str> for Error {
    #[cold]
    fn from(message: &str) -> Self {
        Self(message.into())
    }
}

macro_rules! from_display {
    ($($source:ty),* $(,)?) => {$(
        impl From<$source> for Error {
            #[cold]
            fn from(source: $source) -> Self {
                Self(source.to_string())
            }
        }
    )*};
}

from_display!(
    alloc::string::FromUtf8Error,
    core::array::TryFromSliceError,
    core::char::CharTryFromError,
    core::char::ParseCharError,
    core::convert::Infallible,
    core::fmt::Error,
    core::net::AddrParseError,
    core::num::ParseFloatError,
    core::num::ParseIntError,
    core::num::TryFromIntError,
    core::str::ParseBoolError,
    core::str::Utf8Error,
);
#[cfg(feature = "json")]
from_display!(serde_json::Error);

impl<Source, Target: ?Sized> From<zerocopy::SizeError<Source, Target>> for Error {
    fn from(_: zerocopy::SizeError<Source, Target>) -> Self {
        "the bytes are the wrong length for their type".into()
    }
}

impl<Source, Target: ?Sized> From<zerocopy::CastError<Source, Target>> for Error {
    fn from(error: zerocopy::CastError<Source, Target>) -> Self {
        match error {
            zerocopy::CastError::Size(error) => error.into(),
            _ => "the bytes are not aligned for their type".into(),
        }
    }
}
