//! libmemcached's common calls, answered by the local library.
//!
//! Under `LD_PRELOAD` these take the place of libmemcached's own. The real library still makes handles,
//! keeps settings and owns result structures. Each thread connects on first use, with the credential in
//! `$SKELF_CREDENTIAL`.
//!
//! # Safety
//!
//! Every function asks of its caller what libmemcached's function of the same name does.
#![allow(
    unsafe_code,
    missing_docs,
    clippy::missing_safety_doc,
    reason = "libmemcached documents these"
)]

mod read;
mod real;
mod write;

use std::borrow::Cow;
use std::cell::RefCell;
use std::ffi::{CStr, c_int, c_void};
use std::sync::Once;

use skelf_local::{Error, Local, Result};

/// `memcached_st *`
type Handle = *mut c_void;
/// `memcached_return_t`
type Status = c_int;

const SUCCESS: Status = 0;
const CONNECTION_FAILURE: Status = 3;
const UNKNOWN_READ_FAILURE: Status = 7;
const CLIENT_ERROR: Status = 9;
const SERVER_ERROR: Status = 10;
const DATA_EXISTS: Status = 12;
const NOT_STORED: Status = 14;
const NOT_FOUND: Status = 16;
const NO_MEMORY: Status = 17;
const END: Status = 21;
const BAD_KEY: Status = 33;
const TOO_BIG: Status = 37;
const AUTH_FAILURE: Status = 41;
const SERVER_FULL: Status = 48;

fn status(result: Result<()>) -> Status {
    match result {
        Ok(()) => SUCCESS,
        Err(Error::NotFound) => NOT_FOUND,
        Err(Error::Exists) => DATA_EXISTS,
        Err(Error::TooLarge) => TOO_BIG,
        Err(Error::BadKey) => BAD_KEY,
        Err(Error::NotANumber) => CLIENT_ERROR,
        Err(Error::Full) => SERVER_FULL,
        Err(Error::Denied(_)) => AUTH_FAILURE,
        Err(Error::Unreachable(_)) => CONNECTION_FAILURE,
        Err(Error::OutcomeUnknown) => UNKNOWN_READ_FAILURE,
        Err(_) => SERVER_ERROR,
    }
}

fn found(result: Result<bool>) -> Status {
    status(result.and_then(|found| found.then_some(()).ok_or(Error::NotFound)))
}

/// Runs `call` on this thread's connection.
fn with_local<T>(mut call: impl FnMut(&mut Local) -> Result<T>) -> Result<T> {
    thread_local!(static LOCAL: RefCell<Option<Local>> = const { RefCell::new(None) });
    let outcome = LOCAL.try_with(|local| match &mut *local.borrow_mut() {
        Some(local) => call(local),
        none => call(none.insert(connect()?)),
    });
    // Exit handlers run after the thread's variables have gone.
    outcome.unwrap_or_else(|_| call(&mut connect()?))
}

/// The program will only ever see a status code, so the first failure's cause goes to standard error.
fn connect() -> Result<Local> {
    static REPORTED: Once = Once::new();
    static WARNED: Once = Once::new();
    let local = skelf_local::credential_from_environment()
        .and_then(|credential| Local::connect(&credential));
    match &local {
        Err(error) => REPORTED.call_once(|| eprintln!("libskelf: {error}")),
        Ok(_)
            if !skelf_local::has_protection_keys() && std::env::var_os("SKELF_QUIET").is_none() =>
        {
            WARNED.call_once(|| eprintln!("libskelf: {}", skelf_local::WITHOUT_PROTECTION_KEYS));
        }
        Ok(_) => {}
    }
    local
}

unsafe fn bytes<'a>(start: *const u8, len: usize) -> &'a [u8] {
    // SAFETY: the caller's promise.
    if start.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(start, len) } }
}

/// The key as it is stored: behind the handle's namespace, if it has one.
unsafe fn stored_key<'a>(handle: Handle, key: *const u8, len: usize) -> Cow<'a, [u8]> {
    const NAMESPACE: c_int = 0;
    // SAFETY: the caller's promise; a namespace is a C string or null.
    unsafe {
        let (key, namespace) =
            (bytes(key, len), real::memcached_callback_get(handle, NAMESPACE, &mut 0));
        if namespace.is_null() || key.is_empty() {
            key.into()
        } else {
            [CStr::from_ptr(namespace).to_bytes(), key].concat().into()
        }
    }
}

/// Writes through a pointer that may be null.
unsafe fn give<T>(out: *mut T, value: T) {
    if !out.is_null() {
        // SAFETY: the caller's promise.
        unsafe { out.write(value) }
    }
}

/// Defines a call, and its `_by_key` twin, whose extra key picks a server. There is only one.
macro_rules! calls {
    ($(fn $name:ident, $by_key:ident($handle:ident $(, $argument:ident: $kind:ty)*) -> $result:ty $body:block)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($handle: Handle $(, $argument: $kind)*) -> $result {
            // SAFETY: the arguments are the caller's, passed on.
            unsafe { $by_key($handle, std::ptr::null(), 0 $(, $argument)*) }
        }

        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $by_key($handle: Handle, _: *const u8, _: usize $(, $argument: $kind)*) -> $result {
            // SAFETY: the body only follows the caller's pointers, for the lengths given.
            unsafe { $body }
        }
    )*};
}
use calls;
