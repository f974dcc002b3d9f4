//! The host's side of each import: check the arguments, then ask the arena or the [`Host`].
//!
//! Each handler takes the argument registers of the import of the same name in
//! [`skelf_abi::imports`], and is unsafe because it follows the pointers among them.
#![allow(unsafe_code)]

use alloc::string::String;
use core::ffi::{c_int, c_void};
use core::sync::atomic::Ordering::Relaxed;
use core::{fmt::Write, slice};

use skelf_abi::{self as abi, Bytes, Draft, Record, status};

use crate::arena::{Arena, Spares};
use crate::switch::{Handler, Top, gate};
use crate::{Fault, Host, Keys, Lookup, Step, Stop};

/// Everything that the imports of one slice can reach.
pub(crate) struct Context<'a, H: ?Sized> {
    pub host: &'a mut H,
    pub arena: &'a mut Arena,
    pub spares: &'a mut Spares,
    pub message: &'a mut String,
    pub top: &'a Top,
    /// What it means if the extension now suspends.
    pub pause: Step,
    /// Set by the import that ended the invocation.
    pub ending: Option<Step>,
}

/// The return register, or how the invocation ends.
type Served = Result<u64, Step>;

const BAD_CALL: Step = Step::Stopped(Fault::BadCall);
const MAX_FILE_BYTES: usize = 256;

unsafe extern "C" {
    // Only the addresses are taken. These hold no state, so they can be cut off anywhere.
    fn memcpy(to: *mut c_void, from: *const c_void, len: usize) -> *mut c_void;
    fn memmove(to: *mut c_void, from: *const c_void, len: usize) -> *mut c_void;
    fn memset(to: *mut c_void, byte: c_int, len: usize) -> *mut c_void;
    fn memcmp(left: *const c_void, right: *const c_void, len: usize) -> c_int;
}

/// Numbers the imports. Code is linked to the gates once, and each kind of host has its own table of
/// handlers, so that its methods are inlined into them.
macro_rules! imports {
    ($($index:literal $name:literal $handler:ident,)*) => {
        /// The address of the import called `name`, if an extension may have it.
        pub(crate) fn resolve(name: &str) -> Option<usize> {
            let function = match name {
                "memcpy" => memcpy as *const (),
                "memmove" => memmove as *const (),
                "memset" => memset as *const (),
                "memcmp" | "bcmp" => memcmp as *const (),
                $($name => gate::<$index> as *const (),)*
                _ => return None,
            };
            Some(function as usize)
        }

        impl<H: Host + ?Sized> Context<'_, H> {
            pub const HANDLERS: &'static [Handler] = &[$({
                unsafe extern "C" fn serve<H: Host + ?Sized>(
                    a: u64, b: u64, c: u64, d: u64, e: u64, context: *mut c_void,
                ) -> u64 {
                    // SAFETY: `enter` was given this table with a context of this type, which nothing
                    // else uses during a slice.
                    let context = unsafe { &mut *context.cast::<Context<H>>() };
                    // SAFETY: the builder vouches that the extension passes what the ABI declares.
                    unsafe { $handler(context, [a, b, c, d, e]) }.unwrap_or_else(|how| context.end(how))
                }
                serve::<H>
            }),*];
        }
    };
}

imports! {
    0 "skelf_arena_alloc" arena_alloc,
    1 "skelf_arena_free" arena_free,
    2 "skelf_panic" panic,
    3 "skelf_fail" fail,
    4 "skelf_get" get,
    5 "skelf_announce" announce,
    6 "skelf_draft" draft,
    7 "skelf_put" put,
    8 "skelf_discard" discard,
    9 "skelf_set" set,
    10 "skelf_delete" delete,
    11 "skelf_resp" resp,
    12 "skelf_log" log,
    13 "skelf_now_ms" now_ms,
    14 "skelf_yield" yield_now,
}

impl<H: Host + ?Sized> Context<'_, H> {
    /// Makes the gate leave the extension instead of returning to it.
    #[cold]
    fn end(&mut self, ending: Step) -> u64 {
        self.ending = Some(ending);
        self.top.stop.store(u32::MAX, Relaxed);
        0
    }

    /// The status of a call that is complete.
    #[inline]
    fn complete(&mut self) -> Served {
        if !self.host.slice_spent() {
            return Ok(status::READY.into());
        }
        if self.pause != Step::Waiting {
            self.pause = Step::Yielded;
        }
        Ok(status::YIELD.into())
    }

    fn wait(&mut self) -> Served {
        self.pause = Step::Waiting;
        Ok(status::WAIT.into())
    }
}

#[inline]
fn stopped(stop: Stop) -> Step {
    Step::Stopped(Fault::Host(stop))
}

#[inline]
unsafe fn bytes<'a>(start: u64, len: u64) -> &'a [u8] {
    // SAFETY: the caller passes the two halves of a slice of the extension's.
    unsafe { slice::from_raw_parts(start as *const u8, len as usize) }
}

#[inline]
fn check_key(len: usize) -> Result<(), Step> {
    if (1..=abi::MAX_KEY_BYTES).contains(&len) { Ok(()) } else { Err(BAD_CALL) }
}

#[inline]
unsafe fn key<'a>(start: u64, len: u64) -> Result<&'a [u8], Step> {
    check_key(len as usize)?;
    // SAFETY: as for `bytes`.
    Ok(unsafe { bytes(start, len) })
}

/// The valid text at the front of a slice, cut to `max` bytes.
unsafe fn text<'a>(start: u64, len: u64, max: usize) -> &'a str {
    // SAFETY: as for `bytes`.
    let bytes = unsafe { bytes(start, len.min(max as u64)) };
    bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid())
}

#[inline]
unsafe fn arena_alloc(
    context: &mut Context<impl Host + ?Sized>,
    [size, align, ..]: [u64; 5],
) -> Served {
    let block = context.arena.alloc(size as usize, align as usize, context.spares);
    block.map(|block| block as u64).map_err(Step::Stopped)
}

#[inline]
unsafe fn arena_free(
    context: &mut Context<impl Host + ?Sized>,
    [block, size, align, ..]: [u64; 5],
) -> Served {
    // SAFETY: the extension's allocator returns only its own blocks, with their layouts.
    unsafe { context.arena.free(block as *mut u8, size as usize, align as usize, context.spares) };
    Ok(0)
}

unsafe fn panic(
    context: &mut Context<impl Host + ?Sized>,
    [start, len, file, file_len, line]: [u64; 5],
) -> Served {
    // SAFETY: both are slices of the extension's.
    let (message, file) =
        unsafe { (text(start, len, abi::MAX_TEXT_BYTES), text(file, file_len, MAX_FILE_BYTES)) };
    let _ = write!(context.message, "{} at {file}:{}: {message}", Fault::Panic, line as u32);
    Err(Step::Stopped(Fault::Panic))
}

unsafe fn fail(context: &mut Context<impl Host + ?Sized>, [start, len, ..]: [u64; 5]) -> Served {
    // SAFETY: it is a slice of the extension's.
    context.message.push_str(unsafe { text(start, len, abi::MAX_TEXT_BYTES) });
    Err(Step::Failed)
}

#[inline(always)]
unsafe fn get(
    context: &mut Context<impl Host + ?Sized>,
    [table, start, len, found, _]: [u64; 5],
) -> Served {
    // SAFETY: it is a slice of the extension's.
    let key = unsafe { key(start, len) }?;
    let record = match context.host.get(table, key).map_err(stopped)? {
        Lookup::Found { value, version, expires_at_ms } => {
            let value = context.arena.aligned(value, context.spares).map_err(Step::Stopped)?;
            Record { value, version, expires_at_ms }
        }
        Lookup::Absent => Record::ABSENT,
        Lookup::Wait => return context.wait(),
    };
    // SAFETY: the extension passes room for one record.
    unsafe { (found as *mut Record).write(record) };
    context.complete()
}

unsafe fn announce(
    context: &mut Context<impl Host + ?Sized>,
    [table, keys, count, ..]: [u64; 5],
) -> Served {
    if count as usize > abi::MAX_MULTIGET_KEYS {
        return Err(BAD_CALL);
    }
    // SAFETY: the extension passes an array of `count` keys.
    let keys = unsafe { slice::from_raw_parts(keys as *const Bytes, count as usize) };
    keys.iter().try_for_each(|key| check_key(key.len))?;
    // SAFETY: each is a slice of the extension's.
    let ready = context.host.announce(table, unsafe { Keys::new(keys) }).map_err(stopped)?;
    if ready { Ok(status::READY.into()) } else { context.wait() }
}

unsafe fn draft(
    context: &mut Context<impl Host + ?Sized>,
    [table, start, key_len, len, draft]: [u64; 5],
) -> Served {
    if len as usize > abi::MAX_VALUE_BYTES {
        return Err(BAD_CALL);
    }
    // SAFETY: it is a slice of the extension's.
    let key = unsafe { key(start, key_len) }?;
    let (handle, value) = context.host.alloc(table, key, len as usize).map_err(stopped)?;
    assert_eq!(value.len(), len as usize, "the host gave a buffer of the wrong length");
    let start = if value.is_empty() { abi::ALIGN as *mut u8 } else { value.as_mut_ptr() };
    // SAFETY: the extension passes room for one draft.
    unsafe { (draft as *mut Draft).write(Draft { start, handle }) };
    Ok(0)
}

unsafe fn put(context: &mut Context<impl Host + ?Sized>, [handle, ..]: [u64; 5]) -> Served {
    context.host.put(handle).map_err(stopped)?;
    context.complete()
}

unsafe fn discard(context: &mut Context<impl Host + ?Sized>, [handle, ..]: [u64; 5]) -> Served {
    context.host.discard(handle).map_err(stopped)?;
    Ok(0)
}

unsafe fn set(
    context: &mut Context<impl Host + ?Sized>,
    [table, start, len, value, expiry]: [u64; 5],
) -> Served {
    // SAFETY: the extension passes a slice, and the address of another.
    let (key, value) = unsafe { (key(start, len)?, *(value as *const Bytes)) };
    if value.len > abi::MAX_VALUE_BYTES {
        return Err(BAD_CALL);
    }
    // SAFETY: it is a slice of the extension's.
    let value = unsafe { bytes(value.start as u64, value.len as u64) };
    context.host.set(table, key, value, expiry).map_err(stopped)?;
    context.complete()
}

unsafe fn delete(
    context: &mut Context<impl Host + ?Sized>,
    [table, start, len, ..]: [u64; 5],
) -> Served {
    // SAFETY: it is a slice of the extension's.
    context.host.delete(table, unsafe { key(start, len) }?).map_err(stopped)?;
    context.complete()
}

#[inline]
unsafe fn resp(context: &mut Context<impl Host + ?Sized>, [start, len, ..]: [u64; 5]) -> Served {
    // SAFETY: it is a slice of the extension's.
    context.host.resp(unsafe { bytes(start, len) }).map_err(stopped)?;
    Ok(0)
}

unsafe fn log(context: &mut Context<impl Host + ?Sized>, [start, len, ..]: [u64; 5]) -> Served {
    // SAFETY: it is a slice of the extension's.
    context.host.log(unsafe { text(start, len, abi::MAX_TEXT_BYTES) });
    Ok(0)
}

unsafe fn now_ms(context: &mut Context<impl Host + ?Sized>, _: [u64; 5]) -> Served {
    Ok(context.host.now_ms())
}

unsafe fn yield_now(context: &mut Context<impl Host + ?Sized>, _: [u64; 5]) -> Served {
    context.complete()
}
