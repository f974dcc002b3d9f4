//! The papers' load: which operations are made, on which records, and what the records hold.

use rand::{Rng, SeedableRng, rngs::SmallRng};
use rand_distr::{Distribution, Zipf};

pub const KEY_BYTES: usize = 30;
pub const VALUE_BYTES: usize = 100;
/// How many records a list names.
pub const MEMBERS: u32 = 4;
/// A script repeats after this many operations. The records that they touch far exceed any cache.
const MAX_SCRIPT: usize = 1 << 23;
/// A prime above any count of records, so that multiplying by it permutes them.
const SCATTER: u64 = 2_654_435_761;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Verb {
    #[default]
    Get,
    Put,
    /// Stores a list of [`MEMBERS`] keys.
    PutList,
    /// Adds up the first bytes of a list's members.
    Aggregate,
    /// Reads a list's members: the second step of an aggregate made by the client.
    Members,
    /// Whatever a row's own dialect makes of it.
    Custom(u8),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Op {
    pub verb: Verb,
    pub tenant: u16,
    /// The number of a record or a list.
    pub item: u32,
}

/// Some tenants, with the same records each.
#[derive(Clone, Copy, Debug)]
pub struct Data {
    pub tenants: u16,
    /// For each tenant.
    pub records: u32,
    /// The Zipfian skew between tenants.
    pub tenant_skew: f64,
}

impl Data {
    /// Shares `records` between `tenants`, with the papers' skew of 0.1.
    pub fn new(records: u32, tenants: u16) -> Self {
        Self { tenants, records: records / u32::from(tenants), tenant_skew: 0.1 }
    }

    pub fn lists(&self) -> u32 {
        self.records / MEMBERS
    }

    /// The records that `list` names, which lie far apart in memory.
    pub fn members(&self, list: u32) -> [u32; MEMBERS as usize] {
        std::array::from_fn(|i| scatter(list * MEMBERS + i as u32, self.records))
    }

    pub fn list_value(&self, list: u32) -> [[u8; KEY_BYTES]; MEMBERS as usize] {
        self.members(list).map(key)
    }

    pub fn sum(&self, list: u32) -> u64 {
        self.members(list).into_iter().map(|record| u64::from(first_byte(record))).sum()
    }

    /// The operations that store every record, or with [`Verb::PutList`] every list.
    pub fn fill(&self, verb: Verb) -> impl Iterator<Item = Op> + use<> {
        let items = if verb == Verb::PutList { self.lists() } else { self.records };
        (0..self.tenants)
            .flat_map(move |tenant| (0..items).map(move |item| Op { verb, tenant, item }))
    }

    /// YCSB with Zipfian 0.99: B has 5% puts and A has 50%.
    pub fn ycsb(&self, put_percent: u32) -> Script {
        self.script(self.records, |random| {
            if random.random_ratio(put_percent, 100) { Verb::Put } else { Verb::Get }
        })
    }

    pub fn aggregates(&self) -> Script {
        self.script(self.lists(), |_| Verb::Aggregate)
    }

    /// Operations on `items` items of each tenant, drawn with Zipfian 0.99 from a fixed seed.
    pub fn script(&self, items: u32, mut verb: impl FnMut(&mut SmallRng) -> Verb) -> Script {
        let zipf = |count: u32, skew| {
            Zipf::new(f64::from(count.max(1)), skew).expect("a count and a skew are positive")
        };
        let (tenants, ranks) = (zipf(self.tenants.into(), self.tenant_skew), zipf(items, 0.99));
        let mut random = SmallRng::seed_from_u64(1);
        let length = (8 * items as usize * usize::from(self.tenants)).clamp(1 << 16, MAX_SCRIPT);
        let op = |_| Op {
            verb: verb(&mut random),
            tenant: tenants.sample(&mut random) as u16 - 1,
            item: scatter(ranks.sample(&mut random) as u32 - 1, items),
        };
        Script { ops: (0..length).map(op).collect(), next: 0 }
    }
}

/// An endless round of operations, drawn beforehand so that drawing costs the generator nothing.
#[derive(Clone)]
pub struct Script {
    ops: std::sync::Arc<[Op]>,
    next: usize,
}

impl Script {
    /// The same script, entered a `fraction` of the way through.
    pub fn from(&self, fraction: f64) -> Self {
        Self {
            ops: self.ops.clone(),
            next: (self.ops.len() as f64 * fraction) as usize % self.ops.len(),
        }
    }
}

impl Iterator for Script {
    type Item = Op;

    #[inline]
    fn next(&mut self) -> Option<Op> {
        self.next = if self.next + 1 == self.ops.len() { 0 } else { self.next + 1 };
        Some(self.ops[self.next])
    }
}

fn scatter(rank: u32, count: u32) -> u32 {
    (u64::from(rank) * SCATTER % u64::from(count)) as u32
}

/// Eight letters from `a` to `p`, one for each four bits.
#[inline]
fn letters(number: u32) -> [u8; 8] {
    let spread = u64::from(number);
    let spread = (spread | spread << 16) & 0x0000_ffff_0000_ffff;
    let spread = (spread | spread << 8) & 0x00ff_00ff_00ff_00ff;
    (((spread | spread << 4) & 0x0f0f_0f0f_0f0f_0f0f) + 0x6161_6161_6161_6161).to_be_bytes()
}

#[inline]
fn named(mut template: [u8; KEY_BYTES], number: u32) -> [u8; KEY_BYTES] {
    template[KEY_BYTES - 8..].copy_from_slice(&letters(number));
    template
}

#[inline]
pub fn key(record: u32) -> [u8; KEY_BYTES] {
    named(*b"user:0000000000000000:........", record)
}

#[inline]
pub fn list_key(list: u32) -> [u8; KEY_BYTES] {
    named(*b"list:0000000000000000:........", list)
}

#[inline]
fn first_byte(record: u32) -> u8 {
    b'0' + (record % 64) as u8
}

/// A value depends on its key alone, so that every reply can be checked.
#[inline]
pub fn value(record: u32) -> [u8; VALUE_BYTES] {
    let mut value = [first_byte(record); VALUE_BYTES];
    value[VALUE_BYTES - 8..].copy_from_slice(&letters(record));
    value
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn keys_differ_and_lists_cover_every_record_once() {
        assert!(key(0x0123_abcf).ends_with(b":abcdklmp"));
        let data = Data::new(4000, 1);
        let members: HashSet<_> =
            (0..data.lists()).flat_map(|list| data.list_value(list)).collect();
        assert_eq!(members, (0..4000).map(key).collect());
    }

    #[test]
    fn ycsb_b_is_skewed_and_has_one_put_in_twenty() {
        let ops: Vec<Op> = Data::new(1000, 1).ycsb(5).take(60_000).collect();
        let share = |wanted: fn(&&Op) -> bool| ops.iter().filter(wanted).count() as f64 / 60_000.0;
        assert!((share(|op| op.verb == Verb::Put) - 0.05).abs() < 0.005);
        assert!((share(|op| op.item == 0) - 0.129).abs() < 0.01);
    }
}
