//! Each tenant's records: a heap, one index over `(table, key)`, and transactions.
//!
//! A [`Pool`] owns the machine's memory and lends whole pages to each tenant's [`Heap`]. Readers
//! hold a [`Pin`] and take no lock. Writers fill a [`Draft`] and commit it under the heap's lock.
//!
//! ```
//! use skelf_table::{Expect, Heap, HeapOptions, Meta, Pool};
//!
//! let pool = Pool::allocate(4 << 20);
//! let heap = Heap::new(&pool, HeapOptions::default())?;
//! let now_ms = 1;
//! let draft = heap.draft_from(0, b"key", b"value", Meta::default())?;
//! let version = heap.put(draft, Expect::Any, now_ms)?;
//!
//! let pin = heap.pin(0);
//! let record = heap.get(&pin, heap.hash(0, b"key"), 0, b"key", now_ms).unwrap();
//! assert_eq!((record.value(), record.version()), (&b"value"[..], version));
//! # Ok::<(), skelf_table::Error>(())
//! ```

#![no_std]

extern crate alloc;
#[cfg(test)]
extern crate std;

mod bucket;
mod budget;
mod commit;
mod draft;
mod error;
mod hash;
mod heap;
mod index;
mod journal;
mod limbo;
mod maintain;
mod mapped;
mod memory;
mod pin;
mod pool;
mod prefetch;
mod read;
mod record;
mod resize;
mod room;
mod runs;
mod slab;
mod snapshot;
mod sync;
#[cfg(test)]
mod tests;
mod transaction;
mod writer;

pub use commit::Expect;
pub use draft::Draft;
pub use error::Error;
pub use heap::{Heap, HeapOptions, HeapStats};
pub use journal::{Change, Changes, Journal};
pub use mapped::{Found, MappedError, MappedHeap};
pub use memory::{Region, prefetch_value as prefetch};
pub use pin::{Held, Pin, READER_SLOTS};
pub use pool::Pool;
pub use prefetch::{Hint, Reach, find_hints, prefetch_lookups};
pub use read::Stamp;
pub use record::{Meta, Record, same_bytes};
pub use snapshot::Snapshot;
pub use transaction::Transaction;

/// The longest key, in bytes. The shortest is one byte.
pub const MAX_KEY_BYTES: usize = 1024;
/// The longest value, in bytes.
pub const MAX_VALUE_BYTES: usize = 1 << 20;
/// The unit in which memory passes between the pool and a tenant.
pub const PAGE_BYTES: usize = 4096;
