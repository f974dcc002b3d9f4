//! Deadlines, timeouts and the ends of pauses, all found by one sweep.

use skelf_wire::ErrorCode;

use super::connection::{Opening, Phase};
use super::operation::{Stage, Transfer};
use super::{Deliver, Exchange, MS, Outcome};
use crate::Error;

/// Sweeps are at least this far apart, so their cost does not grow with the rate of requests.
const SWEEP_GAP_NS: u64 = MS / 2;

impl Exchange {
    /// When `handle_timeout` may next have work.
    pub fn poll_timeout(&self) -> Option<u64> {
        (self.free.len() < self.operations.len()).then_some(self.sweep_ns)
    }

    #[inline]
    pub fn handle_timeout(&mut self, now_ns: u64, deliver: &mut impl Deliver) {
        if now_ns >= self.sweep_ns {
            self.sweep(now_ns, deliver);
        }
    }

    fn sweep(&mut self, now_ns: u64, deliver: &mut impl Deliver) {
        self.sweep_ns = u64::MAX;
        for index in 0..self.operations.len() as u32 {
            let operation = &self.operations[index as usize];
            if operation.stage == Stage::Free {
                continue;
            }
            if now_ns >= operation.envelope.deadline_ns {
                self.expire(index, deliver);
                continue;
            }
            if now_ns >= operation.resend_ns {
                self.resend(now_ns, index);
            }
            let operation = &self.operations[index as usize];
            self.sweep_ns =
                self.sweep_ns.min(operation.resend_ns).min(operation.envelope.deadline_ns);
        }
        let mut opening: Vec<u32> = self.by_nonce.values().copied().collect();
        opening.sort_unstable();
        for index in opening {
            let connection = &self.connections[index as usize];
            let Phase::Opening(opening) = connection.phase else { continue };
            if connection.backlog.is_empty() {
                self.reset(index);
            } else if now_ns >= opening.resend_ns {
                let timeouts = opening.timeouts.saturating_add(1);
                self.send_handshake(now_ns, index, Opening { timeouts, ..opening });
            } else {
                self.sweep_ns = self.sweep_ns.min(opening.resend_ns);
            }
        }
        self.sweep_ns = self.sweep_ns.max(now_ns + SWEEP_GAP_NS);
    }

    fn resend(&mut self, now_ns: u64, index: u32) {
        let operation = &mut self.operations[index as usize];
        if operation.stage == Stage::BackingOff {
            return self.end_pause(index);
        }
        self.counters.retransmissions += 1;
        self.rtt.timed_out(now_ns);
        operation.timeouts = operation.timeouts.saturating_add(1);
        self.parts_in_flight -= operation.take_charge();
        if let Some(Transfer::Upload { asking, .. }) = operation.transfer.as_deref_mut() {
            *asking = true;
        }
        self.enqueue(index);
    }

    fn expire(&mut self, index: u32, deliver: &mut impl Deliver) {
        let operation = &self.operations[index as usize];
        let connection = &mut self.connections[operation.envelope.connection.index()];
        let server = self.server;
        let error = if operation.is_exposed() {
            Error::new(
                ErrorCode::OutcomeUnknown,
                format!("the deadline passed, waiting for {server}"),
            )
        } else if operation.overloads > 0 || connection.in_flight >= connection.limit {
            Error::new(ErrorCode::Overloaded, "it had no room before the deadline")
        } else {
            Error::new(ErrorCode::Unreachable, format!("the deadline passed, waiting for {server}"))
        };
        if operation.stage != Stage::Backlog {
            // Settling it stops a late copy from running, and lets an ordered successor go.
            connection.settle_through = connection.settle_through.max(operation.id);
        } else if let Some(place) = connection.backlog.iter().position(|&other| other == index) {
            connection.backlog.remove(place);
        }
        self.finish(index, Outcome::Failed(error), deliver);
    }
}
