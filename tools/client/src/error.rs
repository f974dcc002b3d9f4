//! The one error type of the data clients.

use std::fmt::{self, Write};

use skelf_wire::{ErrorCode, Malformed};

/// A result with this crate's [`Error`].
pub type Result<T> = std::result::Result<T, Error>;

/// Why an operation failed. It had no effect unless the code is [`ErrorCode::OutcomeUnknown`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    code: ErrorCode,
    message: String,
}

impl Error {
    /// An error with a stable code, and detail that may be empty.
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub(crate) fn from_reply(code: ErrorCode, detail: &[u8]) -> Self {
        Self::new(code, String::from_utf8_lossy(detail))
    }

    /// The stable code.
    pub fn code(&self) -> ErrorCode {
        self.code
    }

    /// The detail, unescaped. It may be an extension's own text.
    pub fn message(&self) -> &str {
        &self.message
    }
}

/// Control characters are escaped, so that a tenant's text cannot drive a terminal.
impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.code, if self.message.is_empty() { "" } else { ": " })?;
        self.message.chars().try_for_each(|c| match c.is_control() {
            true => write!(f, "{}", c.escape_default()),
            false => f.write_char(c),
        })
    }
}

impl std::error::Error for Error {}

impl From<Malformed> for Error {
    fn from(malformed: Malformed) -> Self {
        Self::new(ErrorCode::Other, format!("the server sent a {malformed}"))
    }
}
