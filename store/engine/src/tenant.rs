//! One tenant: its heap, keys, limits, extensions, counters and log.

use alloc::{format, string::String, sync::Arc, vec::Vec};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use skelf_table::Heap;
use skelf_wire::stats::{CallStats, FunctionStats, LogLine, TenantStats};
use skelf_wire::{ErrorCode, Limits, Role, Secret};
use spin::{RwLock, mutex::SpinMutex};

use crate::Error;
use crate::buffers::{Budget, Buffers};
use crate::extension::{Code, Extension, Function};
use crate::log::Log;
use crate::throttle::Throttle;

/// How the engine treats a tenant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    /// What it may use.
    pub limits: Limits,
    /// When full, it drops cold records.
    pub evict: bool,
    /// Its replies wait until its heap's journal is flushed.
    pub durable: bool,
    /// Its writes are refused.
    pub frozen: bool,
}

/// One of a tenant's keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AccessKey {
    /// Names it within the tenant.
    pub id: u32,
    /// What it may do.
    pub role: Role,
    /// What its holder proves.
    pub secret: Secret,
}

/// A tenant. The [`Store`](crate::Store) changes it; other doors use its heap directly.
// What every request reads comes first, and shares a cache line.
#[repr(C, align(64))]
pub struct Tenant {
    /// Rises when anything that a worker's route copies has changed.
    generation: AtomicU64,
    heap: Heap,
    id: u64,
    pub(crate) throttle: Throttle,
    /// The hashes, modulo 64, of keys that a starving call has reserved.
    pub(crate) reserved: AtomicU64,
    pub(crate) durable: AtomicBool,
    pub(crate) removed: AtomicBool,

    name: String,
    pub(crate) policy: RwLock<Policy>,
    pub(crate) keys: RwLock<Vec<AccessKey>>,
    extensions: RwLock<Vec<Arc<Extension>>>,
    pub(crate) buffers: Budget,
    pub(crate) all_buffers: Arc<Buffers>,
    pub(crate) connections: AtomicU32,
    pub(crate) queued: AtomicU32,
    pub(crate) reads: AtomicU64,
    pub(crate) writes: AtomicU64,
    pub(crate) refused: AtomicU64,
    calls: SpinMutex<CallStats>,
    pub(crate) log: SpinMutex<Log>,
}

impl Tenant {
    pub(crate) fn new(id: u64, name: &str, heap: Heap, all_buffers: Arc<Buffers>) -> Self {
        Self {
            generation: AtomicU64::new(0),
            heap,
            id,
            throttle: Throttle::default(),
            reserved: AtomicU64::new(0),
            durable: AtomicBool::new(false),
            removed: AtomicBool::new(false),
            name: name.into(),
            policy: RwLock::default(),
            keys: RwLock::default(),
            extensions: RwLock::default(),
            buffers: all_buffers.share(),
            all_buffers,
            connections: AtomicU32::new(0),
            queued: AtomicU32::new(0),
            reads: AtomicU64::new(0),
            writes: AtomicU64::new(0),
            refused: AtomicU64::new(0),
            calls: SpinMutex::default(),
            log: SpinMutex::default(),
        }
    }

    /// Its id, which is never reused.
    #[inline]
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its records. Whatever is done here joins the same serial order as requests and calls.
    #[inline]
    pub fn heap(&self) -> &Heap {
        &self.heap
    }

    /// Its limits and modes.
    pub fn policy(&self) -> Policy {
        *self.policy.read()
    }

    /// Whether it has been removed. Whoever still holds it should let go.
    #[inline]
    pub fn is_removed(&self) -> bool {
        self.removed.load(Relaxed)
    }

    /// Rises whenever its keys, limits, extensions or connections change, and when it is removed.
    #[inline]
    pub fn generation(&self) -> u64 {
        self.generation.load(Acquire)
    }

    pub(crate) fn changed(&self) {
        self.generation.fetch_add(1, Release);
    }

    /// For a durable tenant, the commit that a reply made now must wait for.
    #[inline]
    pub fn unflushed(&self) -> Option<u64> {
        if self.durable.load(Relaxed) { self.heap.unflushed() } else { None }
    }

    /// Its keys.
    pub fn keys(&self) -> Vec<AccessKey> {
        self.keys.read().clone()
    }

    /// One key.
    pub fn key(&self, id: u32) -> Option<AccessKey> {
        self.keys.read().iter().find(|key| key.id == id).copied()
    }

    /// Adds a key. The caller picks an id that is new, and bounds the number of keys.
    pub fn add_key(&self, key: AccessKey) {
        self.keys.write().push(key);
    }

    /// The current version of each extension.
    pub fn extensions(&self) -> Vec<Arc<Extension>> {
        self.extensions.read().clone()
    }

    /// The current version of one extension.
    pub fn extension(&self, name: impl AsRef<[u8]>) -> Option<Arc<Extension>> {
        let extensions = self.extensions.read();
        extensions.iter().find(|extension| extension.name.as_bytes() == name.as_ref()).cloned()
    }

    /// Finds `EXTENSION.FUNCTION`.
    pub(crate) fn function(&self, name: &[u8]) -> Option<Arc<Function>> {
        self.extension(name.split(|&byte| byte == b'.').next()?)?.function(name).cloned()
    }

    /// Says which half of a name that [`function`](Self::function) did not find is wrong.
    pub(crate) fn unknown_function(&self, name: &[u8]) -> Error {
        let name = crate::log::excerpt(name);
        let detail =
            match name.split_once('.').map(|(head, tail)| (head, tail, self.extension(head))) {
                None => format!("`{name}` is not of the form EXTENSION.FUNCTION"),
                Some((head, _, None)) => format!("there is no extension named `{head}`"),
                Some((head, tail, Some(extension))) => {
                    let known = crate::log::excerpt(
                        extension.code.program.functions().join(", ").as_bytes(),
                    );
                    format!("extension `{head}` has no function `{tail}`; it has: {known}")
                }
            };
        Error::new(ErrorCode::UnknownFunction, detail)
    }

    pub(crate) fn install(&self, name: &str, version: u64, code: Arc<Code>) -> Result<(), Error> {
        let new = Arc::new(Extension::new(name, version, code, self.extension(name).as_deref()));
        let limit = self.policy().limits.extensions;
        let mut extensions = self.extensions.write();
        if let Some(old) = extensions.iter_mut().find(|old| old.name == name) {
            let old = core::mem::replace(old, new);
            drop(extensions);
            // Unmapping may be slow, so it happens outside the lock.
            drop(old);
        } else if extensions.len() < limit as usize {
            extensions.push(new);
        } else {
            let detail = format!("the tenant has its limit of {limit} extensions");
            return Err(Error::new(ErrorCode::Quota, detail));
        }
        Ok(())
    }

    pub(crate) fn uninstall(&self, name: &str) -> Option<Arc<Extension>> {
        let mut extensions = self.extensions.write();
        let position = extensions.iter().position(|extension| extension.name == name)?;
        Some(extensions.remove(position))
    }

    /// Counts plain operations that came through another door.
    pub fn count(&self, reads: u64, writes: u64) {
        self.reads.fetch_add(reads, Relaxed);
        self.writes.fetch_add(writes, Relaxed);
    }

    pub(crate) fn count_calls(&self, function: &Function, stats: &CallStats) {
        if *stats != CallStats::default() {
            function.stats.lock().add(stats);
            self.calls.lock().add(stats);
        }
    }

    /// Its counters. A busy worker's latest tenth of a second may be missing.
    pub fn stats(&self) -> TenantStats {
        let (heap, extensions) = (self.heap.stats(), self.extensions());
        let functions = extensions.iter().flat_map(|extension| &extension.functions);
        let functions = functions
            .map(|function| FunctionStats {
                name: function.name.as_str().into(),
                calls: function.stats.lock().clone(),
            })
            .collect();
        TenantStats {
            id: self.id,
            name: self.name.clone(),
            records: heap.records,
            memory_bytes: heap.used_bytes,
            memory_limit_bytes: heap.quota_bytes,
            connections: self.connections.load(Relaxed).into(),
            queued: self.queued.load(Relaxed).into(),
            reads: self.reads.load(Relaxed),
            writes: self.writes.load(Relaxed),
            refused: self.refused.load(Relaxed),
            calls: self.calls.lock().clone(),
            functions,
        }
    }

    /// The lines that it still has whose sequence number is above `sequence`.
    pub fn log_after(&self, sequence: u64) -> Vec<LogLine> {
        self.log.lock().after(sequence)
    }
}
