//! The entry that the fuzz target and the property test share, and the rig that it runs on.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use skelf_engine::{Config, Platform, Policy, Store, Tenant};
use skelf_table::Pool;
use skelf_wire::Secret;
use skelf_wire::stream::{MAX_INPUT_BYTES, Next};

use crate::{Connection, Door, Server};

/// A clock that moves only when it is told to.
pub struct Clock {
    /// The Unix time.
    pub now_ms: AtomicU64,
}

impl Platform for Clock {
    fn now_ns(&self) -> u64 {
        self.unix_ms() * 1_000_000
    }
    fn unix_ms(&self) -> u64 {
        self.now_ms.load(Relaxed)
    }
    fn wake(&self, _: usize) {}
}

/// A store with one tenant, named `default`, and a server on it.
#[allow(missing_docs)]
pub struct Rig {
    pub clock: Arc<Clock>,
    pub store: Arc<Store>,
    pub tenant: Arc<Tenant>,
    pub server: Server,
}

/// A connection, and the input that it has not consumed.
pub struct Client {
    connection: Connection,
    input: Vec<u8>,
    /// What its last turn asked for.
    pub next: Next,
}

impl Rig {
    /// Starts at a fixed time, so that two rigs give the same versions.
    pub fn new(memory_bytes: usize, policy: Policy) -> Self {
        let clock = Arc::new(Clock { now_ms: AtomicU64::new(1_800_000_000_000) });
        let config = Config::new(1, memory_bytes as u64, Secret([1; 32]));
        let store = Store::new(config, clock.clone(), Pool::allocate(memory_bytes));
        let tenant = store.add_tenant(1, "default", policy, None).expect("an empty pool has room");
        Self { server: Server::new(Door::new(store.clone()), 0), clock, store, tenant }
    }

    /// A client that is bound to `tenant`, or must log in.
    pub fn connect(&self, tenant: Option<Arc<Tenant>>) -> Client {
        Client { connection: self.server.open(tenant), input: Vec::new(), next: Next::Input }
    }

    /// Takes turns until the connection wants input, waits or closes. Gives the output.
    pub fn send(&mut self, client: &mut Client, bytes: &[u8]) -> Vec<u8> {
        client.input.extend_from_slice(bytes);
        let mut replies = Vec::new();
        while client.next != Next::Close {
            let mut output = Vec::new();
            let progress =
                self.server.advance(&mut client.connection, None, &client.input, &mut output);
            client.input.drain(..progress.consumed);
            client.next = progress.next;
            replies.append(&mut output);
            if progress.next != Next::More {
                break;
            }
        }
        assert!(client.next != Next::Input || client.input.len() <= MAX_INPUT_BYTES);
        replies
    }
}

/// Sends `bytes` whole, and again in pieces whose size the last byte picks. The replies must agree.
pub fn fuzz(bytes: &[u8]) {
    let piece = bytes.last().map_or(1, |&last| usize::from(last % 16) + 1);
    let [whole, pieces] = [bytes.len().max(1), piece].map(|size| {
        let mut rig = Rig::new(4 << 20, Policy::default());
        let (mut bound, mut stranger) = (rig.connect(Some(rig.tenant.clone())), rig.connect(None));
        bytes.chunks(size).for_each(|chunk| drop(rig.send(&mut stranger, chunk)));
        assert_eq!(rig.tenant.heap().stats().records, 0);
        bytes.chunks(size).flat_map(|chunk| rig.send(&mut bound, chunk)).collect::<Vec<u8>>()
    });
    assert!(whole == pieces);
}
