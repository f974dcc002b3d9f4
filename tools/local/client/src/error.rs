//! Why a call failed.

/// Why a call failed. Only after [`Error::OutcomeUnknown`] may it have changed anything.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error("no such key")]
    NotFound,
    #[error("the key exists, or has changed since it was read")]
    Exists,
    #[error("the value is larger than 1 MiB, or than the room for it")]
    TooLarge,
    #[error("a key must have 1 to 250 bytes")]
    BadKey,
    #[error("the value is not a decimal number")]
    NotANumber,
    #[error("the tenant's memory is full")]
    Full,
    #[error("{0}")]
    Denied(String),
    #[error("no Skelf server answers on this machine: {0}")]
    Unreachable(String),
    #[error("the server went away or stopped answering, and the write may have taken effect")]
    OutcomeUnknown,
    #[error("the server refused: {0}")]
    Refused(String),
}

/// The result of a call.
pub type Result<T> = std::result::Result<T, Error>;
