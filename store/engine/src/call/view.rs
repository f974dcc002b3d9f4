//! One attempt's view of the store: what an extension's imports reach at the server.
#![allow(unsafe_code)]

use alloc::{string::String, vec::Vec};
use core::cell::Cell;

use skelf_loader::{Host, Keys, Lookup, Stop};
use skelf_table::{Draft, Heap, Hint, Meta, Pin, Reach, Record, Stamp, Transaction};
use skelf_wire::{
    MAX_CALL_READ_BYTES, MAX_CALL_WRITE_BYTES, MAX_CALL_WRITES, MAX_LIST_ITEMS, MAX_VALUE_BYTES,
};

use crate::log::{MAX_CALL_LINES, excerpt};
use crate::{Error, Platform, plain};

/// The clock is read after this much work, where a store call counts 1 and a bare yield counts all.
const WORK_PER_CLOCK_READ: u32 = 8;
/// More at once would overrun the first-level cache's queue of misses.
const WARMED_RECORDS: usize = 8;
/// About what one entry of a read or write set takes, beside its key.
const ENTRY_BYTES: usize = 48;

/// What an attempt has gathered. It must outlive the attempt's last poll.
#[derive(Default)]
pub(crate) struct Attempt {
    /// The pin that keeps every record read in place, and the moment before the first read.
    pub pinned: Option<(Pin, Stamp)>,
    pub now_ms: u64,
    pub transaction: Transaction,
    pub reply: Vec<u8>,
    pub log: Vec<String>,
    /// Why the store ended it, when it says [`Stop::Other`].
    pub refusal: Option<Error>,
    /// Whether it has read a record that will expire.
    pub expiring: bool,
    /// The hashes of the multiget that it last paused for. The hints are found under `pinned`.
    announced: Vec<(u64, Cell<Hint>)>,
    /// How many of those it has read.
    collected: usize,
    /// By handle. A handle is never reused within an attempt.
    drafts: Vec<Option<Draft>>,
    read_bytes: usize,
    write_bytes: usize,
    writes: usize,
}

impl Attempt {
    /// About how much memory it holds outside the tenant's heap.
    #[inline]
    pub fn footprint(&self) -> usize {
        let entries = self.transaction.reads().len() + self.writes;
        self.reply.capacity() + 2 * (self.read_bytes + entries * ENTRY_BYTES)
    }

    /// The size of what it has read the keys of, and written.
    pub fn key_and_value_bytes(&self) -> usize {
        self.read_bytes + self.write_bytes
    }

    /// How many records it has touched.
    pub fn records(&self) -> usize {
        self.transaction.reads().len() + self.writes
    }

    /// What [`skelf_table::find_hints`] needs for the multiget that it has paused for.
    #[inline]
    pub fn announced<'a>(
        &'a self,
        heap: &'a Heap,
    ) -> impl Iterator<Item = (&'a Heap, u64, &'a Cell<Hint>)> {
        self.announced.iter().map(move |(hash, hint)| (heap, *hash, hint))
    }

    /// Brings the first few of those records nearer, just before it goes on.
    #[inline]
    pub fn warm(&self) {
        self.announced
            .iter()
            .take(WARMED_RECORDS)
            .for_each(|(_, hint)| hint.get().warm(Reach::Head));
    }

    #[inline(always)]
    fn note_read(
        &mut self,
        hash: u64,
        table: u64,
        key: &[u8],
        record: Option<Record<'_>>,
    ) -> Result<(), Stop> {
        self.read_bytes += key.len();
        if self.transaction.reads().len() == MAX_LIST_ITEMS || self.read_bytes > MAX_CALL_READ_BYTES
        {
            return Err(Stop::ReadSetTooLarge);
        }
        self.transaction.read(hash, table, key, record.map_or(0, |record| record.version()));
        self.expiring |= record.is_some_and(|record| record.expires_at_ms() != 0);
        Ok(())
    }

    /// Forgets everything. The invocation that used it must never be polled again.
    #[inline]
    pub fn reset(&mut self) {
        if self.footprint() > 64 << 10 {
            *self = Self::default();
        }
        self.transaction.clear();
        self.reply.clear();
        self.log.clear();
        self.drafts.clear();
        self.announced.clear();
        (self.expiring, self.collected) = (false, 0);
        (self.pinned, self.refusal) = (None, None);
        (self.read_bytes, self.write_bytes, self.writes) = (0, 0, 0);
    }
}

/// The [`Host`] of one slice.
pub(crate) struct View<'a> {
    pub attempt: &'a mut Attempt,
    pub heap: &'a Heap,
    pub args: &'a [u8],
    pub worker: usize,
    pub clock: &'a dyn Platform,
    pub slice_ends_ns: u64,
    /// Store calls since the clock was read.
    pub work: u32,
    /// Whether a store call has been made since the extension last asked about its slice.
    pub stored: bool,
    pub may_pause: bool,
}

impl View<'_> {
    /// The next record of a multiget that was paused for, and its hash, if the hint for it holds.
    #[inline(always)]
    fn hinted(&mut self, table: u64, key: &[u8]) -> Option<(u64, Record<'static>)> {
        let Attempt { announced, collected, pinned, writes, now_ms, .. } = &mut *self.attempt;
        let (hash, hint) = announced.get(*collected)?;
        *collected += 1;
        // The call's own writes come first.
        let (pin, _) = pinned.as_ref().filter(|_| *writes == 0)?;
        // SAFETY: `announce` took this pin before any hint was found, and `reset` drops both. The
        // record is used only as rule 1 below says.
        Some((*hash, unsafe {
            self.heap.get_hinted(pin, hint.get(), table, key, *now_ms)?.detach()
        }))
    }

    #[inline(never)]
    fn look_up(&mut self, table: u64, key: &[u8]) -> Result<Option<Record<'_>>, Stop> {
        let (heap, hash) = (self.heap, self.heap.hash(table, key));
        let attempt = &mut *self.attempt;
        if attempt.writes > 0 && attempt.transaction.written(hash, table, key).is_some() {
            return Ok(attempt.transaction.written(hash, table, key).flatten());
        }
        let (pin, _) = attempt.pinned.get_or_insert_with(|| (heap.pin(self.worker), heap.stamp()));
        // SAFETY: the attempt keeps the pin, and is borrowed for as long as the result.
        let record =
            heap.get(pin, hash, table, key, attempt.now_ms).map(|found| unsafe { found.detach() });
        attempt.note_read(hash, table, key, record).map(|()| record)
    }

    fn draft(
        &mut self,
        bytes: usize,
        make: impl FnOnce(&Heap) -> Result<Draft, skelf_table::Error>,
    ) -> Result<Draft, Stop> {
        self.count_write(bytes)?;
        make(self.heap).map_err(|error| {
            self.attempt.refusal = Some(error.into());
            Stop::Other
        })
    }

    fn count_write(&mut self, bytes: usize) -> Result<(), Stop> {
        self.stored = true;
        // Copying a long value is worth a look at the clock.
        self.work += (bytes >> 10) as u32;
        self.attempt.writes += 1;
        self.attempt.write_bytes += bytes;
        let fits = self.attempt.writes <= MAX_CALL_WRITES
            && self.attempt.write_bytes <= MAX_CALL_WRITE_BYTES;
        if fits { Ok(()) } else { Err(Stop::WriteSetTooLarge) }
    }

    fn take_draft(&mut self, handle: u64) -> Result<Draft, Stop> {
        self.attempt.drafts.get_mut(handle as usize).and_then(Option::take).ok_or(Stop::BadHandle)
    }
}

// SAFETY: all that the extension can point to belongs to the `Attempt`, which `Call` resets only
// after it has recycled the invocation.
// 1. Stored values stay under its pin. Its own writes are drafts that its transaction keeps, even
//    once overwritten, until the commit that follows the last poll.
// 2. Arguments too long to be copied are in the body of a `Job`, which lives as long as the call.
// 3. A draft's bytes are in the tenant's heap, and do not move with the `Draft`.
// 4. Each poll of an invocation gets a view of the same `Attempt`.
unsafe impl Host for View<'_> {
    fn args(&self) -> &[u8] {
        self.args
    }

    fn now_ms(&mut self) -> u64 {
        self.attempt.now_ms
    }

    #[inline(always)]
    fn get(&mut self, table: u64, key: &[u8]) -> Result<Lookup<'_>, Stop> {
        self.stored = true;
        let record = match self.hinted(table, key) {
            Some((hash, record)) => {
                self.attempt.note_read(hash, table, key, Some(record)).map(|()| Some(record))?
            }
            None => self.look_up(table, key)?,
        };
        Ok(record.map_or(Lookup::Absent, |record| Lookup::Found {
            value: record.value(),
            version: record.version(),
            expires_at_ms: record.expires_at_ms(),
        }))
    }

    fn announce(&mut self, table: u64, keys: Keys<'_>) -> Result<bool, Stop> {
        let (heap, Attempt { announced, collected, pinned, .. }) = (self.heap, &mut *self.attempt);
        // An extension may ask again after its pause.
        if !announced.is_empty() && *collected == 0 {
            return Ok(true);
        }
        announced.clear();
        *collected = 0;
        if self.may_pause {
            pinned.get_or_insert_with(|| (heap.pin(self.worker), heap.stamp()));
            let hashes = keys.take(plain::STAGE).map(|key| heap.hash(table, key));
            announced.extend(hashes.map(|hash| (hash, Cell::default())));
        } else {
            plain::prefetch(heap, keys.map(|key| (table, key)));
        }
        Ok(announced.is_empty())
    }

    fn alloc(&mut self, table: u64, key: &[u8], len: usize) -> Result<(u64, &mut [u8]), Stop> {
        let draft =
            self.draft(key.len() + len, |heap| heap.draft(table, key, len, Meta::default()))?;
        let handle = self.attempt.drafts.len();
        self.attempt.drafts.push(None);
        Ok((handle as u64, self.attempt.drafts[handle].insert(draft).value_mut()))
    }

    fn put(&mut self, handle: u64) -> Result<(), Stop> {
        self.stored = true;
        self.take_draft(handle).map(|draft| self.attempt.transaction.put(draft))
    }

    fn discard(&mut self, handle: u64) -> Result<(), Stop> {
        self.take_draft(handle).map(drop)
    }

    fn set(
        &mut self,
        table: u64,
        key: &[u8],
        value: &[u8],
        expires_at_ms: u64,
    ) -> Result<(), Stop> {
        let meta = Meta { expires_at_ms, ..Meta::default() };
        let draft =
            self.draft(key.len() + value.len(), |heap| heap.draft_from(table, key, value, meta))?;
        self.attempt.transaction.put(draft);
        Ok(())
    }

    fn delete(&mut self, table: u64, key: &[u8]) -> Result<(), Stop> {
        self.count_write(key.len())?;
        self.attempt.transaction.delete(self.heap.hash(table, key), table, key);
        Ok(())
    }

    fn resp(&mut self, bytes: &[u8]) -> Result<(), Stop> {
        if self.attempt.reply.len() + bytes.len() > MAX_VALUE_BYTES {
            return Err(Stop::ReplyTooLarge);
        }
        self.attempt.reply.extend_from_slice(bytes);
        Ok(())
    }

    fn log(&mut self, text: &str) {
        if self.attempt.log.len() < MAX_CALL_LINES {
            self.attempt.log.push(excerpt(text.as_bytes()));
        }
    }

    fn slice_spent(&mut self) -> bool {
        self.work += if core::mem::take(&mut self.stored) { 1 } else { WORK_PER_CLOCK_READ };
        if self.work < WORK_PER_CLOCK_READ {
            return false;
        }
        self.work = 0;
        self.clock.now_ns() >= self.slice_ends_ns
    }
}
