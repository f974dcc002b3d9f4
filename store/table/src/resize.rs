//! Growing and shrinking the index, one segment at a time.

use core::ops::Range;

use arrayvec::ArrayVec;

use crate::Error;
use crate::bucket::{SLOTS, Segment};
use crate::budget::Budget;
use crate::index::Directory;
use crate::mapped::header;
use crate::memory::PAGE;
use crate::writer::Writer;

/// Directories up to this deep share one page.
const SHARED_DEPTH: u32 = 8;
/// Enough for about ten billion records.
const MAX_DEPTH: u32 = 26;
/// Two segments merge when together they would fill no more than this many slots.
const MERGE_AT: usize = SLOTS / 2;

/// The pages that the index holds, beside its segments.
#[derive(Default)]
pub(crate) struct IndexPages {
    /// Outgrown directories stay until the heap goes: together they are smaller than the current
    /// one, and a prefetch can then read the directory without a pin.
    directories: ArrayVec<(u32, u32), { (MAX_DEPTH - SHARED_DEPTH + 1) as usize }>,
    pub segments: u64,
}

impl IndexPages {
    /// An index of one empty segment. `colour` shifts the directory within its page, so that many
    /// tenants' directories do not compete for the same cache sets.
    pub fn create(budget: &Budget, colour: u64) -> Result<(Self, Directory), Error> {
        let page = budget.overdraw(2)?;
        let directory = Directory::new(u64::from(page) * PAGE + colour % 32 * 64 + 4, 0);
        directory.set(budget.pool.memory, 0..1, Segment(page + 1));
        Ok((Self { directories: [(page, 1)].into_iter().collect(), segments: 1 }, directory))
    }

    pub fn bytes(&self) -> u64 {
        let directories: u32 = self.directories.iter().map(|&(_, pages)| pages).sum();
        (self.segments + u64::from(directories)) * PAGE
    }

    pub fn release(&mut self, budget: &Budget, directory: Directory) {
        let (memory, mut index) = (budget.pool.memory, 0);
        while index < directory.len() {
            budget.give(directory.get(memory, index).0, 1);
            index = directory.span(memory, index).end;
        }
        for (page, pages) in self.directories.drain(..) {
            budget.give(page, pages);
        }
    }
}

impl Writer<'_> {
    /// Replaces the segment of `hash` with two.
    pub fn split(&mut self, hash: u64) -> Result<(), Error> {
        let memory = self.heap.memory;
        let mut directory = self.heap.directory();
        if directory.span(memory, directory.index_of(hash)).count() == 1 {
            directory = self.double(directory)?;
        }
        let span = directory.span(memory, directory.index_of(hash));
        let middle = span.start.midpoint(span.end);
        self.rebuild(&[directory.get(memory, span.start)], &[span.start..middle, middle..span.end])
    }

    /// Joins the segment of `hash` to its sibling, if both are sparse and a page can be had.
    pub fn merge(&mut self, hash: u64) -> bool {
        let (memory, directory) = (self.heap.memory, self.heap.directory());
        let own = directory.span(memory, directory.index_of(hash));
        let len = own.end - own.start;
        if len == directory.len() {
            return false;
        }
        let sibling = directory.span(memory, own.start ^ len);
        let old = [own.start, sibling.start].map(|index| directory.get(memory, index));
        let both = own.start.min(sibling.start)..own.end.max(sibling.end);
        sibling.end - sibling.start == len
            && old[0].len(memory) + old[1].len(memory) <= MERGE_AT
            && self.rebuild(&old, &[both]).is_ok()
    }

    fn double(&mut self, old: Directory) -> Result<Directory, Error> {
        let (memory, depth) = (self.heap.memory, old.depth() + 1);
        let offset = if depth <= SHARED_DEPTH {
            old.offset() + 4 * old.len()
        } else if depth <= MAX_DEPTH {
            let pages = (4u64 << depth).div_ceil(PAGE) as u32;
            let page = self.heap.budget.take(pages)?;
            self.state.index.directories.push((page, pages));
            u64::from(page) * PAGE
        } else {
            return Err(Error::TenantFull);
        };
        let new = Directory::new(offset, depth);
        for index in 0..old.len() {
            new.set(memory, 2 * index..2 * index + 2, old.get(memory, index));
        }
        self.heap.directory.store(new.0);
        self.heap.mirror(header::DIRECTORY, new.0);
        Ok(new)
    }

    /// Copies the entries of `old` into a new segment for each of `spans`, and switches to those.
    fn rebuild(&mut self, old: &[Segment], spans: &[Range<u64>]) -> Result<(), Error> {
        let heap = self.heap;
        let mut new = ArrayVec::<Segment, 2>::new();
        // A heap that is already over its quota needs its merges most.
        let may_overdraw = old.len() > spans.len() && heap.budget.is_exceeded();
        let take_page = || if may_overdraw { heap.budget.overdraw(1) } else { heap.budget.take(1) };
        let built = spans
            .iter()
            .try_for_each(|_| take_page().map(|page| new.push(Segment(page))))
            .and_then(|()| old.iter().try_for_each(|&old| self.copy(old, &new, spans[0].end)));
        if built.is_err() {
            new.iter().for_each(|segment| heap.budget.give(segment.0, 1));
            return built;
        }
        for (span, &segment) in spans.iter().zip(&new) {
            heap.directory().set(heap.memory, span.clone(), segment);
        }
        old.iter().for_each(|&segment| self.retire_segment(segment));
        self.state.index.segments = self.state.index.segments + new.len() as u64 - old.len() as u64;
        Ok(())
    }

    /// Entries from directory index `boundary` up go to the second of `new`.
    fn copy(&self, old: Segment, new: &[Segment], boundary: u64) -> Result<(), Error> {
        let (memory, directory) = (self.heap.memory, self.heap.directory());
        old.prefetch_records(memory);
        for entry in old.entries(memory) {
            let hash = self.heap.hash_of(self.record(entry));
            let segment = new[usize::from(directory.index_of(hash) >= boundary)];
            let vacancy = segment.vacancy(memory, hash).ok_or(Error::TenantFull)?;
            Segment::insert(memory, hash, vacancy, entry.slot);
        }
        Ok(())
    }
}
