//! The counters in Prometheus's text format.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt::{self, Display, Write};

use skelf_wire::stats::{CallStats, StoreStats, TenantStats, WorkerStats, bucket_bound_ns};

/// A metric's name after its prefix, its help, and how to read it. The name gives its type and
/// unit: `_total` is a counter, and `_seconds` is read in nanoseconds.
type Family<T> = (&'static str, &'static str, fn(&T) -> u64);

#[rustfmt::skip]
const STORE: &[Family<StoreStats>] = &[
    ("uptime_seconds", "Time since the start.", |s| s.uptime_ms * 1_000_000),
    ("memory_capacity_bytes", "Memory that tenants' heaps can use.", |s| s.memory_total_bytes),
    ("memory_used_bytes", "Memory that tenants' heaps hold.", |s| s.memory_used_bytes),
    ("buffer_bytes", "Memory in queued requests, half-received values and kept replies.", |s| s.buffer_bytes),
    ("tenants", "Tenants.", |s| s.tenants),
    ("connections", "Open connections to the data port.", |s| s.connections),
];

#[rustfmt::skip]
const WORKER: &[Family<WorkerStats>] = &[
    ("datagrams_total", "Datagrams received.", |w| w.datagrams),
    ("requests_total", "Requests received.", |w| w.requests),
    ("busy_seconds_total", "Time spent on requests. Its rate is the load.", |w| w.busy_ns),
    ("queued", "Requests waiting.", |w| w.queued),
    ("steals_total", "Requests taken from other workers.", |w| w.steals),
    ("malformed_total", "Datagrams or frames dropped as malformed.", |w| w.malformed),
    ("dropped_total", "Replies dropped because the transmit queue was full.", |w| w.dropped),
];

#[rustfmt::skip]
const TENANT: &[Family<TenantStats>] = &[
    ("records", "Records stored.", |t| t.records),
    ("memory_bytes", "Memory counted against the limit.", |t| t.memory_bytes),
    ("memory_limit_bytes", "The memory limit.", |t| t.memory_limit_bytes),
    ("connections", "Open connections to the data port.", |t| t.connections),
    ("queued", "Requests waiting or part-run.", |t| t.queued),
    ("reads_total", "Plain reads.", |t| t.reads),
    ("writes_total", "Plain writes.", |t| t.writes),
    ("refused_total", "Requests turned away as overloaded or throttled.", |t| t.refused),
];

/// Each is reported for tenants and for functions, and so is the histogram that follows them.
#[rustfmt::skip]
const CALLS: &[Family<CallStats>] = &[
    ("calls_total", "Calls that ended at the server.", |c| c.calls),
    ("errors_total", "Calls that ended in an error.", |c| c.errors),
    ("conflicts_total", "Attempts lost to a conflict.", |c| c.conflicts),
    ("pushbacks_total", "Calls handed back to clients.", |c| c.pushbacks),
    ("client_commits_total", "Commits of calls that ran at clients.", |c| c.client_commits),
    ("watchdog_stops_total", "Calls stopped by the watchdog.", |c| c.watchdog_stops),
    ("cpu_seconds_total", "CPU time of calls.", |c| c.cpu_ns),
];
const LATENCY: (&str, &str) = ("latency_seconds", "Time from a call's arrival to its reply.");

/// Whose counters a sample holds.
#[derive(Clone, Copy)]
enum Scope {
    Store,
    Worker,
    Tenant,
    TenantCalls,
    FunctionCalls,
}

/// One scrape, written a sample at a time so that its text need not fit in memory.
pub struct Scrape {
    store: StoreStats,
    tenants: Vec<TenantStats>,
    /// Every function, as places in `tenants`.
    functions: Vec<(usize, usize)>,
    /// The families still to write, last first, as places in their scope's table.
    families: Vec<(Scope, usize)>,
    row: usize,
}

impl Scrape {
    /// Functions that have never been called are left out.
    pub fn new(store: StoreStats, tenants: impl Iterator<Item = TenantStats>) -> Self {
        let used = |mut tenant: TenantStats| {
            tenant.functions.retain(|function| function.calls != CallStats::default());
            tenant.functions.shrink_to_fit();
            tenant
        };
        let tenants: Vec<_> = tenants.map(used).collect();
        let functions = tenants
            .iter()
            .enumerate()
            .flat_map(|(t, tenant)| (0..tenant.functions.len()).map(move |f| (t, f)));
        let scopes = [
            (Scope::Store, STORE.len()),
            (Scope::Worker, WORKER.len()),
            (Scope::Tenant, TENANT.len()),
            (Scope::TenantCalls, CALLS.len() + 1),
            (Scope::FunctionCalls, CALLS.len() + 1),
        ];
        let families =
            scopes.into_iter().flat_map(|(scope, count)| (0..count).map(move |i| (scope, i)));
        Self {
            functions: functions.collect(),
            families: families.rev().collect(),
            store,
            tenants,
            row: 0,
        }
    }

    /// Appends a little more, and says whether any is left.
    pub fn write_more(&mut self, out: &mut String) -> bool {
        let Some(&(scope, family)) = self.families.last() else { return false };
        if self.write_row(scope, family, out).is_some() {
            self.row += 1;
        } else {
            self.families.pop();
            self.row = 0;
        }
        true
    }

    /// `None` past the family's last row.
    fn write_row(&self, scope: Scope, family: usize, out: &mut String) -> Option<()> {
        let mut row = Row { out, first: self.row == 0, prefix: "", labels: String::new() };
        match scope {
            Scope::Store => row.sample(&STORE[family], (self.row == 0).then_some(&self.store)?),
            Scope::Worker => row
                .of("worker", self.row)
                .sample(&WORKER[family], self.store.workers.get(self.row)?),
            Scope::Tenant => {
                let tenant = self.tenants.get(self.row)?;
                row.of("tenant", Label(&tenant.name)).sample(&TENANT[family], tenant)
            }
            Scope::TenantCalls => {
                let tenant = self.tenants.get(self.row)?;
                row.of("tenant", Label(&tenant.name)).calls(family, &tenant.calls)
            }
            Scope::FunctionCalls => {
                let &(tenant, function) = self.functions.get(self.row)?;
                let (tenant, function) =
                    (&self.tenants[tenant], &self.tenants[tenant].functions[function]);
                row.of("tenant", Label(&tenant.name))
                    .of("function", Label(&function.name))
                    .calls(family, &function.calls)
            }
        }
        .ok()
    }
}

/// The lines of one family for one worker, tenant or function.
struct Row<'a> {
    out: &'a mut String,
    first: bool,
    prefix: &'static str,
    labels: String,
}

impl Row<'_> {
    /// Adds a label. The last one names the metric too.
    fn of(&mut self, label: &'static str, value: impl Display) -> &mut Self {
        let comma = if self.labels.is_empty() { "" } else { "," };
        self.labels += &alloc::format!("{comma}{label}=\"{value}\"");
        self.prefix = label;
        self
    }

    /// Gives the family's full name, after introducing it if this is its first row.
    fn family(&mut self, name: &str, help: &str, kind: &str) -> Result<String, fmt::Error> {
        let joint = if self.prefix.is_empty() { "" } else { "_" };
        let name = alloc::format!("skelf_{}{joint}{name}", self.prefix);
        if self.first {
            writeln!(self.out, "# HELP {name} {help}\n# TYPE {name} {kind}")?;
        }
        Ok(name)
    }

    fn sample<T>(&mut self, &(name, help, read): &Family<T>, source: &T) -> fmt::Result {
        let name =
            self.family(name, help, if name.ends_with("_total") { "counter" } else { "gauge" })?;
        self.out.push_str(&name);
        if !self.labels.is_empty() {
            write!(self.out, "{{{}}}", self.labels)?;
        }
        match name.contains("_seconds") {
            true => writeln!(self.out, " {}", Seconds(read(source))),
            false => writeln!(self.out, " {}", read(source)),
        }
    }

    fn calls(&mut self, family: usize, calls: &CallStats) -> fmt::Result {
        if let Some(family) = CALLS.get(family) {
            return self.sample(family, calls);
        }
        let name = self.family(LATENCY.0, LATENCY.1, "histogram")?;
        let (labels, mut count) = (&self.labels, 0);
        for (bucket, calls) in calls.latency.iter().enumerate() {
            count += calls;
            match bucket_bound_ns(bucket) {
                Some(ns) => {
                    writeln!(self.out, "{name}_bucket{{{labels},le=\"{}\"}} {count}", Seconds(ns))?
                }
                None => writeln!(self.out, "{name}_bucket{{{labels},le=\"+Inf\"}} {count}")?,
            }
        }
        writeln!(
            self.out,
            "{name}_sum{{{labels}}} {}\n{name}_count{{{labels}}} {count}",
            Seconds(calls.latency_ns)
        )
    }
}

/// Nanoseconds, shown exactly as seconds.
struct Seconds(u64);

impl Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let text = alloc::format!("{}.{:09}", self.0 / 1_000_000_000, self.0 % 1_000_000_000);
        f.write_str(text.trim_end_matches('0').trim_end_matches('.'))
    }
}

/// A label's value, escaped.
struct Label<'a>(&'a str);

impl Display for Label<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '\\' | '"' => write!(f, "\\{c}"),
            '\n' => f.write_str("\\n"),
            _ => f.write_char(c),
        })
    }
}
