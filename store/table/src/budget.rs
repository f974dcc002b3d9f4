//! A tenant's quota, and the pages taken against it.

use alloc::sync::Arc;

use crate::memory::PAGE;
use crate::sync::Word;
use crate::{Error, Pool};

pub(crate) struct Budget {
    pub pool: Arc<Pool>,
    pub quota: Word,
    /// Pages held, and what the engine has charged for its own buffers.
    pub used: Word,
}

impl Budget {
    pub fn charge(&self, bytes: u64) -> Result<(), Error> {
        loop {
            let used = self.used.load();
            if used.saturating_add(bytes) > self.quota.load() {
                return Err(Error::TenantFull);
            }
            if self.used.replace(used, used + bytes) {
                return Ok(());
            }
        }
    }

    pub fn is_exceeded(&self) -> bool {
        self.used.load() > self.quota.load()
    }

    pub fn take(&self, pages: u32) -> Result<u32, Error> {
        self.charge(u64::from(pages) * PAGE)?;
        if !self.pool.can_spare(pages) {
            self.used.subtract(u64::from(pages) * PAGE);
            return Err(Error::MachineFull);
        }
        self.take_charged(pages)
    }

    /// Pages whatever the quota, and from the pool's reserve if need be.
    pub fn overdraw(&self, pages: u32) -> Result<u32, Error> {
        self.used.add(u64::from(pages) * PAGE);
        self.take_charged(pages)
    }

    fn take_charged(&self, pages: u32) -> Result<u32, Error> {
        self.pool.take(pages).ok_or_else(|| {
            self.used.subtract(u64::from(pages) * PAGE);
            Error::MachineFull
        })
    }

    pub fn give(&self, page: u32, pages: u32) {
        self.pool.give(page, pages);
        self.used.subtract(u64::from(pages) * PAGE);
    }
}
