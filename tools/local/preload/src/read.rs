//! The calls that read records.

use std::collections::{BTreeMap, VecDeque};
use std::ptr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use skelf_local::{Error, Item, Result};

use crate::real::{self, Fetched};
use crate::{END, Handle, NO_MEMORY, NOT_FOUND, SUCCESS, Status};
use crate::{bytes, calls, found, give, status, stored_key, with_local};

struct Hit {
    /// As the caller gave it, with a zero byte after it.
    key: Vec<u8>,
    value: Vec<u8>,
    item: Item,
}

/// What libmemcached's result structure has no setter for.
struct Label {
    key: Vec<u8>,
    version: u64,
    /// The structure came from `memcached_fetch_result`, which frees it at the end of the hits.
    allocated: bool,
}

/// Each handle's hits from its last `memcached_mget`, by the handle's address.
static WAITING: Mutex<BTreeMap<usize, VecDeque<Hit>>> = Mutex::new(BTreeMap::new());
/// By the result structure's address.
static LABELS: Mutex<BTreeMap<usize, Label>> = Mutex::new(BTreeMap::new());

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn get(key: &[u8]) -> Result<Option<(Vec<u8>, Item)>> {
    let mut value = Vec::new();
    Ok(with_local(|local| local.get(key, &mut value))?.map(|item| (value, item)))
}

/// The next hit, or the status that ends them: `NOT_FOUND` if there were none.
fn next_hit(handle: Handle) -> std::result::Result<Hit, Status> {
    let mut waiting = lock(&WAITING);
    let hit = waiting.get_mut(&handle.addr()).ok_or(NOT_FOUND)?.pop_front();
    hit.ok_or_else(|| waiting.remove(&handle.addr()).map_or(NOT_FOUND, |_| END))
}

/// Returns the value in memory from `malloc`, with a zero byte after it.
unsafe fn hand_over(
    found: std::result::Result<(Vec<u8>, Item), Status>,
    len: *mut usize,
    flags: *mut u32,
    error: *mut Status,
) -> *mut u8 {
    // SAFETY: the copy fits its new block, and the three pointers are valid or null.
    unsafe {
        let copied = found.and_then(|(value, item)| {
            let copy = ptr::NonNull::new(libc::malloc(value.len() + 1).cast::<u8>())
                .ok_or(NO_MEMORY)?
                .as_ptr();
            copy.copy_from_nonoverlapping(value.as_ptr(), value.len());
            copy.add(value.len()).write(0);
            Ok((copy, item.len, item.flags))
        });
        let (copy, value_len, value_flags) = copied.unwrap_or((ptr::null_mut(), 0, 0));
        give(len, value_len);
        give(flags, value_flags);
        give(error, copied.err().unwrap_or(SUCCESS));
        copy
    }
}

calls! {
    fn memcached_get, memcached_get_by_key(
        handle, key: *const u8, key_len: usize, len: *mut usize, flags: *mut u32, error: *mut Status
    ) -> *mut u8 {
        let found = get(&stored_key(handle, key, key_len)).and_then(|found| found.ok_or(Error::NotFound));
        hand_over(found.map_err(|error| status(Err(error))), len, flags, error)
    }

    fn memcached_exist, memcached_exist_by_key(handle, key: *const u8, key_len: usize) -> Status {
        found(with_local(|local| Ok(local.get_into(&stored_key(handle, key, key_len), &mut [])?.is_some())))
    }

    fn memcached_mget, memcached_mget_by_key(handle, keys: *const *const u8, lens: *const usize, count: usize) -> Status {
        lock(&WAITING).remove(&handle.addr());
        let hits = (0..count).filter_map(|index| {
            let (key, len) = (*keys.add(index), *lens.add(index));
            let found = get(&stored_key(handle, key, len)).transpose()?;
            Some(found.map(|(value, item)| Hit { key: [bytes(key, len), b"\0"].concat(), value, item }))
        });
        status(hits.collect::<Result<VecDeque<_>>>().map(|hits| {
            if !hits.is_empty() {
                lock(&WAITING).insert(handle.addr(), hits);
            }
        }))
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn memcached_fetch(
    handle: Handle,
    key: *mut u8,
    key_len: *mut usize,
    len: *mut usize,
    flags: *mut u32,
    error: *mut Status,
) -> *mut u8 {
    let hit = next_hit(handle);
    let name = hit.as_ref().map_or(&[0][..], |hit| &hit.key);
    // SAFETY: the caller's promise, by which `key` has room for the longest key and a zero byte.
    unsafe {
        if !key.is_null() {
            key.copy_from_nonoverlapping(name.as_ptr(), name.len());
        }
        give(key_len, name.len() - 1);
        hand_over(hit.map(|hit| (hit.value, hit.item)), len, flags, error)
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn memcached_fetch_result(
    handle: Handle,
    given: Fetched,
    error: *mut Status,
) -> Fetched {
    let allocated =
        given.is_null() || lock(&LABELS).get(&given.addr()).is_some_and(|label| label.allocated);
    let mut result = given;
    // SAFETY: the caller's promise, by which `given` is null or was made by libmemcached.
    unsafe {
        let filled = next_hit(handle).and_then(|Hit { key, value, item }| {
            result =
                if given.is_null() { real::memcached_result_create(handle, given) } else { given };
            if result.is_null() {
                return Err(NO_MEMORY);
            }
            real::memcached_result_reset(result);
            real::memcached_result_set_flags(result, item.flags);
            lock(&LABELS).insert(result.addr(), Label { key, version: item.version, allocated });
            let set = real::memcached_result_set_value(result, value.as_ptr(), value.len());
            if set == SUCCESS { Ok(()) } else { Err(set) }
        });
        give(error, filled.err().unwrap_or(SUCCESS));
        if filled.is_err() && allocated {
            memcached_result_free(result);
        }
        filled.map_or(ptr::null_mut(), |()| result)
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn memcached_result_free(result: Fetched) {
    lock(&LABELS).remove(&result.addr());
    // SAFETY: the caller's promise.
    unsafe { real::memcached_result_free(result) }
}

macro_rules! labels {
    ($($name:ident -> $kind:ty, $read:expr;)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(result: Fetched) -> $kind {
            let ours = lock(&LABELS).get(&result.addr()).map($read);
            // SAFETY: the caller's promise.
            ours.unwrap_or_else(|| unsafe { real::$name(result) })
        }
    )*};
}

labels! {
    memcached_result_key_value -> *const u8, |label| label.key.as_ptr();
    memcached_result_key_length -> usize, |label| label.key.len() - 1;
    memcached_result_cas -> u64, |label| label.version;
}
