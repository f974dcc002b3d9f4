//! The booted appliance through DPDK's vhost-user driver, with a queue for each of two workers.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use skelf_client::{Admin, Config, Driver};
use skelf_control::{Identity, SecretKey};
use skelf_dpdk::DpdkLink;
use skelf_packet::Ports;
use skelf_qemu::{Machine, Network, Vm};

use super::Group;
use super::appliance::{MEMORY_MIB, RECORDS, how};
use crate::load::{Native, Ycsb, run_all};
use crate::measure::{IN_FLIGHT, Unmetered, compare_rates, interleave, throughput};
use crate::plan::{Plan, pin};
use crate::report::Target;
use crate::servers::{PATIENCE, Skelf, add_tenant, echo, myself};
use crate::workload::{Data, Verb};

pub const GROUP: Group = Group {
    rows: &["vhost_user_vs_user_networking"],
    full: true,
    // DPDK starts only once in a process, and other rows use this one's.
    run: |plan, report| {
        let cores = format!("{},{}", plan.server_core, plan.client_core);
        let mut child = myself(cores, "vhost")?;
        let output = child.args(std::env::args().skip(1)).stderr(Stdio::inherit()).output()?;
        ensure!(output.status.success(), "the load generator failed");
        report.add(echo::last_line(&output)?);
        Ok(())
    },
};

const QUEUES: u16 = 2;
const SERVER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 2), 7400);
const CLIENT: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 1), 5000);

/// Boots the appliance on the server's core, with its NIC plugged into this process.
fn boot(plan: &Plan, folder: &Path, operator: &SecretKey) -> Result<(Vm, DpdkLink)> {
    let (socket, config) = (folder.join("vhost"), folder.join("skelf.toml"));
    let (ip, key) = (*SERVER.ip(), operator.public());
    std::fs::write(&config, format!("address = \"{ip}/24\"\noperators = [\"{key}\"]\n"))?;
    let arguments = echo::eal(&format!("net_vhost0,iface={},queues={QUEUES}", socket.display()));
    let ports = Ports { management: SERVER.port(), workers: QUEUES.into() };
    let link = std::thread::spawn(move || DpdkLink::open(&arguments, CLIENT, ip, ports, PATIENCE));
    while !socket.exists() && !link.is_finished() {
        std::thread::sleep(Duration::from_millis(10));
    }
    let mut machine = Machine::new(std::env::current_exe()?.with_file_name("skelf.img"), folder);
    (machine.cpus, machine.memory_mib) = (1 + QUEUES, MEMORY_MIB);
    (machine.config, machine.network) =
        (Some(config), Network::VhostUser { socket, queues: QUEUES });
    pin(plan.server_core)?;
    let mut vm = machine.start()?;
    let mut console = vm.console.take().context("no console")?;
    std::thread::spawn(move || std::io::copy(&mut console, &mut std::io::sink()));
    plan.pin_to_client_core()?;
    Ok((vm, link.join().ok().context("DPDK panicked")??))
}

/// Measures the row, and prints it.
pub fn drive(plan: &Plan) -> Result<()> {
    let (data, folder) = (Data::new(RECORDS, QUEUES), tempfile::tempdir()?);
    let operator = SecretKey::from_bytes([1; 32]);
    let (vm, mut link) = boot(plan, folder.path(), &operator)?;
    let mut admin = Admin::over(&mut link, SERVER, Identity::Operator(operator), None, PATIENCE)?;
    let add = |tenant| add_tenant(&mut admin, &format!("bench-{tenant}"), &[]);
    let keys = (0..QUEUES).map(add).collect::<Result<Vec<_>>>()?;
    drop(admin);
    let config = Config { timeout: PATIENCE, connect_timeout: PATIENCE, ..Config::default() };
    let mut vhost = Native::new(Driver::new(SERVER, &config, link)?, &keys, Ycsb::new(data, false));
    run_all(&mut vhost, data.fill(Verb::Put))?;

    let arguments = format!("run --cpus {} --memory {MEMORY_MIB}M --disk none", 1 + QUEUES);
    let arguments: Vec<_> = arguments.split(' ').map(String::from).collect();
    let skelf = Skelf::start(plan, plan.server_core, &arguments)?;
    let mut user = skelf.port(&skelf.add_tenants(QUEUES, &[])?.keys, Ycsb::new(data, false))?;
    run_all(&mut user, data.fill(Verb::Put))?;

    let script = &mut data.ycsb(5);
    let [ours, theirs] = interleave(plan, |side| match side {
        0 => throughput(&Unmetered, &mut vhost, script, IN_FLIGHT, plan.round()),
        _ => throughput(&Unmetered, &mut user, script, IN_FLIGHT, plan.round()),
    })?;
    let sides = (("vhost-user, 2 queues", &ours[..]), ("user networking", &theirs[..]));
    let mut row = compare_rates(GROUP.rows[0], Target::None, sides.0, sides.1);
    row.note = format!("{}. {}", how(&vm), row.note);
    println!("{}", serde_json::to_string(&row)?);
    Ok(())
}
