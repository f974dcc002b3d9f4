//! Feeds arbitrary answers to a client with operations of every kind under way.

use std::net::{Ipv4Addr, SocketAddrV4};

use skelf_packet::{Peer, Sender};
use skelf_wire::{Challenge, Codec, Frames, Header, Kind, Rest, Secret, Status, Welcome};

use crate::{At, Config, Endpoint, Options, ReplyView, Result, TenantKey, request};

const OPERATIONS: u64 = 8;

/// Keeps the header of each frame that the client sends.
struct Sent(Vec<Header>);

impl Sender for Sent {
    fn send(&mut self, _: Peer, fill: impl FnOnce(&mut [u8]) -> usize) -> bool {
        let mut buffer = [0; skelf_packet::MAX_PAYLOAD];
        let length = fill(&mut buffer);
        self.0
            .extend(Frames::new(&buffer[..length]).map(|frame| frame.expect("it wrote it").header));
        true
    }

    fn flush(&mut self) {}
}

/// Plays a server that answers as `bytes` say, and checks that each operation ends exactly once.
///
/// Each answer is five bytes, then its body: which recent frame it answers, its kind, its status,
/// the milliseconds before it, and the body's length.
pub fn replies(mut bytes: &[u8]) {
    let config = Config { trusted_builders: vec![[1; 32]], ..Config::default() };
    let mut endpoint = Endpoint::new(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 1), &config, [0; 32]);
    let connection = endpoint.connect(&TenantKey { tenant: 1, id: 1, secret: Secret([0; 32]) });
    let (long, call) = ([0; 5000], request::call("a.b", b""));
    let ordered = |at| Options { ordered: true, at, ..Options::default() };
    let operations: [_; OPERATIONS as usize] = [
        (request::get(0, b"k"), Options::default()),
        (request::put(0, b"k", &long), ordered(At::Auto)),
        (request::delete(0, b"k"), ordered(At::Auto)),
        (request::scan(None, b"", 0), Options::default()),
        (call, At::Auto.into()),
        (call, At::Client.into()),
        (call, ordered(At::Client)),
        (call, Options { dry_run: true, ..Options::default() }),
    ];
    for (tag, (request, options)) in (0..).zip(operations) {
        endpoint.submit(0, connection, &request, options, tag).expect("it is valid");
    }
    let (mut ended, mut sent, mut now_ns) = (Vec::new(), Sent(Vec::new()), 0);
    let done = &mut |tag, result: Result<ReplyView<'_>>| {
        let _ = result.and_then(ReplyView::decode);
        ended.push(tag);
    };
    while let Some((&[choice, kind, status, ms, length], rest)) = bytes.split_first_chunk() {
        let body;
        (body, bytes) = rest.split_at(rest.len().min(length.into()));
        now_ns += u64::from(ms) * 1_000_000;
        endpoint.handle_timeout(now_ns, done);
        endpoint.run(&|| now_ns, done);
        endpoint.poll_transmit(now_ns, &mut sent);
        if let Some(asked) = sent.0.iter().rev().nth(usize::from(choice) % sent.0.len().clamp(1, 8))
        {
            endpoint.handle_datagram(now_ns, &answer(asked, kind, status.into(), body), done);
        }
    }
    endpoint.close(now_ns, connection, done);
    endpoint.run(&|| now_ns, done);
    ended.sort_unstable();
    assert!(ended.into_iter().eq(0..OPERATIONS) && endpoint.pending() == 0);
}

/// Most handshakes succeed, so that the rest of the protocol is reached.
fn answer(asked: &Header, kind: u8, status: Status, body: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    let connection = asked.id << 20 | 1;
    let (arena_bytes, watchdog_us, call_cpu_ms) = (1, 1, 1);
    let welcome = Welcome {
        connection,
        now_ms: 1,
        home: 1,
        workers: 2,
        arena_bytes,
        watchdog_us,
        call_cpu_ms,
    };
    match (asked.kind, Kind::parse(&[128 + kind % 8])) {
        (Kind::Hello, Err(_)) => {
            asked
                .answer(Kind::Challenge, Status::Ok)
                .encode(&Challenge { cookie: [0; 16] }, &mut frame);
        }
        (Kind::Prove, Err(_)) => {
            asked.answer(Kind::Welcome, Status::Ok).encode(&welcome, &mut frame)
        }
        (_, kind) => {
            asked.answer(kind.unwrap_or(Kind::Reply), status).encode(&Rest(body), &mut frame)
        }
    }
    frame
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_answers_panic_a_client_or_lose_an_operation() {
        for seed in 0..1500 {
            let (mut random, mut bytes) = (fastrand::Rng::with_seed(seed), Vec::new());
            for _ in 0..random.usize(..60) {
                let status =
                    random.choice([0, 0, 1, 1, 2, 3, 18, 19, 19, 23, 26, 30, 200]).unwrap();
                let length = random.choice([0, 0, 1, 8, 10, 12, 20, 40]).unwrap();
                bytes.extend([random.u8(..), random.u8(..), status, random.u8(..40), length]);
                bytes.extend((0..length).map(|_| random.u8(..) * u8::from(random.u8(..4) == 0)));
            }
            let outcome = std::panic::catch_unwind(|| super::replies(&bytes));
            assert!(outcome.is_ok(), "seed {seed}");
        }
    }
}
