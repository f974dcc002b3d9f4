//! Figures 12 to 14: aggregation in an extension, and by a get and a multiget from the client.

use std::hint::black_box;

use anyhow::{Result, ensure};
use skelf_client::{At, Options, ReplyView, Request, request};
use skelf_wire::{Codec, Found, Record};

use super::sweep::{PEAK_LABEL, Sweep, add_papers_peak};
use super::{FIGURES, TENANTS, serve_records};
use crate::load::{Dialect, run_all};
use crate::plan::Plan;
use crate::plot::Figure;
use crate::report::Report;
use crate::rows::Group;
use crate::workload::{Data, KEY_BYTES, MEMBERS, Op, Verb, key, list_key, value};

pub const GROUP: Group = Group { rows: &["figure_12", "figure_13", "figure_14"], full: true, run };

const SIDES: [&str; 2] = ["client", "extension"];

/// Aggregates over lists of any length.
struct Sums {
    data: Data,
    in_extension: bool,
    length: u32,
    /// The power to which each sum is raised, if any.
    exponent: Option<u32>,
    keys: Vec<[u8; KEY_BYTES]>,
    bytes: Vec<u8>,
}

impl Sums {
    /// A list longer than the workload's goes on into those after it.
    fn members(&self, list: u32) -> impl Iterator<Item = u32> + use<> {
        let data = self.data;
        (list..).flat_map(move |list| data.members(list % data.lists())).take(self.length as usize)
    }

    fn list_keys(&mut self, list: u32) {
        self.keys.clear();
        self.keys.extend(self.members(list).map(key));
    }

    fn expected(&self, list: u32) -> u64 {
        let sum: u64 = self.members(list).map(|record| u64::from(value(record)[0])).sum();
        self.exponent.map_or(sum, |exponent| (sum | 1).wrapping_pow(exponent))
    }
}

impl Dialect for Sums {
    fn request(&mut self, Op { verb, item, .. }: Op) -> (Request<'_>, Options) {
        self.bytes.clear();
        let request = match verb {
            Verb::Members => {
                self.list_keys(item);
                request::multiget(&mut self.bytes, 0, &self.keys)
            }
            Verb::PutList => {
                self.list_keys(item);
                self.bytes.extend(list_key(item));
                request::put(0, &self.bytes, self.keys.as_flattened())
            }
            _ if self.in_extension => {
                match self.exponent {
                    Some(exponent) => self.bytes.extend(exponent.to_le_bytes()),
                    None => self.bytes.push(KEY_BYTES as u8),
                }
                self.bytes.extend(list_key(item));
                let name = self.exponent.map_or("aggregate.multisum", |_| "figures.power");
                request::call(name, &self.bytes)
            }
            _ => {
                self.bytes.extend(list_key(item));
                request::get(0, &self.bytes)
            }
        };
        (request, At::Server.into())
    }

    fn check(&mut self, op: Op, reply: skelf_client::Result<ReplyView<'_>>) -> Result<Option<Op>> {
        let body = reply?.body;
        let result = match op.verb {
            Verb::PutList => return Ok(None),
            Verb::Members => {
                let records = Found::parse(body)?.records.iter().flatten();
                let first_bytes = records.flat_map(|record| record.value.first());
                let sum: u64 = first_bytes.map(|&byte| u64::from(byte)).sum();
                let multiply = |power: u64, _| power.wrapping_mul(black_box(sum | 1));
                self.exponent.map_or(sum, |exponent| (0..exponent).fold(1, multiply))
            }
            _ if self.in_extension => u64::parse(body)?,
            _ => {
                self.list_keys(op.item);
                let list = Option::<Record<'_>>::parse(body)?.map(|record| record.value);
                ensure!(list == Some(self.keys.as_flattened()), "a wrong list");
                return Ok(Some(Op { verb: Verb::Members, ..op }));
            }
        };
        ensure!(result == self.expected(op.item), "a wrong result");
        Ok(None)
    }
}

fn store_lists(sweep: &mut Sweep<'_, Sums, 2>, length: u32) -> Result<()> {
    sweep.port.dialect.length = length;
    let lists = sweep.port.dialect.data.fill(Verb::PutList);
    run_all(&mut sweep.port, lists).map(drop)
}

fn run(plan: &Plan, report: &mut Report) -> Result<()> {
    let data = Data::new(plan.records, TENANTS);
    let (skelf, tenants) = serve_records(plan, data, &["extensions/aggregate", FIGURES])?;
    let (keys, bytes) = Default::default();
    let sums = Sums { data, in_extension: false, length: 0, exponent: None, keys, bytes };
    let sweep = &mut Sweep {
        plan,
        port: skelf.port(&tenants, sums)?,
        script: data.aggregates(),
        choose: |sums, side| sums.in_extension = side == 1,
    };
    if plan.wants("figure_12") {
        store_lists(sweep, MEMBERS)?;
        sweep.against_load(SIDES, "figure_12", "Figure 12: aggregating 4 records")?.add_to(report);
    }
    if plan.wants("figure_13") {
        let title = "Figure 13: aggregation against its size";
        let mut figure = Figure::new("figure_13", title, "records aggregated", PEAK_LABEL);
        for length in [2, 4, 8, 16] {
            store_lists(sweep, length)?;
            sweep.add_peaks(&skelf, SIDES, &mut figure, length.into())?;
        }
        add_papers_peak(&mut figure, SIDES[0], 2.0, 1.5);
        add_papers_peak(&mut figure, SIDES[1], 2.0, 2.4);
        report.add_figure(figure);
    }
    if plan.wants("figure_14") {
        let title = "Figure 14: aggregating 2 records, then computing";
        let mut figure = Figure::new("figure_14", title, "multiplications", PEAK_LABEL);
        store_lists(sweep, 2)?;
        for exponent in [1, 200, 1000, 2000, 5000] {
            sweep.port.dialect.exponent = Some(exponent);
            sweep.add_peaks(&skelf, SIDES, &mut figure, exponent.into())?;
        }
        report.add_figure(figure);
    }
    Ok(())
}
