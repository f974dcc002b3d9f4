//! The backend of an extension under test: one transaction on a map.

use alloc::{collections::BTreeMap, rc::Rc, string::String, vec, vec::Vec};
use core::cell::{Cell, RefCell};

use skelf_abi::{Bytes, status};
use zerocopy::IntoBytes;

use crate::ReadBuf;

type Key = (u64, Vec<u8>);
pub(super) type Records = BTreeMap<Key, ReadBuf>;

pub(super) fn record(value: Value, version: u64, expires_at_ms: u64) -> ReadBuf {
    ReadBuf { value, version, expires_at_ms }
}

pub(super) fn live(record: &ReadBuf, now_ms: u64) -> bool {
    record.expires_at_ms().is_none_or(|expiry| now_ms < expiry)
}

/// Bytes kept in words, so that they are aligned as a host's are.
#[derive(Clone)]
pub(crate) struct Value {
    words: Rc<Vec<u64>>,
    len: usize,
}

impl Value {
    pub fn new(bytes: &[u8]) -> Self {
        let mut value = Self::zeroed(bytes.len());
        value.bytes_mut().copy_from_slice(bytes);
        value
    }

    fn zeroed(len: usize) -> Self {
        Self { words: Rc::new(vec![0; len.div_ceil(8)]), len }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.words.as_bytes()[..self.len]
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        &mut Rc::make_mut(&mut self.words).as_mut_bytes()[..self.len]
    }
}

pub(crate) struct Draft {
    key: Key,
    value: Value,
}

impl Draft {
    pub fn bytes(&self) -> &[u8] {
        self.value.bytes()
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.value.bytes_mut()
    }
}

pub(crate) struct Backend {
    args: Value,
    now_ms: u64,
    pub(super) records: Records,
    pub(super) writes: RefCell<BTreeMap<Key, Option<ReadBuf>>>,
    pub(super) reply: RefCell<Vec<u8>>,
    pub(super) logs: RefCell<Vec<String>>,
    pub(super) yielded: Cell<bool>,
}

impl Backend {
    pub(super) fn new(records: Records, args: &[u8], now_ms: u64) -> Self {
        let (writes, reply, logs, yielded) = Default::default();
        Self { args: Value::new(args), now_ms, records, writes, reply, logs, yielded }
    }

    pub fn args(&self) -> &[u8] {
        self.args.bytes()
    }

    pub fn now_ms(&self) -> u64 {
        self.now_ms
    }

    pub fn get(&self, table: u64, key: &[u8]) -> (u32, Option<ReadBuf>) {
        let key = (table, key.to_vec());
        let written = self.writes.borrow().get(&key).cloned();
        let found = written.unwrap_or_else(|| self.records.get(&key).cloned());
        (self.yield_now(), found.filter(|record| live(record, self.now_ms)))
    }

    pub fn announce(&self, _table: u64, _keys: &[Bytes]) -> u32 {
        status::READY
    }

    pub fn draft(&self, table: u64, key: &[u8], len: usize) -> Draft {
        Draft { key: (table, key.to_vec()), value: Value::zeroed(len) }
    }

    pub fn put(&self, draft: Draft) -> u32 {
        self.write(draft.key, Some(record(draft.value, 0, 0)))
    }

    pub fn set(&self, table: u64, key: &[u8], value: &[u8], expires_at_ms: u64) -> u32 {
        self.write((table, key.to_vec()), Some(record(Value::new(value), 0, expires_at_ms)))
    }

    pub fn delete(&self, table: u64, key: &[u8]) -> u32 {
        self.write((table, key.to_vec()), None)
    }

    pub fn resp(&self, bytes: &[u8]) {
        self.reply.borrow_mut().extend_from_slice(bytes);
    }

    pub fn log(&self, text: &str) {
        self.logs.borrow_mut().push(text.into());
    }

    /// The slice is always spent, so a test suspends wherever a busy server could.
    pub fn yield_now(&self) -> u32 {
        self.yielded.set(true);
        status::YIELD
    }

    fn write(&self, key: Key, record: Option<ReadBuf>) -> u32 {
        self.writes.borrow_mut().insert(key, record);
        self.yield_now()
    }
}
