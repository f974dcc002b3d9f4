//! `skelf stats`.

use anyhow::Result;
use skelf_control::Request;
use skelf_wire::stats::{CallStats, LATENCY_BUCKETS, StoreStats, bucket_bound_ns};

use crate::context::Context;
use crate::remote::{Remote, ask};
use crate::terminal::{print, print_line, size, table};

#[derive(clap::Args)]
pub struct Stats {
    /// Print every counter, as one JSON object
    #[arg(long)]
    json: bool,
}

impl Stats {
    pub fn run(self, context: &Context) -> Result<()> {
        let stats = fetch(&mut context.remote()?, context)?;
        if self.json {
            return Ok(print_line(serde_json::to_string(&stats)?)?);
        }
        let mut sections = Vec::new();
        if let Some(store) = &stats.store {
            sections.push(headline(store));
            let rows = store.workers.iter().enumerate().map(|(index, w)| {
                let counts = [w.datagrams, w.requests, w.queued, w.steals, w.malformed, w.dropped];
                let [a, b, c, d, e, f] = counts.map(|count| count.to_string());
                [index.to_string(), span(w.busy_ns), a, b, c, d, e, f]
            });
            let header = [
                "WORKER",
                "BUSY",
                "DATAGRAMS",
                "REQUESTS",
                "QUEUED",
                "STEALS",
                "MALFORMED",
                "DROPPED",
            ];
            sections.push(table(header, rows));
        }
        let rows = stats.tenants.iter().map(|t| {
            let counts = [t.records, t.connections, t.reads, t.writes, t.calls.calls, t.refused];
            let [a, b, c, d, e, f] = counts.map(|count| count.to_string());
            [t.name.clone(), size(t.memory_bytes), size(t.memory_limit_bytes), a, b, c, d, e, f]
        });
        let header = [
            "TENANT", "MEMORY", "LIMIT", "RECORDS", "CONNS", "READS", "WRITES", "CALLS", "REFUSED",
        ];
        sections.push(table(header, rows));

        let functions = stats.tenants.iter().flat_map(|t| t.functions.iter().map(move |f| (t, f)));
        let mut rows = functions.filter(|(_, f)| f.calls != CallStats::default()).peekable();
        if rows.peek().is_some() {
            let rows = rows.map(|(tenant, function)| {
                let s = &function.calls;
                let counts = [
                    s.calls,
                    s.errors,
                    s.conflicts,
                    s.pushbacks,
                    s.client_commits,
                    s.watchdog_stops,
                ];
                let [a, b, c, d, e, f] = counts.map(|count| count.to_string());
                let [median, tail] = [50, 99].map(|percent| percentile(&s.latency, percent));
                [
                    tenant.name.clone(),
                    function.name.clone(),
                    a,
                    b,
                    c,
                    d,
                    e,
                    f,
                    span(s.cpu_ns),
                    median,
                    tail,
                ]
            });
            #[rustfmt::skip]
            let header = [
                "TENANT", "FUNCTION", "CALLS", "ERRORS", "CONFLICTS", "PUSHBACKS", "AT-CLIENT",
                "STOPPED", "CPU", "P50", "P99",
            ];
            sections.push(table(header, rows));
        }
        Ok(print(sections.join("\n"))?)
    }
}

/// The counters of the tenant that `--tenant` names, or else of all that the key may see.
pub fn fetch(remote: &mut Remote, context: &Context) -> Result<skelf_control::Stats> {
    ask!(remote, Request::Stats { tenant: context.tenant.clone() } => Stats)
}

pub fn headline(store: &StoreStats) -> String {
    format!(
        "up {}; tenants {}; connections {}; memory {} of {}; buffers {}\n",
        humantime::format_duration(std::time::Duration::from_secs(store.uptime_ms / 1000)),
        store.tenants,
        store.connections,
        size(store.memory_used_bytes),
        size(store.memory_total_bytes),
        size(store.buffer_bytes),
    )
}

/// The bound of the histogram's bucket that holds this percentile.
pub fn percentile(buckets: &[u64; LATENCY_BUCKETS], percent: u64) -> String {
    let rank = buckets.iter().sum::<u64>().saturating_mul(percent).div_ceil(100);
    let mut seen = 0;
    let bucket = buckets.iter().position(|count| {
        seen += count;
        seen >= rank
    });
    match bucket.filter(|_| rank > 0).map(bucket_bound_ns) {
        None => "-".into(),
        Some(Some(ns)) => format!("<{}", span(ns)),
        Some(None) => format!(">{}", span(bucket_bound_ns(LATENCY_BUCKETS - 2).unwrap_or(0))),
    }
}

fn span(ns: u64) -> String {
    match ns {
        0..1_000_000 => format!("{}us", ns / 1000),
        1_000_000..1_000_000_000 => format!("{:.1}ms", ns as f64 / 1e6),
        _ => format!("{:.1}s", ns as f64 / 1e9),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_the_bound_of_its_bucket() {
        let mut buckets = [0; LATENCY_BUCKETS];
        assert_eq!(percentile(&buckets, 50), "-");
        (buckets[1], buckets[5], buckets[LATENCY_BUCKETS - 1]) = (98, 1, 1);
        assert_eq!([50, 99, 100].map(|p| percentile(&buckets, p)), ["<4us", "<1.0ms", ">1.0s"]);
    }
}
