//! What each thread that runs extensions needs: a signal stack, and a note of its runner.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use skelf_loader::{Access, PAGE_BYTES, Platform, Watch};

use crate::watchdog::Post;
use crate::{Linux, signals};

/// Room for the largest vector state, our handler and an application's behind it.
const SIGNAL_STACK_BYTES: usize = 128 << 10;

thread_local! {
    /// The runner that this thread entered last, kept alive by its `Post`. It has no destructor, so
    /// a signal handler may read it.
    static CURRENT: Cell<*const Watch> = const { Cell::new(ptr::null()) };
    static ATTACHED: Attached = Attached::new();
}

/// A number that no other live thread has.
#[inline]
fn token() -> usize {
    CURRENT.with(|current| ptr::from_ref(current).addr())
}

/// Makes `watch` the one that this thread's signals go to.
#[inline]
pub(crate) fn attach(watch: &Arc<Watch>) {
    if CURRENT.get() != Arc::as_ptr(watch) || watch.owner.load(Relaxed) != token() {
        switch_to(watch);
    }
}

#[cold]
fn switch_to(watch: &Arc<Watch>) {
    CURRENT.set(ptr::null());
    watch.owner.store(token(), Relaxed);
    ATTACHED.with(|attached| attached.post.assign(watch));
    CURRENT.set(Arc::as_ptr(watch));
}

/// Calls `f` with this thread's runner, unless it has none or that has moved to another thread.
pub(crate) fn with_current<T>(f: impl FnOnce(&Watch) -> T) -> Option<T> {
    // SAFETY: `CURRENT` is cleared before the `Post` lets go of the watch.
    unsafe { CURRENT.get().as_ref() }.filter(|watch| watch.owner.load(Relaxed) == token()).map(f)
}

/// Lets this thread use the main thread's cores. It may have been started by a pinned worker.
pub(crate) fn unpin() {
    // SAFETY: a zeroed set is valid, and only this thread's affinity changes.
    unsafe {
        let mut cores: libc::cpu_set_t = std::mem::zeroed();
        if libc::sched_getaffinity(libc::getpid(), size_of_val(&cores), &mut cores) == 0 {
            libc::sched_setaffinity(0, size_of_val(&cores), &cores);
        }
    }
}

struct Attached {
    post: Post,
    stack: NonNull<u8>,
    previous_stack: libc::stack_t,
}

impl Attached {
    fn new() -> Self {
        signals::install();
        let stack =
            Linux.map(SIGNAL_STACK_BYTES, PAGE_BYTES).expect("no memory for a signal stack");
        let ours = libc::stack_t {
            ss_sp: stack.as_ptr().cast(),
            ss_flags: 0,
            ss_size: SIGNAL_STACK_BYTES,
        };
        let mut previous_stack = ours;
        // SAFETY: the pages are new and ours, and `drop` withdraws them before it unmaps them.
        let installed = unsafe {
            Linux.protect(stack, PAGE_BYTES, Access::None)
                && libc::sigaltstack(&ours, &mut previous_stack) == 0
        };
        assert!(installed, "cannot install a signal stack: {}", std::io::Error::last_os_error());
        signals::unblock();
        Self { post: Post::open(token()), stack, previous_stack }
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        CURRENT.set(ptr::null());
        let mut active = self.previous_stack;
        // SAFETY: the stack is unmapped only once the kernel no longer delivers signals on it. If it
        // is not the active one, whoever replaced it has also dealt with the previous one.
        unsafe {
            libc::sigaltstack(ptr::null(), &mut active);
            if active.ss_sp == self.stack.as_ptr().cast() {
                libc::sigaltstack(&self.previous_stack, ptr::null_mut());
            }
            Linux.unmap(self.stack, SIGNAL_STACK_BYTES, PAGE_BYTES);
        }
    }
}
