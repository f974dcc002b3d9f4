//! Time, from the time-stamp counter.
#![allow(unsafe_code)]

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{acpi::Acpi, apic, hermit, port};

const ACPI_TIMER_HZ: u128 = 3_579_545;
const ACPI_TIMER_MASK: u32 = 0xff_ffff;
const CALIBRATION_MS: u64 = 100;
/// The ACPI timer wraps after 4.7 s, so a measurement that was held up this long is repeated.
const CALIBRATION_MS_MAX: u64 = 3000;

/// Both rates have 32 fractional bits.
static NS_PER_CYCLE: AtomicU64 = AtomicU64::new(0);
static TIMER_TICKS_PER_NS: AtomicU64 = AtomicU64::new(0);
static BOOT_CYCLES: AtomicU64 = AtomicU64::new(0);
static BOOT_UNIX_NS: AtomicU64 = AtomicU64::new(0);

/// Measures the counter and the APIC timer against ACPI's timer, and returns the counter's rate
/// in kHz. Without that timer, `rough_khz` stands.
pub fn calibrate(acpi: &Acpi, rough_khz: u64) -> u64 {
    BOOT_UNIX_NS.store(hermit::unix_us() * 1000, Relaxed);
    BOOT_CYCLES.store(cycles(), Relaxed);
    let (start, end) = loop {
        apic::start_timer(u32::MAX);
        let start = Reading::take(acpi);
        while cycles() - start.cycles < rough_khz * CALIBRATION_MS {}
        let end = Reading::take(acpi);
        if end.cycles - start.cycles < rough_khz * CALIBRATION_MS_MAX {
            break (start, end);
        }
    };
    apic::start_timer(0);
    let cycles = u128::from(end.cycles - start.cycles);
    let ns = match end.acpi.wrapping_sub(start.acpi) & ACPI_TIMER_MASK {
        0 => cycles * 1_000_000 / u128::from(rough_khz),
        ticks => u128::from(ticks) * 1_000_000_000 / ACPI_TIMER_HZ,
    };
    NS_PER_CYCLE.store(((ns << 32) / cycles) as u64, Relaxed);
    TIMER_TICKS_PER_NS.store(((u128::from(start.apic - end.apic) << 32) / ns) as u64, Relaxed);
    (cycles * 1_000_000 / ns) as u64
}

/// The three counters at one instant.
struct Reading {
    cycles: u64,
    acpi: u32,
    apic: u32,
}

impl Reading {
    /// Keeps the quickest of many tries, since a virtual core can be descheduled in any one.
    fn take(acpi: &Acpi) -> Self {
        let attempt = |_| {
            let before = cycles();
            let (acpi, apic) = (acpi.timer_port().map_or(0, port::read), apic::timer_ticks_left());
            let spread = cycles() - before;
            (spread, Self { cycles: before + spread / 2, acpi, apic })
        };
        (0..64).map(attempt).min_by_key(|(spread, _)| *spread).expect("64 tries").1
    }
}

#[inline]
fn cycles() -> u64 {
    // SAFETY: every x86-64 processor has the counter.
    unsafe { core::arch::x86_64::_rdtsc() }
}

#[inline]
fn scale(value: u64, rate: &AtomicU64) -> u64 {
    ((u128::from(value) * u128::from(rate.load(Relaxed))) >> 32) as u64
}

/// Nanoseconds since boot.
#[inline]
pub fn now_ns() -> u64 {
    scale(cycles().saturating_sub(BOOT_CYCLES.load(Relaxed)), &NS_PER_CYCLE)
}

/// The Unix time at which [`now_ns`] was 0.
pub fn boot_unix_ns() -> u64 {
    BOOT_UNIX_NS.load(Relaxed)
}

pub fn spin_ns(ns: u64) {
    let deadline_ns = now_ns() + ns;
    while now_ns() < deadline_ns {
        core::hint::spin_loop();
    }
}

/// Interrupts this core after `ns`, or as late as the timer allows.
pub fn set_timer(ns: u64) {
    apic::start_timer(scale(ns, &TIMER_TICKS_PER_NS).clamp(1, u32::MAX.into()) as u32);
}
