//! Why a write was refused.

/// Why a write was refused. A refused write has changed nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The key is empty or too long.
    #[error("a key must be 1 to 1,024 bytes long")]
    KeyLength,
    /// The value is too long.
    #[error("a value must be at most 1 MiB long")]
    ValueLength,
    /// The tenant has used its quota.
    #[error("the tenant's memory quota is used up")]
    TenantFull,
    /// The pool has no run of free pages that is long enough.
    #[error("the server's memory is full")]
    MachineFull,
    /// Room has been made, but pins still hold it. Drop yours and try again.
    #[error("freed memory is still being read; try again")]
    Busy,
    /// Something read, or expected, has changed.
    #[error("a record changed after it was read")]
    Conflict,
    /// The journal has no room until the disk catches up.
    #[error("the durable log is full; try again")]
    JournalFull,
    /// The disk behind the journal is full or failing.
    #[error("the data disk is full or failing, so durable writes are refused")]
    JournalClosed,
    /// The heap takes no writes for now.
    #[error("the tenant is read-only")]
    ReadOnly,
}
