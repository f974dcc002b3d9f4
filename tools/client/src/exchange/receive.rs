//! What arrives from the server.

use skelf_wire::{
    Assembly, BURST_PARTS, Codec, ErrorCode, Frame, Frames, Kind, Malformed, Missing,
};
use skelf_wire::{Part, Status, WINDOW, flags, part_count};

use super::connection::{HELD, slot};
use super::operation::{Stage, Transfer};
use super::{Deliver, Exchange, Held, Outcome, Owner};
use crate::Error;

/// After an overload, a connection regains one place in flight for this many successes.
const SUCCESSES_PER_PLACE: u64 = 8;

impl Exchange {
    #[inline]
    pub fn handle_datagram(&mut self, now_ns: u64, datagram: &[u8], deliver: &mut impl Deliver) {
        let mut sampled = false;
        for frame in Frames::new(datagram) {
            let handled = frame.and_then(|f| self.handle_frame(now_ns, f, &mut sampled, deliver));
            self.counters.malformed += u64::from(handled.is_err());
        }
    }

    #[inline]
    fn handle_frame(
        &mut self,
        now_ns: u64,
        frame: Frame<'_>,
        sampled: &mut bool,
        deliver: &mut impl Deliver,
    ) -> Result<(), Malformed> {
        let Frame { header, body } = frame;
        if header.connection == 0 || header.kind == Kind::Welcome {
            return self.handle_handshake(now_ns, frame, deliver);
        }
        let owner = self.by_slot.get(slot(header.connection)).copied().unwrap_or(u32::MAX);
        let connection = self.connections.get_mut(owner as usize);
        let Some(connection) = connection.filter(|open| open.id == header.connection) else {
            return Ok(());
        };
        if header.status() == Status::Error(ErrorCode::ConnectionLost) {
            // With a body, it only says that the server dropped a request that had been given up.
            if body.is_empty() || connection.get(header.id) < HELD {
                self.lose(now_ns, owner, deliver);
            }
            return Ok(());
        }
        (connection.heard_ns, self.heard_ns) = (now_ns, now_ns);
        let index = connection.get(header.id);
        if index >= HELD {
            return Ok(());
        }
        let operation = &self.operations[index as usize];
        if operation.stage != Stage::Sent || operation.attempt != header.attempt {
            return Ok(());
        }
        match header.kind {
            Kind::Reply => {
                if !*sampled && operation.timeouts == 0 {
                    self.rtt.sample(now_ns.saturating_sub(operation.sent_ns));
                    *sampled = true;
                }
                self.handle_reply(now_ns, index, header.status(), body, deliver);
            }
            Kind::ReplyPart => {
                if let Some(whole) = self.handle_part(index, &Part::parse(body)?)? {
                    let connection = &mut self.connections[owner as usize];
                    connection.settle_through = connection.settle_through.max(header.id);
                    self.handle_reply(now_ns, index, header.status(), &whole, deliver);
                }
            }
            Kind::Progress => self.handle_progress(index, Missing::parse(body)?),
            _ => return Err(Malformed("it is not a reply")),
        }
        Ok(())
    }

    #[inline]
    fn handle_reply(
        &mut self,
        now_ns: u64,
        index: u32,
        status: Status,
        body: &[u8],
        deliver: &mut impl Deliver,
    ) {
        let operation = &mut self.operations[index as usize];
        let envelope = &operation.envelope;
        let connection = &mut self.connections[envelope.connection.index()];
        let held = Held { connection: connection.id, id: operation.id, attempt: operation.attempt };
        let may_retry = operation.attempt < u8::MAX;
        let outcome = match status {
            Status::Ok => {
                let grows = operation.id.is_multiple_of(SUCCESSES_PER_PLACE);
                connection.limit = (connection.limit + u16::from(grows)).min(WINDOW as u16);
                Outcome::Done(body)
            }
            Status::Pending => return self.parts_in_flight -= operation.take_charge(),
            Status::Pushback if envelope.flags & flags::PUSHABLE != 0 => {
                Outcome::Pushback(held, body)
            }
            Status::Again | Status::Pushback if may_retry => {
                operation.attempt += 1;
                return self.begin_attempt(index);
            }
            Status::Again | Status::Pushback => {
                Outcome::Failed(Error::new(ErrorCode::Unreachable, "256 replies were lost"))
            }
            Status::Error(ErrorCode::Overloaded) if may_retry => {
                return self.back_off(now_ns, index);
            }
            Status::Error(code @ (ErrorCode::Conflict | ErrorCode::Outdated))
                if envelope.owner == Owner::Commit =>
            {
                Outcome::Refused(held, code)
            }
            Status::Error(code) => Outcome::Failed(Error::from_reply(code, body)),
        };
        self.finish(index, outcome, deliver);
    }

    /// Adds a part of a long reply, and returns the reply once it is whole.
    fn handle_part(&mut self, index: u32, part: &Part<'_>) -> Result<Option<Vec<u8>>, Malformed> {
        let operation = &mut self.operations[index as usize];
        if !matches!(operation.transfer.as_deref(), Some(Transfer::Download { .. })) {
            let assembly = Assembly::new(part.total)?;
            let awaited = Some(part_count(part.total as usize).min(BURST_PARTS) - 1);
            operation.transfer = Some(Box::new(Transfer::Download { assembly, awaited }));
        }
        let Some(Transfer::Download { assembly, awaited }) = operation.transfer.as_deref_mut()
        else {
            return Ok(None);
        };
        if assembly.add(part)? {
            return Ok(match operation.transfer.take().map(|transfer| *transfer) {
                Some(Transfer::Download { assembly, .. }) => Some(assembly.into_bytes()),
                _ => None,
            });
        }
        if awaited.take_if(|last| *last == usize::from(part.index)).is_some() {
            self.next_round(index);
        }
        Ok(None)
    }

    fn handle_progress(&mut self, index: u32, missing: Missing) {
        let operation = &mut self.operations[index as usize];
        let Some(Transfer::Upload { wanted, reported, asking }) = operation.transfer.as_deref_mut()
        else {
            return;
        };
        // A report that lacks the part that asked for it is an old one. Acting on it would send
        // each later round twice.
        let offset = reported.checked_sub(missing.first.into());
        let current = offset.is_none_or(|offset| offset < 64 && missing.mask >> offset & 1 == 0);
        if missing.mask != 0 && (current || *asking) {
            (*wanted, *asking) = (missing, false);
            self.next_round(index);
        }
    }

    fn next_round(&mut self, index: u32) {
        let operation = &mut self.operations[index as usize];
        operation.timeouts = 0;
        self.parts_in_flight -= operation.take_charge();
        self.enqueue(index);
    }
}
