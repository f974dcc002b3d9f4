//! Every operation but a call.

use alloc::{format, sync::Arc, vec::Vec};
use core::sync::atomic::Ordering::Relaxed;

use skelf_table::{Draft, Expect, Heap, Meta, Reach, Transaction};
use skelf_wire::stats::{CallStats, LogKind};
use skelf_wire::{
    Change, Codec, Commit, ErrorCode, Fetched, Key, List, MAX_KEY_BYTES, MAX_MESSAGE_BYTES, Put,
    Record, Request, Rest, Scan, Scanned, Status, Write,
};

use crate::queue::Caller;
use crate::replies::Replies;
use crate::{Error, Outbox, Tenant};

/// A page of a scan ends once it is this long.
const PAGE_BYTES: usize = 64 << 10;
/// How many lookups are prefetched together.
pub(crate) const STAGE: usize = 64;
/// How often a multiget is read again before the client is told to come back.
const MULTIGET_TRIES: usize = 8;

/// The most that [`Scratch`] keeps between operations: enough for the largest get.
const MAX_SCRATCH_BYTES: usize = skelf_wire::MAX_VALUE_BYTES + 4 * PAGE_BYTES;

/// Buffers that a worker reuses.
#[derive(Default)]
pub(crate) struct Scratch {
    transaction: Transaction,
    reply: Vec<u8>,
    items: Vec<u8>,
}

/// One plain operation in progress.
pub(crate) struct Operation<'a> {
    pub out: &'a mut dyn Outbox,
    pub replies: &'a mut Replies,
    pub scratch: &'a mut Scratch,
    pub caller: Caller<'a>,
    pub tenant: &'a Arc<Tenant>,
    pub worker: usize,
    pub now_ms: u64,
    pub validate: bool,
}

/// A stored record as the wire has it.
#[inline]
pub(crate) fn on_wire(record: skelf_table::Record<'_>) -> Record<'_> {
    let Meta { flags, expires_at_ms, .. } = record.meta();
    Record { version: record.version(), expires_at_ms, flags, value: record.value() }
}

#[inline]
pub(crate) fn check_key(key: &[u8]) -> Result<(), Error> {
    match key.len() {
        0 => Err(Error::new(ErrorCode::Invalid, "a key cannot be empty")),
        1..=MAX_KEY_BYTES => Ok(()),
        length => {
            let detail = format!("the key has {length} bytes, and the limit is {MAX_KEY_BYTES}");
            Err(Error::new(ErrorCode::TooLarge, detail))
        }
    }
}

/// Starts to load the records of the first [`STAGE`] keys, so that their cache misses overlap.
#[inline]
pub(crate) fn prefetch<'k>(heap: &Heap, keys: impl Iterator<Item = (u64, &'k [u8])>) {
    let lookups = keys.take(STAGE).map(|(table, key)| (heap, heap.hash(table, key)));
    skelf_table::prefetch_lookups(lookups, Reach::Whole);
}

impl Operation<'_> {
    /// Runs `request` and answers it.
    pub fn run(mut self, request: Request<'_>) {
        self.scratch.reply.clear();
        let result = match request {
            Request::Get(key) => self.get(key),
            Request::Put(put) => self.put(put),
            Request::Delete(key) => self.delete(key),
            Request::MultiGet(keys) => self.multiget(keys),
            Request::MultiPut(writes) => self.multiput(writes),
            Request::Scan(scan) => self.scan(scan),
            Request::Commit(commit) => self.commit(commit),
            Request::Fetch(name) => self.fetch(name),
            Request::Call(call) => Err(self.tenant.unknown_function(call.name)),
        };
        let Scratch { transaction, reply, items } = &mut *self.scratch;
        transaction.clear();
        if reply.capacity() + items.capacity() > MAX_SCRATCH_BYTES {
            (*reply, *items) = Default::default();
        }
        if let Err(error) = result {
            self.replies.fail(self.out, self.caller, self.tenant, &error);
        }
    }

    /// Answers a read with the reply in the scratch buffer.
    fn answer(&mut self, reads: usize) -> Result<(), Error> {
        self.tenant.reads.fetch_add(reads as u64, Relaxed);
        self.replies.answer(self.out, self.caller, self.tenant, Status::Ok, &self.scratch.reply);
        Ok(())
    }

    fn get(&mut self, Key { table, key }: Key<'_>) -> Result<(), Error> {
        check_key(key)?;
        let (heap, pin) = (self.tenant.heap(), self.tenant.heap().pin(self.worker));
        let record = heap.get(&pin, heap.hash(table, key), table, key, self.now_ms);
        let record = record.map(on_wire);
        self.scratch.reply.reserve_exact(record.encoded_len());
        record.encode(&mut self.scratch.reply);
        self.answer(1)
    }

    fn multiget(&mut self, keys: List<'_, Key<'_>>) -> Result<(), Error> {
        let (heap, pin) = (self.tenant.heap(), self.tenant.heap().pin(self.worker));
        for _ in 0..MULTIGET_TRIES {
            let Scratch { transaction, reply, .. } = &mut *self.scratch;
            transaction.clear();
            reply.clear();
            self.now_ms.encode(reply);
            (keys.len() as u32).encode(reply);
            let stamp = heap.stamp();
            let mut ahead = keys.iter().map(|Key { table, key }| (table, key));
            for (index, Key { table, key }) in keys.iter().enumerate() {
                if index % STAGE == 0 {
                    prefetch(heap, &mut ahead);
                }
                check_key(key)?;
                let hash = heap.hash(table, key);
                let record = heap.get(&pin, hash, table, key, self.now_ms).map(on_wire);
                if reply.len() + record.encoded_len() > MAX_MESSAGE_BYTES {
                    return Err(Error::new(
                        ErrorCode::TooLarge,
                        "the records exceed one reply's 2,112 KiB",
                    ));
                }
                transaction.read(hash, table, key, record.map_or(0, |record| record.version));
                record.encode(reply);
            }
            if heap.is_unchanged_since(stamp)
                || heap.validate(&pin, transaction, self.now_ms).is_ok()
            {
                return self.answer(keys.len());
            }
        }
        Err(Error::new(ErrorCode::Overloaded, "the records change faster than they can be read"))
    }

    fn scan(&mut self, Scan { table, prefix, cursor, values }: Scan<'_>) -> Result<(), Error> {
        let (heap, pin) = (self.tenant.heap(), self.tenant.heap().pin(self.worker));
        let (items, mut count) = (&mut self.scratch.items, 0);
        items.clear();
        let next = heap.scan(&pin, table, prefix, cursor, self.now_ms, |stored| {
            let room = items.len() < PAGE_BYTES;
            if room {
                let key = Key { table: stored.table(), key: stored.key() };
                let value = if values == 0 { &[] } else { stored.value() };
                Scanned { key, record: Record { value, ..on_wire(stored) } }.encode(items);
                count += 1;
            }
            room
        });
        skelf_wire::Page { next, records: List::encoded(count, items) }
            .encode(&mut self.scratch.reply);
        self.answer(1)
    }

    fn fetch(&mut self, name: &[u8]) -> Result<(), Error> {
        let missing = || self.tenant.unknown_function(&[name, b"."].concat());
        let extension = self.tenant.extension(name).ok_or_else(missing)?;
        let fetched =
            Fetched { version: extension.version, artifact: Rest(&extension.code.artifact) };
        if fetched.encoded_len() > MAX_MESSAGE_BYTES {
            return Err(Error::new(
                ErrorCode::TooLarge,
                "the artifact is too large to run at a client",
            ));
        }
        fetched.encode(&mut self.scratch.reply);
        self.answer(0)
    }

    fn draft(&self, Key { table, key }: Key<'_>, change: Change<'_>) -> Result<Draft, Error> {
        check_key(key)?;
        let mut meta = Meta::default();
        (meta.flags, meta.expires_at_ms) = (change.flags, change.ttl.expires_at_ms(self.now_ms));
        Ok(self.tenant.heap().draft_from(table, key, change.value, meta)?)
    }

    fn put(&mut self, Put { key, condition, change }: Put<'_>) -> Result<(), Error> {
        self.tenant.unreserved([(key.table, key.key)].into_iter())?;
        let (draft, expect) =
            (self.draft(key, change)?, condition.map_or(Expect::Any, Expect::Version));
        let apply = || Ok(self.tenant.heap().put(draft, expect, self.now_ms)?.to_le_bytes());
        self.replies.commit(self.out, self.caller, self.tenant, 8, apply)?;
        self.tenant.writes.fetch_add(1, Relaxed);
        Ok(())
    }

    fn delete(&mut self, Key { table, key }: Key<'_>) -> Result<(), Error> {
        check_key(key)?;
        self.tenant.unreserved([(table, key)].into_iter())?;
        let apply =
            || Ok([u8::from(self.tenant.heap().delete(table, key, Expect::Any, self.now_ms)?)]);
        self.replies.commit(self.out, self.caller, self.tenant, 1, apply)?;
        self.tenant.writes.fetch_add(1, Relaxed);
        Ok(())
    }

    /// Commits the scratch transaction with `writes`, and replies with `reply` of its version.
    fn write_all(
        &mut self,
        writes: List<'_, Write<'_>>,
        reply: impl FnOnce(u64) -> u64,
    ) -> Result<(), Error> {
        let heap = self.tenant.heap();
        self.tenant.unreserved(writes.iter().map(|write| (write.key.table, write.key.key)))?;
        for Write { key, change } in writes.iter() {
            check_key(key.key)?;
            match change.map(|change| self.draft(key, change)).transpose()? {
                Some(draft) => self.scratch.transaction.put(draft),
                None => self.scratch.transaction.delete(
                    heap.hash(key.table, key.key),
                    key.table,
                    key.key,
                ),
            }
        }
        let apply =
            || Ok(reply(heap.commit(&mut self.scratch.transaction, self.now_ms)?).to_le_bytes());
        self.replies.commit(self.out, self.caller, self.tenant, 8, apply)
    }

    fn multiput(&mut self, writes: List<'_, Write<'_>>) -> Result<(), Error> {
        self.write_all(writes, |version| version)?;
        self.tenant.writes.fetch_add(writes.len() as u64, Relaxed);
        Ok(())
    }

    fn commit(&mut self, commit: Commit<'_>) -> Result<(), Error> {
        let function =
            self.tenant.function(commit.name).filter(|known| known.version == commit.version);
        if function.is_none() && !commit.name.is_empty() {
            return Err(Error::new(ErrorCode::Outdated, "the extension has been replaced"));
        }
        for skelf_wire::Read { key: Key { table, key }, version } in
            commit.reads.iter().filter(|_| self.validate)
        {
            self.scratch.transaction.read(self.tenant.heap().hash(table, key), table, key, version);
        }
        let now_ms = self.now_ms;
        let result = self.write_all(commit.writes, |_| now_ms);
        let Some(function) = function else { return result };
        let conflicts =
            result.as_ref().is_err_and(|error| error.code == ErrorCode::Conflict).into();
        let stats =
            CallStats { client_commits: result.is_ok().into(), conflicts, ..CallStats::default() };
        self.tenant.count_calls(&function, &stats);
        if result.is_ok() {
            let lines = commit.log.iter().map(|text| (LogKind::Log, text));
            self.tenant.write_log(self.caller, &function, now_ms, 1, lines);
        }
        result
    }
}
