//! Software steering: copies of packets on their way to another core.
//!
//! Senders append under a short lock. The reader takes everything at once, by swapping in the
//! buffers that it has finished with, so nothing is allocated once they have grown.

use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, Ordering};

use skelf_packet::{Batch, Datagram, Peer};
use spin::Mutex;

/// Each packet counts as this many bytes more, which bounds the number of tiny ones.
const OVERHEAD: usize = 64;

#[derive(Default)]
struct Packets {
    /// Each packet's peer, and where its bytes end.
    ends: Vec<(Peer, usize)>,
    bytes: Vec<u8>,
}

#[repr(align(64))]
pub(crate) struct Mailbox {
    has_mail: AtomicBool,
    packets: Mutex<Packets>,
    capacity_bytes: usize,
}

impl Mailbox {
    pub fn new(capacity_bytes: usize) -> Self {
        Self { has_mail: AtomicBool::new(false), packets: Mutex::default(), capacity_bytes }
    }

    /// Returns false if the mailbox is full.
    pub fn post(&self, datagram: Datagram<'_>) -> bool {
        let mut packets = self.packets.lock();
        let end = packets.bytes.len() + datagram.payload.len();
        if end + packets.ends.len() * OVERHEAD > self.capacity_bytes {
            return false;
        }
        packets.bytes.extend_from_slice(datagram.payload);
        packets.ends.push((datagram.peer, end));
        self.has_mail.store(true, Ordering::Release);
        true
    }
}

/// The mail that a core has taken out, and not yet read.
#[derive(Default)]
pub(crate) struct Reader {
    packets: Packets,
    next: usize,
}

impl Reader {
    #[inline]
    pub fn has_mail(&self, mailbox: &Mailbox) -> bool {
        self.next < self.packets.ends.len() || mailbox.has_mail.load(Ordering::Acquire)
    }

    /// Fills `batch`, in the order of posting.
    pub fn take<'a>(&'a mut self, mailbox: &Mailbox, batch: &mut Batch<'a>) {
        if self.next == self.packets.ends.len() && mailbox.has_mail.load(Ordering::Acquire) {
            self.next = 0;
            self.packets.ends.clear();
            self.packets.bytes.clear();
            let mut posted = mailbox.packets.lock();
            core::mem::swap(&mut *posted, &mut self.packets);
            mailbox.has_mail.store(false, Ordering::Relaxed);
        }
        let Packets { ends, bytes } = &self.packets;
        let mut start = self.next.checked_sub(1).map_or(0, |last| ends[last].1);
        for &(peer, end) in ends[self.next..].iter().take(batch.remaining_capacity()) {
            batch.push(Datagram { peer, payload: &bytes[start..end] });
            start = end;
            self.next += 1;
        }
    }
}
