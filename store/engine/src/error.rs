//! A failure, as a client sees it.

use alloc::borrow::Cow;
use core::fmt;

use skelf_wire::{ErrorCode, Malformed};

/// A stable code, and words that name the cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    /// The code.
    pub code: ErrorCode,
    /// The cause. It may hold a tenant's text.
    pub detail: Cow<'static, str>,
}

impl Error {
    pub(crate) const CONFLICT: Self = Self {
        code: ErrorCode::Conflict,
        detail: Cow::Borrowed("a record changed after it was read"),
    };

    /// An error with `code`.
    pub fn new(code: ErrorCode, detail: impl Into<Cow<'static, str>>) -> Self {
        Self { code, detail: detail.into() }
    }
}

impl From<Malformed> for Error {
    fn from(malformed: Malformed) -> Self {
        Self::new(ErrorCode::Invalid, malformed.0)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.detail)
    }
}

impl core::error::Error for Error {}

impl From<skelf_table::Error> for Error {
    fn from(error: skelf_table::Error) -> Self {
        use skelf_table::Error as Table;
        let code = match error {
            Table::KeyLength => ErrorCode::Invalid,
            Table::ValueLength => ErrorCode::TooLarge,
            Table::TenantFull | Table::MachineFull => ErrorCode::Quota,
            Table::Busy | Table::JournalFull => ErrorCode::Overloaded,
            Table::Conflict => return Self::CONFLICT,
            Table::JournalClosed => ErrorCode::Storage,
            Table::ReadOnly => ErrorCode::ReadOnly,
        };
        Self::new(code, alloc::format!("{error}"))
    }
}
