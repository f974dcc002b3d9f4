//! The functions of the real libmemcached that this library needs.
//!
//! They are looked up on first use, since a preloaded library also enters programs that have none.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::LazyLock;

use crate::{Handle, Status};

/// `memcached_result_st *`
pub type Fetched = *mut c_void;

fn find(name: &CStr) -> usize {
    // SAFETY: both names are C strings, and nothing is loaded.
    let address = unsafe {
        let library =
            libc::dlopen(c"libmemcached.so.11".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        libc::dlsym(if library.is_null() { libc::RTLD_NEXT } else { library }, name.as_ptr())
    };
    assert!(!address.is_null(), "libskelf: this program calls libmemcached but has no {name:?}");
    address.expose_provenance()
}

macro_rules! real {
    ($(fn $name:ident($($argument:ident: $kind:ty),*) -> $result:ty;)*) => {$(
        pub unsafe fn $name($($argument: $kind),*) -> $result {
            static ADDRESS: LazyLock<usize> = LazyLock::new(|| {
                find(CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()).unwrap_or_default())
            });
            // SAFETY: this is the function's signature in libmemcached 1.x; the rest is the caller's promise.
            unsafe { std::mem::transmute::<usize, unsafe extern "C" fn($($kind),*) -> $result>(*ADDRESS)($($argument),*) }
        }
    )*};
}

real! {
    fn memcached_callback_get(handle: Handle, which: c_int, status: *mut Status) -> *const c_char;
    fn memcached_result_create(handle: Handle, result: Fetched) -> Fetched;
    fn memcached_result_free(result: Fetched) -> ();
    fn memcached_result_reset(result: Fetched) -> ();
    fn memcached_result_set_value(result: Fetched, value: *const u8, len: usize) -> Status;
    fn memcached_result_set_flags(result: Fetched, flags: u32) -> ();
    fn memcached_result_key_value(result: Fetched) -> *const u8;
    fn memcached_result_key_length(result: Fetched) -> usize;
    fn memcached_result_cas(result: Fetched) -> u64;
}
