//! Runs a call, one slice at a time, as an optimistic transaction that is retried on conflict.

mod guess;
mod habit;
mod report;
mod view;

use alloc::{format, sync::Arc};
use core::cell::Cell;

use skelf_loader::{Bounds, Fault, Invocation, Runner, Step};
use skelf_table::{Change, Heap, Hint};
use skelf_wire::stats::{CallStats, LogKind, bucket_of};
use skelf_wire::{ErrorCode, Limits, MAX_MESSAGE_BYTES, Status, flags};

pub(crate) use self::guess::Guess;
pub(crate) use self::habit::Habit;
pub(crate) use self::report::Report;
use self::view::{Attempt, View};
use crate::costs::Costs;
use crate::extension::Function;
use crate::queue::Caller;
use crate::replies::Replies;
use crate::reservation::Reservation;
use crate::{Error, Outbox, Platform, Tenant};

/// How long a call runs before its store calls and `yield_now` really yield.
pub(crate) const SLICE_NS: u64 = 10_000;
/// The slice of a call that may be handed back, so that little is wasted if it is.
pub(crate) const PROBE_SLICE_NS: u64 = 2_000;
/// A call that has come this far is finished here: handing it back would waste too much.
const MAX_PUSHBACK_NS: u64 = 100_000;
/// After this many attempts, a call reserves its keys.
const ATTEMPTS_BEFORE_RESERVING: u32 = 3;
/// A suspended call checks its reads this often, so that a doomed attempt ends early.
const SLICES_PER_VALIDATION: u32 = 64;
/// Committing or freeing more than this takes long enough to be timed, and charged to the tenant.
const HEAVY_BYTES: usize = 32 << 10;
const HEAVY_RECORDS: usize = 16;
/// A call that takes this long is logged.
const SLOW_NS: u64 = 100_000_000;

/// A call's state between slices.
#[derive(Default)]
pub(crate) struct Call {
    /// Dropped before `attempt`, into which it points.
    invocation: Option<Invocation>,
    attempt: Attempt,
    attempts: u32,
    slices: u32,
    cpu_ns: u64,
    reservation: Option<Reservation>,
}

impl Call {
    /// About how much memory it holds.
    pub fn footprint(&self) -> usize {
        self.attempt.footprint() + self.invocation.as_ref().map_or(0, Invocation::arena_bytes)
    }

    /// The lookups that a paused call asked for. `heap` is its tenant's.
    #[inline]
    pub fn announced<'a>(
        &'a self,
        heap: &'a Heap,
    ) -> impl Iterator<Item = (&'a Heap, u64, &'a Cell<Hint>)> {
        self.attempt.announced(heap)
    }

    /// Says that a paused call is the next to go on.
    #[inline]
    pub fn warm(&self) {
        self.attempt.warm();
    }

    /// Makes it ready for another call.
    #[inline]
    pub fn reset(&mut self, runner: &mut Runner) {
        self.end_attempt(runner);
        (self.attempts, self.cpu_ns, self.reservation) = (0, 0, None);
    }

    #[inline]
    fn end_attempt(&mut self, runner: &mut Runner) {
        if let Some(invocation) = self.invocation.take() {
            runner.recycle(invocation);
        }
        self.attempt.reset();
        self.slices = 0;
    }
}

/// What a call is.
pub(crate) struct Target<'a> {
    pub caller: Caller<'a>,
    pub tenant: &'a Arc<Tenant>,
    pub limits: &'a Limits,
    pub function: &'a Function,
    pub args: &'a [u8],
    pub arrived_ns: u64,
    pub stats: &'a mut CallStats,
    /// Where to note the key that it read first, if that is wanted.
    pub guess: Option<&'a mut Option<Guess>>,
}

/// The parts of a worker that one slice uses.
pub(crate) struct Slice<'a> {
    pub out: &'a mut dyn Outbox,
    pub replies: &'a mut Replies,
    pub runner: &'a mut Runner,
    pub report: &'a mut Report,
    pub costs: &'a mut Costs,
    pub clock: &'a dyn Platform,
    pub worker: usize,
    pub overloaded: bool,
    /// Whether the slice may end early, for the records of a multiget to be prefetched.
    pub may_pause: bool,
    /// The time at the start of the slice, and after it the time at its end.
    pub now_ns: &'a mut u64,
    pub now_ms: u64,
}

/// How a slice left its call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ran {
    /// The caller has been answered, and the call is reset.
    Ended,
    /// It waits while [`Call::announced`] are loaded, and should go on very soon.
    Paused,
    /// It needs another turn.
    Suspended,
}

/// What follows a slice.
enum Next {
    Suspend,
    Retry,
    Pushback,
    /// The caller has been answered.
    Done,
    Fail(Error),
}

impl Slice<'_> {
    /// Runs one slice.
    #[inline]
    pub fn run(mut self, target: &mut Target<'_>, call: &mut Call) -> Ran {
        let pushable = self.overloaded
            && target.caller.has(flags::PUSHABLE)
            && call.attempts <= 1
            && target.function.outlasts_probe.holds();
        let step = self.poll(target, call, pushable && call.cpu_ns < MAX_PUSHBACK_NS);
        if call.attempt.expiring {
            self.now_ms = self.clock.unix_ms();
        }
        let heavy = call.footprint() > HEAVY_BYTES || call.attempt.records() > HEAVY_RECORDS;
        let ran = self.conclude(target, call, step, pushable);
        if heavy {
            *self.now_ns = self.clock.now_ns();
        }
        ran
    }

    #[inline]
    fn conclude(
        &mut self,
        target: &mut Target<'_>,
        call: &mut Call,
        step: Step,
        pushable: bool,
    ) -> Ran {
        let next = match step {
            Step::Done => self.commit(target, call),
            Step::Waiting => return Ran::Paused,
            Step::Yielded => self.after_yield(target, call, pushable),
            Step::Failed | Step::Stopped(_) => self.after_failure(target, call, step),
        };
        match next {
            Next::Suspend => return Ran::Suspended,
            Next::Retry => match self.retry(target, call) {
                Ok(()) => return Ran::Suspended,
                Err(error) => self.fail(target, call, &error),
            },
            Next::Pushback => {
                target.stats.pushbacks += 1;
                let body = self.report.pushback(
                    target.tenant.heap(),
                    &call.attempt,
                    target.function.version,
                );
                self.replies.answer(self.out, target.caller, target.tenant, Status::Pushback, body);
            }
            Next::Done => self.account(target, call, None),
            Next::Fail(error) => self.fail(target, call, &error),
        }
        call.reset(self.runner);
        Ran::Ended
    }

    #[inline]
    fn poll(&mut self, target: &mut Target<'_>, call: &mut Call, probing: bool) -> Step {
        let (program, limits) = (&target.function.code.program, target.limits);
        let invocation = call.invocation.get_or_insert_with(|| {
            call.attempts += 1;
            call.attempt.now_ms = self.now_ms;
            let bounds =
                Bounds { arena_bytes: limits.arena_bytes as usize, budget_us: limits.watchdog_us };
            self.runner.start(program, target.function.entry, bounds)
        });
        let began_ns = *self.now_ns;
        let mut view = View {
            attempt: &mut call.attempt,
            heap: target.tenant.heap(),
            args: target.args,
            worker: self.worker,
            clock: self.clock,
            slice_ends_ns: began_ns + if probing { PROBE_SLICE_NS } else { SLICE_NS },
            work: 0,
            stored: false,
            may_pause: self.may_pause,
        };
        let step = self.runner.poll(program, invocation, &mut view);
        *self.now_ns = self.clock.now_ns();
        // The watchdog lets no slice run much past its budget, so more than that was time during
        // which the core was descheduled.
        let used_ns =
            self.now_ns.saturating_sub(began_ns).min(u64::from(limits.watchdog_us) * 2000);
        call.slices += 1;
        let (before_ns, ended) = (call.cpu_ns, matches!(step, Step::Done | Step::Failed));
        call.cpu_ns += used_ns;
        target.function.outlasts_probe.note(before_ns, call.cpu_ns, ended);
        target.function.outlasts_slice.note(before_ns, call.cpu_ns, ended);
        target.stats.cpu_ns += used_ns;
        if let Some(guess) = &mut target.guess {
            **guess = Guess::learn(target.args, &call.attempt.transaction);
        }
        step
    }

    /// Whether the attempt's reads all held at one moment. A lone read of this slice always did.
    #[inline]
    fn consistent(&self, target: &Target<'_>, call: &Call) -> bool {
        let (heap, Attempt { pinned, transaction, now_ms, .. }) =
            (target.tenant.heap(), &call.attempt);
        let Some((pin, stamp)) = pinned else { return true };
        let unexpired = !call.attempt.expiring || *now_ms == self.now_ms;
        (unexpired
            && (heap.is_unchanged_since(*stamp)
                || call.slices == 1 && transaction.reads().len() == 1))
            || heap.validate(pin, transaction, self.now_ms).is_ok()
    }

    #[inline]
    fn commit(&mut self, target: &mut Target<'_>, call: &mut Call) -> Next {
        let Target { caller, tenant, .. } = *target;
        let dry_run = caller.has(flags::DRY_RUN);
        if dry_run || call.attempt.transaction.writes().len() == 0 {
            if !self.consistent(target, call) {
                return Next::Retry;
            } else if dry_run {
                self.trace(target, &call.attempt, Status::Ok, &call.attempt.reply);
            } else {
                self.replies.answer(self.out, caller, tenant, Status::Ok, &call.attempt.reply);
            }
            if call.attempt.records() <= 1 {
                self.costs.sample_invoke(call.cpu_ns);
            }
            return Next::Done;
        }
        let Attempt { transaction, reply, pinned, .. } = &mut call.attempt;
        if call.reservation.is_none()
            && tenant.unreserved(transaction.writes().filter_map(written_key)).is_err()
        {
            // Polling an ended invocation only repeats its end, so this waits a turn to commit.
            return self.over_limit(target, call).map_or(Next::Suspend, |_| Next::Retry);
        }
        // The invocation has ended, and a full heap may need the memory that the pin holds.
        *pinned = None;
        let apply = || Ok(tenant.heap().commit(transaction, self.now_ms).map(|_| &reply[..])?);
        match self.replies.commit(self.out, caller, tenant, reply.len(), apply) {
            Ok(()) => Next::Done,
            Err(error) if error.code == ErrorCode::Conflict => Next::Retry,
            Err(error) => Next::Fail(error),
        }
    }

    fn after_yield(&mut self, target: &mut Target<'_>, call: &Call, pushable: bool) -> Next {
        if let Some(error) = self.over_limit(target, call) {
            if call.attempts > 1 || !self.consistent(target, call) {
                return Next::Retry;
            }
            target.tenant.throttle.trip(*self.now_ns, call.cpu_ns);
            Next::Fail(error)
        } else if pushable
            && call.cpu_ns < MAX_PUSHBACK_NS + SLICE_NS
            && self.costs.costs_more_than_it_saves(call.cpu_ns, call.attempt.records())
        {
            Next::Pushback
        } else if call.slices.is_multiple_of(SLICES_PER_VALIDATION)
            && !self.consistent(target, call)
        {
            Next::Retry
        } else {
            Next::Suspend
        }
    }

    #[cold]
    fn after_failure(&mut self, target: &mut Target<'_>, call: &mut Call, step: Step) -> Next {
        if step == Step::Stopped(Fault::Overrun) {
            target.stats.watchdog_stops += 1;
            target.tenant.throttle.trip(*self.now_ns, u64::from(target.limits.watchdog_us) * 1000);
        }
        // What came of reads that never held together is no error of the extension's.
        if !self.consistent(target, call) {
            return Next::Retry;
        }
        let code = match step {
            Step::Failed => ErrorCode::Application,
            Step::Stopped(Fault::OutOfMemory) => ErrorCode::Overloaded,
            _ => ErrorCode::Fault,
        };
        let message = call.invocation.as_ref().map_or("", Invocation::message);
        Next::Fail(
            call.attempt
                .refusal
                .take()
                .unwrap_or_else(|| Error::new(code, alloc::string::String::from(message))),
        )
    }

    fn over_limit(&self, target: &Target<'_>, call: &Call) -> Option<Error> {
        let Limits { call_cpu_ms, call_elapsed_ms, .. } = *target.limits;
        let detail = if call.cpu_ns / 1_000_000 >= call_cpu_ms.into() {
            format!("the call used its CPU time limit of {call_cpu_ms} ms")
        } else if self.now_ns.saturating_sub(target.arrived_ns) / 1_000_000
            >= call_elapsed_ms.into()
        {
            format!("the call reached its elapsed time limit of {call_elapsed_ms} ms")
        } else {
            return None;
        };
        Some(Error::new(ErrorCode::Fault, detail))
    }

    /// Ends an attempt that conflicted, so that the next slice starts another.
    fn retry(&mut self, target: &mut Target<'_>, call: &mut Call) -> Result<(), Error> {
        target.stats.conflicts += 1;
        if let Some(limit) = self.over_limit(target, call) {
            let detail = format!("{limit}, after {} attempts that met other writes", call.attempts);
            return Err(Error::new(ErrorCode::Conflict, detail));
        }
        if call.attempts >= ATTEMPTS_BEFORE_RESERVING {
            Reservation::extend(&mut call.reservation, target.tenant, &call.attempt.transaction);
        }
        call.end_attempt(self.runner);
        Ok(())
    }

    #[cold]
    fn fail(&mut self, target: &mut Target<'_>, call: &Call, error: &Error) {
        if target.caller.has(flags::DRY_RUN) && error.code != ErrorCode::Overloaded {
            self.trace(target, &call.attempt, Status::Error(error.code), error.detail.as_bytes());
        } else {
            self.replies.fail(self.out, target.caller, target.tenant, error);
        }
        if error.code != ErrorCode::Overloaded {
            self.account(target, call, Some(error));
        }
    }

    #[cold]
    fn trace(&mut self, target: &Target<'_>, attempt: &Attempt, status: Status, reply: &[u8]) {
        // A trace can be megabytes long, so its buffers are not kept.
        let mut report = Report::default();
        let fits = attempt.key_and_value_bytes() + reply.len() <= MAX_MESSAGE_BYTES;
        let body = fits.then(|| report.trace(attempt, status, reply));
        if let Some(body) = body.filter(|body| body.len() <= MAX_MESSAGE_BYTES) {
            self.replies.answer(self.out, target.caller, target.tenant, Status::Ok, body);
        } else {
            let error = Error::new(ErrorCode::TooLarge, "the trace exceeds one reply's 2,112 KiB");
            self.replies.fail(self.out, target.caller, target.tenant, &error);
        }
    }

    /// Counts and logs a call that has ended.
    #[inline]
    fn account(&mut self, target: &mut Target<'_>, call: &Call, error: Option<&Error>) {
        let latency_ns = self.now_ns.saturating_sub(target.arrived_ns);
        target.stats.calls += 1;
        target.stats.latency_ns += latency_ns;
        target.stats.latency[bucket_of(latency_ns)] += 1;
        if error.is_none() && call.attempt.log.is_empty() && latency_ns < SLOW_NS {
            return;
        }
        target.stats.errors += u64::from(error.is_some());
        let slow = format!(
            "took {} ms, {} ms of it running",
            latency_ns / 1_000_000,
            call.cpu_ns / 1_000_000
        );
        let last = match error {
            Some(error) if error.code == ErrorCode::Fault => {
                Some((LogKind::Fault, error.detail.as_bytes()))
            }
            Some(error) => Some((LogKind::Error, error.detail.as_bytes())),
            None => (latency_ns >= SLOW_NS).then_some((LogKind::Slow, slow.as_bytes())),
        };
        let lines = call.attempt.log.iter().map(|text| (LogKind::Log, text.as_bytes())).chain(last);
        target.tenant.write_log(target.caller, target.function, self.now_ms, call.attempts, lines);
    }
}

fn written_key(change: Change<'_>) -> Option<(u64, &[u8])> {
    match change {
        Change::Put(record) => Some((record.table(), record.key())),
        Change::Delete { table, key } => Some((table, key)),
        Change::Clear => None,
    }
}
