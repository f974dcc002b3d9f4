//! What memory costs, and when it comes back.

use std::collections::VecDeque;
use std::vec;

use super::*;
use crate::Region;

#[test]
fn a_130_byte_record_costs_under_160_bytes_at_any_size() {
    let heap = heap(32 * MIB);
    for n in 0..160_000 {
        set(&heap, &key(n), &[0; 100]).unwrap();
        if n >= 80_000 && n % 10_000 == 0 {
            let each = heap.used_bytes() as f64 / n as f64;
            assert!(each < 160.0, "{each} bytes each at {n} records");
        }
    }
}

#[test]
fn ten_thousand_small_tenants_fit_and_give_everything_back() {
    let pool = Pool::allocate(128 * MIB);
    let heaps: Vec<_> = (0..10_000).map(|_| heap_in(&pool, MIB, false)).collect();
    assert_eq!(pool.used_bytes(), 10_000 * 8192);
    assert!(size_of::<crate::heap::Shared>() <= 4096);
    heaps.iter().enumerate().for_each(|(n, heap)| _ = set(heap, b"k", &key(n)).unwrap());
    heaps.iter().enumerate().for_each(|(n, heap)| assert_eq!(get(heap, b"k").unwrap(), key(n)));
    drop(heaps);
    assert_eq!(pool.used_bytes(), 0);
}

#[test]
fn a_full_tenant_or_machine_loses_nothing_and_can_delete() {
    for (pool, quota, expected) in
        [(4 * MIB, MIB, Error::TenantFull), (MIB, 4 * MIB, Error::MachineFull)]
    {
        let pool = Pool::new([Region::allocate(pool)]);
        let heap = heap_in(&pool, quota, false);
        let (stored, error) = fill(&heap, 0, &[1; 100]);
        assert!(error == expected && stored > 6000 && heap.used_bytes() <= MIB as u64);
        assert!((0..stored).all(|n| get(&heap, &key(n)).is_some() && delete(&heap, &key(n))));
        settle(&heap, 0);
        assert_eq!(pool.used_bytes(), 8192);
    }
}

#[test]
fn scattered_holes_are_reused_by_another_size() {
    let heap = heap(2 * MIB);
    let (stored, _) = fill(&heap, 0, &[1; 100]);
    (0..stored).step_by(2).for_each(|n| assert!(delete(&heap, &key(n))));
    let (large, error) = fill(&heap, stored, &[2; 60_000]);
    assert!(large >= 14 && error == Error::TenantFull, "{large} large records, then {error}");
    assert!((1..stored).step_by(2).all(|n| get(&heap, &key(n)).unwrap() == [1; 100]));
}

#[test]
fn a_draft_shows_no_old_bytes() {
    let pool = Pool::allocate(MIB);
    fill(&heap_in(&pool, MIB, false), 0, &[0xff; 100]);
    let page = pool.take(200).unwrap();
    assert!(pool.memory.bytes(u64::from(page) * 4096, 200 * 4096).iter().all(|&byte| byte == 0));
    let heap = heap_in(&pool, MIB, false);
    set(&heap, b"k", &[0xff; 100]).unwrap();
    drop(heap.draft_from(0, b"k", &[0xff; 100], Meta::default()));
    assert_eq!(heap.draft(0, b"k", 100, Meta::default()).unwrap().value_mut(), [0; 100]);
}

#[test]
fn charges_and_a_new_quota_take_effect() {
    let heap = heap(MIB);
    heap.charge(1_000_000).unwrap();
    assert_eq!(heap.charge(100_000), Err(Error::TenantFull));
    assert_eq!(set(&heap, b"k", &vec![0; 100_000]), Err(Error::TenantFull));
    heap.uncharge(1_000_000);
    set(&heap, b"k", &vec![0; 100_000]).unwrap();
    heap.set_quota(50_000);
    assert_eq!(set(&heap, b"small", b""), Err(Error::TenantFull));
    assert!(delete(&heap, b"k"));
    set(&heap, b"small", b"").unwrap();
}

#[test]
fn pins_that_overlap_for_ever_do_not_starve_reclamation() {
    let (heap, mut pins) = (heap(128 << 10), VecDeque::new());
    for _ in 0..20_000 {
        pins.push_back(heap.pin(0));
        if pins.len() > 8 {
            pins.pop_front();
        }
        set(&heap, b"k", &[0; 100]).unwrap();
    }
}

#[test]
fn a_stalled_reader_keeps_its_record_and_holds_back_only_its_own_tenant() {
    let pool = Pool::allocate(4 * MIB);
    let (heap, other) = (heap_in(&pool, MIB, false), heap_in(&pool, MIB, false));
    set(&heap, b"k", &[1; 1000]).unwrap();
    let held = heap.pin(0).hold(heap.hash(0, b"k"), 0, b"k", 0).unwrap();
    assert_eq!((0..2000).find_map(|_| set(&heap, b"k", &[2; 1000]).err()), Some(Error::Busy));
    drop(heap);
    (0..5000).for_each(|_| _ = set(&other, b"k", &[3; 1000]).unwrap());
    assert_eq!(held.record().value(), [1; 1000]);
    drop((held, other));
    assert_eq!(pool.used_bytes(), 0);
}

#[test]
fn expired_records_are_reclaimed_without_being_read() {
    let heap = heap(4 * MIB);
    for n in 0..5000 {
        let meta = Meta { flags: 0, expires_at_ms: 100 + n as u64 % 2 * 100 };
        heap.put(heap.draft(0, &key(n), 100, meta).unwrap(), Expect::Any, 0).unwrap();
    }
    for (now_ms, left) in [(99, 5000), (100, 2500), (200, 0)] {
        settle(&heap, now_ms);
        assert_eq!(heap.stats().records, left);
    }
    assert_eq!(heap.used_bytes(), 8192);
}

#[test]
fn a_full_heap_takes_writes_straight_after_a_clear() {
    let heap = heap(MIB);
    let (stored, _) = fill(&heap, 0, &[1; 100]);
    heap.clear().unwrap();
    assert_eq!(get(&heap, &key(0)), None);
    assert!(fill(&heap, stored, &[1; 5000]).0 > 130);
}
