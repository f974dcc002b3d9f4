//! The UEFI stub: loads the kernel and `skelf.toml` from its own partition, leaves the firmware,
//! and enters Hermit.
#![no_std]
#![no_main]
#![allow(unsafe_code)]

extern crate alloc;

mod area;
mod firmware;

use alloc::{format, string::String, vec::Vec};
use core::convert::Infallible;
use core::num::NonZero;

use hermit_entry::boot_info::{BootInfo, HardwareInfo, PlatformInfo, RawBootInfo};
use hermit_entry::elf::KernelObject;
use skelf_handover::{CONFIG_BYTES_MAX, Handover, PROPERTY, RAM_SPANS_MAX, Span, VERSION};
use uefi::runtime::ResetType;
use uefi::{Status, boot, cstr16, println};
use vm_fdt::{FdtWriter, FdtWriterResult};

use area::Area;

const SERIAL_PORT: u16 = 0x3f8;
const STACK_BYTES: usize = 256 << 10;
/// Hermit's entry point adds this to the stack pointer that it is given.
const HERMIT_STACK_BYTES: u64 = 32 << 10;
/// Room for the handover, the boot information and the device tree, with their padding.
const RECORDS_BYTES: usize = 32 << 10;

#[uefi::entry]
fn main() -> Status {
    let Err(why) = load();
    refuse(format_args!("{why}"))
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    refuse(format_args!("{info}"))
}

fn refuse(why: core::fmt::Arguments<'_>) -> ! {
    println!("\ncannot serve: {why}");
    // Long enough to be read on a screen.
    boot::stall(5_000_000);
    uefi::runtime::reset(ResetType::SHUTDOWN, Status::LOAD_ERROR, None)
}

fn load() -> Result<Infallible, String> {
    firmware::check_processor()?;
    let elf = firmware::read(cstr16!("\\skelf.elf"))?.ok_or("the image has no skelf.elf")?;
    let kernel = KernelObject::parse(&elf).map_err(|error| format!("skelf.elf: {error}"))?;
    let config = firmware::read(cstr16!("\\skelf.toml"))?.unwrap_or_default();
    if config.len() > CONFIG_BYTES_MAX {
        return Err(format!("skelf.toml is over {} KiB", CONFIG_BYTES_MAX >> 10));
    }
    let (rsdp, tsc_khz) = (firmware::rsdp()?, firmware::tsc_khz());

    // One table maps 2 MiB in small pages or 1 GiB in large ones. Up to a quarter of memory, or
    // 1 GiB, may go to small pages.
    let memory_mib = firmware::memory_bytes()? as usize >> 20;
    let tables_bytes = (128 + (memory_mib / 4).min(1024) / 2 + memory_mib / 512) << 12;
    let bytes = kernel.mem_size() + tables_bytes + STACK_BYTES + config.len() + RECORDS_BYTES;
    let mut area = Area::new(bytes)?;

    let (image, memory) = area.take(kernel.mem_size());
    let loaded = kernel.load_kernel(memory, image.start);
    let (page_tables, _) = area.take(tables_bytes);
    let (stack, _) = area.take(STACK_BYTES);
    let config = area.copy(&config);
    let ram = [Span::default(); RAM_SPANS_MAX];
    let (handover_at, handover) = area.place(Handover {
        version: VERSION,
        area: area.span(),
        page_tables,
        config,
        rsdp,
        tsc_khz,
        ram,
    });
    let tree = device_tree(handover, handover_at).map_err(|error| format!("{error:?}"))?;
    let hardware_info = HardwareInfo {
        phys_addr_range: 0..0,
        serial_port_base: NonZero::new(SERIAL_PORT),
        device_tree: NonZero::new(area.copy(&tree).start),
    };
    let platform_info = PlatformInfo::Fdt;
    let info = BootInfo { hardware_info, load_info: loaded.load_info, platform_info };
    let (info, _) = area.place(RawBootInfo::from(info));

    // SAFETY: nothing below allocates, frees or calls the firmware, and this never returns.
    let map = unsafe { boot::exit_boot_services(None) };
    firmware::free_memory(map, &mut handover.ram);
    // SAFETY: this is Hermit's entry convention, on a stack that lies in the boot area.
    unsafe {
        core::arch::asm!(
            "cli",
            "mov rsp, {stack}",
            "jmp {entry}",
            stack = in(reg) stack.end - HERMIT_STACK_BYTES,
            entry = in(reg) loaded.entry_point,
            in("rdi") info,
            in("rsi") 0,
            options(noreturn),
        )
    }
}

fn device_tree(handover: &Handover, handover_at: u64) -> FdtWriterResult<Vec<u8>> {
    let mut tree = FdtWriter::new()?;
    let root = tree.begin_node("")?;
    tree.property_string("compatible", "hermit,uefi")?;
    tree.property_u32("#address-cells", 2)?;
    tree.property_u32("#size-cells", 2)?;
    tree.property_u64(PROPERTY, handover_at)?;
    let node = tree.begin_node(&format!("hermit,rsdp@{:x}", handover.rsdp))?;
    tree.property_array_u64("reg", &[handover.rsdp, 1])?;
    tree.end_node(node)?;
    let node = tree.begin_node("hermit,tsc")?;
    tree.property_u64("khz", handover.tsc_khz)?;
    tree.end_node(node)?;
    let node = tree.begin_node("chosen")?;
    tree.end_node(node)?;
    tree.end_node(root)?;
    tree.finish()
}
