//! Passes a connection's frames through its window, and serves or queues each new request.

use alloc::borrow::Cow;

use skelf_wire::{
    Call, Codec, Frame, Header, Kind, Malformed, Missing, Part, Request, Rest, Status, flags,
};

use super::Core;
use super::schedule::Task;
use crate::call::{SLICE_NS, Target};
use crate::connection::Progress;
use crate::queue::Caller;
use crate::replies::Replies;
use crate::routes::{Callee, Route};
use crate::window::Admission;
use crate::{Outbox, Peer};

/// The time that one tenant gets on arrival in one turn. Its further requests wait in its lane.
const ARRIVAL_SHARE_NS: u32 = 100_000;
/// A tenant's multigets and commits pass its waiting calls until it is this far beyond its share.
const MAX_OVERTAKING_LEAD_NS: u64 = 1_000_000;
/// A callee's guess is learnt from one call in this many.
const CALLS_PER_GUESS: u64 = 256;

impl Core {
    /// Serves any frame of an open connection.
    #[inline]
    pub(super) fn serve(
        &mut self,
        route: &mut Route,
        frame: &Frame<'_>,
        peer: Peer,
        arrived_ns: u64,
        out: &mut dyn Outbox,
    ) -> Result<(), Malformed> {
        let Frame { header, body } = frame;
        match header.kind {
            Kind::Call if route.tenant.throttle.silences(self.now_ns) => {}
            Kind::Get
            | Kind::Put
            | Kind::Delete
            | Kind::MultiGet
            | Kind::MultiPut
            | Kind::Scan
            | Kind::Call
            | Kind::Commit
            | Kind::Fetch => {
                return self.admit(route, header, Cow::Borrowed(body), peer, arrived_ns, out);
            }
            Kind::Part => self.part(route, header, &Part::parse(body)?, peer, out)?,
            Kind::Pull => {
                let wanted = Missing::parse(body)?;
                let admission = route.connection.state.lock().window.judge(header);
                self.answer_duplicate(route, header, peer, admission, Some(wanted), out);
            }
            Kind::Settle => {
                let mut state = route.connection.state.lock();
                state.advance(header);
                self.replies.unparked.extend(state.unpark());
            }
            Kind::Close => self.store.close(header.connection),
            _ => return Err(Malformed("it is not a request")),
        }
        self.now_is_fresh = false;
        Ok(())
    }

    #[cold]
    fn answer_duplicate(
        &mut self,
        route: &Route,
        header: &Header,
        peer: Peer,
        admission: Admission,
        wanted: Option<Missing>,
        out: &mut dyn Outbox,
    ) {
        let packer = &mut self.replies.packer;
        match admission {
            Admission::Run | Admission::Stale => {}
            Admission::Say(status) => {
                packer.frame(out, peer, header.answer(Kind::Reply, status), &Rest(&[]))
            }
            Admission::Resend => {
                Replies::resend(packer, out, &route.connection, header, peer, wanted)
            }
        }
    }

    fn part(
        &mut self,
        route: &mut Route,
        frame: &Header,
        part: &Part<'_>,
        peer: Peer,
        out: &mut dyn Outbox,
    ) -> Result<(), Malformed> {
        let header = &Header { kind: part.kind, flags: frame.flags & !flags::REPORT, ..*frame };
        let mut state = route.connection.state.lock();
        state.advance(header);
        let admission = state.window.judge(header);
        if admission != Admission::Run || state.closed {
            drop(state);
            if frame.has(flags::REPORT) {
                self.answer_duplicate(route, header, peer, admission, None, out);
            }
            return Ok(());
        }
        match state.assemble(&route.tenant, header, part, self.now_ns) {
            Ok(Progress::Partial(missing)) if frame.has(flags::REPORT) => {
                self.replies.packer.frame(
                    out,
                    peer,
                    header.answer(Kind::Progress, Status::Ok),
                    &missing,
                );
            }
            Ok(Progress::Partial(_)) => {}
            Ok(Progress::Whole(body)) => {
                drop(state);
                return self.admit(route, header, Cow::Owned(body), peer, self.now_ns, out);
            }
            Err(mut error) => {
                // A final answer lets its successors go, which must not happen before its turn.
                if header.has(flags::ORDERED) && !state.window.has_turn(header) {
                    error.code = skelf_wire::ErrorCode::Overloaded;
                }
                state.window.admit(header);
                drop(state);
                let caller = Caller::Wire { connection: &route.connection, header, peer };
                self.replies.fail(out, caller, &route.tenant, &error);
            }
        }
        Ok(())
    }

    #[inline]
    fn admit(
        &mut self,
        route: &mut Route,
        header: &Header,
        body: Cow<'_, [u8]>,
        peer: Peer,
        arrived_ns: u64,
        out: &mut dyn Outbox,
    ) -> Result<(), Malformed> {
        let mut state = route.connection.state.lock();
        state.advance(header);
        let admission = if state.closed { Admission::Stale } else { state.window.admit(header) };
        if admission != Admission::Run {
            // The client may have given up on a predecessor since.
            self.replies.unparked.extend(state.unpark());
            drop(state);
            self.answer_duplicate(route, header, peer, admission, None, out);
            return Ok(());
        }
        let caller = Caller::Wire { connection: &route.connection, header, peer };
        let (tenant, limit) = (&route.tenant, route.policy.limits.queued);
        let queued = if header.has(flags::ORDERED) && !state.window.has_turn(header) {
            // Half of the places stay free for the predecessors that parked requests wait for.
            let parked =
                self.job(caller, tenant, body, limit / 2).map(|job| state.parked.push(job));
            drop(state);
            parked
        } else {
            drop(state);
            let cheap =
                matches!(header.kind, Kind::Put | Kind::Delete) && matches!(body, Cow::Borrowed(_));
            if cheap {
                self.shares.of(tenant.id());
                self.now_is_fresh = false;
                return self.operate(caller, tenant, Request::parse(header.kind, &body), out);
            }
            // A call at the client makes several round trips, and would wait out the lane in each.
            let overtakes = || {
                matches!(header.kind, Kind::MultiGet | Kind::Commit)
                    && self.lanes.lead_ns(tenant.id()) < MAX_OVERTAKING_LEAD_NS
            };
            let on_arrival = matches!(body, Cow::Borrowed(_))
                && (!self.lanes.has(tenant.id()) || overtakes())
                && *self.shares.of(tenant.id()) < ARRIVAL_SHARE_NS;
            if on_arrival {
                return self.serve_now(route, header, &body, peer, arrived_ns, out);
            }
            self.job(caller, tenant, body, limit).map(|job| self.enqueue(job))
        };
        if let Err(error) = queued {
            self.replies.fail(out, caller, tenant, &error);
        }
        Ok(())
    }

    /// Serves a request whose cost is unknown, and opens its tenant's lane if that was high.
    #[inline]
    fn serve_now(
        &mut self,
        route: &mut Route,
        header: &Header,
        body: &[u8],
        peer: Peer,
        arrived_ns: u64,
        out: &mut dyn Outbox,
    ) -> Result<(), Malformed> {
        if !core::mem::replace(&mut self.now_is_fresh, true) {
            self.now_ns = self.store.platform.now_ns();
        }
        let (began_ns, mut served) = (self.now_ns, Ok(()));
        match Some(body).filter(|_| header.kind == Kind::Call).map(Call::parse) {
            Some(Ok(call)) if route.aim(call.name) => {
                self.call_now(route, header, body, call.args.0, peer, arrived_ns, out);
                self.turn.work_ns += self.now_ns.saturating_sub(began_ns);
            }
            _ => {
                let caller = Caller::Wire { connection: &route.connection, header, peer };
                served =
                    self.operate(caller, &route.tenant, Request::parse(header.kind, body), out);
                self.now_ns = self.store.platform.now_ns();
            }
        }
        let used_ns = self.now_ns.saturating_sub(began_ns);
        let share = self.shares.of(route.tenant.id());
        *share = share.saturating_add(used_ns.try_into().unwrap_or(u32::MAX));
        if used_ns >= SLICE_NS {
            self.lanes.charge(route.tenant.id(), used_ns);
            self.turn.charged_ns += used_ns;
        }
        served
    }

    /// Runs a call's first slice straight from its packet. Only one that needs more is copied.
    #[inline]
    #[allow(clippy::too_many_arguments, reason = "they are all borrowed from one frame")]
    fn call_now(
        &mut self,
        route: &mut Route,
        header: &Header,
        body: &[u8],
        args: &[u8],
        peer: Peer,
        arrived_ns: u64,
        out: &mut dyn Outbox,
    ) {
        let Route {
            tenant,
            connection,
            policy,
            callee: Some(Callee { function, guess, stats }),
            ..
        } = route
        else {
            return;
        };
        let (caller, limits) = (Caller::Wire { connection, header, peer }, &policy.limits);
        if self.refuse_if_throttled(caller, tenant, out) {
            return;
        }
        let guess = stats.calls.is_multiple_of(CALLS_PER_GUESS).then_some(guess);
        let mut target =
            Target { caller, tenant, limits, function, args, arrived_ns, stats, guess };
        let (slice, call) = self.slice(out);
        if slice.run(&mut target, call) {
            return;
        }
        match self.job(caller, tenant, Cow::Borrowed(body), limits.queued) {
            Ok(job) => {
                let call =
                    core::mem::replace(&mut self.call, self.spare_calls.pop().unwrap_or_default());
                self.suspend(Task { job, function: function.clone(), limits: *limits, call }, out);
            }
            Err(error) => {
                self.call.reset(&mut self.runner);
                self.replies.fail(out, caller, tenant, &error);
            }
        }
    }
}
