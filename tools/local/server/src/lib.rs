//! The Linux server's side of the local library: one thread that serves every client's ring.
//!
//! It polls the rings of the clients that were active lately, and sleeps when there are none. It never
//! waits for a client, and holds no lock on a client's behalf, so one that stops or dies delays nobody.

mod client;
mod gate;
mod heaps;

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read};
use std::net::SocketAddrV4;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;

use rustix::event::{Timespec, epoll};
use skelf_engine::Store;
use skelf_local_link::Pulse;
use skelf_local_link::handshake::{self, Greeting};
use skelf_memcached::Door;
use slab::Slab;

use client::{Client, Turn};
use gate::Gate;
pub use heaps::Heaps;

/// How long a silent client's ring is still polled.
const LINGER_NS: u64 = 200_000;
/// How long the thread polls in vain before it offers its core, which a client may be waiting for.
const YIELD_AFTER_NS: u64 = 5_000;
/// How often a busy thread looks at the sockets.
const SOCKETS_EVERY_NS: u64 = 100_000;
/// How often replies that wait for the disk are looked at.
const DISK_EVERY_NS: u64 = 200_000;
/// How often revoked keys and unfinished handshakes are looked for.
const SWEEP_EVERY_NS: u64 = 100_000_000;
const HANDSHAKE_NS: u64 = 30_000_000_000;
const MAX_HANDSHAKES: usize = 1024;
const MAX_EVENTS: usize = 64;
const ROUNDS_PER_CLOCK_READ: usize = 8;

const LISTENER: u64 = u64::MAX;
const STOP: u64 = u64::MAX - 1;

/// A bound socket, ready to [`serve`](Listener::serve).
pub struct Listener {
    socket: UnixListener,
    address: SocketAddrV4,
    stop: UnixStream,
}

/// Dropping it ends [`Listener::serve`].
pub struct Stopper(#[expect(dead_code, reason = "closing it is the signal")] UnixStream);

impl Listener {
    /// Binds the socket that goes with a management address.
    pub fn bind(address: SocketAddrV4) -> io::Result<(Listener, Stopper)> {
        let socket = UnixListener::bind_addr(&handshake::socket_address(address)?)?;
        socket.set_nonblocking(true)?;
        let (stop, stopper) = UnixStream::pair()?;
        Ok((Listener { socket, address, stop }, Stopper(stopper)))
    }

    /// Serves on this thread. Clients take its end for the server's.
    pub fn serve(self, store: Arc<Store>, door: Arc<Door>, heaps: Arc<Heaps>) -> io::Result<()> {
        let mut service = Service {
            memcached: skelf_memcached::Server::new(door, store.config().workers),
            gate: Gate { address: self.address, store, heaps, pulse: Pulse::start()? },
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            listener: self.socket,
            peers: Slab::new(),
            polled: Vec::new(),
            connected: HashMap::new(),
            handshakes: 0,
        };
        service.watch(&service.listener, LISTENER)?;
        service.watch(&self.stop, STOP)?;
        service.run()
    }
}

enum Stage {
    Greeted(Greeting),
    Admitted(Box<Client>),
}

struct Peer {
    stage: Stage,
    socket: UnixStream,
    active_ns: u64,
    is_polled: bool,
}

struct Service {
    gate: Gate,
    memcached: skelf_memcached::Server,
    epoll: OwnedFd,
    listener: UnixListener,
    peers: Slab<Peer>,
    /// The peers whose rings are being polled.
    polled: Vec<usize>,
    /// Admitted clients, by tenant.
    connected: HashMap<u64, u32>,
    handshakes: usize,
}

impl Service {
    fn now_ns(&self) -> u64 {
        self.gate.store.platform().now_ns()
    }

    fn watch(&self, source: impl AsFd, token: u64) -> io::Result<()> {
        Ok(epoll::add(
            &self.epoll,
            source,
            epoll::EventData::new_u64(token),
            epoll::EventFlags::IN,
        )?)
    }

    fn run(&mut self) -> io::Result<()> {
        let (mut events, mut swept_ns) = (Vec::with_capacity(MAX_EVENTS), 0);
        loop {
            let sleep_ns = match self.poll_rings() {
                Turn::Moved { .. } => Some(0),
                Turn::Waiting => Some(DISK_EVERY_NS),
                Turn::Idle => (!self.peers.is_empty()).then_some(SWEEP_EVERY_NS),
            };
            let timeout = sleep_ns.map(|ns| Timespec { tv_sec: 0, tv_nsec: ns as _ });
            events.clear();
            rustix::io::retry_on_intr(|| {
                epoll::wait(
                    &self.epoll,
                    rustix::buffer::spare_capacity(&mut events),
                    timeout.as_ref(),
                )
            })?;
            let now_ns = self.now_ns();
            for event in &events {
                match event.data.u64() {
                    STOP => return Ok(()),
                    LISTENER => self.accept(now_ns),
                    index if self.attend(index as usize, now_ns).is_err() => {
                        self.remove(index as usize)
                    }
                    _ => {}
                }
            }
            if now_ns - swept_ns >= SWEEP_EVERY_NS {
                swept_ns = now_ns;
                self.sweep(now_ns);
            }
        }
    }

    /// Polls until the sockets are due (`Moved`), or there is nothing to do but sleep.
    fn poll_rings(&mut self) -> Turn {
        let started_ns = self.now_ns();
        let (mut now_ns, mut moved_ns) = (started_ns, started_ns);
        while now_ns - started_ns < SOCKETS_EVERY_NS {
            for _ in 0..ROUNDS_PER_CLOCK_READ.div_ceil(self.polled.len().max(1)) {
                let mut waiting = 0;
                for at in (0..self.polled.len()).rev() {
                    match self.poll_ring(at, now_ns) {
                        Turn::Moved { .. } => moved_ns = now_ns,
                        Turn::Waiting => waiting += 1,
                        Turn::Idle => {}
                    }
                }
                if waiting == self.polled.len() {
                    return if waiting == 0 { Turn::Idle } else { Turn::Waiting };
                }
            }
            now_ns = self.now_ns();
            if now_ns - moved_ns > YIELD_AFTER_NS {
                std::thread::yield_now();
            }
        }
        Turn::Moved { wake: false }
    }

    #[inline]
    fn poll_ring(&mut self, at: usize, now_ns: u64) -> Turn {
        let index = self.polled[at];
        let Peer { stage: Stage::Admitted(client), socket, active_ns, is_polled } =
            &mut self.peers[index]
        else {
            unreachable!("only admitted peers are polled");
        };
        let mut turn = client.turn(&mut self.memcached);
        if turn == Ok(Turn::Idle) && now_ns.saturating_sub(*active_ns) > LINGER_NS {
            client.link.set_asleep(true);
            turn = client.turn(&mut self.memcached);
            if turn == Ok(Turn::Idle) {
                client.shrink();
                *is_polled = false;
                self.polled.swap_remove(at);
            }
        }
        if let Ok(Turn::Moved { wake }) = turn {
            *active_ns = now_ns;
            if wake {
                handshake::wake(socket);
            }
        }
        turn.unwrap_or_else(|_| {
            self.remove(index);
            Turn::Idle
        })
    }

    fn accept(&mut self, now_ns: u64) {
        let socket = match self.listener.accept() {
            Ok((socket, _)) => socket,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return,
            // Out of descriptors, most likely. The listener stays ready, and must not make this spin.
            Err(_) => return std::thread::sleep(std::time::Duration::from_nanos(DISK_EVERY_NS)),
        };
        if self.handshakes == MAX_HANDSHAKES {
            let greeted =
                self.peers.iter().filter(|(_, peer)| matches!(peer.stage, Stage::Greeted(_)));
            let oldest = greeted.min_by_key(|(_, peer)| peer.active_ns).map(|(index, _)| index);
            oldest.into_iter().for_each(|index| self.remove(index));
        }
        let watched = self.watch(&socket, self.peers.vacant_key() as u64);
        if let Ok(greeting) = watched.and_then(|()| gate::greet(&socket)) {
            self.peers.insert(Peer {
                stage: Stage::Greeted(greeting),
                socket,
                active_ns: now_ns,
                is_polled: false,
            });
            self.handshakes += 1;
        }
    }

    /// Handles a readable socket: a proof, a wake-up, or the client's end.
    fn attend(&mut self, index: usize, now_ns: u64) -> io::Result<()> {
        let Some(peer) = self.peers.get_mut(index) else { return Ok(()) };
        let heard = match &peer.stage {
            Stage::Greeted(greeting) => {
                let connected = |tenant| self.connected.get(&tenant).copied().unwrap_or(0);
                self.gate.admit(&peer.socket, greeting, &self.memcached, connected).map(|client| {
                    *self.connected.entry(client.tenant.id()).or_default() += 1;
                    self.handshakes -= 1;
                    peer.stage = Stage::Admitted(Box::new(client));
                })
            }
            Stage::Admitted(client) => {
                client.link.set_asleep(false);
                peer.socket.read(&mut [0; 64]).and_then(|bytes| {
                    if bytes == 0 { Err(ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
                })
            }
        };
        if matches!(peer.stage, Stage::Admitted(_)) {
            peer.active_ns = now_ns;
            if !std::mem::replace(&mut peer.is_polled, true) {
                self.polled.push(index);
            }
        }
        // An event can be left over from the slot's last peer.
        heard.or_else(
            |error| if error.kind() == ErrorKind::WouldBlock { Ok(()) } else { Err(error) },
        )
    }

    fn sweep(&mut self, now_ns: u64) {
        let unwelcome = self.peers.iter_mut().filter_map(|(index, peer)| {
            let stays = match &mut peer.stage {
                Stage::Greeted(_) => now_ns - peer.active_ns < HANDSHAKE_NS,
                Stage::Admitted(client) => client.is_welcome(),
            };
            (!stays).then_some(index)
        });
        unwelcome.collect::<Vec<_>>().into_iter().for_each(|index| self.remove(index));
    }

    fn remove(&mut self, index: usize) {
        let peer = self.peers.remove(index);
        if let Some(at) = self.polled.iter().position(|polled| *polled == index) {
            self.polled.swap_remove(at);
        }
        match &peer.stage {
            Stage::Greeted(_) => self.handshakes -= 1,
            Stage::Admitted(client) => {
                let tenant = client.tenant.id();
                if let Some(others @ 1..) = self.connected.remove(&tenant).map(|count| count - 1) {
                    self.connected.insert(tenant, others);
                }
            }
        }
    }
}
