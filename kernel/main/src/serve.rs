//! Puts the store together from the machine's parts, and runs it.

use alloc::string::{String, ToString};
use alloc::{boxed::Box, format, sync::Arc, vec::Vec};
use core::convert::Infallible;
use core::fmt;

use skelf_config::Config;
use skelf_handover::CONFIG_BYTES_MAX;
use skelf_host::{Host, Setup};
use skelf_packet::Ports;

use crate::devices::{disk, nic, pci};
use crate::machine::{acpi::Acpi, clock, cores, entropy, fw_cfg, hermit};
use crate::{console, crash, memory};

const FW_CFG_NAME: &str = "opt/skelf/config";
/// Reading a port is slow, and in a virtual machine it leaves the guest.
const BUTTON_POLL_NS: u64 = 50_000_000;

/// Returns only with the reason why it cannot serve.
pub fn run(acpi: Acpi) -> Result<Infallible, String> {
    let config = configuration()?;
    let seed = entropy::seed()?;
    let workers = (cores::count() - 1).max(1);
    if usize::from(config.port) + workers > u16::MAX.into() {
        return Err(format!("port {} leaves no room for {workers} data ports", config.port));
    }

    let devices = pci::scan();
    let ports = Ports { management: config.port, workers };
    let wake_ups: Vec<_> = (1..=workers).map(|role| cores::wake_message(core_of(role))).collect();
    let nic = nic::open(&devices, config.nic, ports, &wake_ups)?;
    let disk = disk::open(&devices)?.map(|disk| Box::new(disk) as _);

    let (pool, memory_bytes) = memory::divide(workers)?;
    let (code, machine) = (&memory::code::Pages, Arc::new(Appliance));
    let setup = Setup { config, workers, pool, memory_bytes, seed, code, disk, machine };
    let host = Host::new(setup).map_err(|error| error.to_string())?;
    say!("server key: {}", host.fingerprint());
    let (control, mut workers) = host.on_nic(nic).map_err(|error| error.to_string())?;

    let own_worker = if cores::count() == 1 { workers.pop() } else { None };
    cores::start_others();
    for (index, worker) in workers.into_iter().enumerate() {
        cores::assign(1 + index, move || worker.run());
    }
    let mut asked_ns = 0;
    control.run(own_worker, &mut || {
        let due = clock::now_ns() - asked_ns >= BUTTON_POLL_NS;
        asked_ns = if due { clock::now_ns() } else { asked_ns };
        due && acpi.power_button_pressed()
    });
    crash::power_off()
}

fn configuration() -> Result<Config, String> {
    let passed = fw_cfg::read(FW_CFG_NAME, CONFIG_BYTES_MAX + 1).unwrap_or_default();
    if passed.len() > CONFIG_BYTES_MAX {
        return Err(format!("fw_cfg's {FW_CFG_NAME} is over {} KiB", CONFIG_BYTES_MAX >> 10));
    }
    let files = [("skelf.toml", hermit::image_config()), ("fw_cfg", &passed)];
    let config = Config::layered(&files).map_err(|error| error.to_string())?;
    if config.operators.is_empty() {
        return Err("no operator key is configured; add one to the image with `skelf image`".into());
    }
    Ok(config)
}

/// The core of the host's role: 0 is management, and `1 + i` is worker `i`.
fn core_of(role: usize) -> usize {
    role.min(cores::count() - 1)
}

struct Appliance;

impl skelf_host::Machine for Appliance {
    fn now_ns(&self) -> u64 {
        clock::now_ns()
    }

    fn unix_ms(&self) -> u64 {
        (clock::boot_unix_ns() + clock::now_ns()) / 1_000_000
    }

    fn wake(&self, role: usize) {
        cores::wake(core_of(role));
    }

    fn sleep(&self, _role: usize, deadline_ns: u64) {
        cores::sleep_until(deadline_ns);
    }

    fn shares_core(&self) -> bool {
        cores::count() == 1
    }

    fn say(&self, line: fmt::Arguments<'_>) {
        console::line(line);
    }
}
