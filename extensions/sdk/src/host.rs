//! The backend of a built extension: the host's imports.
//!
//! Nothing in an extension outlives its invocation, so the pointers here need no lifetimes. The host
//! may end the invocation inside any call, and then drops the arena without running destructors.
#![allow(unsafe_code)]

use core::{mem::ManuallyDrop, ptr, slice};

use skelf_abi::{self as abi, Bytes, Record, imports};

use crate::ReadBuf;

#[derive(Clone)]
pub(crate) struct Value(ptr::NonNull<[u8]>);

impl Value {
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the host keeps a value in place and unchanged until the invocation ends.
        unsafe { self.0.as_ref() }
    }
}

pub(crate) struct Draft {
    raw: abi::Draft,
    len: usize,
}

impl Draft {
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the host lends these zeroed bytes until the handle is put or discarded.
        unsafe { slice::from_raw_parts(self.raw.start, self.len) }
    }

    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`, and this is their only owner.
        unsafe { slice::from_raw_parts_mut(self.raw.start, self.len) }
    }
}

impl Drop for Draft {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: no view of the bytes outlives `self`.
        unsafe { imports::skelf_discard(self.raw.handle) }
    }
}

#[repr(transparent)]
pub(crate) struct Backend {
    args: Bytes,
}

impl Backend {
    #[inline]
    pub fn args(&self) -> &[u8] {
        // SAFETY: the host keeps the arguments in place until the invocation ends.
        unsafe { slice::from_raw_parts(self.args.start, self.args.len) }
    }

    #[inline]
    pub fn now_ms(&self) -> u64 {
        // SAFETY: it takes no pointer.
        unsafe { imports::skelf_now_ms() }
    }

    #[inline]
    pub fn get(&self, table: u64, key: &[u8]) -> (u32, Option<ReadBuf>) {
        let mut record = Record::ABSENT;
        // SAFETY: the key and the record are live for the call.
        let status = unsafe { imports::skelf_get(table, Bytes::new(key), &mut record) };
        let Record { value, version, expires_at_ms } = record;
        let value = ptr::NonNull::new(ptr::slice_from_raw_parts(value.start, value.len).cast_mut());
        (status, value.map(|value| ReadBuf { value: Value(value), version, expires_at_ms }))
    }

    /// `keys` point into values that the caller still holds.
    #[inline]
    pub fn announce(&self, table: u64, keys: &[Bytes]) -> u32 {
        // SAFETY: the array and the keys are live for the call.
        unsafe { imports::skelf_announce(table, keys.as_ptr(), keys.len()) }
    }

    #[inline]
    pub fn draft(&self, table: u64, key: &[u8], len: usize) -> Draft {
        let mut raw = abi::Draft { start: ptr::null_mut(), handle: 0 };
        // SAFETY: the key and the draft are live for the call.
        unsafe { imports::skelf_draft(table, Bytes::new(key), len, &mut raw) };
        Draft { raw, len }
    }

    #[inline]
    pub fn put(&self, draft: Draft) -> u32 {
        // SAFETY: the draft is consumed, so nothing can write to the record again.
        unsafe { imports::skelf_put(ManuallyDrop::new(draft).raw.handle) }
    }

    #[inline]
    pub fn set(&self, table: u64, key: &[u8], value: &[u8], expires_at_ms: u64) -> u32 {
        // SAFETY: the key and the value are live for the call.
        unsafe { imports::skelf_set(table, Bytes::new(key), &Bytes::new(value), expires_at_ms) }
    }

    #[inline]
    pub fn delete(&self, table: u64, key: &[u8]) -> u32 {
        // SAFETY: the key is live for the call.
        unsafe { imports::skelf_delete(table, Bytes::new(key)) }
    }

    #[inline]
    pub fn resp(&self, bytes: &[u8]) {
        // SAFETY: the bytes are live for the call.
        unsafe { imports::skelf_resp(Bytes::new(bytes)) }
    }

    #[inline]
    pub fn log(&self, text: &str) {
        // SAFETY: the text is live for the call.
        unsafe { imports::skelf_log(Bytes::new(text.as_bytes())) }
    }

    #[inline]
    pub fn yield_now(&self) -> u32 {
        // SAFETY: it takes no pointer.
        unsafe { imports::skelf_yield() }
    }
}
