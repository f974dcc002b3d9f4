//! The seam between a runner, its watchdog, and the handlers of interrupts and CPU faults.
//!
//! Each tick, the watchdog asks a [`Sampler`] whether the worker is still in the same slice, and if
//! so interrupts it. The worker's handler calls [`Watch::on_interrupt`], which keeps the account.
//! Only interrupts that the worker really took count, so a descheduled worker is charged nothing.
//! With one core, the worker's own timer calls `on_interrupt` on every tick.
#![allow(unsafe_code)]

use core::ops::Range;
use core::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};

use crate::switch::{self, INTERRUPTED, Top};
use crate::{CpuFault, Fault};

/// The faults that a handler can raise. `Top::stop` holds a position here, plus one.
const RAISED: [Fault; 6] = [
    Fault::Overrun,
    Fault::StackOverflow,
    Fault::Cpu(CpuFault::Memory),
    Fault::Cpu(CpuFault::Instruction),
    Fault::Cpu(CpuFault::Arithmetic),
    Fault::Cpu(CpuFault::Breakpoint),
];

/// The interrupted registers that a handler passes in, and writes back before it returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Registers {
    /// The instruction pointer.
    pub rip: u64,
    /// The stack pointer.
    pub rsp: u64,
}

/// One runner's state, as its watchdog and its handlers see it.
///
/// Only the worker writes it, from its own code or from a handler, so no access needs ordering.
#[derive(Debug, Default)]
#[repr(align(64))]
pub struct Watch {
    budget_us: AtomicU32,
    /// Counts entries and exits, so it is odd during a slice.
    slice: AtomicU64,
    /// Free for the platform, to note which thread the runner is on.
    pub owner: AtomicUsize,
    stack: Range<usize>,
    charged_slice: AtomicU64,
    charged_us: AtomicU32,
}

impl Watch {
    pub(crate) fn new(stack: Range<usize>) -> Self {
        Self { stack, ..Self::default() }
    }

    #[inline]
    pub(crate) fn begin(&self, budget_us: u32) {
        self.budget_us.store(budget_us, Relaxed);
        self.slice.store(self.slice.load(Relaxed) + 1, Relaxed);
    }

    #[inline]
    pub(crate) fn end(&self) {
        self.slice.store(self.slice.load(Relaxed) + 1, Relaxed);
    }

    /// A number that changes whenever a slice begins or ends, and is odd during one.
    pub fn slice(&self) -> u64 {
        self.slice.load(Relaxed)
    }

    /// Charges the running slice `ran_us`, the time that the worker really ran since its last
    /// interrupt, and stops it if that passes its budget. A slice's first interrupt is free,
    /// and so are all but the first in one store call: a slow store is not the extension's doing.
    ///
    /// Extension code is left at once, by changing `registers`. Store code finishes its call first.
    /// This takes no lock and allocates nothing.
    ///
    /// # Safety
    ///
    /// Call it from a handler on the runner's own core or thread, on a stack of the handler's own,
    /// with the interrupted registers, and resume with `registers` as it leaves them.
    pub unsafe fn on_interrupt(&self, registers: &mut Registers, ran_us: u32) {
        let slice = self.slice();
        if slice.is_multiple_of(2) {
            return;
        }
        // SAFETY: a slice is running, and cannot end while its own core is in this handler.
        let top = unsafe { top(&self.stack) };
        let in_extension = self.in_extension(registers);
        if !in_extension && top.stop.compare_exchange(0, INTERRUPTED, Relaxed, Relaxed).is_err() {
            return;
        }
        if self.charged_slice.swap(slice, Relaxed) != slice {
            self.charged_us.store(0, Relaxed);
            return;
        }
        let charged_us = self.charged_us.load(Relaxed).saturating_add(ran_us);
        self.charged_us.store(charged_us, Relaxed);
        if charged_us >= self.budget_us.load(Relaxed) {
            raise(top, Fault::Overrun);
            if in_extension {
                leave(top, registers);
            }
        }
    }

    /// Ends the slice if extension code caused this CPU fault, and says whether it did. `address`
    /// is the one that a memory access failed on, or 0.
    ///
    /// # Safety
    ///
    /// As for [`on_interrupt`](Self::on_interrupt).
    pub unsafe fn on_fault(&self, registers: &mut Registers, kind: CpuFault, address: u64) -> bool {
        if self.slice().is_multiple_of(2) || !self.in_extension(registers) {
            return false;
        }
        // The guard is the only part of the stack that can fault on a read or a write.
        let guard = self.stack.start..self.stack.start + switch::GUARD_BYTES;
        let overflowed = kind == CpuFault::Memory && guard.contains(&(address as usize));
        // SAFETY: a slice is running, and cannot end while its own core is in this handler.
        let top = unsafe { top(&self.stack) };
        raise(top, if overflowed { Fault::StackOverflow } else { Fault::Cpu(kind) });
        leave(top, registers);
        true
    }

    /// Store calls run on the worker's stack, so the stack pointer tells whose code is running.
    fn in_extension(&self, registers: &Registers) -> bool {
        self.stack.contains(&(registers.rsp as usize))
    }
}

/// The last bytes of the stack that has these addresses.
///
/// # Safety
///
/// The stack stays mapped for `'a`, as it does throughout a slice.
#[inline]
pub(crate) unsafe fn top<'a>(stack: &Range<usize>) -> &'a Top {
    // SAFETY: the bytes are mapped and aligned, no frame reaches them, and any value is valid.
    unsafe { &*(stack.end as *const Top).sub(1) }
}

/// The fault that a handler raised in the last slice.
pub(crate) fn raised(top: &Top) -> Option<Fault> {
    RAISED.get((top.stop.load(Relaxed) as usize).checked_sub(1)?).copied()
}

fn raise(top: &Top, fault: Fault) {
    let position = RAISED.iter().position(|raised| *raised == fault).unwrap_or(0);
    top.stop.store(position as u32 + 1, Relaxed);
}

fn leave(top: &Top, registers: &mut Registers) {
    registers.rsp = top.host_rsp.load(Relaxed) as u64;
    registers.rip = switch::abandon as *const () as u64;
}

/// A watchdog's memory of one runner.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sampler {
    slice: u64,
    idle: bool,
}

impl Sampler {
    /// Call once a tick. True if the worker should be interrupted: it is in the same slice as it
    /// was at the last tick.
    pub fn sample(&mut self, watch: &Watch) -> bool {
        let slice = watch.slice();
        let unchanged = core::mem::replace(&mut self.slice, slice) == slice;
        self.idle = unchanged && slice.is_multiple_of(2);
        unchanged && !self.idle
    }

    /// Whether no extension ran between the last two samples.
    pub fn idle(&self) -> bool {
        self.idle
    }
}
