//! A record that is being filled.

use alloc::sync::Arc;

use crate::Error;
use crate::heap::{Heap, Shared};
use crate::record::{Layout, Meta, Record, set_marks};

/// A record in the heap that no reader can see yet. Dropping it frees it.
pub struct Draft {
    pub(crate) heap: Arc<Shared>,
    /// 0 once a commit has taken the record.
    pub(crate) offset: u64,
    pub(crate) hash: u64,
}

impl Draft {
    /// The record as it stands, with version 0.
    #[inline]
    pub fn record(&self) -> Record<'_> {
        Record::at(self.heap.memory, self.offset, 0)
    }

    /// The value, which is 8-byte aligned and stays where it is when the draft moves.
    #[inline]
    pub fn value_mut(&mut self) -> &mut [u8] {
        let layout = self.record().layout;
        self.heap.memory.bytes_mut(self.offset + layout.value_at(), layout.value_len())
    }

    /// Stores the low three bits of `marks` with the record. They start as 0, and are not saved.
    pub fn set_marks(&mut self, marks: u8) {
        set_marks(self.heap.memory, self.offset, marks);
    }

    /// The key's hash.
    pub fn hash(&self) -> u64 {
        self.hash
    }
}

impl Drop for Draft {
    #[inline]
    fn drop(&mut self) {
        if self.offset != 0 {
            self.heap.lock().state.slabs.free(&self.heap.budget, self.offset);
        }
    }
}

impl Heap {
    /// A draft whose value is `value_len` zeros.
    pub fn draft(
        &self,
        table: u64,
        key: &[u8],
        value_len: usize,
        meta: Meta,
    ) -> Result<Draft, Error> {
        let mut draft = self.unfilled_draft(table, key, value_len, meta)?;
        draft.value_mut().fill(0);
        Ok(draft)
    }

    /// A draft that holds a copy of `value`.
    pub fn draft_from(
        &self,
        table: u64,
        key: &[u8],
        value: &[u8],
        meta: Meta,
    ) -> Result<Draft, Error> {
        let mut draft = self.unfilled_draft(table, key, value.len(), meta)?;
        draft.value_mut().copy_from_slice(value);
        Ok(draft)
    }

    fn unfilled_draft(
        &self,
        table: u64,
        key: &[u8],
        value_len: usize,
        meta: Meta,
    ) -> Result<Draft, Error> {
        let layout = Layout::new(table, key.len(), value_len, meta)?;
        let hash = self.hash(table, key);
        self.prefetch_bucket(hash);
        let offset = self.shared.lock().allocate(layout.block_bytes())?;
        layout.write(self.shared.memory, offset, table, key, meta);
        Ok(Draft { heap: self.shared.clone(), offset, hash })
    }
}
