//! An in-memory store, for testing an extension with plain `cargo test`.
//!
//! ```
//! use skelf_sdk::{Db, Result, testing::Store};
//!
//! async fn copy(db: &Db) -> Result<()> {
//!     let [from, to] = db.words()?;
//!     let value = db.get(0, from.as_bytes()).await?.ok_or("no such key")?;
//!     db.set(0, to.as_bytes(), &value).await
//! }
//!
//! let mut store = Store::new();
//! store.set(0, "a", "1");
//! store.call(copy, "a b").unwrap();
//! assert_eq!(store.get(0, "b").unwrap(), b"1");
//! ```
//!
//! It has transactions, versions and expiry. It has no watchdog and no tenant limits, and a panic
//! fails the test.

pub(crate) mod backend;

use alloc::{string::String, vec::Vec};
use core::pin::pin;
use core::task::{Context, Poll, Waker};

use crate::{Db, Result};
use backend::{Backend, Records, Value, live, record};

/// One tenant's tables, with a clock that moves only when told to.
#[derive(Debug)]
pub struct Store {
    records: Records,
    now_ms: u64,
    version: u64,
    logs: Vec<String>,
}

impl Default for Store {
    fn default() -> Self {
        Self::new()
    }
}

impl Store {
    /// An empty store, whose clock reads 1 January 2030.
    pub fn new() -> Self {
        Self { records: Records::new(), now_ms: 1_893_456_000_000, version: 0, logs: Vec::new() }
    }

    /// Runs `function` as one transaction, and returns its reply or its error.
    ///
    /// # Panics
    ///
    /// If the function panics, or awaits a future that never wakes.
    pub fn call(
        &mut self,
        function: impl AsyncFnOnce(&Db) -> Result<()>,
        args: impl AsRef<[u8]>,
    ) -> Result<Vec<u8>> {
        let db = Db(Backend::new(core::mem::take(&mut self.records), args.as_ref(), self.now_ms));
        let result = {
            let mut task = pin!(function(&db));
            loop {
                if let Poll::Ready(result) =
                    task.as_mut().poll(&mut Context::from_waker(Waker::noop()))
                {
                    break result;
                }
                assert!(db.0.yielded.take(), "the extension awaited a future that never wakes");
            }
        };
        let Backend { records, writes, reply, logs, .. } = db.0;
        self.records = records;
        self.logs.extend(logs.take());
        result?;
        self.version += 1;
        for (key, write) in writes.take() {
            match write {
                Some(mut record) => {
                    record.version = self.version;
                    self.records.insert(key, record)
                }
                None => self.records.remove(&key),
            };
        }
        Ok(reply.take())
    }

    /// Like [`call`](Self::call), for a reply that is text.
    pub fn call_text(
        &mut self,
        function: impl AsyncFnOnce(&Db) -> Result<()>,
        args: impl AsRef<[u8]>,
    ) -> Result<String> {
        Ok(String::from_utf8(self.call(function, args)?)?)
    }

    /// A plain get.
    pub fn get(&self, table: u64, key: impl AsRef<[u8]>) -> Option<Vec<u8>> {
        let record = self.records.get(&(table, key.as_ref().to_vec()))?;
        live(record, self.now_ms).then(|| record.to_vec())
    }

    /// A plain put.
    pub fn set(&mut self, table: u64, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        self.version += 1;
        let record = record(Value::new(value.as_ref()), self.version, 0);
        self.records.insert((table, key.as_ref().to_vec()), record);
    }

    /// The keys of a table's live records, in order.
    pub fn keys(&self, table: u64) -> Vec<Vec<u8>> {
        let records = self.records.iter().filter(|(_, record)| live(record, self.now_ms));
        records.filter(|((of, _), _)| *of == table).map(|((_, key), _)| key.clone()).collect()
    }

    /// What `db.now_ms()` will say.
    pub fn now_ms(&self) -> u64 {
        self.now_ms
    }

    /// Moves the clock on.
    pub fn advance_ms(&mut self, elapsed_ms: u64) {
        self.now_ms += elapsed_ms;
    }

    /// Every line logged so far.
    pub fn logs(&self) -> &[String] {
        &self.logs
    }
}
