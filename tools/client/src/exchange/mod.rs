//! The data protocol: connections, ids, retransmission and long messages. It knows no extensions.
//!
//! ```text
//! submit -> backlog -> window (has an id) -> ready queue -> datagram
//!                         ^                       ^
//!                         `- reply, deadline      `- timeout, next attempt, missing parts
//! ```
//!
//! Operations live in one slab and keep their buffers. A reply finds its connection by the low bits
//! of the connection id, and its operation by position in the window. One sweep serves all timers.

mod back_off;
mod connection;
mod handshake;
mod operation;
mod receive;
mod rtt;
mod timers;
mod transmit;

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddrV4;

use skelf_wire::{Kind, Secret, WINDOW, Welcome, flags};

use self::connection::{Connection, HELD, Phase, SETTLED};
use self::operation::{Operation, Stage};
use self::rtt::Rtt;
use crate::{Config, Error, TenantKey};

const MS: u64 = 1_000_000;
/// After this much silence the server may have restarted.
const QUIET_NS: u64 = 250 * MS;
/// After this much silence the server may be about to close a connection.
const STALE_NS: u64 = skelf_wire::IDLE_TIMEOUT_MS / 2 * MS;

/// One of an [`Endpoint`](crate::Endpoint)'s connections. It stays valid across reconnections.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConnectionId(pub(crate) u32);

impl ConnectionId {
    /// Connections are numbered from 0, in the order that they were added.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Who waits for an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    /// The caller.
    Caller,
    /// Nobody: it only shows that the connection is alive.
    Ping,
    /// The caller, for a call that is placed automatically, with the index of its function.
    Auto(u16),
    /// A call that runs here, for records.
    Read,
    /// A call that ran here, for its validation.
    Commit,
    /// The cache of extensions.
    Fetch,
}

/// A request id with no attempt under way, kept for the request's next attempt.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Held {
    connection: u64,
    id: u64,
    attempt: u8,
}

/// All of a request but its body.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Envelope {
    pub connection: ConnectionId,
    pub kind: Kind,
    pub flags: u8,
    /// Whether it can change the store, and so must not be sent on two connections.
    pub writes: bool,
    pub owner: Owner,
    pub tag: u64,
    pub deadline_ns: u64,
}

/// How an operation ended.
pub(crate) enum Outcome<'a> {
    Done(&'a [u8]),
    /// The server handed the call back. This is the body of its answer.
    Pushback(Held, &'a [u8]),
    /// A commit of [`Owner::Commit`] met a conflict, or named an outdated extension.
    Refused(Held, skelf_wire::ErrorCode),
    Failed(Error),
}

/// Receives each operation as it ends, with its envelope and its request's body.
pub(crate) trait Deliver: FnMut(&Envelope, &[u8], Outcome<'_>) {}
impl<F: FnMut(&Envelope, &[u8], Outcome<'_>)> Deliver for F {}

/// What a client has done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Requests sent again after a timeout.
    pub retransmissions: u64,
    /// Answers that said to back off.
    pub overloads: u64,
    /// Connections that the server had forgotten.
    pub connections_lost: u64,
    /// Frames that did not parse.
    pub malformed: u64,
    /// Calls that the server handed back.
    pub pushbacks: u64,
    /// Calls that ended at the client.
    pub client_calls: u64,
    /// Attempts at the client that failed validation.
    pub conflicts: u64,
    /// Calls that began at the client or were handed back, and then went to the server.
    pub fallbacks: u64,
}

pub(crate) struct Exchange {
    /// The management address. Data ports follow it.
    server: SocketAddrV4,
    locality: bool,
    batch: usize,
    connections: Vec<Connection>,
    /// Indexes `connections` by the slot in a connection id.
    by_slot: Vec<u32>,
    by_nonce: HashMap<u64, u32>,
    operations: Vec<Operation>,
    free: Vec<u32>,
    /// For each worker, the operations with one frame to send.
    ready: Vec<Vec<u32>>,
    /// Operations with parts to send or to ask for.
    bulk: VecDeque<u32>,
    parts_in_flight: usize,
    /// Encoded frames that belong to no operation, each with its worker.
    control: Vec<(u16, Vec<u8>)>,
    /// Connections that may have a backlog to admit or ids to settle.
    attention: Vec<u32>,
    rtt: Rtt,
    sweep_ns: u64,
    heard_ns: u64,
    /// A connection not heard from since this time is checked before it carries a write.
    doubt_ns: u64,
    turn: usize,
    seed: Secret,
    nonces: u64,
    jitter: fastrand::Rng,
    pub counters: Counters,
}

impl Exchange {
    pub fn new(server: SocketAddrV4, config: &Config, seed: [u8; 32]) -> Self {
        let seed = Secret(seed);
        let jitter = u128::from_le_bytes(skelf_wire::keyed_hash(&seed, &[b"jitter"]));
        Self {
            server,
            locality: config.locality,
            batch: config.batch.max(1),
            connections: Vec::new(),
            by_slot: Vec::new(),
            by_nonce: HashMap::new(),
            operations: Vec::new(),
            free: Vec::new(),
            ready: vec![Vec::new()],
            bulk: VecDeque::new(),
            parts_in_flight: 0,
            control: Vec::new(),
            attention: Vec::new(),
            rtt: Rtt::default(),
            sweep_ns: u64::MAX,
            heard_ns: 0,
            doubt_ns: 0,
            turn: 0,
            seed,
            nonces: 0,
            jitter: fastrand::Rng::with_seed(jitter as u64),
            counters: Counters::default(),
        }
    }

    pub fn add_connection(&mut self, key: &TenantKey) -> ConnectionId {
        self.connections.push(Connection::new(*key));
        ConnectionId(self.connections.len() as u32 - 1)
    }

    /// What the server said when the connection last opened.
    pub fn welcome(&self, connection: ConnectionId) -> Option<&Welcome> {
        self.connections[connection.index()].welcome.as_deref()
    }

    /// Queues a request whose body `fill` appends. It goes on under `held` if that is still kept.
    #[inline]
    pub fn submit(
        &mut self,
        now_ns: u64,
        envelope: Envelope,
        held: Option<Held>,
        fill: impl FnOnce(&mut Vec<u8>),
    ) {
        let index = self.allocate(envelope, fill);
        if now_ns.saturating_sub(self.heard_ns) > QUIET_NS {
            self.doubt_ns = now_ns;
        }
        let connection = &mut self.connections[envelope.connection.index()];
        if let Some(held) = held.filter(|held| connection.holds(held)) {
            if held.attempt < u8::MAX {
                connection.resume(held.id, index);
                let operation = &mut self.operations[index as usize];
                (operation.id, operation.attempt) = (held.id, held.attempt + 1);
                return self.begin_attempt(index);
            }
            connection.set(held.id, SETTLED);
        }
        if connection.backlog.is_empty()
            && connection.admits(now_ns, self.doubt_ns, envelope.writes)
        {
            self.admit(index);
        } else {
            connection.backlog.push_back(index);
            self.attend(envelope.connection.0);
        }
    }

    /// Gives up an id that will see no further attempt.
    pub fn release(&mut self, connection: ConnectionId, held: Held) {
        let state = &mut self.connections[connection.index()];
        if state.holds(&held) {
            state.set(held.id, SETTLED);
            self.attend(connection.0);
        }
    }

    #[inline]
    fn allocate(&mut self, envelope: Envelope, fill: impl FnOnce(&mut Vec<u8>)) -> u32 {
        let index = self.free.pop().unwrap_or_else(|| {
            self.operations.push(Operation::new(envelope));
            self.operations.len() as u32 - 1
        });
        let operation = &mut self.operations[index as usize];
        operation.reuse(envelope);
        fill(&mut operation.body);
        self.sweep_ns = self.sweep_ns.min(envelope.deadline_ns);
        index
    }

    /// Gives an operation the connection's next id.
    #[inline]
    fn admit(&mut self, index: u32) {
        let operation = &mut self.operations[index as usize];
        let connection = &mut self.connections[operation.envelope.connection.index()];
        (operation.id, operation.attempt, operation.behind) = (connection.push(index), 0, 0);
        if operation.envelope.flags & flags::ORDERED != 0 {
            let previous = std::mem::replace(&mut connection.last_ordered, operation.id);
            if previous >= connection.base {
                operation.behind = (operation.id - previous) as u16;
            }
        }
        self.begin_attempt(index);
    }

    #[inline]
    fn begin_attempt(&mut self, index: u32) {
        let operation = &mut self.operations[index as usize];
        self.parts_in_flight -= operation.take_charge();
        operation.begin_attempt();
        self.enqueue(index);
    }

    /// Has the operation's next frames sent at the next chance.
    #[inline]
    fn enqueue(&mut self, index: u32) {
        let operation = &mut self.operations[index as usize];
        operation.resend_ns = u64::MAX;
        if std::mem::replace(&mut operation.queued, true) {
            return;
        }
        if operation.transfer.is_some() {
            return self.bulk.push_back(index);
        }
        let mut worker = self.connections[operation.envelope.connection.index()].home.into();
        if !self.locality {
            self.turn = (self.turn + 1) % self.ready.len();
            worker = self.turn;
        }
        self.ready[worker].push(index);
    }

    #[inline]
    fn attend(&mut self, connection: u32) {
        if !std::mem::replace(&mut self.connections[connection as usize].attended, true) {
            self.attention.push(connection);
        }
    }

    /// Moves a connection's backlog into its window, connecting or checking it first if need be.
    fn advance(&mut self, now_ns: u64, index: u32) {
        while let Some(&next) = self.connections[index as usize].backlog.front() {
            let envelope = self.operations[next as usize].envelope;
            let connection = &mut self.connections[index as usize];
            // A call that runs here may need any number of reads, so its id must not block them.
            if connection.window.len() == WINDOW {
                connection.release_oldest_held();
            }
            if connection.admits(now_ns, self.doubt_ns, envelope.writes) {
                connection.backlog.pop_front();
                self.admit(next);
                continue;
            }
            match connection.phase {
                Phase::Closed => self.say_hello(now_ns, index),
                Phase::Open if !connection.pinging && connection.admits(now_ns, 0, false) => {
                    connection.pinging = true;
                    let (kind, owner) = (Kind::MultiGet, Owner::Ping);
                    let ping = Envelope { kind, owner, flags: 0, writes: false, ..envelope };
                    let ping = self.allocate(ping, |body| crate::request::ping().encode(body));
                    self.admit(ping);
                }
                _ => {}
            }
            return;
        }
    }

    /// Ends an operation. Its id is settled, unless the outcome holds it.
    #[inline]
    fn finish(&mut self, index: u32, outcome: Outcome<'_>, deliver: &mut impl Deliver) {
        let operation = &mut self.operations[index as usize];
        let owner = operation.envelope.connection;
        let connection = &mut self.connections[owner.index()];
        if operation.stage != Stage::Backlog {
            let held = matches!(outcome, Outcome::Pushback(..) | Outcome::Refused(..));
            connection.in_flight -= 1;
            connection.set(operation.id, if held { HELD } else { SETTLED });
        }
        match operation.envelope.owner {
            Owner::Ping => connection.pinging = false,
            _ => deliver(&operation.envelope, &operation.body, outcome),
        }
        self.parts_in_flight -= operation.take_charge();
        operation.retire();
        self.free.push(index);
        if !connection.backlog.is_empty() || connection.settle_through != 0 || connection.deferring
        {
            self.attend(owner.0);
        }
    }
}
