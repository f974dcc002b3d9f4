//! The loops that join the network to the engine, written once for the appliance, sockets and DPDK.
//!
//! A host describes its [`Machine`], makes a [`Host`], gives it a network, and runs the loops that
//! come back: one on core 0 and one on each worker's core. They poll under load and sleep when idle.
#![no_std]

extern crate alloc;

mod bell;
mod control;
mod cores;
mod listeners;
mod memcached;
mod net;
mod streams;
mod worker;

use alloc::string::{String, ToString};
use alloc::{boxed::Box, format, sync::Arc, vec::Vec};

use skelf_config::{Address, Config};
use skelf_control::{Entropy, Fingerprint, SecretKey};
use skelf_engine::{MAX_WORKERS, Store, Worker};
use skelf_loader::Runner;
use skelf_manager::Manager;
use skelf_memcached::Door;
use skelf_packet::stream::Tcp;
use skelf_packet::{Nic, Ports};
use skelf_stack::{Addressing, Network};
use skelf_table::Pool;

pub use control::{ControlLoop, HTTP_CONNECTIONS};
pub use cores::Machine;
pub use net::{ControlNic, Net, NicNet, WorkerNic};
pub use worker::WorkerLoop;

use cores::Cores;
use listeners::Opener;
use memcached::Memcached;

/// On a NIC a connection's buffers take 16 KiB, so all of them take a sixteenth of memory at most.
const MEMORY_PER_CONNECTION: u64 = 256 << 10;
const MAX_NIC_CONNECTIONS: usize = 1 << 14;
/// Each worker has room for a few of the largest values to be on their way in or out.
const LEAST_STREAM_BUFFER_BYTES: usize = 8 << 20;

/// What a server is made from.
pub struct Setup {
    /// Its settings. `port` is the management port that is really used.
    pub config: Config,
    /// How many workers to run.
    pub workers: usize,
    /// Memory for tenants.
    pub pool: Arc<Pool>,
    /// The machine's memory, which scales the bounds on buffers and connections.
    pub memory_bytes: u64,
    /// Real entropy. Every key and secret comes from it.
    pub seed: [u8; 32],
    /// Maps extensions' code.
    pub code: &'static dyn skelf_loader::Platform,
    /// Where tenants are kept. With none, nothing outlives the server.
    pub disk: Option<Box<dyn skelf_disk::Device>>,
    /// Clocks, sleep and the console.
    pub machine: Arc<dyn Machine>,
}

/// Core 0's loop, and each worker's.
pub type Loops<C, W> = (ControlLoop<C>, Vec<WorkerLoop<W>>);

/// A server that has no network yet.
pub struct Host {
    config: Config,
    manager: Manager,
    door: Arc<Door>,
    cores: Arc<Cores>,
    memory_bytes: u64,
    entropy: Entropy,
}

impl Host {
    /// Makes the store and its manager, and restores what the disk holds.
    pub fn new(setup: Setup) -> Result<Self, String> {
        Self::tuned(setup, |_| {})
    }

    /// As [`Host::new`], with changes to the engine's settings.
    pub fn tuned(
        setup: Setup,
        tune: impl FnOnce(&mut skelf_engine::Config),
    ) -> Result<Self, String> {
        let Setup { config, workers, pool, memory_bytes, seed, code, disk, machine } = setup;
        if !(1..=MAX_WORKERS).contains(&workers) {
            return Err(format!("a server has from 1 to {MAX_WORKERS} workers, not {workers}"));
        }
        let mut entropy = Entropy::new(seed);
        let cores = Arc::new(Cores::new(machine, code, workers));
        let mut settings =
            skelf_engine::Config::new(workers, memory_bytes, skelf_wire::Secret(entropy.bytes()));
        tune(&mut settings);
        let store = Store::new(settings, cores.clone(), pool);
        let mut opener = Opener { cores: cores.clone(), first: cores.machine.first_listener() };
        config.memcached_port.map_or(Ok(()), |port| opener.add(port, None))?;
        let key = SecretKey::from_bytes(entropy.bytes());
        let host = skelf_manager::Host {
            key,
            seed: entropy.bytes(),
            loader: code,
            listeners: Some(Box::new(opener)),
            storage: None,
        };
        let manager = match disk {
            None => Manager::new(store, &config, host),
            Some(disk) => {
                let (shares_core, cores) = (cores.machine.shares_core(), cores.clone());
                Manager::on_disk(store, &config, host, disk, shares_core, move || cores.ring(0))
                    .map_err(|error| error.to_string())?
            }
        };
        let door = Door::new(manager.store().clone());
        Ok(Self { config, manager, door, cores, memory_bytes, entropy })
    }

    /// What clients pin.
    pub fn fingerprint(&self) -> Fingerprint {
        self.manager.fingerprint()
    }

    /// The store and its memcached door, for a host that has more ways in.
    pub fn door(&self) -> (Arc<Store>, Arc<Door>) {
        (self.manager.store().clone(), self.door.clone())
    }

    /// The UDP ports.
    pub fn ports(&self) -> Ports {
        Ports { management: self.config.port, workers: self.manager.store().config().workers }
    }

    /// Serves on a NIC. Core 0 says `ready` once it has an address.
    pub fn on_nic(mut self, nic: Nic) -> Result<Loops<ControlNic, WorkerNic>, String> {
        let (control, workers) = self.share(nic);
        let (mut control, workers) = self.on(control, workers)?;
        control.owes_ready = true;
        Ok((control, workers))
    }

    /// Shares a NIC among the cores.
    pub fn share(&mut self, nic: Nic) -> (ControlNic, Vec<WorkerNic>) {
        let (ports, cores) = (self.ports(), self.cores.clone());
        let addressing = match self.config.address {
            Address::Dhcp => Addressing::Dhcp,
            Address::Static { ip, prefix } => {
                Addressing::Static { ip, prefix, gateway: self.config.gateway }
            }
        };
        let connections = (self.memory_bytes / MEMORY_PER_CONNECTION) as usize / ports.workers;
        let options = skelf_stack::Options {
            ports,
            control_tcp: self.config.metrics_port.map(|port| (port, HTTP_CONNECTIONS)),
            addressing,
            max_connections: connections.min(MAX_NIC_CONNECTIONS),
            seed: u64::from_le_bytes(self.entropy.bytes()),
            wake: Box::new(move |core| cores.ring(core)),
        };
        let Network { control: (link, tcp), workers } = Network::new(nic, options);
        let machine = || self.cores.machine.clone();
        let workers = workers.into_iter().zip(1..).map(|((link, tcp), core)| NicNet {
            link,
            tcp,
            core,
            machine: machine(),
        });
        (NicNet { link, tcp, core: 0, machine: machine() }, workers.collect())
    }

    /// Serves on any network, given core 0's share and each worker's.
    pub fn on<C: Net, W: Net>(
        self,
        mut control: C,
        workers: Vec<W>,
    ) -> Result<Loops<C, W>, String> {
        let ports = self.ports();
        if let Some(port) = self.config.metrics_port {
            control.tcp().listen(port)?;
        }
        self.cores.links.call_once(|| workers.iter().map(|net| net.counters().clone()).collect());
        let store = self.manager.store();
        let door = self.door;
        let buffer_bytes =
            (self.memory_bytes as usize / 32 / ports.workers).max(LEAST_STREAM_BUFFER_BYTES);
        let worker = |(index, net)| {
            let runner = Runner::new(self.cores.code).map_err(|error| error.to_string())?;
            let engine = Worker::new(store.clone(), index, runner);
            let memcached = Memcached::new(door.clone(), index, buffer_bytes);
            Ok(WorkerLoop::new(net, engine, memcached, self.cores.clone()))
        };
        let workers = workers.into_iter().enumerate().map(worker).collect::<Result<_, String>>()?;
        Ok((ControlLoop::new(control, self.manager, door, self.cores, ports), workers))
    }
}
