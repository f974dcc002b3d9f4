//! Passes a connection's frames through its window, and serves or queues each new request.

use alloc::borrow::Cow;

use skelf_wire::{
    BURST_PARTS, Call, Codec, Frame, Header, Kind, Malformed, Missing, Part, Request, Rest, Status,
    flags,
};

use super::Core;
use super::arrival::ARRIVAL_SHARE_NS;
use crate::connection::Progress;
use crate::queue::Caller;
use crate::replies::Replies;
use crate::routes::Route;
use crate::window::Admission;
use crate::{Outbox, Peer};

/// What sending one part of a kept reply counts as, against its tenant's time.
const PART_NS: u32 = 300;
/// A tenant's brief requests pass its waiting ones until it is this far beyond its share.
const MAX_OVERTAKING_LEAD_NS: u64 = 1_000_000;

/// Whether a request may pass those in its tenant's lane.
///
/// A call at the client makes several round trips, and would wait out the lane in each. And a lane is
/// slower than arrival, so a steady stream of brief calls that once entered it would never leave.
fn is_brief(route: &Route, kind: Kind, body: &[u8]) -> bool {
    match kind {
        Kind::Call => {
            let callee = Call::parse(body).ok().and_then(|call| route.known_callee(call.name));
            callee.is_some_and(|at| !route.callees[at].function.outlasts_slice.holds())
        }
        _ => matches!(kind, Kind::MultiGet | Kind::Commit),
    }
}

impl Core {
    /// Serves any frame of an open connection.
    #[inline]
    pub(super) fn serve(
        &mut self,
        route: &mut Route,
        frame: &Frame<'_>,
        peer: Peer,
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
                return self.admit(route, header, Cow::Borrowed(body), peer, out);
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
        if admission == Admission::Resend {
            // A few bytes can ask for many. What is dropped here, the client asks for again.
            if *self.shares.of(route.tenant.id()) >= ARRIVAL_SHARE_NS {
                return;
            }
            let parts = wanted.map_or(BURST_PARTS as u32, |wanted| wanted.mask.count_ones());
            *self.shares.of(route.tenant.id()) += parts * PART_NS;
        }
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
                return self.admit(route, header, Cow::Owned(body), peer, out);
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
        let (tenant, limit) = (&route.tenant, route.limits.queued);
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
            let overtakes = || {
                is_brief(route, header.kind, &body)
                    && self.lanes.lead_ns(tenant.id()) < MAX_OVERTAKING_LEAD_NS
            };
            let on_arrival = matches!(body, Cow::Borrowed(_))
                && (!self.lanes.has(tenant.id()) || overtakes())
                && *self.shares.of(tenant.id()) < ARRIVAL_SHARE_NS;
            if on_arrival {
                return self.serve_now(route, header, &body, peer, out);
            }
            self.job(caller, tenant, body, limit).map(|job| self.enqueue(job))
        };
        if let Err(error) = queued {
            self.replies.fail(out, caller, tenant, &error);
        }
        Ok(())
    }
}
