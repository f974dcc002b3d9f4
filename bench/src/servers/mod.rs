//! Starts the servers under test, each pinned to the server's core.

#[cfg(feature = "dpdk")]
pub mod echo;
pub mod engine;
mod peer;
mod skelf;

use std::ffi::OsStr;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use skelf_qemu::TiedChild;

pub use self::peer::Peer;
pub use self::skelf::Skelf;
#[cfg(feature = "dpdk")]
pub use self::skelf::{PATIENCE, add_tenant};

/// A command that runs `program` on `cores` alone, given as for `taskset`.
pub fn pinned(cores: impl ToString, program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("taskset");
    command.args(["-c", &cores.to_string()]).arg(program);
    command
}

/// This program again, in another role.
pub fn myself(cores: impl ToString, role: &str) -> Result<Command> {
    let mut command = pinned(cores, std::env::current_exe()?);
    command.env(crate::ROLE, role);
    Ok(command)
}

/// The CPU time of all of a process's threads.
pub fn cpu_time(process: &TiedChild) -> Result<Duration> {
    let mut total = Duration::ZERO;
    for thread in std::fs::read_dir(format!("/proc/{}/task", process.id()))? {
        let text = std::fs::read_to_string(thread?.path().join("schedstat"))?;
        total += Duration::from_nanos(text.split(' ').next().unwrap_or("").parse()?);
    }
    Ok(total)
}

/// The memory that a process has touched and still holds.
pub fn resident_bytes(process: &TiedChild) -> Result<u64> {
    let text = std::fs::read_to_string(format!("/proc/{}/smaps_rollup", process.id()))?;
    let kib = text.lines().find_map(|line| line.strip_prefix("Rss:")).context("no Rss line")?;
    Ok(kib.trim_end_matches("kB").trim().parse::<u64>()? * 1024)
}
