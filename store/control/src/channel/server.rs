//! The server's end of the channel.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;
use core::mem;
use core::net::SocketAddrV4;

use snow::HandshakeState;

use super::cipher::{self, Link, Side};
use super::packet::{Cookie, Frame, HELLO_LEN, MAX_DATAGRAM, Packet, VERSION};
use super::session::{Session, Stage};
use super::{MAX_MESSAGE, Peer, SECOND};
use crate::keys::derive;
use crate::{Claim, Entropy, PublicKey, SecretKey};

const MAX_SESSIONS: usize = 2048;
const MAX_ACCOUNT_SESSIONS: usize = 128;
const MAX_HANDSHAKES: usize = 256;
/// Bytes of requests and replies kept, beyond which only small requests are admitted.
const MAX_HELD: usize = 3 * MAX_MESSAGE;
/// The same for one account, beyond which none is.
const MAX_ACCOUNT_HELD: usize = MAX_MESSAGE;
const SMALL_REQUEST: usize = 1024;
const SESSION_IDLE_NS: u64 = 60 * SECOND;
const HANDSHAKE_IDLE_NS: u64 = 20 * SECOND;
/// A cookie is good in the period in which it was made, and in the next.
const COOKIE_PERIOD_NS: u64 = 60 * SECOND;

/// What an authenticated client is allowed.
#[derive(Clone, Debug)]
pub struct Grant<P> {
    /// Comes back with each of its requests.
    pub who: P,
    /// Clients of one account share their bounds and their turn.
    pub account: u64,
    /// The longest request that it may send.
    pub max_request: usize,
}

/// Names a request, for [`Server::answer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(Name, u32);

/// A whole request, handed out once.
#[derive(Debug)]
pub struct Call<P> {
    /// Names it.
    pub ticket: Ticket,
    /// Who sent it.
    pub grant: Grant<P>,
    /// What they sent.
    pub request: Vec<u8>,
}

/// A session is bound to the address that proved the cookie.
type Name = (SocketAddrV4, u64);

struct Handshake {
    name: Name,
    peer: Peer,
    began_ns: u64,
    /// The Noise state and our message, once the hello has been read.
    welcomed: Option<(Box<HandshakeState>, Vec<u8>)>,
    /// A message that waits for [`Server::handshake`].
    unread: Option<Vec<u8>>,
}

/// Serves many clients. [`receive`](Self::receive) is cheap; the costly work waits for
/// [`handshake`](Self::handshake) and [`next_call`](Self::next_call), so that the caller can share
/// its time fairly. `P` is the caller's idea of who a client is.
pub struct Server<P> {
    key: SecretKey,
    entropy: Entropy,
    cookie_key: [u8; 32],
    handshakes: VecDeque<Handshake>,
    sessions: BTreeMap<Name, Session<P>>,
    dropped: u64,
}

impl<P: Clone> Server<P> {
    /// `key` is the server's lasting identity. `seed` must be fresh entropy.
    pub fn new(key: SecretKey, seed: [u8; 32]) -> Self {
        let mut entropy = Entropy::new(seed);
        let cookie_key = entropy.bytes();
        Self {
            key,
            entropy,
            cookie_key,
            handshakes: VecDeque::new(),
            sessions: BTreeMap::new(),
            dropped: 0,
        }
    }

    /// How many datagrams were malformed, forged, replayed or out of place.
    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    /// How many sessions are open.
    pub fn sessions(&self) -> usize {
        self.sessions.len()
    }

    /// Takes a datagram, and sends at most one back.
    pub fn receive(
        &mut self,
        now_ns: u64,
        peer: Peer,
        datagram: &[u8],
        send: &mut impl FnMut(Peer, &[u8]),
    ) {
        let mut send = |bytes: &[u8]| send(peer, bytes);
        let padded = datagram.len() >= HELLO_LEN;
        let handled = match Packet::parse(datagram) {
            Some(Packet::Hello { id, cookie, noise }) if padded => {
                self.on_hello(now_ns, peer, id, cookie, noise, &mut send)
            }
            Some(Packet::Finish { id, noise }) => self.on_finish((peer.addr, id), noise, &mut send),
            Some(Packet::ToServer { id, nonce, sealed }) => {
                self.on_sealed(now_ns, peer, id, nonce, sealed, &mut send)
            }
            None if padded && datagram[0] != VERSION => {
                send(&[VERSION]);
                None
            }
            _ => None,
        };
        self.dropped += u64::from(handled.is_none());
    }

    fn cookie(&self, addr: SocketAddrV4, period: u64) -> Cookie {
        let parts: [&[u8]; 3] =
            [&addr.ip().octets(), &addr.port().to_le_bytes(), &period.to_le_bytes()];
        derive(&self.cookie_key, &parts.concat())
    }

    fn on_hello(
        &mut self,
        now_ns: u64,
        peer: Peer,
        id: u64,
        cookie: Cookie,
        noise: &[u8],
        send: &mut impl FnMut(&[u8]),
    ) -> Option<()> {
        let (name, period, out) =
            ((peer.addr, id), now_ns / COOKIE_PERIOD_NS, &mut [0; MAX_DATAGRAM]);
        let current = self.cookie(peer.addr, period);
        let matches = |other: Cookie| u128::from_le_bytes(cookie) == u128::from_le_bytes(other);
        if !matches(current) && !matches(self.cookie(peer.addr, period.wrapping_sub(1))) {
            send(Packet::Retry { id, cookie: current }.emit(out));
        } else if let Some(handshake) = self.handshakes.iter().find(|h| h.name == name) {
            if let Some((_, noise)) = &handshake.welcomed {
                send(Packet::Welcome { id, noise }.emit(out));
            }
        } else if !self.sessions.contains_key(&name) {
            if self.handshakes.len() == MAX_HANDSHAKES {
                let host = most_common(self.handshakes.iter().map(|h| *h.name.0.ip()))?;
                let oldest = self.handshakes.iter().position(|h| *h.name.0.ip() == host)?;
                self.handshakes.remove(oldest);
            }
            let unread = Some(noise.into());
            self.handshakes.push_back(Handshake {
                name,
                peer,
                began_ns: now_ns,
                welcomed: None,
                unread,
            });
        }
        Some(())
    }

    fn on_finish(&mut self, name: Name, noise: &[u8], send: &mut impl FnMut(&[u8])) -> Option<()> {
        let out = &mut [0; MAX_DATAGRAM];
        if let Some(session) = self.sessions.get_mut(&name) {
            // Our first answer was lost. Nothing here is checked, so say nothing longer.
            let pong = session.link.seal(&Frame::Pong { seq: 0 }, out);
            (session.seq == 0 && pong.len() <= noise.len()).then(|| send(pong))?;
        } else if let Some(handshake) = self.handshakes.iter_mut().find(|h| h.name == name) {
            handshake.welcomed.as_ref()?;
            handshake.unread = Some(noise.into());
        } else {
            send(Packet::Gone { id: name.1 }.emit(out));
        }
        Some(())
    }

    fn on_sealed(
        &mut self,
        now_ns: u64,
        peer: Peer,
        id: u64,
        nonce: u64,
        sealed: &[u8],
        send: &mut impl FnMut(&[u8]),
    ) -> Option<()> {
        let (name, mut plain, out) = ((peer.addr, id), [0; MAX_DATAGRAM], &mut [0; MAX_DATAGRAM]);
        let Some(session) = self.sessions.get_mut(&name) else {
            send(Packet::Gone { id }.emit(out));
            return Some(());
        };
        let frame = session.link.open(nonce, sealed, &mut plain)?;
        if !session.revoked {
            (session.heard_ns, session.peer) = (now_ns, peer);
        }
        match frame {
            Frame::Close => {
                self.sessions.remove(&name);
                return Some(());
            }
            Frame::Part { seq, total, .. } if seq > session.seq => {
                let (total, max) = (total as usize, session.grant.max_request.min(MAX_MESSAGE));
                if session.is_working() {
                    return None;
                } else if session.revoked {
                    send(session.link.seal(&Frame::Refused, out));
                    return Some(());
                } else if total > max {
                    send(session.link.seal(&Frame::TooLarge { seq, max: max as u32 }, out));
                    return Some(());
                }
                session.stage = Stage::Busy;
                let account = session.grant.account;
                let admitted = self.has_room(account, total);
                self.sessions.get_mut(&name)?.begin(seq, total, admitted);
            }
            _ => {}
        }
        self.sessions.get_mut(&name)?.on_frame(now_ns, &frame, out).map(send)
    }

    /// Whether `len` more bytes of request or reply can be kept for `account`.
    pub fn has_room(&self, account: u64, len: usize) -> bool {
        let (mut all, mut own) = (len, len);
        for session in self.sessions.values() {
            all += session.held();
            own += if session.grant.account == account { session.held() } else { 0 };
        }
        own <= MAX_ACCOUNT_HELD && (all <= MAX_HELD || len <= SMALL_REQUEST)
    }

    /// Does one step of one handshake, and says whether there was any to do. `authenticate` is
    /// given the key that the client has proved it holds.
    pub fn handshake(
        &mut self,
        now_ns: u64,
        authenticate: impl FnOnce(&Claim, &PublicKey) -> Option<Grant<P>>,
        send: &mut impl FnMut(Peer, &[u8]),
    ) -> bool {
        let ready = self.handshakes.iter().position(|h| h.unread.is_some());
        let Some(handshake) = ready.and_then(|index| self.handshakes.remove(index)) else {
            return false;
        };
        let stepped = self.step(now_ns, handshake, authenticate, send);
        self.dropped += u64::from(stepped.is_none());
        true
    }

    fn step(
        &mut self,
        now_ns: u64,
        mut handshake: Handshake,
        authenticate: impl FnOnce(&Claim, &PublicKey) -> Option<Grant<P>>,
        send: &mut impl FnMut(Peer, &[u8]),
    ) -> Option<()> {
        let (mut plain, out) = ([0; MAX_DATAGRAM], &mut [0; MAX_DATAGRAM]);
        let (message, peer, id) = (handshake.unread.take()?, handshake.peer, handshake.name.1);
        let Some((mut state, _)) = handshake.welcomed else {
            let mut state = cipher::handshake(Side::Server, &self.key, &mut self.entropy);
            state.read_message(&message, &mut plain).ok()?;
            let len = state.write_message(&[], &mut plain).ok()?;
            send(peer, Packet::Welcome { id, noise: &plain[..len] }.emit(out));
            handshake.welcomed = Some((state, plain[..len].into()));
            self.handshakes.push_front(handshake);
            return Some(());
        };
        let len = state.read_message(&message, &mut plain).ok()?;
        let public = PublicKey(state.get_remote_static()?.try_into().ok()?);
        let mut link = Link::new(Side::Server, id, *state)?;
        let claim = postcard::from_bytes(&plain[..len]).ok();
        let Some(grant) = claim.and_then(|claim| authenticate(&claim, &public)) else {
            send(peer, link.seal(&Frame::Refused, out));
            return Some(());
        };
        self.make_room(grant.account)?;
        send(peer, link.seal(&Frame::Pong { seq: 0 }, out));
        let session = Session {
            link,
            grant,
            peer,
            heard_ns: now_ns,
            seq: 0,
            stage: Stage::Busy,
            revoked: false,
        };
        self.sessions.insert(handshake.name, session);
        Some(())
    }

    /// At a bound, ends the quietest session of the account that has too many.
    fn make_room(&mut self, account: u64) -> Option<()> {
        let accounts = || self.sessions.values().map(|session| session.grant.account);
        let crowded =
            if accounts().filter(|&other| other == account).count() >= MAX_ACCOUNT_SESSIONS {
                account
            } else if self.sessions.len() >= MAX_SESSIONS {
                most_common(accounts())?
            } else {
                return Some(());
            };
        let idle =
            self.sessions.iter().filter(|(_, s)| s.grant.account == crowded && !s.is_working());
        let (&name, _) = idle.min_by_key(|(_, session)| session.heard_ns)?;
        self.sessions.remove(&name).map(drop)
    }

    /// The oldest waiting request of the account that `used` ranks lowest.
    pub fn next_call(&mut self, used: impl Fn(u64) -> u64) -> Option<Call<P>> {
        let waiting = self.sessions.iter_mut().filter_map(|(name, session)| match session.stage {
            Stage::Waiting { since_ns, .. } => {
                Some(((used(session.grant.account), since_ns), name, session))
            }
            _ => None,
        });
        let (_, &name, session) = waiting.min_by_key(|&(rank, ..)| rank)?;
        let Stage::Waiting { request, .. } = mem::replace(&mut session.stage, Stage::Running)
        else {
            return None;
        };
        Some(Call { ticket: Ticket(name, session.seq), grant: session.grant.clone(), request })
    }

    /// Replies to a request, at once or later, with at most [`MAX_MESSAGE`] bytes.
    pub fn answer(&mut self, ticket: Ticket, reply: Vec<u8>, send: &mut impl FnMut(Peer, &[u8])) {
        let Some(session) = self.sessions.get_mut(&ticket.0).filter(|s| s.seq == ticket.1) else {
            return;
        };
        session.stage = Stage::Answered(reply);
        let peer = session.peer;
        if let Some(datagram) = session.report(0, &mut [0; MAX_DATAGRAM]) {
            send(peer, datagram);
        }
    }

    /// Whether the session that made this request is still open, and has made no other.
    pub fn is_open(&self, ticket: Ticket) -> bool {
        self.sessions.get(&ticket.0).is_some_and(|session| session.seq == ticket.1)
    }

    /// Refuses all further requests from the clients that `is_revoked` picks.
    pub fn revoke(&mut self, is_revoked: impl Fn(&P) -> bool) {
        for session in self.sessions.values_mut() {
            session.revoked |= is_revoked(&session.grant.who);
        }
    }

    /// Frees abandoned sessions and transfers. Call it about once a second.
    pub fn expire(&mut self, now_ns: u64) {
        self.handshakes.retain(|h| now_ns.saturating_sub(h.began_ns) < HANDSHAKE_IDLE_NS);
        self.sessions.retain(|_, s| now_ns.saturating_sub(s.heard_ns) < SESSION_IDLE_NS);
    }
}

fn most_common<T: Ord>(items: impl Iterator<Item = T>) -> Option<T> {
    let mut counts = BTreeMap::new();
    for item in items {
        *counts.entry(item).or_insert(0usize) += 1;
    }
    counts.into_iter().max_by_key(|&(_, count)| count).map(|(item, _)| item)
}
