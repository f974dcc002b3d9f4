//! A receive queue, with advanced descriptors.

use core::sync::atomic::{Ordering, fence};

use skelf_packet::{BATCH, Frame, Frames, RxQueue};
use skelf_pci::Mmio;

use crate::registers::{EICR, EIMC, EIMS};
use crate::{BUFFER_LEN, RING_LEN, Ring};

// A finished descriptor's second half: status and errors in 32 bits, then the length in 16.
const DONE: u64 = 1 << 0;
const END_OF_PACKET: u64 = 1 << 1;
const L4_CHECKED: u64 = 1 << 5;
const L4_ERROR: u64 = 1 << 29;
const FRAME_ERROR: u64 = 1 << 31;
/// Buffers go back this many at a time, since each tail write crosses the bus.
const REFILL: usize = 32;

pub(crate) struct Rx {
    ring: Ring,
    device: Mmio,
    vector_bit: u32,
    next: usize,
    /// How many slots before `next` have been read and not given back.
    spent: usize,
}

impl Rx {
    pub fn new(ring: Ring, device: Mmio, queue: usize) -> Self {
        let mut rx = Self { ring, device, vector_bit: 1 << queue, next: 0, spent: RING_LEN };
        rx.refill();
        rx
    }

    fn refill(&mut self) {
        for back in 1..=core::mem::take(&mut self.spent) {
            self.ring.describe((self.next + RING_LEN - back) % RING_LEN, 0);
        }
        // One slot stays back, or a full ring would look like an empty one.
        self.ring.set_tail((self.next + RING_LEN - 1) % RING_LEN);
    }
}

impl RxQueue for Rx {
    fn receive<'a>(&'a mut self, frames: &mut Frames<'a>) {
        if self.spent >= REFILL {
            self.refill();
        }
        while frames.len() < BATCH {
            let report = self.ring.report(self.next);
            if report & DONE == 0 {
                break;
            }
            fence(Ordering::Acquire);
            let len = usize::from((report >> 32) as u16);
            let whole =
                report & (END_OF_PACKET | FRAME_ERROR) == END_OF_PACKET && len <= BUFFER_LEN;
            let bytes =
                self.ring.buffers.bytes(self.next * BUFFER_LEN, if whole { len } else { 0 });
            frames.push(Frame { bytes, verified: report & (L4_CHECKED | L4_ERROR) == L4_CHECKED });
            self.next = (self.next + 1) % RING_LEN;
            self.spent += 1;
        }
    }

    fn arm(&mut self) -> bool {
        // A frame that comes after the cause is cleared interrupts. One before it is seen below,
        // because the read makes the writes land first.
        self.device.write(EICR, self.vector_bit);
        self.device.write(EIMS, self.vector_bit);
        self.device.read::<u32>(EIMS);
        self.ring.report(self.next) & DONE == 0
    }

    fn disarm(&mut self) {
        self.device.write(EIMC, self.vector_bit);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::registers::{REGISTERS_LEN, TAIL};

    fn rx() -> Rx {
        Rx::new(Ring::on_heap(), skelf_pci::Dma::on_heap(REGISTERS_LEN).into_mmio(), 0)
    }

    fn arrive(rx: &mut Rx, slot: usize, status: u64, len: u64) {
        rx.ring.descriptors.write(slot * crate::DESCRIPTOR_LEN + 8, DONE | status | len << 32);
    }

    #[test]
    fn a_ring_that_filled_up_is_drained_and_given_back() {
        let (mut rx, mut head) = (rx(), 0);
        for _ in 0..3 {
            let mut waiting = 0;
            while head != rx.ring.registers.read::<u32>(TAIL) as usize {
                arrive(&mut rx, head, END_OF_PACKET, 60);
                (head, waiting) = ((head + 1) % RING_LEN, waiting + 1);
            }
            assert!(waiting >= RING_LEN - REFILL);
            while !rx.arm() {
                let mut frames = Frames::new();
                rx.receive(&mut frames);
                waiting -= frames.len();
            }
            assert_eq!(waiting, 0);
            rx.receive(&mut Frames::new());
        }
    }

    #[test]
    fn a_damaged_or_impossible_frame_comes_out_empty() {
        let mut rx = rx();
        arrive(&mut rx, 0, END_OF_PACKET, 9000);
        arrive(&mut rx, 1, END_OF_PACKET | FRAME_ERROR, 60);
        arrive(&mut rx, 2, END_OF_PACKET | L4_CHECKED | L4_ERROR, 60);
        arrive(&mut rx, 3, END_OF_PACKET | L4_CHECKED, 60);
        let mut frames = Frames::new();
        rx.receive(&mut frames);
        let seen = frames.iter().map(|frame| (frame.bytes.len(), frame.verified));
        assert!(seen.eq([(0, false), (0, false), (60, false), (60, true)]));
    }
}
