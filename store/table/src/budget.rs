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
        self.take_charged(pages)
    }

    /// One page whatever the quota, for work that gives back more.
    pub fn overdraw(&self) -> Result<u32, Error> {
        self.used.add(PAGE);
        self.take_charged(1)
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
