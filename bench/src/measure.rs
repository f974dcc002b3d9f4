//! Interleaves the sides of a row, and reduces their rounds to a ratio.

use std::time::Duration;

use anyhow::Result;

use crate::load::{Port, closed_loop};
use crate::plan::Plan;
use crate::report::{Row, Target};
use crate::workload::Script;

/// The load that rows use unless they say otherwise.
pub const IN_FLIGHT: usize = 128;
/// A server that is busy for less of the time than this was not the limit.
const SATURATED: f64 = 0.9;

/// A server whose use of its core can be read.
pub trait Metered {
    /// The time that it has spent working, not polling or asleep, if that can be known.
    fn busy(&self) -> Result<Option<Duration>>;
}

/// Stands for a server whose busy time does not matter to the row.
pub struct Unmetered;

impl Metered for Unmetered {
    fn busy(&self) -> Result<Option<Duration>> {
        Ok(None)
    }
}

/// One round of one side.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Throughput {
    pub per_second: f64,
    /// The share of the time for which the server was working; not a number if unknown.
    pub server_load: f64,
    pub generator_load: f64,
}

impl Throughput {
    /// What the server would do if it were never idle.
    pub fn capacity(&self) -> f64 {
        self.per_second / self.server_load
    }

    fn is_generator_limited(&self) -> bool {
        self.server_load < SATURATED && self.generator_load > self.server_load
    }
}

/// Runs one closed-loop round.
pub fn throughput<P: Port + ?Sized>(
    server: &dyn Metered,
    port: &mut P,
    script: &mut Script,
    in_flight: usize,
    duration: Duration,
) -> Result<Throughput> {
    // The other side's round has emptied the caches.
    closed_loop(port, script, in_flight, duration / 8)?;
    let before = server.busy()?;
    let run = closed_loop(port, script, in_flight, duration)?;
    let busy = server.busy()?.zip(before).map(|(after, before)| after - before);
    Ok(Throughput {
        per_second: run.ops as f64 / run.elapsed.as_secs_f64(),
        server_load: busy.map_or(f64::NAN, |busy| busy.div_duration_f64(run.elapsed).min(1.0)),
        generator_load: run.generator_busy.div_duration_f64(run.elapsed),
    })
}

/// Calls `round` with each of `N` sides in turn, for every round, and returns each side's results.
pub fn interleave<T, const N: usize>(
    plan: &Plan,
    mut round: impl FnMut(usize) -> Result<T>,
) -> Result<[Vec<T>; N]> {
    let mut results = std::array::from_fn(|_| Vec::new());
    for _ in 0..plan.rounds {
        for (side, results) in results.iter_mut().enumerate() {
            Vec::push(results, round(side)?);
        }
    }
    Ok(results)
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let middle = |index| values.get(index).copied().unwrap_or(f64::NAN);
    middle(values.len() / 2).midpoint(middle(values.len().saturating_sub(1) / 2))
}

/// A named side's rounds.
pub type Side<'a> = (&'a str, &'a [Throughput]);

pub fn median_rate(rounds: &[Throughput]) -> f64 {
    median(rounds.iter().map(|round| round.per_second))
}

pub fn faster<'a>(first: Side<'a>, second: Side<'a>) -> Side<'a> {
    if median_rate(first.1) >= median_rate(second.1) { first } else { second }
}

/// Describes a side, as in "Valkey 0.81 M/s (server 99% busy)".
pub fn describe((name, rounds): Side<'_>) -> String {
    let (rate, load) = (median_rate(rounds), median(rounds.iter().map(|round| round.server_load)));
    let rate = if rate >= 5e5 {
        format!("{:.2} M/s", rate / 1e6)
    } else {
        format!("{:.1} K/s", rate / 1e3)
    };
    if load.is_nan() {
        format!("{name} {rate}")
    } else {
        format!("{name} {rate} ({:.0}% busy)", load * 100.0)
    }
}

/// The ratio of two sides' plain rates.
pub fn compare_rates(name: &str, target: Target, ours: Side<'_>, theirs: Side<'_>) -> Row {
    let ratios =
        ours.1.iter().zip(theirs.1).map(|(ours, theirs)| ours.per_second / theirs.per_second);
    Row::new(name, target, ratios, format!("{}; {}", describe(ours), describe(theirs)))
}

/// The ratio of two sides' rates or, where the generator was the limit, of operations per busy cycle.
pub fn compare(name: &str, target: Target, ours: Side<'_>, theirs: Side<'_>) -> Row {
    let by_rate = compare_rates(name, target, ours, theirs);
    let limited = |(_, rounds): Side<'_>| {
        2 * rounds.iter().filter(|round| round.is_generator_limited()).count() > rounds.len()
    };
    let ratios =
        || ours.1.iter().zip(theirs.1).map(|(ours, theirs)| ours.capacity() / theirs.capacity());
    if !(limited(ours) || limited(theirs)) || ratios().any(f64::is_nan) {
        return by_rate;
    }
    let note = format!(
        "{}. Generator-limited, so by busy time; by rate {:.2}",
        by_rate.note, by_rate.median
    );
    Row::new(name, target, ratios(), note)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn busy_time_replaces_the_rate_only_when_the_generator_is_the_limit() {
        let round = |per_second, server_load, generator_load| {
            [Throughput { per_second, server_load, generator_load }]
        };
        let ratio = |ours: &[Throughput]| {
            compare("", Target::None, ("", ours), ("", &round(100.0, 1.0, 0.3))).median
        };
        assert_eq!(ratio(&round(200.0, 0.5, 1.0)), 4.0);
        assert_eq!(ratio(&round(200.0, 0.5, 0.4)), 2.0);
        assert_eq!(ratio(&round(200.0, 0.95, 1.0)), 2.0);
        assert_eq!((median([3.0, 1.0, 2.0]), median([1.0, 2.0])), (2.0, 1.5));
    }
}
