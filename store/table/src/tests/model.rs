//! Random operations against a map, and the rules of transactions.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::{format, vec};

use super::*;
use crate::{Change, Changes, Journal, MappedError, MappedHeap, Record, Region, Transaction};

type Name = (u64, Vec<u8>);
type Stored = (Vec<u8>, Meta, u64);

fn entry(record: Record<'_>) -> (Name, Stored) {
    assert!(record.value().as_ptr().addr().is_multiple_of(8));
    (
        (record.table(), record.key().to_vec()),
        (record.value().to_vec(), record.meta(), record.version()),
    )
}

#[allow(unsafe_code)]
pub fn mapped_heap(bytes: usize) -> (Heap, MappedHeap) {
    let memory = Box::leak(Box::new(Region::allocate(bytes))).as_ptr();
    // SAFETY: the memory is leaked, and has no other user.
    let (region, view) =
        unsafe { (Region::new(memory.cast_mut(), bytes, ()), MappedHeap::new(memory, bytes)) };
    (Heap::in_region(&Pool::allocate(8192), region, HeapOptions::default()).unwrap(), view)
}

struct Model {
    rng: fastrand::Rng,
    heap: Heap,
    view: MappedHeap,
    map: BTreeMap<Name, Stored>,
    now_ms: u64,
}

impl Model {
    fn name(&mut self) -> Name {
        let number = if self.rng.bool() { self.rng.usize(..8) } else { self.rng.usize(..1500) };
        let key = format!("{number:0width$}", width = [1, 9, 20, 40, 1024][number % 5]);
        ([0, 0, 62, 63, u64::MAX][self.rng.usize(..5)], key.into_bytes())
    }

    fn live(&self) -> BTreeMap<Name, Stored> {
        let is_live = |meta: Meta| meta.expires_at_ms == 0 || meta.expires_at_ms > self.now_ms;
        self.map
            .iter()
            .filter(|(_, stored)| is_live(stored.1))
            .map(|(n, s)| (n.clone(), s.clone()))
            .collect()
    }

    fn check_get(&mut self) {
        let (name, pin) = (self.name(), self.heap.pin(3));
        let expected = self
            .map
            .get(&name)
            .filter(|s| s.1.expires_at_ms == 0 || s.1.expires_at_ms > self.now_ms);
        let found =
            self.heap.get(&pin, self.heap.hash(name.0, &name.1), name.0, &name.1, self.now_ms);
        assert_eq!(found.map(|record| entry(record).1).as_ref(), expected);
        let mut value = vec![0; 40_000];
        let found = self.view.get(name.0, &name.1, self.now_ms, &mut value).unwrap();
        assert_eq!(found.map(|f| (value[..f.len].to_vec(), f.meta, f.version)).as_ref(), expected);
    }

    fn commit(&mut self, delete_share: u8) {
        let (mut transaction, mut writes) = (Transaction::default(), Vec::new());
        for _ in 0..if self.rng.bool() { 1 } else { self.rng.usize(..6) } {
            let (table, key) = self.name();
            if self.rng.u8(..100) < delete_share {
                transaction.delete(self.heap.hash(table, &key), table, &key);
                writes.push(((table, key), None));
                continue;
            }
            let longest = [8, 300, 300, 300, 3000, 40_000][self.rng.usize(..6)];
            let value = vec![self.rng.u8(..); self.rng.usize(..longest)];
            let expires_at_ms =
                if self.rng.u8(..4) == 0 { self.now_ms + self.rng.u64(..2000) } else { 0 };
            let meta = Meta { flags: self.rng.u32(..2) * u32::MAX, expires_at_ms };
            transaction.put(self.heap.draft_from(table, &key, &value, meta).unwrap());
            writes.push(((table, key), Some((value, meta))));
        }
        let version = self.heap.commit(&mut transaction, self.now_ms).unwrap();
        for (name, write) in writes {
            match write {
                Some((value, meta)) => self.map.insert(name, (value, meta, version)),
                None => self.map.remove(&name),
            };
        }
    }

    fn step(&mut self, delete_share: u8) {
        self.now_ms += 1;
        match self.rng.u32(..3000) {
            0 => {
                self.heap.clear().unwrap();
                self.map.retain(|name, _| name.0 != 0);
            }
            1..200 => _ = self.heap.maintain(self.now_ms),
            200..1000 => self.check_get(),
            _ => self.commit(delete_share),
        }
    }

    fn check_snapshot(&mut self, delete_share: u8) {
        let (expected, mut found) = (self.live(), BTreeMap::new());
        let mut snapshot = self.heap.snapshot(self.now_ms).unwrap();
        while let Some((name, stored)) = snapshot.next_record().unwrap().map(entry) {
            assert!(found.insert(name, stored).is_none(), "a record was saved twice");
            self.step(delete_share);
        }
        assert!(found == expected, "the snapshot differs from the heap at its start");
    }

    fn check_scan(&mut self, delete_share: u8) {
        let (before, mut found, mut cursor) = (self.live(), BTreeMap::new(), Some(0));
        while let Some(from) = cursor {
            let mut room = self.rng.usize(1..200);
            cursor = self.heap.scan(&self.heap.pin(0), None, b"", from, self.now_ms, |record| {
                let Some(left) = room.checked_sub(1) else { return false };
                room = left;
                let (name, stored) = entry(record);
                assert!(found.insert(name, stored).is_none(), "a key was scanned twice");
                true
            });
            (0..20).for_each(|_| self.step(delete_share));
        }
        for (name, stored) in
            self.live().iter().filter(|&(name, stored)| before.get(name) == Some(stored))
        {
            assert_eq!(found.get(name), Some(stored));
        }
    }
}

#[test]
fn gets_scans_and_snapshots_agree_with_a_map() {
    for seed in 0..2 {
        std::println!("seed {seed}");
        let (heap, view) = mapped_heap(64 * MIB);
        let mut model = Model {
            rng: fastrand::Rng::with_seed(seed),
            heap,
            view,
            map: BTreeMap::new(),
            now_ms: 1,
        };
        for delete_share in [5, 30, 99, 99, 99, 20] {
            (0..2500).for_each(|_| model.step(delete_share));
            model.check_snapshot(delete_share);
            model.check_scan(delete_share);
        }
        for _ in 0..2 {
            model.now_ms += 2000;
            settle(&model.heap, model.now_ms);
        }
        assert_eq!(model.heap.stats().records, model.live().len() as u64);
    }
}

#[test]
fn a_scan_keeps_to_its_table_and_prefix() {
    let heap = heap(MIB);
    for (table, key) in [(0, "ab"), (0, "a"), (0, "b"), (1, "ac")] {
        heap.put(heap.draft(table, key.as_bytes(), 0, Meta::default()).unwrap(), Expect::Any, 0)
            .unwrap();
    }
    let (pin, mut keys) = (heap.pin(0), Vec::new());
    let end = heap.scan(&pin, Some(0), b"a", 0, 0, |record| {
        keys.push(record.key());
        true
    });
    keys.sort();
    assert_eq!((end, keys), (None, vec![&b"a"[..], b"ab"]));
}

#[test]
fn keys_and_values_outside_the_limits_are_refused() {
    let heap = heap(4 * MIB);
    assert_eq!(set(&heap, b"", b""), Err(Error::KeyLength));
    assert_eq!(set(&heap, &[1; 1025], b""), Err(Error::KeyLength));
    assert_eq!(set(&heap, b"k", &vec![1; MIB + 1]), Err(Error::ValueLength));
    set(&heap, &[1; 1024], &vec![1; MIB]).unwrap();
    assert_eq!(get(&heap, &[1; 1024]), Some(vec![1; MIB]));
}

#[test]
fn a_commit_fails_whole_if_a_read_has_changed_appeared_or_expired() {
    let heap = heap(MIB);
    let lease = heap.draft(0, b"lease", 0, Meta { flags: 0, expires_at_ms: 10 }).unwrap();
    let lease = heap.put(lease, Expect::ABSENT, 0).unwrap();
    let old = set(&heap, b"a", b"1").unwrap();
    let new = set(&heap, b"a", b"2").unwrap();
    let cases: [(&[u8], _, _, _); 6] = [
        (b"a", old, 0, false),
        (b"a", 0, 0, false),
        (b"a", new, 0, true),
        (b"lease", lease, 9, true),
        (b"lease", lease, 10, false),
        (b"lease", 0, 10, true),
    ];
    for (key, version, now_ms, holds) in cases {
        let mut transaction = Transaction::default();
        transaction.read(heap.hash(0, key), 0, key, version);
        assert_eq!(heap.validate(&heap.pin(0), &transaction, now_ms).is_ok(), holds);
        transaction.put(heap.draft(0, b"out", 1, Meta::default()).unwrap());
        assert_eq!(
            heap.commit(&mut transaction, now_ms).err(),
            (!holds).then_some(Error::Conflict)
        );
        assert_eq!(delete(&heap, b"out"), holds);
    }
}

#[test]
fn versions_rise_from_the_floor_across_deletes() {
    let options = HeapOptions { version_floor: 1000, ..HeapOptions::default() };
    let heap = Heap::new(&Pool::allocate(MIB), options).unwrap();
    let first = set(&heap, b"k", b"").unwrap();
    delete(&heap, b"k");
    assert!(first > 1000 && set(&heap, b"k", b"").unwrap() > first);
}

#[test]
fn a_read_only_heap_refuses_every_write() {
    let heap = heap(MIB);
    set(&heap, b"k", b"v").unwrap();
    heap.set_read_only(true);
    assert_eq!(set(&heap, b"k", b""), Err(Error::ReadOnly));
    assert_eq!(heap.delete(0, b"k", Expect::Any, 0), Err(Error::ReadOnly));
    assert_eq!(heap.clear(), Err(Error::ReadOnly));
    assert_eq!(get(&heap, b"k").unwrap(), b"v");
}

/// Takes one commit, and refuses the rest.
#[derive(Default)]
struct OneCommit(Mutex<Vec<Vec<u8>>>);

impl Journal for OneCommit {
    fn append(&self, _: u64, _: u64, changes: Changes<'_>) -> Result<(), Error> {
        let mut keys = self.0.lock().unwrap();
        if !keys.is_empty() {
            return Err(Error::JournalFull);
        }
        keys.extend(changes.map(|change| match change {
            Change::Put(record) => record.key().to_vec(),
            Change::Delete { key, .. } => key.to_vec(),
            Change::Clear => Vec::new(),
        }));
        Ok(())
    }
}

#[test]
fn a_commit_that_the_journal_refuses_leaves_no_trace() {
    let (heap, journal) = (heap(MIB), Arc::new(OneCommit::default()));
    heap.set_journal(Some(journal.clone()));
    let version = set(&heap, b"old", b"1").unwrap();
    let mut transaction = Transaction::default();
    transaction.delete(heap.hash(0, b"old"), 0, b"old");
    (0..1000)
        .for_each(|n| transaction.put(heap.draft(0, &key(n % 900), 1, Meta::default()).unwrap()));
    assert_eq!(heap.commit(&mut transaction, 0), Err(Error::JournalFull));
    assert_eq!((get(&heap, b"old"), get(&heap, &key(0))), (Some(b"1".to_vec()), None));
    assert_eq!((heap.stats().records, heap.unflushed()), (1, Some(version)));
    assert_eq!(*journal.0.lock().unwrap(), [b"old"]);
    heap.set_flushed(version);
    assert_eq!(heap.unflushed(), None);
}

#[test]
#[allow(unsafe_code)]
fn a_mapped_reader_stays_in_bounds_whatever_the_mapping_holds() {
    const BYTES: usize = 256 << 10;
    let region = Region::allocate(BYTES);
    let source = region.as_ptr();
    let heap = Heap::in_region(&Pool::allocate(8192), region, HeapOptions::default()).unwrap();
    (0..1000).for_each(|n| _ = set(&heap, &key(n), &[7; 100]).unwrap());
    let (mut rng, copy) = (fastrand::Rng::with_seed(1), Region::allocate(BYTES));
    let (mut found, mut refused) = (0, 0);
    for _ in 0..20 {
        // SAFETY: both regions are `BYTES` long and idle.
        let view = unsafe {
            let bytes = core::slice::from_raw_parts_mut(copy.as_ptr().cast_mut(), BYTES);
            bytes.copy_from_slice(core::slice::from_raw_parts(source, BYTES));
            (0..3000).for_each(|_| bytes[rng.usize(24..BYTES)] = rng.u8(..));
            MappedHeap::new(copy.as_ptr(), BYTES)
        };
        for n in 0..200 {
            match view.get(0, &key(n), 0, &mut [0; 64]) {
                Ok(record) => found += usize::from(record.is_some()),
                Err(_) => refused += 1,
            }
        }
    }
    assert!(found > 0 && refused > 0);
}

#[test]
fn a_mapped_reader_learns_that_the_heap_is_gone() {
    let (heap, view) = mapped_heap(MIB);
    set(&heap, b"k", b"v").unwrap();
    drop(heap);
    assert_eq!(view.get(0, b"k", 0, &mut []), Err(MappedError::Closed));
}
