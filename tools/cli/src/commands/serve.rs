//! `skelf serve`: the Linux server.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use anyhow::{Context as _, Result, ensure};
use clap::ValueEnum;
use skelf_config::{Config, MAX_WORKERS};

use super::launch::{self, DEFAULT_MEMORY_BYTES, Launch, TICK, plural};
use crate::context::Context;
use crate::signals::Stop;

#[derive(clap::Args)]
pub struct Serve {
    /// Worker threads [default: one for each core but one]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=i64::from(MAX_WORKERS)))]
    workers: Option<u16>,
    #[command(flatten)]
    launch: Launch,
    /// Serve on a DPDK port too, with these arguments for DPDK's EAL
    #[arg(long, value_name = "EAL ARGS", allow_hyphen_values = true)]
    dpdk: Option<String>,
    /// Where to keep tenants, extensions and snapshots
    #[arg(long, default_value = "files")]
    disk: DiskName,
    /// Let the system place the workers, as suits a machine that is shared
    #[arg(long)]
    no_pin: bool,
    /// For benchmarks: spread each tenant's clients over all workers
    #[arg(long)]
    no_locality: bool,
    /// For benchmarks: keep idle workers from taking others' requests
    #[arg(long)]
    no_stealing: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum DiskName {
    /// In $SKELF_HOME/data
    Files,
    /// Keep nothing across restarts
    None,
}

impl Serve {
    pub fn run(self, context: &Context) -> Result<()> {
        ensure!(
            self.dpdk.is_none() || cfg!(feature = "dpdk"),
            "this skelf was built without DPDK: install libdpdk-dev, and build with `--features dpdk`"
        );
        let home = context.home()?;
        let _only_server = home.claim_server()?;
        let mut config = self.launch.configure(Config::default(), &home)?;
        let workers = self.workers.or(config.workers).unwrap_or_else(skelf_server::default_workers);
        config.workers = Some(workers);
        config.memory_bytes.get_or_insert(DEFAULT_MEMORY_BYTES);
        let tcp = self.launch.tcp_ports(&config);
        launch::settle_ports(&mut config, workers, &tcp)?;
        let data_dir = match self.disk {
            DiskName::Files => Some(home.folder("data")?),
            DiskName::None => None,
        };

        let stop = Stop::install()?;
        let (pin, locality, stealing) = (!self.no_pin, !self.no_locality, !self.no_stealing);
        let options =
            skelf_server::Options { config, dpdk: self.dpdk, data_dir, pin, locality, stealing };
        let server = skelf_server::start(options)?;
        crate::terminal::print_line(format!("server key: {}", server.fingerprint()))?;
        let about = plural(workers, "worker");

        self.launch.announce(&home, server.address(), server.fingerprint(), &about)?;
        tell_systemd().context("cannot tell systemd that the server is ready")?;
        while !server.is_finished() {
            if launch::asked_to_stop(&stop) {
                server.stop();
            }
            std::thread::sleep(TICK);
        }
        Ok(server.wait()?)
    }
}

/// Completes the start of a unit with `Type=notify`.
fn tell_systemd() -> std::io::Result<()> {
    let Ok(name) = std::env::var("NOTIFY_SOCKET") else { return Ok(()) };
    let address = match name.strip_prefix('@') {
        Some(name) => SocketAddr::from_abstract_name(name)?,
        None => SocketAddr::from_pathname(name)?,
    };
    UnixDatagram::unbound()?.send_to_addr(b"READY=1", &address).map(drop)
}
