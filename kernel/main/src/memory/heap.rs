//! The global allocator. It starts in a static arena, since Hermit allocates before we run.
//!
//! It then grows into the memory that the tenants' pool left. The server's own bounds can add up to
//! more than that on a small machine, so as a last resort it takes pages from the pool.

use alloc::sync::Arc;
use core::alloc::Layout;
use core::mem::MaybeUninit;

use skelf_table::Pool;
use talc::{OomHandler, Span, Talc, Talck};

use super::HEAP;
use super::space::{LARGE_PAGE, PAGE, space};

const FIRST_BYTES: usize = 256 << 10;
/// What is taken from the pool at a time. The server's own largest block is within this.
const TAKEN_BYTES_MIN: usize = 128 << 10;
const TAKEN_BYTES_MAX: usize = 20 << 20;

#[global_allocator]
static ALLOCATOR: Talck<spin::Mutex<()>, Growth> = Talc::new(Growth {
    started: false,
    heap: Span::empty(),
    end: HEAP,
    pool: None,
    reserve_bytes: 0,
})
.lock();

struct Growth {
    started: bool,
    heap: Span,
    end: usize,
    pool: Option<Arc<Pool>>,
    /// Extensions get no memory that would leave less than this. What comes from the pool is
    /// added to it, so that they gain nothing by it.
    reserve_bytes: usize,
}

pub fn set_reserves(reserve_bytes: usize, pool: Arc<Pool>) {
    let growth = &mut ALLOCATOR.lock().oom_handler;
    (growth.reserve_bytes, growth.pool) = (reserve_bytes, Some(pool));
}

pub fn can_spare(bytes: usize) -> bool {
    let talc = ALLOCATOR.lock();
    let free = talc.get_counters().available_bytes + space().free_bytes();
    free >= bytes.saturating_add(talc.oom_handler.reserve_bytes)
}

impl OomHandler for Growth {
    /// Called again and again until the request fits or this fails.
    fn handle_oom(talc: &mut Talc<Self>, layout: Layout) -> Result<(), ()> {
        static mut FIRST: MaybeUninit<[u8; FIRST_BYTES]> = MaybeUninit::uninit();
        if !core::mem::replace(&mut talc.oom_handler.started, true) {
            let first = Span::from_base_size((&raw mut FIRST).cast(), FIRST_BYTES);
            // SAFETY: this runs once, and nothing else names the arena.
            return unsafe { talc.claim(first) }.map(drop);
        }
        grow(talc).or_else(|()| take_from_pool(talc, layout))
    }
}

fn grow(talc: &mut Talc<Growth>) -> Result<(), ()> {
    let Growth { heap, end, .. } = talc.oom_handler;
    space().back_large(end).ok_or(())?;
    let grown = Span::new(HEAP as *mut u8, (end + LARGE_PAGE) as *mut u8);
    // SAFETY: the span is mapped and the heap's alone, and `heap` is what talc last returned.
    let heap = unsafe { if end == HEAP { talc.claim(grown)? } else { talc.extend(heap, grown) } };
    (talc.oom_handler.heap, talc.oom_handler.end) = (heap, end + LARGE_PAGE);
    Ok(())
}

fn take_from_pool(talc: &mut Talc<Growth>, layout: Layout) -> Result<(), ()> {
    let bytes = (layout.size() + layout.align() + PAGE).max(TAKEN_BYTES_MIN);
    let pool = talc.oom_handler.pool.as_ref().filter(|_| bytes <= TAKEN_BYTES_MAX);
    let pages = pool.and_then(|pool| pool.surrender(bytes)).ok_or(())?;
    talc.oom_handler.reserve_bytes += pages.len();
    // SAFETY: the pool has given the pages up, and is itself kept for good.
    unsafe { talc.claim(Span::from_base_size(pages.cast(), pages.len())) }.map(drop)
}
