//! What [`export!`](crate::export) expands to. Only the builder's glue crate uses it.
#![allow(unsafe_code)]

use core::alloc::{GlobalAlloc, Layout};
use core::fmt::{self, Write};
use core::panic::PanicInfo;
use core::pin::Pin;
use core::task::{Context, Poll, Waker};

use skelf_abi::{ALIGN, Bytes, MAX_TEXT_BYTES, ROOM_BYTES, exit, imports};
pub use skelf_abi::{Call, VERSION};

use crate::{Db, Result};

/// Makes a shared object of these functions, numbered in order. It is the whole of the glue crate.
#[doc(hidden)]
#[macro_export]
macro_rules! export {
    ($($function:path),+ $(,)?) => {
        #[unsafe(no_mangle)]
        pub static skelf_abi_version: u32 = $crate::glue::VERSION;

        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn skelf_entry(call: *mut $crate::glue::Call) -> u32 {
            let mut position = unsafe { (*call).function };
            $(
                if position == 0 {
                    return unsafe { $crate::glue::resume(call, $function) };
                }
                position -= 1;
            )+
            // No exit code: the host reports a breach of the ABI.
            position | 1 << 31
        }

        #[global_allocator]
        static ARENA: $crate::glue::Arena = $crate::glue::Arena;

        #[panic_handler]
        fn panic(info: &::core::panic::PanicInfo<'_>) -> ! {
            $crate::glue::report_panic(info)
        }
    };
}

/// Polls the call's task, starting it first if this is its first slice.
///
/// # Safety
///
/// `call` is the host's, and every slice of it comes here with the same `function`.
#[inline(never)]
pub unsafe fn resume<'a, Task: Future<Output = Result<()>>>(
    call: *mut Call,
    function: impl FnOnce(&'a Db) -> Task,
) -> u32 {
    // SAFETY: `Db` is transparent over the arguments, which stay in place for the whole invocation.
    // The task has this type, by the caller's promise, and is never moved or dropped.
    let task = unsafe {
        if (*call).task.is_null() {
            let db = &*(&raw const (*call).args).cast::<Db>();
            let place = if size_of::<Task>() <= ROOM_BYTES && align_of::<Task>() <= ALIGN {
                (*call).room
            } else {
                Arena.alloc(Layout::new::<Task>())
            };
            place.cast::<Task>().write(function(db));
            (*call).task = place;
        }
        Pin::new_unchecked(&mut *(*call).task.cast::<Task>())
    };
    match task.poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Pending => exit::PENDING,
        Poll::Ready(Ok(())) => exit::DONE,
        // SAFETY: the text is live for the call.
        Poll::Ready(Err(error)) => unsafe {
            imports::skelf_fail(Bytes::new(error.message().as_bytes()))
        },
    }
}

/// The invocation's arena.
pub struct Arena;

// SAFETY: the host returns a block that fits the layout, or does not return.
unsafe impl GlobalAlloc for Arena {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: it takes no pointer.
        unsafe { imports::skelf_arena_alloc(layout.size(), layout.align()) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller got the block from `alloc`, with this layout.
        unsafe { imports::skelf_arena_free(block, layout.size(), layout.align()) }
    }
}

/// Ends the invocation with the panic's message and place.
pub fn report_panic(info: &PanicInfo<'_>) -> ! {
    let mut message = Truncated { bytes: [0; MAX_TEXT_BYTES], len: 0 };
    let _ = write!(message, "{}", info.message());
    let (file, line) = info.location().map_or(("", 0), |place| (place.file(), place.line()));
    let message = Bytes::new(&message.bytes[..message.len]);
    // SAFETY: both texts are live for the call.
    unsafe { imports::skelf_panic(message, Bytes::new(file.as_bytes()), line) }
}

/// Text on the stack, so that a panic can be reported when the arena is full.
struct Truncated {
    bytes: [u8; MAX_TEXT_BYTES],
    len: usize,
}

impl Write for Truncated {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let fits = text.len().min(MAX_TEXT_BYTES - self.len);
        self.bytes[self.len..][..fits].copy_from_slice(&text.as_bytes()[..fits]);
        self.len += fits;
        if fits == text.len() { Ok(()) } else { Err(fmt::Error) }
    }
}
