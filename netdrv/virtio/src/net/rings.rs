//! virtio-net's data queues. Descriptor `i` always names buffer `i`.
//!
//! ```text
//! buffer   | 2 unused | virtio header, 12 | frame, up to 1,514 |     so UDP payloads are 8-aligned
//! ```

use alloc::vec::Vec;

use skelf_packet::frame::{ETHERNET_LEN, IPV4_LEN};
use skelf_packet::{BATCH, Frame, Frames, MAX_FRAME, RxQueue, TxQueue};
use skelf_pci::{Dma, Error, Platform};

use crate::{Buffer, Virtqueue};

const STRIDE: usize = 1600;
const HEADER_LEN: usize = 12;
const NEEDS_CSUM: u8 = 1;
const DATA_VALID: u8 = 2;
const UDP_CHECKSUM_OFFSET: u8 = 6;

fn header(buffer: u16) -> usize {
    usize::from(buffer) * STRIDE + 2
}

fn buffers(queue: &Virtqueue, platform: &dyn Platform) -> Result<Dma, Error> {
    platform.dma(usize::from(queue.size()) * STRIDE).ok_or(Error::NoMemory)
}

pub(super) struct Rx {
    queue: Virtqueue,
    buffers: Dma,
    /// The buffers of the batch that the caller is reading.
    lent: Vec<u16>,
}

impl Rx {
    pub fn new(queue: Virtqueue, platform: &dyn Platform) -> Result<Self, Error> {
        let mut rx =
            Self { buffers: buffers(&queue, platform)?, lent: (0..queue.size()).collect(), queue };
        rx.refill();
        Ok(rx)
    }

    fn refill(&mut self) {
        for head in self.lent.drain(..) {
            let len = (HEADER_LEN + MAX_FRAME) as u32;
            self.queue.push(
                head,
                &[Buffer {
                    physical: self.buffers.physical(header(head)),
                    len,
                    device_writes: true,
                }],
            );
        }
        self.queue.notify();
    }
}

impl RxQueue for Rx {
    fn receive<'a>(&'a mut self, frames: &mut Frames<'a>) {
        self.refill();
        while frames.len() < BATCH
            && let Some(used) = self.queue.pop()
        {
            self.lent.push(used.head);
            let len = (used.len as usize)
                .checked_sub(HEADER_LEN)
                .filter(|&len| len <= MAX_FRAME)
                .unwrap_or(0);
            // A frame that still needs its checksum comes from the host itself, and crossed no wire.
            let verified =
                self.buffers.read::<u8>(header(used.head)) & (NEEDS_CSUM | DATA_VALID) != 0;
            frames.push(Frame {
                bytes: self.buffers.bytes(header(used.head) + HEADER_LEN, len),
                verified,
            });
        }
    }

    fn arm(&mut self) -> bool {
        self.refill();
        self.queue.arm()
    }

    fn disarm(&mut self) {
        self.queue.disarm();
    }
}

pub(super) struct Tx {
    queue: Virtqueue,
    buffers: Dma,
    /// A stack, so that the buffer used next is the one most likely to be cached.
    free: Vec<u16>,
    offloads: bool,
}

impl Tx {
    pub fn new(queue: Virtqueue, platform: &dyn Platform, offloads: bool) -> Result<Self, Error> {
        Ok(Self {
            buffers: buffers(&queue, platform)?,
            free: (0..queue.size()).collect(),
            queue,
            offloads,
        })
    }

    fn reclaim(&mut self) {
        self.free.extend(core::iter::from_fn(|| self.queue.pop()).map(|used| used.head));
    }
}

impl TxQueue for Tx {
    fn buffer(&mut self) -> Option<&mut [u8]> {
        if self.free.is_empty() {
            self.flush();
        }
        let head = *self.free.last()?;
        Some(self.buffers.bytes_mut(header(head) + HEADER_LEN, MAX_FRAME))
    }

    fn commit(&mut self, len: usize, offload: bool) {
        let head = self.free.pop().expect("a commit follows a buffer");
        let mut fields = [0; HEADER_LEN];
        if offload {
            (fields[0], fields[6], fields[8]) =
                (NEEDS_CSUM, (ETHERNET_LEN + IPV4_LEN) as u8, UDP_CHECKSUM_OFFSET);
        }
        self.buffers.bytes_mut(header(head), HEADER_LEN).copy_from_slice(&fields);
        let (physical, len) = (self.buffers.physical(header(head)), (HEADER_LEN + len) as u32);
        self.queue.push(head, &[Buffer { physical, len, device_writes: false }]);
    }

    fn flush(&mut self) {
        self.queue.notify();
        self.reclaim();
    }

    fn offloads_checksum(&self) -> bool {
        self.offloads
    }
}
