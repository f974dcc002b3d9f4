//! What a worker and a client take from the global allocator. They are driven directly, so that no
//! simulated network allocates in between.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use skelf_client::{Endpoint, Options, ReplyView, TenantKey, request};
use skelf_engine::{AccessKey, Activity, Config, Datagram, Outbox, Peer, Platform, Store, Worker};
use skelf_loader::Runner;
use skelf_loader_linux::Linux;
use skelf_table::Pool;
use skelf_wire::{
    Challenge, Codec, ErrorCode, Frames, Header, Hello, Kind, MAX_DATAGRAM_BYTES, Part, Prove,
    Request, Rest, Role, Secret, Status, Welcome, flags,
};

thread_local! {
    /// This thread's calls of the allocator, and the bytes that it holds.
    static ALLOCATED: Cell<(usize, isize)> = const { Cell::new((0, 0)) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count(calls: usize, bytes: isize) {
    ALLOCATED.with(|all| all.update(|before| (before.0 + calls, before.1 + bytes)));
}

// SAFETY: it only counts, and leaves the work to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(1, layout.size() as isize);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(1, layout.size() as isize);
        // SAFETY: as above.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(0, -(layout.size() as isize));
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}

/// Each reading of its clock takes a microsecond, so that slices end and requests queue.
#[derive(Default)]
struct Machine {
    now_ns: AtomicU64,
    is_short_of_memory: AtomicBool,
}

impl Platform for Machine {
    fn now_ns(&self) -> u64 {
        self.now_ns.fetch_add(1000, Relaxed)
    }

    fn unix_ms(&self) -> u64 {
        1
    }

    fn wake(&self, _worker: usize) {}

    fn can_spare(&self, _bytes: usize) -> bool {
        !self.is_short_of_memory.load(Relaxed)
    }
}

/// Counts the replies that say `Ok`, and keeps the last datagram.
struct Replies {
    successes: usize,
    last: Vec<u8>,
}

impl Outbox for Replies {
    fn send(&mut self, _peer: Peer, payload: &[u8]) -> bool {
        let frames = Frames::new(payload).map(Result::unwrap);
        self.successes += frames.filter(|frame| frame.header.status() == Status::Ok).count();
        payload.clone_into(&mut self.last);
        true
    }
}

struct Rig {
    machine: Arc<Machine>,
    worker: Box<Worker>,
    replies: Replies,
    frames: Vec<Vec<u8>>,
    nonce: u64,
}

const SECRET: Secret = Secret([3; 32]);
const PEER: Peer = Peer { addr: SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 2), 9), route: 0 };

impl Rig {
    /// One worker, and tenants 1 to 3.
    fn new() -> Self {
        let (config, machine) = (Config::new(1, 16 << 20, SECRET), Arc::<Machine>::default());
        let store = Store::new(config, machine.clone(), Pool::allocate(16 << 20));
        for id in 1..=3 {
            let tenant = store.add_tenant(id, "tenant", skelf_sim::policy(), None).unwrap();
            tenant.add_key(AccessKey { id: 1, role: Role::Data, secret: SECRET });
        }
        let worker = Worker::new(store, 0, Runner::new(&Linux).unwrap());
        let replies = Replies { successes: 0, last: Vec::with_capacity(MAX_DATAGRAM_BYTES) };
        Self { machine, worker, replies, frames: Vec::new(), nonce: 0 }
    }

    fn frame<'a>(&mut self, header: Header, body: &impl Codec<'a>) {
        let mut bytes = Vec::new();
        header.encode(body, &mut bytes);
        self.frames.push(bytes);
    }

    fn request(&mut self, header: Header, request: &Request<'_>) {
        let mut body = Vec::new();
        request.encode(&mut body);
        self.frame(Header { kind: request.kind(), ..header }, &Rest(&body));
    }

    /// Serves the frames as one batch. Returns how often the worker called the allocator.
    fn serve(&mut self) -> usize {
        let frames = std::mem::take(&mut self.frames);
        let batch: Vec<_> = frames.iter().map(|payload| Datagram { peer: PEER, payload }).collect();
        let before = ALLOCATED.get().0;
        self.replies.successes = 0;
        self.worker.receive(&batch, &mut self.replies);
        while self.worker.run(&mut self.replies) == Activity::Busy {}
        ALLOCATED.get().0 - before
    }

    fn ask<'a>(&mut self, header: Header, body: &impl Codec<'a>) -> (Status, Vec<u8>) {
        self.frame(header, body);
        self.serve();
        let reply = Frames::new(&self.replies.last).next().unwrap().unwrap();
        (reply.header.status(), reply.body.to_vec())
    }

    fn prove(&mut self, tenant: u64) -> (Status, Vec<u8>) {
        self.nonce += 1;
        let (_, challenge) = self.ask(Header::new(Kind::Hello, 0, self.nonce), &Hello::default());
        let prove = Prove::new(tenant, 1, &SECRET, Challenge::parse(&challenge).unwrap().cookie);
        self.ask(Header::new(Kind::Prove, 0, self.nonce), &prove)
    }

    fn connect(&mut self, tenant: u64) -> u64 {
        Welcome::parse(&self.prove(tenant).1).unwrap().connection
    }

    /// Begins a request of `total` bytes on a new connection.
    fn begin(&mut self, tenant: u64, total: u32) -> Status {
        let header = Header::new(Kind::Part, self.connect(tenant), 0);
        let data = Rest(&[0; skelf_wire::PART_BYTES]);
        let part = Part { total, index: 0, kind: Kind::Call, reserved: 0, data };
        self.ask(Header { flags: flags::REPORT, ..header }, &part).0
    }
}

#[test]
fn once_warm_neither_a_get_nor_a_put_nor_a_call_uses_the_allocator() {
    let mut rig = Rig::new();
    let store = rig.worker.store().clone();
    store.install(&store.tenant(1).unwrap(), "probe", 1, crate::probe()).unwrap();
    let (connection, one) = (rig.connect(1), 1u64.to_le_bytes());
    let requests = [
        request::put(0, b"key", &[7; 100]),
        request::get(0, b"key"),
        request::call("probe.time", b"with a read"),
        request::call("probe.wander", &one),
        // It yields, so it and the calls behind it go through a lane.
        request::call("probe.compare", b""),
    ];
    let mut id = 0;
    for request in &requests {
        // `compare` needs keys 0 and 1 to be equal.
        for key in [0, 1] {
            id += 1;
            let key = [key];
            rig.request(
                Header::new(Kind::Put, connection, id),
                &request::put(key[0].into(), &key, &one),
            );
        }
        rig.serve();
        for round in 0..40 {
            for lag in 0..200 {
                id += 1;
                rig.request(Header { lag, ..Header::new(Kind::Get, connection, id) }, request);
            }
            let allocations = rig.serve();
            assert_eq!(rig.replies.successes, 200, "{request:?}");
            assert!(round < 30 || allocations == 0, "{allocations} in round {round}: {request:?}");
        }
    }
}

#[test]
fn a_connection_holds_little_that_is_not_charged() {
    const CONNECTIONS: isize = 16;
    let mut rig = Rig::new();
    let fill = |rig: &mut Rig| {
        // A full window of ordered deletes, each parked until the first arrives.
        let connection = rig.connect(1);
        let delete = |id: u16| Header {
            flags: flags::ORDERED,
            behind: id.min(1),
            lag: id,
            ..Header::new(Kind::Delete, connection, id.into())
        };
        (1..1000).chain([0]).for_each(|id| rig.request(delete(id), &request::delete(0, b"key")));
        rig.serve();
        assert_eq!(rig.replies.successes, 1000);
        rig.frame(Header::new(Kind::Settle, connection, 1000), &Rest(&[]));
        rig.serve();
    };
    fill(&mut rig);
    let before = ALLOCATED.get().1;
    (0..CONNECTIONS).for_each(|_| fill(&mut rig));
    let each = (ALLOCATED.get().1 - before) / CONNECTIONS;
    assert!(each < 8 << 10, "each connection holds {each} bytes");
}

#[test]
fn greedy_tenants_leave_buffers_for_a_modest_one() {
    let mut rig = Rig::new();
    for tenant in [1, 2] {
        let refusal = (0..9).map(|_| rig.begin(tenant, 1 << 20)).find(|&begun| begun != Status::Ok);
        assert_eq!(refusal, Some(Status::Error(ErrorCode::Overloaded)));
    }
    assert_eq!(rig.begin(3, 100_000), Status::Ok);
}

#[test]
fn a_host_that_is_short_of_memory_serves_only_modest_wants() {
    let mut rig = Rig::new();
    rig.machine.is_short_of_memory.store(true, Relaxed);
    assert_eq!(rig.begin(1, 1 << 20), Status::Error(ErrorCode::Overloaded));
    assert_eq!(rig.begin(1, 100_000), Status::Ok);
    assert_eq!((0..20).filter(|_| rig.prove(2).0 == Status::Ok).count(), 8);
    rig.machine.is_short_of_memory.store(false, Relaxed);
    assert_eq!(rig.begin(2, 1 << 20), Status::Ok);
}

/// Keeps the last datagram that a client sent.
struct Last(Vec<u8>);

impl skelf_packet::Sender for Last {
    fn send(&mut self, _: skelf_packet::Peer, fill: impl FnOnce(&mut [u8]) -> usize) -> bool {
        self.0.resize(MAX_DATAGRAM_BYTES, 0);
        let length = fill(&mut self.0);
        self.0.truncate(length);
        true
    }

    fn flush(&mut self) {}
}

#[test]
fn a_warm_client_allocates_nothing_for_small_gets_and_puts() {
    let (mut rig, mut sent, mut successes) = (Rig::new(), Last(Vec::new()), 0);
    let mut endpoint = Endpoint::new(PEER.addr, &skelf_client::Config::default(), [1; 32]);
    let connection = endpoint.connect(&TenantKey { tenant: 1, id: 1, secret: SECRET });
    let mut round = |now_ns| {
        let before = ALLOCATED.get().0;
        for request in [request::put(0, b"k", &[1; 100]), request::get(0, b"k")] {
            endpoint.submit(now_ns, connection, &request, Options::default(), 0).unwrap();
        }
        let done = &mut |_, reply: skelf_client::Result<ReplyView<'_>>| {
            successes += usize::from(reply.is_ok())
        };
        endpoint.handle_timeout(now_ns, done);
        endpoint.poll_transmit(now_ns, &mut sent);
        let sending = ALLOCATED.get().0 - before;
        rig.frames.push(sent.0.clone());
        rig.serve();
        let before = ALLOCATED.get().0;
        endpoint.handle_datagram(now_ns, &rig.replies.last, done);
        sending + ALLOCATED.get().0 - before
    };
    let allocations: Vec<usize> = (0..100).map(|turn| round(turn * skelf_sim::MS)).collect();
    assert!(allocations[0] > 0 && allocations[5..] == [0; 95], "{allocations:?}");
    assert_eq!(successes, 200);
}
