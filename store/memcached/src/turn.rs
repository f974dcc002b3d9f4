//! One turn of a connection that has a tenant.

use alloc::vec::Vec;

use arrayvec::ArrayVec;
use skelf_engine::Worker;
use skelf_table::{Error, Expect};
use skelf_wire::ErrorCode;
use skelf_wire::stream::{Next, OUTPUT_PAUSE_BYTES, Progress};

use crate::calls::{self, Calls};
use crate::command::*;
use crate::door::{Door, Pass};
use crate::encode::encode;
use crate::parse::{Parser, decode_key};
use crate::records::Records;
use crate::stats::Tally;

/// How many records are prefetched together.
const BATCH: usize = 32;
/// A turn's work, in commands. Copying a stored value counts too.
const TURN_COST: usize = 512;
const COPIED_BYTES_PER_COMMAND: usize = 512;
/// How long a write waits for freed memory, and for room in the log.
const BUSY_PATIENCE_NS: u64 = 1_000_000_000;
pub const JOURNAL_PATIENCE_NS: u64 = 30_000_000_000;

pub struct Turn<'a> {
    pub door: &'a Door,
    pub pass: &'a Pass,
    pub records: Records<'a>,
    pub calls: &'a mut Calls,
    pub worker: Option<&'a mut Worker>,
    pub waiting_since_ns: &'a mut Option<u64>,
    pub calling: &'a mut bool,
    pub tally: Tally,
}

/// A command that has been parsed ahead, and where that left the stream.
struct Ahead<'a> {
    command: Command<'a>,
    hash: u64,
    parser: Parser,
    unread: usize,
}

/// The command has done nothing, and is to be tried again until this much time has passed.
struct Wait {
    patience_ns: u64,
    otherwise: Outcome<'static>,
}

impl From<Error> for Wait {
    fn from(error: Error) -> Self {
        let (patience_ns, code) = match error {
            Error::Conflict => (JOURNAL_PATIENCE_NS, ErrorCode::Conflict),
            Error::JournalFull => (JOURNAL_PATIENCE_NS, ErrorCode::Overloaded),
            Error::Busy => (BUSY_PATIENCE_NS, ErrorCode::Quota),
            Error::TenantFull | Error::MachineFull => (0, ErrorCode::Quota),
            Error::ReadOnly => (0, ErrorCode::ReadOnly),
            Error::JournalClosed => (0, ErrorCode::Storage),
            Error::KeyLength | Error::ValueLength => (0, ErrorCode::TooLarge),
        };
        Self { patience_ns, otherwise: Outcome::Refused(code) }
    }
}

impl Turn<'_> {
    pub fn run(mut self, parser: &mut Parser, input: &[u8], output: &mut Vec<u8>) -> Progress {
        let mut unread = input.len();
        let next = self.run_batches(parser, input, &mut unread, output);
        self.pass.counters.add(&mut self.tally, &self.pass.tenant);
        Progress { consumed: input.len() - unread, next }
    }

    /// `parser` and `unread` move only past commands that are done.
    fn run_batches(
        &mut self,
        parser: &mut Parser,
        mut input: &[u8],
        unread: &mut usize,
        output: &mut Vec<u8>,
    ) -> Next {
        let (heap, mut ahead, mut cost) = (self.records.heap, *parser, 0);
        let mut batch = ArrayVec::<Ahead, BATCH>::new();
        loop {
            batch.clear();
            while !batch.is_full()
                && let Some(command) = ahead.next(&mut input)
            {
                let hash = heap.hash(0, command.key);

                batch.push(Ahead { command, hash, parser: ahead, unread: input.len() });
                if ends_stream(&command) {
                    break;
                }
            }
            skelf_table::prefetch_lookups(
                batch.iter().map(|next| (heap, next.hash)),
                skelf_table::Reach::Whole,
            );
            for next in &batch {
                if output.len() >= OUTPUT_PAUSE_BYTES || cost >= TURN_COST {
                    return Next::More;
                }
                if let Err(wait) = self.execute(&next.command, next.hash, output)
                    && !self.give_up(&next.command, wait, output)
                {
                    return Next::Waiting;
                }
                (*parser, *unread, *self.waiting_since_ns) = (next.parser, next.unread, None);
                if ends_stream(&next.command) {
                    return Next::Close;
                }
                cost += 1 + self.records.scratch.len() / COPIED_BYTES_PER_COMMAND;
                self.records.scratch.clear();
            }
            if !batch.is_full() {
                (*parser, *unread) = (ahead, input.len());
                return Next::Input;
            }
        }
    }

    /// Answers a command that has waited long enough, and says whether it did.
    #[cold]
    fn give_up(&mut self, command: &Command, wait: Wait, output: &mut Vec<u8>) -> bool {
        let now_ns = self.door.store.platform().now_ns();
        if now_ns - *self.waiting_since_ns.get_or_insert(now_ns) < wait.patience_ns {
            return false;
        }
        *self.calling = false;
        let mut outcome = wait.otherwise;
        match (command.op, command.style) {
            (Op::Store(store), _) if outcome == Outcome::Refused(ErrorCode::Quota) => {
                self.drop_outdated(command, store.mode)
            }
            // An error would end the reply with keys still to come.
            (_, Style::Value { last: false, .. }) => outcome = Outcome::NotFound,
            _ => {}
        }
        encode(command, &outcome, self.records.now_ms, output);
        true
    }

    /// A cache must not go on serving a value that its client has tried to replace.
    fn drop_outdated(&mut self, command: &Command, mode: Mode) {
        let plain =
            mode == Mode::Set && !matches!(command.op, Op::Store(Store { cas: Some(_), .. }));
        if plain && self.pass.tenant.policy().evict {
            let mut buffer = [0; MAX_KEY_BYTES];
            let key = if command.has_base64_key() {
                decode_key(command.key, &mut buffer)
            } else {
                Some(command.key)
            };
            // The set's own error is the one to report.
            let _ = self.records.heap.delete(
                0,
                key.unwrap_or_default(),
                Expect::Any,
                self.records.now_ms,
            );
        }
    }

    #[inline]
    fn execute(
        &mut self,
        command: &Command,
        mut hash: u64,
        output: &mut Vec<u8>,
    ) -> Result<(), Wait> {
        let mut key = command.key;
        let mut buffer;
        if command.has_base64_key() {
            buffer = [0; MAX_KEY_BYTES];
            key = decode_key(key, &mut buffer).ok_or(Error::KeyLength)?;
            hash = self.records.heap.hash(0, key);
        }
        if calls::is_call(key) {
            return self.execute_call(command, key, output);
        }
        let Self { records, tally, .. } = self;
        let now_ms = records.now_ms;
        let mut reply = |outcome: &Outcome| {
            tally.count(&command.op, outcome);
            encode(command, outcome, now_ms, output);
        };
        match &command.op {
            Op::Get => reply(&records.get(0, key, hash).map_or(Outcome::NotFound, Outcome::Hit)),
            Op::Fetch(fetch) => records.fetch(key, hash, fetch, reply)?,
            Op::Store(store) => reply(&records.store(key, hash, store)?),
            Op::Delete(delete) => reply(&records.delete(key, hash, delete)?),
            Op::Count(count) => reply(&records.count(key, hash, count)?),
            _ => self.execute_rare(command, output)?,
        }
        Ok(())
    }

    fn execute_rare(&mut self, command: &Command, output: &mut Vec<u8>) -> Result<(), Wait> {
        let (Pass { tenant, counters, key, .. }, now_ms) = (self.pass, self.records.now_ms);
        let report;
        let outcome = match command.op {
            Op::TooLarge(mode) => {
                self.drop_outdated(command, mode);
                Outcome::TooLarge
            }
            Op::Flush(delay) => {
                let later_ms = Some(delay.expires_at_ms(now_ms)).filter(|&at_ms| at_ms > now_ms);
                if later_ms.is_none() {
                    tenant.heap().clear()?;
                }
                self.door.flush_later(tenant, later_ms);
                Outcome::Answer(Answer::Ok)
            }
            Op::Stats(group) => {
                counters.add(&mut self.tally, tenant);
                let uptime_s =
                    (self.door.store.platform().now_ns() - self.door.opened_ns) / 1_000_000_000;
                report = counters.report(group, tenant, now_ms, uptime_s);
                if group == b"reset" {
                    counters.reset();
                    Outcome::StatsReset
                } else {
                    report
                        .as_deref()
                        .map_or(Outcome::Answer(Answer::UnknownCommand), Outcome::Stats)
                }
            }
            Op::Mechanisms if key.is_some() => Outcome::Mechanisms,
            // A connection stays with the tenant that it first logged in to.
            Op::Login(_) if key.is_some() => Outcome::LoginFailed,
            Op::Answer(answer) => Outcome::Answer(answer),
            _ => Outcome::Answer(Answer::UnknownCommand),
        };
        self.tally.count(&command.op, &outcome);
        encode(command, &outcome, now_ms, output);
        Ok(())
    }

    #[cold]
    fn execute_call(
        &mut self,
        command: &Command,
        key: &[u8],
        output: &mut Vec<u8>,
    ) -> Result<(), Wait> {
        let (tenant, now_ms) = (&self.pass.tenant, self.records.now_ms);
        let outcome = match (command.op, self.worker.as_deref_mut()) {
            (Op::Get | Op::Fetch(_), _) => calls::report(&mut self.records, key),
            (Op::TooLarge(_), _) => Outcome::TooLarge,
            (
                Op::Store(Store { mode: Mode::Set | Mode::Add, cas: None, value, .. }),
                Some(worker),
            ) => {
                let mut pending = calls::is_pending(&mut self.records, key);
                if pending.is_none() && !*self.calling {
                    self.calls.begin(&mut self.records, worker, tenant, key, value)?;
                    pending = Some(true);
                }
                *self.calling = pending == Some(true);
                if *self.calling {
                    let limit_ns = u64::from(tenant.policy().limits.call_elapsed_ms) * 1_000_000;
                    return Err(Wait {
                        patience_ns: limit_ns + BUSY_PATIENCE_NS,
                        otherwise: Outcome::Stored { cas: 0 },
                    });
                }
                Outcome::Stored { cas: 0 }
            }
            _ => Outcome::Answer(Answer::ClientError(
                "a call: key takes only set and get, over the network",
            )),
        };
        encode(command, &outcome, now_ms, output);
        Ok(())
    }
}

#[inline]
fn ends_stream(command: &Command) -> bool {
    matches!(command.op, Op::Answer(Answer::Quit | Answer::Invalid))
}
