//! Ordered operations, when some of them are calls that run at the client.
//!
//! The server orders what it runs, but cannot order the reads of a call that runs here. Such a call
//! therefore runs alone: it waits for the ordered operations before it, and later ones wait for it.

use std::collections::{BTreeMap, VecDeque};

use crate::ConnectionId;
use crate::exchange::Envelope;

pub struct Waiting {
    pub envelope: Envelope,
    pub body: Vec<u8>,
    pub at_client: bool,
}

#[derive(Clone, Copy, Default)]
struct Line {
    under_way: u32,
    /// Whether the one under way is a call at the client.
    exclusive: bool,
}

impl Line {
    fn enter(&mut self, at_client: bool) -> bool {
        let free = self.under_way == 0 || !(self.exclusive || at_client);
        if free {
            (self.under_way, self.exclusive) = (self.under_way + 1, at_client);
        }
        free
    }
}

#[derive(Default)]
pub struct Order {
    lines: Vec<Line>,
    waiting: BTreeMap<usize, VecDeque<Waiting>>,
    /// Whether an operation has ended since the waiting ones were last looked at.
    moved: bool,
    /// No waiting operation's deadline is before this.
    deadline_ns: Option<u64>,
}

impl Order {
    /// Lets an operation start, if it need not wait.
    pub fn enter(&mut self, connection: ConnectionId, at_client: bool) -> bool {
        let index = connection.index();
        self.lines.resize(self.lines.len().max(index + 1), Line::default());
        !self.waiting.contains_key(&index) && self.lines[index].enter(at_client)
    }

    pub fn wait(&mut self, waiting: Waiting) {
        let deadline_ns = waiting.envelope.deadline_ns;
        self.deadline_ns = Some(self.deadline_ns.unwrap_or(u64::MAX).min(deadline_ns));
        self.waiting.entry(waiting.envelope.connection.index()).or_default().push_back(waiting);
    }

    pub fn leave(&mut self, connection: ConnectionId) {
        self.lines[connection.index()].under_way -= 1;
        self.moved = !self.waiting.is_empty();
    }

    pub fn has_moved(&self) -> bool {
        self.moved
    }

    pub fn deadline_ns(&self) -> Option<u64> {
        self.deadline_ns.filter(|_| !self.waiting.is_empty())
    }

    /// Takes the next operation whose turn has come.
    pub fn next(&mut self) -> Option<Waiting> {
        let turn = self.waiting.iter_mut().find_map(|(&index, queue)| {
            queue.pop_front_if(|first| self.lines[index].enter(first.at_client))
        });
        self.waiting.retain(|_, queue| !queue.is_empty());
        self.moved = turn.is_some();
        turn
    }

    /// Takes the waiting operations that `chosen` picks. They count as under way, until they leave.
    pub fn remove(&mut self, chosen: impl Fn(&Envelope) -> bool) -> Vec<Envelope> {
        let mut removed = Vec::new();
        self.deadline_ns = None;
        for waiting in std::mem::take(&mut self.waiting).into_values().flatten() {
            if chosen(&waiting.envelope) {
                self.lines[waiting.envelope.connection.index()].under_way += 1;
                removed.push(waiting.envelope);
            } else {
                self.wait(waiting);
            }
        }
        removed
    }
}
