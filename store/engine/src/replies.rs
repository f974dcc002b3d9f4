//! Ends requests: records each outcome in its connection's window, then sends it or holds it.

use alloc::{sync::Arc, vec::Vec};
use core::sync::atomic::Ordering::Relaxed;

use skelf_wire::{
    BURST_PARTS, ErrorCode, Header, Kind, MAX_BODY_BYTES, Missing, PART_BYTES, Rest, Status, flags,
};

use crate::connection::{Connection, State};
use crate::packer::Packer;
use crate::queue::{Caller, Job, Origin};
use crate::window::KeptReply;
use crate::{Error, Outbox, Peer, Tenant};

/// A reply that waits for a durable tenant's journal. Windows and queue limits bound their number.
struct Held {
    tenant: Arc<Tenant>,
    version: u64,
    origin: Origin,
    /// A connection keeps its own reply; this is for other doors.
    result: Option<Result<Vec<u8>, Error>>,
}

pub(crate) struct Replies {
    pub packer: Packer,
    held: Vec<Held>,
    /// Ordered requests whose turn has come, for the worker to queue.
    pub unparked: Vec<Job>,
}

impl Replies {
    pub fn new() -> Self {
        Self { packer: Packer::new(), held: Vec::new(), unparked: Vec::new() }
    }

    /// Ends a request that failed.
    #[cold]
    pub fn fail(
        &mut self,
        out: &mut dyn Outbox,
        caller: Caller<'_>,
        tenant: &Arc<Tenant>,
        error: &Error,
    ) {
        if matches!(error.code, ErrorCode::Overloaded | ErrorCode::Throttled) {
            tenant.refused.fetch_add(1, Relaxed);
        }
        self.answer(out, caller, tenant, Status::Error(error.code), error.detail.as_bytes());
    }

    /// Ends a request that had no effect.
    #[inline]
    pub fn answer(
        &mut self,
        out: &mut dyn Outbox,
        caller: Caller<'_>,
        tenant: &Arc<Tenant>,
        status: Status,
        body: &[u8],
    ) {
        let Caller::Wire { connection, header, peer } = caller else {
            return self.deliver(caller, tenant, status, body);
        };
        let mut state = connection.state.lock();
        let needs_keeping = header.has(flags::ORDERED)
            || body.len() > BURST_PARTS * PART_BYTES
            || tenant.unflushed().is_some();
        if !needs_keeping || invites_another_attempt(header, status) || state.closed {
            state.window.reopen(header);
            drop(state);
            self.packer.reply(out, peer, header, status, body);
        } else if let Err(error) = state.reserve(body.len()) {
            drop(state);
            self.fail(out, caller, tenant, &error);
        } else {
            self.keep(out, caller, tenant, &mut state, status, body);
        }
    }

    /// Ends a request by running `apply`, which commits and returns a reply of `reply_bytes`.
    ///
    /// The reply has its room before anything is written, and no connection closes in between. After
    /// an error nothing has been written or sent.
    #[inline]
    pub fn commit<B: AsRef<[u8]>>(
        &mut self,
        out: &mut dyn Outbox,
        caller: Caller<'_>,
        tenant: &Arc<Tenant>,
        reply_bytes: usize,
        apply: impl FnOnce() -> Result<B, Error>,
    ) -> Result<(), Error> {
        let Caller::Wire { connection, header, .. } = caller else {
            self.deliver(caller, tenant, Status::Ok, apply()?.as_ref());
            return Ok(());
        };
        let mut state = connection.state.lock();
        if state.closed || state.window.settled(header.id) {
            return Err(Error::new(ErrorCode::ConnectionLost, "the caller has gone"));
        }
        state.reserve(reply_bytes)?;
        self.keep(out, caller, tenant, &mut state, Status::Ok, apply()?.as_ref());
        Ok(())
    }

    fn keep(
        &mut self,
        out: &mut dyn Outbox,
        caller: Caller<'_>,
        tenant: &Arc<Tenant>,
        state: &mut State,
        status: Status,
        body: &[u8],
    ) {
        let Caller::Wire { header, peer, .. } = caller else { return };
        let unflushed = tenant.unflushed();
        state
            .window
            .keep(header, KeptReply { status, body, awaits_version: unflushed.unwrap_or(0) });
        self.unparked.extend(state.unpark());
        match unflushed {
            Some(version) => self.hold(caller, tenant, version, None),
            None => self.packer.reply(out, peer, header, status, body),
        }
    }

    fn deliver(&mut self, caller: Caller<'_>, tenant: &Arc<Tenant>, status: Status, body: &[u8]) {
        let result = Some(match status {
            Status::Error(code) => {
                Err(Error::new(code, alloc::string::String::from_utf8_lossy(body).into_owned()))
            }
            _ => Ok(body.to_vec()),
        });
        match (tenant.unflushed(), caller) {
            (None, Caller::Door { mailbox, .. }) => *mailbox.lock() = result,
            (version, _) => self.hold(caller, tenant, version.unwrap_or(0), result),
        }
    }

    fn hold(
        &mut self,
        caller: Caller<'_>,
        tenant: &Arc<Tenant>,
        version: u64,
        result: Option<Result<Vec<u8>, Error>>,
    ) {
        self.held.push(Held { tenant: tenant.clone(), version, origin: caller.origin(), result });
    }

    /// Sends the kept reply of `header` again: its start, or the `wanted` parts.
    pub fn resend(
        packer: &mut Packer,
        out: &mut dyn Outbox,
        connection: &Connection,
        header: &Header,
        peer: Peer,
        wanted: Option<Missing>,
    ) {
        let mut state = connection.state.lock();
        let Some(KeptReply { status, body, awaits_version }) = state.window.reply(header.id) else {
            return;
        };
        match wanted {
            _ if awaits_version != 0 && !connection.tenant.heap().is_flushed(awaits_version) => {
                packer.frame(out, peer, header.answer(Kind::Reply, Status::Pending), &Rest(&[]));
            }
            Some(wanted) if body.len() > MAX_BODY_BYTES => {
                packer.parts(out, peer, header, status, body, wanted.indices());
            }
            _ => packer.reply(out, peer, header, status, body),
        }
    }

    /// Sends the held replies whose commits are on disk, and drops those that nobody waits for.
    pub fn release(&mut self, out: &mut dyn Outbox) {
        self.held.retain_mut(|Held { tenant, version, origin, result }| {
            let flushed = tenant.heap().is_flushed(*version);
            match origin {
                Origin::Wire { connection, header, peer } if flushed => {
                    Self::resend(&mut self.packer, out, connection, header, *peer, None);
                }
                Origin::Door { mailbox, .. } if flushed => *mailbox.lock() = result.take(),
                Origin::Wire { connection, header, .. } => {
                    let state = connection.state.lock();
                    return !state.closed && !state.window.settled(header.id);
                }
                Origin::Door { mailbox, .. } => return Arc::strong_count(mailbox) > 1,
            }
            false
        });
    }
}

/// Whether the client may follow this reply with another attempt under the same id.
#[inline]
fn invites_another_attempt(header: &Header, status: Status) -> bool {
    match status {
        Status::Pushback | Status::Error(ErrorCode::Overloaded) => true,
        Status::Error(ErrorCode::Conflict | ErrorCode::Outdated) => header.kind == Kind::Commit,
        _ => false,
    }
}
