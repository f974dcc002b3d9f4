//! The thread that interrupts workers which stay in one slice.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, Thread};
use std::time::Duration;

use skelf_loader::{Sampler, Watch};

use crate::signals::{self, Target};

pub(crate) const TICK: Duration = Duration::from_micros(500);
/// The watchdog sleeps after this many ticks in which no extension ran.
const IDLE_TICKS: u32 = 100;
/// A worker's call to `wake` has no fence, so it can cross with the watchdog's falling asleep.
/// Waking this often bounds what that costs.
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
    let mut idle_ticks = 0;
    loop {
        if idle_ticks < IDLE_TICKS {
            thread::sleep(TICK);
        } else {
            ASLEEP.store(true, Relaxed);
            thread::park_timeout(LONGEST_SLEEP);
        }
        let roused = idle_ticks >= IDLE_TICKS && !ASLEEP.swap(false, Relaxed);
        idle_ticks = if round() || roused { 0 } else { (idle_ticks + 1).min(IDLE_TICKS) };
    }
}

/// Samples every worker, and says whether any has run an extension since the last round.
fn round() -> bool {
    let mut busy = false;
    for Watched { token, target, watch, sampler } in watched().iter_mut() {
        let Some(watch) = watch.as_ref().filter(|watch| watch.owner.load(Relaxed) == *token) else {
            continue;
        };
        if sampler.sample(watch) {
            target.interrupt();
        }
        busy |= !sampler.idle();
    }
    busy
}
