//! The hook through which a durable tenant's commits reach the disk.

use alloc::sync::Arc;

use crate::Error;
use crate::heap::Heap;
use crate::record::Record;
use crate::transaction::Write;
use crate::writer::Writer;

/// One write of a commit.
#[derive(Clone, Copy, Debug)]
pub enum Change<'a> {
    /// A record is stored. Its version is not set yet.
    Put(Record<'a>),
    /// A key is deleted.
    Delete {
        /// The key's table.
        table: u64,
        /// The key.
        key: &'a [u8],
    },
    /// Table 0 is emptied.
    Clear,
}

/// The writes of one commit, in order.
#[derive(Clone)]
pub struct Changes<'a> {
    writes: core::slice::Iter<'a, Write>,
    keys: &'a [u8],
    clear: bool,
}

impl<'a> Changes<'a> {
    pub(crate) fn of(writes: &'a [Write], keys: &'a [u8]) -> Self {
        Self { writes: writes.iter(), keys, clear: false }
    }

    pub(crate) fn clear() -> Self {
        Self { clear: true, ..Self::of(&[], &[]) }
    }
}

impl<'a> Iterator for Changes<'a> {
    type Item = Change<'a>;

    fn next(&mut self) -> Option<Change<'a>> {
        if core::mem::take(&mut self.clear) {
            return Some(Change::Clear);
        }
        Some(match self.writes.next()? {
            Write::Put(draft) => Change::Put(draft.record()),
            Write::Delete(key) => {
                Change::Delete { table: key.table, key: &self.keys[key.bytes.clone()] }
            }
        })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let len = self.writes.len() + usize::from(self.clear);
        (len, Some(len))
    }
}

impl ExactSizeIterator for Changes<'_> {}

/// Receives a heap's commits in their serial order. Expiry and eviction are not commits.
pub trait Journal: Send + Sync {
    /// Records a commit, certain to happen unless this fails, that takes the heap from version
    /// `previous` to `version`. It runs under the heap's lock, so it must be quick.
    fn append(&self, previous: u64, version: u64, changes: Changes<'_>) -> Result<(), Error>;
}

impl Heap {
    /// Sends every later commit to `journal`. Removing a journal counts its commits as flushed.
    pub fn set_journal(&self, journal: Option<Arc<dyn Journal>>) {
        let mut writer = self.shared.lock();
        if journal.is_none() {
            self.set_flushed(self.shared.journaled.load());
        }
        writer.state.journal = journal;
    }

    /// Call this after an operation, read or write. If it gives a version, the operation may have
    /// seen a commit that is not on disk, and its reply must wait for [`Heap::is_flushed`].
    #[inline]
    pub fn unflushed(&self) -> Option<u64> {
        Some(self.shared.journaled.load()).filter(|&version| !self.is_flushed(version))
    }

    /// Whether every journaled commit up to `version` is on disk.
    #[inline]
    pub fn is_flushed(&self, version: u64) -> bool {
        self.shared.flushed.load() >= version
    }

    /// Reports that every commit up to `version` is on disk.
    pub fn set_flushed(&self, version: u64) {
        let flushed = &self.shared.flushed;
        loop {
            let before = flushed.load();
            if before >= version || flushed.replace(before, version) {
                return;
            }
        }
    }
}

impl Writer<'_> {
    pub fn journal(&self, version: u64, changes: Changes<'_>) -> Result<(), Error> {
        if let Some(journal) = &self.state.journal {
            journal.append(self.state.version, version, changes)?;
            self.heap.journaled.store(version);
        }
        Ok(())
    }
}
