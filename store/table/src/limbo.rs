//! What has left the index but may still be read. The lists run through the retired things
//! themselves, so that a delete needs no memory.

use core::mem::take;

use crate::bucket::Segment;
use crate::budget::Budget;
use crate::mapped::header;
use crate::memory::{Memory, PAGE};
use crate::record::{Layout, RETIRED};
use crate::slab::Slabs;
use crate::writer::{State, Writer};

/// Set in the offset of a segment, to tell it from a record.
const SEGMENT: u64 = 1;
/// A commit tries to advance the epoch once this much has been retired in it.
const BATCH_BYTES: u64 = 2048;

fn segment(item: u64) -> Option<Segment> {
    (item & SEGMENT != 0).then_some(Segment((item / PAGE) as u32))
}

fn set_link(memory: Memory, item: u64, next: u64) {
    match segment(item) {
        Some(segment) => segment.set_link(memory, next),
        None => memory.word(item).store(RETIRED | next),
    }
}

fn bytes_of(memory: Memory, item: u64) -> u64 {
    segment(item).map_or_else(|| Layout::read(memory, item).block_bytes(), |_| PAGE)
}

#[derive(Default)]
struct List {
    head: u64,
    tail: u64,
    bytes: u64,
}

impl List {
    fn push(&mut self, memory: Memory, item: u64) {
        self.prepend(memory, Self { head: item, tail: item, bytes: bytes_of(memory, item) });
    }

    fn prepend(&mut self, memory: Memory, other: Self) {
        if other.head != 0 {
            set_link(memory, other.tail, self.head);
            self.tail = if self.head == 0 { other.tail } else { self.tail };
            self.head = other.head;
            self.bytes += other.bytes;
        }
    }

    /// Frees up to `limit` items.
    fn free(&mut self, slabs: &mut Slabs, budget: &Budget, limit: usize) {
        let memory = budget.pool.memory;
        for _ in 0..limit {
            let item = self.head;
            if item == 0 {
                return;
            }
            self.bytes -= bytes_of(memory, item);
            if let Some(segment) = segment(item) {
                self.head = segment.link(memory);
                budget.give(segment.0, 1);
            } else {
                self.head = memory.word(item).load() & !RETIRED;
                slabs.free(budget, item);
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct Limbo {
    /// Retired in this epoch.
    current: List,
    /// Retired in the epoch before.
    previous: List,
    /// Out of every reader's reach.
    ready: List,
}

impl Limbo {
    pub fn bytes(&self) -> u64 {
        self.current.bytes + self.previous.bytes + self.ready.bytes
    }

    pub fn release(&mut self, slabs: &mut Slabs, budget: &Budget) {
        for list in [&mut self.current, &mut self.previous, &mut self.ready] {
            list.free(slabs, budget, usize::MAX);
        }
    }
}

impl Writer<'_> {
    pub fn retire_record(&mut self, record: u64) {
        self.state.limbo.current.push(self.heap.memory, record);
    }

    pub fn retire_segment(&mut self, segment: Segment) {
        self.state.limbo.current.push(self.heap.memory, segment.offset() | SEGMENT);
    }

    /// The share of reclamation that a commit of `writes` writes pays for.
    pub fn reclaim_some(&mut self, writes: usize) {
        if self.state.limbo.current.bytes >= BATCH_BYTES {
            self.advance();
        }
        self.free_ready(2 * writes + 2);
    }

    /// Frees up to `limit` things, advancing the epoch as needed. Says whether it freed any.
    pub fn reclaim(&mut self, limit: usize) -> bool {
        for _ in 0..2 {
            if self.state.limbo.ready.head == 0 && self.state.limbo.bytes() != 0 {
                self.advance();
            }
        }
        self.free_ready(limit)
    }

    fn advance(&mut self) {
        let heap = self.heap;
        if heap.advance_epoch() {
            let limbo = &mut self.state.limbo;
            let unreachable = core::mem::replace(&mut limbo.previous, take(&mut limbo.current));
            limbo.ready.prepend(heap.memory, unreachable);
            if heap.mirrored {
                heap.memory.word(header::REUSES).add(1);
            }
        }
    }

    fn free_ready(&mut self, limit: usize) -> bool {
        let State { limbo, slabs, .. } = &mut *self.state;
        let any = limbo.ready.head != 0;
        limbo.ready.free(slabs, &self.heap.budget, limit);
        any
    }
}
