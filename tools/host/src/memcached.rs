//! A worker's memcached connections.

use alloc::{sync::Arc, vec::Vec};
use core::sync::atomic::Ordering::Acquire;

use skelf_engine::Worker;
use skelf_memcached::{Connection, Door, Server};
use skelf_packet::stream::Tcp;
use skelf_wire::stream::{Next, Progress};

use crate::cores::Cores;
use crate::listeners::Listener;
use crate::streams::{Bounds, Service, Streams};

/// While datagrams keep a worker busy, it looks at quiet connections only this often. On sockets
/// each look is a system call.
const QUIET_POLL_NS: u64 = 50_000;

type Client = (Arc<Listener>, Connection);

pub(crate) struct Memcached {
    server: Server,
    streams: Streams<Client>,
    listeners: Vec<Arc<Listener>>,
    changes: u64,
    quiet_until_ns: u64,
}

struct Turn<'a> {
    server: &'a mut Server,
    listeners: &'a [Arc<Listener>],
    engine: &'a mut Worker,
    cores: &'a Cores,
}

impl Service for Turn<'_> {
    type Connection = Client;

    fn open(&mut self, port: u16) -> Option<Client> {
        let listener = self.listeners.iter().find(|listener| listener.port == port)?;
        Some((listener.clone(), self.server.open(listener.tenant.clone())))
    }

    fn held_bytes(&self, (_, connection): &Client) -> usize {
        connection.held_bytes()
    }

    fn is_short_of_memory(&self) -> bool {
        !self.cores.code.can_spare(0)
    }

    fn is_welcome(&mut self, (listener, connection): &mut Client) -> bool {
        listener.is_open() && connection.is_welcome()
    }

    fn advance(
        &mut self,
        (listener, connection): &mut Client,
        input: &[u8],
        output: &mut Vec<u8>,
    ) -> Progress {
        if !listener.is_open() {
            return Progress { consumed: 0, next: Next::Close };
        }
        self.server.advance(connection, Some(self.engine), input, output)
    }
}

impl Memcached {
    pub fn new(door: Arc<Door>, worker: usize, buffer_bytes: usize) -> Self {
        let streams = Streams::new(Bounds { buffer_bytes, idle_ns: u64::MAX });
        Self {
            server: Server::new(door, worker),
            streams,
            listeners: Vec::new(),
            changes: 0,
            quiet_until_ns: 0,
        }
    }

    pub fn deadline_ns(&self) -> u64 {
        self.streams.deadline_ns()
    }

    /// Serves connections for one slice. Returns whether there was, or is, anything to do.
    #[inline]
    pub fn turn(
        &mut self,
        tcp: &mut impl Tcp,
        engine: &mut Worker,
        cores: &Cores,
        now_ns: u64,
        datagrams_are_busy: bool,
    ) -> bool {
        let calling = self.server.poll();
        if datagrams_are_busy && now_ns < self.quiet_until_ns {
            return calling;
        }
        let changes = cores.listeners.changes.load(Acquire);
        if core::mem::replace(&mut self.changes, changes) != changes {
            self.follow(tcp, cores);
        }
        let mut turn = Turn { server: &mut self.server, listeners: &self.listeners, engine, cores };
        let busy = self.streams.turn(tcp, &mut turn, now_ns, || cores.machine.now_ns());
        if busy {
            engine.note_other_door();
        }
        self.quiet_until_ns = if busy { 0 } else { now_ns + QUIET_POLL_NS };
        busy || calling
    }

    #[cold]
    fn follow(&mut self, tcp: &mut impl Tcp, cores: &Cores) {
        let open = cores.listeners.open.lock().clone();
        let is_in = |all: &[Arc<Listener>], one: &Arc<Listener>| {
            all.iter().any(|other| Arc::ptr_eq(one, other))
        };
        for closed in self.listeners.iter().filter(|old| !is_in(&open, old)) {
            tcp.unlisten(closed.port);
        }
        for opened in open.iter().filter(|new| !is_in(&self.listeners, new)) {
            tcp.listen(opened.port).unwrap_or_else(|why| cores.machine.say(format_args!("{why}")));
        }
        self.listeners = open;
        self.streams.sweep_soon();
    }
}
