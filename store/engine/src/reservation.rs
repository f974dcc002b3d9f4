//! Lets a call that keeps losing conflicts win one.
//!
//! The call reserves the keys that it read, as a 64-bit mask of their hashes, and other writers
//! that meet the mask stand back until it ends. This is advice only: validation still decides.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use skelf_table::Transaction;
use skelf_wire::ErrorCode;

use crate::{Error, Tenant};

/// The tenant's one reservation, released on drop.
pub(crate) struct Reservation(Arc<Tenant>);

impl Tenant {
    fn bit(&self, table: u64, key: &[u8]) -> u64 {
        1 << (self.heap().hash(table, key) % 64)
    }

    /// Refuses a write to any of `keys` that is reserved.
    #[inline]
    pub(crate) fn unreserved<'a>(
        &self,
        mut keys: impl Iterator<Item = (u64, &'a [u8])>,
    ) -> Result<(), Error> {
        let mask = self.reserved.load(Relaxed);
        if mask != 0 && keys.any(|(table, key)| mask & self.bit(table, key) != 0) {
            return Err(Error::new(ErrorCode::Overloaded, "a call has reserved a contended key"));
        }
        Ok(())
    }
}

impl Reservation {
    /// Adds what `transaction` read to the reservation in `held`, taking one if it is free.
    pub fn extend(held: &mut Option<Self>, tenant: &Arc<Tenant>, transaction: &Transaction) {
        let mask =
            transaction.reads().fold(0, |mask, (table, key, _)| mask | tenant.bit(table, key));
        if held.is_some() {
            tenant.reserved.fetch_or(mask, Relaxed);
        } else if mask != 0 && tenant.reserved.compare_exchange(0, mask, Relaxed, Relaxed).is_ok() {
            *held = Some(Self(tenant.clone()));
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.0.reserved.store(0, Relaxed);
    }
}
