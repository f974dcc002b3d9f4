//! The rows, in groups that share their servers and data.

mod appliance;
mod cache;
#[cfg(feature = "dpdk")]
mod dpdk;
mod figures;
mod isolation;
mod local;
mod peers;
mod placement;
mod saving;
mod scaling;
#[cfg(feature = "dpdk")]
pub mod vhost;

use anyhow::Result;

use crate::plan::Plan;
use crate::report::Report;

pub struct Group {
    /// The rows and figures that it makes.
    pub rows: &'static [&'static str],
    /// Whether it runs only with `--full`, or by name.
    pub full: bool,
    pub run: fn(&Plan, &mut Report) -> Result<()>,
}

pub const GROUPS: &[Group] = &[
    peers::GROUP,
    peers::MILLION,
    #[cfg(feature = "dpdk")]
    dpdk::GROUP,
    appliance::GROUP,
    #[cfg(feature = "dpdk")]
    vhost::GROUP,
    scaling::CORES,
    scaling::TENANTS,
    // Before the next, after which a virtual machine stalls while it hands gigabytes back to its host.
    scaling::GROWTH,
    scaling::RECORDS,
    isolation::GROUP,
    local::GROUP,
    cache::GROUP,
    saving::SNAPSHOT,
    saving::RESTORE,
    placement::GROUP,
    figures::ycsb::LATENCY,
    figures::ycsb::DENSITY,
    figures::yields::GROUP,
    figures::aggregation::GROUP,
    figures::tao::GROUP,
    figures::workers::GROUP,
];
