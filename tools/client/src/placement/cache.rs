//! Long records that calls at the client have read, such as models, kept for later calls.
//!
//! A kept record may be out of date. Its version is validated at the commit like any other read's, so
//! that costs a conflict and never a wrong result.

use std::hash::BuildHasher;
use std::sync::Arc;

use hashbrown::{DefaultHashBuilder, HashTable};
use skelf_wire::{Key, Record};

use crate::ConnectionId;

/// A shorter value costs about as much to validate as to fetch.
const MIN_VALUE_BYTES: usize = 1024;
/// At this size the cache starts afresh.
const MAX_BYTES: usize = 32 << 20;
/// The most times that a record must be fetched unchanged before it is kept again.
const MAX_DISTRUST: u8 = 128;

struct Entry {
    hash: u64,
    connection: ConnectionId,
    table: u64,
    key: Box<[u8]>,
    version: u64,
    value: Option<Arc<[u8]>>,
    /// How often this version has been fetched, and how often it must be. Each conflict doubles that.
    fetches: u8,
    distrust: u8,
}

impl Entry {
    fn is(&self, connection: ConnectionId, key: Key<'_>) -> bool {
        self.connection == connection && self.table == key.table && *self.key == *key.key
    }

    /// Returns the bytes freed.
    fn drop_value(&mut self) -> usize {
        self.fetches = 0;
        self.value.take().map_or(0, |value| value.len())
    }
}

#[derive(Default)]
pub struct Cache {
    entries: HashTable<Entry>,
    hasher: DefaultHashBuilder,
    bytes: usize,
}

impl Cache {
    #[inline]
    fn hash(&self, connection: ConnectionId, key: Key<'_>) -> u64 {
        self.hasher.hash_one((connection, key.table, key.key))
    }

    /// The kept value, and its version.
    #[inline]
    pub fn get(&self, connection: ConnectionId, key: Key<'_>) -> Option<(&Arc<[u8]>, u64)> {
        if self.entries.is_empty() {
            return None;
        }
        let entry =
            self.entries.find(self.hash(connection, key), |entry| entry.is(connection, key))?;
        Some((entry.value.as_ref()?, entry.version))
    }

    /// Considers keeping a record that has just been fetched. Returns its value if that is kept, and
    /// whether it already was.
    #[inline]
    pub fn offer(
        &mut self,
        connection: ConnectionId,
        key: Key<'_>,
        record: &Record<'_>,
    ) -> Option<(&Arc<[u8]>, bool)> {
        if record.value.len() < MIN_VALUE_BYTES || record.expires_at_ms != 0 {
            return None;
        }
        if self.bytes + record.value.len() > MAX_BYTES {
            *self = Self::default();
        }
        let (hash, bytes) = (self.hash(connection, key), &mut self.bytes);
        let entry = self.entries.entry(hash, |entry| entry.is(connection, key), |entry| entry.hash);
        let entry = entry.or_insert_with(|| {
            *bytes += size_of::<Entry>() + key.key.len();
            let (table, key) = (key.table, key.key.into());
            Entry { hash, connection, table, key, version: 0, value: None, fetches: 0, distrust: 1 }
        });
        let entry = entry.into_mut();
        if std::mem::replace(&mut entry.version, record.version) != record.version {
            *bytes -= entry.drop_value();
        }
        entry.fetches = entry.fetches.saturating_add(1);
        let known = entry.value.is_some();
        if !known && entry.fetches >= entry.distrust {
            *bytes += record.value.len();
            entry.value = Some(record.value.into());
        }
        Some((entry.value.as_ref()?, known))
    }

    /// Drops a record that an attempt read before it failed.
    pub fn suspect(&mut self, connection: ConnectionId, key: Key<'_>) {
        let hash = self.hash(connection, key);
        let entry = self.entries.find_mut(hash, |entry| entry.is(connection, key));
        if let Some(entry) = entry.filter(|entry| entry.value.is_some()) {
            self.bytes -= entry.drop_value();
            entry.distrust = entry.distrust.saturating_mul(2).min(MAX_DISTRUST);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE: ConnectionId = ConnectionId(1);
    const KEY: Key<'_> = Key { table: 0, key: b"model" };

    fn record(version: u64, value: &[u8]) -> Record<'_> {
        Record { version, expires_at_ms: 0, flags: 0, value }
    }

    #[test]
    fn a_record_is_kept_for_its_own_connection_and_trusted_less_after_a_conflict() {
        let (mut cache, value) = (Cache::default(), [7; MIN_VALUE_BYTES]);
        assert!(cache.offer(ONE, KEY, &record(1, &value[1..])).is_none());
        assert!(cache.offer(ONE, KEY, &record(1, &value)).is_some());
        assert_eq!(cache.get(ONE, KEY), Some((&value.into(), 1)));
        assert_eq!(cache.get(ConnectionId(2), KEY), None);
        cache.suspect(ONE, KEY);
        assert_eq!(cache.get(ONE, KEY), None);
        let kept =
            [2, 3, 3].map(|version| cache.offer(ONE, KEY, &record(version, &value)).is_some());
        assert_eq!(kept, [false, false, true]);
    }

    #[test]
    fn it_stays_within_its_bound() {
        let (mut cache, value) = (Cache::default(), vec![0; 1 << 20]);
        for table in 0..100 {
            cache.offer(ONE, Key { table, ..KEY }, &record(1, &value));
            let kept = cache.entries.iter().flat_map(|entry| &entry.value).map(|value| value.len());
            assert!(kept.sum::<usize>() <= MAX_BYTES);
        }
    }
}
