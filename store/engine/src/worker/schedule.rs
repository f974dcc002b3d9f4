//! Runs the requests that had to wait: by lane, a slice at a time, stealing when there are none.

use alloc::borrow::{Cow, ToOwned};
use alloc::{boxed::Box, sync::Arc};
use core::sync::atomic::Ordering::Relaxed;

use skelf_wire::stats::CallStats;
use skelf_wire::{
    Call as CallRequest, Codec, ErrorCode, Limits, MAX_BODY_BYTES, Malformed, Request,
};

use super::Core;
use crate::call::{Call, Ran, SLICE_NS, Slice, Target};
use crate::extension::Function;
use crate::plain::Operation;
use crate::queue::{Caller, Job, Origin, Place};
use crate::{Error, Outbox, Tenant};

/// How many of one tenant's calls a worker interleaves. The rest wait, and can be stolen.
const MAX_STARTED: usize = 4;
/// A worker with this many requests waiting or part-run is overloaded.
const OVERLOAD_BACKLOG: usize = 16;
/// The longest that lanes catch up before the network is polled again.
const MAX_RUN_NS: u64 = 100_000;
/// How many finished calls' buffers, and how many request buffers, are kept for reuse.
const MAX_SPARE_CALLS: usize = 64;
const MAX_SPARE_BODIES: usize = 1024;

/// A call between slices.
pub(super) struct Task {
    /// Dropped first: it points into the job's body and the function's code.
    pub call: Box<Call>,
    pub job: Job,
    pub function: Arc<Function>,
    pub limits: Limits,
}

impl Core {
    /// Takes one of the tenant's first `limit` places for a request, and keeps its body.
    pub(super) fn job(
        &mut self,
        caller: Caller<'_>,
        tenant: &Arc<Tenant>,
        body: Cow<'_, [u8]>,
        limit: u32,
    ) -> Result<Job, Error> {
        let body = match body {
            Cow::Owned(body) => body,
            Cow::Borrowed(bytes) => {
                let mut body = self.spare_bodies.pop().unwrap_or_default();
                bytes.clone_into(&mut body);
                body
            }
        };
        self.now_is_fresh = false;
        let place = Place::take(tenant, body.capacity(), limit)?;
        Ok(Job { origin: caller.origin(), body, arrived_ns: self.now_ns, place })
    }

    pub(super) fn enqueue(&mut self, job: Job) {
        self.lanes.charge(job.place.tenant.id(), 0);
        let waiting = &self.store.seats[self.index].waiting;
        waiting.push(job);
        let resting = self.store.resting.load(Relaxed) & !(1 << self.index);
        if resting != 0 && self.store.config.stealing && waiting.len() + self.lanes.started() > 1 {
            let helper = resting.trailing_zeros() as usize;
            self.store.resting.fetch_and(!(1 << helper), Relaxed);
            self.store.platform.wake(helper);
        }
    }

    #[inline]
    pub(super) fn queue_unparked(&mut self) {
        while let Some(job) = self.replies.unparked.pop() {
            self.enqueue(job);
        }
    }

    /// Takes waiting requests from the first other worker that has some.
    pub(super) fn steal(&mut self) {
        let workers = if self.store.config.stealing { self.store.config.workers } else { 1 };
        for victim in (1..workers).map(|step| (self.index + step) % workers) {
            let waiting = &self.store.seats[victim].waiting;
            let jobs = if waiting.len() > 0 { waiting.steal() } else { continue };
            self.stats.steals += jobs.len() as u64;
            return jobs.into_iter().for_each(|job| self.enqueue(job));
        }
    }

    /// Gives lanes their turns. With `contended`, requests are being served on arrival too.
    pub(super) fn run_lanes(&mut self, out: &mut dyn Outbox, contended: bool) {
        self.read_clocks();
        let ends_ns = self.now_ns + if contended { MAX_RUN_NS } else { SLICE_NS };
        while self.now_ns < ends_ns
            && let Some(tenant) = self.lanes.begin_turn(contended)
        {
            let began_ns = self.now_ns;
            let ran = self.take_turn(tenant, out);
            self.lanes.end_turn(tenant, ran.then(|| self.now_ns - began_ns));
            self.queue_unparked();
            // A clock that stands still, as in a simulation, must not keep the network waiting.
            self.now_ns = self.now_ns.max(began_ns + 50);
        }
    }

    /// Starts or resumes one of the tenant's requests, and returns false if it has none.
    fn take_turn(&mut self, tenant: u64, out: &mut dyn Outbox) -> bool {
        self.coin = self.coin.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
        let started = self.lanes.started_by(tenant);
        let may_start = started == 0 || started < MAX_STARTED && self.coin >> 63 == 0;
        let began_ns = self.now_ns;
        if let Some(job) =
            may_start.then(|| self.store.seats[self.index].waiting.pop(tenant)).flatten()
        {
            self.start(job, out);
        } else if let Some(task) = self.lanes.resume(tenant) {
            self.resume(task, out);
        } else {
            return false;
        }
        self.now_ns = self.now_ns.max(began_ns);
        true
    }

    fn start(&mut self, job: Job, out: &mut dyn Outbox) {
        let (caller, tenant) = (job.origin.caller(), &job.place.tenant);
        let request = Request::parse(caller.kind(), &job.body);
        let function = match request {
            Ok(Request::Call(call)) => tenant.function(call.name),
            _ => None,
        };
        match function {
            Some(_) if self.refuse_if_throttled(caller, tenant, out) => {}
            Some(function) => {
                let (limits, call) =
                    (tenant.policy().limits, self.spare_calls.pop().unwrap_or_default());
                return self.resume(Task { call, job, function, limits }, out);
            }
            None => {
                self.stats.malformed +=
                    u64::from(self.operate(caller, tenant, request, out).is_err())
            }
        }
        self.retire(job);
        self.now_ns = self.store.platform.now_ns();
    }

    fn resume(&mut self, mut task: Task, out: &mut dyn Outbox) {
        let Task { call, job, function, limits } = &mut task;
        let (caller, tenant) = (job.origin.caller(), &job.place.tenant);
        if is_abandoned(job) {
            let error = Error::new(ErrorCode::ConnectionLost, "the caller has gone");
            return self.abort(task, &error, out);
        }
        let args = CallRequest::parse(&job.body).map_or(&[][..], |call| call.args.0);
        let stats = &mut CallStats::default();
        let mut target = Target {
            caller,
            tenant,
            limits,
            function,
            args,
            arrived_ns: job.arrived_ns,
            stats,
            guess: None,
        };
        let ended = self.slice(out, false).run(&mut target, call) == Ran::Ended;
        tenant.count_calls(function, stats);
        if ended { self.retire_task(task) } else { self.suspend(task, out) }
    }

    /// Puts a part-run call in its lane, if there is room for the memory that it holds.
    pub(super) fn suspend(&mut self, mut task: Task, out: &mut dyn Outbox) {
        match task.job.place.hold(task.call.footprint()) {
            Ok(()) => self.lanes.suspend(task.job.place.tenant.id(), task),
            Err(error) => self.abort(task, &error, out),
        }
    }

    fn abort(&mut self, mut task: Task, error: &Error, out: &mut dyn Outbox) {
        task.call.reset(&mut self.runner);
        self.replies.fail(out, task.job.origin.caller(), &task.job.place.tenant, error);
        self.retire_task(task);
    }

    fn retire_task(&mut self, task: Task) {
        if self.spare_calls.len() < MAX_SPARE_CALLS {
            self.spare_calls.push(task.call);
        }
        self.retire(task.job);
    }

    fn retire(&mut self, job: Job) {
        if job.body.capacity() <= 2 * MAX_BODY_BYTES && self.spare_bodies.len() < MAX_SPARE_BODIES {
            self.spare_bodies.push(job.body);
        }
    }

    #[inline]
    pub(super) fn refuse_if_throttled(
        &mut self,
        caller: Caller<'_>,
        tenant: &Arc<Tenant>,
        out: &mut dyn Outbox,
    ) -> bool {
        let paused = tenant.throttle.paused(self.now_ns);
        if paused {
            let error =
                Error::new(ErrorCode::Throttled, "calls are paused because several ran away");
            self.replies.fail(out, caller, tenant, &error);
        }
        paused
    }

    /// Runs a plain operation, or tells the caller why it does not parse.
    pub(super) fn operate(
        &mut self,
        caller: Caller<'_>,
        tenant: &Arc<Tenant>,
        request: Result<Request<'_>, Malformed>,
        out: &mut dyn Outbox,
    ) -> Result<(), Malformed> {
        let request =
            request.inspect_err(|&error| self.replies.fail(out, caller, tenant, &error.into()))?;
        let (replies, scratch, validate) =
            (&mut self.replies, &mut self.scratch, self.store.config.validate);
        Operation {
            out,
            replies,
            scratch,
            caller,
            tenant,
            worker: self.index,
            now_ms: self.now_ms,
            validate,
        }
        .run(request);
        Ok(())
    }

    /// What one slice needs.
    #[inline]
    pub(super) fn slice<'a>(&'a mut self, out: &'a mut dyn Outbox, may_pause: bool) -> Slice<'a> {
        let backlog = self.backlog() + self.paused.len();
        Slice {
            out,
            may_pause,
            replies: &mut self.replies,
            runner: &mut self.runner,
            report: &mut self.report,
            costs: &mut self.costs,
            clock: &*self.store.platform,
            worker: self.index,
            overloaded: backlog + self.turn.unread >= OVERLOAD_BACKLOG,
            now_ns: &mut self.now_ns,
            now_ms: self.now_ms,
        }
    }
}

/// Whether nobody can be waiting for the job any more.
fn is_abandoned(job: &Job) -> bool {
    match &job.origin {
        Origin::Wire { connection, header, .. } => {
            let state = connection.state.lock();
            state.closed || state.window.settled(header.id)
        }
        Origin::Door { .. } => job.place.tenant.is_removed(),
    }
}
