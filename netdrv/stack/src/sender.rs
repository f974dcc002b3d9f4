//! A core's way to a transmit queue.

use alloc::{boxed::Box, sync::Arc};

use skelf_packet::{Counters, Peer, Sender, TxQueue, frame};
use spin::Mutex;

use crate::switch::Switch;

/// How often to look again at a full ring. A gigabit link frees a buffer every 12 µs, and a burst
/// such as a large value is far cheaper to wait out than to retransmit.
const FULL_RING_TRIES: u32 = 20_000;

/// A transmit queue. While its worker alone sends on it, the lock never leaves that core's cache.
#[repr(align(64))]
pub(crate) struct SharedQueue(Mutex<Box<dyn TxQueue>>);

pub(crate) fn share(queue: Box<dyn TxQueue>) -> Arc<SharedQueue> {
    Arc::new(SharedQueue(Mutex::new(queue)))
}

/// Writes datagrams straight into a NIC's transmit buffers.
#[derive(Clone)]
pub struct NicSender {
    pub(crate) switch: Arc<Switch>,
    pub(crate) counters: Arc<Counters>,
    queue: Arc<SharedQueue>,
    unflushed: bool,
    /// The last wait was in vain, so the link is probably down: do not wait again until it moves.
    stalled: bool,
}

impl NicSender {
    pub(crate) fn new(switch: Arc<Switch>, queue: Arc<SharedQueue>) -> Self {
        Self { switch, counters: Arc::default(), queue, unflushed: false, stalled: false }
    }

    #[inline]
    fn with_room(&mut self, write: impl FnOnce(&mut dyn TxQueue) -> bool) -> bool {
        let mut queue = self.queue.0.lock();
        let mut tries = if self.stalled { 0 } else { FULL_RING_TRIES };
        while queue.buffer().is_none() {
            if tries == 0 {
                self.stalled = true;
                self.counters.dropped.add(1);
                return false;
            }
            tries -= 1;
            core::hint::spin_loop();
        }
        (self.stalled, self.unflushed) = (false, true);
        self.counters.sent.add(write(&mut **queue).into());
        true
    }

    /// Queues a whole frame of `len` bytes. If there is no room, `fill` is not called.
    pub(crate) fn send_frame(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) {
        self.with_room(|queue| {
            let Some(buffer) = queue.buffer() else { return false };
            buffer[..len].fill(0);
            fill(&mut buffer[..len]);
            let len = frame::pad(buffer, len);
            queue.commit(len, false);
            true
        });
    }
}

impl Sender for NicSender {
    #[inline]
    fn send(&mut self, peer: Peer, fill: impl FnOnce(&mut [u8]) -> usize) -> bool {
        let local = self.switch.local();
        self.with_room(|queue| frame::send_udp(queue, local, peer, fill).is_some_and(|len| len > 0))
    }

    #[inline]
    fn flush(&mut self) {
        if self.unflushed {
            let mut queue = self.queue.0.lock();
            queue.flush();
            self.unflushed = queue.has_backlog();
        }
    }
}
