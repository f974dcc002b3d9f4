//! One tenant's counters, under memcached's names.

use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use skelf_engine::Tenant;

use crate::command::{Op, Outcome};
use crate::encode::VERSION;

#[derive(Clone, Copy)]
enum Counter {
    GetHits,
    GetMisses,
    Sets,
    Flushes,
    DeleteHits,
    DeleteMisses,
    IncrHits,
    IncrMisses,
    DecrHits,
    DecrMisses,
    TouchHits,
    TouchMisses,
}
const NAMES: [&str; 12] = [
    "get_hits",
    "get_misses",
    "cmd_set",
    "cmd_flush",
    "delete_hits",
    "delete_misses",
    "incr_hits",
    "incr_misses",
    "decr_hits",
    "decr_misses",
    "touch_hits",
    "touch_misses",
];

/// What one turn has counted. Adding it up once a turn keeps shared lines off the hot path.
#[derive(Default)]
pub struct Tally([u64; NAMES.len()]);

impl Tally {
    #[inline]
    pub fn count(&mut self, op: &Op, outcome: &Outcome) {
        use Counter::*;
        let pick = |hit, miss| if matches!(outcome, Outcome::NotFound) { miss } else { hit };
        let counter = match op {
            Op::Fetch(fetch) if fetch.touch.is_some() => pick(TouchHits, TouchMisses),
            Op::Get | Op::Fetch(_) => pick(GetHits, GetMisses),
            Op::Store(_) => Sets,
            Op::Delete(_) => pick(DeleteHits, DeleteMisses),
            Op::Count(count) if count.down => pick(DecrHits, DecrMisses),
            Op::Count(_) => pick(IncrHits, IncrMisses),
            Op::Flush(_) => Flushes,
            _ => return,
        };
        self.0[counter as usize] += 1;
    }
}

#[derive(Default)]
pub struct Counters {
    commands: [AtomicU64; NAMES.len()],
    pub open_connections: AtomicU64,
    pub total_connections: AtomicU64,
}

impl Counters {
    /// Empties `tally` into these counters and the tenant's own.
    pub fn add(&self, tally: &mut Tally, tenant: &Tenant) {
        let Tally(counts) = core::mem::take(tally);
        for (counter, count) in self.commands.iter().zip(counts).filter(|&(_, count)| count > 0) {
            counter.fetch_add(count, Relaxed);
        }
        let (reads, writes) = counts.split_at(Counter::Sets as usize);
        tenant.count(reads.iter().sum(), writes.iter().sum());
    }

    pub fn reset(&self) {
        self.commands
            .iter()
            .chain([&self.total_connections])
            .for_each(|counter| counter.store(0, Relaxed));
    }

    /// The group that `stats GROUP` names. Nothing in it comes from another tenant.
    pub fn report(
        &self,
        group: &[u8],
        tenant: &Tenant,
        now_ms: u64,
        uptime_s: u64,
    ) -> Option<Vec<(&'static str, String)>> {
        let (heap, counts) =
            (tenant.heap().stats(), self.commands.each_ref().map(|counter| counter.load(Relaxed)));
        let both = |hits: Counter| counts[hits as usize] + counts[hits as usize + 1];
        let text = |(name, number): (_, u64)| (name, number.to_string());
        Some(match group {
            b"" => {
                let numbers = [
                    ("pid", 1),
                    ("uptime", uptime_s),
                    ("time", now_ms / 1000),
                    ("pointer_size", 64),
                    ("curr_connections", self.open_connections.load(Relaxed)),
                    ("total_connections", self.total_connections.load(Relaxed)),
                    ("cmd_get", both(Counter::GetHits)),
                    ("cmd_touch", both(Counter::TouchHits)),
                    ("curr_items", heap.records),
                    ("bytes", heap.used_bytes),
                    ("limit_maxbytes", heap.quota_bytes),
                    ("evictions", heap.evicted),
                ];
                let numbers = numbers.into_iter().chain(NAMES.into_iter().zip(counts));
                numbers.map(text).chain([("version", VERSION.into())]).collect()
            }
            b"settings" => {
                let evictions = if tenant.policy().evict { "on" } else { "off" };
                let numbers = [
                    ("maxbytes", heap.quota_bytes),
                    ("item_size_max", skelf_wire::MAX_VALUE_BYTES as u64),
                ];
                numbers
                    .map(text)
                    .into_iter()
                    .chain([("evictions", evictions.into()), ("cas_enabled", "yes".into())])
                    .collect()
            }
            b"items" | b"slabs" | b"sizes" | b"conns" => Vec::new(),
            _ => return None,
        })
    }
}
