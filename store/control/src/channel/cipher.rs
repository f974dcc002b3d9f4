//! The Noise handshake, and the sealing of frames once it is done.

use alloc::boxed::Box;

use snow::params::{CipherChoice, DHChoice, HashChoice};
use snow::resolvers::{CryptoResolver, DefaultResolver};
use snow::types::{Cipher, Dh, Hash, Random};
use snow::{Builder, HandshakeState, StatelessTransportState};

use super::packet::{Buffer, Frame, MAX_DATAGRAM, Packet, VERSION};
use crate::{Entropy, SecretKey};

const PATTERN: &str = "Noise_XX_25519_ChaChaPoly_BLAKE2s";
const PROLOGUE: [u8; 6] = [b's', b'k', b'e', b'l', b'f', VERSION];

/// Snow's own primitives, with the host's entropy.
struct Resolver([u8; 32]);

impl CryptoResolver for Resolver {
    fn resolve_rng(&self) -> Option<Box<dyn Random>> {
        Some(Box::new(Entropy::new(self.0)))
    }
    fn resolve_dh(&self, choice: &DHChoice) -> Option<Box<dyn Dh>> {
        DefaultResolver.resolve_dh(choice)
    }
    fn resolve_hash(&self, choice: &HashChoice) -> Option<Box<dyn Hash>> {
        DefaultResolver.resolve_hash(choice)
    }
    fn resolve_cipher(&self, choice: &CipherChoice) -> Option<Box<dyn Cipher>> {
        DefaultResolver.resolve_cipher(choice)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Client,
    Server,
}

pub fn handshake(side: Side, key: &SecretKey, entropy: &mut Entropy) -> Box<HandshakeState> {
    let build = || {
        let builder = Builder::with_resolver(PATTERN.parse()?, Box::new(Resolver(entropy.bytes())))
            .prologue(&PROLOGUE)?
            .local_private_key(key.as_bytes())?;
        match side {
            Side::Client => builder.build_initiator(),
            Side::Server => builder.build_responder(),
        }
    };
    Box::new({ build }().expect("the pattern is fixed and its primitives are compiled in"))
}

/// An established session's keys.
pub struct Link {
    side: Side,
    id: u64,
    keys: Box<StatelessTransportState>,
    sent: u64,
    seen: SeenNonces,
}

impl Link {
    pub fn new(side: Side, id: u64, finished: HandshakeState) -> Option<Self> {
        let keys = Box::new(finished.into_stateless_transport_mode().ok()?);
        Some(Self { side, id, keys, sent: 0, seen: SeenNonces::default() })
    }

    /// Makes a datagram of `frame`. A retransmission is sealed again, under a new nonce.
    pub fn seal<'b>(&mut self, frame: &Frame, out: &'b mut Buffer) -> &'b [u8] {
        let (mut plain, mut sealed) = ([0; MAX_DATAGRAM], [0; MAX_DATAGRAM]);
        let plain = postcard::to_slice(frame, &mut plain).expect("a chunk fits a datagram");
        self.sent += 1;
        let (id, nonce) = (self.id, self.sent);
        let len = self.keys.write_message(nonce, plain, &mut sealed).expect("so does its tag");
        let sealed = &sealed[..len];
        match self.side {
            Side::Client => Packet::ToServer { id, nonce, sealed }.emit(out),
            Side::Server => Packet::ToClient { id, nonce, sealed }.emit(out),
        }
    }

    /// The frame inside, unless it is forged or was seen before.
    pub fn open<'b>(
        &mut self,
        nonce: u64,
        sealed: &[u8],
        out: &'b mut Buffer,
    ) -> Option<Frame<'b>> {
        let len = self.keys.read_message(nonce, sealed, out).ok()?;
        self.seen.insert(nonce).then(|| postcard::from_bytes(&out[..len]).ok())?
    }
}

/// Bit `i` stands for `highest - i`. Older nonces count as seen.
#[derive(Default)]
struct SeenNonces {
    highest: u64,
    bits: u128,
}

impl SeenNonces {
    fn insert(&mut self, nonce: u64) -> bool {
        let shift = |distance: u64| u32::try_from(distance).unwrap_or(u32::MAX);
        if nonce > self.highest {
            self.bits = self.bits.unbounded_shl(shift(nonce - self.highest));
            self.highest = nonce;
        }
        let bit = 1u128.unbounded_shl(shift(self.highest - nonce));
        let fresh = bit & !self.bits != 0;
        self.bits |= bit;
        fresh
    }
}
