//! The engine alone: workers in this process, handed frames with no network between.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use skelf_engine::{AccessKey, Config, Datagram, Outbox, Peer, Platform, Policy, Store, Worker};
use skelf_loader::Runner;
use skelf_table::Pool;
use skelf_wire::{
    Challenge, Codec, Frame, Frames, Header, Hello, Kind, Limits, Prove, Record, Rest, Role,
    Secret, Status, WINDOW, Welcome,
};

use crate::load::{Dialect, Port, TICKETS, Ycsb};
use crate::workload::{Data, Op, Verb, value};

const SECRET: Secret = Secret([1; 32]);
const PEER: Peer = Peer { addr: SocketAddrV4::new(Ipv4Addr::LOCALHOST, 1), route: 0 };

struct Clock(Instant);

impl Platform for Clock {
    fn now_ns(&self) -> u64 {
        self.0.elapsed().as_nanos() as u64
    }

    fn unix_ms(&self) -> u64 {
        1 + self.now_ns() / 1_000_000
    }

    fn wake(&self, _: usize) {}
}

/// A store with `tenants` empty tenants, whose ids start at 0.
pub fn store(workers: usize, tenants: u16, memory_bytes: usize) -> Result<Arc<Store>> {
    let pool = Pool::new([skelf_server::tenant_memory(memory_bytes)?]);
    let store = Store::new(
        Config::new(workers, memory_bytes as u64, SECRET),
        Arc::new(Clock(Instant::now())),
        pool,
    );
    let policy = Policy {
        limits: Limits { memory_bytes: u64::MAX, ..Limits::default() },
        ..Policy::default()
    };
    for id in 0..tenants {
        let tenant = store.add_tenant(id.into(), "bench", policy, None)?;
        tenant.add_key(AccessKey { id: 0, role: Role::Data, secret: SECRET });
    }
    Ok(store)
}

/// Datagrams back to back, and where each ends.
#[derive(Default)]
struct Replies(Vec<u8>, Vec<usize>);

impl Outbox for Replies {
    fn send(&mut self, _: Peer, payload: &[u8]) -> bool {
        self.0.extend_from_slice(payload);
        self.1.push(self.0.len());
        true
    }
}

impl Replies {
    fn frames(&self) -> impl Iterator<Item = Frame<'_>> {
        let starts = std::iter::once(&0).chain(&self.1);
        starts.zip(&self.1).flat_map(|(&start, &end)| Frames::new(&self.0[start..end]).flatten())
    }
}

/// A port straight into one worker, which serves each batch as it is flushed.
pub struct Seat {
    worker: Box<Worker>,
    /// By [`Op::tenant`].
    connections: Vec<u64>,
    dialect: Ycsb,
    /// This batch's operations and tickets. Their ids count up from `first_id`.
    batch: Vec<(Op, u32)>,
    first_id: u64,
    requests: Vec<u8>,
    body: Vec<u8>,
    replies: Replies,
}

impl Seat {
    /// Worker `index`, connected to `data.tenants` tenants from `first_tenant` on.
    pub fn new(store: &Arc<Store>, index: usize, first_tenant: u16, data: Data) -> Result<Self> {
        let worker = Worker::new(store.clone(), index, Runner::new(&skelf_loader_linux::Linux)?);
        let (connections, batch, requests, body, replies) = Default::default();
        let mut seat = Self {
            worker,
            connections,
            dialect: Ycsb::new(data, false),
            batch,
            first_id: 0,
            requests,
            body,
            replies,
        };
        for tenant in (first_tenant..first_tenant + data.tenants).map(u64::from) {
            let cookie =
                Challenge::parse(&seat.exchange(Kind::Hello, tenant, &Hello::default())?)?.cookie;
            let welcome =
                seat.exchange(Kind::Prove, tenant, &Prove::new(tenant, 0, &SECRET, cookie))?;
            seat.connections.push(Welcome::parse(&welcome)?.connection);
        }
        Ok(seat)
    }

    fn exchange<'a>(&mut self, kind: Kind, nonce: u64, body: &impl Codec<'a>) -> Result<Vec<u8>> {
        Header::new(kind, 0, nonce).encode(body, &mut self.requests);
        self.flush()?;
        Ok(self.replies.frames().next().context("no answer")?.body.to_vec())
    }
}

impl Port for Seat {
    #[inline]
    fn send(&mut self, op: Op, ticket: u32) -> Result<()> {
        let (request, _) = self.dialect.request(op);
        self.body.clear();
        request.encode(&mut self.body);
        let (lag, connection) = (self.batch.len(), self.connections[usize::from(op.tenant)]);
        ensure!(lag < WINDOW.min(TICKETS), "the batch is too long");
        let header = Header {
            lag: lag as u16,
            ..Header::new(request.kind(), connection, self.first_id + lag as u64)
        };
        header.encode(&Rest(&self.body), &mut self.requests);
        self.batch.push((op, ticket));
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.replies.0.clear();
        self.replies.1.clear();
        self.worker.receive(&[Datagram { peer: PEER, payload: &self.requests }], &mut self.replies);
        self.worker.run(&mut self.replies);
        self.requests.clear();
        Ok(())
    }

    fn poll(&mut self, ended: &mut Vec<u32>) -> Result<()> {
        let before = ended.len();
        for Frame { header, body } in self.replies.frames() {
            let (op, ticket) = self.batch[(header.id - self.first_id) as usize];
            let stored =
                || Option::<Record<'_>>::parse(body).ok().flatten().map(|record| record.value);
            let right = op.verb != Verb::Get || stored() == Some(&value(op.item));
            ensure!(header.status() == Status::Ok && right, "a wrong reply to {op:?}");
            ended.push(ticket);
        }
        ensure!(ended.len() - before == self.batch.len(), "a reply is missing");
        self.first_id += self.batch.drain(..).len() as u64;
        Ok(())
    }
}
