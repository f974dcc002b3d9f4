//! Packing frames into datagrams.

use std::net::SocketAddrV4;

use skelf_packet::{Peer, Sender};
use skelf_wire::{
    Codec, HEADER_BYTES, Header, Kind, MAX_DATAGRAM_BYTES, Missing, Part, Rest, flags,
};

use super::Exchange;
use super::connection::Connection;
use super::operation::{Operation, Stage, Transfer};

/// No new round of parts starts while this many are in flight, so that a NIC's ring holds them.
const MAX_PARTS_IN_FLIGHT: usize = 96;
/// A datagram this close to full is padded when another follows: equal lengths leave in one GSO send.
const MAX_PADDING_BYTES: usize = 256;

impl Exchange {
    pub fn poll_transmit(&mut self, now_ns: u64, sender: &mut impl Sender) {
        for turn in 0..self.attention.len() {
            self.serve(now_ns, self.attention[turn]);
        }
        self.attention.clear();
        for worker in 0..self.ready.len() {
            if !self.ready[worker].is_empty() {
                self.send_ready(now_ns, worker, sender);
            }
        }
        while self.parts_in_flight < MAX_PARTS_IN_FLIGHT
            && let Some(index) = self.bulk.pop_front()
        {
            self.send_round(now_ns, index, sender);
        }
        for frames in self.control.chunk_by(|a, b| a.0 == b.0).flat_map(|run| run.chunks(16)) {
            let datagram: Vec<u8> = frames.iter().flat_map(|(_, frame)| frame).copied().collect();
            sender.send_bytes(self.peer(frames[0].0), &datagram);
        }
        self.control.clear();
    }

    fn serve(&mut self, now_ns: u64, index: u32) {
        if self.connections[index as usize].deferring {
            self.resume_deferred(index);
        }
        self.advance(now_ns, index);
        let connection = &mut self.connections[index as usize];
        connection.attended = false;
        // The server keeps long replies until every id before them is settled. A call that holds
        // one of those ids may be waiting for the room that they take.
        if connection.settle_through != 0 {
            connection.release_oldest_held();
        }
        if connection.settle_through != 0 && connection.settle_through < connection.base {
            connection.settle_through = 0;
            let (home, header) =
                (connection.home, connection.header(Kind::Settle, connection.base));
            self.send_control(home, header, &Rest(&[]));
        }
    }

    fn peer(&self, worker: u16) -> Peer {
        let port = self.server.port().wrapping_add(1).wrapping_add(worker);
        SocketAddrV4::new(*self.server.ip(), port).into()
    }

    fn send_ready(&mut self, now_ns: u64, worker: usize, sender: &mut impl Sender) {
        let peer = self.peer(worker as u16);
        let mut queue = std::mem::take(&mut self.ready[worker]);
        let mut rest = &queue[..];
        while !rest.is_empty() {
            // What the sender has no room for counts as lost, so that its timer runs.
            if !sender.send(peer, |buffer| self.fill(now_ns, &mut rest, buffer)) {
                self.fill(now_ns, &mut rest, &mut [0; MAX_DATAGRAM_BYTES]);
            }
        }
        queue.clear();
        self.ready[worker] = queue;
    }

    /// Writes as many operations from the front of `queue` as fit one datagram.
    #[inline]
    fn fill(&mut self, now_ns: u64, queue: &mut &[u32], buffer: &mut [u8]) -> usize {
        let (mut used, mut count) = (0, 0);
        let first_resend_ns = now_ns + self.rtt.timeout_ns(0);
        self.sweep_ns = self.sweep_ns.min(first_resend_ns);
        while let Some((&index, rest)) = queue.split_first().filter(|_| count < self.batch) {
            let operation = &mut self.operations[index as usize];
            if operation.queued && operation.transfer.is_some() {
                self.bulk.push_back(index);
            } else if operation.queued {
                let end = used + HEADER_BYTES + operation.body.len();
                if end > MAX_DATAGRAM_BYTES {
                    if MAX_DATAGRAM_BYTES - used > MAX_PADDING_BYTES {
                        return used;
                    }
                    buffer[used..MAX_DATAGRAM_BYTES].fill(0);
                    return MAX_DATAGRAM_BYTES;
                }
                let connection = &self.connections[operation.envelope.connection.index()];
                let header = header(connection, operation, operation.envelope.kind);
                header.write(&Rest(&operation.body), &mut buffer[used..end]);
                (operation.stage, operation.queued, operation.sent_ns) =
                    (Stage::Sent, false, now_ns);
                operation.resend_ns = match operation.timeouts {
                    0 => first_resend_ns,
                    timeouts => now_ns + self.rtt.timeout_ns(timeouts),
                };
                (used, count) = (end, count + 1);
            }
            *queue = rest;
        }
        used
    }

    /// Sends the wanted parts of a long request, or asks for those of a long reply.
    fn send_round(&mut self, now_ns: u64, index: u32, sender: &mut impl Sender) {
        let owner = self.operations[index as usize].envelope.connection.index();
        let peer = self.peer(self.connections[owner].home);
        let operation = &mut self.operations[index as usize];
        if !operation.queued || operation.transfer.is_none() {
            return;
        }
        let header = header(&self.connections[owner], operation, Kind::Part);
        let last = |missing: Missing| missing.indices().last().unwrap_or(0);
        let parts = match operation.transfer.as_deref_mut() {
            Some(Transfer::Upload { wanted, reported, asking }) => {
                *reported = last(*wanted);
                let mut count = 0;
                for part in wanted.indices().filter(|part| !*asking || part == reported) {
                    let report = if part == *reported { flags::REPORT } else { 0 };
                    let header = Header { flags: header.flags | report, ..header };
                    if let Some(part) = Part::of(operation.envelope.kind, &operation.body, part) {
                        send_frame(sender, peer, header, &part);
                        count += 1;
                    }
                }
                count
            }
            Some(Transfer::Download { assembly, awaited }) => {
                let missing = assembly.missing();
                *awaited = Some(last(missing));
                send_frame(sender, peer, Header { kind: Kind::Pull, ..header }, &missing);
                missing.mask.count_ones() as u8
            }
            None => 0,
        };
        operation.charge += parts;
        self.parts_in_flight += usize::from(parts);
        (operation.stage, operation.queued, operation.sent_ns) = (Stage::Sent, false, now_ns);
        operation.resend_ns = now_ns + self.rtt.timeout_ns(operation.timeouts);
        self.sweep_ns = self.sweep_ns.min(operation.resend_ns);
    }
}

#[inline]
fn header(connection: &Connection, operation: &Operation, kind: Kind) -> Header {
    let Operation { attempt, behind, id, .. } = *operation;
    Header { flags: operation.envelope.flags, attempt, behind, ..connection.header(kind, id) }
}

fn send_frame<'a>(sender: &mut impl Sender, peer: Peer, header: Header, body: &impl Codec<'a>) {
    sender.send(peer, |buffer| {
        let length = HEADER_BYTES + body.encoded_len();
        header.write(body, &mut buffer[..length]);
        length
    });
}
