//! One request, from its submission to its reply.

use skelf_wire::{Assembly, MAX_BODY_BYTES, Missing, part_count};

use super::Envelope;

/// A free operation keeps a buffer up to this size.
const KEPT_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Free,
    /// It has no id yet.
    Backlog,
    /// The current attempt has not been sent.
    Fresh,
    /// The current attempt may have reached the server.
    Sent,
    /// The server was overloaded; the next attempt waits for `resend_ns`.
    BackingOff,
}

pub enum Transfer {
    Upload {
        /// The parts of the next round.
        wanted: Missing,
        /// The part that last asked for a report.
        reported: usize,
        /// The last round timed out, so the next only asks what is missing.
        asking: bool,
    },
    Download {
        assembly: Assembly,
        /// The part that ends the current round.
        awaited: Option<usize>,
    },
}

pub struct Operation {
    pub envelope: Envelope,
    pub body: Vec<u8>,
    pub id: u64,
    pub sent_ns: u64,
    pub resend_ns: u64,
    pub transfer: Option<Box<Transfer>>,
    pub behind: u16,
    pub stage: Stage,
    pub attempt: u8,
    pub timeouts: u8,
    pub overloads: u8,
    /// Its share of the parts in flight.
    pub charge: u8,
    /// Whether it waits in a queue to be sent. Queues may also hold stale entries.
    pub queued: bool,
}

impl Operation {
    pub fn new(envelope: Envelope) -> Self {
        Self {
            envelope,
            body: Vec::new(),
            id: 0,
            sent_ns: 0,
            resend_ns: u64::MAX,
            transfer: None,
            behind: 0,
            stage: Stage::Free,
            attempt: 0,
            timeouts: 0,
            overloads: 0,
            charge: 0,
            queued: false,
        }
    }

    #[inline]
    pub fn reuse(&mut self, envelope: Envelope) {
        (self.envelope, self.stage) = (envelope, Stage::Backlog);
        (self.behind, self.overloads) = (0, 0);
        self.body.clear();
    }

    #[inline]
    pub fn begin_attempt(&mut self) {
        self.pause(Stage::Fresh);
        self.timeouts = 0;
        if self.body.len() > MAX_BODY_BYTES {
            let mask = u64::MAX >> 64usize.saturating_sub(part_count(self.body.len()));
            let wanted = Missing { first: 0, mask };
            self.transfer = Some(Box::new(Transfer::Upload { wanted, reported: 0, asking: false }));
        }
    }

    /// Stops all sending.
    #[inline]
    pub fn pause(&mut self, stage: Stage) {
        (self.stage, self.queued, self.resend_ns, self.transfer) = (stage, false, u64::MAX, None);
    }

    #[inline]
    pub fn retire(&mut self) {
        self.pause(Stage::Free);
        if self.body.capacity() > KEPT_BYTES {
            self.body = Vec::new();
        }
    }

    #[inline]
    pub fn take_charge(&mut self) -> usize {
        std::mem::take(&mut self.charge).into()
    }

    /// Whether it may have changed the store.
    pub fn is_exposed(&self) -> bool {
        self.envelope.writes && self.stage == Stage::Sent
    }
}
