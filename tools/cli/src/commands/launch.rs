//! What `run` and `serve` share: flags, configuration, first-use set-up and shutting down.

use std::io::Write;
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener, UdpSocket};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use skelf_config::Config;
use skelf_control::{Fingerprint, Request, Setting};

use crate::context::{self, Context, DEFAULT_TENANT};
use crate::home::{Home, LOCAL, Profile, profile_file};
use crate::remote::Remote;
use crate::signals::Stop;
use crate::terminal::print_line;

pub const DEFAULT_MEMORY_BYTES: u64 = 1 << 30;
/// How often a foreground command looks for a signal or the server's end.
pub const TICK: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Launch {
    /// Memory [default: 1G]
    #[arg(long, value_parser = context::bytes, value_name = "SIZE")]
    memory: Option<u64>,
    /// The address to listen on [default: 127.0.0.1]
    #[arg(long, value_name = "ADDR")]
    bind: Option<Ipv4Addr>,
    /// The management port; data ports follow it, and 0 picks free ones [default: 7400]
    #[arg(long, value_name = "P")]
    port: Option<u16>,
    /// Serve the tenant `default` to memcached clients on this port
    #[arg(long, value_name = "P", value_parser = clap::value_parser!(u16).range(1..))]
    memcached_port: Option<u16>,
    /// Serve Prometheus metrics and readiness over HTTP on this port
    #[arg(long, value_name = "P", value_parser = clap::value_parser!(u16).range(1..))]
    metrics_port: Option<u16>,
    /// A skelf.toml. Flags override it, and your own keys are added to it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Launch {
    /// `base`, then the file, then the flags and this home's keys. A port of 0 is left as it is.
    pub fn configure(&self, base: Config, home: &Home) -> Result<Config> {
        let mut config = overlay_file(base, self.config.as_deref())?;
        config.memory_bytes = self.memory.or(config.memory_bytes);
        config.bind = self.bind.unwrap_or(config.bind);
        config.port = self.port.unwrap_or(config.port);
        config.metrics_port = self.metrics_port.or(config.metrics_port);
        add_own_keys(&mut config, home)?;
        Ok(config)
    }

    /// The TCP ports that the flags and `config` ask for.
    pub fn tcp_ports(&self, config: &Config) -> Vec<u16> {
        [self.memcached_port, config.memcached_port, config.metrics_port]
            .into_iter()
            .flatten()
            .collect()
    }

    /// Records the new server as the profile in use, gives it a tenant, and says `ready`.
    pub fn announce(
        &self,
        home: &Home,
        address: SocketAddrV4,
        server_key: Fingerprint,
        about: &str,
    ) -> Result<()> {
        let ip = if address.ip().is_unspecified() { Ipv4Addr::LOCALHOST } else { *address.ip() };
        let profile = Profile::Operator { address: format!("{ip}:{}", address.port()), server_key };
        home.save(&profile_file(LOCAL)?, &profile)?;
        let previous = home.current_profile()?;
        if previous != LOCAL {
            home.use_profile(LOCAL)?;
            eprintln!("commands now go to this server; `skelf profile use {previous}` goes back");
        }
        // An emulated machine on a busy host can be silent for a long while.
        let mut remote = Remote::of_profile(home, LOCAL, Duration::from_secs(60))?;
        if remote.tenants()?.is_empty() {
            remote.request(Request::AddTenant { name: DEFAULT_TENANT.into(), settings: vec![] })?;
        }
        if let Some(port) = self.memcached_port {
            remote.set_tenant(DEFAULT_TENANT, vec![Setting::MemcachedPort(Some(port))])?;
        }
        Ok(print_line(format!("ready on {address}, {about}"))?)
    }
}

/// Picks free ports if asked to, and checks that the host's ports can be had.
pub fn settle_ports(config: &mut Config, workers: u16, tcp: &[u16]) -> Result<()> {
    if config.port == 0 {
        config.port = skelf_qemu::free_ports(workers + 1)?;
    }
    let bind = config.bind;
    UdpSocket::bind((bind, 0))
        .with_context(|| format!("{bind} is not an address of this machine"))?;
    skelf_qemu::check_ports(bind, config.port, workers + 1).context("choose another --port")?;
    for &port in tcp {
        TcpListener::bind((bind, port)).with_context(|| format!("cannot use TCP port {port}"))?;
    }
    Ok(())
}

pub fn overlay_file(base: Config, path: Option<&Path>) -> Result<Config> {
    let Some(path) = path else { return Ok(base) };
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(base.overlay(&path.display().to_string(), &bytes)?)
}

pub fn add_own_keys(config: &mut Config, home: &Home) -> Result<()> {
    let (operator, builder) = (home.operator_key()?.public(), home.builder_key()?);
    if !config.operators.contains(&operator) {
        config.operators.push(operator);
    }
    if !config.builders.contains(&builder) {
        config.builders.push(builder);
    }
    Ok(())
}

/// Whether Ctrl-C or SIGTERM has just asked for a shutdown.
pub fn asked_to_stop(stop: &Stop) -> bool {
    let asked = stop.requested();
    if asked {
        // The terminal may have gone, and that must not stop the save.
        let _ =
            writeln!(std::io::stderr(), "saving and shutting down; a second Ctrl-C stops at once");
    }
    asked
}

/// `skelf shutdown`. For the home's own server, it also waits until another could start.
pub fn shutdown(context: &Context) -> Result<()> {
    let mut remote = context.remote()?;
    remote.request(Request::Shutdown)?;
    if let Some(home) = remote.local_home().cloned() {
        drop(remote);
        let deadline = Instant::now() + context.timeout;
        while home.has_server() && Instant::now() < deadline {
            std::thread::sleep(TICK);
        }
    }
    Ok(())
}

pub fn plural(count: u16, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
