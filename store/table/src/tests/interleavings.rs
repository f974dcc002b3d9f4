//! Model-checked concurrency: shuttle may switch threads before every atomic step.

use std::cell::Cell;

use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, MaxSteps, Runner, thread};

use super::model::mapped_heap;
use super::*;
use crate::{Pin, Transaction};

std::thread_local! {
    /// Whether steps are shown to the scheduler. Set-up is not, to save time.
    static CHECKING: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn step() {
    if CHECKING.get() && !std::thread::panicking() {
        thread::sleep(core::time::Duration::ZERO);
    }
}

pub(crate) fn relax() {
    if CHECKING.get() && !std::thread::panicking() {
        thread::yield_now();
    }
}

type Task = Box<dyn FnOnce() + Send>;

/// Runs the tasks that `set_up` makes under `schedules` schedules from each of two schedulers.
fn explore(schedules: usize, set_up: fn() -> Vec<Task>) {
    let run = move || {
        let tasks = set_up();
        CHECKING.set(true);
        let threads: Vec<_> = tasks.into_iter().map(thread::spawn).collect();
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        CHECKING.set(false);
    };
    let mut config = Config::new();
    (config.max_steps, config.stack_size) = (MaxSteps::None, MIB);
    Runner::new(PctScheduler::new_from_seed(1, 4, schedules), config.clone()).run(run);
    Runner::new(RandomScheduler::new_from_seed(1, schedules / 4), config).run(run);
}

fn task(heap: &Heap, work: impl FnOnce(&Heap) + Send + 'static) -> Task {
    let heap = heap.clone();
    Box::new(move || work(&heap))
}

fn small_heap() -> Heap {
    heap_in(&Pool::allocate(256 << 10), MIB, false)
}

/// Reads a one-byte value, which is 0 when absent, into a transaction.
fn read(heap: &Heap, pin: &Pin, transaction: &mut Transaction, key: &[u8]) -> u8 {
    let record = heap.get(pin, heap.hash(0, key), 0, key, 0);
    transaction.read(heap.hash(0, key), 0, key, record.map_or(0, |record| record.version()));
    record.map_or(0, |record| record.value()[0])
}

fn write(heap: &Heap, transaction: &mut Transaction, key: &[u8], value: u8) {
    match value {
        0 => transaction.delete(heap.hash(0, key), 0, key),
        _ => transaction.put(heap.draft_from(0, key, &[value], Meta::default()).unwrap()),
    }
}

fn write_all(heap: &Heap, writes: &[(&[u8], u8)]) {
    let mut transaction = Transaction::default();
    writes.iter().for_each(|&(key, value)| write(heap, &mut transaction, key, value));
    heap.commit(&mut transaction, 0).unwrap();
}

#[test]
fn no_get_sees_half_a_commit() {
    fn reader(first: &'static [u8], second: &'static [u8]) -> impl FnOnce(&Heap) {
        move |heap| assert!(get(heap, first) <= get(heap, second))
    }
    explore(600, || {
        let heap = small_heap();
        let writer = |heap: &Heap| (1..3).for_each(|n| write_all(heap, &[(b"a", n), (b"b", n)]));
        [task(&heap, writer), task(&heap, reader(b"a", b"b")), task(&heap, reader(b"b", b"a"))]
            .into()
    });
}

#[test]
fn validated_reads_see_one_moment_even_of_keys_that_come_and_go() {
    explore(600, || {
        let heap = small_heap();
        write_all(&heap, &[(b"a", 1)]);
        let mover = |heap: &Heap| {
            for n in [0, 1, 0, 1] {
                write_all(heap, &[(b"a", n), (b"b", 1 - n)]);
            }
        };
        let auditor = |heap: &Heap| {
            // Neither key is ever absent along with the other, so this must never validate.
            let (pin, mut transaction) = (heap.pin(1), Transaction::default());
            [b"a", b"b"].iter().for_each(|&key| transaction.read(heap.hash(0, key), 0, key, 0));
            assert_eq!(heap.validate(&pin, &transaction, 0), Err(Error::Conflict));
        };
        [task(&heap, mover), task(&heap, auditor)].into()
    });
}

#[test]
fn concurrent_increments_are_never_lost() {
    explore(300, || {
        let (heap, done) = (small_heap(), Arc::new(std::sync::atomic::AtomicU8::new(0)));
        let increment = move |heap: &Heap| {
            loop {
                let mut transaction = Transaction::default();
                let count = read(heap, &heap.pin(0), &mut transaction, b"n");
                write(heap, &mut transaction, b"n", count + 1);
                if heap.commit(&mut transaction, 0).is_ok() {
                    break;
                }
            }
            let finished = done.fetch_add(1, std::sync::atomic::Ordering::SeqCst) + 1;
            assert!(get(heap, b"n").unwrap()[0] >= finished);
        };
        (0..3).map(|_| task(&heap, increment.clone())).collect()
    });
}

/// Overwrites one key, reusing memory as early as the pins allow.
fn churn(heap: &Heap) {
    for n in 2..5 {
        set(heap, b"k", &[n; 8]).unwrap();
        heap.maintain(0);
        drop(heap.draft(0, b"x", 8, Meta::default()));
    }
}

#[test]
fn a_pinned_record_is_never_reused() {
    explore(800, || {
        let heap = small_heap();
        set(&heap, b"k", &[1; 8]).unwrap();
        let reader = |slot| {
            move |heap: &Heap| {
                let held =
                    heap.pin(slot).hold(heap.hash(0, b"k"), 0, b"k", 0).expect("always present");
                let first = held.record().value()[0];
                (0..10).for_each(|_| step());
                assert!(first != 0 && held.record().value() == [first; 8]);
            }
        };
        [task(&heap, churn), task(&heap, reader(0)), task(&heap, reader(0)), task(&heap, reader(1))]
            .into()
    });
}

#[test]
#[allow(unsafe_code)]
fn hinted_reads_that_validate_see_one_moment() {
    explore(600, || {
        let heap = small_heap();
        write_all(&heap, &[(b"a", 1), (b"b", 1)]);
        let writer = |heap: &Heap| {
            for n in 2..4 {
                write_all(heap, &[(b"a", n), (b"b", n)]);
                heap.maintain(0);
            }
        };
        let reader = |heap: &Heap| {
            let (pin, stamp, mut transaction) = (heap.pin(1), heap.stamp(), Transaction::default());
            let lookups = [b"a", b"b"].map(|key| (key, heap.hash(0, key), Cell::default()));
            crate::find_hints(
                lookups.iter().map(|(_, hash, hint)| (heap, *hash, hint)),
                crate::Reach::Head,
            );
            let [a, b] = lookups.map(|(key, hash, hint)| {
                // SAFETY: the hint was found under this pin.
                let hinted = unsafe { heap.get_hinted(&pin, hint.get(), 0, key, 0) };
                assert!(hinted.is_some() || !heap.is_unchanged_since(stamp));
                let record = hinted.or_else(|| heap.get(&pin, hash, 0, key, 0)).unwrap();
                transaction.read(hash, 0, key, record.version());
                record.value()[0]
            });
            if heap.is_unchanged_since(stamp) || heap.validate(&pin, &transaction, 0).is_ok() {
                assert!(a == b && a != 0);
            }
        };
        [task(&heap, writer), task(&heap, reader)].into()
    });
}

#[test]
fn a_mapped_reader_never_keeps_a_reused_record() {
    explore(400, || {
        let (heap, view) = mapped_heap(32 << 10);
        let first = set(&heap, b"k", &[1; 8]).unwrap();
        let reader = move |_: &Heap| {
            let mut value = [0; 8];
            let found = view.get(0, b"k", 0, &mut value).unwrap().expect("always present");
            assert_eq!(value, [(found.version - first + 1) as u8; 8]);
        };
        [task(&heap, churn), task(&heap, reader)].into()
    });
}

#[test]
fn a_key_stays_visible_while_its_segment_splits_and_is_freed() {
    explore(24, || {
        let heap = small_heap();
        (0..400).for_each(|n| _ = set(&heap, &key(n), &[1]).unwrap());
        let grower = |heap: &Heap| {
            for n in (400..).take_while(|_| heap.stats().index_bytes == 8192) {
                set(heap, &key(n), &[1]).unwrap();
            }
            heap.maintain(0);
            drop(heap.draft(0, b"x", 3000, Meta::default()));
        };
        let reader =
            |heap: &Heap| (0..400).for_each(|n| assert_eq!(get(heap, &key(n)).unwrap(), [1]));
        [task(&heap, grower), task(&heap, reader)].into()
    });
}

#[test]
fn a_snapshot_splits_no_transaction() {
    explore(60, || {
        let heap = small_heap();
        write_all(&heap, &[(b"a", 9)]);
        let mover = |heap: &Heap| {
            for n in (0..9).step_by(2) {
                write_all(heap, &[(b"a", n), (b"b", 9 - n)]);
                heap.maintain(0);
            }
        };
        let saver = |heap: &Heap| {
            let (mut snapshot, mut total) = (heap.snapshot(0).unwrap(), 0);
            while let Some(record) = snapshot.next_record().unwrap() {
                total += record.value()[0];
            }
            assert_eq!(total, 9);
        };
        [task(&heap, mover), task(&heap, saver)].into()
    });
}
