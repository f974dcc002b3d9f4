//! Figures 6 and 8: YCSB-B, native and through an extension, against load and against tenants.

use anyhow::Result;
use skelf_client::TenantKey;

use super::sweep::{PEAK_LABEL, Sweep, add_papers_peak};
use super::{BASIC, TENANTS, serve_records};
use crate::load::Ycsb;
use crate::plan::Plan;
use crate::plot::Figure;
use crate::report::Report;
use crate::rows::Group;
use crate::servers::Skelf;
use crate::workload::Data;

pub const LATENCY: Group = Group { rows: &["figure_6"], full: true, run: latency };
pub const DENSITY: Group = Group { rows: &["figure_8"], full: true, run: density };

pub(super) const SIDES: [&str; 2] = ["native", "extension"];

pub(super) fn sweep<'a>(
    plan: &'a Plan,
    skelf: &Skelf,
    keys: &[TenantKey],
    data: Data,
) -> Result<Sweep<'a, Ycsb, 2>> {
    let port = skelf.port(keys, Ycsb::new(data, false))?;
    Ok(Sweep { plan, port, script: data.ycsb(5), choose: |ycsb, side| ycsb.extensions = side == 1 })
}

fn latency(plan: &Plan, report: &mut Report) -> Result<()> {
    let data = Data::new(plan.records, TENANTS);
    let (skelf, keys) = serve_records(plan, data, &[BASIC])?;
    sweep(plan, &skelf, &keys, data)?
        .against_load(SIDES, "figure_6", "Figure 6: YCSB-B against load")?
        .add_to(report);
    Ok(())
}

fn density(plan: &Plan, report: &mut Report) -> Result<()> {
    let mut figure =
        Figure::new("figure_8", "Figure 8: tenant density", "tenants", PEAK_LABEL).log_x();
    for tenants in [8, 64, 256, TENANTS] {
        let data = Data::new(plan.records, tenants);
        let (skelf, keys) = serve_records(plan, data, &[BASIC])?;
        sweep(plan, &skelf, &keys, data)?.add_peaks(&skelf, SIDES, &mut figure, tenants.into())?;
    }
    add_papers_peak(&mut figure, SIDES[1], 8.0, 4.0);
    add_papers_peak(&mut figure, SIDES[1], 1024.0, 3.3);
    report.add_figure(figure);
    Ok(())
}
