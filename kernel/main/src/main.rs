//! The appliance: finds the machine's parts, then runs the store on them.
#![no_std]
#![no_main]

extern crate alloc;

#[macro_use]
mod console;
mod crash;
mod devices;
mod machine;
mod memory;
mod serve;
mod watchdog;

use skelf_handover::Handover;

use machine::{acpi::Acpi, apic, clock, cores};

/// Core 0 comes here from Hermit.
#[allow(unsafe_code)]
fn boot(handover: &'static Handover) -> ! {
    say!("\nSkelf {}", env!("CARGO_PKG_VERSION"));
    // SAFETY: the firmware's page tables stay in use until `memory::init`, which runs only here.
    // Hermit's own state is in the kernel's image, and it has finished with the ACPI tables.
    let acpi = unsafe {
        let acpi = Acpi::find(handover.rsdp);
        memory::init(handover);
        acpi
    };
    cores::init(move || {
        let khz = clock::calibrate(&acpi, handover.tsc_khz);
        apic::accept_nmi();
        acpi.claim_power_button();
        say!("cores: {}, counter at {}.{:03} MHz", cores::count(), khz / 1000, khz % 1000);
        match watchdog::init() {
            1 => {}
            slowdown => say!("cores: emulated, so watchdog budgets last {slowdown} times as long"),
        }
        let Err(why) = serve::run(acpi);
        crash::refuse(why)
    })
}
