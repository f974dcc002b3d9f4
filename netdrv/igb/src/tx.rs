//! A transmit queue, with advanced descriptors.

use skelf_packet::frame::{ETHERNET_LEN, IPV4_LEN};
use skelf_packet::{MAX_FRAME, TxQueue};

use crate::{BUFFER_LEN, RING_LEN, Ring};

// A descriptor's second half.
const CONTEXT: u64 = 0b10 << 20 | 1 << 29;
const CONTEXT_IPV4_UDP: u64 = 1 << 10;
const DATA: u64 = 0b11 << 20 | 1 << 29;
const END_OF_PACKET: u64 = 1 << 24;
const INSERT_CRC: u64 = 1 << 25;
const REPORT_STATUS: u64 = 1 << 27;
const DONE: u64 = 1 << 32;
const INSERT_L4_CHECKSUM: u64 = 1 << 41;
const PAYLOAD_LEN_SHIFT: u32 = 46;

pub(crate) struct Tx {
    ring: Ring,
    /// The device holds the slots from `oldest` up to `published`. Those up to `next` are queued.
    oldest: usize,
    published: usize,
    next: usize,
}

impl Tx {
    pub fn new(mut ring: Ring) -> Self {
        // Every offloaded frame has the same headers, so one context descriptor serves for good. It
        // reports nothing, but its slot is not reused before the next one is done.
        ring.descriptors.write(0, (ETHERNET_LEN << 9 | IPV4_LEN) as u64);
        ring.descriptors.write(8, CONTEXT | CONTEXT_IPV4_UDP);
        Self { ring, oldest: 1, published: 1, next: 1 }
    }

    fn is_full(&self) -> bool {
        (self.next + 1) % RING_LEN == self.oldest
    }
}

impl TxQueue for Tx {
    fn buffer(&mut self) -> Option<&mut [u8]> {
        if self.is_full() {
            self.flush();
            while self.oldest != self.next && self.ring.report(self.oldest) & DONE != 0 {
                self.oldest = (self.oldest + 1) % RING_LEN;
            }
        }
        (!self.is_full()).then(|| self.ring.buffers.bytes_mut(self.next * BUFFER_LEN, MAX_FRAME))
    }

    fn commit(&mut self, len: usize, offload: bool) {
        let command = DATA
            | END_OF_PACKET
            | INSERT_CRC
            | REPORT_STATUS
            | if offload { INSERT_L4_CHECKSUM } else { 0 };
        self.ring.describe(self.next, command | len as u64 | (len as u64) << PAYLOAD_LEN_SHIFT);
        self.next = (self.next + 1) % RING_LEN;
    }

    fn flush(&mut self) {
        if core::mem::replace(&mut self.published, self.next) != self.next {
            self.ring.set_tail(self.next);
        }
    }

    fn offloads_checksum(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::registers::TAIL;

    fn fill(tx: &mut Tx) -> usize {
        core::iter::from_fn(|| tx.buffer().is_some().then(|| tx.commit(60, true))).count()
    }

    #[test]
    fn a_full_ring_refuses_frames_until_the_device_has_sent_some() {
        let mut tx = Tx::new(Ring::on_heap());
        assert_eq!(fill(&mut tx), RING_LEN - 1);
        assert_eq!(tx.ring.registers.read::<u32>(TAIL), 0, "a full ring is handed over unasked");
        assert_eq!(fill(&mut tx), 0);
        (1..=5).for_each(|slot| tx.ring.descriptors.write(slot * crate::DESCRIPTOR_LEN + 8, DONE));
        assert_eq!(fill(&mut tx), 5);
    }
}
