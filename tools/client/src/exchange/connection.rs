//! One connection's window of request ids.

use std::collections::VecDeque;

use skelf_wire::{Cookie, Header, Kind, WINDOW, Welcome};

use super::{Held, STALE_NS};
use crate::TenantKey;

/// In a window: the id is finished with.
pub const SETTLED: u32 = u32::MAX;
/// In a window: the id is kept for a [`Held`].
pub const HELD: u32 = u32::MAX - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// It opens when there is something to send.
    Closed,
    Opening(Opening),
    Open,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Opening {
    pub nonce: u64,
    pub cookie: Option<Cookie>,
    pub timeouts: u8,
    pub resend_ns: u64,
}

pub struct Connection {
    /// The server's id for it, or 0 unless it is open.
    pub id: u64,
    /// The oldest unsettled request id, which `window` starts with.
    pub base: u64,
    /// For each id, the index of its operation.
    pub window: VecDeque<u32>,
    /// Operations that have no id yet, oldest first.
    pub backlog: VecDeque<u32>,
    pub in_flight: u16,
    /// Bounds `in_flight`. It halves when the server is overloaded, and grows with successes.
    pub limit: u16,
    /// Overloads before this time belong to a burst that has already halved `limit`.
    pub halved_until_ns: u64,
    /// Whether an ordered operation may be backing off until those before it have ended.
    pub deferring: bool,
    pub home: u16,
    pub attended: bool,
    pub pinging: bool,
    pub heard_ns: u64,
    pub last_ordered: u64,
    /// The server should be told as soon as this id is settled; 0 for none.
    pub settle_through: u64,
    pub phase: Phase,
    pub key: TenantKey,
    pub welcome: Option<Box<Welcome>>,
}

impl Connection {
    pub fn new(key: TenantKey) -> Self {
        Self {
            id: 0,
            base: 1,
            window: VecDeque::new(),
            backlog: VecDeque::new(),
            in_flight: 0,
            limit: WINDOW as u16,
            halved_until_ns: 0,
            deferring: false,
            home: 0,
            attended: false,
            pinging: false,
            heard_ns: 0,
            last_ordered: 0,
            settle_through: 0,
            phase: Phase::Closed,
            key,
            welcome: None,
        }
    }

    /// Whether another request may go out. A write waits while the connection is in doubt, since
    /// one that is sent on a lost connection ends with an unknown outcome.
    #[inline]
    pub fn admits(&self, now_ns: u64, doubt_ns: u64, writes: bool) -> bool {
        let alive = self.heard_ns >= doubt_ns && now_ns.saturating_sub(self.heard_ns) < STALE_NS;
        let room = self.window.len() < WINDOW && self.in_flight < self.limit;
        self.id != 0 && room && (alive || !writes)
    }

    #[inline]
    pub fn next_id(&self) -> u64 {
        self.base + self.window.len() as u64
    }

    #[inline]
    pub fn push(&mut self, operation: u32) -> u64 {
        self.window.push_back(operation);
        self.in_flight += 1;
        self.next_id() - 1
    }

    #[inline]
    pub fn get(&self, id: u64) -> u32 {
        self.window.get(id.wrapping_sub(self.base) as usize).copied().unwrap_or(SETTLED)
    }

    #[inline]
    pub fn set(&mut self, id: u64, entry: u32) {
        self.window[(id - self.base) as usize] = entry;
        while self.window.front() == Some(&SETTLED) {
            self.window.pop_front();
            self.base += 1;
        }
    }

    /// Gives up the held ids that are the oldest unsettled ones. Their calls commit under new ids.
    pub fn release_oldest_held(&mut self) {
        while self.window.front() == Some(&HELD) {
            self.set(self.base, SETTLED);
        }
    }

    pub fn holds(&self, held: &Held) -> bool {
        self.id == held.connection && self.get(held.id) == HELD
    }

    pub fn resume(&mut self, id: u64, operation: u32) {
        self.set(id, operation);
        self.in_flight += 1;
    }

    #[inline]
    pub fn header(&self, kind: Kind, id: u64) -> Header {
        Header { lag: (id - self.base) as u16, ..Header::new(kind, self.id, id) }
    }
}

/// The part of a connection id that is dense, and unique among a server's open connections.
#[inline]
pub fn slot(connection: u64) -> usize {
    (connection & 0xf_ffff) as usize
}
