//! Short ways to make a [`Request`], for pipelining.

use skelf_wire::{Call, Change, Key, List, Put, Request, Rest, Scan, Write};

use crate::Meta;

/// Reads a record.
#[inline]
pub fn get(table: u64, key: &[u8]) -> Request<'_> {
    Request::Get(Key { table, key })
}

/// Stores a record with no flags and no expiry.
#[inline]
pub fn put<'a>(table: u64, key: &'a [u8], value: &'a [u8]) -> Request<'a> {
    put_with(table, key, value, Meta::default(), None)
}

/// Stores a record. With `expected`, only if it has that version; 0 stands for absent.
#[inline]
pub fn put_with<'a>(
    table: u64,
    key: &'a [u8],
    value: &'a [u8],
    meta: Meta,
    expected: Option<u64>,
) -> Request<'a> {
    let change = Change { flags: meta.flags, ttl: meta.expiry, value };
    Request::Put(Put { key: Key { table, key }, condition: expected, change })
}

/// Deletes a record.
#[inline]
pub fn delete(table: u64, key: &[u8]) -> Request<'_> {
    Request::Delete(Key { table, key })
}

/// Reads several records at one point in time. The list is encoded into `scratch`.
pub fn multiget<'a>(
    scratch: &'a mut Vec<u8>,
    table: u64,
    keys: &'a [impl AsRef<[u8]>],
) -> Request<'a> {
    Request::MultiGet(List::build(scratch, keys.iter().map(|key| Key { table, key: key.as_ref() })))
}

/// Stores several records, all or none. The list is encoded into `scratch`.
pub fn multiput<'a>(
    scratch: &'a mut Vec<u8>,
    table: u64,
    records: &'a [(impl AsRef<[u8]>, impl AsRef<[u8]>)],
) -> Request<'a> {
    let writes = records.iter().map(|(key, value)| Write {
        key: Key { table, key: key.as_ref() },
        change: Some(Change { value: value.as_ref(), ..Change::default() }),
    });
    Request::MultiPut(List::build(scratch, writes))
}

/// Asks for one page of the records whose keys start with `prefix`, in one table or in all.
pub fn scan(table: Option<u64>, prefix: &[u8], cursor: u64) -> Request<'_> {
    Request::Scan(Scan { table, prefix, cursor, values: 1 })
}

/// Calls `EXTENSION.FUNCTION`.
#[inline]
pub fn call<'a>(name: &'a str, args: &'a [u8]) -> Request<'a> {
    Request::Call(Call { name: name.as_bytes(), args: Rest(args) })
}

/// Shows only that the server answers and accepts the key.
pub fn ping() -> Request<'static> {
    Request::MultiGet(List::encoded(0, &[]))
}
