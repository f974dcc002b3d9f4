//! The processor and the chipset.

pub mod acpi;
pub mod apic;
pub mod clock;
pub mod cores;
pub mod entropy;
pub mod fw_cfg;
pub mod hermit;
pub mod interrupts;
pub mod port;

use core::arch::x86_64::__cpuid;

/// Whether QEMU is translating the code, rather than a processor running it.
pub fn is_emulated() -> bool {
    let vendor = __cpuid(0x4000_0000);
    [vendor.ebx, vendor.ecx, vendor.edx].map(u32::to_le_bytes).as_flattened() == b"TCGTCGTCGTCG"
}
