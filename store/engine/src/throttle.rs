//! Pauses the calls of a tenant whose code keeps running away.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Each nanosecond lost to a runaway takes this many to pay off: runaways get 1% of one core.
const PENALTY: u64 = 100;
/// How many runaways in a row go unpunished.
const GRACE: u64 = 3;
/// The longest pause.
const MAX_PAUSE_NS: u64 = 30_000_000_000;

/// A paused tenant is told so this often, after a burst. Its other calls are dropped, so that a
/// client that calls again at once is paced by its own retransmission timer.
const REFUSAL_GAP_NS: u64 = 200_000;
const REFUSAL_BURST: u64 = 64;

#[derive(Default)]
pub(crate) struct Throttle {
    /// When the debt will have been paid off.
    paid_at_ns: AtomicU64,
    paused_until_ns: AtomicU64,
    next_refusal_ns: AtomicU64,
}

impl Throttle {
    /// Records a call that was stopped after `wasted_ns` of CPU time.
    pub fn trip(&self, now_ns: u64, wasted_ns: u64) {
        let debt = wasted_ns.saturating_mul(PENALTY).min(MAX_PAUSE_NS);
        self.paid_at_ns.fetch_max(now_ns, Relaxed);
        let paid_at = self.paid_at_ns.fetch_add(debt, Relaxed) + debt;
        self.paid_at_ns.fetch_min(now_ns + (GRACE + 1) * MAX_PAUSE_NS, Relaxed);
        let until = paid_at.saturating_sub(GRACE * debt).min(now_ns + MAX_PAUSE_NS);
        self.paused_until_ns.fetch_max(until, Relaxed);
    }

    #[inline]
    pub fn paused(&self, now_ns: u64) -> bool {
        now_ns < self.paused_until_ns.load(Relaxed)
    }

    /// Whether a call that arrives now should be dropped unanswered.
    #[inline]
    pub fn silences(&self, now_ns: u64) -> bool {
        let earliest = now_ns.saturating_sub(REFUSAL_BURST * REFUSAL_GAP_NS);
        let take = |next: u64| (next <= now_ns).then(|| next.max(earliest) + REFUSAL_GAP_NS);
        self.paused(now_ns) && self.next_refusal_ns.fetch_update(Relaxed, Relaxed, take).is_err()
    }

    /// Forgives the debt.
    pub fn reset(&self) {
        self.paid_at_ns.store(0, Relaxed);
        self.paused_until_ns.store(0, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_runaways_are_free_and_a_stream_of_them_gets_one_percent() {
        let (throttle, mut now, mut wasted) = (Throttle::default(), 0, 0);
        while now < 10_000_000 {
            if throttle.paused(now) {
                assert!(wasted > GRACE * 100);
            } else {
                wasted += 100;
                throttle.trip(now + 100, 100);
            }
            now += 100;
        }
        assert!((99_000..101_000).contains(&wasted), "{wasted}");
    }
}
