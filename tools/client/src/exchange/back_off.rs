//! What the client does when the server says that it is overloaded.

use skelf_wire::flags;

use super::connection::{HELD, SETTLED};
use super::operation::Stage;
use super::{Exchange, MS};

/// The first pause after an overload. Each further one is twice as long, up to 256 times this.
const PAUSE_NS: u64 = MS / 2;

impl Exchange {
    pub(super) fn back_off(&mut self, now_ns: u64, index: u32) {
        self.counters.overloads += 1;
        let operation = &mut self.operations[index as usize];
        let connection = &mut self.connections[operation.envelope.connection.index()];
        if now_ns >= connection.halved_until_ns {
            connection.limit = (connection.limit.min(connection.in_flight) / 2).max(1);
            connection.halved_until_ns = now_ns + self.rtt.smoothed_ns();
        }
        let pause_ns = PAUSE_NS << operation.overloads.min(8);
        operation.overloads = operation.overloads.saturating_add(1);
        self.parts_in_flight -= operation.take_charge();
        operation.pause(Stage::BackingOff);
        // Pauses along an ordered chain would add up, so its links go again as earlier ones end.
        if operation.behind != 0
            && connection.get(operation.id - u64::from(operation.behind)) < HELD
        {
            connection.deferring = true;
            return;
        }
        operation.resend_ns = now_ns + self.jitter.u64(pause_ns..2 * pause_ns);
        self.sweep_ns = self.sweep_ns.min(operation.resend_ns);
    }

    /// Sends the next attempt of an operation that was backing off.
    pub(super) fn end_pause(&mut self, index: u32) {
        let operation = &mut self.operations[index as usize];
        let owner = operation.envelope.connection;
        let connection = &mut self.connections[owner.index()];
        if connection.settle_through <= operation.id
            || operation.envelope.flags & flags::ORDERED != 0
        {
            operation.attempt += 1;
            return self.begin_attempt(index);
        }
        // The server keeps later long replies until this id is settled, and they may be what fills
        // its buffers. No attempt under this id had an effect, so the request takes a new one.
        connection.set(operation.id, SETTLED);
        connection.in_flight -= 1;
        connection.backlog.push_front(index);
        operation.pause(Stage::Backlog);
        self.attend(owner.0);
    }

    /// Resumes the deferred ordered operations that have come within the connection's limit.
    pub(super) fn resume_deferred(&mut self, owner: u32) {
        let connection = &mut self.connections[owner as usize];
        let under_way = connection.window.iter().filter(|&&entry| entry < HELD);
        let operations = under_way.map(|&index| (index, &self.operations[index as usize]));
        let ordered =
            operations.filter(|(_, operation)| operation.envelope.flags & flags::ORDERED != 0);
        let mut deferred = ordered.enumerate().filter(|(_, (_, operation))| {
            operation.stage == Stage::BackingOff && operation.resend_ns == u64::MAX
        });
        let (mut due, mut later) = (Vec::new(), false);
        while !later && let Some((place, (index, _))) = deferred.next() {
            later = place >= connection.limit.into();
            due.extend((!later).then_some(index));
        }
        connection.deferring = later;
        due.into_iter().for_each(|index| self.end_pause(index));
    }
}
