//! Skelf beside Valkey and memcached, over the kernel's sockets, with one tenant.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result};
use skelf_control::Setting;

use super::Group;
use crate::load::{Native, Protocol, Shape, Streams, Ycsb, closed_loop, open_loop, run_all};
use crate::measure::{
    IN_FLIGHT, Throughput, Unmetered, compare, faster, interleave, median, median_rate, throughput,
};
use crate::plan::Plan;
use crate::report::{Report, Row, Target};
use crate::servers::{Peer, Skelf};
use crate::workload::{Data, Script, Verb};

pub const GROUP: Group = Group {
    rows: &[
        "get_vs_best_peer",
        "aggregate_vs_lua",
        "memcached_port_vs_best_peer",
        "memcached_port_unpipelined",
        "p99_vs_best_peer",
        "bytes_vs_best_peer",
    ],
    full: false,
    run: |plan, report| {
        let mut field = Field::new(plan, plan.records, true)?;
        field.bytes(report);
        field.gets("get_vs_best_peer", 4.0, report)?;
        field.memcached_port("memcached_port_vs_best_peer", 1.5, IN_FLIGHT, &PIPELINED, report)?;
        field.memcached_port(
            "memcached_port_unpipelined",
            1.0,
            UNPIPELINED.connections,
            &[UNPIPELINED],
            report,
        )?;
        field.tail(report)?;
        field.aggregates("aggregate_vs_lua", 20.0, report)
    },
};

pub const MILLION: Group = Group {
    rows: &["get_vs_best_peer_1m", "aggregate_vs_lua_1m"],
    full: false,
    run: |plan, report| {
        let mut field = Field::new(plan, plan.records.min(1_000_000), false)?;
        field.gets("get_vs_best_peer_1m", 2.0, report)?;
        field.aggregates("aggregate_vs_lua_1m", 10.0, report)
    },
};

/// Each TCP server is measured in whichever of these suits it best.
pub const PIPELINED: [Shape; 6] = [
    Shape { connections: 1, merge_gets: true },
    Shape { connections: 2, merge_gets: true },
    Shape { connections: 4, merge_gets: true },
    Shape { connections: 1, merge_gets: false },
    Shape { connections: 2, merge_gets: false },
    Shape { connections: 4, merge_gets: false },
];
const UNPIPELINED: Shape = Shape { connections: 32, merge_gets: false };

/// Connects in the fastest of `shapes`, found by trying each briefly.
pub fn best_port(
    (address, protocol): (SocketAddr, Protocol),
    shapes: &[Shape],
    data: Data,
    script: &mut Script,
    in_flight: usize,
    trial: Duration,
) -> Result<Streams> {
    let mut ports = Vec::new();
    for &shape in shapes.iter().filter(|shape| protocol == Protocol::Memcached || !shape.merge_gets)
    {
        let mut port = Streams::connect(address, protocol, shape, data)?;
        let run = closed_loop(&mut port, script, in_flight, trial)?;
        ports.push((run.ops as f64 / run.elapsed.as_secs_f64(), port));
    }
    Ok(ports.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).context("no shape")?.1)
}

/// The three servers, with the same records in each.
struct Field<'a> {
    plan: &'a Plan,
    data: Data,
    script: Script,
    skelf: Skelf,
    native: Native<skelf_sockets::Socket, Ycsb>,
    memcached_port: SocketAddr,
    peers: [Peer; 2],
    /// What each server's memory grew by for each record, Skelf's first.
    bytes: [Option<f64>; 3],
}

impl<'a> Field<'a> {
    fn new(plan: &'a Plan, records: u32, with_port: bool) -> Result<Self> {
        let (data, skelf) = (Data::new(records, 1), Skelf::serve(plan, records)?);
        let peers = [Peer::valkey(plan)?, Peer::memcached(plan)?];
        let port = if with_port { skelf_qemu::free_ports(1)? } else { 0 };
        let tenant = skelf.add_tenants(1, &[Setting::MemcachedPort(Some(port))])?;
        skelf.push(&tenant.names, "extensions/aggregate")?;
        let mut native = skelf.port(&tenant.keys, Ycsb::new(data, false))?;
        let resident = || {
            Ok::<_, anyhow::Error>([
                skelf.resident_bytes()?,
                peers[0].resident_bytes()?,
                peers[1].resident_bytes()?,
            ])
        };
        let before = resident()?;
        run_all(&mut native, data.fill(Verb::Put))?;
        for peer in &peers {
            run_all(
                &mut Streams::connect(peer.address, peer.protocol, PIPELINED[1], data)?,
                data.fill(Verb::Put),
            )?;
        }
        let after = resident()?;
        let bytes =
            std::array::from_fn(|i| Some((after[i]? - before[i]?) as f64 / f64::from(records)));
        let ip: Ipv4Addr = *skelf.address.ip();
        Ok(Self {
            plan,
            data,
            script: data.ycsb(5),
            skelf,
            native,
            memcached_port: (ip, port).into(),
            peers,
            bytes,
        })
    }

    fn tuned(
        &mut self,
        server: (SocketAddr, Protocol),
        shapes: &[Shape],
        in_flight: usize,
    ) -> Result<Streams> {
        best_port(server, shapes, self.data, &mut self.script, in_flight, self.plan.round() / 2)
    }

    fn peer_ports(&mut self, shapes: &[Shape], in_flight: usize) -> Result<[Streams; 2]> {
        let [valkey, memcached] = self.peers.each_ref().map(|peer| (peer.address, peer.protocol));
        Ok([self.tuned(valkey, shapes, in_flight)?, self.tuned(memcached, shapes, in_flight)?])
    }

    /// Interleaves the two peers with Skelf, which is reached natively or through `stream`.
    fn race(
        &mut self,
        mut stream: Option<Streams>,
        ports: &mut [Streams; 2],
        in_flight: usize,
    ) -> Result<[Vec<Throughput>; 3]> {
        let Self { plan, script, skelf, native, peers, .. } = self;
        interleave(plan, |side| match (side, &mut stream) {
            (0, None) => throughput(skelf, native, script, in_flight, plan.round()),
            (0, Some(port)) => throughput(skelf, port, script, in_flight, plan.round()),
            _ => {
                throughput(&peers[side - 1], &mut ports[side - 1], script, in_flight, plan.round())
            }
        })
    }

    fn bytes(&self, report: &mut Report) {
        if let [Some(ours), Some(valkey), Some(memcached)] = self.bytes
            && self.plan.wants("bytes_vs_best_peer")
        {
            let note = format!(
                "Skelf {ours:.1} B; Valkey {valkey:.1} B; memcached {memcached:.1} B. One load"
            );
            report.add(Row::new(
                "bytes_vs_best_peer",
                Target::AtMost(0.85),
                [ours / valkey.min(memcached)],
                note,
            ));
        }
    }

    fn gets(&mut self, name: &str, target: f64, report: &mut Report) -> Result<()> {
        if self.plan.wants(name) {
            let mut ports = self.peer_ports(&PIPELINED, IN_FLIGHT)?;
            let [ours, valkey, memcached] = self.race(None, &mut ports, IN_FLIGHT)?;
            let best = faster((self.peers[0].name, &valkey), (self.peers[1].name, &memcached));
            report.add(compare(name, Target::AtLeast(target), ("Skelf", &ours), best));
        }
        Ok(())
    }

    fn memcached_port(
        &mut self,
        name: &str,
        target: f64,
        in_flight: usize,
        shapes: &[Shape],
        report: &mut Report,
    ) -> Result<()> {
        if self.plan.wants(name) {
            let port = self.tuned((self.memcached_port, Protocol::Memcached), shapes, in_flight)?;
            let mut ports = self.peer_ports(shapes, in_flight)?;
            let [ours, valkey, memcached] = self.race(Some(port), &mut ports, in_flight)?;
            let best = faster((self.peers[0].name, &valkey), (self.peers[1].name, &memcached));
            report.add(compare(name, Target::AtLeast(target), ("Skelf", &ours), best));
        }
        Ok(())
    }

    fn tail(&mut self, report: &mut Report) -> Result<()> {
        if !self.plan.wants("p99_vs_best_peer") {
            return Ok(());
        }
        let mut ports = self.peer_ports(&PIPELINED, IN_FLIGHT)?;
        let Self { plan, script, native, peers, .. } = self;
        let peaks: [_; 2] = interleave(plan, |side| {
            throughput(&Unmetered, &mut ports[side], script, IN_FLIGHT, plan.round() / 2)
        })?;
        let peaks = peaks.map(|rounds| median_rate(&rounds));
        let best = usize::from(peaks[1] > peaks[0]);
        let rate = peaks[best] / 2.0;
        // In a long round, the tail of both sides is whatever else the machine did meanwhile.
        let plan = &plan.finer(5, 5);
        let [ours, theirs] = interleave(plan, |side| {
            let port: &mut dyn crate::load::Port =
                if side == 0 { native } else { &mut ports[best] };
            open_loop(port, script, rate, plan.round() / 8)?;
            Ok(open_loop(port, script, rate, plan.round())?.quantile_us(0.99))
        })?;
        let (our_us, their_us) = (median(ours.clone()), median(theirs.clone()));
        let note = format!(
            "At {:.0} K/s: Skelf {our_us:.0} µs; {} {their_us:.0} µs",
            rate / 1e3,
            peers[best].name
        );
        let ratios = ours.iter().zip(&theirs).map(|(ours, theirs)| ours / theirs);
        report.add(Row::new("p99_vs_best_peer", Target::AtMost(0.5), ratios, note));
        Ok(())
    }

    fn aggregates(&mut self, name: &str, target: f64, report: &mut Report) -> Result<()> {
        if !self.plan.wants(name) {
            return Ok(());
        }
        let Self { plan, data, skelf, native, peers: [valkey, _], .. } = self;
        let mut loader = Streams::connect(valkey.address, valkey.protocol, PIPELINED[1], *data)?;
        loader.load_lua()?;
        run_all(&mut loader, data.fill(Verb::PutList))?;
        run_all(native, data.fill(Verb::PutList))?;
        native.dialect.extensions = true;
        let script = &mut data.aggregates();
        let mut port = best_port(
            (valkey.address, valkey.protocol),
            &PIPELINED,
            *data,
            script,
            IN_FLIGHT,
            plan.round() / 2,
        )?;
        let [ours, theirs] = interleave(plan, |side| match side {
            0 => throughput(skelf, native, script, IN_FLIGHT, plan.round()),
            _ => throughput(valkey, &mut port, script, IN_FLIGHT, plan.round()),
        })?;
        report.add(compare(name, Target::AtLeast(target), ("Skelf", &ours), ("Valkey", &theirs)));
        Ok(())
    }
}
