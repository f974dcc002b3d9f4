//! Opening, losing and closing connections.

use skelf_wire::{Challenge, Codec, ErrorCode, Frame, Header, Hello, Kind, Prove, Rest, Status};
use skelf_wire::{Malformed, Welcome, keyed_hash};

use super::connection::{Connection, HELD, Opening, Phase, slot};
use super::operation::Stage;
use super::{ConnectionId, Deliver, Exchange, Outcome, Owner};
use crate::Error;

impl Exchange {
    pub(super) fn say_hello(&mut self, now_ns: u64, index: u32) {
        self.nonces += 1;
        let random = u128::from_le_bytes(keyed_hash(&self.seed, &[&self.nonces.to_le_bytes()]));
        let nonce = random as u64 >> 16;
        self.by_nonce.insert(nonce, index);
        self.send_handshake(
            now_ns,
            index,
            Opening { nonce, cookie: None, timeouts: 0, resend_ns: 0 },
        );
    }

    pub(super) fn send_handshake(&mut self, now_ns: u64, index: u32, mut opening: Opening) {
        opening.resend_ns = now_ns + self.rtt.timeout_ns(opening.timeouts);
        self.sweep_ns = self.sweep_ns.min(opening.resend_ns);
        let connection = &mut self.connections[index as usize];
        connection.phase = Phase::Opening(opening);
        let key = connection.key;
        // Worker 0 is the only one that a restarted server is sure to have.
        match opening.cookie {
            None => {
                self.send_control(0, Header::new(Kind::Hello, 0, opening.nonce), &Hello::default())
            }
            Some(cookie) => {
                let prove = Prove::new(key.tenant, key.id, &key.secret, cookie);
                self.send_control(0, Header::new(Kind::Prove, 0, opening.nonce), &prove);
            }
        }
    }

    pub(super) fn send_control<'a>(&mut self, worker: u16, header: Header, body: &impl Codec<'a>) {
        let mut frame = Vec::new();
        header.encode(body, &mut frame);
        self.control.push((worker, frame));
    }

    /// Takes a frame that names no open connection.
    pub(super) fn handle_handshake(
        &mut self,
        now_ns: u64,
        Frame { header, body }: Frame<'_>,
        deliver: &mut impl Deliver,
    ) -> Result<(), Malformed> {
        let Some(&index) = self.by_nonce.get(&header.id) else { return Ok(()) };
        let Phase::Opening(opening) = self.connections[index as usize].phase else { return Ok(()) };
        match (header.kind, header.status()) {
            (Kind::Challenge, _) if opening.cookie.is_none() => {
                let cookie = Some(Challenge::parse(body)?.cookie);
                self.send_handshake(now_ns, index, Opening { cookie, timeouts: 0, ..opening });
            }
            (Kind::Welcome, _) => self.open(now_ns, index, Welcome::parse(body)?, deliver)?,
            (Kind::Reply, Status::Again) => {
                self.reset(index);
                self.attend(index);
            }
            // The timer asks again.
            (Kind::Reply, Status::Error(ErrorCode::Overloaded)) => {}
            (Kind::Reply, Status::Error(code)) => {
                let detail = match code {
                    ErrorCode::Denied => "it is wrong, revoked or for another server",
                    ErrorCode::Quota => "the tenant has as many connections as it may",
                    _ => "the server refused the connection",
                };
                self.reset(index);
                self.fail_backlog(index, &Error::new(code, detail), deliver);
            }
            _ => {}
        }
        Ok(())
    }

    fn open(
        &mut self,
        now_ns: u64,
        index: u32,
        welcome: Welcome,
        deliver: &mut impl Deliver,
    ) -> Result<(), Malformed> {
        let ports_exist = self.server.port().checked_add(welcome.workers).is_some();
        if welcome.connection == 0 || welcome.home >= welcome.workers || !ports_exist {
            return Err(Malformed("a welcome names no connection or no worker"));
        }
        let slot = slot(welcome.connection);
        self.by_slot.resize(self.by_slot.len().max(slot + 1), u32::MAX);
        // The server reuses a slot only when it has forgotten the connection that had it.
        if self.by_slot[slot] != u32::MAX {
            self.lose(now_ns, self.by_slot[slot], deliver);
        }
        self.reset(index);
        self.by_slot[slot] = index;
        self.ready.resize(self.ready.len().max(welcome.workers.into()), Vec::new());
        let connection = &mut self.connections[index as usize];
        (connection.id, connection.home) = (welcome.connection, welcome.home);
        (connection.phase, connection.welcome) = (Phase::Open, Some(Box::new(welcome)));
        (connection.heard_ns, self.heard_ns) = (now_ns, now_ns);
        self.attend(index);
        Ok(())
    }

    /// Forgets a connection that the server has forgotten. Requests that cannot have had an effect
    /// wait for the next one.
    pub(super) fn lose(&mut self, now_ns: u64, index: u32, deliver: &mut impl Deliver) {
        self.counters.connections_lost += 1;
        self.doubt_ns = now_ns + 1;
        self.abandon_window(index, "the connection was lost, as when the server restarts", deliver);
        self.reset(index);
        self.attend(index);
    }

    /// Ends a connection and fails its operations. It opens again if it is used again.
    pub fn close(&mut self, connection: ConnectionId, why: &Error, deliver: &mut impl Deliver) {
        self.abandon_window(connection.0, why.message(), deliver);
        let state = &self.connections[connection.index()];
        if state.id != 0 {
            self.send_control(state.home, state.header(Kind::Close, state.base), &Rest(&[]));
        }
        self.reset(connection.0);
        self.fail_backlog(connection.0, why, deliver);
    }

    fn abandon_window(&mut self, connection: u32, why: &str, deliver: &mut impl Deliver) {
        let window = self.connections[connection as usize].window.clone();
        for index in window.into_iter().rev().filter(|&entry| entry < HELD) {
            let operation = &mut self.operations[index as usize];
            if operation.is_exposed() || operation.envelope.owner == Owner::Ping {
                let error = Error::new(ErrorCode::OutcomeUnknown, why);
                self.finish(index, Outcome::Failed(error), deliver);
            } else {
                self.parts_in_flight -= operation.take_charge();
                operation.pause(Stage::Backlog);
                self.connections[connection as usize].backlog.push_front(index);
            }
        }
    }

    fn fail_backlog(&mut self, connection: u32, error: &Error, deliver: &mut impl Deliver) {
        while let Some(index) = self.connections[connection as usize].backlog.pop_front() {
            self.finish(index, Outcome::Failed(error.clone()), deliver);
        }
    }

    /// Returns a connection with no operation in its window to the closed phase.
    pub(super) fn reset(&mut self, index: u32) {
        let connection = &mut self.connections[index as usize];
        match connection.phase {
            Phase::Closed => {}
            Phase::Opening(opening) => drop(self.by_nonce.remove(&opening.nonce)),
            Phase::Open => self.by_slot[slot(connection.id)] = u32::MAX,
        }
        *connection = Connection {
            backlog: std::mem::take(&mut connection.backlog),
            welcome: connection.welcome.take(),
            attended: connection.attended,
            ..Connection::new(connection.key)
        };
    }
}
