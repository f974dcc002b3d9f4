//! How Skelf grows: in cores, in records and in tenants.

use std::time::Duration;

use anyhow::{Result, anyhow};

use super::Group;
use crate::load::{Ycsb, closed_loop, open_loop, run_all};
use crate::measure::{
    IN_FLIGHT, Throughput, Unmetered, compare, compare_rates, interleave, throughput,
};
use crate::plan::{Plan, pin};
use crate::report::{Report, Row, Target};
use crate::servers::{Skelf, engine};
use crate::workload::{Data, Verb};

pub const CORES: Group = Group { rows: &["two_workers_vs_one"], full: false, run: cores };
pub const TENANTS: Group = Group { rows: &["idle_tenant_vs_64k"], full: false, run: tenants };
pub const GROWTH: Group = Group { rows: &["index_growth_p999"], full: true, run: growth };
pub const RECORDS: Group =
    Group { rows: &["ten_times_throughput", "ten_times_bytes"], full: true, run: records };

/// Each worker is home to half of the tenants. Alone, one worker serves its half.
fn cores(plan: &Plan, report: &mut Report) -> Result<()> {
    let half = Data::new(plan.records / 2, 512);
    let store = engine::store(2, 1024, plan.records as usize * 256 + (256 << 20))?;
    let mut seats = Vec::new();
    for (index, core) in [plan.server_core, plan.client_core].into_iter().enumerate() {
        let mut seat = engine::Seat::new(&store, index, index as u16 * half.tenants, half)?;
        run_all(&mut seat, half.fill(Verb::Put))?;
        seats.push((core, seat, half.ycsb(5).from(index as f64 / 2.0)));
    }
    let [two, one] = interleave(plan, |side| {
        std::thread::scope(|scope| {
            let threads = seats.iter_mut().take(2 - side).map(|(core, seat, script)| {
                scope.spawn(|| {
                    pin(*core).and_then(|()| {
                        throughput(&Unmetered, seat, script, IN_FLIGHT, plan.round())
                    })
                })
            });
            let mut total =
                Throughput { per_second: 0.0, server_load: f64::NAN, generator_load: 0.0 };
            for thread in threads.collect::<Vec<_>>() {
                total.per_second +=
                    thread.join().map_err(|_| anyhow!("a worker panicked"))??.per_second;
            }
            Ok(total)
        })
    })?;
    report.add(compare_rates(
        "two_workers_vs_one",
        Target::AtLeast(1.85),
        ("Two", &two),
        ("one", &one),
    ));
    Ok(())
}

fn resident(skelf: &Skelf) -> Result<f64> {
    Ok(skelf.resident_bytes()?.ok_or_else(|| anyhow!("a remote server's memory cannot be read"))?
        as f64)
}

fn tenants(plan: &Plan, report: &mut Report) -> Result<()> {
    let data = Data::new(10_000, 10_000);
    let skelf = Skelf::serve(plan, 1_000_000)?;
    let before = resident(&skelf)?;
    let port =
        &mut skelf.port(&skelf.add_tenants(data.tenants, &[])?.keys, Ycsb::new(data, false))?;
    run_all(port, data.fill(Verb::Put))?;
    run_all(port, data.fill(Verb::Get))?;
    let each = (resident(&skelf)? - before) / f64::from(data.tenants);
    let note = format!(
        "{:.1} KiB for each of 10,000 tenants, with a record and a connection. One load",
        each / 1024.0
    );
    report.add(Row::new("idle_tenant_vs_64k", Target::AtMost(1.0), [each / 65536.0], note));
    Ok(())
}

fn records(plan: &Plan, report: &mut Report) -> Result<()> {
    let mut sides = Vec::new();
    for records in [10 * plan.records, plan.records] {
        let (data, skelf) = (Data::new(records, 1024), Skelf::serve(plan, records)?);
        let mut port =
            skelf.port(&skelf.add_tenants(data.tenants, &[])?.keys, Ycsb::new(data, false))?;
        let before = resident(&skelf)?;
        run_all(&mut port, data.fill(Verb::Put))?;
        sides.push(((resident(&skelf)? - before) / f64::from(records), skelf, port, data.ycsb(5)));
    }
    let [large, small] = interleave(plan, |side| {
        let (_, skelf, port, script) = &mut sides[side];
        throughput(skelf, port, script, IN_FLIGHT, plan.round())
    })?;
    report.add(compare(
        "ten_times_throughput",
        Target::AtLeast(0.7),
        ("Ten times", &large),
        ("normal", &small),
    ));
    let note = format!(
        "{:.1} B a record at ten times; {:.1} B normally. One load",
        sides[0].0, sides[1].0
    );
    report.add(Row::new("ten_times_bytes", Target::AtMost(1.0), [sides[0].0 / sides[1].0], note));
    Ok(())
}

/// Tail latency while one tenant's index grows from nothing, to that of overwrites in a full one.
fn growth(plan: &Plan, report: &mut Report) -> Result<()> {
    const RATE: f64 = 300_000.0;
    let (data, skelf) = (Data::new(plan.records / 4, 1), Skelf::serve(plan, plan.records)?);
    let duration = Duration::from_secs_f64(0.9 * f64::from(data.records) / RATE);
    let [rounds] = interleave(plan, |_| {
        let tenant = skelf.add_tenants(1, &[])?;
        let port = &mut skelf.port(&tenant.keys, Ycsb::new(data, false))?;
        closed_loop(port, &mut data.fill(Verb::Put), 1, Duration::from_millis(10))?;
        let mut tail = || {
            Ok::<_, anyhow::Error>(
                open_loop(port, &mut data.fill(Verb::Put), RATE, duration)?.quantile_us(0.999),
            )
        };
        let tails = (tail()?, tail()?);
        skelf.remove(&tenant.names[0]).map(|()| tails)
    })?;
    let middle = |pick: fn(&(f64, f64)) -> f64| crate::measure::median(rounds.iter().map(pick));
    let note = format!(
        "99.9th percentile at 300 K puts/s: inserts {:.0} µs; overwrites {:.0} µs",
        middle(|r| r.0),
        middle(|r| r.1)
    );
    report.add(Row::new(
        "index_growth_p999",
        Target::None,
        rounds.iter().map(|(inserts, overwrites)| inserts / overwrites),
        note,
    ));
    Ok(())
}
