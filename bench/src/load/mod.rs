//! The load generator. One pair of loops drives every server, through a [`Port`] for each protocol.

mod native;
mod stream;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rand::{SeedableRng, rngs::SmallRng};
use rand_distr::{Distribution, Exp1};

pub use self::native::{Dialect, Native, Ycsb};
pub use self::stream::{Protocol, Shape, Streams};
use crate::workload::Op;

/// The most operations in flight. A ticket is below this.
pub const TICKETS: usize = 1 << 14;
/// A server that answers nothing for this long has failed.
const PATIENCE: Duration = Duration::from_secs(60);

/// A way to a server. It checks every reply, and a wrong one is an error.
pub trait Port {
    /// Queues `op`. Its `ticket` comes back from [`poll`](Self::poll).
    fn send(&mut self, op: Op, ticket: u32) -> Result<()>;

    /// Sends what is queued.
    fn flush(&mut self) -> Result<()>;

    /// Appends the tickets of the operations that have ended, without waiting.
    fn poll(&mut self, ended: &mut Vec<u32>) -> Result<()>;
}

/// What a closed loop did.
#[derive(Clone, Copy, Debug, Default)]
pub struct Run {
    pub ops: u64,
    pub elapsed: Duration,
    /// The time that the generator did not spend waiting for replies.
    pub generator_busy: Duration,
}

/// Keeps `in_flight` operations going until `ops` or the time is used up, then waits for them.
pub fn closed_loop<P: Port + ?Sized>(
    port: &mut P,
    ops: &mut impl Iterator<Item = Op>,
    in_flight: usize,
    duration: Duration,
) -> Result<Run> {
    let mut free: Vec<u32> = (0..in_flight as u32).collect();
    let (start, mut run, mut heard) = (Instant::now(), Run::default(), Duration::ZERO);
    let mut open = true;
    while open || free.len() < in_flight {
        let (before, began) = (run.ops, run.elapsed);
        while open && let Some(&ticket) = free.last() {
            let Some(op) = ops.next() else {
                open = false;
                break;
            };
            free.pop();
            port.send(op, ticket)?;
            run.ops += 1;
        }
        port.flush()?;
        let idle = free.len();
        port.poll(&mut free)?;
        run.elapsed = start.elapsed();
        if run.ops > before || free.len() > idle {
            run.generator_busy += run.elapsed - began;
            heard = run.elapsed;
        }
        ensure!(run.elapsed - heard < PATIENCE, "the server stopped answering");
        open &= run.elapsed < duration;
    }
    Ok(run)
}

/// Makes every one of `ops`, as when loading records.
pub fn run_all<P: Port + ?Sized>(port: &mut P, mut ops: impl Iterator<Item = Op>) -> Result<Run> {
    closed_loop(port, &mut ops, 128, Duration::MAX)
}

/// Latencies in nanoseconds, sorted.
pub struct Latencies(Vec<u64>);

impl Latencies {
    /// The latency in microseconds below which `fraction` of the operations fell.
    pub fn quantile_us(&self, fraction: f64) -> f64 {
        let index = ((self.0.len() as f64 * fraction) as usize).min(self.0.len().saturating_sub(1));
        self.0.get(index).map_or(f64::NAN, |&ns| ns as f64 / 1000.0)
    }
}

/// Offers Poisson arrivals at `rate` a second. Latency counts from when each should have been sent,
/// so a stall of the server or of the generator is not hidden.
pub fn open_loop<P: Port + ?Sized>(
    port: &mut P,
    ops: &mut impl Iterator<Item = Op>,
    rate: f64,
    duration: Duration,
) -> Result<Latencies> {
    let mut free: Vec<u32> = (0..TICKETS as u32).collect();
    let mut latencies = Vec::with_capacity((rate * duration.as_secs_f64() * 1.1) as usize);
    let (mut due_ns, mut random) = (vec![0; TICKETS], SmallRng::seed_from_u64(2));
    let (start, end_ns, mut next_ns) = (Instant::now(), duration.as_nanos() as f64, 0.0);
    while next_ns < end_ns || free.len() < TICKETS {
        let now_ns = (start.elapsed().as_nanos() as f64).min(end_ns);
        while next_ns < now_ns
            && let Some((ticket, op)) = free.pop().zip(ops.next())
        {
            due_ns[ticket as usize] = next_ns as u64;
            port.send(op, ticket)?;
            next_ns += Distribution::<f64>::sample(&Exp1, &mut random) * 1e9 / rate;
        }
        port.flush()?;
        let idle = free.len();
        port.poll(&mut free)?;
        let now = start.elapsed();
        latencies.extend(
            free[idle..].iter().map(|&ticket| now.as_nanos() as u64 - due_ns[ticket as usize]),
        );
        ensure!(now < duration + PATIENCE, "the server stopped answering");
    }
    latencies.sort_unstable();
    Ok(Latencies(latencies))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Answers one operation a poll, and remembers the most that it held.
    #[derive(Default)]
    struct Slow(std::collections::VecDeque<u32>, usize);

    impl Port for Slow {
        fn send(&mut self, _: Op, ticket: u32) -> Result<()> {
            assert!(!self.0.contains(&ticket));
            self.0.push_back(ticket);
            self.1 = self.1.max(self.0.len());
            Ok(())
        }

        fn flush(&mut self) -> Result<()> {
            Ok(())
        }

        fn poll(&mut self, ended: &mut Vec<u32>) -> Result<()> {
            ended.extend(self.0.pop_front());
            Ok(())
        }
    }

    #[test]
    fn a_closed_loop_keeps_its_depth_and_waits_for_every_reply() {
        let mut port = Slow::default();
        let run = run_all(&mut port, std::iter::repeat_n(Op::default(), 1000)).unwrap();
        assert_eq!((run.ops, port.0.len(), port.1), (1000, 0, 128));
    }

    #[test]
    fn an_open_loop_offers_its_rate_however_the_server_answers() {
        let ops = &mut std::iter::repeat(Op::default());
        let latencies =
            open_loop(&mut Slow::default(), ops, 1e5, Duration::from_millis(20)).unwrap();
        assert!((1850..2150).contains(&latencies.0.len()), "{}", latencies.0.len());
    }
}
