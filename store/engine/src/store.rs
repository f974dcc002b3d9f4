//! What all workers share, and the ways that management changes it.

use alloc::{boxed::Box, collections::BTreeMap, sync::Arc, vec::Vec};
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU64};

use skelf_table::{Heap, HeapOptions, Pool, Region};
use skelf_wire::stats::{StoreStats, WorkerStats};
use skelf_wire::{ErrorCode, IDLE_TIMEOUT_MS, keyed_hash};
use spin::{RwLock, mutex::SpinMutex};

use crate::buffers::{Budget, Buffers};
use crate::connection::Connection;
use crate::directory::Directory;
use crate::queue::Waiting;
use crate::{Code, Config, Error, Platform, Policy, Tenant};

/// How many heaps, and how many connections, one step of upkeep visits.
const UPKEEP_STEP: usize = 64;
/// Versions start at the Unix time in milliseconds shifted by this, so they rise across restarts
/// unless a tenant made more than a million writes a millisecond.
const VERSION_SHIFT: u32 = 20;

/// What a worker shows to the others.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct Seat {
    pub waiting: Waiting,
    pub stats: SpinMutex<WorkerStats>,
}

/// How far the round of upkeep has come.
#[derive(Default)]
struct Upkeep {
    next_tenant: Option<u64>,
    next_slot: Option<usize>,
    again: bool,
}

/// The tenants and their connections. Changes should come from one thread at a time.
pub struct Store {
    pub(crate) config: Config,
    pub(crate) platform: Arc<dyn Platform>,
    pub(crate) directory: SpinMutex<Directory>,
    pub(crate) seats: Box<[Seat]>,
    /// One bit for each worker that is asleep, or about to be.
    pub(crate) resting: AtomicU64,
    /// Rises when workers may hold something that should be freed.
    pub(crate) changes: AtomicU64,
    /// Rises when a journal has been flushed.
    pub(crate) flushes: AtomicU64,
    pool: Arc<Pool>,
    tenants: RwLock<BTreeMap<u64, Arc<Tenant>>>,
    buffers: Arc<Buffers>,
    read_only: AtomicBool,
    draws: AtomicU64,
    upkeep: SpinMutex<Upkeep>,
    started_ns: u64,
}

impl Store {
    /// An empty store whose tenants' heaps come from `pool`.
    pub fn new(config: Config, platform: Arc<dyn Platform>, pool: Arc<Pool>) -> Arc<Self> {
        Arc::new(Self {
            directory: SpinMutex::default(),
            seats: (0..config.workers).map(|_| Seat::default()).collect(),
            resting: AtomicU64::new(0),
            changes: AtomicU64::new(0),
            flushes: AtomicU64::new(0),
            pool,
            tenants: RwLock::default(),
            buffers: Arc::new(Buffers {
                budget: Budget::new(config.buffer_bytes),
                platform: platform.clone(),
            }),
            read_only: AtomicBool::new(false),
            draws: AtomicU64::new(0),
            upkeep: SpinMutex::default(),
            started_ns: platform.now_ns(),
            config,
            platform,
        })
    }

    /// Its settings.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Its clocks.
    pub fn platform(&self) -> &dyn Platform {
        &*self.platform
    }

    /// The memory that tenants' heaps share.
    pub fn pool(&self) -> &Arc<Pool> {
        &self.pool
    }

    pub(crate) fn random(&self) -> u128 {
        let draw = self.draws.fetch_add(1, Relaxed).to_le_bytes();
        u128::from_le_bytes(keyed_hash(&self.config.seed, &[b"random", &draw]))
    }

    /// Adds a tenant with no keys. The caller picks an id never used before, and keeps names apart.
    /// Given a `region`, its heap lives there and not in the pool.
    pub fn add_tenant(
        &self,
        id: u64,
        name: &str,
        policy: Policy,
        region: Option<Region>,
    ) -> Result<Arc<Tenant>, Error> {
        if self.tenant(id).is_some() {
            return Err(Error::new(ErrorCode::Exists, "a tenant has this id already"));
        }
        let seed = self.random();
        let options = HeapOptions {
            seed: [seed as u64, (seed >> 64) as u64],
            version_floor: self.platform.unix_ms() << VERSION_SHIFT,
            ..HeapOptions::default()
        };
        let heap = match region {
            Some(region) => Heap::in_region(&self.pool, region, options),
            None => Heap::new(&self.pool, options),
        }?;
        let tenant = Arc::new(Tenant::new(id, name, heap, self.buffers.clone()));
        self.set_policy(&tenant, policy);
        self.tenants.write().insert(id, tenant.clone());
        Ok(tenant)
    }

    /// One tenant.
    pub fn tenant(&self, id: u64) -> Option<Arc<Tenant>> {
        self.tenants.read().get(&id).cloned()
    }

    /// One tenant, found by looking through them all.
    pub fn tenant_named(&self, name: &[u8]) -> Option<Arc<Tenant>> {
        self.tenants.read().values().find(|tenant| tenant.name().as_bytes() == name).cloned()
    }

    /// Rises, and wakes the workers, when they may hold something that should be freed.
    #[inline]
    pub fn changes(&self) -> u64 {
        self.changes.load(Relaxed)
    }

    /// Whether every worker is asleep, or about to be.
    pub fn is_idle(&self) -> bool {
        self.resting.load(Relaxed).count_ones() as usize == self.config.workers
    }

    /// Every tenant, by id.
    pub fn tenants(&self) -> Vec<Arc<Tenant>> {
        self.tenants.read().values().cloned().collect()
    }

    /// Removes a tenant. Its memory returns once workers and other holders have let go of it.
    pub fn remove_tenant(&self, id: u64) -> Option<Arc<Tenant>> {
        let tenant = self.tenants.write().remove(&id)?;
        tenant.removed.store(true, Relaxed);
        tenant.keys.write().clear();
        self.close_where(|connection| connection.tenant.id() == id);
        self.changed(&tenant);
        Some(tenant)
    }

    /// Changes a tenant's limits and modes, and lifts any throttling. If it is frozen, no commit is
    /// under way when this returns.
    pub fn set_policy(&self, tenant: &Tenant, policy: Policy) {
        *tenant.policy.write() = policy;
        tenant.durable.store(policy.durable, SeqCst);
        tenant.throttle.reset();
        tenant.heap().set_quota(policy.limits.memory_bytes);
        tenant.heap().set_evict(policy.evict);
        tenant.heap().set_read_only(policy.frozen || self.read_only.load(Relaxed));
        self.changed(tenant);
    }

    /// Refuses or allows every tenant's writes, as around the last snapshot.
    pub fn set_read_only(&self, read_only: bool) {
        self.read_only.store(read_only, Relaxed);
        for tenant in self.tenants() {
            tenant.heap().set_read_only(read_only || tenant.policy().frozen);
        }
    }

    /// Removes a key and closes its connections. Returns false if there was no such key.
    pub fn revoke_key(&self, tenant: &Tenant, key: u32) -> bool {
        let existed = tenant.key(key).is_some();
        tenant.keys.write().retain(|known| known.id != key);
        self.close_where(|connection| {
            (connection.tenant.id(), connection.key) == (tenant.id(), key)
        });
        self.changed(tenant);
        existed
    }

    /// Makes `code` the tenant's extension `name`. Calls in flight finish on the old code. The
    /// caller picks a `version` that this tenant has never had under this name.
    pub fn install(
        &self,
        tenant: &Tenant,
        name: &str,
        version: u64,
        code: Arc<Code>,
    ) -> Result<(), Error> {
        tenant.install(name, version, code).inspect(|()| self.changed(tenant))
    }

    /// Removes an extension. Returns false if there was none of that name.
    pub fn uninstall(&self, tenant: &Tenant, name: &str) -> bool {
        tenant.uninstall(name).inspect(|_| self.changed(tenant)).is_some()
    }

    /// Call this after `Heap::set_flushed`, so that workers send the replies that waited for it.
    pub fn journal_flushed(&self) {
        self.flushes.fetch_add(1, SeqCst);
        self.wake_all();
    }

    fn changed(&self, tenant: &Tenant) {
        tenant.changed();
        self.changes.fetch_add(1, SeqCst);
        self.wake_all();
    }

    fn wake_all(&self) {
        let resting = self.resting.load(SeqCst);
        let workers = (0..self.config.workers).filter(|worker| resting >> worker & 1 == 1);
        workers.for_each(|worker| self.platform.wake(worker));
    }

    pub(crate) fn close(&self, id: u64) {
        let removed = self.directory.lock().remove(id);
        if let Some(connection) = removed {
            connection.close();
            self.changes.fetch_add(1, SeqCst);
        }
    }

    fn close_where(&self, doomed: impl Fn(&Connection) -> bool) {
        for first in (0..).step_by(1024) {
            let (connections, more) = self.directory.lock().range(first, 1024);
            connections
                .iter()
                .filter(|c| doomed(c))
                .for_each(|connection| self.close(connection.id));
            if !more {
                break;
            }
        }
    }

    /// Does one bounded step of upkeep: expired records, abandoned transfers, silent connections.
    /// Call it again soon if it returns true, and otherwise within about a second.
    pub fn maintain(&self) -> bool {
        let upkeep = &mut *self.upkeep.lock();
        if upkeep.next_tenant.is_none() && upkeep.next_slot.is_none() {
            *upkeep = Upkeep { next_tenant: Some(0), next_slot: Some(0), again: false };
            self.pool.maintain();
        }
        if let Some(first) = upkeep.next_tenant.take() {
            let step = self
                .tenants
                .read()
                .range(first..)
                .take(UPKEEP_STEP)
                .map(|(_, t)| t.clone())
                .collect::<Vec<_>>();
            let now_ms = self.platform.unix_ms();
            step.iter().for_each(|tenant| upkeep.again |= tenant.heap().maintain(now_ms));
            upkeep.next_tenant =
                step.get(UPKEEP_STEP - 1).and_then(|last| last.id().checked_add(1));
        }
        if let Some(first) = upkeep.next_slot.take() {
            let (connections, more) = self.directory.lock().range(first, UPKEEP_STEP);
            connections.iter().for_each(|connection| self.tidy(connection));
            upkeep.next_slot = more.then_some(first + UPKEEP_STEP);
        }
        upkeep.again || upkeep.next_tenant.is_some() || upkeep.next_slot.is_some()
    }

    fn tidy(&self, connection: &Connection) {
        let now_ns = self.platform.now_ns();
        if now_ns > connection.heard_at_ns.load(Relaxed) + IDLE_TIMEOUT_MS * 1_000_000 {
            self.close(connection.id);
            self.wake_all();
        } else {
            connection.tidy(now_ns);
        }
    }

    /// Its counters. A busy worker's latest tenth of a second may be missing.
    pub fn stats(&self) -> StoreStats {
        let worker = |(index, seat): (usize, &Seat)| {
            let mut stats = seat.stats.lock().clone();
            stats.queued = seat.waiting.len() as u64;
            self.platform.add_network_stats(index, &mut stats);
            stats
        };
        let tenants = self.tenants.read().len() as u64;
        let connections = self.directory.lock().len() as u64;
        StoreStats {
            uptime_ms: (self.platform.now_ns() - self.started_ns) / 1_000_000,
            memory_total_bytes: self.pool.total_bytes(),
            memory_used_bytes: self.pool.used_bytes(),
            buffer_bytes: self.buffers.budget.used() as u64,
            tenants,
            connections,
            workers: self.seats.iter().enumerate().map(worker).collect(),
        }
    }
}
