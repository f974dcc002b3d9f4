//! `skelf top`.

use std::collections::HashMap;
use std::io::{IsTerminal, stdout};
use std::time::{Duration, Instant};

use anyhow::Result;
use skelf_control::Stats;
use skelf_wire::stats::{CallStats, TenantStats, WorkerStats};

use super::stats::{fetch, headline, percentile};
use crate::context::{Context, duration};
use crate::terminal::{print, size, table};

#[derive(clap::Args)]
pub struct Top {
    /// The time between updates
    #[arg(long, default_value = "1s", value_parser = duration, value_name = "TIME")]
    interval: Duration,
    /// Stop after this many updates
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<u64>,
    /// How many of the busiest tenants and functions to show
    #[arg(long, default_value_t = 8, value_name = "N")]
    rows: usize,
}

impl Top {
    pub fn run(self, context: &Context) -> Result<()> {
        let mut remote = context.remote()?;
        let (mut before, mut then) = (fetch(&mut remote, context)?, Instant::now());
        let fresh_page = if stdout().is_terminal() { "\x1b[H\x1b[2J" } else { "\n" };
        for _ in 0..self.count.unwrap_or(u64::MAX) {
            std::thread::sleep(self.interval);
            let (after, now) = (fetch(&mut remote, context)?, Instant::now());
            let span = Span((now - then).as_secs_f64());
            print(format!("{fresh_page}{}", page(&before, &after, span, self.rows)))?;
            (before, then) = (after, now);
        }
        Ok(())
    }
}

/// The seconds between two samples. A counter that fell, as after a restart, has a rate of zero.
#[derive(Clone, Copy)]
struct Span(f64);

impl Span {
    fn rate(self, before: u64, after: u64) -> String {
        format!("{:.0}", after.saturating_sub(before) as f64 / self.0)
    }

    fn share(self, before_ns: u64, after_ns: u64) -> String {
        format!("{:.0}%", after_ns.saturating_sub(before_ns) as f64 / self.0 / 1e7)
    }
}

fn page(before: &Stats, after: &Stats, span: Span, rows: usize) -> String {
    let mut sections = Vec::new();
    if let (Some(old), Some(new)) = (&before.store, &after.store) {
        sections.extend([headline(new), workers(&old.workers, &new.workers, span)]);
    }
    let nothing = TenantStats::default();
    let old: HashMap<_, _> = before.tenants.iter().map(|tenant| (tenant.id, tenant)).collect();
    let pairs = after.tenants.iter().map(|new| (*old.get(&new.id).unwrap_or(&&nothing), new));
    let pairs: Vec<_> = pairs.collect();
    sections.extend([tenants(&pairs, span, rows), functions(&pairs, span, rows)]);
    sections.join("\n")
}

fn workers(before: &[WorkerStats], after: &[WorkerStats], span: Span) -> String {
    let rows = before.iter().zip(after).enumerate().map(|(index, (old, new))| {
        [
            index.to_string(),
            span.share(old.busy_ns, new.busy_ns),
            span.rate(old.requests, new.requests),
            new.queued.to_string(),
            span.rate(old.steals, new.steals),
            span.rate(old.malformed + old.dropped, new.malformed + new.dropped),
        ]
    });
    table(["WORKER", "LOAD", "REQUESTS/S", "QUEUED", "STEALS/S", "DROPS/S"], rows)
}

fn tenants(pairs: &[(&TenantStats, &TenantStats)], span: Span, limit: usize) -> String {
    let requests = |t: &TenantStats| t.reads + t.writes + t.calls.calls + t.refused;
    let rows = pairs.iter().map(|(old, new)| {
        let row = [
            new.name.clone(),
            span.share(old.calls.cpu_ns, new.calls.cpu_ns),
            span.rate(old.reads, new.reads),
            span.rate(old.writes, new.writes),
            span.rate(old.calls.calls, new.calls.calls),
            span.rate(old.refused, new.refused),
            new.records.to_string(),
            size(new.memory_bytes),
            size(new.memory_limit_bytes),
        ];
        (requests(new).saturating_sub(requests(old)), row)
    });
    let header = [
        "TENANT",
        "CPU",
        "READS/S",
        "WRITES/S",
        "CALLS/S",
        "REFUSED/S",
        "RECORDS",
        "MEMORY",
        "LIMIT",
    ];
    table(header, busiest(rows, limit))
}

fn functions(pairs: &[(&TenantStats, &TenantStats)], span: Span, limit: usize) -> String {
    let nothing = &CallStats::default();
    let rows = pairs.iter().flat_map(|(before, after)| {
        after.functions.iter().filter_map(move |function| {
            let old = before.functions.iter().find(|old| old.name == function.name);
            let (old, new) = (old.map_or(nothing, |old| &old.calls), &function.calls);
            let latency = std::array::from_fn(|i| new.latency[i].saturating_sub(old.latency[i]));
            let row = [
                after.name.clone(),
                function.name.clone(),
                span.share(old.cpu_ns, new.cpu_ns),
                span.rate(old.calls, new.calls),
                span.rate(old.errors, new.errors),
                span.rate(old.conflicts, new.conflicts),
                span.rate(old.pushbacks, new.pushbacks),
                span.rate(old.watchdog_stops, new.watchdog_stops),
                percentile(&latency, 99),
            ];
            (old != new).then_some((new.cpu_ns.saturating_sub(old.cpu_ns), row))
        })
    });
    #[rustfmt::skip]
    let header = [
        "TENANT", "FUNCTION", "CPU", "CALLS/S", "ERRORS/S", "CONFLICTS/S", "PUSHBACKS/S",
        "STOPPED/S", "P99",
    ];
    table(header, busiest(rows, limit))
}

fn busiest<T>(rows: impl Iterator<Item = (u64, T)>, limit: usize) -> impl Iterator<Item = T> {
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by_key(|(work, _)| std::cmp::Reverse(*work));
    rows.into_iter().take(limit).map(|(_, row)| row)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tenants_rank_by_their_recent_rate_and_not_their_total() {
        let sample = |reads: [u64; 2]| Stats {
            store: None,
            tenants: (0..2)
                .map(|i| TenantStats {
                    id: i as u64,
                    name: format!("t{i}"),
                    reads: reads[i],
                    ..Default::default()
                })
                .collect(),
        };
        let page = page(&sample([9000, 0]), &sample([9002, 100]), Span(2.0), 1);
        let row: Vec<_> = page.lines().nth(1).unwrap().split_whitespace().take(3).collect();
        assert_eq!(row, ["t1", "0%", "50"]);
        assert!(!page.contains("t0"));
    }
}
