//! Commits: validation and writes, under the heap's lock.
//!
//! A lone write takes effect with one store to its slot. Several writes first lock all their slots,
//! which is the commit point, and then replace them one by one; a get does not pass a locked slot,
//! so none sees half a commit.

use alloc::sync::Arc;
use core::mem::take;

use crate::bucket::{Entry, Segment, Slot};
use crate::draft::Draft;
use crate::heap::Heap;
use crate::journal::Changes;
use crate::mapped::header;
use crate::memory::PAGE;
use crate::pin::Pin;
use crate::transaction::{Key, Transaction, Write};
use crate::writer::Writer;
use crate::{Error, MAX_KEY_BYTES};

/// What a key must hold for a lone write to go ahead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expect {
    /// Anything, or nothing.
    Any,
    /// Some record.
    Present,
    /// The record with this version, or none if it is 0.
    Version(u64),
}

impl Expect {
    /// No record.
    pub const ABSENT: Self = Self::Version(0);

    fn check(self, version: impl FnOnce() -> u64) -> Result<(), Error> {
        let met = match self {
            Self::Any => true,
            Self::Present => version() != 0,
            Self::Version(expected) => version() == expected,
        };
        if met { Ok(()) } else { Err(Error::Conflict) }
    }
}

impl Heap {
    /// Stores one record if the key is as expected, and returns its version.
    ///
    /// # Panics
    ///
    /// If the draft is another heap's.
    pub fn put(&self, draft: Draft, expect: Expect, now_ms: u64) -> Result<u64, Error> {
        self.shared.lock().commit(&mut [Write::Put(draft)], &[], None, now_ms, |writer, writes| {
            let (table, key) = writes[0].table_and_key(&[]);
            expect.check(|| writer.version_of(writes[0].hash(), table, key, now_ms))
        })
    }

    /// Deletes one key if it is as expected, and says whether it was present. Needs no memory.
    pub fn delete(
        &self,
        table: u64,
        key: &[u8],
        expect: Expect,
        now_ms: u64,
    ) -> Result<bool, Error> {
        if !(1..=MAX_KEY_BYTES).contains(&key.len()) {
            return Err(Error::KeyLength);
        }
        let hash = self.hash(table, key);
        let mut writes = [Write::Delete(Key { hash, table, bytes: 0..key.len() })];
        let writer = self.shared.lock();
        let version = writer.version_of(hash, table, key, now_ms);
        writer.commit(&mut writes, key, None, now_ms, |_, _| expect.check(|| version))?;
        Ok(version != 0)
    }

    /// If every read still holds, applies every write at once and returns their version. The
    /// transaction is then empty. After an error it is as it was.
    ///
    /// # Panics
    ///
    /// If a draft is another heap's.
    pub fn commit(&self, transaction: &mut Transaction, now_ms: u64) -> Result<u64, Error> {
        let Transaction { reads, writes, keys } = transaction;
        let check = |writer: &Writer<'_>, _: &[Write]| writer.validate(reads, keys, now_ms);
        let version = self.shared.lock().commit(writes, keys, None, now_ms, check)?;
        transaction.clear();
        Ok(version)
    }

    /// Checks that there is a moment, during this call, at which every read holds. It takes the
    /// lock only if it meets a concurrent commit.
    pub fn validate(&self, pin: &Pin, transaction: &Transaction, now_ms: u64) -> Result<(), Error> {
        let Transaction { reads, keys, .. } = transaction;
        let stamp = self.stamp();
        for (key, version) in reads {
            let record = self.get(pin, key.hash, key.table, &keys[key.bytes.clone()], now_ms);
            Expect::Version(*version).check(|| record.map_or(0, |record| record.version()))?;
        }
        // A version never comes back, so those all held at once; an absence can come back.
        if self.is_unchanged_since(stamp) || reads.iter().all(|&(_, version)| version != 0) {
            return Ok(());
        }
        self.shared.lock().validate(reads, keys, now_ms)
    }

    /// Empties table 0 at once, as one commit. Its memory comes back as it is needed.
    pub fn clear(&self) -> Result<(), Error> {
        let mut writer = self.shared.lock();
        if writer.state.read_only {
            return Err(Error::ReadOnly);
        }
        let version = writer.state.version + 1;
        writer.journal(version, Changes::clear())?;
        writer.clear_up_to(version);
        Ok(())
    }

    /// Stores a saved record under the version that it had.
    pub fn restore(&self, draft: Draft, version: u64) -> Result<(), Error> {
        self.raise_version(version);
        let version = Some(version.clamp(1, self.version()));
        self.shared
            .lock()
            .commit(&mut [Write::Put(draft)], &[], version, 0, |_, _| Ok(()))
            .map(drop)
    }

    /// Repeats a saved clear: records of table 0 with `version` or less are gone.
    pub fn restore_clear(&self, version: u64) {
        self.shared.lock().clear_up_to(version);
    }
}

impl Writer<'_> {
    fn clear_up_to(&mut self, version: u64) {
        self.state.version = self.state.version.max(version);
        self.state.sweep.start_soon();
        self.stamped(|writer| {
            // Other processes go first: a get that has seen the clear must not precede one that has not.
            writer.heap.mirror(header::CLEARED, version);
            writer.heap.cleared.store(version);
        });
    }

    fn validate(&self, reads: &[(Key, u64)], keys: &[u8], now_ms: u64) -> Result<(), Error> {
        reads.iter().try_for_each(|(key, version)| {
            let found = || self.version_of(key.hash, key.table, &keys[key.bytes.clone()], now_ms);
            Expect::Version(*version).check(found)
        })
    }

    /// Takes `self` so that the lock is free by the time the caller's drafts are dropped.
    fn commit(
        mut self,
        writes: &mut [Write],
        keys: &[u8],
        saved_version: Option<u64>,
        now_ms: u64,
        check: impl Fn(&Self, &[Write]) -> Result<(), Error>,
    ) -> Result<u64, Error> {
        for write in writes.iter() {
            if let Write::Put(draft) = write {
                assert!(core::ptr::eq(Arc::as_ptr(&draft.heap), self.heap), "another heap's draft");
            }
        }
        if self.state.read_only && !writes.is_empty() {
            return Err(Error::ReadOnly);
        }
        self.state.now_ms = self.state.now_ms.max(now_ms);
        // Eviction tells a record's age from its version, so versions count writes.
        let version = saved_version.unwrap_or(self.state.version + writes.len() as u64);
        self.with_room(2 * PAGE, |writer| {
            check(writer, writes)?;
            match writes {
                [] => Ok(()),
                [_] => writer.stamped(|writer| writer.write_one(writes, keys, version)),
                _ => writer.stamped(|writer| writer.write_many(writes, keys, version)),
            }
        })?;
        self.state.version = self.state.version.max(version);
        self.reclaim_some(writes.len());
        self.keep_headroom();
        Ok(version)
    }

    fn entry_of(&self, write: &Write, keys: &[u8]) -> Option<Entry> {
        let (table, key) = write.table_and_key(keys);
        self.find(write.hash(), table, key)
    }

    /// An empty slot for `hash`, after as many splits as that takes.
    fn vacancy(&mut self, hash: u64) -> Result<Entry, Error> {
        loop {
            match self.segment_of(hash).vacancy(self.heap.memory, hash) {
                Some(vacancy) => return Ok(vacancy),
                None => self.split(hash)?,
            }
        }
    }

    fn write_one(&mut self, writes: &mut [Write], keys: &[u8], version: u64) -> Result<(), Error> {
        let (hash, entry) = (writes[0].hash(), self.entry_of(&writes[0], keys));
        let is_insert = entry.is_none() && matches!(writes[0], Write::Put(_));
        let vacancy = is_insert.then(|| self.vacancy(hash)).transpose()?;
        self.journal(version, Changes::of(writes, keys))?;
        if let Some(entry) = entry {
            self.replace(entry, &mut writes[0], version);
        } else if let (Some(vacancy), Write::Put(draft)) = (vacancy, &mut writes[0]) {
            self.admit(draft.offset, version);
            Segment::insert(
                self.heap.memory,
                hash,
                vacancy,
                Slot::new(self.heap.memory, hash, take(&mut draft.offset)),
            );
        }
        Ok(())
    }

    fn write_many(&mut self, writes: &mut [Write], keys: &[u8], version: u64) -> Result<(), Error> {
        let prepared = writes
            .iter()
            .try_for_each(|write| self.lock_slot(write, keys))
            .and_then(|()| self.journal(version, Changes::of(writes, keys)));
        if prepared.is_err() {
            writes.iter().for_each(|write| self.unlock_slot(write, keys));
            return prepared;
        }
        // Backwards, so that the last write to a key unlocks it and the earlier ones are skipped.
        for write in writes.iter_mut().rev() {
            if let Some(entry) = self.entry_of(write, keys).filter(|entry| entry.slot.is_locked()) {
                self.replace(entry, write, version);
            }
        }
        Ok(())
    }

    /// Locks the key's slot. A new key's draft keeps its place.
    fn lock_slot(&mut self, write: &Write, keys: &[u8]) -> Result<(), Error> {
        let memory = self.heap.memory;
        if let Some(entry) = self.entry_of(write, keys) {
            entry.set(memory, entry.slot.with_lock(true));
        } else if let Write::Put(Draft { hash, offset, .. }) = *write {
            Segment::insert(
                memory,
                hash,
                self.vacancy(hash)?,
                Slot::new(memory, hash, offset).with_lock(true),
            );
        }
        Ok(())
    }

    fn unlock_slot(&mut self, write: &Write, keys: &[u8]) {
        match self.entry_of(write, keys) {
            Some(entry) if self.record(entry).version() == 0 => self.remove(write.hash(), entry),
            Some(entry) => entry.set(self.heap.memory, entry.slot.with_lock(false)),
            None => {}
        }
    }

    fn replace(&mut self, entry: Entry, write: &mut Write, version: u64) {
        match write {
            Write::Delete(key) => self.remove(key.hash, entry),
            Write::Put(draft) => {
                let offset = take(&mut draft.offset);
                self.admit(offset, version);
                entry.set(
                    self.heap.memory,
                    entry.slot.with_record(self.heap.memory, offset).with_lock(false),
                );
                if entry.slot.record() != offset {
                    self.dismiss(draft.hash, entry);
                }
            }
        }
    }
}
