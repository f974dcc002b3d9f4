//! The steps of one call at the client.

use std::sync::Arc;

use skelf_loader::{Bounds, Fault, Invocation, Program, Runner, Step, Stop};
use skelf_loader_linux::Linux;
use skelf_wire::{Call, Codec, ErrorCode, Kind, MAX_MESSAGE_BYTES, Rest};

use super::host::{ClientHost, Time};
use super::programs::Code;
use super::transaction::{Kept, Transaction};
use super::{Placement, errand};
use crate::exchange::{Envelope, Exchange, Held, Owner};
use crate::{Completions, Error, Result};

/// How long extensions may run before the network is served again.
const SLICE_NS: u64 = 50_000;
/// A run that has had this much CPU time lets the others go first from then on. Until then runs
/// finish in turn, which keeps their reads fresh.
const LONG_RUN_NS: u64 = 5_000_000;

/// What a queued run does next.
pub enum Next {
    /// Start the extension, on the records fetched so far. `fetched` says that its code is fresh.
    Begin {
        fetched: bool,
    },
    /// Start again with no records.
    Retry,
    Slice,
    Fetch,
    /// Go to the server, to stay.
    Server,

    End(Result<()>),
}

pub struct Run {
    pub caller: Envelope,
    /// The body of the call, as the server would get it.
    pub call: Vec<u8>,
    pub held: Option<Held>,
    pub next: Next,
    pub transaction: Transaction,
    pub time: Time,
    /// The extension's version. One attempt uses one version throughout.
    pub version: u64,
    invocation: Option<(Arc<Program>, Invocation)>,
    /// The error to report, if the reads that led to it prove consistent.
    pub failure: Option<Error>,
    pub conflicts: u8,
    /// It was handed back and goes straight to the server again, so it never counted as here.
    pub declined: bool,
    /// The number of keys in the fetch under way, and the bound on the next.
    pub fetching: usize,
    pub fetch_limit: usize,
    cpu_ns: u64,
}

impl Run {
    pub fn new(caller: Envelope) -> Self {
        Self {
            caller,
            call: Vec::new(),
            held: None,
            next: Next::Begin { fetched: false },
            transaction: Transaction::default(),
            time: Time::Unknown,
            version: 0,
            invocation: None,
            failure: None,
            conflicts: 0,
            declined: false,
            fetching: 0,
            fetch_limit: usize::MAX,
            cpu_ns: 0,
        }
    }

    pub fn reuse(&mut self, caller: Envelope) {
        (self.caller, self.next) = (caller, Next::Begin { fetched: false });
        (self.time, self.failure, self.conflicts) = (Time::Unknown, None, 0);
        (self.fetch_limit, self.cpu_ns, self.declined) = (usize::MAX, 0, false);
    }

    pub fn is_auto(&self) -> bool {
        matches!(self.caller.owner, Owner::Auto(_))
    }
}

/// The parsed body of a call, with the names of its extension and its function.
pub fn names(call: &[u8]) -> (Call<'_>, &[u8], &[u8]) {
    let call = Call::parse(call).unwrap_or(Call { name: &[], args: Rest(&[]) });
    let mut names = call.name.splitn(2, |&byte| byte == b'.');
    (call, names.next().unwrap_or_default(), names.next().unwrap_or_default())
}

impl Placement {
    /// Advances queued runs for about one slice.
    pub fn work(
        &mut self,
        exchange: &mut Exchange,
        clock: &dyn Fn() -> u64,
        done: &mut impl Completions,
    ) {
        let mut now_ns = clock();
        let end_ns = now_ns + SLICE_NS;
        while self.order.has_moved()
            && let Some(waiting) = self.order.next()
        {
            let fill = |body: &mut Vec<u8>| body.extend_from_slice(&waiting.body);
            if waiting.at_client {
                self.start(waiting.envelope, fill);
            } else {
                exchange.submit(now_ns, waiting.envelope, None, fill);
            }
        }
        while now_ns < end_ns
            && let Some(index) = self.queue.pop_front()
        {
            let mut next =
                Some(std::mem::replace(&mut self.runs[index as usize].next, Next::Slice));
            while let Some(step) = next {
                next = match step {
                    Next::End(result) => self.end(now_ns, index, result, exchange, done),
                    Next::Server => self.go_to_server(now_ns, index, exchange),

                    _ if now_ns >= self.runs[index as usize].caller.deadline_ns => {
                        let why = "the deadline passed while it ran at the client";
                        Some(Next::End(Err(Error::new(ErrorCode::Fault, why))))
                    }
                    Next::Begin { fetched } => self.begin(now_ns, index, fetched, exchange),
                    Next::Retry => self.retry(index),
                    Next::Slice => self.slice(&mut now_ns, index, exchange, clock),
                    Next::Fetch => self.fetch(now_ns, index, exchange),
                };
            }
        }
    }

    fn stop(&mut self, index: u32) -> &mut Run {
        let run = &mut self.runs[index as usize];
        if let (Some((_, invocation)), Some(runner)) = (run.invocation.take(), &mut self.runner) {
            runner.recycle(invocation);
        }
        run
    }

    fn retry(&mut self, index: u32) -> Option<Next> {
        let run = self.stop(index);
        run.transaction.clear();
        run.time = Time::Unknown;
        Some(Next::Begin { fetched: false })
    }

    fn begin(
        &mut self,
        now_ns: u64,
        index: u32,
        fetched: bool,
        exchange: &mut Exchange,
    ) -> Option<Next> {
        self.stop(index).transaction.rewind();
        let run = &self.runs[index as usize];
        let (connection, (_, extension, function)) = (run.caller.connection, names(&run.call));
        let Some(code) = self.programs.code(connection, extension) else {
            return Some(Next::Server);
        };
        match code {
            Code::Fetching(waiting) => {
                // Only a fetch has a timer, so the most urgent run needs one of its own.
                let deadline_ns = |index: u32| self.runs[index as usize].caller.deadline_ns;
                let covered = waiting.iter().any(|&other| deadline_ns(other) <= deadline_ns(index));
                waiting.push(index);
                if covered {
                    return None;
                }
            }
            Code::Loaded { version, program } => {
                if let Some((function, limits)) =
                    program.function(function).zip(exchange.welcome(connection))
                {
                    if self.runner.is_none() {
                        self.runner = Runner::new(&Linux).ok();
                    }
                    let Some(runner) = &mut self.runner else { return Some(Next::Server) };
                    let bounds = Bounds {
                        arena_bytes: limits.arena_bytes as usize,
                        budget_us: limits.watchdog_us,
                    };
                    let run = &mut self.runs[index as usize];
                    run.invocation =
                        Some((program.clone(), runner.start(program, function, bounds)));
                    run.version = *version;
                    return Some(Next::Slice);
                } else if fetched {
                    // The server words the error.
                    return Some(Next::Server);
                }
            }
            Code::Refused { .. } if run.is_auto() => return Some(Next::Server),
            Code::Refused { .. } | Code::Missing => {}
        }
        if !matches!(code, Code::Fetching(_)) {
            *code = Code::Fetching(vec![index]);
        }
        let fetch = errand(&run.caller, Kind::Fetch, Owner::Fetch, index);
        exchange.submit(now_ns, fetch, None, |body| extension.encode(body));
        None
    }

    fn slice(
        &mut self,
        now_ns: &mut u64,
        index: u32,
        exchange: &mut Exchange,
        clock: &dyn Fn() -> u64,
    ) -> Option<Next> {
        let run = &mut self.runs[index as usize];
        let (Some((program, invocation)), Some(runner), Some(&limits)) =
            (&mut run.invocation, &mut self.runner, exchange.welcome(run.caller.connection))
        else {
            return Some(Next::Retry);
        };
        let mut host = ClientHost {
            transaction: &mut run.transaction,
            kept: Kept(&mut self.cache, run.caller.connection),
            args: names(&run.call).0.args.0,
            time: &mut run.time,
            guess_ms: self.server_ms.max(limits.now_ms),
            clock,
            slice_end_ns: *now_ns + SLICE_NS,
        };
        let step = runner.poll(program, invocation, &mut host);
        let began_ns = std::mem::replace(now_ns, clock());
        // Time beyond the watchdog's budget was spent descheduled, or it would have been stopped.
        run.cpu_ns += (*now_ns - began_ns).min(u64::from(limits.watchdog_us) * 1000);
        let failure = |code| Some(Error::new(code, invocation.message()));
        run.failure = match step {
            _ if run.time == Time::Guessed => return Some(Next::Fetch),
            Step::Done => None,
            Step::Failed => failure(ErrorCode::Application),
            // These are this machine's bounds, which the server may not meet.
            Step::Stopped(Fault::Host(Stop::Other) | Fault::OutOfMemory) => {
                return Some(Next::Server);
            }
            Step::Stopped(Fault::Overrun) if matches!(run.caller.owner, Owner::Auto(_)) => {
                run.transaction.suspect_reads(Kept(&mut self.cache, run.caller.connection));
                return Some(Next::Server);
            }
            Step::Stopped(_) => failure(ErrorCode::Fault),
            _ if run.cpu_ns > u64::from(limits.call_cpu_ms) * 1_000_000 => {
                let why = format!("the call used its CPU time limit of {} ms", limits.call_cpu_ms);
                // If its reads prove inconsistent, no time is left here for another attempt.
                run.conflicts = super::MAX_CONFLICTS;
                Some(Error::new(ErrorCode::Fault, why))
            }
            Step::Waiting => return Some(Next::Fetch),
            Step::Yielded => {
                let short = run.cpu_ns < LONG_RUN_NS;
                self.queue.insert(if short { 0 } else { self.queue.len() }, index);
                return None;
            }
        };
        self.commit(*now_ns, index, exchange)
    }

    fn fetch(&mut self, now_ns: u64, index: u32, exchange: &mut Exchange) -> Option<Next> {
        let run = &mut self.runs[index as usize];
        exchange.submit(
            now_ns,
            errand(&run.caller, Kind::MultiGet, Owner::Read, index),
            None,
            |body| {
                run.fetching = run.transaction.encode_fetch(run.fetch_limit, body);
            },
        );
        None
    }

    /// Sends the attempt for validation. One that failed is validated too, without its writes: an
    /// error that came from an inconsistent read is a conflict.
    fn commit(&mut self, now_ns: u64, index: u32, exchange: &mut Exchange) -> Option<Next> {
        self.stop(index);
        let run = &mut self.runs[index as usize];
        let writes = run.failure.is_none() && run.transaction.has_writes();
        self.scratch.clear();
        run.transaction.encode_commit(
            names(&run.call).0.name,
            run.version,
            writes,
            &mut self.scratch,
        );
        if self.scratch.len() > MAX_MESSAGE_BYTES {
            self.scratch = Vec::new();
            return Some(Next::Server);
        }
        let commit = Envelope { writes, ..errand(&run.caller, Kind::Commit, Owner::Commit, index) };
        exchange.submit(now_ns, commit, run.held.take(), |body| {
            std::mem::swap(body, &mut self.scratch)
        });
        None
    }

    fn go_to_server(&mut self, now_ns: u64, index: u32, exchange: &mut Exchange) -> Option<Next> {
        let run = self.stop(index);
        exchange.submit(now_ns, run.caller, run.held.take(), |body| {
            std::mem::swap(body, &mut run.call)
        });
        self.fallbacks += 1;
        self.retire(index)
    }

    fn end(
        &mut self,
        now_ns: u64,
        index: u32,
        result: Result<()>,
        exchange: &mut Exchange,
        done: &mut impl Completions,
    ) -> Option<Next> {
        let run = self.stop(index);
        let (caller, reply) = (run.caller, std::mem::take(&mut run.transaction.reply));
        if let Some(held) = run.held.take() {
            exchange.release(caller.connection, held);
        }
        self.client_calls += 1;
        self.complete(now_ns, &caller, result.map(|()| &reply[..]), done);
        self.runs[index as usize].transaction.reply = reply;
        self.retire(index)
    }

    fn retire(&mut self, index: u32) -> Option<Next> {
        let run = &mut self.runs[index as usize];
        if let (Owner::Auto(function), false) = (run.caller.owner, run.declined) {
            self.balance.left_client(function, run.transaction.moved_bytes, run.cpu_ns);
        }
        run.transaction.clear();
        run.call.clear();
        run.call.shrink_to(4096);
        self.free.push(index);
        None
    }
}
