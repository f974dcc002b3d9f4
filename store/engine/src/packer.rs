//! Gathers consecutive frames for one peer into datagrams.

use alloc::boxed::Box;

use skelf_wire::{
    BURST_PARTS, Codec, HEADER_BYTES, Header, Kind, MAX_BODY_BYTES, MAX_DATAGRAM_BYTES, Part, Rest,
    Status,
};

use crate::{Outbox, Peer};

pub(crate) struct Packer {
    bytes: Box<[u8; MAX_DATAGRAM_BYTES]>,
    length: usize,
    peer: Option<Peer>,
    /// Whether the datagram answers someone who has proved no key, and so may not grow.
    exact: bool,
    /// Datagrams that the outbox had no room for.
    pub dropped: u64,
}

impl Packer {
    pub fn new() -> Self {
        let bytes = Box::new([0; MAX_DATAGRAM_BYTES]);
        Self { bytes, length: 0, peer: None, exact: false, dropped: 0 }
    }

    /// Adds a frame whose body is at most [`MAX_BODY_BYTES`] long.
    #[inline]
    pub fn frame<'a>(
        &mut self,
        out: &mut dyn Outbox,
        peer: Peer,
        header: Header,
        body: &impl Codec<'a>,
    ) {
        let length = HEADER_BYTES + body.encoded_len();
        if self.peer != Some(peer) {
            self.flush(out);
        } else if self.length + length > MAX_DATAGRAM_BYTES {
            // Datagrams of one length leave a socket as a single GSO message.
            if !self.exact && self.length > MAX_DATAGRAM_BYTES * 3 / 4 {
                self.bytes[self.length..].fill(0);
                self.length = MAX_DATAGRAM_BYTES;
            }
            self.flush(out);
        }
        self.peer = Some(peer);
        header.write(body, &mut self.bytes[self.length..self.length + length]);
        self.length += length;
    }

    /// Adds a frame for someone who has proved no key.
    pub fn stranger<'a>(
        &mut self,
        out: &mut dyn Outbox,
        peer: Peer,
        header: Header,
        body: &impl Codec<'a>,
    ) {
        self.exact = true;
        self.frame(out, peer, header, body);
        self.exact = true;
    }

    /// Answers `request` with `body`, or with its first burst of parts.
    #[inline]
    pub fn reply(
        &mut self,
        out: &mut dyn Outbox,
        peer: Peer,
        request: &Header,
        status: Status,
        body: &[u8],
    ) {
        if body.len() <= MAX_BODY_BYTES {
            self.frame(out, peer, request.answer(Kind::Reply, status), &Rest(body));
        } else {
            self.parts(out, peer, request, status, body, 0..BURST_PARTS);
        }
    }

    /// Sends those of the `wanted` parts that `body` has.
    pub fn parts(
        &mut self,
        out: &mut dyn Outbox,
        peer: Peer,
        request: &Header,
        status: Status,
        body: &[u8],
        wanted: impl Iterator<Item = usize>,
    ) {
        for part in wanted.map_while(|index| Part::of(Kind::Reply, body, index)) {
            self.frame(out, peer, request.answer(Kind::ReplyPart, status), &part);
        }
    }

    /// Sends the datagram being filled.
    #[inline]
    pub fn flush(&mut self, out: &mut dyn Outbox) {
        if let Some(peer) = self.peer.take() {
            self.dropped += u64::from(!out.send(peer, &self.bytes[..self.length]));
            (self.length, self.exact) = (0, false);
        }
    }
}
