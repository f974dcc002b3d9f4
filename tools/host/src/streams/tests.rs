use alloc::string::String;

use super::*;

/// One connection, as its client sees it.
#[derive(Default)]
struct Client {
    unread: Vec<u8>,
    received: Vec<u8>,
    room: usize,
    blocked: bool,
    known: bool,
    closed: bool,
}

struct Wire(Vec<Client>);

impl Tcp for Wire {
    fn listen(&mut self, _: u16) -> Result<(), String> {
        Ok(())
    }
    fn unlisten(&mut self, _: u16) {}
    fn poll(&mut self, _: u64, events: &mut Vec<Event>) {
        for (id, client) in self.0.iter_mut().enumerate().filter(|(_, client)| !client.closed) {
            events.extend(
                (!core::mem::replace(&mut client.known, true)).then_some(Event::Opened(id, 1)),
            );
            events.extend(
                (if client.blocked { client.room > 0 } else { !client.unread.is_empty() })
                    .then_some(Event::Ready(id)),
            );
        }
    }
    fn read(&mut self, id: StreamId, buffer: &mut [u8]) -> Option<usize> {
        let len = self.0[id].unread.len().min(buffer.len());
        buffer[..len].copy_from_slice(self.0[id].unread.drain(..len).as_slice());
        Some(len)
    }
    fn write(&mut self, id: StreamId, bytes: &[u8]) -> Option<usize> {
        let client = &mut self.0[id];
        let len = bytes.len().min(client.room);
        client.received.extend(&bytes[..len]);
        (client.room, client.blocked) = (client.room - len, len < bytes.len());
        Some(len)
    }
    fn close(&mut self, id: StreamId) {
        self.0[id].closed = true;
    }
}

/// Answers each line with itself, one line a turn. An empty line closes.
struct Lines;

impl Service for Lines {
    type Connection = ();
    fn open(&mut self, _: u16) -> Option<()> {
        Some(())
    }
    fn advance(&mut self, _: &mut (), input: &[u8], output: &mut Vec<u8>) -> Progress {
        let consumed = input.iter().position(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        output.extend(&input[..consumed]);
        Progress { consumed, next: [Next::Input, Next::Close, Next::More][consumed.min(2)] }
    }
}

fn rig(clients: usize, buffer_bytes: usize) -> (Streams<()>, Wire) {
    let streams = Streams::new(Bounds { buffer_bytes, idle_ns: SWEEP_NS });
    (streams, Wire((0..clients).map(|_| Client::default()).collect()))
}

#[test]
fn any_split_of_input_and_output_gives_the_same_bytes_and_leaves_no_buffer() {
    let mut rng = fastrand::Rng::with_seed(5);
    let script: Vec<u8> = (0..200)
        .flat_map(|line| [vec![b'a' + line % 26; rng.usize(1..300)], vec![b'\n']].concat())
        .collect();
    let (mut streams, mut wire) = rig(3, 1 << 20);
    let mut rest = [&script[..]; 3];
    while wire.0.iter().any(|client| client.received.len() < script.len()) {
        for (client, rest) in wire.0.iter_mut().zip(&mut rest) {
            client.unread.extend(rest.split_off(..rng.usize(..400).min(rest.len())).unwrap());
            client.room = rng.usize(..200);
        }
        streams.turn(&mut wire, &mut Lines, 0, || {
            fastrand::Rng::with_seed(rest[0].len() as u64).u64(..2 * SLICE_NS)
        });
    }
    assert!(wire.0.iter().all(|client| client.received == script && !client.closed));
    assert_eq!(streams.buffer_bytes, 0);
}

#[test]
fn a_client_that_does_not_read_is_not_read_and_the_stalest_is_closed_first() {
    let (mut streams, mut wire) = rig(3, 2 * READ_BYTES + 100);
    for id in 0..3 {
        wire.0[id].unread = b"line\n".repeat(100_000);
        for _ in 0..5 {
            streams.turn(&mut wire, &mut Lines, id as u64, || 0);
        }
        assert_eq!(wire.0[id].unread.len(), 500_000 - READ_BYTES);
    }
    assert_eq!(wire.0.iter().map(|client| client.closed).collect::<Vec<_>>(), [true, false, false]);
    assert!(!streams.turn(&mut wire, &mut Lines, 3, || 0), "stalled connections take no time");
}

#[test]
fn a_close_waits_for_the_output_and_silence_has_a_limit() {
    let (mut streams, mut wire) = rig(2, 1 << 20);
    wire.0[0].unread = b"\n".into();
    streams.turn(&mut wire, &mut Lines, 0, || 0);
    assert!(!wire.0[0].closed);
    wire.0[0].room = 1;
    streams.turn(&mut wire, &mut Lines, 0, || 0);
    assert!(wire.0[0].closed && wire.0[0].received == b"\n" && !wire.0[1].closed);
    streams.turn(&mut wire, &mut Lines, 2 * SWEEP_NS, || 0);
    assert!(wire.0[1].closed);
}

#[test]
fn what_a_waiting_protocol_holds_counts_against_the_bound() {
    struct Hoards;
    impl Service for Hoards {
        type Connection = ();

        fn open(&mut self, _: u16) -> Option<()> {
            Some(())
        }

        fn held_bytes(&self, _: &()) -> usize {
            400
        }

        fn advance(&mut self, _: &mut (), input: &[u8], _: &mut Vec<u8>) -> Progress {
            Progress { consumed: input.len(), next: Next::Waiting }
        }
    }
    let (mut streams, mut wire) = rig(3, 1000);
    wire.0.iter_mut().for_each(|client| client.unread = b"x".into());
    streams.turn(&mut wire, &mut Hoards, 0, || 0);
    assert_eq!(wire.0.iter().filter(|client| client.closed).count(), 1);
    assert_eq!(streams.buffer_bytes, 800);
}
