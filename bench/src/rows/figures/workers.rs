//! Figures 7, 9 and 11, which need eight workers and so are simulated.

use anyhow::Result;

use super::simulation::{Costs, DATA, LONG, LONG_NS, ROGUES, RUNAWAY, Routing, Simulation};
use super::sweep::Pair;
use super::ycsb::SIDES;
use super::{PAPER_WORKERS, TENANTS};
use crate::plan::Plan;
use crate::plot::Figure;
use crate::report::Report;
use crate::rows::Group;
use crate::workload::{Data, Op};

pub const GROUP: Group = Group { rows: &["figure_7", "figure_9", "figure_11"], full: true, run };

const USUAL: Routing = Routing { locality: true, stealing: true };
const ROUTINGS: [(&str, Routing); 3] = [
    ("locality and stealing", USUAL),
    ("no stealing", Routing { stealing: false, ..USUAL }),
    ("no locality", Routing { locality: false, ..USUAL }),
];
/// The open-loop load, as a share of what the workers could do if it were spread evenly.
const LOAD: f64 = 0.5;

/// The requests of one point. A simulation repeats exactly, so it needs no rounds.
fn requests(plan: &Plan) -> usize {
    plan.round_ms.clamp(50, 1400) as usize * 150
}

fn offered(costs: Costs) -> f64 {
    LOAD * PAPER_WORKERS as f64 * 1e9 / (costs.request_ns + costs.call_ns) as f64
}

fn scaling(plan: &Plan, costs: Costs, report: &mut Report) -> Result<()> {
    let Costs { request_ns, call_ns, .. } = costs;
    let x_label = format!("workers (a request costs {request_ns} ns, and a call {call_ns} more)");
    let mut figure = Figure::new("figure_7", "Figure 7: scaling, simulated", &x_label, "M/s");
    for workers in [1, 2, 4, PAPER_WORKERS] {
        let mut simulation = Simulation::new(costs, workers, USUAL)?;
        for (side, extensions) in SIDES.into_iter().zip([false, true]) {
            simulation.ycsb.extensions = extensions;
            let peak = simulation.closed_loop(DATA.ycsb(5).take(requests(plan)))?;
            figure.point(side, workers as f64, peak / 1e6);
        }
    }
    report.add_figure(figure);
    Ok(())
}

fn skew(plan: &Plan, costs: Costs, report: &mut Report) -> Result<()> {
    let (rate, x_label) = (offered(costs), "tenant skew");
    let title = |load: &str| format!("Figure 9: {load} on {PAPER_WORKERS} workers, simulated");
    let mut pair = Pair::new("figure_9", &title(&format!("{:.1} M/s", rate / 1e6)), x_label);
    let mut short = Figure::new("figure_9_peak", &title("the peak of YCSB-B"), x_label, "M/s");
    let long_calls = format!("the peak of {} µs calls", LONG_NS / 1000);
    let mut long = Figure::new("figure_9_long", &title(&long_calls), x_label, "K/s");
    for (name, routing) in ROUTINGS {
        let mut simulation = Simulation::new(costs, PAPER_WORKERS, routing)?;
        for tenant_skew in [0.1, 0.5, 0.9, 0.99] {
            let script = Data { tenant_skew, ..DATA }.ycsb(5);
            let ops = || script.clone().take(requests(plan));
            pair.point(name, tenant_skew, simulation.open_loop(ops(), rate)?);
            short.point(name, tenant_skew, simulation.closed_loop(ops())? / 1e6);
            let calls = ops().take(requests(plan) / 4).map(|op| Op { verb: LONG, ..op });
            long.point(name, tenant_skew, simulation.closed_loop(calls)? / 1e3);
        }
    }
    pair.add_to(report);
    report.add_figure(short);
    report.add_figure(long);
    Ok(())
}

fn runaways(plan: &Plan, costs: Costs, report: &mut Report) -> Result<()> {
    let (rate, runaway_ms) = (offered(costs), costs.runaway_ns as f64 / 1e6);
    let title = format!("Figure 11: runaways on {PAPER_WORKERS} workers, simulated");
    let x_label = format!("runaways in a million requests (each takes {runaway_ms:.1} ms)");
    let mut pair = Pair::new("figure_11", &title, &x_label);
    let mut simulation = Simulation::new(costs, PAPER_WORKERS, USUAL)?;
    let mut rogues = (TENANTS..TENANTS + ROGUES).cycle();
    for count in [0, 1, 3, 10, 30] {
        let gap = 1_000_000usize.checked_div(count);
        let ops = DATA.ycsb(0).take(10 * requests(plan)).enumerate().map(|(turn, op)| {
            let rogue = gap.filter(|gap| turn % gap == gap / 2).and_then(|_| rogues.next());
            rogue.map_or(op, |tenant| Op { verb: RUNAWAY, tenant, item: 0 })
        });
        let latency = simulation.open_loop(ops, rate)?;
        pair.point(&format!("at {:.1} M/s", rate / 1e6), count as f64, latency);
    }
    pair.add_to(report);
    Ok(())
}

fn run(plan: &Plan, report: &mut Report) -> Result<()> {
    let costs = Costs::measure(plan)?;
    for (name, figure) in GROUP.rows.iter().zip([scaling, skew, runaways]) {
        if plan.wants(name) {
            figure(plan, costs, report)?;
        }
    }
    Ok(())
}
