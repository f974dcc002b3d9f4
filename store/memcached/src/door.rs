//! What every worker's memcached server shares: logins, counters and delayed flushes.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use skelf_engine::{Store, Tenant};
use spin::mutex::SpinMutex;

use crate::stats::Counters;

/// How often removed tenants are forgotten, and a refused flush is tried again.
const TIDY_MS: u64 = 1000;

#[derive(Default)]
struct Account {
    counters: Arc<Counters>,
    flush_at_ms: Option<u64>,
}

/// The memcached door into a store.
pub struct Door {
    pub(crate) store: Arc<Store>,
    pub(crate) opened_ns: u64,
    accounts: SpinMutex<BTreeMap<u64, Account>>,
    due_ms: AtomicU64,
}

/// A connection's right to a tenant.
pub(crate) struct Pass {
    pub tenant: Arc<Tenant>,
    pub counters: Arc<Counters>,
    /// The key that it logged in with, if it had to.
    pub key: Option<u32>,
    /// The tenant's generation when the key was last seen.
    checked: u64,
}

impl Pass {
    #[inline]
    pub fn is_good(&mut self) -> bool {
        let generation = self.tenant.generation();
        if generation != self.checked
            && !self.tenant.is_removed()
            && self.key.is_none_or(|id| self.tenant.key(id).is_some())
        {
            self.checked = generation;
        }
        generation == self.checked
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        self.counters.open_connections.fetch_sub(1, Relaxed);
    }
}

impl Door {
    /// Opens the door.
    pub fn new(store: Arc<Store>) -> Arc<Self> {
        let opened_ns = store.platform().now_ns();
        Arc::new(Self {
            store,
            opened_ns,
            accounts: SpinMutex::default(),
            due_ms: AtomicU64::new(0),
        })
    }

    pub(crate) fn admit(&self, tenant: Arc<Tenant>, key: Option<u32>) -> Pass {
        let counters = self.accounts.lock().entry(tenant.id()).or_default().counters.clone();
        counters.open_connections.fetch_add(1, Relaxed);
        counters.total_connections.fetch_add(1, Relaxed);
        Pass { tenant, counters, key, checked: u64::MAX }
    }

    /// The user is a tenant's name, and the password any of its keys' secrets, in hexadecimal.
    pub(crate) fn log_in(&self, user: &[u8], password: &[u8]) -> Option<Pass> {
        let mut secret = [0; 32];
        hex::decode_to_slice(password, &mut secret).ok()?;
        let tenant = self.store.tenant_named(user)?;
        // Hashes are compared, so that the time taken says nothing about the secret.
        let digest = |secret| {
            skelf_wire::keyed_hash(&self.store.config().seed, &[b"memcached login", secret])
        };
        let keys = tenant.keys();
        let offered = digest(&secret);
        let key = keys.iter().find(|key| digest(&key.secret.0) == offered)?.id;
        Some(self.admit(tenant, Some(key)))
    }

    /// Replaces the tenant's delayed flush.
    pub(crate) fn flush_later(&self, tenant: &Tenant, at_ms: Option<u64>) {
        let mut accounts = self.accounts.lock();
        accounts.entry(tenant.id()).or_default().flush_at_ms = at_ms;
        self.due_ms.fetch_min(at_ms.unwrap_or(u64::MAX), Relaxed);
    }

    /// Carries out delayed flushes. Each turn does this first; the host also calls it about once a
    /// second, for tenants whose connections are silent.
    #[inline]
    pub fn tick(&self, now_ms: u64) {
        if now_ms >= self.due_ms.load(Relaxed) {
            self.tidy(now_ms);
        }
    }

    #[cold]
    fn tidy(&self, now_ms: u64) {
        let mut accounts = self.accounts.lock();
        accounts.retain(|&id, account| {
            let Some(tenant) = self.store.tenant(id) else { return false };
            account.flush_at_ms.take_if(|at_ms| *at_ms <= now_ms && tenant.heap().clear().is_ok());
            true
        });
        let flushes = accounts
            .values()
            .filter_map(|account| account.flush_at_ms.filter(|&at_ms| at_ms > now_ms));
        self.due_ms.store(flushes.fold(now_ms + TIDY_MS, u64::min), Relaxed);
    }
}
