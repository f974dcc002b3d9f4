//! One worker's side of the door.

use alloc::sync::Arc;
use alloc::vec::Vec;

use skelf_engine::{Tenant, Worker};
use skelf_wire::stream::{Next, OUTPUT_PAUSE_BYTES, Progress};

use crate::Door;
use crate::calls::Calls;
use crate::command::{Answer, Command, Op, Outcome, Style};
use crate::connection::{Connection, Held};
use crate::encode::encode;
use crate::records::Records;
use crate::turn::{JOURNAL_PATIENCE_NS, Turn};

/// The most that a client may leave unfinished before it has logged in.
const MAX_LOGIN_BYTES: usize = 2048;

/// Gives one thread's connections their turns.
pub struct Server {
    door: Arc<Door>,
    reader: usize,
    scratch: Vec<u8>,
    calls: Calls,
}

impl Server {
    /// `reader` is the thread's reader slot in every heap: on a worker, its number.
    pub fn new(door: Arc<Door>, reader: usize) -> Self {
        Self { door, reader, scratch: Vec::new(), calls: Calls::default() }
    }

    /// A connection that is bound to `tenant`, or with none, one that must log in.
    pub fn open(&self, tenant: Option<Arc<Tenant>>) -> Connection {
        Connection::new(tenant.map(|tenant| self.door.admit(tenant, None)))
    }

    /// Stores the results of calls. Do this after each run of the worker, and do not sleep while it
    /// returns true.
    #[inline]
    pub fn poll(&mut self) -> bool {
        if !self.calls.is_empty() {
            self.calls.poll(self.door.store.platform().unix_ms());
        }
        !self.calls.is_empty()
    }

    /// Takes a turn. Calls run on `worker`; with none, they are refused.
    pub fn advance(
        &mut self,
        connection: &mut Connection,
        worker: Option<&mut Worker>,
        input: &[u8],
        output: &mut Vec<u8>,
    ) -> Progress {
        if !connection.is_welcome() {
            return Progress { consumed: 0, next: Next::Close };
        }
        let Connection { parser, pass, waiting_since_ns, calling, held } = connection;
        let Some(pass) = pass else { return self.greet(connection, input, output) };
        let heap = pass.tenant.heap();
        if let Some(since_ns) = held.as_ref().map(|held| held.since_ns) {
            let next = match held.take_if(|held| heap.is_flushed(held.version)) {
                Some(released) => {
                    output.extend_from_slice(&released.output);
                    released.next
                }
                None if self.door.store.platform().now_ns() - since_ns < JOURNAL_PATIENCE_NS => {
                    Next::Waiting
                }
                // No reply can say that the outcome is unknown, but a closed connection does.
                None => Next::Close,
            };
            return Progress { consumed: 0, next };
        }
        let (now_ms, start) = (self.door.store.platform().unix_ms(), output.len());
        self.door.tick(now_ms);
        let records = Records::new(heap, self.reader, now_ms, &mut self.scratch);
        let turn = Turn {
            door: &self.door,
            pass,
            records,
            calls: &mut self.calls,
            worker,
            waiting_since_ns,
            calling,
            tally: Default::default(),
        };
        let mut progress = turn.run(parser, input, output);
        self.scratch.clear();
        self.scratch.shrink_to(OUTPUT_PAUSE_BYTES);
        if let Some(version) = pass.tenant.unflushed().filter(|_| output.len() > start) {
            let since_ns = self.door.store.platform().now_ns();
            *held = Some(Held {
                version,
                output: output.split_off(start),
                next: progress.next,
                since_ns,
            });
            progress.next = Next::Waiting;
        }
        progress
    }

    /// Takes one command from a client that has not logged in.
    fn greet(&self, connection: &mut Connection, input: &[u8], output: &mut Vec<u8>) -> Progress {
        let mut rest = input;
        let Some(command @ Command { key, op, style }) = connection.parser.next(&mut rest) else {
            let next = if rest.len() > MAX_LOGIN_BYTES { Next::Close } else { Next::Input };
            return Progress { consumed: input.len() - rest.len(), next };
        };
        let is_binary = matches!(style, Style::Binary { .. });
        let mut log_in = |text, separator| {
            let mut fields =
                <[u8]>::rsplitn(text, if is_binary { 3 } else { 2 }, |&byte| byte == separator);
            connection.pass = fields
                .next()
                .zip(fields.next())
                .and_then(|(password, user)| self.door.log_in(user, password));
            if connection.pass.is_some() { Outcome::LoggedIn } else { Outcome::LoginFailed }
        };
        let outcome = match op {
            Op::Login(text) if key == b"PLAIN" => log_in(text, 0),
            Op::Login(_) => Outcome::LoginFailed,
            Op::Store(store) if matches!(style, Style::Text { .. }) => log_in(store.value, b' '),
            Op::Mechanisms => Outcome::Mechanisms,
            Op::Answer(answer @ (Answer::Version | Answer::Quit | Answer::Invalid)) => {
                Outcome::Answer(answer)
            }
            _ => Outcome::LoginNeeded,
        };
        // A retrieval gets one error, however many keys it has.
        if !matches!(style, Style::Value { last: false, .. }) {
            encode(&command, &outcome, 0, output);
        }
        let next = match outcome {
            Outcome::Answer(Answer::Quit | Answer::Invalid) => Next::Close,
            Outcome::LoginNeeded if is_binary || rest.len() > MAX_LOGIN_BYTES => Next::Close,
            _ => Next::More,
        };
        Progress { consumed: input.len() - rest.len(), next }
    }
}
