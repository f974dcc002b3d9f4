//! Both ends joined in memory, in virtual time.

use alloc::vec;
use alloc::vec::Vec;
use core::net::{Ipv4Addr, SocketAddrV4};

use super::*;
use crate::{Fingerprint, Identity, SecretKey};

const PEER: Peer = Peer { addr: SocketAddrV4::new(Ipv4Addr::LOCALHOST, 9), route: 0 };
const MAX_REQUEST: usize = 200_000;

fn key(byte: u8) -> SecretKey {
    SecretKey::from_bytes([byte; 32])
}

fn client(byte: u8, pinned: Option<Fingerprint>) -> Client {
    Client::new(Identity::Operator(key(byte)), pinned, [byte; 32], 30 * SECOND)
}

/// A server that admits `key(2)` and answers each request with its reverse.
struct World {
    server: Server<()>,
    now_ns: u64,
    rng: fastrand::Rng,
    fault_percent: u8,
    answers: bool,
    calls: usize,
    /// Every datagram that reached the server, and the bytes sent back for it.
    trace: Vec<(Vec<u8>, usize)>,
}

impl World {
    fn new(seed: u64, fault_percent: u8) -> Self {
        let (server, rng) = (Server::new(key(1), [9; 32]), fastrand::Rng::with_seed(seed));
        Self { server, now_ns: 0, rng, fault_percent, answers: true, calls: 0, trace: Vec::new() }
    }

    fn deliver(&mut self, datagram: &[u8]) -> Vec<Vec<u8>> {
        let mut replies = Vec::new();
        let mut send = |_, bytes: &[u8]| replies.push(bytes.to_vec());
        self.server.receive(self.now_ns, PEER, datagram, &mut send);
        let grant = Grant { who: (), account: 0, max_request: MAX_REQUEST };
        self.server.handshake(
            self.now_ns,
            |_, public| (*public == key(2).public()).then_some(grant),
            &mut send,
        );
        if let Some(mut call) = self.server.next_call(|_| 0) {
            self.calls += 1;
            call.request.reverse();
            if self.answers {
                self.server.answer(call.ticket, call.request, &mut send);
            }
        }
        self.trace.push((datagram.into(), replies.iter().map(Vec::len).sum()));
        replies
    }

    fn spoil(&mut self, datagrams: Vec<Vec<u8>>) -> Vec<Vec<u8>> {
        let mut spoiled = Vec::new();
        for datagram in datagrams {
            let copies =
                if self.rng.u8(..100) < self.fault_percent { self.rng.usize(..2) * 2 } else { 1 };
            spoiled.extend(core::iter::repeat_n(datagram, copies));
        }
        self.rng.shuffle(&mut spoiled);
        spoiled
    }

    fn round(&mut self, client: &mut Client) {
        self.now_ns = self.now_ns.max(client.deadline_ns().unwrap());
        let out = &mut [0; MAX_DATAGRAM];
        let sent =
            core::iter::from_fn(|| client.poll_transmit(self.now_ns, out).map(Vec::from)).collect();
        let replies = self.spoil(sent).iter().flat_map(|datagram| self.deliver(datagram)).collect();
        for datagram in self.spoil(replies) {
            client.receive(self.now_ns, &datagram);
        }
    }

    fn finish(&mut self, client: &mut Client) -> Result<Vec<u8>, ChannelError> {
        loop {
            match client.poll_reply() {
                Some(result) => return result,
                None => self.round(client),
            }
        }
    }

    fn ask(&mut self, client: &mut Client, request: &[u8]) -> Result<Vec<u8>, ChannelError> {
        client.start(self.now_ns, request.into(), false);
        self.finish(client)
    }
}

#[test]
fn each_request_runs_once_over_a_faulty_network() {
    for seed in 0..6 {
        let (mut world, mut client) = (World::new(seed, 30), client(2, None));
        for (done, len) in [0, 1, 1400, 1401, 60_000, 7].into_iter().enumerate() {
            let mut message: Vec<u8> = (0..len).map(|_| world.rng.u8(..)).collect();
            let reply = world.ask(&mut client, &message);
            message.reverse();
            assert!(reply == Ok(message), "seed {seed}, length {len}");
            assert_eq!(world.calls, done + 1, "seed {seed}");
        }
    }
}

#[test]
fn replaying_a_whole_session_runs_nothing() {
    let (mut world, mut client) = (World::new(0, 0), client(2, None));
    world.ask(&mut client, b"remove").unwrap();
    let recorded = world.trace.clone();
    for _ in 0..2 {
        recorded.iter().for_each(|(datagram, _)| drop(world.deliver(datagram)));
        assert_eq!(world.calls, 1);
        // Replay it again once the server has forgotten the session, while the cookie is good.
        world.now_ns += 61 * SECOND;
        world.server.expire(world.now_ns);
        assert_eq!(world.server.sessions(), 0);
    }
}

#[test]
fn a_stranger_is_refused_and_never_gets_more_than_it_sent() {
    let mut world = World::new(0, 0);
    assert_eq!(world.ask(&mut client(3, None), b"x"), Err(ChannelError::Refused));
    assert_eq!((world.calls, world.server.sessions()), (0, 0));
    assert!(world.trace.iter().all(|(sent, answered)| *answered <= sent.len()));
}

#[test]
fn the_request_is_not_on_the_wire_in_clear() {
    let mut world = World::new(0, 0);
    world.ask(&mut client(2, None), b"a secret phrase").unwrap();
    assert!(!world.trace.iter().any(|(sent, _)| sent.windows(6).any(|w| w == b"secret")));
}

#[test]
fn a_client_pins_the_first_server_and_refuses_another() {
    let (mut world, mut client) = (World::new(0, 0), client(2, None));
    world.ask(&mut client, b"x").unwrap();
    let (pinned, found) = (key(1).public().fingerprint(), key(7).public().fingerprint());
    assert_eq!(client.fingerprint(), Some(pinned));
    world.server = Server::new(key(7), [8; 32]);
    world.now_ns += SECOND;
    assert_eq!(world.ask(&mut client, b"x"), Err(ChannelError::WrongServer { pinned, found }));
}

#[test]
fn a_restart_between_requests_costs_nothing_and_during_one_leaves_it_unknown() {
    let (mut world, mut client) = (World::new(0, 0), client(2, None));
    world.ask(&mut client, b"a").unwrap();
    world.server = Server::new(key(1), [8; 32]);
    world.now_ns += SECOND;
    assert_eq!(world.ask(&mut client, b"bc").unwrap(), b"cb");

    world.answers = false;
    client.start(world.now_ns, b"d".into(), false);
    // A server that is working is waited for well beyond the client's patience.
    (0..500).for_each(|_| world.round(&mut client));
    assert_eq!(client.poll_reply(), None);
    world.server = Server::new(key(1), [7; 32]);
    assert_eq!(world.finish(&mut client), Err(ChannelError::OutcomeUnknown));
    assert_eq!(world.calls, 3);
}

#[test]
fn an_oversized_request_and_a_revoked_key_each_get_their_own_error() {
    let (mut world, mut client) = (World::new(0, 0), client(2, None));
    let too_large = Err(ChannelError::TooLarge { max: MAX_REQUEST });
    assert_eq!(world.ask(&mut client, &vec![0; MAX_REQUEST + 1]), too_large);
    world.ask(&mut client, b"x").unwrap();
    world.server.revoke(|()| true);
    assert_eq!(world.ask(&mut client, b"x"), Err(ChannelError::Refused));
    assert_eq!(world.calls, 1);
}

#[test]
fn silence_is_reported_as_unreachable() {
    let mut client = client(2, None);
    client.start(0, Vec::new(), false);
    while let Some(now_ns) = client.deadline_ns() {
        client.poll_transmit(now_ns, &mut [0; MAX_DATAGRAM]);
    }
    assert_eq!(client.poll_reply(), Some(Err(ChannelError::Unreachable)));
}

#[test]
fn one_account_cannot_hold_sessions_without_bound() {
    let mut world = World::new(0, 0);
    for seed in 0..140 {
        let mut client = Client::new(Identity::Operator(key(2)), None, [seed; 32], SECOND);
        world.ask(&mut client, b"x").unwrap();
    }
    assert_eq!(world.server.sessions(), 128);
}

#[test]
fn damaged_datagrams_run_nothing_and_panic_nothing() {
    let (mut world, mut client) = (World::new(5, 0), client(2, None));
    world.ask(&mut client, b"x").unwrap();
    let recorded = world.trace.clone();
    for round in 0..2000 {
        let mut datagram = recorded[round % recorded.len()].0.clone();
        let at = world.rng.usize(..datagram.len());
        datagram[at] ^= world.rng.u8(1..);
        datagram.truncate(world.rng.usize(..datagram.len() * 3));
        assert!(world.deliver(&datagram).concat().len() <= datagram.len());
        if round % 20 == 0 {
            crate::fuzz::datagrams(&datagram);
        }
    }
    assert_eq!(world.calls, 1);
    assert!(world.server.dropped() > 500);
    assert_eq!(world.ask(&mut client, b"ab").unwrap(), b"ba");
}
