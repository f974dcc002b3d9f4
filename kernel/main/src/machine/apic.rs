//! The running core's local APIC, in whichever mode Hermit chose (Intel SDM 3A, chapter 12).
#![allow(unsafe_code)]

use skelf_pci::Mmio;
use spin::Once;
use x86_64::instructions::interrupts::without_interrupts;
use x86_64::registers::model_specific::Msr;

use super::interrupts::Vector;
use crate::memory;

const BASE_MSR: u32 = 0x1b;
const X2APIC_MODE: u64 = 1 << 10;
const FIRST_X2APIC_MSR: u32 = 0x800;

const END_OF_INTERRUPT: u32 = 0x0b;
const COMMAND: u32 = 0x30;
const COMMAND_TARGET: u32 = 0x31;
const TIMER: u32 = 0x32;
const NMI_PIN: u32 = 0x36;
const TIMER_START: u32 = 0x38;
const TIMER_NOW: u32 = 0x39;
const TIMER_DIVIDER: u32 = 0x3e;

const DIVIDE_BY_16: u64 = 0b0011;
const AS_NMI: u64 = 0b100 << 8;
const SENDING: u32 = 1 << 12;
const ASSERT: u64 = 1 << 14;

/// Set only in xAPIC mode; in x2APIC mode the registers are MSRs.
static REGISTERS: Once<Mmio> = Once::new();

/// Prepares the running core's timer as a stopped one-shot.
pub fn init() {
    // SAFETY: every processor with an APIC has this MSR.
    let base = unsafe { Msr::new(BASE_MSR).read() };
    if base & X2APIC_MODE == 0 {
        REGISTERS.call_once(|| memory::map_apic(base & !0xfff));
    }
    write(TIMER_START, 0);
    write(TIMER_DIVIDER, DIVIDE_BY_16);
    write(TIMER, Vector::Timer as u64);
}

/// Lets the machine's NMI line reach this core.
pub fn accept_nmi() {
    write(NMI_PIN, AS_NMI);
}

pub fn end_of_interrupt() {
    write(END_OF_INTERRUPT, 0);
}

/// Interrupts this core after `ticks`, in place of any earlier request. 0 stops the timer.
pub fn start_timer(ticks: u32) {
    write(TIMER_START, ticks.into());
}

pub fn timer_ticks_left() -> u32 {
    read(TIMER_NOW)
}

/// Interrupts the core with this APIC id, after every store made so far.
pub fn send(apic_id: u8, vector: Vector) {
    let command = ASSERT | vector as u64;
    if REGISTERS.is_completed() {
        // A handler that sent one of its own in between would change the target.
        without_interrupts(|| {
            while read(COMMAND) & SENDING != 0 {}
            write(COMMAND_TARGET, u64::from(apic_id) << 24);
            write(COMMAND, command);
        });
    } else {
        // SAFETY: fences only order. A write to this MSR does not wait for earlier stores.
        unsafe { core::arch::asm!("mfence", "lfence", options(nostack)) };
        write(COMMAND, u64::from(apic_id) << 32 | command);
    }
}

fn read(register: u32) -> u32 {
    match REGISTERS.get() {
        Some(registers) => registers.read(register as usize * 16),
        // SAFETY: the register exists in x2APIC mode, and reading it changes nothing.
        None => unsafe { Msr::new(FIRST_X2APIC_MSR + register).read() as u32 },
    }
}

fn write(register: u32, value: u64) {
    match REGISTERS.get() {
        Some(registers) => registers.write(register as usize * 16, value as u32),
        // SAFETY: the register exists in x2APIC mode, and every vector has a handler.
        None => unsafe { Msr::new(FIRST_X2APIC_MSR + register).write(value) },
    }
}
