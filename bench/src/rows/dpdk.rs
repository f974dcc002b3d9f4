//! The paper's load over DPDK, one request a packet, on a memif link.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use anyhow::Result;
use skelf_client::{Config, Driver};
use skelf_dpdk::DpdkLink;
use skelf_packet::Ports;

use super::Group;
use crate::load::{Native, Ycsb, run_all};
use crate::measure::{IN_FLIGHT, Throughput, compare, interleave, throughput};
use crate::plan::Plan;
use crate::report::{Report, Target};
use crate::servers::{Skelf, echo};
use crate::workload::{Data, Script, Verb};

pub const GROUP: Group = Group {
    rows: &["dpdk_vs_echo", "extension_vs_native", "many_vs_few_tenants", "aggregate_vs_client"],
    full: false,
    run,
};

const SERVER: Ipv4Addr = Ipv4Addr::new(10, 9, 0, 1);
const CLIENT: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(10, 9, 0, 2), 5000);

/// A server on one end of a link, and this process on the other. A process can have only one.
pub struct Rig {
    pub skelf: Skelf,
    pub port: Native<DpdkLink, Ycsb>,
    _folder: tempfile::TempDir,
}

/// Tenants on a [`Rig`], with their records loaded.
pub struct Population {
    pub data: Data,
    pub names: Vec<String>,
    connections: Vec<skelf_client::ConnectionId>,
}

impl Rig {
    /// Starts a server with room for twice `records`.
    pub fn start(plan: &Plan, records: u32) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let (socket, config) = (folder.path().join("memif"), folder.path().join("skelf.toml"));
        std::fs::write(&config, format!("address = \"{SERVER}/24\"\n"))?;
        let mut arguments = Skelf::serve_arguments(records);
        arguments.extend(["--config".into(), config.display().to_string()]);
        arguments.push(format!("--dpdk={}", echo::memif("server", &socket)));
        let skelf = Skelf::start(plan, plan.server_core, &arguments)?;
        let ports = Ports { management: skelf.address.port(), workers: 1 };
        let link = DpdkLink::open(
            &echo::memif("client", &socket),
            CLIENT,
            SERVER,
            ports,
            Duration::from_secs(60),
        )?;
        plan.pin_to_client_core()?;
        let config = Config { batch: 1, ..skelf.client_config()? };
        let driver = Driver::new(SocketAddrV4::new(SERVER, ports.management), &config, link)?;
        let port = Native::new(driver, &[], Ycsb::new(Data::new(records, 1), false));
        Ok(Self { skelf, port, _folder: folder })
    }

    /// Adds tenants that have the `basic` extension, loads them, and aims the port at them.
    pub fn populate(&mut self, data: Data) -> Result<Population> {
        let tenants = self.skelf.add_tenants(data.tenants, &[])?;
        self.skelf.push(&tenants.names, "extensions/basic")?;
        let connections =
            tenants.keys.iter().map(|key| self.port.driver.endpoint.connect(key)).collect();
        let population = Population { data, names: tenants.names, connections };
        self.aim(&population, false);
        run_all(&mut self.port, data.fill(Verb::Put))?;
        Ok(population)
    }

    pub fn aim(&mut self, population: &Population, extensions: bool) {
        self.port.connections.clone_from(&population.connections);
        self.port.dialect = Ycsb::new(population.data, extensions);
    }

    pub fn round(
        &mut self,
        plan: &Plan,
        population: &Population,
        script: &mut Script,
        extensions: bool,
    ) -> Result<Throughput> {
        self.aim(population, extensions);
        throughput(&self.skelf, &mut self.port, script, IN_FLIGHT, plan.round())
    }
}

fn run(plan: &Plan, report: &mut Report) -> Result<()> {
    let mut rig = Rig::start(plan, 2 * plan.records)?;
    let many = &rig.populate(Data::new(plan.records, 1024))?;
    let script = &mut many.data.ycsb(5);
    if plan.wants("dpdk_vs_echo") {
        let [ours, echo] = interleave(plan, |side| {
            if side == 0 { rig.round(plan, many, script, true) } else { echo::round(plan) }
        })?;
        report.add(compare(
            "dpdk_vs_echo",
            Target::AtLeast(0.5),
            ("Extension", &ours),
            ("echo", &echo),
        ));
    }
    if plan.wants("extension_vs_native") {
        let [ours, native] = interleave(plan, |side| rig.round(plan, many, script, side == 0))?;
        report.add(compare(
            "extension_vs_native",
            Target::AtLeast(0.92),
            ("Extension", &ours),
            ("native", &native),
        ));
    }
    if plan.wants("many_vs_few_tenants") {
        let few = &rig.populate(Data::new(plan.records, 8))?;
        let mut sides = [(many, script.clone()), (few, few.data.ycsb(5))];
        let [many, few] =
            interleave(plan, |side| rig.round(plan, sides[side].0, &mut sides[side].1, true))?;
        report.add(compare(
            "many_vs_few_tenants",
            Target::AtLeast(0.9),
            ("1,024 tenants", &many),
            ("8 tenants", &few),
        ));
    }
    if plan.wants("aggregate_vs_client") {
        rig.skelf.push(&many.names, "extensions/aggregate")?;
        rig.aim(many, false);
        run_all(&mut rig.port, many.data.fill(Verb::PutList))?;
        let script = &mut many.data.aggregates();
        let [ours, client] = interleave(plan, |side| rig.round(plan, many, script, side == 0))?;
        report.add(compare(
            "aggregate_vs_client",
            Target::AtLeast(1.6),
            ("Extension", &ours),
            ("get and multiget", &client),
        ));
    }
    Ok(())
}
