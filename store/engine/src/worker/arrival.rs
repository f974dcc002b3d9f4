//! Serves a request straight from its packet. Only a call that outlasts its slice is copied.
//!
//! A call that asks for several records at once is *paused* while they are prefetched, and the rest
//! of its stage runs meanwhile.

use alloc::{borrow::Cow, boxed::Box, sync::Arc};

use skelf_wire::stats::CallStats;
use skelf_wire::{Call as CallRequest, Codec, Frame, Header, Kind, Malformed, Request};

use super::Core;
use super::schedule::Task;
use crate::call::{Call, Ran, SLICE_NS, Target};
use crate::extension::Function;
use crate::queue::Caller;
use crate::routes::{Callee, Route};
use crate::{Outbox, Peer};

/// The time that one tenant gets on arrival in one turn. Its further requests wait in its lane.
pub(super) const ARRIVAL_SHARE_NS: u32 = 200_000;
/// A callee's guess is learnt from one call in this many.
const CALLS_PER_GUESS: u64 = 256;

/// A call that goes on at the end of its stage.
pub(super) struct Paused {
    /// Dropped first: it points into the function's code.
    pub call: Box<Call>,
    pub function: Arc<Function>,
    /// Its frame's place in the stage.
    pub position: usize,
}

impl Core {
    /// Serves a request whose cost is unknown.
    #[inline]
    pub(super) fn serve_now(
        &mut self,
        route: &mut Route,
        header: &Header,
        body: &[u8],
        peer: Peer,
        out: &mut dyn Outbox,
    ) -> Result<(), Malformed> {
        let (began_ns, mut served) = (self.fresh_now_ns(), Ok(()));
        match Some(body).filter(|_| header.kind == Kind::Call).map(CallRequest::parse) {
            Some(Ok(call)) if let Some(callee) = route.callee(call.name) => {
                let frame = &Frame { header: *header, body };
                self.call_now(route, callee, frame, call.args.0, peer, out);
                self.turn.work_ns += self.now_ns.saturating_sub(began_ns);
            }
            _ => {
                let caller = Caller::Wire { connection: &route.connection, header, peer };
                served =
                    self.operate(caller, &route.tenant, Request::parse(header.kind, body), out);
                self.now_ns = self.store.platform.now_ns();
            }
        }
        self.charge_arrival(route.tenant.id(), began_ns);
        served
    }

    #[inline]
    fn call_now(
        &mut self,
        route: &mut Route,
        callee: usize,
        frame: &Frame<'_>,
        args: &[u8],
        peer: Peer,
        out: &mut dyn Outbox,
    ) {
        let Route { tenant, connection, limits, callees, .. } = route;
        let Callee { function, guess, stats, .. } = &mut callees[callee];
        let caller = Caller::Wire { connection, header: &frame.header, peer };
        if self.refuse_if_throttled(caller, tenant, out) {
            return;
        }
        let guess = stats.calls.is_multiple_of(CALLS_PER_GUESS).then_some(guess);
        let arrived_ns = self.turn.arrived_ns;
        let mut target =
            Target { caller, tenant, limits, function, args, arrived_ns, stats, guess };
        let mut call = self.spare_calls.pop().unwrap_or_default();
        // Pausing pays only if there is something to do meanwhile.
        let may_pause = self.turn.unread > 0 || !self.paused.is_empty();
        match self.slice(out, may_pause).run(&mut target, &mut call) {
            Ran::Ended => self.spare_calls.push(call),
            Ran::Paused => {
                self.paused.push(Paused {
                    call,
                    function: function.clone(),
                    position: self.turn.position,
                });
            }
            Ran::Suspended => self.leave_packet(&target, function.clone(), call, frame.body, out),
        }
    }

    /// Runs a paused call's next slice. `route` is none if its connection has closed.
    pub(super) fn unpause(
        &mut self,
        Paused { mut call, function, .. }: Paused,
        route: Option<&mut Route>,
        frame: &Frame<'_>,
        peer: Peer,
        out: &mut dyn Outbox,
    ) {
        let (Some(route), Ok(request)) = (route, CallRequest::parse(frame.body)) else {
            return call.reset(&mut self.runner);
        };
        let Route { tenant, connection, limits, callees, .. } = route;
        let (began_ns, mut apart) = (self.fresh_now_ns(), None);
        let caller = Caller::Wire { connection, header: &frame.header, peer };
        // The calls before it may have used the tenant's share, or run away. It then starts afresh.
        if *self.shares.of(tenant.id()) >= ARRIVAL_SHARE_NS || tenant.throttle.paused(began_ns) {
            call.reset(&mut self.runner);
            self.spare_calls.push(call);
            return match self.job(caller, tenant, Cow::Borrowed(frame.body), limits.queued) {
                Ok(job) => self.enqueue(job),
                Err(error) => self.replies.fail(out, caller, tenant, &error),
            };
        }
        let stats = match callees.iter_mut().find(|callee| Arc::ptr_eq(&callee.function, &function))
        {
            Some(callee) => &mut *callee.stats,
            None => apart.insert(CallStats::default()),
        };
        let (args, arrived_ns) = (request.args.0, self.turn.arrived_ns);
        let mut target = Target {
            caller,
            tenant,
            limits,
            function: &function,
            args,
            arrived_ns,
            stats,
            guess: None,
        };
        match self.slice(out, false).run(&mut target, &mut call) {
            Ran::Ended => self.spare_calls.push(call),
            _ => self.leave_packet(&target, function.clone(), call, frame.body, out),
        }
        if let Some(stats) = &apart {
            tenant.count_calls(&function, stats);
        }
        self.turn.work_ns += self.now_ns.saturating_sub(began_ns);
        self.charge_arrival(tenant.id(), began_ns);
    }

    /// Moves a part-run call to its tenant's lane.
    #[cold]
    fn leave_packet(
        &mut self,
        target: &Target<'_>,
        function: Arc<Function>,
        mut call: Box<Call>,
        body: &[u8],
        out: &mut dyn Outbox,
    ) {
        let Target { caller, tenant, limits, arrived_ns, .. } = *target;
        match self.job(caller, tenant, Cow::Borrowed(body), limits.queued) {
            Ok(mut job) => {
                job.arrived_ns = arrived_ns;
                self.suspend(Task { call, job, function, limits: *limits }, out);
            }
            Err(error) => {
                call.reset(&mut self.runner);
                self.spare_calls.push(call);
                self.replies.fail(out, caller, tenant, &error);
            }
        }
    }

    #[inline]
    fn fresh_now_ns(&mut self) -> u64 {
        if !core::mem::replace(&mut self.now_is_fresh, true) {
            self.now_ns = self.store.platform.now_ns();
        }
        self.now_ns
    }

    /// Counts the time since `began_ns` as the tenant's, and opens its lane if that was long.
    #[inline]
    fn charge_arrival(&mut self, tenant: u64, began_ns: u64) {
        let used_ns = self.now_ns.saturating_sub(began_ns);
        let share = self.shares.of(tenant);
        *share = share.saturating_add(used_ns.try_into().unwrap_or(u32::MAX));
        if used_ns >= SLICE_NS {
            self.lanes.charge(tenant, used_ns);
            self.turn.charged_ns += used_ns;
        }
    }
}
