//! Many workers in the simulator, charged what one real worker was measured to spend.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rand::{SeedableRng, rngs::SmallRng};
use rand_distr::{Distribution, Exp1};
use skelf_client::{At, Config, Driver, ErrorCode, Reply, request};
use skelf_engine::Policy;
use skelf_sim::{Completion, Connection, Setup, Sim, extensions};

use super::sweep::Latency;
use super::{BASIC, TENANTS, serve_records, ycsb};
use crate::load::{Dialect, Native, Ycsb, run_all};
use crate::measure::median;
use crate::plan::Plan;
use crate::rows::isolation::Runaway;
use crate::workload::{Data, Op, Verb, value};

/// A call that outlasts its slice.
pub const LONG: Verb = Verb::Custom(0);
pub const LONG_NS: u64 = 20_000;
/// An endless loop, from one of [`ROGUES`] tenants that make no other calls.
pub const RUNAWAY: Verb = Verb::Custom(1);
pub const ROGUES: u16 = 64;

/// The simulator's costs do not depend on what the caches hold, so a few records do.
pub const DATA: Data = Data { tenants: TENANTS, records: 16, tenant_skew: 0.1 };
/// A call reads the clock, which takes about this long however noisy the measurement is.
const MIN_CALL_NS: u64 = 20;
/// Enough to cover the simulated network's round trip, for brief requests and for [`LONG`] ones. Many
/// more would pile up at a busy worker for the whole run, and hide that it cannot keep up.
const IN_FLIGHT_PER_WORKER: [usize; 2] = [192, 32];

/// A worker's time, with one request in each datagram as in the paper.
#[derive(Clone, Copy)]
pub struct Costs {
    pub request_ns: u64,
    /// What a request costs more as a call.
    pub call_ns: u64,
    /// How long an endless loop holds its worker.
    pub runaway_ns: u64,
}

impl Costs {
    pub fn measure(plan: &Plan) -> Result<Self> {
        let data = Data::new(plan.records, TENANTS);
        let (skelf, keys) = serve_records(plan, data, &[BASIC])?;
        let mut sweep = ycsb::sweep(plan, &skelf, &keys, data)?;
        let driver = Driver::bind(skelf.address, &Config { batch: 1, ..skelf.client_config()? })?;
        sweep.port = Native::new(driver, &keys, Ycsb::new(data, false));
        let sides = sweep.peaks(&skelf)?;
        let [request_ns, extension_ns] =
            sides.map(|rounds| median(rounds.iter().map(|round| 1e9 / round.capacity())) as u64);
        ensure!(request_ns > 0, "the server did not report its busy time");

        let rogue = skelf.add_tenants(1, &[])?;
        skelf.push(&rogue.names, "bench/extensions/runaway.rs")?;
        let port = &mut skelf.port(&rogue.keys, Runaway("runaway.spin"))?;
        // A tenant's first three runaways are not throttled.
        let mut run_away = || Ok(run_all(port, [Op::default()].into_iter())?.elapsed);
        let mut times = (0..3).map(|_| run_away()).collect::<Result<Vec<Duration>>>()?;
        times.sort();
        let call_ns = extension_ns.saturating_sub(request_ns).max(MIN_CALL_NS);
        Ok(Self { request_ns, call_ns, runaway_ns: times[1].as_nanos() as u64 })
    }
}

/// How requests reach workers.
#[derive(Clone, Copy)]
pub struct Routing {
    pub locality: bool,
    pub stealing: bool,
}

/// A server with [`DATA`], and one client that costs nothing.
pub struct Simulation {
    pub ycsb: Ycsb,
    sim: Sim,
    workers: usize,
    long_yields: [u8; 8],
    /// By tenant, the rogues last.
    connections: Vec<Connection>,
    /// This run's operations, with when each was submitted. Their tags count up from `first_tag`.
    submitted: Vec<(Op, u64)>,
    first_tag: u64,
}

impl Simulation {
    pub fn new(costs: Costs, workers: usize, routing: Routing) -> Result<Self> {
        let setup = Setup {
            workers,
            memory_bytes: 256 << 20,
            // A short call reads the clock once, and a native request not at all.
            server_tick_ns: costs.call_ns,
            client_tick_ns: 0,
            datagram_ns: costs.request_ns,
            fault_ns: costs.runaway_ns,
            inbox_packets: 1 << 16,
            stealing: routing.stealing,
            ..Setup::default()
        };
        let mut sim = Sim::new(0, setup);
        // Added before any push, tenants have consecutive ids, and so are spread evenly over workers.
        let policy =
            |tenant| if tenant < TENANTS { skelf_sim::policy() } else { Policy::default() };
        let keys: Vec<_> = (0..TENANTS + ROGUES).map(|id| sim.add_tenant(policy(id))).collect();
        let code = [
            extensions::shipped("basic"),
            extensions::written("figures", include_str!("../../../extensions/figures.rs")),
            extensions::written("runaway", include_str!("../../../extensions/runaway.rs")),
        ];
        keys.iter().for_each(|key| code.iter().for_each(|code| sim.push(key, code)));
        let config = Config { locality: routing.locality, batch: 1, ..Config::default() };
        let mut connections = vec![sim.client_with(&keys[0], &config)];
        for key in &keys[1..] {
            connections.push(sim.connect_beside(connections[0], key));
        }
        let mut simulation = Self {
            ycsb: Ycsb::new(DATA, false),
            sim,
            workers,
            long_yields: (LONG_NS / costs.call_ns).to_le_bytes(),
            connections,
            submitted: Vec::new(),
            first_tag: 0,
        };
        simulation.closed_loop(DATA.fill(Verb::Put))?;
        simulation.ycsb.extensions = true;
        Ok(simulation)
    }

    /// Makes all of `ops` as fast as they are answered, and returns how many ended in a second. The
    /// first and the last quarter are not timed, because queues then fill and drain.
    pub fn closed_loop(&mut self, ops: impl Iterator<Item = Op>) -> Result<f64> {
        self.begin_run();
        let mut ops = ops.peekable();
        let long = ops.peek().is_some_and(|op| op.verb == LONG);
        ops.by_ref()
            .take(self.workers * IN_FLIGHT_PER_WORKER[usize::from(long)])
            .for_each(|op| self.submit(op));
        let mut ends_ns = Vec::new();
        while let Some(completion) = self.sim.next_completion() {
            self.check(completion)?;
            ends_ns.push(self.sim.now_ns());
            ops.next().into_iter().for_each(|op| self.submit(op));
        }
        let (first, last) = (ends_ns.len() / 4, ends_ns.len() * 3 / 4);
        Ok((last - first) as f64 * 1e9 / (ends_ns[last] - ends_ns[first]) as f64)
    }

    /// Offers `ops` as Poisson arrivals at `rate` a second.
    pub fn open_loop(&mut self, ops: impl Iterator<Item = Op>, rate: f64) -> Result<Latency> {
        self.begin_run();
        let (mut random, mut next_ns) = (SmallRng::seed_from_u64(2), self.sim.now_ns() as f64);
        let mut latencies_ns = Vec::new();
        for op in ops {
            next_ns += Distribution::<f64>::sample(&Exp1, &mut random) * 1e9 / rate;
            while let Some(completion) = self.sim.next_completion_before(next_ns as u64) {
                latencies_ns.push(self.check(completion)?);
            }
            self.submit(op);
        }
        while let Some(completion) = self.sim.next_completion() {
            latencies_ns.push(self.check(completion)?);
        }
        latencies_ns.sort_unstable();
        Ok([50, 99].map(|percent| latencies_ns[latencies_ns.len() * percent / 100] as f64 / 1e3))
    }

    fn begin_run(&mut self) {
        self.first_tag += self.submitted.drain(..).len() as u64;
    }

    fn submit(&mut self, op: Op) {
        let request = match op.verb {
            LONG => request::call("figures.dawdle", &self.long_yields),
            RUNAWAY => request::call("runaway.spin", &[]),
            _ => self.ycsb.request(op).0,
        };
        self.submitted.push((op, self.sim.now_ns()));
        self.sim.submit(self.connections[usize::from(op.tenant)], &request, At::Server);
    }

    /// Checks a reply, and returns how long it took.
    fn check(&self, Completion { tag, result }: Completion) -> Result<u64> {
        let (op, submitted_ns) = self.submitted[(tag - self.first_tag) as usize];
        let right = match (op.verb, result) {
            (RUNAWAY, result) => result.is_err_and(|error| {
                matches!(error.code(), ErrorCode::Fault | ErrorCode::Throttled)
            }),
            (_, Err(error)) => return Err(error).with_context(|| format!("{op:?}")),
            (LONG, Ok(Reply::Bytes(bytes))) => bytes == self.long_yields,
            (Verb::Get, Ok(Reply::Bytes(bytes))) => bytes == value(op.item),
            (Verb::Get, Ok(Reply::Record(Some(record)))) => record.value == value(op.item),
            (verb, Ok(_)) => verb == Verb::Put,
        };
        ensure!(right, "a wrong reply to {op:?}");
        Ok(self.sim.now_ns() - submitted_ns)
    }
}
