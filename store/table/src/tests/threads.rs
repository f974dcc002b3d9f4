//! Real threads, for the reorderings that the model checker does not make; and the allocator's rest.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::model::mapped_heap;
use super::*;
use crate::Transaction;

std::thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_warm_heap_never_calls_the_allocator_even_to_grow_or_evict() {
    let (heap, mut transaction) =
        (heap_in(&Pool::allocate(2 * MIB), MIB, true), Transaction::default());
    let mut warm = 0;
    for n in 0..10_000 {
        let key = key(n);
        assert!(heap.get(&heap.pin(0), heap.hash(0, &key), 0, &key, 0).is_none());
        transaction.read(heap.hash(0, &key), 0, &key, 0);
        transaction.put(heap.draft(0, &key, 100, Meta::default()).unwrap());
        transaction.delete(heap.hash(1, &key), 1, &key);
        heap.commit(&mut transaction, 0).unwrap();
        if n == 0 {
            warm = ALLOCATIONS.get();
        }
    }
    assert_eq!(ALLOCATIONS.get(), warm);
    assert!(heap.stats().evicted > 0);
}

/// Every value of key `n` is bytes that equal `n` in their low four bits, and each other.
fn assert_whole(n: usize, value: &[u8]) {
    assert!(usize::from(value[0] % 16) == n % 16 && value.iter().all(|&byte| byte == value[0]));
}

#[test]
fn readers_see_whole_records_while_writers_grow_shrink_and_compact_the_heap() {
    const STEADY: usize = 64;
    let (mapped, view) = mapped_heap(64 * MIB);
    for heap in [&mapped, &heap(64 * MIB)] {
        (0..STEADY).for_each(|n| _ = set(heap, &key(n), &[n as u8]).unwrap());
        let is_done = AtomicBool::new(false);
        let write = |seed: usize| {
            let mut rng = fastrand::Rng::with_seed(seed as u64);
            for step in 0..6000 {
                let (n, passing) = (rng.usize(..STEADY), key(STEADY + seed * 3000 + step % 3000));
                set(heap, &key(n), &[(n + 16 * step) as u8; 200][..rng.usize(1..200)]).unwrap();
                if step / 3000 % 2 == 0 {
                    set(heap, &passing, &[0xff; 200][..rng.usize(1..200)]).unwrap();
                } else {
                    assert!(delete(heap, &passing));
                    heap.maintain(0);
                }
            }
        };
        let read = || {
            for n in (0..STEADY).cycle().take_while(|_| !is_done.load(SeqCst)) {
                assert_whole(n, &get(heap, &key(n)).unwrap());
                let mut value = [0; 200];
                if let Ok(found) = view.get(0, &key(n), 0, &mut value) {
                    assert_whole(n, &value[..found.unwrap().len]);
                }
            }
        };
        std::thread::scope(|scope| {
            scope.spawn(read);
            let results =
                [0, 1].map(|seed| scope.spawn(move || write(seed))).map(|writer| writer.join());
            is_done.store(true, SeqCst);
            assert!(results.iter().all(Result::is_ok));
        });
    }
}
