//! Valkey and memcached, at their best settings for one core.

use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use skelf_qemu::{TiedChild, find_program, free_ports};

use super::{cpu_time, pinned, resident_bytes};
use crate::load::Protocol;
use crate::measure::Metered;
use crate::plan::Plan;

pub struct Peer {
    pub name: &'static str,
    pub address: SocketAddr,
    pub protocol: Protocol,
    /// None for a remote one.
    process: Option<TiedChild>,
}

impl Peer {
    pub fn valkey(plan: &Plan) -> Result<Self> {
        // Its default of 16 keys prefetched together is what a deep pipeline can raise.
        let flags = "--bind 127.0.0.1 --save --appendonly no --disable-thp no --loglevel warning \
                     --latency-tracking no --prefetch-batch-max-size 64 --port";
        Self::start(plan, "Valkey", plan.valkey, Protocol::Resp, "valkey-server", flags)
    }

    pub fn memcached(plan: &Plan) -> Result<Self> {
        let flags = Self::memcached_flags("127.0.0.1", plan.records);
        Self::start(plan, "memcached", plan.memcached, Protocol::Memcached, "memcached", &flags)
    }

    /// One thread, a table that need not grow, no pause between a connection's requests, and no
    /// background threads to share the core with. The port goes last.
    pub fn memcached_flags(ip: &str, records: u32) -> String {
        let power = records.ilog2().max(16) + 1;
        format!(
            "-l {ip} -U 0 -u root -t 1 -R 1000 -m {} -o hashpower={power},no_lru_crawler,no_lru_maintainer -p",
            records / 2048 + 64
        )
    }

    /// memcached with its default eviction, in `memory_mib`.
    pub fn cache(plan: &Plan, memory_mib: u64) -> Result<Self> {
        let flags = format!("-l 127.0.0.1 -U 0 -u root -t 1 -R 1000 -m {memory_mib} -p");
        Self::start(plan, "memcached", None, Protocol::Memcached, "memcached", &flags)
    }

    /// `flags` end with the one that takes the port.
    fn start(
        plan: &Plan,
        name: &'static str,
        remote: Option<SocketAddr>,
        protocol: Protocol,
        program: &str,
        flags: &str,
    ) -> Result<Self> {
        if let Some(address) = remote {
            return Ok(Self { name, address, protocol, process: None });
        }
        let path = find_program(program)
            .with_context(|| format!("{program} is not on PATH: `make bench` installs it"))?;
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, free_ports(1)?));
        let mut command = pinned(plan.server_core, path);
        command
            .args(flags.split_whitespace())
            .arg(address.port().to_string())
            .stdout(Stdio::null());
        let mut process = TiedChild::spawn(command)?;
        while TcpStream::connect(address).is_err() {
            ensure!(process.try_wait()?.is_none(), "{program} did not start");
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(Self { name, address, protocol, process: Some(process) })
    }

    pub fn resident_bytes(&self) -> Result<Option<u64>> {
        self.process.as_ref().map(resident_bytes).transpose()
    }
}

impl Metered for Peer {
    fn busy(&self) -> Result<Option<Duration>> {
        self.process.as_ref().map(cpu_time).transpose()
    }
}
