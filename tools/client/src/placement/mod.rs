//! Calls that run at the client, and the choice of which do.
//!
//! ```text
//!            ,- fetch the artifact -.     ,- fetch records -.
//!            v                      |     v                 |
//! start or pushback ---------------> run slices -----------'--> commit --> the caller's result
//!            ^                                                    |
//!            `---------- conflict: again, or to the server -------'
//! ```
//!
//! Replies only change a run's state and queue it. All sending happens in [`Placement::work`].

mod balance;
mod bump;
mod cache;
mod host;
mod order;
mod programs;
mod run;
mod transaction;

use std::collections::VecDeque;

use skelf_loader::Runner;
use skelf_wire::{Codec, ErrorCode, Found, Kind, Pushback, flags};

pub use self::balance::Start;
pub use self::order::Waiting;
use self::{balance::Balance, host::Time, order::Order, programs::Code, programs::Programs};
use self::{cache::Cache, run::Next, run::Run, transaction::Kept};
use crate::exchange::{Envelope, Held, Outcome, Owner};
use crate::{Completions, Config, Error, ReplyView, Result};

/// After this many failed validations, a call that asked for the client goes to the server, where
/// its reads and its commit are microseconds apart.
const MAX_CONFLICTS: u8 = 3;

pub struct Placement {
    /// Operations submitted and not yet completed.
    pub pending: usize,
    pub balance: Balance,
    pub order: Order,
    pub programs: Programs,
    cache: Cache,
    runs: Vec<Run>,
    free: Vec<u32>,
    /// Runs with something to do.
    queue: VecDeque<u32>,
    /// Made on first use, so that a client that runs nothing maps no stack and handles no signal.
    runner: Option<Runner>,
    /// Where a commit is encoded, to learn if it fits a message.
    scratch: Vec<u8>,
    /// The server's time in the latest reply that had it.
    server_ms: u64,
    pub pushbacks: u64,
    pub client_calls: u64,
    pub conflicts: u64,
    pub fallbacks: u64,
}

impl Placement {
    pub fn new(config: &Config) -> Self {
        Self {
            pending: 0,
            balance: Balance::new(),
            order: Order::default(),
            programs: Programs::new(config.trusted_builders.clone()),
            cache: Cache::default(),
            runs: Vec::new(),
            free: Vec::new(),
            queue: VecDeque::new(),
            runner: None,
            scratch: Vec::new(),
            server_ms: 0,
            pushbacks: 0,
            client_calls: 0,
            conflicts: 0,
            fallbacks: 0,
        }
    }

    #[inline]
    pub fn has_work(&self) -> bool {
        !self.queue.is_empty() || self.order.has_moved()
    }

    /// Queues a run of the call whose body `fill` appends, and returns its index.
    pub fn start(&mut self, mut caller: Envelope, fill: impl FnOnce(&mut Vec<u8>)) -> usize {
        caller.flags &= !flags::PUSHABLE;
        let index = self.free.pop().unwrap_or_else(|| {
            self.runs.push(Run::new(caller));
            self.runs.len() as u32 - 1
        });
        self.queue.push_back(index);
        let run = &mut self.runs[index as usize];
        run.reuse(caller);
        fill(&mut run.call);
        index as usize
    }

    /// Takes an operation that has ended, whoever it belongs to.
    #[inline]
    pub fn deliver(
        &mut self,
        now_ns: u64,
        envelope: &Envelope,
        request: &[u8],
        outcome: Outcome<'_>,
        done: &mut impl Completions,
    ) {
        match (envelope.owner, outcome) {
            (Owner::Caller | Owner::Auto(_), Outcome::Done(body)) => {
                self.complete(now_ns, envelope, Ok(body), done);
            }
            (Owner::Caller | Owner::Auto(_), Outcome::Failed(error)) => {
                self.complete(now_ns, envelope, Err(error), done);
            }
            (Owner::Auto(function), Outcome::Pushback(held, body)) => {
                self.handed_back(function, envelope, request, held, body);
            }
            (Owner::Fetch, outcome) => self.fetched_code(now_ns, envelope, request, outcome),
            (Owner::Read, outcome) => self.fetched_records(envelope.tag as u32, outcome),
            (Owner::Commit, outcome) => self.validated(envelope.tag as u32, outcome),
            _ => unreachable!("only automatic calls are handed back, and only commits refused"),
        }
    }

    /// Gives the caller its result.
    #[inline]
    pub fn complete(
        &mut self,
        now_ns: u64,
        caller: &Envelope,
        result: Result<&[u8]>,
        done: &mut impl Completions,
    ) {
        self.pending -= 1;
        if let Owner::Auto(function) = caller.owner {
            self.balance.end(now_ns, function, caller.flags & flags::PUSHABLE != 0);
        }
        if caller.flags & flags::ORDERED != 0 {
            self.order.leave(caller.connection);
        }
        let dry_run = caller.flags & flags::DRY_RUN != 0;
        done(caller.tag, result.map(|body| ReplyView { kind: caller.kind, dry_run, body }));
    }

    fn handed_back(
        &mut self,
        function: u16,
        caller: &Envelope,
        call: &[u8],
        held: Held,
        body: &[u8],
    ) {
        self.pushbacks += 1;
        let pushback = Pushback::parse(body).ok().filter(|_| self.balance.handed_back(function));
        if let Some(pushback) = pushback {
            let extension = run::names(call).1;
            self.programs.forget(caller.connection, extension, |held| held != pushback.version);
        }
        let index = self.start(*caller, |body| body.extend_from_slice(call));
        let run = &mut self.runs[index];
        run.held = Some(held);
        let Some(pushback) = pushback else {
            return (run.next, run.declined) = (Next::Server, true);
        };
        run.time = Time::Known(pushback.now_ms);
        let kept = &mut Kept(&mut self.cache, caller.connection);
        pushback.records.iter().for_each(|read| run.transaction.learn(kept, read.key, read.record));
    }

    fn fetched_code(
        &mut self,
        now_ns: u64,
        fetch: &Envelope,
        request: &[u8],
        outcome: Outcome<'_>,
    ) {
        let name = <&[u8]>::parse(request).unwrap_or_default();
        let (code, error) = match body(outcome).and_then(|reply| self.programs.load(reply)) {
            Ok((version, Ok(program))) => (Code::Loaded { version, program }, None),
            Ok((version, Err(error))) => (Code::Refused { version }, Some(error)),
            Err(error) if error.code() == ErrorCode::TooLarge => {
                (Code::Refused { version: 0 }, Some(error))
            }
            Err(error) => (Code::Missing, Some(error)),
        };
        let refused = matches!(code, Code::Refused { .. });
        // Of several fetches, only the first to end counts.
        let entry = self
            .programs
            .code(fetch.connection, name)
            .filter(|old| matches!(old, Code::Fetching(_)));
        let Some(Code::Fetching(waiting)) = entry.map(|old| std::mem::replace(old, code)) else {
            return;
        };
        for index in waiting {
            let run = &mut self.runs[index as usize];
            run.next = match &error {
                None => Next::Begin { fetched: true },
                // The fetch had the deadline of a more urgent run.
                Some(_) if (fetch.deadline_ns..run.caller.deadline_ns).contains(&now_ns) => {
                    Next::Begin { fetched: false }
                }
                Some(_) if run.is_auto() && refused => Next::Server,
                Some(error) => Next::End(Err(error.clone())),
            };
            self.queue.push_back(index);
        }
    }

    fn fetched_records(&mut self, index: u32, outcome: Outcome<'_>) {
        let run = &mut self.runs[index as usize];
        run.next = match body(outcome).and_then(|body| Ok(Found::parse(body)?)) {
            Ok(Found { now_ms, records }) => {
                self.server_ms = now_ms;
                run.transaction
                    .fetched(&mut Kept(&mut self.cache, run.caller.connection), records.iter());
                let guessed = run.time == Time::Guessed;
                if !matches!(run.time, Time::Known(_)) {
                    run.time = Time::Known(now_ms);
                }
                if guessed { Next::Begin { fetched: false } } else { Next::Slice }
            }
            Err(error) if error.code() == ErrorCode::TooLarge && run.fetching > 1 => {
                run.fetch_limit = run.fetching / 2;
                Next::Fetch
            }
            Err(error) => Next::End(Err(error)),
        };
        self.queue.push_back(index);
    }

    fn validated(&mut self, index: u32, outcome: Outcome<'_>) {
        let run = &mut self.runs[index as usize];
        run.next = match outcome {
            Outcome::Refused(held, code) => {
                self.conflicts += 1;
                run.conflicts += 1;
                run.held = Some(held);
                if code == ErrorCode::Conflict {
                    run.transaction.suspect_reads(Kept(&mut self.cache, run.caller.connection));
                } else {
                    let extension = run::names(&run.call).1;
                    self.programs.forget(run.caller.connection, extension, |v| v == run.version);
                }
                let give_up = run.is_auto() || run.conflicts >= MAX_CONFLICTS;
                if give_up { Next::Server } else { Next::Retry }
            }
            outcome => {
                Next::End(body(outcome).and_then(|_| run.failure.take().map_or(Ok(()), Err)))
            }
        };
        // Its caller is waiting, and ending it costs less than any slice.
        self.queue.push_front(index);
    }

    /// Has the runs of a closed connection fail, if they do not wait for the server.
    pub fn close(&mut self, connection: crate::ConnectionId, error: &Error) {
        for &index in &self.queue {
            let run = &mut self.runs[index as usize];
            if run.caller.connection == connection && !matches!(run.next, Next::End(_)) {
                run.next = Next::End(Err(error.clone()));
            }
        }
    }
}

fn body(outcome: Outcome<'_>) -> Result<&[u8]> {
    match outcome {
        Outcome::Done(body) => Ok(body),
        Outcome::Failed(error) => Err(error),
        Outcome::Pushback(..) | Outcome::Refused(..) => unreachable!("no read ends this way"),
    }
}

/// The envelope of a request that a run makes on its caller's behalf.
fn errand(caller: &Envelope, kind: Kind, owner: Owner, run: u32) -> Envelope {
    Envelope { kind, owner, flags: 0, writes: false, tag: run.into(), ..*caller }
}
