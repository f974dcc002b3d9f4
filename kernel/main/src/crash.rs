//! The ways the machine stops: on request, by refusing to serve, and by a bug.
#![allow(unsafe_code)]

use core::fmt::{self, Write};
use core::sync::atomic::{AtomicBool, Ordering};

use x86_64::registers::control::Cr2;

use crate::console::Serial;
use crate::machine::{cores, hermit, interrupts::Frame};
use crate::memory;

const NMI: u64 = 2;
const FRAMES_MAX: usize = 32;

pub fn power_off() -> ! {
    let _ = writeln!(Serial, "power off");
    hermit::request_power_off();
    cores::halt()
}

/// Says what the operator must put right, and stops.
pub fn refuse(why: impl fmt::Display) -> ! {
    say!("cannot serve: {why}");
    power_off()
}

/// A processor exception that no extension caused.
pub fn fault(frame: &Frame) -> ! {
    let Frame { vector, error_code, rip, rbp, .. } = *frame;
    if vector == NMI {
        report(format_args!("non-maskable interrupt"), rip, rbp);
    }
    let address = Cr2::read_raw();
    report(format_args!("exception {vector}, code {error_code:#x}, address {address:#x}"), rip, rbp)
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    let (rip, rbp);
    // SAFETY: this only reads two registers.
    unsafe { core::arch::asm!("lea {}, [rip]", "mov {}, rbp", out(reg) rip, out(reg) rbp) };
    match info.location() {
        Some(place) => report(format_args!("{} at {place}", info.message()), rip, rbp),
        None => report(format_args!("{}", info.message()), rip, rbp),
    }
}

/// Prints offsets into the kernel's ELF file, which `skelf-image backtrace` turns into names.
fn report(what: fmt::Arguments<'_>, rip: u64, rbp: u64) -> ! {
    static CRASHED: AtomicBool = AtomicBool::new(false);
    if CRASHED.swap(true, Ordering::SeqCst) {
        cores::halt();
    }
    let _ = write!(Serial, "\npanic: core {}: {what}\nbacktrace:", hermit::core_index());
    // A return address lies after its call, and so perhaps in the next function.
    let callers = frames(rbp).map(|[_, caller]| caller.wrapping_sub(1));
    for offset in [rip].into_iter().chain(callers).filter_map(memory::offset_in_kernel) {
        let _ = write!(Serial, " {offset:#x}");
    }
    let _ = writeln!(Serial);
    power_off()
}

/// Follows frame pointers. Each frame starts with the one before and a return address.
fn frames(rbp: u64) -> impl Iterator<Item = [u64; 2]> {
    let read = |at: u64| {
        let readable = at.is_multiple_of(16) && memory::is_stack(at);
        // SAFETY: 16 aligned bytes lie in one page, and that page is mapped.
        readable.then(|| unsafe { (at as *const [u64; 2]).read_volatile() })
    };
    core::iter::successors(read(rbp), move |&[before, _]| read(before)).take(FRAMES_MAX)
}
