//! Opening a disk and filling heaps from it. Nothing is written until all of that has succeeded.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use skelf_table::{Expect, Heap, MAX_KEY_BYTES, MAX_VALUE_BYTES, Reach, prefetch_lookups};

use crate::blob::{Blob, Volume};
use crate::catalog::Catalog;
use crate::codec::{MAX_NUMBER_BYTES, Reader, checksum};
use crate::disk::{Disk, Keeping, Tracked};
use crate::entry::{Commit, Entry, Saved, Stored, Write};
use crate::journal::Inbox;
use crate::log::{Log, Position};
use crate::space::{FIRST_BLOCK, Space};
use crate::superblock::Superblock;
use crate::{Device, Error};

const MAX_RECORD_BYTES: usize = MAX_KEY_BYTES + MAX_VALUE_BYTES + 6 * MAX_NUMBER_BYTES;
/// How many records have their buckets loaded together.
const PREFETCH_RECORDS: usize = 64;
const SNAPSHOT: &str = "its snapshot";

/// A disk whose catalog has been read.
pub struct Opened {
    volume: Volume,
    superblock: Superblock,
    /// Whether both copies of the superblock are as they should be.
    is_settled: bool,
    log: Log,
    catalog: Catalog,
}

fn entries<'a>(
    bytes: &'a [u8],
    what: &'static str,
    mut each: impl FnMut(Entry<'a>) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut reader = Reader(bytes);
    while !reader.0.is_empty() {
        each(Entry::decode(&mut reader).ok_or(Error::Damaged(what))?)?;
    }
    Ok(())
}

impl Opened {
    /// Reads a disk of ours, or prepares to format a blank one. `entropy` is fresh at each boot.
    pub fn open(mut device: Box<dyn Device>, entropy: u64) -> Result<Self, Error> {
        let (superblock, is_settled) = Superblock::read(&mut *device)?.unwrap_or_else(|| {
            let [disk_id, token] = [b"disk", b"head"].map(|purpose| checksum(entropy, purpose));
            let log_start = Position { sequence: 0, token, block: FIRST_BLOCK, room: 4 };
            (
                Superblock {
                    generation: 1,
                    disk_id,
                    log_start,
                    log_reached: 0,
                    root: Blob::default(),
                },
                false,
            )
        });
        let mut volume =
            Volume { space: Space::new(device.blocks()), device, unflushed: 0, failed_flushes: 0 };
        let mut catalog = Catalog::default();
        let mut replay = |entry: Entry<'_>| {
            catalog.replay(entry);
            Ok(())
        };
        let mut bytes = volume.read(&superblock.root, "the catalog")?;
        entries(&bytes, "the catalog", &mut replay)?;
        let mut log = Log::at(superblock.log_start, superblock.disk_id, entropy);
        while log.read_group(&mut *volume.device, &mut bytes)? {
            entries(&bytes, "the log", &mut replay)?;
        }
        if log.mark().position.sequence < superblock.log_reached {
            return Err(Error::Damaged("the log"));
        }
        let claimed = volume
            .claim(&superblock.root)
            .and(log.claim(&mut volume))
            .and(catalog.claim(&mut volume));
        claimed.ok_or(Error::Damaged(
            "the catalog, which names blocks twice or beyond the disk's end,",
        ))?;
        Ok(Self { volume, superblock, is_settled, log, catalog })
    }

    /// The server's secret key. A disk that has none yet adopts `fresh`.
    pub fn server_key(&mut self, fresh: [u8; 32]) -> [u8; 32] {
        let key = self.catalog.server.key.as_slice().try_into().unwrap_or(fresh);
        self.catalog.server.key = key.into();
        key
    }

    /// The highest tenant id that it has ever held.
    pub fn last_id(&self) -> u64 {
        self.catalog.server.last_id
    }

    /// Each tenant's id and description.
    pub fn tenants(&self) -> impl Iterator<Item = (u64, &[u8])> {
        self.catalog.tenants.iter().map(|(&id, saved)| (id, &saved.description[..]))
    }

    /// The contents of a file that some tenant names.
    pub fn file(&mut self, name: &[u8]) -> Result<Vec<u8>, Error> {
        let blob = self.catalog.file(name).ok_or(Error::Damaged("an extension"))?;
        self.volume.read(blob, "an extension")
    }

    /// Fills each tenant's heap, which must be empty, writable, free of any quota and not yet in
    /// use, and puts the disk in service. Workers call `wake` when [`Disk::poll`] has work.
    pub fn restore(
        mut self,
        mut heap_of: impl FnMut(u64) -> (Heap, Keeping),
        now_ms: u64,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Result<Disk, Error> {
        let mut tracked = BTreeMap::new();
        for (&id, saved) in &self.catalog.tenants {
            let (heap, keeping) = heap_of(id);
            load_snapshot(&mut self.volume, &saved.snapshot, &heap, now_ms)
                .map_err(|error| error.of_tenant(id))?;
            tracked.insert(
                id,
                Tracked {
                    heap,
                    keeping,
                    journal: None,
                    clean_version: saved.version,
                    logged_version: 0,
                },
            );
        }
        let (mut log, mut bytes) =
            (Log::at(self.superblock.log_start, self.superblock.disk_id, 0), Vec::new());
        while log.read_group(&mut *self.volume.device, &mut bytes)? {
            entries(&bytes, "the log", |entry| {
                let Entry::Commit(commit) = entry else { return Ok(()) };
                let Some(tenant) = tracked.get_mut(&commit.tenant) else { return Ok(()) };
                redo(&commit, tenant, now_ms).map_err(|error| error.of_tenant(commit.tenant))
            })?;
        }
        let Self { volume, superblock, is_settled, log, catalog } = self;
        let mut disk = Disk {
            volume,
            superblock,
            log,
            catalog,
            tracked,
            inbox: Inbox::new(Box::new(wake)),
            rounds: Default::default(),
            group: Default::default(),
            polled: Default::default(),
            versions_checked_ms: now_ms,
            anchored_ms: now_ms,
        };
        // What was read may be only in a cache, if the last server was killed before its flush.
        disk.volume.flush()?;
        if !is_settled {
            disk.superblock.write(&mut disk.volume)?;
        }
        disk.resume()?;
        Ok(disk)
    }
}

impl Disk {
    /// Lifts every heap above the versions that the last run may have given out, and tells the log
    /// of the jump, which would otherwise look like missing commits.
    fn resume(&mut self) -> Result<(), Error> {
        let (mut entries, mut durable) = (Vec::new(), Vec::new());
        for (&id, tracked) in &mut self.tracked {
            tracked.heap.raise_version(self.catalog.server.version_ceiling);
            let (version, previous) = (tracked.heap.version(), tracked.logged_version);
            if previous == 0 {
                tracked.clean_version = version;
            }
            if tracked.keeping == Keeping::Everything {
                durable.push(id);
                entries.push(match previous {
                    0 => Entry::Tenant(id, Saved { version, ..self.catalog.tenants[&id].clone() }),
                    _ => {
                        Entry::Commit(Commit { tenant: id, previous, version, writes: Vec::new() })
                    }
                });
            }
        }
        entries.push(Entry::Server(self.server_for(self.highest_version())));
        self.record(entries)?;
        durable.into_iter().for_each(|id| self.set_journal(id, true));
        Ok(())
    }
}

fn load_snapshot(volume: &mut Volume, blob: &Blob, heap: &Heap, now_ms: u64) -> Result<(), Error> {
    let mut bytes = Vec::new();
    for piece in &blob.0 {
        volume.read_piece(piece, &mut bytes, SNAPSHOT)?;
        let (mut reader, mut left) = (Reader(&bytes), bytes.len());
        let mut batch = Vec::with_capacity(PREFETCH_RECORDS);
        loop {
            while batch.len() < PREFETCH_RECORDS
                && let Some(record) = next_record(&mut reader)
            {
                batch.push(record);
                left = reader.0.len();
            }
            let hashes =
                batch.iter().map(|(_, stored)| (heap, heap.hash(stored.table, stored.key)));
            prefetch_lookups(hashes, Reach::Head);
            let is_last = batch.len() < PREFETCH_RECORDS;
            batch
                .drain(..)
                .try_for_each(|(version, stored)| store(heap, stored, version, now_ms))?;
            if is_last {
                break;
            }
        }
        drop(batch);
        if left > MAX_RECORD_BYTES {
            break;
        }
        bytes.drain(..bytes.len() - left);
    }
    if bytes.is_empty() { Ok(()) } else { Err(Error::Damaged(SNAPSHOT)) }
}

fn next_record<'a>(reader: &mut Reader<'a>) -> Option<(u64, Stored<'a>)> {
    Some((reader.number()?, Stored::decode(reader)?))
}

/// Applies a commit that continues what the heap holds. Any other is older than the snapshot, or
/// follows a time when the tenant was not durable.
fn redo(commit: &Commit<'_>, tenant: &mut Tracked, now_ms: u64) -> Result<(), Error> {
    let (heap, reached) = (&tenant.heap, tenant.clean_version.max(tenant.logged_version));
    if tenant.keeping == Keeping::Nothing || commit.previous != reached || commit.version <= reached
    {
        return Ok(());
    }
    for write in &commit.writes {
        match *write {
            Write::Put(stored) => store(heap, stored, commit.version, now_ms)?,
            Write::Delete(table, key) => delete(heap, table, key)?,
            Write::Clear => heap.restore_clear(commit.version),
        }
    }
    heap.raise_version(commit.version);
    tenant.logged_version = commit.version;
    Ok(())
}

fn store(
    heap: &Heap,
    Stored { table, meta, key, value }: Stored<'_>,
    version: u64,
    now_ms: u64,
) -> Result<(), Error> {
    if (1..=now_ms).contains(&meta.expires_at_ms) {
        return delete(heap, table, key);
    }
    heap.draft_from(table, key, value, meta)
        .and_then(|draft| heap.restore(draft, version))
        .map_err(refusal)
}

fn delete(heap: &Heap, table: u64, key: &[u8]) -> Result<(), Error> {
    match heap.delete(table, key, Expect::Present, 0) {
        Ok(_) | Err(skelf_table::Error::Conflict) => Ok(()),
        Err(error) => Err(refusal(error)),
    }
}

fn refusal(error: skelf_table::Error) -> Error {
    match error {
        skelf_table::Error::KeyLength | skelf_table::Error::ValueLength => {
            Error::Damaged("a record")
        }
        _ => Error::Memory,
    }
}
