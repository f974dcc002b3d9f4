//! Datagrams in flight, and what goes wrong with them.

use std::collections::BTreeMap;
use std::net::SocketAddrV4;

use skelf_wire::MAX_DATAGRAM_BYTES;

/// The one-way delay of a datagram that nothing happens to.
const LATENCY_NS: u64 = 20_000;
/// A late datagram's extra delay is up to the latency doubled this many times.
const MAX_DOUBLINGS: u32 = 11;
/// No datagram takes longer than this.
pub const MAX_DELAY_NS: u64 = LATENCY_NS + (LATENCY_NS << MAX_DOUBLINGS);

/// The chance of each fault, for each datagram, in both directions.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Faults {
    /// It is lost.
    pub loss: f64,
    /// It arrives twice.
    pub duplication: f64,
    /// It is delayed by anything from microseconds to several retransmission timeouts.
    pub reordering: f64,
    /// The chance of loss for replies only, on top of `loss`.
    pub reply_loss: f64,
}

impl Faults {
    /// Loss, duplication and reordering, each with this chance.
    pub fn each(chance: f64) -> Self {
        Self { loss: chance, duplication: chance, reordering: chance, reply_loss: 0.0 }
    }
}

/// How many datagrams met each fate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Traffic {
    pub sent: u64,
    pub lost: u64,
    pub duplicated: u64,
    pub reordered: u64,
}

pub struct Packet {
    pub from: SocketAddrV4,
    pub to: SocketAddrV4,
    pub payload: Vec<u8>,
}

pub struct Network {
    pub faults: Faults,
    pub traffic: Traffic,
    /// By time of arrival, then by order of sending.
    in_flight: BTreeMap<(u64, u64), Packet>,
    copies: u64,
    random: fastrand::Rng,
}

impl Network {
    pub fn new(faults: Faults, random: fastrand::Rng) -> Self {
        Self { faults, traffic: Traffic::default(), in_flight: BTreeMap::new(), copies: 0, random }
    }

    pub fn send(&mut self, now_ns: u64, from: SocketAddrV4, to: SocketAddrV4, payload: &[u8]) {
        assert!(
            (1..=MAX_DATAGRAM_BYTES).contains(&payload.len()),
            "{from} sent {} bytes",
            payload.len()
        );
        let Faults { loss, duplication, reordering, reply_loss } = self.faults;
        self.traffic.sent += 1;
        if self.happens(loss) || from.ip() == crate::SERVER.ip() && self.happens(reply_loss) {
            self.traffic.lost += 1;
            return;
        }
        let duplicated = self.happens(duplication);
        self.traffic.duplicated += u64::from(duplicated);
        for copy in 0..=u8::from(duplicated) {
            let mut arrival_ns = now_ns + LATENCY_NS;
            if self.happens(reordering) || copy == 1 && self.happens(0.5) {
                self.traffic.reordered += 1;
                let longest_ns = LATENCY_NS << self.random.u32(..=MAX_DOUBLINGS);
                arrival_ns += self.random.u64(..longest_ns);
            }
            self.copies += 1;
            self.in_flight
                .insert((arrival_ns, self.copies), Packet { from, to, payload: payload.to_vec() });
        }
    }

    fn happens(&mut self, chance: f64) -> bool {
        chance > 0.0 && self.random.f64() < chance
    }

    pub fn next_arrival_ns(&self) -> Option<u64> {
        self.in_flight.first_key_value().map(|(&(arrival_ns, _), _)| arrival_ns)
    }

    pub fn arrive(&mut self, now_ns: u64) -> Option<Packet> {
        self.in_flight
            .first_entry()
            .filter(|first| first.key().0 <= now_ns)
            .map(|first| first.remove())
    }
}
