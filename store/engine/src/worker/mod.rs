//! One core's share of the engine.

mod admit;
mod arrival;
mod receive;
mod schedule;
mod stage;

use alloc::{boxed::Box, sync::Arc, vec::Vec};
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use skelf_loader::Runner;
use skelf_wire::stats::WorkerStats;
use skelf_wire::{Call as CallRequest, Codec, ErrorCode, MAX_MESSAGE_BYTES, Rest};

use self::arrival::Paused;
use self::receive::Shares;
use self::schedule::Task;
use crate::call::{Call, Report};
use crate::costs::Costs;
use crate::fair::Lanes;
use crate::plain::Scratch;
use crate::queue::{Caller, Mailbox};
use crate::replies::Replies;
use crate::routes::Routes;
use crate::{Activity, Error, Outbox, Store, Tenant};

/// How often a busy worker publishes its counters and lets go of what has been removed.
const TICK_NS: u64 = 100_000_000;

/// While lanes have more to do, their replies gather for this long.
const MAX_REPLY_DELAY_NS: u64 = 40_000;

/// Serves requests on one core.
pub struct Worker {
    routes: Routes,
    core: Core,
    /// The store's counts of changes and of flushes, as last acted on.
    changes: u64,
    flushes: u64,
    next_tick_ns: u64,
    /// When the last turn ended, unless the worker has rested since.
    turn_began_ns: Option<u64>,
    served_other_door: bool,
}

/// All of a worker but its routes, which are borrowed beside it.
struct Core {
    store: Arc<Store>,
    index: usize,
    replies: Replies,
    runner: Runner,
    lanes: Lanes<Task>,
    shares: Shares,
    costs: Costs,
    scratch: Scratch,
    report: Report,
    /// At most one for each frame of a stage.
    paused: Vec<Paused>,
    #[allow(clippy::vec_box, reason = "a call is large, and changes hands on every request")]
    spare_calls: Vec<Box<Call>>,
    spare_bodies: Vec<Vec<u8>>,
    stats: WorkerStats,
    turn: Turn,
    now_ns: u64,
    now_ms: u64,
    /// When replies were last sent.
    sent_ns: u64,
    /// Whether nothing of note has been done since `now_ns` was read.
    now_is_fresh: bool,
    /// Decides, turn by turn, between starting a request and resuming one.
    coin: u64,
}

/// What has happened since the last call of [`Worker::run`].
#[derive(Default)]
struct Turn {
    arrived_ns: u64,
    requests: u64,
    /// The place in its stage of the frame being served.
    position: usize,
    /// Frames that have arrived and not been looked at.
    unread: usize,
    /// Time in extensions and in lanes, which is no part of the cost of dispatch.
    work_ns: u64,
    /// The part of the time on arrival that was charged to lanes.
    charged_ns: u64,
}

/// A call from another door, which ends as its worker runs.
pub struct PendingCall(Arc<Mailbox>);

impl PendingCall {
    /// Takes the result, once there is one.
    pub fn take(&self) -> Option<Result<Vec<u8>, Error>> {
        self.0.lock().take()
    }
}

impl Worker {
    /// Worker number `index` of `store`, which runs extensions with `runner`.
    ///
    /// # Panics
    ///
    /// If the store has no worker with that number.
    pub fn new(store: Arc<Store>, index: usize, runner: Runner) -> Box<Self> {
        assert!(index < store.config.workers, "the store has no such worker");
        let core = Core {
            store,
            index,
            replies: Replies::new(),
            runner,
            lanes: Lanes::new(),
            shares: Shares::new(),
            costs: Costs::new(),
            scratch: Scratch::default(),
            report: Report::default(),
            paused: Vec::new(),
            spare_calls: Vec::new(),
            spare_bodies: Vec::new(),
            stats: WorkerStats::default(),
            turn: Turn::default(),
            now_ns: 0,
            now_ms: 0,
            sent_ns: 0,
            now_is_fresh: false,
            coin: 0,
        };
        let routes = Routes::default();
        Box::new(Self {
            routes,
            core,
            changes: 0,
            flushes: 0,
            next_tick_ns: 0,
            turn_began_ns: None,
            served_other_door: false,
        })
    }

    /// Its number, which is also its reader slot in every heap.
    pub fn index(&self) -> usize {
        self.core.index
    }

    /// The store that it serves.
    pub fn store(&self) -> &Arc<Store> {
        &self.core.store
    }

    /// Queues a call of `EXTENSION.FUNCTION` that came through `door`, such as "memcached".
    pub fn submit(
        &mut self,
        tenant: &Arc<Tenant>,
        door: &'static str,
        name: &[u8],
        args: &[u8],
    ) -> Result<PendingCall, Error> {
        let (request, mut body) = (CallRequest { name, args: Rest(args) }, Vec::new());
        if request.encoded_len() > MAX_MESSAGE_BYTES {
            return Err(Error::new(ErrorCode::TooLarge, "a request holds at most 2,112 KiB"));
        }
        request.encode(&mut body);
        let mailbox = Arc::default();
        self.core.read_clocks();
        let caller = Caller::Door { mailbox: &mailbox, name: door };
        let job = self.core.job(caller, tenant, body.into(), tenant.policy().limits.queued)?;
        self.core.enqueue(job);
        Ok(PendingCall(mailbox))
    }

    /// Counts the current turn as work, because the host served another door in it.
    pub fn note_other_door(&mut self) {
        self.served_other_door = true;
    }

    /// Ends a turn of the host's loop: sends replies, and runs waiting requests for a short while.
    pub fn run(&mut self, out: &mut dyn Outbox) -> Activity {
        let core = &mut self.core;
        let flushes = core.store.flushes.load(SeqCst);
        if core::mem::replace(&mut self.flushes, flushes) != flushes {
            core.replies.release(out);
        }
        core.wake();
        if core.shares.any_served() || core.lanes.is_empty() {
            core.send(out);
        }
        core.now_ns = core.store.platform.now_ns();
        let began_ns = self.turn_began_ns.unwrap_or(core.now_ns);
        let Turn { requests, work_ns, charged_ns, .. } = core::mem::take(&mut core.turn);
        let arrival_ns = core.now_ns.saturating_sub(began_ns);
        if requests > 0 {
            core.stats.requests += requests;
            core.costs.sample_dispatch(arrival_ns.saturating_sub(work_ns), requests);
        }
        let served = core.shares.end_turn();
        if let Some(each_ns) = arrival_ns.saturating_sub(charged_ns).checked_div(served) {
            core.lanes.raise(each_ns);
        } else if core.lanes.is_empty() && requests == 0 {
            core.steal();
        }
        let worked = requests > 0 || !core.lanes.is_empty();
        if !core.lanes.is_empty() {
            core.run_lanes(out, served > 0);
            // A system call for each slice would cost as much as the slices do.
            if core.backlog() == 0 || core.now_ns >= core.sent_ns + MAX_REPLY_DELAY_NS {
                core.send(out);
            }
            core.now_ns = core.store.platform.now_ns();
        }
        if core::mem::take(&mut self.served_other_door) || worked {
            core.stats.busy_ns += core.now_ns.saturating_sub(began_ns);
        }
        self.turn_began_ns = Some(core.now_ns);
        if core.now_ns >= self.next_tick_ns {
            core.replies.release(out);
            core.send(out);
            self.tick();
        }
        if worked { Activity::Busy } else { Activity::Idle }
    }

    /// Prepares to sleep. If it returns true, the worker needs nothing until a packet arrives or
    /// [`Platform::wake`](crate::Platform::wake) is called for it.
    pub fn rest(&mut self) -> bool {
        // The bit is set before the checks, so a change after them sees it and wakes this worker.
        self.core.store.resting.fetch_or(1 << self.core.index, SeqCst);
        self.tick();
        (self.turn_began_ns, self.next_tick_ns) = (None, 0);
        self.core.lanes.is_empty() && self.core.store.flushes.load(SeqCst) == self.flushes
    }

    fn tick(&mut self) {
        let core = &mut self.core;
        self.next_tick_ns = core.now_ns + TICK_NS;
        self.routes.flush(core.now_ns);
        let changes = core.store.changes.load(SeqCst);
        if core::mem::replace(&mut self.changes, changes) != changes {
            self.routes.sweep();
        }
        core.stats.dropped = core.replies.packer.dropped;
        (core.stats.dispatch_ns, core.stats.invoke_ns) =
            (core.costs.dispatch_ns, core.costs.invoke_ns);
        core.store.seats[core.index].stats.lock().clone_from(&core.stats);
    }
}

impl Core {
    fn read_clocks(&mut self) {
        (self.now_ns, self.now_ms) = (self.store.platform.now_ns(), self.store.platform.unix_ms());
        self.now_is_fresh = true;
    }

    /// How many requests are waiting or part-run.
    #[inline]
    fn backlog(&self) -> usize {
        self.store.seats[self.index].waiting.len() + self.lanes.started()
    }

    /// Sends what has been packed.
    fn send(&mut self, out: &mut dyn Outbox) {
        self.replies.packer.flush(out);
        out.flush();
        self.sent_ns = self.now_ns;
    }

    /// Shows the others that this worker no longer rests.
    fn wake(&self) {
        if self.store.resting.load(Relaxed) >> self.index & 1 == 1 {
            self.store.resting.fetch_and(!(1 << self.index), SeqCst);
        }
    }
}
