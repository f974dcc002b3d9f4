//! Commands on one record of table 0.
//!
//! A command that reads and then writes commits only if the record is still the one it read.
//! Otherwise it ends in [`Error::Conflict`] having done nothing, and the caller tries it again.

use alloc::vec::Vec;

use skelf_table::{Error, Expect, Heap, Meta, Pin, Record};

use crate::command::*;
use crate::parse::number;

/// A tenant's heap, for one turn of one connection.
pub struct Records<'a> {
    pub heap: &'a Heap,
    pub now_ms: u64,
    /// Holds a value that is being rewritten.
    pub scratch: &'a mut Vec<u8>,
    reader: usize,
    /// Kept from read to read, and dropped before a write so that the write can make room.
    pin: Option<Pin>,
}

#[inline]
fn item(record: Record<'_>) -> Item<'_> {
    let (value, flags, cas, expires_at_ms) =
        (record.value(), record.flags(), record.version(), record.expires_at_ms());
    Item {
        value,
        flags,
        cas,
        expires_at_ms,
        expired_at_ms: expires_at_ms,
        marks: record.marks(),
        won: false,
    }
}

/// An item whose value is elsewhere.
fn header(item: Item<'_>) -> Item<'static> {
    let Item { flags, cas, expires_at_ms, expired_at_ms, marks, won, .. } = item;
    Item { value: &[], flags, cas, expires_at_ms, expired_at_ms, marks, won }
}

impl<'a> Records<'a> {
    pub fn new(heap: &'a Heap, reader: usize, now_ms: u64, scratch: &'a mut Vec<u8>) -> Self {
        Self { heap, now_ms, scratch, reader, pin: None }
    }

    #[inline]
    pub fn get(&mut self, table: u64, key: &[u8], hash: u64) -> Option<Item<'_>> {
        let pin = self.pin.get_or_insert_with(|| self.heap.pin(self.reader));
        self.heap.get(pin, hash, table, key, self.now_ms).map(item)
    }

    /// Reads a record, and leaves its value in `scratch`.
    pub fn copy(&mut self, table: u64, key: &[u8], hash: u64) -> Option<Item<'static>> {
        let pin = self.pin.get_or_insert_with(|| self.heap.pin(self.reader));
        self.scratch.clear();
        let found = item(self.heap.get(pin, hash, table, key, self.now_ms)?);
        self.scratch.extend_from_slice(found.value);
        Some(header(found))
    }

    /// Writes `item`'s value, flags, expiry and marks.
    #[inline]
    pub fn put(
        &mut self,
        table: u64,
        key: &[u8],
        item: &Item,
        expect: Expect,
    ) -> Result<u64, Error> {
        self.pin = None;
        let meta = Meta { flags: item.flags, expires_at_ms: item.expires_at_ms };
        let mut draft = self.heap.draft_from(table, key, item.value, meta)?;
        if item.marks != 0 {
            draft.set_marks(item.marks);
        }
        self.heap.put(draft, expect, self.now_ms)
    }

    /// Replaces the record whose version is `item.cas`, or 0 for none, with the value in `scratch`.
    fn rewrite(&mut self, key: &[u8], item: Item) -> Result<u64, Error> {
        let value = core::mem::take(self.scratch);
        let written = self.put(0, key, &Item { value: &value, ..item }, Expect::Version(item.cas));
        *self.scratch = value;
        written
    }

    fn touched(&self, item: Item<'static>, touch: Option<Ttl>) -> Item<'static> {
        Item {
            expires_at_ms: touch.map_or(item.expires_at_ms, |ttl| ttl.expires_at_ms(self.now_ms)),
            ..item
        }
    }

    /// Calls `reply` once, unless it fails.
    #[inline]
    pub fn fetch(
        &mut self,
        key: &[u8],
        hash: u64,
        fetch: &Fetch,
        reply: impl FnOnce(&Outcome),
    ) -> Result<(), Error> {
        let recache_ms = fetch.recache.map_or(0, |ttl| ttl.expires_at_ms(self.now_ms));
        let wins = |item: &Item| {
            let due = item.marks & STALE != 0 || (1..recache_ms).contains(&item.expires_at_ms);
            fetch.claims && item.marks & CLAIMED == 0 && due
        };
        match self.get(0, key, hash) {
            Some(found) if fetch.touch.is_none() && !wins(&found) => reply(&Outcome::Hit(found)),
            None if fetch.vivify.is_none() => reply(&Outcome::NotFound),
            _ => {
                let old = match self.copy(0, key, hash) {
                    Some(old) => Item { won: wins(&old), ..old },
                    None => self.touched(
                        Item { won: true, ..Item::default() },
                        Some(fetch.vivify.ok_or(Error::Conflict)?),
                    ),
                };
                let new = self.touched(old, fetch.touch);
                let marks = old.marks | if old.won { CLAIMED } else { 0 };
                let unchanged = !old.won && new.expires_at_ms == old.expires_at_ms;
                let cas =
                    if unchanged { old.cas } else { self.rewrite(key, Item { marks, ..new })? };
                reply(&Outcome::Hit(Item { value: self.scratch, cas, ..new }));
            }
        }
        Ok(())
    }

    #[inline]
    pub fn store(
        &mut self,
        key: &[u8],
        hash: u64,
        store: &Store,
    ) -> Result<Outcome<'static>, Error> {
        let expires_at_ms = store.ttl.expires_at_ms(self.now_ms);
        let mut new =
            Item { value: store.value, flags: store.flags, expires_at_ms, ..Item::default() };
        let expect = match (store.mode, store.cas) {
            (Mode::Set, None) => Expect::Any,
            (Mode::Append | Mode::Prepend, _) => return self.join(key, hash, store),
            (mode, cas) => match (self.get(0, key, hash), cas) {
                (None, Some(_)) => return Ok(Outcome::NotFound),
                (None, None) if mode == Mode::Add => Expect::ABSENT,
                (Some(_), None) if mode == Mode::Replace => Expect::Present,
                (_, None) => return Ok(Outcome::NotStored),
                (Some(old), Some(cas)) if cas == old.cas => Expect::Version(cas),
                (Some(old), Some(cas)) if cas < old.cas && store.invalidate => {
                    (new.marks, new.expires_at_ms) = (old.marks | STALE, old.expires_at_ms);
                    Expect::Version(old.cas)
                }
                (Some(_), Some(_)) => return Ok(Outcome::Exists),
            },
        };
        Ok(Outcome::Stored { cas: self.put(0, key, &new, expect)? })
    }

    fn join(&mut self, key: &[u8], hash: u64, store: &Store) -> Result<Outcome<'static>, Error> {
        let Some(old) = self.copy(0, key, hash) else { return Ok(Outcome::NotStored) };
        if store.cas.is_some_and(|cas| cas != 0 && cas != old.cas) {
            return Ok(Outcome::Exists);
        } else if self.scratch.len() + store.value.len() > skelf_table::MAX_VALUE_BYTES {
            return Ok(Outcome::NotStored);
        }
        let at = if store.mode == Mode::Append { self.scratch.len() } else { 0 };
        self.scratch.splice(at..at, store.value.iter().copied());
        Ok(Outcome::Stored { cas: self.rewrite(key, Item { marks: 0, ..old })? })
    }

    pub fn delete(
        &mut self,
        key: &[u8],
        hash: u64,
        delete: &Delete,
    ) -> Result<Outcome<'static>, Error> {
        let mut expect = Expect::Any;
        if delete.cas.is_some() || delete.invalidate {
            let Some(old) = self.copy(0, key, hash) else { return Ok(Outcome::NotFound) };
            if delete.cas.is_some_and(|cas| cas != old.cas) {
                return Ok(Outcome::Exists);
            } else if delete.invalidate {
                self.rewrite(key, self.touched(Item { marks: STALE, ..old }, delete.touch))?;
                return Ok(Outcome::Deleted);
            }
            expect = Expect::Version(old.cas);
        }
        self.pin = None;
        Ok(if self.heap.delete(0, key, expect, self.now_ms)? {
            Outcome::Deleted
        } else {
            Outcome::NotFound
        })
    }

    pub fn count(&mut self, key: &[u8], hash: u64, count: &Count) -> Result<Outcome<'_>, Error> {
        let (number, old) = match (self.get(0, key, hash), count.create) {
            (None, None) => return Ok(Outcome::NotFound),
            (None, Some((initial, ttl))) => (initial, self.touched(Item::default(), Some(ttl))),
            (Some(old), _) if count.cas.is_some_and(|cas| cas != old.cas) => {
                return Ok(Outcome::Exists);
            }
            (Some(old), _) => {
                // As in C, white space may lead the digits, and anything may follow more of it.
                let digits = old.value.trim_ascii_start().split(u8::is_ascii_whitespace).next();
                let Some(before) = digits.and_then(number::<u64>) else {
                    return Ok(Outcome::NotANumber);
                };
                (
                    if count.down {
                        before.saturating_sub(count.delta)
                    } else {
                        before.wrapping_add(count.delta)
                    },
                    header(old),
                )
            }
        };
        self.scratch.clear();
        self.scratch.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
        let new = self.touched(old, count.touch);
        let cas = self.rewrite(key, new)?;
        Ok(Outcome::Counted {
            number,
            item: Item { value: self.scratch, cas, marks: 0, ..new },
            created: old.cas == 0,
        })
    }
}
