//! Tests of the whole crate. They live inside it so that the model checker sees every atomic step.

mod cache;
pub(crate) mod interleavings;
mod model;
mod space;
mod threads;

use std::boxed::Box;
use std::sync::Arc;
use std::vec::Vec;

use crate::{Error, Expect, Heap, HeapOptions, Meta, Pool};

const MIB: usize = 1 << 20;

fn heap_in(pool: &Arc<Pool>, quota: usize, evict: bool) -> Heap {
    let options = HeapOptions { quota_bytes: quota as u64, evict, ..HeapOptions::default() };
    Heap::new(pool, options).unwrap()
}

fn heap(quota: usize) -> Heap {
    heap_in(&Pool::allocate(quota + MIB), quota, false)
}

/// A 30-byte key.
fn key(number: usize) -> [u8; 30] {
    let mut key = [b'k'; 30];
    key[20..28].copy_from_slice(&number.to_le_bytes());
    key
}

fn set(heap: &Heap, key: &[u8], value: &[u8]) -> Result<u64, Error> {
    heap.put(heap.draft_from(0, key, value, Meta::default())?, Expect::Any, 0)
}

fn get(heap: &Heap, key: &[u8]) -> Option<Vec<u8>> {
    heap.get(&heap.pin(0), heap.hash(0, key), 0, key, 0).map(|record| record.value().to_vec())
}

fn delete(heap: &Heap, key: &[u8]) -> bool {
    heap.delete(0, key, Expect::Any, 0).unwrap()
}

/// Stores records from number `first` on until one is refused. Returns how many, and why.
fn fill(heap: &Heap, first: usize, value: &[u8]) -> (usize, Error) {
    (0..).find_map(|n| set(heap, &key(first + n), value).err().map(|error| (n, error))).unwrap()
}

fn settle(heap: &Heap, now_ms: u64) {
    assert!((0..100_000).any(|_| !heap.maintain(now_ms)), "upkeep never ends");
}
