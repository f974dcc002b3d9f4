//! Which blocks are free. It is never stored: opening a disk rebuilds it from what is in use.

use alloc::collections::BTreeMap;
use core::ops::Range;

use crate::Error;

/// The superblock's two copies come before this.
pub(crate) const FIRST_BLOCK: u64 = 2;
const MAX_RESERVE_BLOCKS: u64 = 4096;

pub(crate) struct Space {
    /// Free runs: the end of each, by its start.
    runs: BTreeMap<u64, u64>,
    free: u64,
    /// Durable commits stop with this many blocks left, and snapshots with twice as many, so that a
    /// full disk can still record the removal of a tenant.
    pub reserve: u64,
}

impl Space {
    pub fn new(blocks: u64) -> Self {
        let reserve = (blocks / 32).min(MAX_RESERVE_BLOCKS);
        Self { runs: [(FIRST_BLOCK, blocks)].into(), free: blocks - FIRST_BLOCK, reserve }
    }

    pub fn free(&self) -> u64 {
        self.free
    }

    /// Marks `blocks` used, unless some of them are not free.
    pub fn claim(&mut self, blocks: Range<u64>) -> Option<()> {
        let (&start, &end) = self.runs.range(..=blocks.start).next_back()?;
        if blocks.is_empty() || blocks.end > end {
            return None;
        }
        self.runs.remove(&start);
        self.runs
            .extend([(start, blocks.start), (blocks.end, end)].into_iter().filter(|(a, b)| a < b));
        self.free -= blocks.end - blocks.start;
        Some(())
    }

    /// The lowest free blocks, up to `wanted` of them, provided that `keep` others stay free.
    pub fn take(&mut self, wanted: u64, keep: u64) -> Result<Range<u64>, Error> {
        self.take_from(self.runs.first_key_value().map(|(&start, &end)| start..end), wanted, keep)
    }

    /// As [`Space::take`], but from the lowest run that has all of `wanted`, or else the longest.
    pub fn take_together(&mut self, wanted: u64, keep: u64) -> Result<Range<u64>, Error> {
        let runs = self.runs.iter().map(|(&start, &end)| start..end);
        self.take_from(
            runs.min_by_key(|run| wanted.saturating_sub(run.end - run.start)),
            wanted,
            keep,
        )
    }

    fn take_from(
        &mut self,
        run: Option<Range<u64>>,
        wanted: u64,
        keep: u64,
    ) -> Result<Range<u64>, Error> {
        let Range { start, end } = run.ok_or(Error::Full)?;
        let blocks = start..end.min(start + wanted.min(self.free.saturating_sub(keep)));
        self.claim(blocks.clone()).map(|()| blocks).ok_or(Error::Full)
    }

    pub fn give(&mut self, blocks: Range<u64>) {
        self.free += blocks.end - blocks.start;
        let end = self.runs.remove(&blocks.end).unwrap_or(blocks.end);
        let before =
            self.runs.range(..blocks.start).next_back().filter(|&(_, &end)| end == blocks.start);
        self.runs.insert(before.map_or(blocks.start, |(&start, _)| start), end);
    }
}
