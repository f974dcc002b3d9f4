//! `skelf-bench`: measures Skelf against peers and ceilings. `docs/performance.md` has the method.

mod load;
mod measure;
mod plan;
mod plot;
mod report;
mod rows;
mod servers;
mod workload;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;

use crate::plan::Plan;
use crate::report::Report;

/// Makes this program act as one of the processes that it starts.
const ROLE: &str = "SKELF_BENCH_ROLE";

fn main() -> ExitCode {
    let result = match std::env::var(ROLE).as_deref() {
        Ok("skelf") => return skelf::main(),
        #[cfg(feature = "dpdk")]
        Ok("echo-server") => servers::echo::serve(),
        #[cfg(feature = "dpdk")]
        Ok("echo-client") => servers::echo::drive(),
        #[cfg(feature = "dpdk")]
        Ok("vhost") => rows::vhost::drive(&Plan::parse()),
        _ => run(&Plan::parse()),
    };
    result.map_or_else(
        |error| {
            eprintln!("skelf-bench: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run(plan: &Plan) -> Result<()> {
    let known = || rows::GROUPS.iter().flat_map(|group| group.rows.iter().copied());
    for name in &plan.names {
        let rows = known().collect::<Vec<_>>().join("\n  ");
        ensure!(known().any(|row| row == name), "no row is named {name}. The rows are:\n  {rows}");
    }
    plan.pin_to_client_core()?;
    let (mut report, mut failed) = (Report::new(plan), 0);
    let by_default = |full: bool| !plan.names.is_empty() || plan.full || !full;
    for group in
        rows::GROUPS.iter().filter(|group| by_default(group.full) && plan.wants_any(group.rows))
    {
        eprintln!("== {}", group.rows.join(", "));
        if let Err(error) = (group.run)(plan, &mut report) {
            eprintln!("skelf-bench: {}: {error:#}", group.rows[0]);
            failed += 1;
        }
    }
    print!("{}", report.table());
    if let Some(folder) = &plan.out {
        report.save(folder)?;
    }
    ensure!(failed == 0, "{failed} groups of rows could not be measured");
    Ok(())
}
