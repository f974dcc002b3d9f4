//! The command line: what to measure, and how long.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};

/// Measures Skelf as ratios to peers and ceilings, with the sides interleaved in one run.
#[derive(clap::Parser, Clone)]
#[command(name = "skelf-bench")]
pub struct Plan {
    /// The rows to run; by default all the quick ones
    pub names: Vec<String>,
    /// Also run the figures, sweeps and the ten-times rows
    #[arg(long)]
    pub full: bool,
    /// Write latest.json, a table and SVG plots here. Rows that were not run keep their entries
    #[arg(long, value_name = "FOLDER")]
    pub out: Option<PathBuf>,
    /// Records in all
    #[arg(long, default_value_t = 4_000_000, value_parser = clap::value_parser!(u32).range(8192..=400_000_000))]
    pub records: u32,
    /// Rounds of each side
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u32).range(1..))]
    pub rounds: u32,
    /// The length of one round
    #[arg(long, default_value_t = 380, value_name = "MS")]
    pub round_ms: u64,
    /// The core for servers
    #[arg(long, default_value_t = 0)]
    pub server_core: usize,
    /// The core for the load generator
    #[arg(long, default_value_t = 1)]
    pub client_core: usize,
    /// Aim at the running server that this SKELF_HOME operates. Tenants named bench-* come and go
    #[arg(long, value_name = "SKELF_HOME")]
    pub remote: Option<PathBuf>,
    /// Use this Valkey, which is written to, and start none
    #[arg(long, value_name = "IP:PORT")]
    pub valkey: Option<SocketAddr>,
    /// Use this memcached, which is written to, and start none
    #[arg(long, value_name = "IP:PORT")]
    pub memcached: Option<SocketAddr>,
}

impl Plan {
    pub fn wants(&self, row: &str) -> bool {
        self.names.is_empty() || self.names.iter().any(|name| name == row)
    }

    pub fn wants_any(&self, rows: &[&str]) -> bool {
        rows.iter().any(|row| self.wants(row))
    }

    pub fn round(&self) -> Duration {
        Duration::from_millis(self.round_ms)
    }

    /// `factor` times as many rounds, each `shorter` times shorter. Sides that alternate quickly see
    /// the same drift of the machine.
    pub fn finer(&self, factor: u32, shorter: u64) -> Self {
        Self {
            rounds: self.rounds * factor,
            round_ms: self.round_ms.div_ceil(shorter),
            ..self.clone()
        }
    }

    pub fn pin_to_client_core(&self) -> Result<()> {
        pin(self.client_core)
    }
}

/// Pins this thread.
pub fn pin(core: usize) -> Result<()> {
    let pinned = core_affinity::set_for_current(core_affinity::CoreId { id: core });
    ensure!(pinned, "cannot run on core {core}: choose with --server-core and --client-core");
    Ok(())
}
