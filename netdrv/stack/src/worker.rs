//! A worker's link: its NIC queue, if it has one, and its mailbox.

use alloc::{boxed::Box, sync::Arc};

use skelf_packet::frame::{self, Parsed};
use skelf_packet::{Batch, Counters, Frames, Link, RxQueue};

use crate::NicSender;
use crate::mailbox::Reader;

/// One worker's datagrams.
pub struct WorkerLink {
    core: usize,
    port: u16,
    queue: Option<Box<dyn RxQueue>>,
    mail: Reader,
    /// Mail and the queue take turns, so that neither starves the other.
    mail_was_last: bool,
    sender: NicSender,
}

impl WorkerLink {
    pub(crate) fn new(worker: usize, queue: Option<Box<dyn RxQueue>>, sender: NicSender) -> Self {
        let port = sender.switch.ports.data(worker);
        Self {
            core: 1 + worker,
            port,
            queue,
            mail: Reader::default(),
            mail_was_last: false,
            sender,
        }
    }

    /// What this worker has seen.
    pub fn counters(&self) -> &Arc<Counters> {
        &self.sender.counters
    }

    /// Asks the NIC for an interrupt, before a sleep. Returns false if a packet is waiting already.
    pub fn arm(&mut self) -> bool {
        let mailbox = &self.sender.switch.cores[self.core].datagrams;
        !self.mail.has_mail(mailbox) && self.queue.as_mut().is_none_or(|queue| queue.arm())
    }

    /// Goes back to polling.
    pub fn disarm(&mut self) {
        if let Some(queue) = &mut self.queue {
            queue.disarm();
        }
    }
}

impl Link for WorkerLink {
    type Sender = NicSender;

    fn receive<'a>(&'a mut self, batch: &mut Batch<'a>) -> &'a mut NicSender {
        let (switch, counters) = (&*self.sender.switch, &*self.sender.counters);
        let mailbox = &switch.cores[self.core].datagrams;
        self.mail_was_last = !self.mail_was_last && self.mail.has_mail(mailbox);
        let Some(queue) = self.queue.as_mut().filter(|_| !self.mail_was_last) else {
            self.mail.take(mailbox, batch);
            return &mut self.sender;
        };
        let mut frames = Frames::new();
        queue.receive(&mut frames);
        if frames.is_empty() {
            return &mut self.sender;
        }
        counters.received.add(frames.len());
        let ip = switch.local().ip;
        for &frame in &frames {
            match frame::parse(frame, ip) {
                Parsed::Udp(datagram) if datagram.peer.local_port() == self.port => {
                    batch.push(datagram)
                }
                Parsed::Malformed => counters.malformed.add(1),
                Parsed::Ignored => {}
                parsed => match switch.post(parsed, frame.bytes) {
                    Some(core) if core == self.core => {}
                    Some(core) => {
                        counters.steered.add(1);
                        (switch.wake)(core);
                    }
                    None => counters.dropped.add(1),
                },
            }
        }
        &mut self.sender
    }

    fn sender(&mut self) -> &mut NicSender {
        &mut self.sender
    }
}
