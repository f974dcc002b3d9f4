//! Questions for the firmware and the processor.

use alloc::{format, string::String, vec::Vec};
use core::arch::x86_64::{__cpuid, _rdtsc};

use skelf_handover::Span;
use uefi::boot::{self, MemoryType, PAGE_SIZE};
use uefi::fs::{Error, FileSystem};
use uefi::mem::memory_map::{MemoryDescriptor, MemoryMap, MemoryMapMut, MemoryMapOwned};
use uefi::table::cfg::{ACPI_GUID, ACPI2_GUID};
use uefi::{CStr16, Status};

/// Refuses a processor on which the kernel would fail without a word.
pub fn check_processor() -> Result<(), &'static str> {
    /// SSE3, SSSE3, CMPXCHG16B, SSE4.1, SSE4.2 and POPCNT, in CPUID leaf 1.
    const X86_64_V2: u32 = 1 | 1 << 9 | 1 << 13 | 1 << 19 | 1 << 20 | 1 << 23;
    const FIVE_LEVEL_PAGING: u64 = 1 << 12;
    if __cpuid(1).ecx & X86_64_V2 != X86_64_V2 {
        return Err(
            "the processor lacks SSE4.2; in a virtual machine, choose the host's CPU model",
        );
    }
    let cr4: u64;
    // SAFETY: UEFI programs run in ring 0, and reading CR4 changes nothing.
    unsafe { core::arch::asm!("mov {}, cr4", out(reg) cr4, options(nomem, nostack)) };
    if cr4 & FIVE_LEVEL_PAGING != 0 {
        return Err("the firmware uses 5-level paging; turn that off in its settings");
    }
    Ok(())
}

/// A file on the partition that the stub was loaded from.
pub fn read(path: &CStr16) -> Result<Option<Vec<u8>>, String> {
    let files = boot::get_image_file_system(boot::image_handle());
    let files = files.map_err(|error| format!("cannot open the boot partition: {error}"))?;
    match FileSystem::new(files).read(path) {
        Ok(bytes) => Ok(Some(bytes)),
        Err(Error::Io(error)) if error.uefi_error.status() == Status::NOT_FOUND => Ok(None),
        Err(error) => Err(format!("cannot read {path}: {error}")),
    }
}

pub fn rsdp() -> Result<u64, &'static str> {
    uefi::system::with_config_table(|tables| {
        let find = |guid| tables.iter().find(|table| table.guid == guid);
        let table = find(ACPI2_GUID).or_else(|| find(ACPI_GUID));
        table.map(|table| table.address as u64).ok_or("the firmware has no ACPI tables")
    })
}

/// Never too low: being descheduled only lengthens a delay, so the shortest of several is best.
pub fn tsc_khz() -> u64 {
    const DELAY_MS: u64 = 4;
    // SAFETY: every x86-64 processor has the counter.
    let now = || unsafe { _rdtsc() };
    let measure = |_| {
        let start = now();
        boot::stall(DELAY_MS as usize * 1000);
        (now() - start) / DELAY_MS
    };
    (0..5).map(measure).fold(u64::MAX, u64::min)
}

pub fn memory_bytes() -> Result<u64, String> {
    let map = boot::memory_map(MemoryType::LOADER_DATA);
    let map = map.map_err(|error| format!("cannot read the memory map: {error}"))?;
    Ok(map.entries().filter_map(usable).map(|span| span.bytes()).sum())
}

/// Fills `spans` with the memory that is free once the firmware has left.
pub fn free_memory(mut map: MemoryMapOwned, spans: &mut [Span]) {
    map.sort();
    let mut count = 0;
    for span in map.entries().filter_map(usable) {
        if count > 0 && spans[count - 1].end == span.start {
            spans[count - 1].end = span.end;
        } else if count < spans.len() {
            spans[count] = span;
            count += 1;
        }
    }
}

/// The boot area is `LOADER_CODE`, and so never counts as free.
fn usable(entry: &MemoryDescriptor) -> Option<Span> {
    let free = [
        MemoryType::CONVENTIONAL,
        MemoryType::BOOT_SERVICES_CODE,
        MemoryType::BOOT_SERVICES_DATA,
        MemoryType::LOADER_DATA,
    ];
    let end = entry.phys_start + entry.page_count * PAGE_SIZE as u64;
    free.contains(&entry.ty).then_some(Span { start: entry.phys_start, end })
}
