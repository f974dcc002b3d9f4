//! Accounts for memory that the engine holds on a tenant's behalf, outside its heap.

use alloc::sync::Arc;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use skelf_wire::ErrorCode;

use crate::{Error, Platform, Tenant};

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

/// The budget that all tenants share.
pub(crate) struct Buffers {
    pub budget: Budget,
    pub platform: Arc<dyn Platform>,
}

impl Buffers {
    /// What one tenant may take.
    pub fn share(&self) -> Budget {
        Budget::new((self.budget.limit / 8).max(MIN_SHARE_BYTES))
    }

    /// Takes `bytes` for a tenant that will then hold `held`.
    fn take(&self, bytes: usize, held: usize) -> bool {
        if held <= MODEST_BYTES {
            return self.budget.take(bytes, 0);
        }
        // The answer may take the allocator's lock, so small charges ask only now and then.
        let asks = held % MODEST_BYTES < bytes;
        (!asks || self.platform.can_spare(bytes)) && self.budget.take(bytes, self.budget.limit / 4)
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
        if !tenant.all_buffers.take(more, tenant.buffers.used()) {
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
            self.tenant.all_buffers.budget.give(less);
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
