//! What a PCI driver needs from its host: DMA memory, device registers and configuration space.
//!
//! The kernel implements [`Platform`] and [`Config`]. Drivers see nothing else of it, so their
//! logic also runs in ordinary tests.
#![no_std]

extern crate alloc;

mod config;
mod memory;

pub use config::{Config, Function, Msix};
pub use memory::{Dma, Mmio, Word};

/// The machine, as a driver sees it.
pub trait Platform {
    /// Allocates `len` zeroed bytes, physically contiguous and aligned to 4 KiB, for good.
    fn dma(&self, len: usize) -> Option<Dma>;
    /// Maps `len` bytes of registers, uncached, for good. `physical` need not be page-aligned.
    fn map(&self, physical: u64, len: usize) -> Option<Mmio>;
    /// Spins for at least this long.
    fn delay_us(&self, us: u32);
}

/// The write that a device makes to interrupt one core.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interrupt {
    /// On x86, `0xfee0_0000 | apic_id << 12`.
    pub address: u64,
    /// On x86, the vector.
    pub data: u32,
}

/// Why a device could not be started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The host has no DMA memory left.
    #[error("no memory is left for the device's rings")]
    NoMemory,
    /// A BAR is absent, unassigned or cannot be mapped.
    #[error("BAR {0} is not a usable memory range")]
    Bar(u8),
    /// The device lacks something that the driver needs.
    #[error("the device lacks {0}")]
    Lacks(&'static str),
    /// The device refused a step, or never finished it.
    #[error("the device did not complete {0}")]
    Failed(&'static str),
}

/// Waits up to `limit_ms` for `done`, and names `step` in the error.
pub fn wait_for(
    platform: &dyn Platform,
    step: &'static str,
    limit_ms: u32,
    mut done: impl FnMut() -> bool,
) -> Result<(), Error> {
    for _ in 0..limit_ms.saturating_mul(10) {
        if done() {
            return Ok(());
        }
        platform.delay_us(100);
    }
    Err(Error::Failed(step))
}
