//! What a host supplies: a partition, or a file.

use alloc::string::String;

/// The unit of every transfer.
pub const BLOCK_BYTES: usize = 4096;

/// Why a transfer failed, in words for the operator.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct DeviceError(pub String);

/// Numbered blocks. Each call returns when it is done, and is never made on a worker's core.
///
/// A buffer is a whole number of blocks, at most 256 KiB, in ordinary memory of any alignment.
/// Until a flush, a power cut may keep any of the 512-byte sectors written and lose the others.
pub trait Device: Send {
    /// How many blocks there are. It may be larger than at the last boot.
    fn blocks(&self) -> u64;

    /// Reads from `block` on. Blocks of a new disk read as zeros.
    fn read(&mut self, block: u64, buffer: &mut [u8]) -> Result<(), DeviceError>;

    /// Writes from `block` on.
    fn write(&mut self, block: u64, buffer: &[u8]) -> Result<(), DeviceError>;

    /// Makes every earlier write survive a power cut.
    fn flush(&mut self) -> Result<(), DeviceError>;
}
