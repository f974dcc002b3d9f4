//! What a snapshot costs a loaded server, and how a restore grows with the records.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use skelf_control::Request;

use super::Group;
use crate::load::{Ycsb, closed_loop, run_all};
use crate::measure::{
    IN_FLIGHT, Throughput, Unmetered, compare_rates, interleave, median, throughput,
};
use crate::plan::Plan;
use crate::report::{Report, Row, Target};
use crate::servers::Skelf;
use crate::workload::{Data, Verb};

pub const SNAPSHOT: Group = Group { rows: &["during_snapshot"], full: true, run: snapshot };
pub const RESTORE: Group =
    Group { rows: &["restore_time", "restore_bytes"], full: true, run: restore };

/// A round of the first side lasts exactly as long as one snapshot.
fn snapshot(plan: &Plan, report: &mut Report) -> Result<()> {
    let (data, skelf) = (Data::new(plan.records, 1), Skelf::serve(plan, plan.records)?);
    let port = &mut skelf.port(&skelf.add_tenants(1, &[])?.keys, Ycsb::new(data, false))?;
    run_all(port, data.fill(Verb::Put))?;
    let (script, mut seconds) = (&mut data.ycsb(5), Vec::new());
    let [during, normal] = interleave(plan, |side| {
        if side == 1 {
            return throughput(&Unmetered, port, script, IN_FLIGHT, plan.round());
        }
        let (mut admin, has_ended) = (skelf.new_admin()?, AtomicBool::new(false));
        closed_loop(port, script, IN_FLIGHT, plan.round() / 8)?;
        let run = std::thread::scope(|scope| {
            let saver = scope
                .spawn(|| (admin.request(&Request::Snapshot), has_ended.store(true, Relaxed)).0);
            let run = run_all(port, script.take_while(|_| !has_ended.load(Relaxed)));
            saver.join().expect("a request does not panic")?;
            run
        })?;
        seconds.push(run.elapsed.as_secs_f64());
        let per_second = run.ops as f64 / run.elapsed.as_secs_f64();
        Ok(Throughput { per_second, server_load: f64::NAN, generator_load: f64::NAN })
    })?;
    let mut row = compare_rates(
        "during_snapshot",
        Target::AtLeast(0.8),
        ("During", &during),
        ("normally", &normal),
    );
    row.note += &format!(
        "; {} records saved in {:.1} s, on the worker's core",
        plan.records,
        median(seconds)
    );
    report.add(row);
    Ok(())
}

/// Each side's time to `ready` and resident memory, for a record, less those of an empty server.
fn restore(plan: &Plan, report: &mut Report) -> Result<()> {
    let counts = [plan.records / 4 * 10, plan.records / 4, 0];
    let arguments = Skelf::serve_arguments(counts[0]);
    let mut servers = Vec::new();
    for records in counts {
        let (data, skelf) =
            (Data::new(records, 1), Skelf::start(plan, plan.server_core, &arguments)?);
        let port = &mut skelf.port(&skelf.add_tenants(1, &[])?.keys, Ycsb::new(data, false))?;
        run_all(port, data.fill(Verb::Put))?;
        servers.push(skelf);
    }
    let [large, small, empty] = interleave(plan, |side| {
        let skelf = &mut servers[side];
        skelf.shut_down()?;
        let began = Instant::now();
        skelf.start_again(plan.server_core, &arguments)?;
        let seconds = began.elapsed().as_secs_f64();
        ensure!(skelf.stats()?.tenants[0].records == u64::from(counts[side]), "records were lost");
        Ok([seconds * 1e9, skelf.resident_bytes()?.context("no process")? as f64])
    })?;
    for (index, (name, unit, most)) in
        [("restore_time", "ns", 1.5), ("restore_bytes", "B", 1.05)].into_iter().enumerate()
    {
        let base = median(empty.iter().map(|round| round[index]));
        let each = |rounds: &[[f64; 2]], records: u32| -> Vec<_> {
            rounds.iter().map(|round| (round[index] - base) / f64::from(records)).collect()
        };
        let (large, small) = (each(&large, counts[0]), each(&small, counts[1]));
        let [at_large, at_small] = [&large, &small].map(|each| median(each.iter().copied()));
        let note = format!(
            "{at_large:.0} {unit} a record at {} records; {at_small:.0} {unit} at {}",
            counts[0], counts[1]
        );
        report.add(Row::new(
            name,
            Target::AtMost(most),
            large.iter().zip(&small).map(|(large, small)| large / small),
            note,
        ));
    }
    Ok(())
}
