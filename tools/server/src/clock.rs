//! The time, read from the CPU's counter where Linux trusts it.
//!
//! A worker reads the clock for every invocation, and `clock_gettime` waits for every load before
//! it. So the counter stands in for the system's clocks, for a few milliseconds at a time. Drift,
//! a change of date and a counter that a suspend has reset are all mended at the next comparison.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant, SystemTime};

use crate::sys::cycles;

/// How long the counter is believed before it is compared with the system's clocks again.
const WINDOW_NS: u64 = 10_000_000;
const CALIBRATION: Duration = Duration::from_millis(10);
const CLOCK_SOURCE: &str = "/sys/devices/system/clocksource/clocksource0/available_clocksource";

#[repr(align(64))]
pub(crate) struct Clock {
    origin: Instant,
    /// Nanoseconds per 2^32 cycles, or 0 if the counter is not to be used.
    rate: u64,
    /// Every time given out so far is below this.
    window_end_ns: AtomicU64,
    /// What to add to the counter's time, and then to that for Unix time. Both wrap.
    offset_ns: AtomicU64,
    unix_offset_ns: AtomicU64,
    latest_unix_ms: AtomicU64,
    comparing: Mutex<()>,
}

/// The counter and the system's clock at one moment: the closest of a few tries.
fn sample() -> (u64, Instant) {
    let tries = (0..8).map(|_| (cycles(), Instant::now(), cycles()));
    let (before, time, _) = tries
        .min_by_key(|(before, _, after)| after.wrapping_sub(*before))
        .expect("there are tries");
    (before, time)
}

fn calibrate() -> Option<u64> {
    // Linux lists the counter only while it finds it steady, and in step across cores.
    std::fs::read_to_string(CLOCK_SOURCE).ok()?.split_whitespace().find(|&name| name == "tsc")?;
    let start = sample();
    std::thread::sleep(CALIBRATION);
    let end = sample();
    ((end.1 - start.1).as_nanos() << 32)
        .checked_div(end.0.checked_sub(start.0)?.into())?
        .try_into()
        .ok()
}

impl Clock {
    pub fn new() -> Self {
        Self::with_rate(calibrate().unwrap_or(0))
    }

    fn with_rate(rate: u64) -> Self {
        let (window_end_ns, offset_ns, unix_offset_ns, latest_unix_ms, comparing) =
            Default::default();
        let clock = Self {
            origin: Instant::now(),
            rate,
            window_end_ns,
            offset_ns,
            unix_offset_ns,
            latest_unix_ms,
            comparing,
        };
        clock.compare();
        clock
    }

    #[inline]
    fn counter_ns(&self) -> u64 {
        if self.rate == 0 {
            return self.origin.elapsed().as_nanos() as u64;
        }
        ((u128::from(cycles()) * u128::from(self.rate)) >> 32) as u64
    }

    #[inline]
    fn in_window(&self) -> Option<u64> {
        let end_ns = self.window_end_ns.load(Acquire);
        let now_ns = self.counter_ns().wrapping_add(self.offset_ns.load(Relaxed));
        (now_ns < end_ns && end_ns - now_ns <= WINDOW_NS).then_some(now_ns)
    }

    #[cold]
    fn compare(&self) -> u64 {
        let _alone = self.comparing.lock();
        self.in_window().unwrap_or_else(|| {
            let now_ns =
                (self.origin.elapsed().as_nanos() as u64).max(self.window_end_ns.load(Relaxed));
            let unix_ns = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64);
            // The counter is read last, so a delay in between cannot put this clock ahead for good.
            self.offset_ns.store(now_ns.wrapping_sub(self.counter_ns()), Relaxed);
            self.unix_offset_ns.store(unix_ns.wrapping_sub(now_ns), Relaxed);
            self.window_end_ns.store(now_ns + WINDOW_NS, Release);
            now_ns
        })
    }

    /// Monotonic time.
    #[inline]
    pub fn now_ns(&self) -> u64 {
        self.in_window().unwrap_or_else(|| self.compare())
    }

    /// Unix time. If the system's clock is set back, it stands still until that has caught up.
    #[inline]
    pub fn unix_ms(&self) -> u64 {
        let now_ms = self.now_ns().wrapping_add(self.unix_offset_ns.load(Relaxed)) / 1_000_000;
        match self.latest_unix_ms.load(Relaxed) {
            latest_ms if latest_ms >= now_ms => latest_ms,
            _ => self.latest_unix_ms.fetch_max(now_ms, Relaxed).max(now_ms),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_never_runs_backwards_and_follows_the_system_even_when_the_counter_jumps() {
        for clock in [Clock::new(), Clock::with_rate(0)] {
            let mut latest_ns = 0;
            for jump_ns in [0, 1 << 50, (1u64 << 51).wrapping_neg(), 0] {
                clock.offset_ns.fetch_add(jump_ns, Relaxed);
                std::thread::sleep(Duration::from_nanos(3 * WINDOW_NS));
                for _ in 0..1000 {
                    let now_ns = clock.now_ns();
                    assert!(std::mem::replace(&mut latest_ns, now_ns) <= now_ns);
                }
            }
            assert!((10 * WINDOW_NS..1 << 40).contains(&latest_ns), "{latest_ns}");
            let unix_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
            assert!(clock.unix_ms().abs_diff(unix_ms) < 600_000);
        }
    }
}
