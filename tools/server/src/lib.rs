//! The Linux server: the engine on UDP sockets or DPDK, with a pinned thread for each worker and one
//! for management.
//!
//! ```no_run
//! let server = skelf_server::start(skelf_server::Options::default())?;
//! println!("serving on {}, with key {}", server.address(), server.fingerprint());
//! server.wait()?;
//! # Ok::<(), std::io::Error>(())
//! ```

mod clock;
#[cfg(feature = "dpdk")]
mod dpdk;
mod file;
mod machine;
mod sockets;
mod sys;

use std::io;
use std::net::SocketAddrV4;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, JoinHandle};

use skelf_config::Config;
use skelf_control::Fingerprint;
use skelf_engine::MAX_WORKERS;
use skelf_host::{Host, Loops, Machine, Net, Setup, WorkerLoop};
use skelf_local_server::{Listener, Stopper};
use skelf_table::Pool;

use machine::Process;
use sockets::SocketNet;

pub use crate::sys::tenant_memory;

const DEFAULT_MEMORY_BYTES: u64 = 1 << 30;
const LEAST_MEMORY_BYTES: u64 = 8 << 20;

/// How to run a server.
#[derive(Clone, Debug)]
pub struct Options {
    /// Its settings. Port 0 picks free ports.
    pub config: Config,
    /// Serve on DPDK, with these EAL arguments. Needs the `dpdk` feature.
    pub dpdk: Option<String>,
    /// Where tenants and snapshots are kept. With none, nothing outlives the process.
    pub data_dir: Option<PathBuf>,
    /// Whether workers are pinned, to the last CPUs that the process may use.
    pub pin: bool,
    /// Whether a tenant's clients are all sent to one worker.
    pub locality: bool,
    /// Whether idle workers take requests from busy ones.
    pub stealing: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            config: Config::default(),
            dpdk: None,
            data_dir: None,
            pin: true,
            locality: true,
            stealing: true,
        }
    }
}

/// One worker for each CPU, but for one that is left to management and the rest of the system.
pub fn default_workers() -> u16 {
    let cpus = thread::available_parallelism().map_or(1, usize::from);
    (cpus - 1).clamp(1, MAX_WORKERS) as u16
}

/// A running server. Dropping it leaves it running.
pub struct Server {
    address: SocketAddrV4,
    fingerprint: Fingerprint,
    workers: u16,
    process: Arc<Process>,
    stop: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

/// Starts a server. It is answering when this returns.
pub fn start(options: Options) -> io::Result<Server> {
    let Options { mut config, dpdk, data_dir, pin, locality, stealing } = options;
    let workers = config.workers.unwrap_or_else(default_workers);
    let memory_bytes = config.memory_bytes.unwrap_or(DEFAULT_MEMORY_BYTES);
    if memory_bytes < LEAST_MEMORY_BYTES {
        return Err(io::Error::other("the server needs 8M of memory or more"));
    }
    let disk =
        data_dir.as_deref().map(file::DataFile::open).transpose()?.map(|file| Box::new(file) as _);
    sys::allow_many_connections();
    let process = Arc::new(Process::new(
        1 + usize::from(workers),
        config.bind,
        dpdk.is_some(),
        memory_bytes,
    )?);
    let sockets =
        SocketNet::bind(SocketAddrV4::new(config.bind, config.port), workers.into(), &process)?;
    let address = sockets.0.socket.local_addr();
    config.port = address.port();

    let mut seed = [0; 32];
    getrandom::fill(&mut seed).map_err(|error| io::Error::other(format!("no entropy: {error}")))?;
    let pool = Pool::new([sys::tenant_memory(memory_bytes as usize)?]);
    let (code, machine) = (&skelf_loader_linux::Linux, process.clone());
    let setup =
        Setup { config, workers: workers.into(), pool, memory_bytes, seed, code, disk, machine };
    let host =
        Host::tuned(setup, |engine| (engine.locality, engine.stealing) = (locality, stealing))
            .map_err(io::Error::other)?;

    let (fingerprint, stop, threads) = (host.fingerprint(), Arc::default(), Vec::new());
    let mut server = Server { address, fingerprint, workers, process, stop, threads };
    let local = server.serve_local_clients(&host)?;
    match dpdk {
        None => server.run(host.on(sockets.0, sockets.1).map_err(io::Error::other)?, pin, local),
        #[cfg(feature = "dpdk")]
        Some(arguments) => server.run(dpdk::loops(host, &arguments, sockets)?, pin, local),
        #[cfg(not(feature = "dpdk"))]
        Some(_) => Err(io::Error::other(
            "this build has no DPDK: install libdpdk-dev, and build with --features dpdk",
        )),
    }
}

impl Server {
    fn serve_local_clients(&mut self, host: &Host) -> io::Result<Stopper> {
        let (listener, stopper) = Listener::bind(self.address).map_err(|error| {
            io::Error::other(format!("cannot listen for local clients: {error}"))
        })?;
        let ((store, door), process) = (host.door(), self.process.clone());
        self.spawn("local".into(), move || {
            if let Err(error) = listener.serve(store, door, process.local_heaps.clone()) {
                process.say(format_args!("local clients cannot be served: {error}"));
            }
        })?;
        Ok(stopper)
    }

    fn run<C: Net + 'static, W: Net + 'static>(
        mut self,
        (control, workers): Loops<C, W>,
        pin: bool,
        local: Stopper,
    ) -> io::Result<Self> {
        let cpus = sys::allowed_cpus();
        let first = cpus.len().checked_sub(workers.len()).filter(|_| pin);
        for (index, worker) in workers.into_iter().enumerate() {
            let cpu = first.map(|first| cpus[first + index]);
            self.spawn(format!("worker-{index}"), move || {
                cpu.into_iter().for_each(sys::pin);
                worker.run();
            })?;
        }
        let stop = self.stop.clone();
        self.spawn("management".into(), move || {
            control.run(None::<WorkerLoop<W>>, &mut || stop.swap(false, SeqCst));
            drop(local);
        })?;
        Ok(self)
    }

    fn spawn(&mut self, name: String, run: impl FnOnce() + Send + 'static) -> io::Result<()> {
        // A thread that panics may hold a lock that the others spin on, so none may outlive it.
        let run = || catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|_| std::process::abort());
        self.threads.push(thread::Builder::new().name(name).spawn(run)?);
        Ok(())
    }

    /// The management address, on kernel sockets.
    pub fn address(&self) -> SocketAddrV4 {
        self.address
    }

    /// What clients pin.
    pub fn fingerprint(&self) -> Fingerprint {
        self.fingerprint
    }

    /// How many workers it runs.
    pub fn workers(&self) -> u16 {
        self.workers
    }

    /// Begins an orderly shutdown. If the data cannot be saved, the server says why and carries on.
    pub fn stop(&self) {
        self.stop.store(true, SeqCst);
        self.process.wake(0);
    }

    /// Whether it has shut down.
    pub fn is_finished(&self) -> bool {
        self.threads.iter().all(JoinHandle::is_finished)
    }

    /// Waits until it has shut down and released its ports.
    pub fn wait(self) -> io::Result<()> {
        self.threads
            .into_iter()
            .try_for_each(|thread| thread.join().map_err(|_| io::Error::other("a thread panicked")))
    }
}
