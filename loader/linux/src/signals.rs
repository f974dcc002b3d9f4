//! Turns an extension's signals into faults, and passes every other signal on.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::{Once, OnceLock};
use std::{mem, ptr};

use skelf_loader::{CpuFault, Registers};

use crate::{thread, watchdog};

/// The watchdog's signal. It is ignored by default, and debuggers pass it silently.
const INTERRUPT: c_int = libc::SIGURG;
const SIGNALS: [c_int; 6] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP, INTERRUPT];
/// The most that one interrupt charges. A hypervisor can take the CPU away unknown to the thread's
/// clock, and one such pause must not pass for a runaway.
const MAX_CHARGE_US: u64 = 2 * watchdog::ALERT_TICK.as_micros() as u64;

/// The application's handlers, in the order of `SIGNALS`.
static PREVIOUS: OnceLock<[libc::sigaction; SIGNALS.len()]> = OnceLock::new();

thread_local! {
    static CPU_AT_LAST_INTERRUPT_US: Cell<u64> = const { Cell::new(0) };
}

pub(crate) fn install() {
    static INSTALLED: Once = Once::new();
    // SAFETY: a zeroed `sigaction` is valid, and `handle` has the signature that SA_SIGINFO needs.
    INSTALLED.call_once(|| unsafe {
        PREVIOUS.get_or_init(|| {
            SIGNALS.map(|signal| {
                let mut previous = mem::zeroed();
                libc::sigaction(signal, ptr::null(), &mut previous);
                previous
            })
        });
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = handle as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESTART;
        libc::sigaddset(&mut action.sa_mask, INTERRUPT);
        for signal in SIGNALS {
            libc::sigaction(signal, &action, ptr::null_mut());
        }
    });
}

/// Lets our signals reach this thread, even if the application blocks all of them in its workers.
pub(crate) fn unblock() {
    // SAFETY: a zeroed set is empty, and only this thread's mask changes.
    unsafe {
        let mut set = mem::zeroed();
        for signal in SIGNALS {
            libc::sigaddset(&mut set, signal);
        }
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, ptr::null_mut());
    }
}

/// Sent with the watchdog's signal, to tell it from an application's use of the same one.
fn mark() -> *mut c_void {
    ptr::from_ref(&PREVIOUS).cast_mut().cast()
}

/// A thread that can be interrupted.
pub(crate) struct Target(libc::pthread_t);

impl Target {
    pub fn this_thread() -> Self {
        // SAFETY: pthread_self has no preconditions.
        Self(unsafe { libc::pthread_self() })
    }

    pub fn interrupt(&self) {
        // SAFETY: the thread is alive, since it leaves the watchdog's round before it exits.
        unsafe { libc::pthread_sigqueue(self.0, INTERRUPT, libc::sigval { sival_ptr: mark() }) };
    }
}

/// Leaves the application's signals to the application's threads.
pub(crate) fn block_all() {
    // SAFETY: the set is initialised before use, and only this thread's mask changes.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigfillset(&mut set);
        libc::pthread_sigmask(libc::SIG_BLOCK, &set, ptr::null_mut());
    }
}

unsafe extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes this signal's information and the interrupted context.
    unsafe {
        if !claim(signal, &*info, &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext) {
            pass_on(signal, info, context);
        }
    }
}

/// Deals with the signal if it is the watchdog's or an extension's.
unsafe fn claim(signal: c_int, info: &libc::siginfo_t, context: &mut libc::mcontext_t) -> bool {
    let (rip, rsp) = (libc::REG_RIP as usize, libc::REG_RSP as usize);
    let mut registers =
        Registers { rip: context.gregs[rip] as u64, rsp: context.gregs[rsp] as u64 };
    let fault = match signal {
        libc::SIGILL => CpuFault::Instruction,
        libc::SIGFPE => CpuFault::Arithmetic,
        libc::SIGTRAP => CpuFault::Breakpoint,
        _ => CpuFault::Memory,
    };
    // SAFETY: this is the runner's own thread, on its signal stack, and the registers are written
    // back below. `si_code` says which fields of `info` are filled; the CPU's own codes are positive.
    let claimed = thread::with_current(|watch| unsafe {
        if signal != INTERRUPT {
            return info.si_code > 0
                && watch.on_fault(&mut registers, fault, info.si_addr() as u64);
        }
        let ours = info.si_code == libc::SI_QUEUE && info.si_value().sival_ptr == mark();
        if ours {
            watch.on_interrupt(&mut registers, ran_us());
        }
        ours
    });
    context.gregs[rip] = registers.rip as i64;
    context.gregs[rsp] = registers.rsp as i64;
    claimed == Some(true)
}

/// The CPU time that this thread has used since its last interrupt.
fn ran_us() -> u32 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `now` is writable, and clock_gettime may be called from a handler.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut now) };
    let now_us = now.tv_sec as u64 * 1_000_000 + now.tv_nsec as u64 / 1000;
    now_us.saturating_sub(CPU_AT_LAST_INTERRUPT_US.replace(now_us)).min(MAX_CHARGE_US) as u32
}

/// Does what would have happened without our handler.
unsafe fn pass_on(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    type Plain = unsafe extern "C" fn(c_int);
    type WithInfo = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
    let position = SIGNALS.iter().position(|known| *known == signal);
    let Some(previous) = PREVIOUS.get().zip(position).map(|(all, at)| &all[at]) else { return };
    // SAFETY: the flags say which signature the application's handler has.
    unsafe {
        match previous.sa_sigaction {
            libc::SIG_DFL | libc::SIG_IGN if signal == INTERRUPT => {}
            libc::SIG_IGN if (*info).si_code <= 0 => {}
            libc::SIG_DFL | libc::SIG_IGN => {
                // It stays pending until this handler returns, and then ends the process.
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
            handler if previous.sa_flags & libc::SA_SIGINFO != 0 => {
                mem::transmute::<usize, WithInfo>(handler)(signal, info, context);
            }
            handler => mem::transmute::<usize, Plain>(handler)(signal),
        }
    }
}
