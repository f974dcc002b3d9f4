//! Blocks for records. A slab is a run of pages: a header, then blocks of one size class.
//!
//! Classes step by 8 bytes up to 256 and by an eighth of a doubling up to 16 KiB. A larger record
//! has a slab to itself. A class's slabs start at one page and grow with the class, so a small
//! tenant holds little and a large one wastes little. An empty slab goes back to the pool at once.

use crate::Error;
use crate::budget::Budget;
use crate::memory::{Memory, PAGE};
use crate::record::{BACK, LEAD, RETIRED, pages_back};

const HEADER_BYTES: u64 = size_of::<Slab>() as u64;
const FINE_CLASSES: usize = 32;
const CLASSES: usize = FINE_CLASSES + 6 * 8;
const LARGE: u8 = u8::MAX;
const MAX_SLAB_PAGES: u64 = 32;
/// Bounds the work of emptying one slab.
const MAX_SLAB_BLOCKS: u64 = 256;
/// How many of a class's slabs are compared to find a sparse one.
const CANDIDATES: usize = 8;

/// Indexes of a slab's two pairs of links.
const ALL: usize = 0;
const OPEN: usize = 1;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Slab {
    previous: [u32; 2],
    next: [u32; 2],
    pages: u16,
    capacity: u16,
    used: u16,
    /// Blocks from this one up have never been used.
    fresh: u16,
    /// The first freed block, in words from the slab's start, or 0.
    free: u16,
    class: u8,
    /// Not 0 while the slab is being emptied, and so offers no blocks.
    draining: u8,
}

const _: () = assert!((HEADER_BYTES + LEAD).is_multiple_of(8));

fn class_of(bytes: u64) -> usize {
    if bytes <= 256 {
        return (bytes / 8 - 1) as usize;
    }
    let log = (bytes - 1).ilog2();
    FINE_CLASSES + (log as usize - 8) * 8 + ((bytes - 1) >> (log - 3) & 7) as usize
}

fn class_bytes(class: usize) -> u64 {
    match class.checked_sub(FINE_CLASSES) {
        None => 8 * (class as u64 + 1),
        Some(coarse) => (9 + coarse as u64 % 8) << (5 + coarse / 8),
    }
}

fn pages_for(block_bytes: u64) -> u64 {
    (HEADER_BYTES + block_bytes).div_ceil(PAGE)
}

fn record_at(page: u32, class: usize, block: u16) -> u64 {
    u64::from(page) * PAGE + HEADER_BYTES + LEAD + u64::from(block) * class_bytes(class)
}

#[derive(Clone, Copy, Default)]
struct Class {
    /// The first slab with a free block.
    open: u32,
    pages: u32,
    /// Free blocks in open slabs.
    free: u32,
}

#[repr(C)]
pub(crate) struct Slabs {
    memory: Memory,
    all: u32,
    /// The size of the free blocks in open slabs.
    pub free_bytes: u64,
    classes: [Class; CLASSES],
}

impl Slabs {
    pub fn new(memory: Memory) -> Self {
        Self { memory, all: 0, free_bytes: 0, classes: [Class::default(); CLASSES] }
    }

    /// About where the class of a key and value of `bytes` in all lies within `Self`.
    pub fn class_offset(bytes: usize) -> usize {
        let class = class_of((bytes as u64 + 14).next_multiple_of(8)).min(CLASSES - 1);
        core::mem::offset_of!(Self, classes) + class * size_of::<Class>()
    }

    /// A block of at least `bytes`, with version 0. Returns its record's offset.
    pub fn allocate(&mut self, budget: &Budget, bytes: u64) -> Result<u64, Error> {
        let class = class_of(bytes);
        if class >= CLASSES {
            let page = self.create(budget, pages_for(bytes), LARGE, 1)?;
            return Ok(record_at(page, 0, 0));
        }
        if self.classes[class].open == 0 {
            self.grow(budget, class)?;
        }
        Ok(self.take(class))
    }

    /// A free block of a larger class, for when no page can be had.
    pub fn borrow(&mut self, bytes: u64) -> Option<u64> {
        let class = (class_of(bytes)..CLASSES).find(|&class| self.classes[class].open != 0)?;
        Some(self.take(class))
    }

    fn take(&mut self, class: usize) -> u64 {
        let (memory, page) = (self.memory, self.classes[class].open);
        let start = u64::from(page) * PAGE;
        let (record, full) = memory.slab(page, |slab| {
            let record = if slab.free != 0 {
                let record = start + 8 * u64::from(slab.free);
                slab.free = memory.word(record).load() as u16;
                record
            } else {
                slab.fresh += 1;
                record_at(page, class, slab.fresh - 1)
            };
            slab.used += 1;
            (record, slab.used == slab.capacity)
        });
        memory.word(record).store(0);
        memory.write(record + BACK, &[((record - start) / PAGE) as u8]);
        self.count_free(class, -1);
        if full {
            unlink(memory, &mut self.classes[class].open, OPEN, page);
        }
        record
    }

    fn grow(&mut self, budget: &Budget, class: usize) -> Result<(), Error> {
        let bytes = class_bytes(class);
        let capacity = |pages: u64| (pages * PAGE - HEADER_BYTES) / bytes;
        let least = pages_for(bytes);
        let most = (u64::from(self.classes[class].pages) / 16)
            .min(MAX_SLAB_PAGES.min(MAX_SLAB_BLOCKS * bytes / PAGE))
            .max(least);
        let best =
            (least..=most).max_by_key(|&pages| (capacity(pages) << 16) / pages).unwrap_or(least);
        let mut create = |pages| self.create(budget, pages, class as u8, capacity(pages) as u16);
        let page = create(best).or_else(|_| create(least))?;
        self.classes[class].pages += u32::from(self.header(page).pages);
        self.open(page);
        Ok(())
    }

    fn create(
        &mut self,
        budget: &Budget,
        pages: u64,
        class: u8,
        capacity: u16,
    ) -> Result<u32, Error> {
        let page = budget.take(pages as u32)?;
        let header = Slab { pages: pages as u16, capacity, class, ..Slab::default() };
        self.memory.slab(page, |slab| *slab = header);
        link(self.memory, &mut self.all, ALL, page);
        Ok(page)
    }

    pub fn free(&mut self, budget: &Budget, record: u64) {
        let memory = self.memory;
        let page = (record / PAGE) as u32 - u32::from(pages_back(memory, record));
        let before = self.header(page);
        if before.class == LARGE {
            return self.release(budget, page);
        }
        let class = usize::from(before.class);
        let was_open = before.draining == 0 && before.used < before.capacity;
        if before.used == 1 {
            if was_open {
                self.close(page);
            }
            self.classes[class].pages -= u32::from(before.pages);
            return self.release(budget, page);
        }
        memory.word(record).store(RETIRED | u64::from(before.free));
        memory.slab(page, |slab| {
            slab.free = ((record - u64::from(page) * PAGE) / 8) as u16;
            slab.used -= 1;
        });
        if was_open {
            self.count_free(class, 1);
        } else if before.draining == 0 {
            self.open(page);
        }
    }

    fn release(&mut self, budget: &Budget, page: u32) {
        unlink(self.memory, &mut self.all, ALL, page);
        budget.give(page, self.header(page).pages.into());
    }

    pub fn release_all(&mut self, budget: &Budget) {
        while self.all != 0 {
            self.release(budget, self.all);
        }
    }

    /// Picks a slab whose records fit in the other slabs of its class, and stops offering its
    /// blocks. Returns it and every record offset in it that has been used.
    pub fn drain(&mut self) -> Option<(u32, impl Iterator<Item = u64> + use<>)> {
        let candidates = self.classes.iter().filter(|class| class.free > 0).flat_map(|class| {
            let next = |&page: &u32| Some(self.header(page).next[OPEN]).filter(|&next| next != 0);
            core::iter::successors(Some(class.open), next)
                .take(CANDIDATES)
                .map(|page| (page, self.header(page)))
                .filter(|(_, slab)| u32::from(slab.capacity) <= class.free)
        });
        let fullness = |slab: &Slab| u32::from(slab.used) * 256 / u32::from(slab.capacity);
        let (page, slab) = candidates.min_by_key(|(_, slab)| fullness(slab))?;
        self.close(page);
        self.memory.slab(page, |slab| slab.draining = 1);
        Some((page, (0..slab.fresh).map(move |block| record_at(page, slab.class.into(), block))))
    }

    /// A free block of the same class as the slab at `page`.
    pub fn take_like(&mut self, page: u32) -> Option<u64> {
        let class = usize::from(self.header(page).class);
        (self.classes[class].open != 0).then(|| self.take(class))
    }

    /// Offers the slab's free blocks, of which it has at least one.
    pub fn open(&mut self, page: u32) {
        let slab = self.memory.slab(page, |slab| {
            slab.draining = 0;
            *slab
        });
        link(self.memory, &mut self.classes[usize::from(slab.class)].open, OPEN, page);
        self.count_free(slab.class.into(), i32::from(slab.capacity - slab.used));
    }

    fn close(&mut self, page: u32) {
        let slab = self.header(page);
        unlink(self.memory, &mut self.classes[usize::from(slab.class)].open, OPEN, page);
        self.count_free(slab.class.into(), -i32::from(slab.capacity - slab.used));
    }

    fn count_free(&mut self, class: usize, blocks: i32) {
        self.classes[class].free = self.classes[class].free.wrapping_add_signed(blocks);
        let bytes = i64::from(blocks) * class_bytes(class) as i64;
        self.free_bytes = self.free_bytes.wrapping_add_signed(bytes);
    }

    fn header(&self, page: u32) -> Slab {
        self.memory.slab(page, |slab| *slab)
    }
}

fn link(memory: Memory, head: &mut u32, list: usize, page: u32) {
    let next = core::mem::replace(head, page);
    memory.slab(page, |slab| (slab.previous[list], slab.next[list]) = (0, next));
    if next != 0 {
        memory.slab(next, |slab| slab.previous[list] = page);
    }
}

fn unlink(memory: Memory, head: &mut u32, list: usize, page: u32) {
    let (previous, next) = memory.slab(page, |slab| (slab.previous[list], slab.next[list]));
    match previous {
        0 => *head = next,
        _ => memory.slab(previous, |slab| slab.next[list] = next),
    }
    if next != 0 {
        memory.slab(next, |slab| slab.previous[list] = previous);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_size_gets_the_smallest_class_that_holds_it() {
        for bytes in (16..=16384).step_by(8) {
            let class = class_of(bytes);
            assert!(
                class < CLASSES && class_bytes(class - 1) < bytes && bytes <= class_bytes(class)
            );
        }
        assert_eq!(class_of(16392), CLASSES);
    }
}
