//! A round of snapshots, a piece at a time, and the checkpoint that then trims the log.

use alloc::vec;
use alloc::vec::Vec;
use core::mem::take;

use skelf_table::{Heap, Snapshot};

use crate::blob::{Blob, PIECE_BYTES, Volume, blocks_for};
use crate::codec::Put;
use crate::disk::{Disk, Keeping};
use crate::entry::{Entry, Saved, Stored};
use crate::log::Mark;
use crate::space::Space;
use crate::superblock::Superblock;
use crate::{BLOCK_BYTES, Error};

/// Snapshots are flushed, and small ones made current together, this many blocks at a time. It
/// bounds what a durable tenant's flush can find in its way.
const BATCH_BLOCKS: u64 = 1024;
/// The log is trimmed once it is this long and longer than the snapshots that it continues, or
/// sooner if the disk is filling.
const LONG_LOG_BLOCKS: u64 = 16_384;
const SHORT_LOG_BLOCKS: u64 = 16;
/// How long after a failure the log is left untrimmed.
const RETRY_MS: u64 = 10_000;

/// One tenant's snapshot, being written.
struct Job {
    id: u64,
    records: Snapshot,
    pending: Vec<u8>,
    blob: Blob,
}

impl Job {
    fn start(id: u64, heap: &Heap, now_ms: u64) -> Result<Self, Error> {
        let records = heap.snapshot(now_ms).map_err(|_| Error::Memory)?;
        Ok(Self { id, records, pending: Vec::new(), blob: Blob::default() })
    }

    /// Writes about one piece, and says whether that was the last. A failure frees the blob.
    fn step(&mut self, volume: &mut Volume) -> Result<bool, Error> {
        self.write_piece(volume).inspect_err(|_| volume.free(&take(&mut self.blob)))
    }

    fn write_piece(&mut self, volume: &mut Volume) -> Result<bool, Error> {
        let mut is_done = false;
        while self.pending.len() < PIECE_BYTES && !is_done {
            match self.records.next_record().map_err(|_| Error::Memory)? {
                Some(record) => {
                    self.pending.put(record.version());
                    Stored::of(record).encode(&mut self.pending);
                }
                None => is_done = true,
            }
        }
        let len = if is_done { self.pending.len() } else { PIECE_BYTES };
        volume.extend(
            &mut self.blob,
            &self.pending[..len],
            Space::take,
            2 * volume.space.reserve,
        )?;
        self.pending.drain(..len);
        if volume.unflushed >= BATCH_BLOCKS {
            volume.flush()?;
        }
        Ok(is_done)
    }
}

struct Round {
    is_requested: bool,
    /// Every commit before this is in the round's snapshots.
    mark: Mark,
    waiting: Vec<u64>,
    job: Option<Job>,
    /// The tenant, version and blob of snapshots that are written but not yet current.
    written: Vec<(u64, u64, Blob)>,
    failed_flushes: u64,
    error: Option<Error>,
    /// It left a tenant out, so the log must stay.
    is_partial: bool,
}

#[derive(Default)]
pub(crate) struct Rounds {
    running: Option<Round>,
    is_requested: bool,
    retry_at_ms: u64,
    /// The size of the durable tenants' snapshots, as last counted.
    durable_blocks: u64,
}

impl Rounds {
    pub fn is_busy(&self) -> bool {
        self.running.is_some() || self.is_requested
    }

    /// Leaves a tenant out of the running round.
    pub fn skip(&mut self, id: u64, volume: &mut Volume) {
        let Some(round) = &mut self.running else { return };
        let job = round.job.take_if(|job| job.id == id).map(|job| job.blob);
        let written =
            round.written.extract_if(.., |written| written.0 == id).map(|written| written.2);
        round.is_partial |=
            job.into_iter().chain(written).inspect(|blob| volume.free(blob)).count() > 0;
        round.is_partial |= round.waiting.extract_if(.., |waiting| *waiting == id).count() > 0;
    }
}

impl Disk {
    /// Asks for a snapshot of every tenant that has changed. [`Disk::poll`] reports its end.
    pub fn start_snapshot(&mut self) {
        self.rounds.is_requested = true;
    }

    /// Writes one tenant's snapshot, while commits go on being flushed.
    pub(crate) fn snapshot_now(&mut self, id: u64, now_ms: u64) -> Result<(u64, Blob), Error> {
        let mut job = Job::start(id, &self.tracked[&id].heap, now_ms)?;
        while !job.step(&mut self.volume)? {
            self.flush_commits(now_ms).inspect_err(|_| self.volume.free(&job.blob))?;
        }
        Ok((job.records.version(), job.blob))
    }

    pub(crate) fn step_round(&mut self, now_ms: u64) {
        let Some(mut round) = self.rounds.running.take().or_else(|| self.begin_round(now_ms))
        else {
            return;
        };
        self.polled.is_busy = true;
        if let Err(error) = self.advance(&mut round, now_ms) {
            round.error.get_or_insert(error);
        }
        if round.job.is_some() || !round.waiting.is_empty() || !round.written.is_empty() {
            self.rounds.running = Some(round);
            return;
        }
        let result = match round.error {
            Some(error) => Err(error),
            // The tenant that was left out may have failed to make its own snapshot: go round again.
            None if round.is_partial => return self.rounds.is_requested |= round.is_requested,
            None => self.checkpoint(round.mark),
        };
        self.rounds.retry_at_ms = if result.is_err() { now_ms + RETRY_MS } else { 0 };
        if round.is_requested {
            self.polled.snapshot = Some(result);
        } else if let Err(error) = result {
            self.polled.failure = Some(error);
        }
    }

    fn begin_round(&mut self, now_ms: u64) -> Option<Round> {
        let is_requested = take(&mut self.rounds.is_requested);
        let longest =
            LONG_LOG_BLOCKS.max(self.rounds.durable_blocks).min(self.volume.space.free() / 4);
        let is_long =
            self.log.blocks() > longest.max(SHORT_LOG_BLOCKS) && now_ms >= self.rounds.retry_at_ms;
        if !is_requested && !is_long {
            return None;
        }
        let changed = self.tracked.iter().filter(|(_, tracked)| {
            let is_wanted = is_requested || tracked.logged_version > tracked.clean_version;
            is_wanted
                && tracked.keeping != Keeping::Nothing
                && tracked.heap.version() != tracked.clean_version
        });
        Some(Round {
            is_requested,
            mark: self.log.mark(),
            waiting: changed.map(|(&id, _)| id).rev().collect(),
            job: None,
            written: Vec::new(),
            failed_flushes: self.volume.failed_flushes,
            error: None,
            is_partial: false,
        })
    }

    fn advance(&mut self, round: &mut Round, now_ms: u64) -> Result<(), Error> {
        let mut job = match (round.job.take(), round.waiting.last()) {
            (Some(job), _) => job,
            (None, None) => return self.make_current(round),
            (None, Some(&id)) => {
                let heap = &self.tracked[&id].heap;
                // Each snapshot made current frees an old one, which the next may need.
                let blocks: u64 =
                    round.written.iter().map(|written| written.2.blocks().max(1)).sum();
                let batch = BATCH_BLOCKS.min(self.volume.space.reserve);
                if blocks > 0 && blocks + heap.used_bytes() / BLOCK_BYTES as u64 > batch {
                    return self.make_current(round);
                }
                round.waiting.pop();
                Job::start(id, heap, now_ms).map_err(|error| error.of_tenant(id))?
            }
        };
        if job.step(&mut self.volume).map_err(|error| error.of_tenant(job.id))? {
            round.written.push((job.id, job.records.version(), job.blob));
        } else {
            round.job = Some(job);
        }
        Ok(())
    }

    fn make_current(&mut self, round: &mut Round) -> Result<(), Error> {
        let written = take(&mut round.written);
        if written.is_empty() {
            return Ok(());
        }
        let flushed = self.volume.flush_blobs(round.failed_flushes);
        round.failed_flushes = self.volume.failed_flushes;
        flushed.inspect_err(|_| written.iter().for_each(|written| self.volume.free(&written.2)))?;
        let versions: Vec<_> = written.iter().map(|&(id, version, _)| (id, version)).collect();
        let entry = |(id, version, snapshot)| {
            Entry::Tenant(id, Saved { version, snapshot, ..self.catalog.tenants[&id].clone() })
        };
        self.record(written.into_iter().map(entry).collect())?;
        for (id, version) in versions {
            self.tracked.entry(id).and_modify(|tracked| tracked.clean_version = version);
        }
        Ok(())
    }

    /// Writes the catalog as a new root, and starts the log at `mark`.
    fn checkpoint(&mut self, mark: Mark) -> Result<(), Error> {
        if self.log.blocks() < SHORT_LOG_BLOCKS
            && self.tracked.values().all(|tracked| tracked.logged_version == 0)
        {
            return self.anchor_log();
        }
        // This overwrites any group that failed, so that nothing follows what the root reflects.
        self.record(vec![Entry::Server(self.catalog.server.clone())])?;
        let root = self.catalog.encode();
        let keep_free = self.volume.space.reserve.saturating_sub(blocks_for(root.len())) / 2;
        // The superblock lists the root's pieces, and has room for only about 280.
        let root = self.volume.write(&root, Space::take_together, keep_free)?;
        self.volume.flush().inspect_err(|_| self.volume.free(&root))?;
        self.superblock.generation += 1;
        let log_reached = self.log.mark().position.sequence;
        let new = Superblock { log_start: mark.position, log_reached, root, ..self.superblock };
        // After any other failure, one copy may name the new root.
        new.write(&mut self.volume).inspect_err(|error| {
            if *error == Error::Full {
                self.volume.free(&new.root);
            }
        })?;
        self.volume.free(&core::mem::replace(&mut self.superblock, new).root);
        self.log.trim(&mut self.volume, mark);
        self.rounds.durable_blocks = 0;
        for (id, tracked) in &mut self.tracked {
            if tracked.logged_version <= tracked.clean_version
                || tracked.keeping == Keeping::Nothing
            {
                tracked.logged_version = 0;
            }
            if tracked.keeping == Keeping::Everything {
                self.rounds.durable_blocks += self.catalog.tenants[id].snapshot.blocks();
            }
        }
        Ok(())
    }
}
