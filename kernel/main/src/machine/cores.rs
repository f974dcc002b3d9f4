//! The cores: starting them, putting them to sleep, and waking them.
#![allow(unsafe_code)]

use alloc::{boxed::Box, vec::Vec};
use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU64};

use skelf_pci::Interrupt;
use spin::{Mutex, Once};
use x86_64::instructions::{hlt, interrupts as flag, tlb};

use super::interrupts::{self, Vector};
use super::{apic, clock, hermit};
use crate::{memory, watchdog};

/// Cores beyond this many stay halted.
pub const CORES_MAX: usize = 64;
const STACK_BYTES: usize = 512 << 10;

type Job = Box<dyn FnOnce() + Send>;

#[repr(align(128))]
struct Core {
    apic_id: u8,
    stack: Range<usize>,
    job: Mutex<Option<Job>>,
    /// Whether it takes interrupts yet.
    online: AtomicBool,
    /// A wake-up has come since the last sleep ended.
    woken: AtomicBool,
    asleep: AtomicBool,
    /// When the present sleep must end.
    alarm_ns: AtomicU64,
    /// The value of `FLUSHES` when it last flushed its TLB.
    flushed: AtomicU64,
}

static CORES: Once<Vec<Core>> = Once::new();
static FLUSHES: AtomicU64 = AtomicU64::new(0);

fn all() -> &'static [Core] {
    CORES.get().map_or(&[], Vec::as_slice)
}

fn this() -> &'static Core {
    &all()[hermit::core_index()]
}

pub fn count() -> usize {
    all().len()
}

/// Moves core 0 to its own stack and interrupt handlers, and runs `job` there.
pub fn init(job: impl FnOnce() + Send + 'static) -> ! {
    let core = |apic_id| Core {
        apic_id,
        stack: memory::stack(STACK_BYTES).expect("memory for a core's stack"),
        job: Mutex::new(None),
        online: AtomicBool::new(false),
        woken: AtomicBool::new(false),
        asleep: AtomicBool::new(false),
        alarm_ns: AtomicU64::new(u64::MAX),
        flushed: AtomicU64::new(0),
    };
    CORES.call_once(|| hermit::apic_ids().into_iter().take(CORES_MAX).map(core).collect());
    assign(0, job);
    join()
}

/// Gives a core the one thing that it will ever do.
pub fn assign(index: usize, job: impl FnOnce() + Send + 'static) {
    *all()[index].job.lock() = Some(Box::new(job));
    wake(index);
}

/// Starts the other cores. Each sleeps until it is assigned a job.
pub fn start_others() {
    memory::with_startup_page(hermit::start_cores);
}

/// Where each core arrives from Hermit.
pub fn join() -> ! {
    extern "C" fn run() -> ! {
        interrupts::install();
        apic::init();
        this().online.store(true, SeqCst);
        on_flush();
        flag::enable();
        loop {
            let job = this().job.lock().take();
            job.map_or_else(|| sleep_until(u64::MAX), |job| job());
        }
    }
    let Some(Core { stack, .. }) = all().get(hermit::core_index()) else { halt() };
    // SAFETY: the stack is this core's alone, and nothing returns to the old one. A zero frame
    // pointer ends backtraces.
    unsafe {
        core::arch::asm!("mov rsp, {}", "xor ebp, ebp", "call {}", in(reg) stack.end, sym run,
            options(noreturn))
    }
}

/// Halts this core until `deadline_ns` or a wake-up, counting any since the last sleep.
pub fn sleep_until(deadline_ns: u64) {
    let core = this();
    core.asleep.store(true, SeqCst);
    halt_until(deadline_ns, || core.woken.swap(false, SeqCst));
    core.asleep.store(false, Relaxed);
}

/// Halts this core until `done`, which is asked after each interrupt, or until `deadline_ns`.
/// Returns whether it is done.
pub fn halt_until(deadline_ns: u64, mut done: impl FnMut() -> bool) -> bool {
    flag::disable();
    let done = loop {
        let done = done();
        if done || clock::now_ns() >= deadline_ns {
            break done;
        }
        this().alarm_ns.store(deadline_ns, Relaxed);
        set_timer();
        flag::enable_and_hlt();
        flag::disable();
    };
    this().alarm_ns.store(u64::MAX, Relaxed);
    flag::enable();
    done
}

/// The timer has fired, for the alarm or for the watchdog.
pub fn on_timer() {
    if this().alarm_ns.load(Relaxed) <= clock::now_ns() {
        this().alarm_ns.store(u64::MAX, Relaxed);
    }
    set_timer();
}

fn set_timer() {
    let watchdog_ns = if hermit::core_index() == 0 { watchdog::next_look_ns() } else { u64::MAX };
    match this().alarm_ns.load(Relaxed).min(watchdog_ns) {
        u64::MAX => apic::start_timer(0),
        at_ns => clock::set_timer(at_ns.saturating_sub(clock::now_ns())),
    }
}

/// Ends a core's sleep, or its next one.
pub fn wake(index: usize) {
    let core = &all()[index];
    if !core.woken.swap(true, SeqCst) && core.asleep.load(SeqCst) {
        apic::send(core.apic_id, Vector::Wake);
    }
}

pub fn interrupt(index: usize, vector: Vector) {
    apic::send(all()[index].apic_id, vector);
}

/// The message with which a device wakes a core.
pub fn wake_message(index: usize) -> Interrupt {
    let address = 0xfee0_0000 | u64::from(all()[index].apic_id) << 12;
    Interrupt { address, data: Vector::Wake as u32 }
}

pub fn on_wake() {
    this().woken.store(true, Relaxed);
}

/// Returns once every core has forgotten the page table entries changed so far.
pub fn flush_everywhere() {
    let flush = FLUSHES.fetch_add(1, SeqCst) + 1;
    let behind = |core: &&Core| core.online.load(SeqCst) && core.flushed.load(Acquire) < flush;
    all().iter().filter(behind).for_each(|core| apic::send(core.apic_id, Vector::Flush));
    while all().iter().any(|core| behind(&core)) {
        core::hint::spin_loop();
    }
}

pub fn on_flush() {
    let flush = FLUSHES.load(SeqCst);
    tlb::flush_all();
    this().flushed.store(flush, Release);
}

/// Stops this core for good.
pub fn halt() -> ! {
    flag::disable();
    loop {
        hlt();
    }
}
