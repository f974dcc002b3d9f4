//! libskelf. `include/skelf.h` documents each function.
//!
//! # Safety
//!
//! Every function asks the same of its caller: a handle from `skelf_open` that no other thread is
//! using, and pointers that are valid for their lengths, or null where the header allows it.
#![allow(unsafe_code, missing_docs, clippy::missing_safety_doc, reason = "see the header")]

use std::cell::RefCell;
use std::ffi::{CStr, CString, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::sync::LazyLock;
use std::{ptr, slice};

use skelf_local::{Credential, Error, Local, Result, Store};

#[repr(C)]
pub struct Item {
    length: usize,
    version: u64,
    flags: u32,
}

thread_local!(static LAST_ERROR: RefCell<CString> = RefCell::default());

fn status(result: Result<()>) -> c_int {
    let Err(error) = result else { return 0 };
    let text = CString::new(error.to_string().replace('\0', "")).unwrap_or_default();
    // A thread that is ending has nowhere to keep the text.
    let _ = LAST_ERROR.try_with(|last| last.replace(text));
    match error {
        Error::NotFound => 1,
        Error::Exists => 2,
        Error::TooLarge => 3,
        Error::BadKey => 4,
        Error::NotANumber => 5,
        Error::Full => 6,
        Error::Denied(_) => 7,
        Error::Unreachable(_) => 8,
        Error::OutcomeUnknown => 9,
        _ => 10,
    }
}

fn found(result: Result<bool>) -> c_int {
    status(result.and_then(|found| found.then_some(()).ok_or(Error::NotFound)))
}

fn give<T>(out: Option<&mut T>, value: T) {
    if let Some(out) = out {
        *out = value;
    }
}

unsafe fn bytes<'a>(start: *const u8, len: usize) -> &'a [u8] {
    // SAFETY: the caller's promise.
    if len == 0 { &[] } else { unsafe { slice::from_raw_parts(start, len) } }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn skelf_open(path: *const c_char, handle: &mut *mut Local) -> c_int {
    *handle = ptr::null_mut();
    let credential = if path.is_null() {
        skelf_local::credential_from_environment()
    } else {
        // SAFETY: the caller's promise.
        let path = OsStr::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes());
        Credential::load(path).map_err(|error| Error::Denied(error.to_string()))
    };
    let local = credential.and_then(|credential| Local::connect(&credential));
    status(local.map(|local| *handle = Box::into_raw(Box::new(local))))
}

#[unsafe(no_mangle)]
pub extern "C" fn skelf_close(handle: Option<Box<Local>>) {
    drop(handle);
}

#[unsafe(no_mangle)]
pub extern "C" fn skelf_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

#[unsafe(no_mangle)]
pub extern "C" fn skelf_protection_warning() -> *const c_char {
    static WARNING: LazyLock<CString> =
        LazyLock::new(|| CString::new(skelf_local::WITHOUT_PROTECTION_KEYS).unwrap_or_default());
    if skelf_local::has_protection_keys() { ptr::null() } else { WARNING.as_ptr() }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn skelf_get(
    handle: &mut Local,
    key: *const u8,
    key_length: usize,
    value: *mut u8,
    capacity: usize,
    item: Option<&mut Item>,
) -> c_int {
    // SAFETY: the caller's promise. The buffer is only written.
    let (key, value) = unsafe {
        (
            bytes(key, key_length),
            if capacity == 0 { &mut [] } else { slice::from_raw_parts_mut(value, capacity) },
        )
    };
    status(handle.get_into(key, value).and_then(|found| {
        let found = found.ok_or(Error::NotFound)?;
        give(item, Item { length: found.len, version: found.version, flags: found.flags });
        if found.len <= capacity { Ok(()) } else { Err(Error::TooLarge) }
    }))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn skelf_set(
    handle: &mut Local,
    key: *const u8,
    key_length: usize,
    value: *const u8,
    length: usize,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { skelf_store(handle, 0, key, key_length, value, length, 0, 0, None) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn skelf_store(
    handle: &mut Local,
    mode: c_int,
    key: *const u8,
    key_length: usize,
    value: *const u8,
    length: usize,
    flags: u32,
    expiry: u32,
    version: Option<&mut u64>,
) -> c_int {
    let how = match (mode, &version) {
        (0, _) => Store::Set,
        (1, _) => Store::Add,
        (2, _) => Store::Replace,
        (3, _) => Store::Append,
        (4, _) => Store::Prepend,
        (5, Some(expected)) => Store::IfVersion(**expected),
        _ => return status(Err(Error::Refused("no such mode, or no version for it".into()))),
    };
    // SAFETY: the caller's promise.
    let (key, value) = unsafe { (bytes(key, key_length), bytes(value, length)) };
    status(handle.store(how, key, value, flags, expiry).map(|new| give(version, new)))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn skelf_delete(
    handle: &mut Local,
    key: *const u8,
    key_length: usize,
) -> c_int {
    // SAFETY: the caller's promise.
    found(handle.delete(unsafe { bytes(key, key_length) }))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn skelf_touch(
    handle: &mut Local,
    key: *const u8,
    key_length: usize,
    expiry: u32,
) -> c_int {
    // SAFETY: the caller's promise.
    found(handle.touch(unsafe { bytes(key, key_length) }, expiry))
}

macro_rules! counters {
    ($($name:ident $method:ident),*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(
            handle: &mut Local,
            key: *const u8,
            key_length: usize,
            delta: u64,
            initial: *const u64,
            result: *mut u64,
        ) -> c_int {
            // SAFETY: the caller's promise. `initial` is read before `result` is written.
            unsafe {
                let counted = handle.$method(bytes(key, key_length), delta, initial.as_ref().map(|first| (*first, 0)));
                status(counted.map(|value| give(result.as_mut(), value)))
            }
        }
    )*};
}

counters!(skelf_increment increment, skelf_decrement decrement);

#[unsafe(no_mangle)]
pub extern "C" fn skelf_flush(handle: &mut Local) -> c_int {
    status(handle.flush(0))
}
