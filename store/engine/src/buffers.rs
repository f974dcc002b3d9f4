//! Accounts for memory that the engine holds on a tenant's behalf, outside its heap.

use alloc::sync::Arc;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use skelf_wire::ErrorCode;

use crate::{Error, Tenant};

/// Room for one call with a full default arena and the largest request and reply.
const MIN_SHARE_BYTES: usize = 8 << 20;
/// The last quarter of the server's budget is for tenants that hold no more than this, so that a
/// few greedy ones cannot stop all the others from queueing a request.
const MODEST_BYTES: usize = 256 << 10;

/// A count of bytes that never passes its limit.
pub(crate) struct Budget {
    used: AtomicUsize,
    limit: usize,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self { used: AtomicUsize::new(0), limit }
    }

    /// What one tenant may take of this budget.
    pub fn share(&self) -> Self {
        Self::new((self.limit / 8).max(MIN_SHARE_BYTES))
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// Takes `bytes` if that leaves at least `spare`.
    fn take(&self, bytes: usize, spare: usize) -> bool {
        let raise = |used: usize| Some(used + bytes).filter(|&total| total + spare <= self.limit);
        self.used.fetch_update(Relaxed, Relaxed, raise).is_ok()
    }

    fn give(&self, bytes: usize) {
        self.used.fetch_sub(bytes, Relaxed);
    }
}

/// How bytes count against the tenant's memory limit. All count against its share of the buffers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Quota {
    /// They count, and are refused if the tenant is full.
    Required,
    /// They count if there is room. A full tenant can still read and delete.
    IfRoom,
    /// They do not count.
    Exempt,
}

/// Bytes taken from a tenant's budgets, and given back on drop.
pub(crate) struct Charge {
    tenant: Arc<Tenant>,
    bytes: usize,
    /// How many of them the tenant's heap has been told of.
    in_quota: usize,
}

impl Charge {
    pub fn none(tenant: &Arc<Tenant>) -> Self {
        Self { tenant: tenant.clone(), bytes: 0, in_quota: 0 }
    }

    pub fn new(tenant: &Arc<Tenant>, bytes: usize, quota: Quota) -> Result<Self, Error> {
        let mut charge = Self::none(tenant);
        charge.grow_to(bytes, quota).map(|()| charge)
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn grow_to(&mut self, bytes: usize, quota: Quota) -> Result<(), Error> {
        let (tenant, more) = (&self.tenant, bytes.saturating_sub(self.bytes));
        if more == 0 {
            return Ok(());
        }
        if !tenant.buffers.take(more, 0) {
            return Err(Error::new(ErrorCode::Overloaded, "the tenant's buffers are full"));
        }
        let greedy = tenant.buffers.used() > MODEST_BYTES;
        if !tenant.all_buffers.take(more, if greedy { tenant.all_buffers.limit / 4 } else { 0 }) {
            tenant.buffers.give(more);
            return Err(Error::new(ErrorCode::Overloaded, "the server's buffers are full"));
        }
        self.bytes = bytes;
        match (quota != Quota::Exempt).then(|| self.tenant.heap().charge(more as u64)) {
            Some(Ok(())) => self.in_quota += more,
            Some(Err(full)) if quota == Quota::Required => {
                self.shrink_to(bytes - more);
                return Err(full.into());
            }
            _ => {}
        }
        Ok(())
    }

    pub fn shrink_to(&mut self, bytes: usize) {
        let less = self.bytes.saturating_sub(bytes);
        if less > 0 {
            self.bytes = bytes;
            self.tenant.buffers.give(less);
            self.tenant.all_buffers.give(less);
            self.tenant.heap().uncharge(self.in_quota.saturating_sub(bytes) as u64);
            self.in_quota = self.in_quota.min(bytes);
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}
