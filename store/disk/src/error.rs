//! Why the disk could not do something.

use alloc::boxed::Box;

use crate::DeviceError;

/// Why the disk could not do something. What it held before is still there.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A transfer failed.
    #[error("the data disk failed: {0}")]
    Device(#[from] DeviceError),
    /// There are too few free blocks.
    #[error("the data disk is full; enlarge it, or remove a tenant")]
    Full,
    /// The device could not hold even an empty store.
    #[error("the data disk is too small; it needs at least 1 MiB")]
    TooSmall,
    /// It holds something other than a Skelf store.
    #[error("the data disk is neither blank nor Skelf's, so it was left untouched")]
    Foreign,
    /// A later release wrote it.
    #[error(
        "the data disk has format {0}, but this release reads only format 1; use a newer release"
    )]
    Newer(u8),
    /// The named part fails its checksum, or makes no sense.
    #[error("{0} on the data disk is damaged; nothing was overwritten")]
    Damaged(&'static str),
    /// The machine has too little memory left.
    #[error("there is too little memory for the records; give the server more")]
    Memory,
    /// Something went wrong with one tenant.
    #[error("tenant {0}: {1}")]
    Tenant(u64, Box<Error>),
}

impl Error {
    pub(crate) fn of_tenant(self, id: u64) -> Self {
        Self::Tenant(id, Box::new(self))
    }
}
