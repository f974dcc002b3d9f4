//! The one module that touches Hermit.
//!
//! Hermit sets up each processor and its local APIC, finds the cores and the power-off command in
//! ACPI, and reads the real-time clock. It then calls [`hermit_core_main`] on each core, with
//! interrupts off. Its scheduler, allocator and drivers never run.
#![allow(unsafe_code)]

use alloc::vec::Vec;

use hermit::embed;
use skelf_handover::{Handover, PROPERTY, VERSION};

#[unsafe(no_mangle)]
extern "C" fn hermit_core_main() -> ! {
    if core_index() == 0 {
        crate::boot(handover())
    }
    // Tells core 0 that this core has finished with the start-up code.
    embed::boot_next_processor();
    super::cores::join()
}

fn handover() -> &'static Handover {
    let address = embed::fdt().and_then(|tree| tree.root().property(PROPERTY)?.as_usize());
    // SAFETY: the stub put it in the boot area, which stays mapped, and no longer writes to it.
    let handover = unsafe { &*(address.expect("the stub passes a handover") as *const Handover) };
    assert_eq!(handover.version, VERSION, "the stub and the kernel are from different builds");
    handover
}

/// The image's `skelf.toml`.
pub fn image_config() -> &'static [u8] {
    let span = handover().config;
    // SAFETY: as for the handover itself.
    unsafe { core::slice::from_raw_parts(span.start as *const u8, span.bytes() as usize) }
}

/// The running core's number, from 0.
#[inline]
pub fn core_index() -> usize {
    embed::core_id() as usize
}

/// Each core's local APIC id.
pub fn apic_ids() -> Vec<u8> {
    embed::CPU_LOCAL_APIC_IDS.lock().clone()
}

/// Starts the other cores on this core's page tables, and returns once all are up.
pub fn start_cores() {
    embed::boot_next_processor();
}

/// Unix time. Good only soon after boot, since Hermit advances it at the stub's rough rate.
pub fn unix_us() -> u64 {
    embed::now_micros()
}

/// Asks the chipset to cut the power. It may take a moment, or fail.
pub fn request_power_off() {
    embed::poweroff();
}
