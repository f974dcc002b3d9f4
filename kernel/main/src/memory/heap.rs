//! The global allocator. It starts in a static arena, since Hermit allocates before we run.

use core::alloc::Layout;
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use talc::{OomHandler, Span, Talc, Talck};

use super::HEAP;
use super::space::{LARGE_PAGE, space};

const FIRST_BYTES: usize = 256 << 10;

#[global_allocator]
static ALLOCATOR: Talck<spin::Mutex<()>, Growth> =
    Talc::new(Growth { started: false, heap: Span::empty(), end: HEAP }).lock();

/// Extensions get no memory that would leave the server itself less than this.
static RESERVE_BYTES: AtomicUsize = AtomicUsize::new(0);

pub fn set_reserve(bytes: usize) {
    RESERVE_BYTES.store(bytes, Relaxed);
}

pub fn can_spare(bytes: usize) -> bool {
    let unused = ALLOCATOR.lock().get_counters().available_bytes;
    unused + space().free_bytes() >= bytes.saturating_add(RESERVE_BYTES.load(Relaxed))
}

struct Growth {
    started: bool,
    heap: Span,
    end: usize,
}

impl OomHandler for Growth {
    /// Called again and again until the request fits or this fails.
    fn handle_oom(talc: &mut Talc<Self>, _: Layout) -> Result<(), ()> {
        static mut FIRST: MaybeUninit<[u8; FIRST_BYTES]> = MaybeUninit::uninit();
        if !core::mem::replace(&mut talc.oom_handler.started, true) {
            let first = Span::from_base_size((&raw mut FIRST).cast(), FIRST_BYTES);
            // SAFETY: this runs once, and nothing else names the arena.
            return unsafe { talc.claim(first) }.map(drop);
        }
        let Self { heap, end, .. } = talc.oom_handler;
        space().back_large(end).ok_or(())?;
        let grown = Span::new(HEAP as *mut u8, (end + LARGE_PAGE) as *mut u8);
        // SAFETY: the span is mapped and the heap's alone, and `heap` is what talc last returned.
        let heap =
            unsafe { if end == HEAP { talc.claim(grown)? } else { talc.extend(heap, grown) } };
        talc.oom_handler = Self { started: true, heap, end: end + LARGE_PAGE };
        Ok(())
    }
}
