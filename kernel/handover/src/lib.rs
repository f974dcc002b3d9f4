//! What the UEFI stub tells the kernel, beside what Hermit's own boot protocol carries.
//!
//! The stub makes one allocation below 4 GiB, the boot area, and the kernel reclaims the rest:
//!
//! ```text
//! | kernel image | page tables | boot stack | Handover | boot info | device tree | skelf.toml |
//! ```
#![no_std]

/// Changes whenever [`Handover`] does.
pub const VERSION: u64 = 1;
/// The device tree's root property that holds the address of the [`Handover`].
pub const PROPERTY: &str = "skelf,handover";
/// The most runs of free memory that are passed on, after neighbours are merged.
pub const RAM_SPANS_MAX: usize = 128;
/// The largest `skelf.toml` that the appliance reads.
pub const CONFIG_BYTES_MAX: usize = 64 << 10;

/// A range of physical addresses.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Span {
    /// The first address.
    pub start: u64,
    /// One past the last address.
    pub end: u64,
}

impl Span {
    /// The size of the range.
    pub fn bytes(&self) -> u64 {
        self.end - self.start
    }
}

/// The stub's findings.
#[repr(C)]
pub struct Handover {
    /// [`VERSION`], as the stub knew it.
    pub version: u64,
    /// The whole boot area.
    pub area: Span,
    /// Room for the kernel's page tables.
    pub page_tables: Span,
    /// The image's `skelf.toml`; empty if it has none.
    pub config: Span,
    /// The address of ACPI's root pointer.
    pub rsdp: u64,
    /// The time-stamp counter's rate, measured against the firmware's delay loop.
    pub tsc_khz: u64,
    /// Free memory, in rising order. Unused entries are empty.
    pub ram: [Span; RAM_SPANS_MAX],
}
