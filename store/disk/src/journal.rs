//! Where workers leave durable tenants' commits for the thread that drives the disk.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use skelf_table::{Changes, Error, Journal};
use spin::mutex::SpinMutex;

use crate::entry::{commit_bytes, encode_commit};

/// A tenant's commits are refused while this much of its own, or of everyone's, awaits the disk.
const TENANT_BYTES: usize = 1 << 20;
const TOTAL_BYTES: usize = 4 << 20;
/// A buffer that grew beyond this is given back once it has been emptied.
const KEPT_BYTES: usize = 64 << 10;

/// What all journals share.
pub(crate) struct Inbox {
    /// The tenants whose buffers are not empty.
    pub waiting: SpinMutex<Vec<u64>>,
    bytes: AtomicUsize,
    /// The disk is full or failing.
    pub is_closed: AtomicBool,
    wake: Box<dyn Fn() + Send + Sync>,
}

impl Inbox {
    pub fn new(wake: Box<dyn Fn() + Send + Sync>) -> Arc<Self> {
        Arc::new(Self {
            waiting: SpinMutex::default(),
            bytes: AtomicUsize::new(0),
            is_closed: AtomicBool::new(false),
            wake,
        })
    }
}

/// One tenant's encoded commits, and the version of the last.
pub(crate) struct Buffer {
    tenant: u64,
    inbox: Arc<Inbox>,
    commits: SpinMutex<(Vec<u8>, u64)>,
}

impl Buffer {
    pub fn new(tenant: u64, inbox: Arc<Inbox>) -> Arc<Self> {
        Arc::new(Self { tenant, inbox, commits: SpinMutex::default() })
    }

    /// Moves the commits to the end of `group`, and returns the version of the last. `spare` is an
    /// empty buffer, swapped in so that workers do not wait for the copy.
    pub fn drain(&self, spare: &mut Vec<u8>, group: &mut Vec<u8>) -> u64 {
        let version = {
            let (bytes, version) = &mut *self.commits.lock();
            core::mem::swap(bytes, spare);
            *version
        };
        self.inbox.bytes.fetch_sub(spare.len(), Relaxed);
        group.append(spare);
        spare.shrink_to(KEPT_BYTES);
        version
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.inbox.bytes.fetch_sub(self.commits.get_mut().0.len(), Relaxed);
    }
}

impl Journal for Buffer {
    fn append(&self, previous: u64, version: u64, changes: Changes<'_>) -> Result<(), Error> {
        if self.inbox.is_closed.load(Relaxed) {
            return Err(Error::JournalClosed);
        }
        let mut commits = self.commits.lock();
        let (bytes, last) = &mut *commits;
        let before = bytes.len();
        if before >= TENANT_BYTES || self.inbox.bytes.load(Relaxed) >= TOTAL_BYTES {
            return Err(Error::JournalFull);
        }
        bytes.try_reserve(commit_bytes(changes.clone())).map_err(|_| Error::JournalFull)?;
        encode_commit(self.tenant, previous, version, changes, bytes);
        *last = version;
        self.inbox.bytes.fetch_add(bytes.len() - before, Relaxed);
        drop(commits);
        if before == 0 {
            self.inbox.waiting.lock().push(self.tenant);
            (self.inbox.wake)();
        }
        Ok(())
    }
}
