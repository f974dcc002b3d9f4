//! Figures 6 to 15 of the Splinter paper. `docs/figures.md` has the methods and the paper's numbers.

pub mod aggregation;
mod simulation;
mod sweep;
pub mod tao;
pub mod workers;
pub mod ycsb;
pub mod yields;

use anyhow::Result;
use skelf_client::TenantKey;

use crate::load::{Ycsb, run_all};
use crate::plan::Plan;
use crate::servers::Skelf;
use crate::workload::{Data, Verb};

const TENANTS: u16 = 1024;
/// The paper's server had this many workers.
const PAPER_WORKERS: usize = 8;

const BASIC: &str = "extensions/basic";
const FIGURES: &str = "bench/extensions/figures.rs";

/// A server with `tenants` empty tenants, who each have `extensions`.
fn serve(plan: &Plan, tenants: u16, extensions: &[&str]) -> Result<(Skelf, Vec<TenantKey>)> {
    // The longest lists take as much memory as the records do.
    let skelf = Skelf::serve(plan, 2 * plan.records)?;
    let tenants = skelf.add_tenants(tenants, &[])?;
    extensions.iter().try_for_each(|path| skelf.push(&tenants.names, path))?;
    Ok((skelf, tenants.keys))
}

/// The same, holding the records of `data`.
fn serve_records(plan: &Plan, data: Data, extensions: &[&str]) -> Result<(Skelf, Vec<TenantKey>)> {
    let (skelf, keys) = serve(plan, data.tenants, extensions)?;
    run_all(&mut skelf.port(&keys, Ycsb::new(data, false))?, data.fill(Verb::Put))?;
    Ok((skelf, keys))
}
