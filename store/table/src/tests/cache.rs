//! Eviction.

use std::collections::{BTreeMap, HashMap};
use std::vec;

use super::*;

fn cache(quota: usize) -> Heap {
    heap_in(&Pool::allocate(quota + MIB), quota, true)
}

#[test]
fn a_cache_takes_every_write_as_sizes_shift_and_stays_nearly_full() {
    let (heap, mut n) = (cache(4 * MIB), 0);
    for len in [100, 5000, 20, MIB, 700, 40_000, 100] {
        for _ in 0..(10 * MIB / (len + 50)).min(60_000) {
            n += 1;
            set(&heap, &key(n), &vec![1; len])
                .unwrap_or_else(|error| panic!("{len} bytes: {error}"));
            assert!(heap.used_bytes() <= 4 * MIB as u64);
        }
        let stats = heap.stats();
        assert!(stats.payload_bytes > 2 * MIB as u64, "{len} bytes: {stats:?}");
        assert!(get(&heap, &key(n)).is_some());
    }
}

#[test]
fn a_cache_evicts_when_the_machine_fills_or_its_quota_falls() {
    let heap = heap_in(&Pool::allocate(MIB), 64 * MIB, true);
    (0..20_000).for_each(|n| _ = set(&heap, &key(n), &[1; 100]).unwrap());
    heap.set_quota(MIB as u64 / 4);
    settle(&heap, 0);
    assert!(
        heap.used_bytes() <= MIB as u64 / 4 && heap.stats().records > 1000,
        "{:?}",
        heap.stats()
    );
}

#[test]
fn a_cache_evicts_ahead_so_that_a_pinned_writer_seldom_waits() {
    let heap = cache(MIB);
    let refused = |&n: &usize| {
        let _pin = heap.pin(0);
        set(&heap, &key(n), &[1; 100]).is_err()
    };
    let refusals = (0..20_000).filter(refused).count();
    assert!(refusals < 10, "{refusals} refusals");
}

#[test]
fn a_value_that_can_never_fit_evicts_nothing() {
    let heap = cache(MIB / 2);
    set(&heap, b"k", b"v").unwrap();
    assert_eq!(set(&heap, b"large", &vec![0; MIB]), Err(Error::TenantFull));
    assert!(get(&heap, b"k").is_some());
}

#[test]
fn a_cache_beats_exact_lru_of_as_many_records_on_zipfian_load() {
    let weights = (1..=50_000).scan(0.0, |sum, rank| {
        *sum += f64::from(rank).powf(-0.99);
        Some(*sum)
    });
    let (weights, mut rng): (Vec<f64>, _) = (weights.collect(), fastrand::Rng::with_seed(1));
    let mut draw = || {
        let point = rng.f64() * weights[weights.len() - 1];
        weights.partition_point(|&sum| sum < point)
    };
    let trace: Vec<_> = (0..100_000).map(|_| draw()).collect();

    let heap = cache(MIB / 2);
    let hit = |&&n: &&usize| {
        get(&heap, &key(n)).is_some() || set(&heap, &key(n), &[0; 100]).unwrap() == 0
    };
    let hits = trace.iter().filter(hit).count();

    let capacity = heap.stats().records as usize;
    let (mut last_use, mut by_age, mut lru_hits) = (HashMap::new(), BTreeMap::new(), 0);
    for (time, &n) in trace.iter().enumerate() {
        by_age.insert(time, n);
        if let Some(before) = last_use.insert(n, time) {
            by_age.remove(&before);
            lru_hits += 1;
        } else if by_age.len() > capacity {
            last_use.remove(&by_age.pop_first().unwrap().1);
        }
    }
    std::println!("{capacity} records: {hits} hits, LRU {lru_hits}");
    assert!(capacity > 2800 && hits > lru_hits);
}
