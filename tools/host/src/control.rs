//! Core 0's loop: management, HTTP, the slow path and upkeep. With one core, the worker too.

use alloc::{sync::Arc, vec::Vec};

use skelf_engine::Outbox;
use skelf_manager::{Http, IDLE_POLL_NS, Manager};
use skelf_memcached::Door;
use skelf_packet::stream::Tcp;
use skelf_packet::{Batch, Link, Ports};
use skelf_stack::Change;
use skelf_wire::stream::Progress;

use crate::cores::Cores;
use crate::streams::{Bounds, Service, Streams};
use crate::worker::{Replies, for_engine};
use crate::{Net, WorkerLoop};

/// The most connections to the metrics port.
pub const HTTP_CONNECTIONS: usize = 64;
const HTTP_BOUNDS: Bounds = Bounds { buffer_bytes: 4 << 20, idle_ns: 30_000_000_000 };
/// With one core, a busy worker runs for this long between turns of management.
const WORKER_SLICE_NS: u64 = 500_000;
/// The longest sleep, so that the power button is noticed.
const MAX_SLEEP_NS: u64 = IDLE_POLL_NS / 2;

impl Service for &Manager {
    type Connection = Http;

    fn open(&mut self, _port: u16) -> Option<Http> {
        Some(Http::default())
    }

    fn advance(&mut self, http: &mut Http, input: &[u8], output: &mut Vec<u8>) -> Progress {
        http.advance(self, input, output)
    }
}

/// Core 0, with its share of the network.
pub struct ControlLoop<N> {
    net: N,
    manager: Manager,
    http: Streams<Http>,
    door: Arc<Door>,
    cores: Arc<Cores>,
    ports: Ports,
    /// The first address is announced with `ready`.
    pub(crate) owes_ready: bool,
}

impl<N: Net> ControlLoop<N> {
    pub(crate) fn new(
        net: N,
        manager: Manager,
        door: Arc<Door>,
        cores: Arc<Cores>,
        ports: Ports,
    ) -> Self {
        Self {
            net,
            manager,
            http: Streams::new(HTTP_BOUNDS),
            door,
            cores,
            ports,
            owes_ready: false,
        }
    }

    /// Serves until a shutdown has finished. One begins on request, or when `stop` returns true;
    /// that is asked at least four times a second. A machine with one core passes its `worker`.
    pub fn run<W: Net>(
        mut self,
        mut worker: Option<WorkerLoop<W>>,
        stop: &mut dyn FnMut() -> bool,
    ) {
        let cores = self.cores.clone();
        loop {
            if stop() && self.manager.is_ready() {
                self.manager.shut_down();
            }
            let deadline_ns = self.turn();
            if self.manager.is_stopped() {
                return cores.stop_workers();
            }
            if let Some(worker) = &mut worker {
                let (until_ns, mut awake) =
                    (cores.machine.now_ns() + WORKER_SLICE_NS, worker.turn());
                // Management goes first if it has more to do, or once the slice is spent.
                while awake && deadline_ns > 0 && cores.machine.now_ns() < until_ns {
                    awake = worker.turn();
                }
                if !awake && deadline_ns > 0 {
                    cores.bells[0].rest(|| worker.rest(deadline_ns));
                }
            } else if deadline_ns > 0 {
                cores.bells[0].rest(|| self.net.sleep(deadline_ns));
            }
        }
    }

    /// Does one step of everything. Returns when the next is due, or 0 if that is at once.
    fn turn(&mut self) -> u64 {
        let machine = &*self.cores.machine;
        let mut batch = Batch::new();
        let mut replies = Replies(self.net.link().receive(&mut batch));
        let mut busy = !batch.is_empty();
        let send = &mut |peer, bytes: &[u8]| _ = replies.send(peer, bytes);
        for datagram in batch.into_iter().map(for_engine) {
            self.manager.receive(datagram.peer, datagram.payload, send);
        }
        busy |= self.manager.poll(send);
        replies.flush();
        if let Some(error) = self.manager.take_failure() {
            machine.say(format_args!("cannot save: {}", error.detail));
        }

        self.door.tick(machine.unix_ms());

        let now_ns = machine.now_ns();
        busy |= self.http.turn(self.net.tcp(), &mut &self.manager, now_ns, || machine.now_ns());
        let Ports { management, workers } = self.ports;
        let upkeep_ns = self.net.upkeep(now_ns, &mut |change| match change {
            Change::Link(up) => {
                machine.say(format_args!("link {}", if up { "up" } else { "down" }))
            }
            Change::Address(None) => machine.say(format_args!("address: the lease has run out")),
            Change::Address(Some(ip)) if core::mem::take(&mut self.owes_ready) => {
                let plural = if workers == 1 { "" } else { "s" };
                machine.say(format_args!("ready: {ip}:{management}, {workers} worker{plural}"));
            }
            Change::Address(Some(ip)) => machine.say(format_args!("address: {ip}")),
        });
        let tcp_ns = self.net.tcp().deadline_ns().unwrap_or(u64::MAX).min(self.http.deadline_ns());
        let manager_ns = self.manager.due_ns().unwrap_or(u64::MAX);
        if busy { 0 } else { (now_ns + MAX_SLEEP_NS).min(manager_ns).min(upkeep_ns).min(tcp_ns) }
    }
}
