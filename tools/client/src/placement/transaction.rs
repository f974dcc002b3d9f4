//! The reads and writes of a call that runs at the client.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};
use skelf_loader::{Lookup, Stop};
use skelf_wire::{Change, Codec, Key, MAX_KEY_BYTES, MAX_LIST_ITEMS, MAX_MESSAGE_BYTES};
use skelf_wire::{MAX_CALL_READ_BYTES, MAX_CALL_WRITE_BYTES, MAX_CALL_WRITES};
use skelf_wire::{MAX_VALUE_BYTES, Read, Record, Ttl, Write};

use super::bump::{Bump, Span};
use super::cache::Cache;
use crate::ConnectionId;

/// A call that needs more memory than this for its records is left to the server.
const MAX_MEMORY_BYTES: usize = 64 << 20;
/// The most keys in one fetch.
const MAX_FETCH_KEYS: usize = (MAX_MESSAGE_BYTES - 4) / (MAX_KEY_BYTES + 12);
/// Later log lines of one attempt are dropped.
const MAX_LOG_LINES: usize = 32;

#[derive(Clone, Copy)]
struct Content {
    value: Span,
    version: u64,
    expires_at_ms: u64,
}

struct Entry {
    table: u64,
    key: Span,
    hash: u64,
    /// What the server had, once that is known.
    fetched: Option<Option<Content>>,
    /// What this attempt wrote; the inner none is a deletion.
    written: Option<Option<Content>>,
    /// Whether this attempt saw `fetched`, which then has to be validated.
    read: bool,
    wanted: bool,
}

/// The cache, as one connection sees it.
pub struct Kept<'a>(pub &'a mut Cache, pub ConnectionId);

#[derive(Default)]
pub struct Transaction {
    bytes: Bump,
    entries: Vec<Entry>,
    index: HashTable<u32>,
    hasher: DefaultHashBuilder,
    /// The entries to fetch next.
    wanted: Vec<u32>,
    /// By handle: the entry and the value of each record being filled.
    drafts: Vec<Option<(u32, Span)>>,
    log: Vec<Span>,
    /// How many entries are read, and how many written.
    reads: usize,
    writes: usize,
    /// What counts against the bounds of a call, counted as the server does.
    read_bytes: usize,
    write_calls: usize,
    write_bytes: usize,
    /// The size of the values that it was sent and that the cache did not already have.
    pub moved_bytes: usize,
    pub reply: Vec<u8>,
}

impl Transaction {
    /// Forgets everything.
    pub fn clear(&mut self) {
        if self.entries.len() > 256 || self.reply.len() > 4096 {
            *self = Self::default();
        }
        self.entries.clear();
        self.index.clear();
        self.bytes.clear();
        self.moved_bytes = 0;
        self.rewind();
    }

    /// Forgets what the attempt did, and keeps the records fetched for it.
    pub fn rewind(&mut self) {
        for entry in &mut self.entries {
            (entry.written, entry.read, entry.wanted) = (None, false, false);
        }
        self.wanted.clear();
        self.drafts.clear();
        self.log.clear();
        self.reply.clear();
        (self.reads, self.writes) = (0, 0);
        (self.read_bytes, self.write_calls, self.write_bytes) = (0, 0, 0);
    }

    #[inline]
    fn entry(&mut self, table: u64, key: &[u8]) -> Result<u32, Stop> {
        if self.bytes.total_bytes() > MAX_MEMORY_BYTES {
            return Err(Stop::Other);
        }
        let Self { entries, bytes, index, hasher, .. } = self;
        let hash = hasher.hash_one((table, key));
        let is_key = |entry: &Entry| entry.table == table && bytes.get(entry.key) == key;
        if let Some(&found) = index.find(hash, |&i| is_key(&entries[i as usize])) {
            return Ok(found);
        }
        let (key, new) = (bytes.copy(key), entries.len() as u32);
        entries.push(Entry {
            table,
            key,
            hash,
            fetched: None,
            written: None,
            read: false,
            wanted: false,
        });
        index.insert_unique(hash, new, |&i| entries[i as usize].hash);
        Ok(new)
    }

    fn key(&self, entry: &Entry) -> Key<'_> {
        Key { table: entry.table, key: self.bytes.get(entry.key) }
    }

    /// Says whether a key can be read now. If not, it is fetched next.
    #[inline]
    pub fn want(
        &mut self,
        Kept(cache, connection): &Kept<'_>,
        table: u64,
        key: &[u8],
    ) -> Result<(u32, bool), Stop> {
        let index = self.entry(table, key)?;
        let entry = &mut self.entries[index as usize];
        if entry.fetched.is_none()
            && !entry.wanted
            && let Some((value, version)) = cache.get(*connection, Key { table, key })
        {
            entry.fetched =
                Some(Some(Content { value: self.bytes.share(value), version, expires_at_ms: 0 }));
        }
        let known = entry.written.is_some() || entry.fetched.is_some();
        if !known && !std::mem::replace(&mut entry.wanted, true) {
            self.wanted.push(index);
        }
        Ok((index, known))
    }

    #[inline]
    pub fn get(&mut self, kept: &Kept<'_>, table: u64, key: &[u8]) -> Result<Lookup<'_>, Stop> {
        let (index, true) = self.want(kept, table, key)? else { return Ok(Lookup::Wait) };
        let entry = &mut self.entries[index as usize];
        if entry.written.is_none() {
            self.reads += usize::from(!std::mem::replace(&mut entry.read, true));
            self.read_bytes += key.len();
            if self.reads > MAX_LIST_ITEMS || self.read_bytes > MAX_CALL_READ_BYTES {
                return Err(Stop::ReadSetTooLarge);
            }
        }
        Ok(match entry.written.or(entry.fetched).flatten() {
            Some(Content { value, version, expires_at_ms }) => {
                Lookup::Found { value: self.bytes.get(value), version, expires_at_ms }
            }
            None => Lookup::Absent,
        })
    }

    /// Takes a record that the server shipped or was asked for. The first answer for a key stands.
    pub fn learn(&mut self, kept: &mut Kept<'_>, key: Key<'_>, record: Option<Record<'_>>) {
        if let Ok(index) = self.entry(key.table, key.key) {
            self.fill(kept, index, record);
        }
    }

    fn fill(
        &mut self,
        Kept(cache, connection): &mut Kept<'_>,
        index: u32,
        record: Option<Record<'_>>,
    ) {
        let entry = &self.entries[index as usize];
        if entry.fetched.is_some() {
            return;
        }
        let kept = record.and_then(|record| cache.offer(*connection, self.key(entry), &record));
        let content = record.map(|Record { value, version, expires_at_ms, .. }| {
            self.moved_bytes += if matches!(kept, Some((_, true))) { 0 } else { value.len() };
            let value = match kept {
                Some((shared, _)) => self.bytes.share(shared),
                None => self.bytes.copy(value),
            };
            Content { value, version, expires_at_ms }
        });
        self.entries[index as usize].fetched = Some(content);
    }

    /// Has the cache drop what this attempt read, since some of it may be out of date.
    pub fn suspect_reads(&self, Kept(cache, connection): Kept<'_>) {
        let reads = self.entries.iter().filter(|entry| entry.read);
        reads.for_each(|entry| cache.suspect(connection, self.key(entry)));
    }

    /// Writes a multiget of the first wanted keys, `limit` at most, and returns how many.
    pub fn encode_fetch(&self, limit: usize, body: &mut Vec<u8>) -> usize {
        let wanted = &self.wanted[..self.wanted.len().min(limit).min(MAX_FETCH_KEYS)];
        (wanted.len() as u32).encode(body);
        wanted.iter().for_each(|&index| self.key(&self.entries[index as usize]).encode(body));
        wanted.len()
    }

    /// Takes the answer to `encode_fetch`.
    pub fn fetched<'a>(
        &mut self,
        kept: &mut Kept<'_>,
        records: impl Iterator<Item = Option<Record<'a>>>,
    ) {
        let mut count = 0;
        for record in records.take(self.wanted.len()) {
            self.fill(kept, self.wanted[count], record);
            count += 1;
        }
        self.wanted.drain(..count);
    }

    pub fn alloc(&mut self, table: u64, key: &[u8], len: usize) -> Result<(u64, &mut [u8]), Stop> {
        self.count_write(key.len() + len)?;
        let (index, value) = (self.entry(table, key)?, self.bytes.take(len));
        self.drafts.push(Some((index, value)));
        let value = self.bytes.get_mut(value);
        value.fill(0);
        Ok((self.drafts.len() as u64 - 1, value))
    }

    /// Ends a draft, and with `put` writes it.
    pub fn end_draft(&mut self, handle: u64, put: bool) -> Result<(), Stop> {
        let draft = self.drafts.get_mut(handle as usize).and_then(Option::take);
        let (index, value) = draft.ok_or(Stop::BadHandle)?;
        if put {
            self.record(index, Some((value, 0)));
        }
        Ok(())
    }

    /// Writes a value with its expiry, or with none deletes.
    pub fn write(&mut self, key: Key<'_>, content: Option<(&[u8], u64)>) -> Result<(), Stop> {
        self.count_write(key.key.len() + content.map_or(0, |(value, _)| value.len()))?;
        let index = self.entry(key.table, key.key)?;
        let content = content.map(|(value, expires_at_ms)| (self.bytes.copy(value), expires_at_ms));
        self.record(index, content);
        Ok(())
    }

    fn count_write(&mut self, bytes: usize) -> Result<(), Stop> {
        (self.write_calls, self.write_bytes) = (self.write_calls + 1, self.write_bytes + bytes);
        let fits = self.write_calls <= MAX_CALL_WRITES && self.write_bytes <= MAX_CALL_WRITE_BYTES;
        if fits { Ok(()) } else { Err(Stop::WriteSetTooLarge) }
    }

    fn record(&mut self, index: u32, content: Option<(Span, u64)>) {
        let content =
            content.map(|(value, expires_at_ms)| Content { value, version: 0, expires_at_ms });
        self.writes += usize::from(self.entries[index as usize].written.replace(content).is_none());
    }

    pub fn resp(&mut self, bytes: &[u8]) -> Result<(), Stop> {
        if self.reply.len() + bytes.len() > MAX_VALUE_BYTES {
            return Err(Stop::ReplyTooLarge);
        }
        self.reply.extend_from_slice(bytes);
        Ok(())
    }

    pub fn log(&mut self, text: &str) {
        if self.log.len() < MAX_LOG_LINES {
            self.log.push(self.bytes.copy(text.as_bytes()));
        }
    }

    pub fn has_writes(&self) -> bool {
        self.writes > 0
    }

    /// Writes the body of a commit. Without `apply` it holds no writes, and only validates.
    pub fn encode_commit(&self, name: &[u8], version: u64, apply: bool, body: &mut Vec<u8>) {
        name.encode(body);
        version.encode(body);
        (self.reads as u32).encode(body);
        for entry in self.entries.iter().filter(|entry| entry.read) {
            let version = entry.fetched.flatten().map_or(0, |content| content.version);
            Read { key: self.key(entry), version }.encode(body);
        }
        (if apply { self.writes as u32 } else { 0 }).encode(body);
        for entry in self.entries.iter().filter(|entry| apply && entry.written.is_some()) {
            let change = entry.written.flatten().map(|Content { value, expires_at_ms, .. }| {
                let ttl = if expires_at_ms == 0 { Ttl::Never } else { Ttl::AtMs(expires_at_ms) };
                Change { flags: 0, ttl, value: self.bytes.get(value) }
            });
            Write { key: self.key(entry), change }.encode(body);
        }
        (self.log.len() as u32).encode(body);
        self.log.iter().for_each(|&line| self.bytes.get(line).encode(body));
    }
}
