//! A disk in service: changes to the catalog, and the flushing of commits.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::mem::take;
use core::sync::atomic::Ordering::Relaxed;

use skelf_table::Heap;

use crate::Error;
use crate::blob::{Blob, PIECE_BYTES, Volume};
use crate::catalog::Catalog;
use crate::entry::{Entry, Saved, Server};
use crate::journal::{Buffer, Inbox};
use crate::log::Log;
use crate::round::Rounds;
use crate::space::Space;
use crate::superblock::Superblock;

/// Versions are reserved this many at a time: a day's worth at ten million writes a second.
const VERSION_RESERVE: u64 = 1 << 40;
const VERSION_CHECK_MS: u64 = 600_000;
/// How long after a failure the log is tried again.
const RETRY_MS: u64 = 1000;
/// The superblock follows the log at most this often.
const ANCHOR_MS: u64 = 1000;

/// What becomes of a tenant's records at a restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keeping {
    /// They are gone.
    Nothing,
    /// The last snapshot comes back.
    Snapshots,
    /// Every commit that was reported flushed comes back.
    Everything,
}

/// All that the disk is told of a tenant, new or changed.
pub struct TenantUpdate<'a> {
    /// Its id.
    pub id: u64,
    /// Bytes that [`crate::Opened::tenants`] will give back.
    pub description: &'a [u8],
    /// The names and contents of its files. A name always stands for the same contents.
    pub files: &'a [(&'a [u8], &'a [u8])],
    /// Its records.
    pub heap: &'a Heap,
    /// What becomes of them.
    pub keeping: Keeping,
}

/// What one [`Disk::poll`] did.
#[derive(Debug, Default)]
pub struct Polled {
    /// There is more to do at once.
    pub is_busy: bool,
    /// Some heap's commits have been reported flushed, so replies may be waiting to go.
    pub has_flushed: bool,
    /// The snapshot that was asked for has ended.
    pub snapshot: Option<Result<(), Error>>,
    /// Something that nobody asked for has failed; tell the operator.
    pub failure: Option<Error>,
}

pub(crate) struct Tracked {
    pub heap: Heap,
    pub keeping: Keeping,
    pub journal: Option<Arc<Buffer>>,
    /// While the heap has this version, its snapshot is up to date.
    pub clean_version: u64,
    /// The version of its last commit in the log, or 0.
    pub logged_version: u64,
}

/// The persistent side of a running store. One thread drives it, and no worker ever waits for it.
pub struct Disk {
    pub(crate) volume: Volume,
    pub(crate) superblock: Superblock,
    pub(crate) log: Log,
    pub(crate) catalog: Catalog,
    pub(crate) tracked: BTreeMap<u64, Tracked>,
    pub(crate) inbox: Arc<Inbox>,
    pub(crate) rounds: Rounds,
    pub(crate) group: Group,
    pub(crate) polled: Polled,
    pub(crate) versions_checked_ms: u64,
    pub(crate) anchored_ms: u64,
}

/// Commits on their way to the log. They stay here until it has taken them.
#[derive(Default)]
pub(crate) struct Group {
    bytes: Vec<u8>,
    /// Each tenant's last version among them.
    versions: Vec<(u64, u64)>,
    spare: Vec<u8>,
    retry_at_ms: u64,
}

impl Disk {
    /// Records a tenant before it returns. One that becomes durable is snapshotted first.
    pub fn save_tenant(&mut self, update: &TenantUpdate<'_>, now_ms: u64) -> Result<(), Error> {
        let TenantUpdate { id, heap, keeping, .. } = *update;
        let before = self.tracked.get(&id).map(|tracked| tracked.keeping);
        let tracked = Tracked {
            heap: heap.clone(),
            keeping,
            journal: None,
            clean_version: 0,
            logged_version: 0,
        };
        self.tracked.entry(id).or_insert(tracked);
        self.set_journal(id, keeping == Keeping::Everything || before == Some(Keeping::Everything));
        let result = self.write_tenant(update, before, now_ms);
        let keeping = if result.is_ok() { Some(keeping) } else { before };
        self.set_journal(id, keeping == Some(Keeping::Everything));
        match (keeping, self.tracked.get_mut(&id)) {
            (Some(keeping), Some(tracked)) => tracked.keeping = keeping,
            _ => drop(self.tracked.remove(&id)),
        }
        result
    }

    fn write_tenant(
        &mut self,
        update: &TenantUpdate<'_>,
        before: Option<Keeping>,
        now_ms: u64,
    ) -> Result<(), Error> {
        let TenantUpdate { id, heap, keeping, .. } = *update;
        let mut saved = self.catalog.tenants.get(&id).cloned().unwrap_or_default();
        saved.description = update.description.into();
        // The log can only continue a snapshot, and a cache must not revive an old one.
        let restarts = before != Some(keeping)
            && (before, keeping) != (Some(Keeping::Everything), Keeping::Snapshots);
        let (mut written, since) = (Vec::new(), self.volume.failed_flushes);
        if restarts {
            self.rounds.skip(id, &mut self.volume);
            (saved.version, saved.snapshot) = match keeping {
                Keeping::Nothing => (heap.version(), Blob::default()),
                _ => self.snapshot_now(id, now_ms)?,
            };
            written.push(saved.snapshot.clone());
        }
        let stored = self.store_files(update.files, &mut saved, &mut written);
        let stored = stored.and_then(|()| self.volume.flush_blobs(since));
        stored.inspect_err(|_| written.iter().for_each(|blob| self.volume.free(blob)))?;
        let (version, mut server) = (saved.version, self.server_for(saved.version));
        server.last_id = server.last_id.max(id);
        self.record(vec![Entry::Server(server), Entry::Tenant(id, saved)])?;
        if let Some(tracked) = self.tracked.get_mut(&id).filter(|_| restarts) {
            tracked.clean_version = if keeping == Keeping::Nothing { 0 } else { version };
        }
        Ok(())
    }

    fn store_files(
        &mut self,
        files: &[(&[u8], &[u8])],
        saved: &mut Saved,
        written: &mut Vec<Blob>,
    ) -> Result<(), Error> {
        saved.files.clear();
        for (name, contents) in files.iter().copied().collect::<BTreeMap<_, _>>() {
            let blob = match self.catalog.file(name) {
                Some(blob) => blob.clone(),
                None => {
                    let blob =
                        self.volume.write(contents, Space::take, self.volume.space.reserve)?;
                    written.push(blob.clone());
                    blob
                }
            };
            saved.files.push((name.into(), blob));
        }
        Ok(())
    }

    /// Forgets a tenant before it returns. Its id stays used.
    pub fn remove_tenant(&mut self, id: u64) -> Result<(), Error> {
        self.record(vec![Entry::Removal(id)])?;
        self.rounds.skip(id, &mut self.volume);
        self.set_journal(id, false);
        self.tracked.remove(&id);
        Ok(())
    }

    /// Flushes waiting commits as one group, and does a bounded step of any snapshot.
    pub fn poll(&mut self, now_ms: u64) -> Polled {
        self.step_round(now_ms);
        self.poll_commits(now_ms)
    }

    /// As [`Disk::poll`], but leaves snapshots where they are.
    pub fn poll_commits(&mut self, now_ms: u64) -> Polled {
        if let Err(error) = self.flush_commits(now_ms) {
            self.polled.failure = Some(error);
        }
        if now_ms.abs_diff(self.anchored_ms) >= ANCHOR_MS {
            self.anchored_ms = now_ms;
            if let Err(error) = self.anchor_log() {
                self.polled.failure = Some(error);
            }
        }
        if now_ms.abs_diff(self.versions_checked_ms) >= VERSION_CHECK_MS {
            self.versions_checked_ms = now_ms;
            let server = self.server_for(self.highest_version());
            if server != self.catalog.server
                && let Err(error) = self.record(vec![Entry::Server(server)])
            {
                self.polled.failure = Some(error);
            }
        }
        self.polled.is_busy |= self.group.bytes.is_empty() && !self.inbox.waiting.lock().is_empty();
        take(&mut self.polled)
    }

    /// Whether [`Disk::poll`] has a snapshot to go on with.
    pub fn is_saving(&self) -> bool {
        self.rounds.is_busy()
    }

    /// How much of the device is free.
    pub fn free_bytes(&self) -> u64 {
        self.volume.space.free() * crate::BLOCK_BYTES as u64
    }

    pub(crate) fn set_journal(&mut self, id: u64, is_on: bool) {
        let Some(tracked) =
            self.tracked.get_mut(&id).filter(|tracked| tracked.journal.is_some() != is_on)
        else {
            return;
        };
        let old = core::mem::replace(
            &mut tracked.journal,
            is_on.then(|| Buffer::new(id, self.inbox.clone())),
        );
        tracked.heap.set_journal(tracked.journal.clone().map(|buffer| buffer as _));
        if let Some(old) = old {
            self.group.take_from(id, &old);
            self.polled.has_flushed = true;
        }
    }

    pub(crate) fn highest_version(&self) -> u64 {
        self.tracked.values().map(|tracked| tracked.heap.version()).max().unwrap_or(0)
    }

    /// The server's entry, with its ceiling well above `version`.
    pub(crate) fn server_for(&self, version: u64) -> Server {
        let mut server = self.catalog.server.clone();
        if version + VERSION_RESERVE / 2 > server.version_ceiling {
            server.version_ceiling = version + VERSION_RESERVE;
        }
        server
    }

    /// Only one frame's header leads to the log's next run of blocks, so damage to it would pass for
    /// the log's end. This tells the superblock that there is more.
    pub(crate) fn anchor_log(&mut self) -> Result<(), Error> {
        if self.superblock.log_reached >= self.log.moved_at {
            return Ok(());
        }
        self.superblock.generation += 1;
        self.superblock.log_reached = self.log.mark().position.sequence;
        self.superblock.write(&mut self.volume)
    }

    /// Logs and applies entries whose blobs have been flushed. After a failure those blobs stay
    /// allocated, since the entries may have reached the disk all the same.
    pub(crate) fn record(&mut self, entries: Vec<Entry<'_>>) -> Result<(), Error> {
        let mut bytes = Vec::new();
        entries.iter().for_each(|entry| entry.encode(&mut bytes));
        self.log.append(&mut self.volume, &bytes)?;
        entries.into_iter().for_each(|entry| self.catalog.apply(entry, &mut self.volume));
        Ok(())
    }

    /// Reports a failure only when it closes the journals, so that the operator hears of it once.
    pub(crate) fn flush_commits(&mut self, now_ms: u64) -> Result<(), Error> {
        if now_ms < self.group.retry_at_ms {
            return Ok(());
        }
        // After a failure, the same group goes again; nothing joins it, so it stays bounded.
        if self.group.bytes.is_empty() {
            let waiting = self.inbox.waiting.lock().drain(..).collect::<Vec<_>>();
            for id in waiting {
                if let Some(journal) =
                    self.tracked.get(&id).and_then(|tracked| tracked.journal.as_ref())
                {
                    self.group.take_from(id, journal);
                }
            }
        }
        let result = self.write_group();
        self.group.retry_at_ms = if result.is_err() { now_ms + RETRY_MS } else { 0 };
        let result = result.and(if self.volume.space.free() < self.volume.space.reserve {
            Err(Error::Full)
        } else {
            Ok(())
        });
        let was_closed = self.inbox.is_closed.load(Relaxed);
        if was_closed != result.is_err() {
            self.inbox.is_closed.store(result.is_err(), Relaxed);
        }
        if was_closed { Ok(()) } else { result }
    }

    fn write_group(&mut self) -> Result<(), Error> {
        if !self.group.bytes.is_empty() {
            self.log.append(&mut self.volume, &self.group.bytes)?;
            self.group.bytes.clear();
            self.group.bytes.shrink_to(PIECE_BYTES);
        }
        for (id, version) in self.group.versions.drain(..) {
            if let Some(tracked) = self.tracked.get_mut(&id) {
                tracked.heap.set_flushed(version);
                tracked.logged_version = tracked.logged_version.max(version);
                self.polled.has_flushed = true;
            }
        }
        Ok(())
    }
}

impl Group {
    fn take_from(&mut self, id: u64, journal: &Buffer) {
        self.versions.push((id, journal.drain(&mut self.spare, &mut self.bytes)));
    }
}
