//! Carries a sans-IO protocol over one core's TCP connections.
//!
//! Input is parsed where it was read, and output is written from where it was built. Only what is
//! left over moves into a connection's own buffers, so an idle connection has none.

use alloc::collections::VecDeque;
use alloc::{boxed::Box, vec, vec::Vec};
use core::mem::take;

use skelf_packet::stream::{Event, StreamId, Tcp};
use skelf_wire::stream::{MAX_INPUT_BYTES, Next, OUTPUT_PAUSE_BYTES, Progress};

/// The most that one connection reads in its turn.
const READ_BYTES: usize = 16 << 10;
/// Once connections have taken this long, the rest wait until datagrams have had a turn.
const SLICE_NS: u64 = 50_000;
const SWEEP_NS: u64 = 1_000_000_000;
/// The bound on buffers while the machine is short of memory.
const SHORTAGE_BYTES: usize = 1 << 20;

/// A protocol, and what it needs to answer.
pub(crate) trait Service {
    type Connection;
    /// `None` refuses the connection.
    fn open(&mut self, port: u16) -> Option<Self::Connection>;
    /// Asked of every connection about once a second. False closes it.
    fn is_welcome(&mut self, _connection: &mut Self::Connection) -> bool {
        true
    }

    /// What the protocol keeps for a connection, which counts with that connection's buffers.
    fn held_bytes(&self, _connection: &Self::Connection) -> usize {
        0
    }

    /// Asked only while connections hold much.
    fn is_short_of_memory(&self) -> bool {
        false
    }
    fn advance(
        &mut self,
        connection: &mut Self::Connection,
        input: &[u8],
        output: &mut Vec<u8>,
    ) -> Progress;
}

/// Bounds on one core's connections.
#[derive(Clone, Copy)]
pub(crate) struct Bounds {
    /// On their buffers together. Beyond it, the one that has been stalled longest is closed.
    pub buffer_bytes: usize,
    /// On the time for which one may be silent.
    pub idle_ns: u64,
}

struct Stream<C> {
    protocol: C,
    input: Vec<u8>,
    output: Vec<u8>,
    /// How much of `output` has been written.
    sent: usize,
    held_bytes: usize,
    next: Next,
    queued: bool,
    active_ns: u64,
}

impl<C> Stream<C> {
    fn buffer_bytes(&self) -> usize {
        self.input.capacity() + self.output.capacity() + self.held_bytes
    }
}

pub(crate) struct Streams<C> {
    streams: Vec<Option<Stream<C>>>,
    open: usize,
    queue: VecDeque<StreamId>,
    /// How many at the front of the queue come before the next poll.
    round: usize,
    events: Vec<Event>,
    input: Box<[u8]>,
    output: Vec<u8>,
    buffer_bytes: usize,
    bounds: Bounds,
    sweep_ns: u64,
}

impl<C> Streams<C> {
    pub fn new(bounds: Bounds) -> Self {
        Self {
            streams: Vec::new(),
            open: 0,
            queue: VecDeque::new(),
            round: 0,
            events: Vec::new(),
            input: vec![0; READ_BYTES].into(),
            output: Vec::new(),
            buffer_bytes: 0,
            bounds,
            sweep_ns: 0,
        }
    }

    /// When a turn is due if nothing arrives.
    pub fn deadline_ns(&self) -> u64 {
        match self.open {
            _ if !self.queue.is_empty() => 0,
            0 => u64::MAX,
            _ => self.sweep_ns,
        }
    }

    /// Makes the next poll close the connections that are no longer welcome.
    pub fn sweep_soon(&mut self) {
        self.sweep_ns = 0;
    }

    /// Serves ready connections for one slice. Returns whether there were any.
    pub fn turn(
        &mut self,
        tcp: &mut impl Tcp,
        service: &mut impl Service<Connection = C>,
        start_ns: u64,
        now_ns: impl Fn() -> u64,
    ) -> bool {
        if self.round == 0 {
            self.poll(tcp, service, start_ns);
        }
        let busy = self.round > 0;
        while self.round > 0 {
            self.round -= 1;
            let Some(id) = self.queue.pop_front() else { break };
            self.serve(tcp, service, id, start_ns);
            if self.round > 0 && now_ns().saturating_sub(start_ns) > SLICE_NS {
                break;
            }
        }
        tcp.flush();
        busy
    }

    fn poll(
        &mut self,
        tcp: &mut impl Tcp,
        service: &mut impl Service<Connection = C>,
        now_ns: u64,
    ) {
        tcp.poll(now_ns, &mut self.events);
        for index in 0..self.events.len() {
            match self.events[index] {
                Event::Ready(id) => self.enqueue(id),
                Event::Opened(id, port) => {
                    let Some(protocol) = service.open(port) else {
                        tcp.close(id);
                        continue;
                    };
                    self.streams.resize_with(self.streams.len().max(id + 1), || None);
                    let (input, output) = Default::default();
                    self.streams[id] = Some(Stream {
                        protocol,
                        input,
                        output,
                        sent: 0,
                        held_bytes: 0,
                        next: Next::Input,
                        queued: false,
                        active_ns: now_ns,
                    });
                    self.open += 1;
                }
            }
        }
        self.events.clear();
        if now_ns >= self.sweep_ns {
            self.sweep_ns = now_ns + SWEEP_NS;
            for id in 0..self.streams.len() {
                let Some(stream) = &mut self.streams[id] else { continue };
                let silent_ns = now_ns.saturating_sub(stream.active_ns);
                if silent_ns > self.bounds.idle_ns || !service.is_welcome(&mut stream.protocol) {
                    self.close(tcp, id);
                }
            }
        }
        self.round = self.queue.len();
    }

    fn enqueue(&mut self, id: StreamId) {
        if let Some(Some(stream)) = self.streams.get_mut(id)
            && !core::mem::replace(&mut stream.queued, true)
        {
            self.queue.push_back(id);
        }
    }

    fn close(&mut self, tcp: &mut impl Tcp, id: StreamId) {
        if let Some(stream) = self.streams[id].take() {
            self.buffer_bytes -= stream.buffer_bytes();
            self.open -= 1;
            tcp.close(id);
        }
    }

    fn serve(
        &mut self,
        tcp: &mut impl Tcp,
        service: &mut impl Service<Connection = C>,
        id: StreamId,
        now_ns: u64,
    ) {
        let Some(stream) = &mut self.streams[id] else { return };
        (stream.queued, stream.active_ns) = (false, now_ns);
        self.buffer_bytes -= stream.buffer_bytes();
        let alive = if stream.output.is_empty() {
            advance(stream, tcp, service, id, &mut self.input, &mut self.output)
        } else {
            drain(stream, tcp, id)
        };
        self.buffer_bytes += stream.buffer_bytes();
        match (alive, stream.output.is_empty(), stream.next) {
            (None, ..) | (_, true, Next::Close) => self.close(tcp, id),
            (_, true, Next::More | Next::Waiting) => self.enqueue(id),
            _ => {}
        }
        while self.buffer_bytes > self.bounds.buffer_bytes
            || self.buffer_bytes > SHORTAGE_BYTES && service.is_short_of_memory()
        {
            let holders = self
                .streams
                .iter()
                .zip(0..)
                .filter_map(|(stream, id)| Some((stream.as_ref()?, id)));
            let holders = holders.filter(|(stream, _)| stream.buffer_bytes() > 0);
            let Some((_, stalest)) = holders.min_by_key(|(stream, _)| stream.active_ns) else {
                break;
            };
            self.close(tcp, stalest);
        }
    }
}

/// Reads if the protocol wants input, runs it, and writes its answer. `None` ends the connection.
fn advance<S: Service>(
    stream: &mut Stream<S::Connection>,
    tcp: &mut impl Tcp,
    service: &mut S,
    id: StreamId,
    buffer: &mut [u8],
    output: &mut Vec<u8>,
) -> Option<()> {
    let mut fresh = &[][..];
    if stream.next == Next::Input {
        let len = tcp.read(id, buffer).filter(|_| stream.input.len() <= MAX_INPUT_BYTES)?;
        if len == 0 {
            return Some(());
        }
        fresh = &buffer[..len];
    }
    output.clear();
    output.shrink_to(2 * OUTPUT_PAUSE_BYTES);
    let progress;
    if stream.input.is_empty() {
        progress = service.advance(&mut stream.protocol, fresh, output);
        stream.input = fresh[progress.consumed..].to_vec();
    } else {
        stream.input.extend_from_slice(fresh);
        progress = service.advance(&mut stream.protocol, &stream.input, output);
        if progress.consumed > 0 {
            stream.input = stream.input[progress.consumed..].to_vec();
        }
    }
    (stream.next, stream.held_bytes) = (progress.next, service.held_bytes(&stream.protocol));
    if !output.is_empty() {
        stream.output = output[tcp.write(id, output)?..].to_vec();
    }
    Some(())
}

/// Writes more of what did not fit before. Until it is all out, the connection is not read.
fn drain<C>(stream: &mut Stream<C>, tcp: &mut impl Tcp, id: StreamId) -> Option<()> {
    stream.sent += tcp.write(id, &stream.output[stream.sent..])?;
    if stream.sent == stream.output.len() {
        stream.sent = 0;
        take(&mut stream.output);
    }
    Some(())
}

#[cfg(test)]
mod tests;
