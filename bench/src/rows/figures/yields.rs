//! Figure 10: short calls among long ones, against how often the long ones yield.

use anyhow::{Result, ensure};
use rand::Rng;
use skelf_client::{At, Options, ReplyView, Request, request};

use super::sweep::{Pair, Sweep};
use super::{BASIC, FIGURES, TENANTS, serve_records};
use crate::load::{Dialect, Ycsb};
use crate::measure::{Unmetered, median_rate};
use crate::plan::Plan;
use crate::report::Report;
use crate::rows::Group;
use crate::workload::{Data, Op, Verb, key, value};

pub const GROUP: Group = Group { rows: &["figure_10"], full: true, run };

const GETS: u32 = 128;
const GETS_PER_YIELD: [u32; 8] = [1, 2, 4, 8, 16, 32, 64, GETS];
const LONG: Verb = Verb::Custom(0);
const LONG_PERCENT: u32 = 15;
/// The one load that is offered, as a share of the slowest side's peak.
const LOAD: f64 = 0.7;

struct Mix {
    short: Ycsb,
    gets_per_yield: u32,
    args: Vec<u8>,
}

impl Dialect for Mix {
    fn request(&mut self, op: Op) -> (Request<'_>, Options) {
        if op.verb != LONG {
            return self.short.request(op);
        }
        self.args.clear();
        self.args.extend(self.gets_per_yield.to_le_bytes());
        self.args.extend(key(op.item / GETS * GETS));
        (request::call("figures.gets", &self.args), At::Server.into())
    }

    fn check(&mut self, op: Op, reply: skelf_client::Result<ReplyView<'_>>) -> Result<Option<Op>> {
        if op.verb != LONG {
            return self.short.check(op, reply);
        }
        let first = op.item / GETS * GETS;
        let records = first..self.short.data.records.min(first + GETS);
        let sum: u64 = records.map(|record| u64::from(value(record)[0])).sum();
        ensure!(reply?.body == sum.to_le_bytes(), "a wrong sum");
        Ok(None)
    }
}

fn run(plan: &Plan, report: &mut Report) -> Result<()> {
    let data = Data::new(plan.records, TENANTS);
    let (skelf, keys) = serve_records(plan, data, &[BASIC, FIGURES])?;
    let mix = Mix { short: Ycsb::new(data, true), gets_per_yield: GETS, args: Vec::new() };
    let mut sweep = Sweep::<_, { GETS_PER_YIELD.len() }> {
        plan,
        port: skelf.port(&keys, mix)?,
        script: data.script(data.records, |random| {
            if random.random_ratio(LONG_PERCENT, 100) { LONG } else { Verb::Get }
        }),
        choose: |mix, side| mix.gets_per_yield = GETS_PER_YIELD[side],
    };
    let peaks = sweep.peaks(&Unmetered)?.map(|rounds| median_rate(&rounds));
    let rate = LOAD * peaks.into_iter().fold(f64::MAX, f64::min);
    let mut pair = Pair::new("figure_10", "Figure 10: yield frequency", "gets per yield").log_x();
    let series = format!("all calls, at {:.0} K/s", rate / 1e3);
    for (gets, latency) in GETS_PER_YIELD.into_iter().zip(sweep.latencies(peaks.map(|_| rate))?) {
        pair.point(&series, gets.into(), latency);
    }
    pair.add_to(report);
    Ok(())
}
