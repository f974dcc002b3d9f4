//! The split virtqueue.
//!
//! ```text
//! descriptors   size x (address 8, length 4, flags 2, next 2)     the driver writes
//! available     flags 2, index 2, size x head 2                   the driver writes
//! used          flags 2, index 2, size x (head 4, length 4)       the device writes
//! ```
//!
//! Nothing that the device can write is believed. Which descriptors it holds is kept here, and an
//! entry in the used ring that names any other is skipped.

use alloc::{boxed::Box, vec};
use core::sync::atomic::{Ordering, fence};

use skelf_pci::{Dma, Mmio};

const DESCRIPTOR_LEN: usize = 16;
const NEXT: u16 = 1;
const WRITE: u16 = 2;
/// In the flags of either ring: its writer wants no notification.
const QUIET: u16 = 1;

/// One piece of a request.
#[derive(Clone, Copy, Debug)]
pub struct Buffer {
    /// Where the device finds it.
    pub physical: u64,
    /// Its length.
    pub len: u32,
    /// Whether the device fills it. Such pieces come last.
    pub device_writes: bool,
}

/// A request that the device has finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Used {
    /// Its first descriptor, which the device did hold.
    pub head: u16,
    /// How many bytes the device claims to have written. Unchecked.
    pub len: u32,
}

/// One queue. The caller decides which descriptors each request uses.
pub struct Virtqueue {
    memory: Dma,
    size: u16,
    doorbell: Mmio,
    index: u16,
    /// Free-running counts of requests pushed, shown to the device, and taken back.
    pushed: u16,
    published: u16,
    popped: u16,
    held: Box<[bool]>,
}

const fn available(size: u16) -> usize {
    size as usize * DESCRIPTOR_LEN
}

const fn used(size: u16) -> usize {
    (available(size) + 6 + 2 * size as usize).next_multiple_of(64)
}

impl Virtqueue {
    pub(crate) fn memory_len(size: u16) -> usize {
        used(size) + 6 + 8 * usize::from(size)
    }

    pub(crate) fn new(memory: Dma, size: u16, doorbell: Mmio, index: u16) -> Self {
        let held = vec![false; size.into()].into();
        let mut queue =
            Self { memory, size, doorbell, index, pushed: 0, published: 0, popped: 0, held };
        queue.disarm();
        queue
    }

    pub(crate) fn addresses(&self) -> [u64; 3] {
        [0, available(self.size), used(self.size)].map(|offset| self.memory.physical(offset))
    }

    /// How many descriptors there are.
    pub fn size(&self) -> u16 {
        self.size
    }

    /// Queues a request in descriptors `head..head + buffers.len()`, none of which is in use.
    #[inline]
    pub fn push(&mut self, head: u16, buffers: &[Buffer]) {
        let end = usize::from(head) + buffers.len();
        assert!(
            end <= self.held.len() && !self.held[usize::from(head)],
            "descriptors must be free"
        );
        for (index, buffer) in (usize::from(head)..).zip(buffers) {
            let flags = if index + 1 < end { NEXT } else { 0 }
                | if buffer.device_writes { WRITE } else { 0 };
            let rest = u64::from(buffer.len) | u64::from(flags) << 32 | (index as u64 + 1) << 48;
            self.memory.write(index * DESCRIPTOR_LEN, buffer.physical);
            self.memory.write(index * DESCRIPTOR_LEN + 8, rest);
        }
        self.held[usize::from(head)] = true;
        self.memory.write(available(self.size) + 4 + 2 * self.slot(self.pushed), head);
        self.pushed = self.pushed.wrapping_add(1);
    }

    /// Shows the device what was pushed, and rings its doorbell unless it is polling.
    #[inline]
    pub fn notify(&mut self) {
        if self.published == self.pushed {
            return;
        }
        self.published = self.pushed;
        fence(Ordering::Release);
        self.memory.write(available(self.size) + 2, self.pushed);
        // The device stops polling and then looks at the index once more, so one side sees the other.
        fence(Ordering::SeqCst);
        if self.memory.read::<u16>(used(self.size)) & QUIET == 0 {
            self.doorbell.write(0, self.index);
        }
    }

    /// Takes back one finished request.
    #[inline]
    pub fn pop(&mut self) -> Option<Used> {
        for _ in 0..self.finished().min(self.size) {
            fence(Ordering::Acquire);
            let entry = used(self.size) + 4 + 8 * self.slot(self.popped);
            let (head, len) = (self.memory.read::<u32>(entry), self.memory.read(entry + 4));
            self.popped = self.popped.wrapping_add(1);
            if self.held.get_mut(head as usize).is_some_and(core::mem::take) {
                return Some(Used { head: head as u16, len });
            }
        }
        None
    }

    /// Asks for an interrupt when a request finishes. Returns false if one has already.
    pub fn arm(&mut self) -> bool {
        self.memory.write(available(self.size), 0u16);
        fence(Ordering::SeqCst);
        self.finished() == 0
    }

    /// Stops interrupts.
    pub fn disarm(&mut self) {
        self.memory.write(available(self.size), QUIET);
    }

    #[inline]
    fn finished(&self) -> u16 {
        self.memory.read::<u16>(used(self.size) + 2).wrapping_sub(self.popped)
    }

    #[inline]
    fn slot(&self, count: u16) -> usize {
        usize::from(count & (self.size - 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: u16 = 4;
    const BUFFER: Buffer = Buffer { physical: 0x1000, len: 64, device_writes: true };

    fn queue() -> Virtqueue {
        Virtqueue::new(
            Dma::on_heap(Virtqueue::memory_len(SIZE)),
            SIZE,
            Dma::on_heap(2).into_mmio(),
            7,
        )
    }

    /// Plays the device.
    fn finish(queue: &mut Virtqueue, head: u32) {
        let index: u16 = queue.memory.read(used(SIZE) + 2);
        queue.memory.write(used(SIZE) + 4 + 8 * usize::from(index % SIZE), head);
        queue.memory.write(used(SIZE) + 2, index.wrapping_add(1));
    }

    #[test]
    fn requests_come_back_after_the_indexes_wrap() {
        let mut queue = queue();
        for round in 0..70_000 {
            let head = round % u32::from(SIZE);
            queue.push(head as u16, &[BUFFER]);
            queue.notify();
            assert!(queue.arm());
            finish(&mut queue, head);
            assert!(!queue.arm(), "a finished request forbids sleep");
            assert_eq!(queue.pop().map(|used| u32::from(used.head)), Some(head));
        }
        assert_eq!(queue.doorbell.read::<u16>(0), 7);
    }

    #[test]
    fn a_descriptor_that_the_device_does_not_hold_is_skipped() {
        let mut queue = queue();
        queue.push(1, &[BUFFER]);
        for head in [0, u32::MAX, 1, 1] {
            finish(&mut queue, head);
        }
        assert_eq!(queue.pop().map(|used| used.head), Some(1));
        assert_eq!(queue.pop(), None);
        queue.memory.write(used(SIZE) + 2, 40_000u16);
        assert_eq!(queue.pop(), None);
    }
}
