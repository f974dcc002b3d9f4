//! Cuts received messages, which GRO may have joined, back into datagrams.

use std::io;
use std::os::fd::BorrowedFd;

use skelf_packet::{Batch, Counters, Datagram, MAX_PAYLOAD, Peer};

use crate::sys::{Inbox, MESSAGES, Message};

pub(crate) struct Receiver {
    inbox: Inbox,
    messages: Vec<Message>,
    /// The first message that has datagrams left.
    next: usize,
    port: u16,
}

impl Receiver {
    pub fn new(port: u16) -> Self {
        Self { inbox: Inbox::new(), messages: Vec::with_capacity(MESSAGES), next: 0, port }
    }

    /// Whether the last system call brought more than has been handed out.
    pub fn has_more(&self) -> bool {
        self.next < self.messages.len()
    }

    /// Asks the kernel for more, once everything has been handed out.
    pub fn refill(&mut self, fd: BorrowedFd<'_>) -> io::Result<()> {
        if self.has_more() {
            return Ok(());
        }
        self.next = 0;
        self.messages.clear();
        self.inbox.receive(fd, &mut self.messages)
    }

    pub fn take<'a>(&'a mut self, batch: &mut Batch<'a>, counters: &Counters) {
        while !batch.is_full()
            && let Some(message) = self.messages.get_mut(self.next)
        {
            let len = message.segment.max(1).min(message.len);
            let payload = &self.inbox.bytes()[message.start..][..len];
            message.start += len;
            message.len -= len;
            self.next += usize::from(message.len == 0);
            counters.received.add(1);
            if len > MAX_PAYLOAD {
                counters.malformed.add(1);
                continue;
            }
            let route = u64::from(message.local.to_bits()) << 16 | u64::from(self.port);
            batch.push(Datagram { peer: Peer { addr: message.remote, route }, payload });
        }
    }
}
