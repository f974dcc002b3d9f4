//! The results that callers have yet to collect.

use skelf_wire::{Request, WINDOW};

use crate::{Reply, ReplyView, Result};

/// A client takes no more operations while this many, or this many bytes of them, are under way.
const MAX_OPERATIONS: usize = 4 * WINDOW;
const MAX_BYTES: usize = 16 << 20;

enum Slot<W> {
    Free,
    /// Under way, with the request's size and whoever waits for it.
    Pending(usize, Option<W>),
    /// Under way, and nobody will collect it.
    Abandoned(usize),
    Ready(Result<Reply>),
}

/// `W` wakes a caller.
pub struct Tickets<W> {
    slots: Vec<Slot<W>>,
    free: Vec<u64>,
    operations: usize,
    bytes: usize,
}

impl<W> Default for Tickets<W> {
    fn default() -> Self {
        Self { slots: Vec::new(), free: Vec::new(), operations: 0, bytes: 0 }
    }
}

impl<W> Tickets<W> {
    pub fn is_full(&self) -> bool {
        self.operations >= MAX_OPERATIONS || self.bytes >= MAX_BYTES
    }

    /// Gives `submit` a tag for the request, and returns it unless `submit` fails.
    pub fn issue(
        &mut self,
        request: &Request<'_>,
        submit: impl FnOnce(u64) -> Result<()>,
    ) -> Result<u64> {
        let tag = self.free.last().copied().unwrap_or(self.slots.len() as u64);
        submit(tag)?;
        if self.free.pop().is_none() {
            self.slots.push(Slot::Free);
        }
        let mut bytes = 0;
        request.encode(&mut bytes);
        self.slots[tag as usize] = Slot::Pending(bytes, None);
        (self.operations, self.bytes) = (self.operations + 1, self.bytes + bytes);
        Ok(tag)
    }

    /// Keeps a result, and returns whoever waits for it.
    pub fn complete(&mut self, tag: u64, result: Result<ReplyView<'_>>) -> Option<W> {
        let slot = &mut self.slots[tag as usize];
        let (bytes, waiter) = match std::mem::replace(slot, Slot::Free) {
            Slot::Pending(bytes, waiter) => {
                *slot = Slot::Ready(result.and_then(ReplyView::decode));
                (bytes, waiter)
            }
            Slot::Abandoned(bytes) => {
                self.free.push(tag);
                (bytes, None)
            }
            Slot::Free | Slot::Ready(_) => unreachable!("an operation ends once"),
        };
        (self.operations, self.bytes) = (self.operations - 1, self.bytes - bytes);
        waiter
    }

    pub fn is_ready(&self, tag: u64) -> bool {
        matches!(self.slots.get(tag as usize), Some(Slot::Ready(_)))
    }

    /// Collects a result, or notes who waits for it.
    pub fn take(&mut self, tag: u64, waiter: impl FnOnce() -> W) -> Option<Result<Reply>> {
        let slot = &mut self.slots[tag as usize];
        match std::mem::replace(slot, Slot::Free) {
            Slot::Pending(bytes, _) => {
                *slot = Slot::Pending(bytes, Some(waiter()));
                None
            }
            Slot::Ready(result) => {
                self.free.push(tag);
                Some(result)
            }
            Slot::Free | Slot::Abandoned(_) => panic!("the ticket is not one of this client's"),
        }
    }

    /// Gives up a result. The operation goes on.
    pub fn abandon(&mut self, tag: u64) {
        let slot = &mut self.slots[tag as usize];
        match std::mem::replace(slot, Slot::Free) {
            Slot::Pending(bytes, _) => *slot = Slot::Abandoned(bytes),
            _ => self.free.push(tag),
        }
    }
}
