//! The appliance beside memcached in a Linux guest, with the same QEMU, core and NIC.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use skelf_control::Setting;
use skelf_qemu::{Accel, Machine, Network, Vm, free_ports};

use super::Group;
use super::peers::{PIPELINED, best_port};
use crate::load::{Protocol, Streams, Ycsb, run_all};
use crate::measure::{IN_FLIGHT, Unmetered, compare_rates, interleave, throughput};
use crate::plan::{Plan, pin};
use crate::report::{Report, Target};
use crate::servers::{Peer, Skelf};
use crate::workload::{Data, Verb};

pub const GROUP: Group = Group {
    rows: &["appliance_vs_linux_guest", "appliance_memcached_vs_linux_guest"],
    full: false,
    run,
};

pub const RECORDS: u32 = 50_000;
pub const MEMORY_MIB: u64 = 512;
const BOOT_PATIENCE: Duration = Duration::from_secs(240);

/// What a row's note must say of a guest.
pub fn how(guest: &Vm) -> &'static str {
    if guest.accel == Accel::Kvm { "Under KVM" } else { "Emulated" }
}

fn answers(address: SocketAddr) -> std::io::Result<bool> {
    // QEMU accepts a connection whether or not the guest will.
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(Duration::from_secs(1)))?;
    stream.write_all(b"version\r\n")?;
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line)?;
    Ok(line.starts_with("VERSION"))
}

/// Boots what `tools/guest.sh` made, on the server's core.
fn linux_guest(plan: &Plan, folder: &Path) -> Result<(Vm, SocketAddr)> {
    let files = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("target/tools/guest");
    let [kernel, initrd] = ["vmlinuz", "initrd"].map(|name| files.join(name).display().to_string());
    ensure!(
        Path::new(&initrd).exists(),
        "there is no Linux guest in {}: run tools/guest.sh",
        files.display()
    );
    let (port, blank_disk) = (free_ports(1)?, folder.join("blank"));
    std::fs::write(&blank_disk, [0; 4096])?;
    let mut machine = Machine::new(blank_disk, folder);
    (machine.cpus, machine.memory_mib) = (1, MEMORY_MIB);
    machine.network = Network::User { bind: Ipv4Addr::LOCALHOST, udp: vec![], tcp: vec![port] };
    let line = format!(
        "quiet panic=-1 mitigations=off -- {} {port}",
        Peer::memcached_flags("10.0.2.15", RECORDS)
    );
    machine.extra_args =
        ["-kernel", &kernel, "-initrd", &initrd, "-append", &line].map(String::from).into();
    pin(plan.server_core)?;
    let vm = machine.start();
    plan.pin_to_client_core()?;

    let (mut vm, address, start) = (vm?, (Ipv4Addr::LOCALHOST, port).into(), Instant::now());
    let mut console = vm.console.take().context("no console")?;
    std::thread::spawn(move || std::io::copy(&mut console, &mut std::io::sink()));
    while !answers(address).unwrap_or(false) {
        ensure!(
            vm.process.try_wait()?.is_none() && start.elapsed() < BOOT_PATIENCE,
            "the Linux guest did not start"
        );
        std::thread::sleep(Duration::from_millis(500));
    }
    Ok((vm, address))
}

fn run(plan: &Plan, report: &mut Report) -> Result<()> {
    let (data, folder) = (Data::new(RECORDS, 1), tempfile::tempdir()?);
    let (guest, guest_address) = linux_guest(plan, folder.path())?;
    run_all(
        &mut Streams::connect(guest_address, Protocol::Memcached, PIPELINED[1], data)?,
        data.fill(Verb::Put),
    )?;

    let port = free_ports(1)?;
    let arguments = format!("run --cpus 1 --memory {MEMORY_MIB}M --disk none --forward {port}");
    let skelf = Skelf::start(
        plan,
        plan.server_core,
        &arguments.split(' ').map(String::from).collect::<Vec<_>>(),
    )?;
    let tenant = skelf.add_tenants(1, &[Setting::MemcachedPort(Some(port))])?;
    let mut native = skelf.port(&tenant.keys, Ycsb::new(data, false))?;
    run_all(&mut native, data.fill(Verb::Put))?;

    let script = &mut data.ycsb(5);
    let mut tuned = |address| {
        best_port(
            (address, Protocol::Memcached),
            &PIPELINED,
            data,
            script,
            IN_FLIGHT,
            plan.round() / 2,
        )
    };
    let mut streams = [tuned((Ipv4Addr::LOCALHOST, port).into())?, tuned(guest_address)?];
    let [ours, our_port, theirs] = interleave(plan, |side| match side {
        0 => throughput(&Unmetered, &mut native, script, IN_FLIGHT, plan.round()),
        _ => throughput(&Unmetered, &mut streams[side - 1], script, IN_FLIGHT, plan.round()),
    })?;

    for (name, target, rounds) in [(GROUP.rows[0], 10.0, ours), (GROUP.rows[1], 3.0, our_port)] {
        if plan.wants(name) {
            let mut row = compare_rates(
                name,
                Target::AtLeast(target),
                ("Appliance", &rounds),
                ("memcached on Linux", &theirs),
            );
            row.note = format!("{}. {}", how(&guest), row.note);
            report.add(row);
        }
    }
    Ok(())
}
