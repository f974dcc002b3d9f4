//! The thread that interrupts workers which stay in one slice.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, Thread};
use std::time::Duration;

use skelf_loader::{Sampler, Watch};

use crate::signals::{self, Target};

/// The tick for a while after any worker was found stuck in one slice.
pub(crate) const ALERT_TICK: Duration = Duration::from_micros(500);
const ALERT_TICKS: u32 = 500;
/// The tick otherwise. Each one takes a few microseconds from some worker if no core is spare.
const CALM_TICK: Duration = Duration::from_millis(2);
/// The watchdog sleeps after this many ticks in which no extension ran.
const IDLE_TICKS: u32 = 25;
/// It says that it is asleep some ticks early, so that it still sees a worker that had just looked.
const DROWSY_TICKS: u32 = 15;
/// A worker can be descheduled for longer than that between `wake` and its slice. Waking this
/// often bounds what that costs.
const LONGEST_SLEEP: Duration = Duration::from_millis(500);

static WATCHED: Mutex<Vec<Watched>> = Mutex::new(Vec::new());
static ASLEEP: AtomicBool = AtomicBool::new(true);

struct Watched {
    token: usize,
    target: Target,
    watch: Option<Arc<Watch>>,
    sampler: Sampler,
}

fn watched() -> MutexGuard<'static, Vec<Watched>> {
    WATCHED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The calling thread's place on the watchdog's round.
pub(crate) struct Post {
    token: usize,
}

impl Post {
    pub fn open(token: usize) -> Self {
        let target = Target::this_thread();
        watched().push(Watched { token, target, watch: None, sampler: Sampler::default() });
        Self { token }
    }

    pub fn assign(&self, watch: &Arc<Watch>) {
        if let Some(entry) = watched().iter_mut().find(|entry| entry.token == self.token) {
            entry.watch = Some(Arc::clone(watch));
            entry.sampler = Sampler::default();
        }
    }
}

impl Drop for Post {
    fn drop(&mut self) {
        watched().retain(|entry| entry.token != self.token);
    }
}

/// Makes sure that the watchdog is ticking.
#[inline]
pub(crate) fn wake() {
    if ASLEEP.load(Relaxed) {
        rouse();
    }
}

#[cold]
fn rouse() {
    static THREAD: OnceLock<Thread> = OnceLock::new();
    let thread = THREAD.get_or_init(|| {
        let spawned = thread::Builder::new().name("skelf-watchdog".into()).spawn(run);
        spawned.expect("cannot start the watchdog thread").thread().clone()
    });
    ASLEEP.store(false, Relaxed);
    thread.unpark();
}

fn run() {
    signals::block_all();
    crate::thread::unpin();
    let (mut idle_ticks, mut alert_ticks) = (0, 0u32);
    loop {
        if idle_ticks < IDLE_TICKS {
            thread::sleep(if alert_ticks > 0 { ALERT_TICK } else { CALM_TICK });
        } else {
            thread::park_timeout(LONGEST_SLEEP);
        }
        let roused = idle_ticks >= DROWSY_TICKS && !ASLEEP.load(Relaxed);
        let Round { busy, stuck } = round();
        idle_ticks = if busy || roused { 0 } else { (idle_ticks + 1).min(IDLE_TICKS) };
        // Workers read this line before every slice, so it is written only to change it.
        if idle_ticks == DROWSY_TICKS || idle_ticks == 0 && ASLEEP.load(Relaxed) {
            ASLEEP.store(idle_ticks != 0, Relaxed);
        }
        alert_ticks = if stuck { ALERT_TICKS } else { alert_ticks.saturating_sub(1) };
    }
}

#[derive(Default)]
struct Round {
    /// Some worker has run an extension since the last round.
    busy: bool,
    /// Some worker is still in the same slice.
    stuck: bool,
}

/// Samples every worker, and interrupts those that are stuck.
fn round() -> Round {
    let mut round = Round::default();
    for Watched { token, target, watch, sampler } in watched().iter_mut() {
        let Some(watch) = watch.as_ref().filter(|watch| watch.owner.load(Relaxed) == *token) else {
            continue;
        };
        if sampler.sample(watch) {
            target.interrupt();
            round.stuck = true;
        }
        round.busy |= !sampler.idle();
    }
    round
}
