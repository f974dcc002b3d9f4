//! Packs datagrams back to back, so that a run to one peer leaves as one GSO message.

use std::io;
use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use skelf_packet::{Counters, MAX_PAYLOAD, Peer, Sender};

use crate::sys::{self, MESSAGES, Message};

const BUFFER_LEN: usize = 128 << 10;
/// The kernel's bounds on one GSO message.
const MAX_SEGMENTS: usize = 64;
const MAX_MESSAGE: usize = 65_507;

/// The sending half of a [`Socket`](crate::Socket).
///
/// Consecutive datagrams of one length to one peer, and a shorter one after them, cost the kernel
/// about as much as a single datagram.
pub struct SocketSender {
    /// Sockets on consecutive ports. An answer leaves from the port that was asked.
    group: Arc<[UdpSocket]>,
    first_port: u16,
    own: usize,
    /// The socket that the queued messages will leave from.
    current: usize,
    bytes: Box<[u8]>,
    used: usize,
    messages: Vec<Message>,
    gso: bool,
    pub(crate) counters: Arc<Counters>,
    pub(crate) error: Option<io::Error>,
}

impl SocketSender {
    pub(crate) fn new(group: Arc<[UdpSocket]>, first_port: u16, own: usize) -> Self {
        let gso = sys::set_option(group[own].as_fd(), libc::SOL_UDP, libc::UDP_SEGMENT, 0).is_ok();
        Self {
            group,
            first_port,
            own,
            current: own,
            bytes: vec![0; BUFFER_LEN].into(),
            used: 0,
            messages: Vec::with_capacity(MESSAGES),
            gso,
            counters: Arc::default(),
            error: None,
        }
    }

    pub(crate) fn another(&self) -> Self {
        Self::new(self.group.clone(), self.first_port, self.own)
    }

    pub(crate) fn socket(&self) -> &UdpSocket {
        &self.group[self.own]
    }

    fn queue(&mut self, peer: Peer, len: usize) {
        let local = Ipv4Addr::from_bits((peer.route >> 16) as u32);
        match self.messages.last_mut() {
            Some(last)
                if self.gso
                    && (last.remote, last.local) == (peer.addr, local)
                    && len <= last.segment
                    && last.len.is_multiple_of(last.segment)
                    && last.len + len <= MAX_MESSAGE.min(MAX_SEGMENTS * last.segment) =>
            {
                last.len += len;
            }
            _ => self.messages.push(Message {
                remote: peer.addr,
                local,
                start: self.used,
                len,
                segment: len,
            }),
        }
        self.used += len;
    }

    /// Sends a message one datagram at a time, and returns how many left.
    fn send_apart(&self, fd: BorrowedFd<'_>, message: Message) -> usize {
        let end = message.start + message.len;
        let starts = (message.start..end).step_by(message.segment);
        let pieces =
            starts.map(|start| Message { start, len: message.segment.min(end - start), ..message });
        pieces.filter(|&piece| sys::send(fd, &self.bytes, &[piece]).is_ok()).count()
    }
}

fn datagrams(messages: &[Message]) -> usize {
    messages.iter().map(|message| message.len.div_ceil(message.segment)).sum()
}

impl Sender for SocketSender {
    #[inline]
    fn send(&mut self, peer: Peer, fill: impl FnOnce(&mut [u8]) -> usize) -> bool {
        let asked = usize::from(peer.local_port().wrapping_sub(self.first_port));
        let socket = if asked < self.group.len() { asked } else { self.own };
        if socket != self.current
            || self.messages.len() == MESSAGES
            || self.used + MAX_PAYLOAD > BUFFER_LEN
        {
            self.flush();
            self.current = socket;
        }
        let len = fill(&mut self.bytes[self.used..][..MAX_PAYLOAD]);
        if len > 0 {
            self.queue(peer, len);
        }
        true
    }

    fn flush(&mut self) {
        if self.messages.is_empty() {
            return;
        }
        let fd = self.group[self.current].as_fd();
        let (mut rest, mut sent) = (&self.messages[..], 0);
        while let Some(&first) = rest.first() {
            let mut done = 1;
            match sys::send(fd, &self.bytes, rest) {
                Ok(count) => {
                    done = count;
                    sent += datagrams(&rest[..count]);
                }
                // GSO fails on a path with a small MTU or no checksum offload. Other paths keep it.
                Err(error)
                    if first.len > first.segment
                        && matches!(
                            error.raw_os_error(),
                            Some(libc::EIO | libc::EINVAL | libc::EMSGSIZE)
                        ) =>
                {
                    sent += self.send_apart(fd, first);
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => self.error = Some(error),
            }
            rest = &rest[done..];
        }
        self.counters.sent.add(sent);
        self.counters.dropped.add(datagrams(&self.messages) - sent);
        self.messages.clear();
        self.used = 0;
    }
}
