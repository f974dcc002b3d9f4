//! One server and its clients, and the loop that jumps from each event to the next.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;

use skelf_client::{
    Config, ConnectionId, Counters, Endpoint, Options, Reply, Request, Result, TenantKey,
};
use skelf_engine::{AccessKey, Code, Platform, Policy, Store, Tenant, Worker};
use skelf_loader::Runner;
use skelf_loader_linux::Linux;
use skelf_table::Pool;
use skelf_wire::{Limits, Role, Secret};

use crate::clock::Clock;
use crate::machines::{Machine, Port};
use crate::network::Network;
use crate::{Faults, MS, SERVER, Traffic, extensions};

/// How often the server's upkeep runs.
const UPKEEP_NS: u64 = 500 * MS;
const FIRST_CLIENT_PORT: u16 = 20_000;

/// The shape of a simulation.
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    /// The server's workers.
    pub workers: usize,
    /// The memory for tenants' heaps.
    pub memory_bytes: usize,
    /// What the network does at first.
    pub faults: Faults,
    /// The CPU time between two readings of a worker's clock.
    pub server_tick_ns: u64,
    /// The same for a client.
    pub client_tick_ns: u64,
    /// What a worker spends on each datagram that it receives, beside its ticks.
    pub datagram_ns: u64,
    /// What a worker spends on each call that it answers with a fault. The watchdog goes by real
    /// time, so without this an endless loop would cost one tick.
    pub fault_ns: u64,
    /// A machine's receive queue drops what does not fit, as a NIC's does.
    pub inbox_packets: usize,
    /// Whether idle workers steal.
    pub stealing: bool,
    /// Whether the server validates clients' commits.
    pub validate: bool,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            workers: 3,
            memory_bytes: 16 << 20,
            faults: Faults::default(),
            server_tick_ns: 1000,
            client_tick_ns: 1000,
            datagram_ns: 0,
            fault_ns: 0,
            inbox_packets: 1024,
            stealing: true,
            validate: true,
        }
    }
}

/// A policy whose watchdog, which goes by real time, will not stop an extension on a busy machine.
pub fn policy() -> Policy {
    Policy { limits: Limits { watchdog_us: 10_000_000, ..Limits::default() }, ..Policy::default() }
}

/// One connection of one simulated client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Connection {
    client: usize,
    id: ConnectionId,
}

/// An operation that has ended.
#[derive(Debug)]
pub struct Completion {
    /// What [`Sim::submit`] returned. Tags count up from 0.
    pub tag: u64,
    /// What the caller got.
    pub result: Result<Reply>,
}

/// A simulation. If it is dropped by a panic, it prints its seed.
pub struct Sim {
    /// For the test's own choices.
    pub random: fastrand::Rng,
    seed: u64,
    setup: Setup,
    now_ns: u64,
    upkeep_ns: u64,
    clock: Arc<Clock>,
    network: Network,
    store: Arc<Store>,
    workers: Vec<Machine<Box<Worker>>>,
    clients: Vec<Option<Machine<Endpoint>>>,
    completions: VecDeque<Completion>,
    tags: u64,
    /// Tenant ids and extension versions.
    serial: u64,
}

impl Sim {
    /// A server with no tenants.
    pub fn new(seed: u64, setup: Setup) -> Self {
        let (mut random, clock) = (fastrand::Rng::with_seed(seed), Arc::new(Clock::default()));
        let (store, workers) = boot(&setup, &clock, &mut random);
        Self {
            network: Network::new(setup.faults, random.fork()),
            random,
            seed,
            setup,
            now_ns: 0,
            upkeep_ns: UPKEEP_NS,
            clock,
            store,
            workers,
            clients: Vec::new(),
            completions: VecDeque::new(),
            tags: 0,
            serial: 0,
        }
    }

    /// The virtual time.
    pub fn now_ns(&self) -> u64 {
        self.now_ns
    }

    /// The server, for management and its counters.
    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    /// Changes what the network does from now on.
    pub fn set_faults(&mut self, faults: Faults) {
        self.network.faults = faults;
    }

    /// What the network has done.
    pub fn traffic(&self) -> Traffic {
        self.network.traffic
    }

    /// Adds a tenant with one key.
    pub fn add_tenant(&mut self, policy: Policy) -> TenantKey {
        self.serial += 1;
        let key = TenantKey { tenant: self.serial, id: 1, secret: secret(&mut self.random) };
        let tenant =
            self.store.add_tenant(key.tenant, "tenant", policy, None).expect("there is room");
        tenant.add_key(AccessKey { id: key.id, role: Role::Data, secret: key.secret });
        key
    }

    /// The tenant that a key belongs to.
    pub fn tenant(&self, key: &TenantKey) -> Arc<Tenant> {
        self.store.tenant(key.tenant).expect("the tenant exists")
    }

    /// Installs or replaces an extension.
    pub fn push(&mut self, key: &TenantKey, code: &Arc<Code>) {
        self.serial += 1;
        let installed =
            self.store.install(&self.tenant(key), code.program.name(), self.serial, code.clone());
        installed.expect("the tenant may have another extension");
    }

    /// Starts a client, which trusts the simulator's builder, with one connection.
    pub fn client(&mut self, key: &TenantKey) -> Connection {
        let trusted_builders = vec![extensions::builder_key()];
        self.client_with(key, &Config { trusted_builders, ..Config::default() })
    }

    /// The same, with settings.
    pub fn client_with(&mut self, key: &TenantKey, config: &Config) -> Connection {
        let mut endpoint = Endpoint::new(SERVER, config, secret(&mut self.random).0);
        let connection = Connection { client: self.clients.len(), id: endpoint.connect(key) };
        let port = FIRST_CLIENT_PORT + connection.client as u16;
        self.clients.push(Some(Machine::new(
            endpoint,
            SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 2), port),
        )));
        connection
    }

    /// Adds a connection to the client that has `sibling`.
    pub fn connect_beside(&mut self, sibling: Connection, key: &TenantKey) -> Connection {
        Connection { id: self.machine(sibling).program.connect(key), ..sibling }
    }

    /// Ends a client without a word. Its datagrams in flight still arrive.
    pub fn kill(&mut self, connection: Connection) {
        self.clients[connection.client] = None;
    }

    /// A client's counters.
    pub fn counters(&mut self, connection: Connection) -> Counters {
        self.machine(connection).program.counters()
    }

    /// Restarts the server with its tenants, keys and extensions, and no records.
    pub fn restart(&mut self) {
        let (store, workers) = boot(&self.setup, &self.clock, &mut self.random);
        for old in self.store.tenants() {
            let new =
                store.add_tenant(old.id(), old.name(), old.policy(), None).expect("there is room");
            old.keys().into_iter().for_each(|key| new.add_key(key));
            for extension in old.extensions() {
                let code = extension.code.clone();
                store
                    .install(&new, &extension.name, extension.version, code)
                    .expect("it fitted before");
            }
        }
        (self.store, self.workers) = (store, workers);
    }

    fn machine(&mut self, connection: Connection) -> &mut Machine<Endpoint> {
        self.clients[connection.client].as_mut().expect("the client is alive")
    }

    /// Starts an operation, and returns its tag.
    pub fn submit(
        &mut self,
        connection: Connection,
        request: &Request<'_>,
        options: impl Into<Options>,
    ) -> u64 {
        let (now_ns, tag) = (self.now_ns, self.tags);
        self.tags += 1;
        let machine = self.machine(connection);
        machine.wake(now_ns);
        if let Err(error) =
            machine.program.submit(now_ns, connection.id, request, options.into(), tag)
        {
            self.completions.push_back(Completion { tag, result: Err(error) });
        }
        tag
    }

    /// Runs until an operation ends. Returns none if no living client has one pending.
    pub fn next_completion(&mut self) -> Option<Completion> {
        while self.completions.is_empty()
            && self.clients.iter().flatten().any(|c| c.program.pending() > 0)
        {
            self.step(u64::MAX);
        }
        self.completions.pop_front()
    }

    /// Runs until every operation has ended, and returns the results in the order of their tags.
    pub fn drain(&mut self) -> Vec<Result<Reply>> {
        let mut completions: Vec<_> = std::iter::from_fn(|| self.next_completion()).collect();
        completions.sort_by_key(|completion| completion.tag);
        completions.into_iter().map(|completion| completion.result).collect()
    }

    /// Submits an operation and runs until it ends. Other completions stay queued.
    pub fn execute(
        &mut self,
        connection: Connection,
        request: &Request<'_>,
        options: impl Into<Options>,
    ) -> Result<Reply> {
        let (tag, mut seen) = (self.submit(connection, request, options), 0);
        loop {
            if let Some(place) = self.completions.range(seen..).position(|done| done.tag == tag) {
                return self.completions.remove(seen + place).expect("it was just found").result;
            }
            seen = self.completions.len();
            self.step(u64::MAX);
        }
    }

    /// Lets time pass. Completions stay queued.
    pub fn run_for(&mut self, span_ns: u64) {
        let end_ns = self.now_ns + span_ns;
        while self.now_ns < end_ns {
            self.step(end_ns);
        }
    }

    /// Runs until an operation ends, or returns none once it is `limit_ns`.
    pub fn next_completion_before(&mut self, limit_ns: u64) -> Option<Completion> {
        while self.completions.is_empty() && self.now_ns < limit_ns {
            self.step(limit_ns);
        }
        self.completions.pop_front()
    }

    /// Jumps to the next event, or to `limit_ns`, and runs each machine that is due.
    fn step(&mut self, limit_ns: u64) {
        let woken = self.clock.take_woken();
        for (index, worker) in self.workers.iter_mut().enumerate().filter(|_| woken != 0) {
            if woken >> index & 1 == 1 {
                worker.wake(self.now_ns);
            }
        }
        let workers = self.workers.iter().map(|worker| worker.due_ns);
        let clients = self.clients.iter().flatten().map(|client| client.due_ns);
        let next_ns = workers
            .chain(clients)
            .chain(self.network.next_arrival_ns())
            .fold(self.upkeep_ns, u64::min);
        let now_ns = next_ns.min(limit_ns).max(self.now_ns);
        self.now_ns = now_ns;
        while let Some(packet) = self.network.arrive(now_ns) {
            if packet.to.ip() == SERVER.ip() {
                self.workers[usize::from(packet.to.port() - SERVER.port() - 1)].deliver(
                    now_ns,
                    packet,
                    self.setup.inbox_packets,
                );
            } else if let Some(client) =
                &mut self.clients[usize::from(packet.to.port() - FIRST_CLIENT_PORT)]
            {
                client.deliver(now_ns, packet, self.setup.inbox_packets);
            }
        }
        let (network, clock) = (&mut self.network, &*self.clock);
        for worker in self.workers.iter_mut().filter(|worker| worker.due_ns <= now_ns) {
            clock.begin_step(now_ns, self.setup.server_tick_ns);
            worker.step(Port { network, clock, address: worker.address }, &self.setup);
        }
        for client in self.clients.iter_mut().flatten().filter(|client| client.due_ns <= now_ns) {
            clock.begin_step(now_ns, self.setup.client_tick_ns);
            client.step(Port { network, clock, address: client.address }, &mut self.completions);
        }
        clock.begin_step(now_ns, 0);
        if now_ns >= self.upkeep_ns {
            self.upkeep_ns = now_ns + if self.store.maintain() { MS } else { UPKEEP_NS };
        }
    }
}

impl Drop for Sim {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "the simulation failed at {} ns; repeat it with SKELF_SEED={}",
                self.now_ns, self.seed
            );
        }
    }
}

fn secret(random: &mut fastrand::Rng) -> Secret {
    Secret(std::array::from_fn(|_| random.u8(..)))
}

fn boot(
    setup: &Setup,
    clock: &Arc<Clock>,
    random: &mut fastrand::Rng,
) -> (Arc<Store>, Vec<Machine<Box<Worker>>>) {
    let mut config =
        skelf_engine::Config::new(setup.workers, setup.memory_bytes as u64, secret(random));
    (config.stealing, config.validate) = (setup.stealing, setup.validate);
    let platform: Arc<dyn Platform> = clock.clone();
    let store = Store::new(config, platform, Pool::allocate(setup.memory_bytes));
    let worker = |index| {
        let runner = Runner::new(&Linux).expect("a stack can be mapped");
        let address = SocketAddrV4::new(*SERVER.ip(), SERVER.port() + 1 + index as u16);
        Machine::new(Worker::new(store.clone(), index, runner), address)
    };
    let workers = (0..setup.workers).map(worker).collect();
    (store, workers)
}

#[cfg(test)]
mod tests {
    use skelf_client::{At, ErrorCode, request};

    use super::*;

    /// How long a call that panics takes, and a get after it.
    fn times(setup: Setup) -> [u64; 2] {
        let mut sim = Sim::new(0, setup);
        let key = sim.add_tenant(policy());
        sim.push(&key, &extensions::written("probe", include_str!("../extensions/probe.rs")));
        let (client, get) = (sim.client(&key), request::get(0, b"k"));
        sim.execute(client, &get, At::Server).unwrap();
        let call = request::call("probe.misbehave", b"panic");
        [(call, Some(ErrorCode::Fault)), (get, None)].map(|(request, code)| {
            let began_ns = sim.now_ns();
            let result = sim.execute(client, &request, At::Server);
            assert_eq!(result.err().map(|error| error.code()), code);
            sim.now_ns() - began_ns
        })
    }

    #[test]
    fn a_worker_pays_for_each_datagram_and_each_fault() {
        let [fault_ns, get_ns] = times(Setup::default());
        let costly = times(Setup { datagram_ns: 700, fault_ns: MS, ..Setup::default() });
        assert_eq!(costly, [fault_ns + 700 + MS, get_ns + 700]);
    }
}
