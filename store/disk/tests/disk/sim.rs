//! A disk that keeps any of its unflushed sectors when the power is cut, and a store on top of it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use skelf_disk::{BLOCK_BYTES, Device, DeviceError, Disk, Error, Keeping, Opened, TenantUpdate};
use skelf_table::{Heap, HeapOptions, Meta, Pool, Transaction};

const SECTOR: usize = 512;

#[derive(Default)]
pub struct Medium {
    pub flushed: Vec<u8>,
    unflushed: Vec<(usize, Vec<u8>)>,
    /// Writes and flushes so far.
    pub steps: usize,
    /// These steps fail. A failed flush loses some of what it should have kept.
    pub failing: std::ops::Range<usize>,
}

impl Medium {
    /// Keeps a random choice of the unflushed sectors, in a random order.
    pub fn lose_power(&mut self, rng: &mut fastrand::Rng) {
        let (keep_share, is_tearing) = ([0, 50, 90, 100][rng.usize(..4)], rng.bool());
        rng.shuffle(&mut self.unflushed);
        for (at, bytes) in self.unflushed.drain(..) {
            let unit = if is_tearing { SECTOR } else { bytes.len() };
            for (index, part) in
                bytes.chunks(unit).enumerate().filter(|_| rng.u8(..100) < keep_share)
            {
                self.flushed[at + index * unit..][..unit].copy_from_slice(part);
            }
        }
    }

    fn step(&mut self) -> Result<(), DeviceError> {
        self.steps += 1;
        if self.failing.contains(&(self.steps - 1)) {
            Err(DeviceError("no power".into()))
        } else {
            Ok(())
        }
    }
}

#[derive(Clone)]
pub struct SimDisk(Arc<Mutex<Medium>>);

impl SimDisk {
    pub fn new(bytes: usize) -> Self {
        Self(Arc::new(Mutex::new(Medium { flushed: vec![0; bytes], ..Medium::default() })))
    }

    pub fn medium(&self) -> MutexGuard<'_, Medium> {
        self.0.lock().unwrap()
    }
}

impl Device for SimDisk {
    fn blocks(&self) -> u64 {
        (self.medium().flushed.len() / BLOCK_BYTES) as u64
    }

    fn read(&mut self, block: u64, buffer: &mut [u8]) -> Result<(), DeviceError> {
        let (medium, start) = (self.medium(), block as usize * BLOCK_BYTES);
        buffer.copy_from_slice(&medium.flushed[start..][..buffer.len()]);
        for (at, bytes) in &medium.unflushed {
            let (from, to) = (start.max(*at), (start + buffer.len()).min(at + bytes.len()));
            if from < to {
                buffer[from - start..to - start].copy_from_slice(&bytes[from - at..to - at]);
            }
        }
        Ok(())
    }

    fn write(&mut self, block: u64, buffer: &[u8]) -> Result<(), DeviceError> {
        assert!(buffer.len().is_multiple_of(BLOCK_BYTES) && buffer.len() <= 256 << 10);
        let mut medium = self.medium();
        if medium.steps <= medium.failing.start || medium.steps >= medium.failing.end {
            medium.unflushed.push((block as usize * BLOCK_BYTES, buffer.into()));
        }
        medium.step()
    }

    fn flush(&mut self) -> Result<(), DeviceError> {
        let medium = &mut *self.medium();
        let seed = medium.steps as u64;
        medium.step().inspect_err(|_| medium.lose_power(&mut fastrand::Rng::with_seed(seed)))?;
        for (at, bytes) in medium.unflushed.drain(..) {
            medium.flushed[at..][..bytes.len()].copy_from_slice(&bytes);
        }
        Ok(())
    }
}

/// A heap's records: the value, flags, expiry and version of each table and key.
pub type Contents = BTreeMap<(u64, Vec<u8>), (Vec<u8>, Meta, u64)>;

/// A tenant's description is its keeping, then the names of its files, a byte each.
const KEEPINGS: [Keeping; 3] = [Keeping::Nothing, Keeping::Snapshots, Keeping::Everything];

pub fn file(name: u8) -> Vec<u8> {
    vec![name; 5000]
}

pub struct Server {
    pub disk: Disk,
    pub key: [u8; 32],
    pub last_id: u64,
    pub heaps: BTreeMap<u64, Heap>,
    pub descriptions: BTreeMap<u64, Vec<u8>>,
    pub now_ms: u64,
    pool: Arc<Pool>,
}

impl Server {
    pub fn boot(device: &SimDisk) -> Result<Self, Error> {
        Self::boot_with(device, 32 << 20, 1)
    }

    pub fn boot_with(device: &SimDisk, memory: usize, now_ms: u64) -> Result<Self, Error> {
        let entropy = device.medium().steps as u64;
        let (mut opened, pool) =
            (Opened::open(Box::new(device.clone()), entropy)?, Pool::allocate(memory));
        let (key, last_id) = (opened.server_key([entropy as u8; 32]), opened.last_id());
        let descriptions: BTreeMap<_, _> =
            opened.tenants().map(|(id, bytes)| (id, bytes.to_vec())).collect();
        for &name in descriptions.values().flat_map(|description| &description[1..]) {
            assert!(opened.file(&[name])? == file(name));
        }
        let heaps: BTreeMap<_, _> = descriptions
            .keys()
            .map(|&id| (id, Heap::new(&pool, HeapOptions::default()).unwrap()))
            .collect();
        let heap_of = |id| (heaps[&id].clone(), KEEPINGS[usize::from(descriptions[&id][0])]);
        let disk = opened.restore(heap_of, now_ms, || {})?;
        Ok(Self { disk, key, last_id, heaps, descriptions, now_ms, pool })
    }

    pub fn describe(keeping: Keeping, files: &[u8]) -> Vec<u8> {
        [&[KEEPINGS.iter().position(|&known| known == keeping).unwrap() as u8], files].concat()
    }

    pub fn save(&mut self, id: u64, keeping: Keeping, names: &[u8]) -> Result<(), Error> {
        let heap = self
            .heaps
            .get(&id)
            .cloned()
            .unwrap_or_else(|| Heap::new(&self.pool, HeapOptions::default()).unwrap());
        let contents: Vec<_> = names.iter().map(|&name| file(name)).collect();
        let files: Vec<_> = names.chunks(1).zip(contents.iter().map(Vec::as_slice)).collect();
        let description = Self::describe(keeping, names);
        self.disk.save_tenant(
            &TenantUpdate { id, description: &description, files: &files, heap: &heap, keeping },
            self.now_ms,
        )?;
        self.heaps.insert(id, heap);
        self.descriptions.insert(id, description);
        Ok(())
    }

    pub fn remove(&mut self, id: u64) -> Result<(), Error> {
        self.disk.remove_tenant(id)?;
        self.heaps.remove(&id);
        self.descriptions.remove(&id);
        Ok(())
    }

    /// Commits puts, and deletes for empty values.
    pub fn write(&self, id: u64, writes: &[(&[u8], &[u8])]) -> Result<u64, skelf_table::Error> {
        let (heap, mut transaction) = (&self.heaps[&id], Transaction::default());
        for &(key, value) in writes {
            match value {
                [] => transaction.delete(heap.hash(0, key), 0, key),
                _ => transaction.put(heap.draft_from(0, key, value, Meta::default())?),
            }
        }
        heap.commit(&mut transaction, self.now_ms)
    }

    pub fn snapshot(&mut self) -> Result<(), Error> {
        self.disk.start_snapshot();
        (0..100_000).find_map(|_| self.disk.poll(self.now_ms).snapshot).expect("the snapshot ends")
    }

    pub fn settle(&mut self) {
        while self.disk.poll(self.now_ms).is_busy {}
    }

    pub fn contents(&self, id: u64) -> Contents {
        let (heap, mut contents, mut cursor) = (&self.heaps[&id], Contents::new(), Some(0));
        while let Some(from) = cursor {
            cursor = heap.scan(&heap.pin(0), None, b"", from, self.now_ms, |record| {
                let stored = (record.value().to_vec(), record.meta(), record.version());
                contents.insert((record.table(), record.key().to_vec()), stored).is_none()
            });
        }
        contents
    }
}
