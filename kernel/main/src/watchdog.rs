//! Stops extensions that fault or do not yield.
//!
//! Core 0's timer interrupt looks at every core once a tick, whatever core 0 itself is doing, and
//! interrupts one that is still in the same slice. Each interrupt that a core takes charges it at
//! most one tick, so a virtual core that was descheduled pays for one, however long it was away.
#![allow(unsafe_code)]

use alloc::sync::Arc;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};

use skelf_loader::{CpuFault, Registers, Sampler, Watch};
use spin::{Mutex, Once};
use x86_64::registers::{control::Cr2, rflags::RFlags};

use crate::machine::cores::{self, CORES_MAX};
use crate::machine::interrupts::{Frame, Vector};
use crate::machine::{self, clock, hermit::core_index};

/// The watchdog dozes once no extension has run for this long.
const BUSY_NS: u64 = 100_000_000;
/// It still looks this often, since a worker's call to `entering` can cross with its dozing off.
const DOZING_TICK_NS: u64 = 250_000_000;

struct Pace {
    tick_ns: u64,
    /// Time is charged to a budget at one part in this many.
    slowdown: u64,
}

const HARDWARE: Pace = Pace { tick_ns: 500_000, slowdown: 1 };
const EMULATED: Pace = Pace { tick_ns: 5_000_000, slowdown: 25 };

#[repr(align(128))]
struct Post {
    /// Null, or an `Arc` that is never dropped.
    watch: AtomicPtr<Watch>,
    charged_at_ns: AtomicU64,
}

static PACE: Once<Pace> = Once::new();
static POSTS: [Post; CORES_MAX] =
    [const { Post { watch: AtomicPtr::new(ptr::null_mut()), charged_at_ns: AtomicU64::new(0) } };
        CORES_MAX];
static DOZING: AtomicBool = AtomicBool::new(true);
static NEXT_LOOK_NS: AtomicU64 = AtomicU64::new(u64::MAX);

impl Post {
    fn watch(&self) -> Option<&'static Watch> {
        // SAFETY: see the field.
        unsafe { self.watch.load(Acquire).as_ref() }
    }
}

/// Sets the pace, and returns how many times longer than their setting budgets last.
pub fn init() -> u64 {
    PACE.call_once(|| if machine::is_emulated() { EMULATED } else { HARDWARE }).slowdown
}

/// A worker is about to run extension code.
#[inline]
pub fn entering(watch: &Arc<Watch>) {
    let post = &POSTS[core_index()];
    if !ptr::eq(post.watch.load(Relaxed), Arc::as_ptr(watch)) {
        post.watch.store(Arc::into_raw(watch.clone()).cast_mut(), Release);
    }
    if DOZING.load(Relaxed) && DOZING.swap(false, SeqCst) {
        cores::interrupt(0, Vector::Timer);
    }
}

/// When core 0's timer must next fire.
pub fn next_look_ns() -> u64 {
    NEXT_LOOK_NS.load(Relaxed)
}

pub fn on_timer(frame: &mut Frame) {
    struct Round {
        samplers: [Option<Sampler>; CORES_MAX],
        /// When an extension was last seen running; `None` while dozing.
        busy_at_ns: Option<u64>,
    }
    /// Only this handler on core 0 takes the lock, so it never waits.
    static ROUND: Mutex<Round> =
        Mutex::new(Round { samplers: [None; CORES_MAX], busy_at_ns: None });
    let Some(pace) = PACE.get().filter(|_| core_index() == 0) else { return };
    let (mut round, now_ns) = (ROUND.lock(), clock::now_ns());
    if round.busy_at_ns.is_none() && !DOZING.load(SeqCst) {
        round.busy_at_ns = Some(now_ns);
    } else if now_ns < next_look_ns() {
        return;
    }
    for (core, post) in POSTS.iter().enumerate().take(cores::count()) {
        let Some(watch) = post.watch() else { continue };
        let sampler = round.samplers[core].get_or_insert_default();
        match sampler.sample(watch) {
            true if core == 0 => on_stop(frame),
            true => cores::interrupt(core, Vector::Stop),
            false => {}
        }
        if !sampler.idle() {
            round.busy_at_ns = Some(now_ns);
        }
    }
    round.busy_at_ns = round.busy_at_ns.filter(|&at_ns| now_ns - at_ns < BUSY_NS);
    let dozing = round.busy_at_ns.is_none();
    // Workers read this line before every slice, so it is written only to change it.
    if DOZING.load(Relaxed) != dozing {
        DOZING.store(dozing, SeqCst);
    }
    NEXT_LOOK_NS.store(now_ns + if dozing { DOZING_TICK_NS } else { pace.tick_ns }, Relaxed);
}

pub fn on_stop(frame: &mut Frame) {
    let (Some(pace), post, now_ns) = (PACE.get(), &POSTS[core_index()], clock::now_ns()) else {
        return;
    };
    let ran_ns = now_ns.saturating_sub(post.charged_at_ns.swap(now_ns, Relaxed)).min(pace.tick_ns);
    let ran_us = (ran_ns / pace.slowdown / 1000) as u32;
    // SAFETY: this is a handler on the runner's core, and `redirect` resumes where it is told.
    redirect(frame, |watch, registers| unsafe { watch.on_interrupt(registers, ran_us) });
}

pub fn on_fault(frame: &mut Frame) {
    let (kind, address) = match frame.vector {
        0 | 4 | 16 | 19 => (CpuFault::Arithmetic, 0),
        1 | 3 => (CpuFault::Breakpoint, 0),
        6 | 7 => (CpuFault::Instruction, 0),
        14 => (CpuFault::Memory, Cr2::read_raw()),
        _ => (CpuFault::Memory, 0),
    };
    // SAFETY: as in `on_stop`.
    let caught = redirect(frame, |watch, regs| unsafe { watch.on_fault(regs, kind, address) });
    if caught != Some(true) {
        crate::crash::fault(frame);
    }
}

/// Lets this core's watch choose where the interrupted code resumes.
fn redirect<T>(frame: &mut Frame, decide: impl FnOnce(&Watch, &mut Registers) -> T) -> Option<T> {
    let before = Registers { rip: frame.rip, rsp: frame.rsp };
    let mut after = before;
    let outcome = decide(POSTS.get(core_index())?.watch()?, &mut after);
    if after != before {
        // The worker's own code starts with none of the extension's flags.
        (frame.rip, frame.rsp, frame.rflags) =
            (after.rip, after.rsp, RFlags::INTERRUPT_FLAG.bits());
    }
    Some(outcome)
}
