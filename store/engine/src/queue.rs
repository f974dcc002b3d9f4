//! Requests that wait to start. Another worker may take these; a started one never moves.

use alloc::{collections::VecDeque, sync::Arc, vec::Vec};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use hashbrown::HashMap;
use skelf_wire::{ErrorCode, Header, Kind};
use spin::mutex::SpinMutex;

use crate::buffers::{Charge, Quota};
use crate::connection::Connection;
use crate::{Error, Peer, Tenant};

/// The most requests that one steal takes.
const MAX_STEAL: usize = 16;
/// How many jobs the emptied queues that a worker keeps may have room for, together.
const MAX_SPARE_JOBS: usize = 4096;

/// Where the result of a call from another door is left.
pub(crate) type Mailbox = SpinMutex<Option<Result<Vec<u8>, Error>>>;

/// Who waits for a request's result.
#[derive(Clone, Copy)]
pub(crate) enum Caller<'a> {
    Wire { connection: &'a Arc<Connection>, header: &'a Header, peer: Peer },
    Door { mailbox: &'a Arc<Mailbox>, name: &'static str },
}

/// A [`Caller`] that outlives the packet.
pub(crate) enum Origin {
    Wire { connection: Arc<Connection>, header: Header, peer: Peer },
    Door { mailbox: Arc<Mailbox>, name: &'static str },
}

impl Caller<'_> {
    #[inline]
    pub fn kind(&self) -> Kind {
        match self {
            Self::Wire { header, .. } => header.kind,
            Self::Door { .. } => Kind::Call,
        }
    }

    #[inline]
    pub fn has(&self, flag: u8) -> bool {
        matches!(self, Self::Wire { header, .. } if header.has(flag))
    }

    pub fn origin(&self) -> Origin {
        match *self {
            Self::Wire { connection, header, peer } => {
                Origin::Wire { connection: connection.clone(), header: *header, peer }
            }
            Self::Door { mailbox, name } => Origin::Door { mailbox: mailbox.clone(), name },
        }
    }
}

impl Origin {
    pub fn caller(&self) -> Caller<'_> {
        match self {
            Self::Wire { connection, header, peer } => {
                Caller::Wire { connection, header, peer: *peer }
            }
            Self::Door { mailbox, name } => Caller::Door { mailbox, name },
        }
    }

    pub fn header(&self) -> Option<&Header> {
        match self {
            Self::Wire { header, .. } => Some(header),
            Self::Door { .. } => None,
        }
    }
}

/// One place among a tenant's queued requests, given back on drop.
pub(crate) struct Place {
    pub tenant: Arc<Tenant>,
    charge: Charge,
    request_bytes: usize,
}

impl Place {
    /// Takes a place for a request of `bytes`, if fewer than `limit` are taken.
    pub fn take(tenant: &Arc<Tenant>, bytes: usize, limit: u32) -> Result<Self, Error> {
        let request_bytes = size_of::<Job>() + bytes;
        let charge = Charge::new(tenant, request_bytes, Quota::Exempt)?;
        let raise = |queued: u32| (queued < limit).then_some(queued + 1);
        let full = |_| Error::new(ErrorCode::Overloaded, "the tenant's queue is full");
        tenant.queued.fetch_update(Relaxed, Relaxed, raise).map_err(full)?;
        Ok(Self { tenant: tenant.clone(), charge, request_bytes })
    }

    /// Counts the memory that a part-run call holds as well.
    pub fn hold(&mut self, bytes: usize) -> Result<(), Error> {
        self.charge.grow_to(self.request_bytes + bytes, Quota::Exempt)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.tenant.queued.fetch_sub(1, Relaxed);
    }
}

/// A request that could not be finished as it arrived.
pub(crate) struct Job {
    pub origin: Origin,
    pub body: Vec<u8>,
    pub arrived_ns: u64,
    pub place: Place,
}

/// One worker's waiting requests, by tenant.
#[derive(Default)]
pub(crate) struct Waiting {
    queues: SpinMutex<Queues>,
    count: AtomicUsize,
}

#[derive(Default)]
struct Queues {
    /// No queue here is empty.
    by_tenant: HashMap<u64, VecDeque<Job>>,
    spare: Vec<VecDeque<Job>>,
    spare_jobs: usize,
}

impl Queues {
    fn pop(&mut self, tenant: u64) -> Option<Job> {
        let queue = self.by_tenant.get_mut(&tenant)?;
        let job = queue.pop_front();
        if queue.is_empty()
            && let Some(emptied) = self.by_tenant.remove(&tenant)
            && self.spare_jobs + emptied.capacity() <= MAX_SPARE_JOBS
        {
            self.spare_jobs += emptied.capacity();
            self.spare.push(emptied);
        }
        job
    }
}

impl Waiting {
    #[inline]
    pub fn len(&self) -> usize {
        self.count.load(Relaxed)
    }

    pub fn push(&self, job: Job) {
        let Queues { by_tenant, spare, spare_jobs } = &mut *self.queues.lock();
        let queue = by_tenant.entry(job.place.tenant.id());
        let mut reused = || spare.pop().inspect(|queue| *spare_jobs -= queue.capacity());
        queue.or_insert_with(|| reused().unwrap_or_default()).push_back(job);
        self.count.store(self.len() + 1, Relaxed);
    }

    pub fn pop(&self, tenant: u64) -> Option<Job> {
        let mut queues = self.queues.lock();
        let job = queues.pop(tenant)?;
        self.count.store(self.len() - 1, Relaxed);
        Some(job)
    }

    /// Takes up to half of the longest of a few queues, without waiting for the owner.
    pub fn steal(&self) -> arrayvec::ArrayVec<Job, MAX_STEAL> {
        let Some(mut queues) = self.queues.try_lock() else { return Default::default() };
        let lengths = queues.by_tenant.iter().take(8).map(|(&tenant, queue)| (queue.len(), tenant));
        let (length, tenant) = lengths.max().unwrap_or_default();
        let count = length.div_ceil(2).min(MAX_STEAL);
        self.count.store(self.len() - count, Relaxed);
        (0..count).map_while(|_| queues.pop(tenant)).collect()
    }
}
