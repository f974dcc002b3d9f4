//! What the disk drivers have in common: one request at a time, through one DMA buffer.

use alloc::vec::Vec;

use skelf_pci::{Dma, Function};

use crate::machine::{clock, cores};

/// The most that one request carries.
pub const BUFFER_BYTES: usize = 256 << 10;
const PATIENCE_NS: u64 = 120_000_000_000;
/// How often a request is checked if no interrupt comes.
const POLL_NS: u64 = 1_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Read,
    Write,
    Flush,
}

/// One disk of a controller.
#[derive(Clone, Copy)]
pub struct Volume {
    pub id: u32,
    pub sectors: u64,
    pub sector_bytes: usize,
    pub read_only: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("the disk reported status {0:#x}")]
    Status(u16),
    #[error("a transfer lies outside the data partition")]
    Outside,
    /// The device may still use the buffer, so it gets no further request.
    #[error("the disk stopped answering")]
    Silent,
}

pub trait Driver: Send {
    /// The most bytes that `run` takes, a multiple of 4 KiB.
    fn request_bytes_max(&self) -> usize;

    fn buffer(&mut self) -> &mut Dma;

    /// Moves the buffer's first `bytes` to or from a sector of 512 bytes, and waits.
    fn run(&mut self, volume: u32, op: Operation, sector: u64, bytes: usize)
    -> Result<(), Failure>;
}

pub type Opened = (alloc::boxed::Box<dyn Driver>, Vec<Volume>);

/// Points MSI-X entry 0 at core 0, and says whether the device has it.
pub fn route_interrupt(function: Function<'_>) -> bool {
    function.msix().map(|table| table.route(0, cores::wake_message(0))).is_ok()
}

/// Halts until `finished` gives a request's status, where 0 is success.
pub fn wait(mut finished: impl FnMut() -> Option<u16>) -> Result<(), Failure> {
    let deadline_ns = clock::now_ns() + PATIENCE_NS;
    let mut status = None;
    while status.is_none() && clock::now_ns() < deadline_ns {
        cores::halt_until(clock::now_ns() + POLL_NS, || {
            status = finished();
            status.is_some()
        });
    }
    match status.ok_or(Failure::Silent)? {
        0 => Ok(()),
        status => Err(Failure::Status(status)),
    }
}
