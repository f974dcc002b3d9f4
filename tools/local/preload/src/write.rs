//! The calls that change records.

use libc::time_t;
use skelf_local::{Error, Initial, Local, Result, Store};

use crate::{
    Handle, NOT_STORED, Status, bytes, calls, found, give, status, stored_key, with_local,
};

/// `MEMCACHED_EXPIRATION_NOT_ADD`
const DO_NOT_ADD: time_t = 0xffff_ffff;

/// A negative expiry means at once, as does a Unix time long past.
fn seconds(expiry: time_t) -> u32 {
    const LONG_PAST: u32 = 31 * 24 * 3600;
    if expiry < 0 { LONG_PAST } else { expiry.try_into().unwrap_or(u32::MAX) }
}

fn store(how: Store, key: &[u8], value: &[u8], expiry: time_t, flags: u32) -> Status {
    match with_local(|local| local.store(how, key, value, flags, seconds(expiry))) {
        Err(Error::Exists | Error::NotFound) if !matches!(how, Store::IfVersion(_)) => NOT_STORED,
        stored => status(stored.map(drop)),
    }
}

macro_rules! stores {
    ($($name:ident, $by_key:ident, $how:ident;)*) => {calls! {$(
        fn $name, $by_key(handle, key: *const u8, key_len: usize, value: *const u8, len: usize, expiry: time_t, flags: u32) -> Status {
            store(Store::$how, &stored_key(handle, key, key_len), bytes(value, len), expiry, flags)
        }
    )*}};
}

stores! {
    memcached_set, memcached_set_by_key, Set;
    memcached_add, memcached_add_by_key, Add;
    memcached_replace, memcached_replace_by_key, Replace;
    memcached_append, memcached_append_by_key, Append;
    memcached_prepend, memcached_prepend_by_key, Prepend;
}

calls! {
    fn memcached_cas, memcached_cas_by_key(
        handle, key: *const u8, key_len: usize, value: *const u8, len: usize, expiry: time_t, flags: u32, cas: u64
    ) -> Status {
        store(Store::IfVersion(cas), &stored_key(handle, key, key_len), bytes(value, len), expiry, flags)
    }

    fn memcached_delete, memcached_delete_by_key(handle, key: *const u8, key_len: usize, _delay: time_t) -> Status {
        found(with_local(|local| local.delete(&stored_key(handle, key, key_len))))
    }

    fn memcached_touch, memcached_touch_by_key(handle, key: *const u8, key_len: usize, expiry: time_t) -> Status {
        found(with_local(|local| local.touch(&stored_key(handle, key, key_len), seconds(expiry))))
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn memcached_flush(_: Handle, delay: time_t) -> Status {
    status(with_local(|local| local.flush(seconds(delay))))
}

type Count = fn(&mut Local, &[u8], u64, Option<Initial>) -> Result<u64>;

unsafe fn count(
    how: Count,
    key: &[u8],
    delta: u64,
    (first, expiry): (u64, time_t),
    value: *mut u64,
) -> Status {
    let initial = (expiry != DO_NOT_ADD).then(|| (first, seconds(expiry)));
    let counted = with_local(|local| how(local, key, delta, initial));
    // SAFETY: the caller's promise.
    unsafe { give(value, *counted.as_ref().unwrap_or(&u64::MAX)) };
    status(counted.map(drop))
}

/// The plain forms cannot go through `calls!`: only the `_by_key` one takes a 64-bit delta.
macro_rules! counters {
    ($($name:ident, $by_key:ident, $with_initial:ident, $with_initial_by_key:ident, $how:ident;)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(handle: Handle, key: *const u8, key_len: usize, delta: u32, value: *mut u64) -> Status {
            // SAFETY: the arguments are the caller's, passed on.
            unsafe { $with_initial(handle, key, key_len, delta.into(), 0, DO_NOT_ADD, value) }
        }

        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $by_key(
            handle: Handle, _: *const u8, _: usize, key: *const u8, key_len: usize, delta: u64, value: *mut u64,
        ) -> Status {
            // SAFETY: the arguments are the caller's, passed on.
            unsafe { $with_initial(handle, key, key_len, delta, 0, DO_NOT_ADD, value) }
        }

        calls! {
            fn $with_initial, $with_initial_by_key(
                handle, key: *const u8, key_len: usize, delta: u64, first: u64, expiry: time_t, value: *mut u64
            ) -> Status {
                count(Local::$how, &stored_key(handle, key, key_len), delta, (first, expiry), value)
            }
        }
    )*};
}

counters! {
    memcached_increment, memcached_increment_by_key,
    memcached_increment_with_initial, memcached_increment_with_initial_by_key, increment;
    memcached_decrement, memcached_decrement_by_key,
    memcached_decrement_with_initial, memcached_decrement_with_initial_by_key, decrement;
}
