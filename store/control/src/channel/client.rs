//! The client's end of the channel.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::mem;

use snow::HandshakeState;

use super::cipher::{self, Link, Side};
use super::packet::{Buffer, Cookie, Frame, MAX_DATAGRAM, Packet, VERSION};
use super::transfer::{self, Assembly, Schedule};
use super::{MAX_MESSAGE, MS, SECOND};
use crate::{Entropy, Fingerprint, Identity, PublicKey};

const MIN_RESEND_NS: u64 = 100 * MS;
const MAX_RESEND_NS: u64 = SECOND;
/// A session this quiet is pinged before it is used, so that a restart costs no request.
const QUIET_NS: u64 = 20 * MS;

/// Why a request got no reply. Only after `OutcomeUnknown` may it have changed anything.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum ChannelError {
    #[error("the server does not answer")]
    Unreachable,
    #[error("the server stopped answering, and may or may not have carried out the request")]
    OutcomeUnknown,
    #[error("the server has no room for the request; try again later")]
    Busy,
    #[error("the server refused the key: it is wrong, revoked or for another server")]
    Refused,
    #[error("the server's fingerprint is {found}, not the pinned {pinned}")]
    WrongServer { pinned: Fingerprint, found: Fingerprint },
    #[error("the server speaks management version {0}, and this client version {VERSION}")]
    Version(u8),
    #[error("the request is larger than the {max} bytes that this key may send")]
    TooLarge { max: usize },
}

enum Connection {
    None,
    Hello { state: Box<HandshakeState>, noise: Vec<u8> },
    Finish { link: Link, noise: Vec<u8> },
    Ping(Link),
    Open(Link),
}

enum Stage {
    /// Nothing of the request has gone out on this session.
    Connecting,
    Sending,
    /// The reply's length is known once its first chunk arrives.
    Fetching(Option<Assembly>),
}

struct Exchange {
    request: Vec<u8>,
    repeatable: bool,
    stage: Stage,
    schedule: Schedule,
    progress_ns: u64,
}

/// Call [`start`](Self::start). Then, until [`poll_reply`](Self::poll_reply) gives a result: send
/// all that [`poll_transmit`](Self::poll_transmit) gives, wait until
/// [`deadline_ns`](Self::deadline_ns) at most, and pass what arrives to [`receive`](Self::receive).
/// It connects, and reconnects, as needed.
pub struct Client {
    identity: Identity,
    pinned: Option<Fingerprint>,
    entropy: Entropy,
    patience_ns: u64,
    id: u64,
    cookie: Cookie,
    connection: Connection,
    seq: u32,
    heard_ns: u64,
    exchange: Option<Exchange>,
    result: Option<Result<Vec<u8>, ChannelError>>,
}

impl Client {
    /// With no `pinned` fingerprint, the first server to answer is trusted and pinned. `seed` must
    /// be fresh entropy. A request fails once it has made no progress for `patience_ns`; a server
    /// that says it is still working counts as progress.
    pub fn new(
        identity: Identity,
        pinned: Option<Fingerprint>,
        seed: [u8; 32],
        patience_ns: u64,
    ) -> Self {
        Self {
            identity,
            pinned,
            entropy: Entropy::new(seed),
            patience_ns,
            id: 0,
            cookie: Cookie::default(),
            connection: Connection::None,
            seq: 0,
            heard_ns: 0,
            exchange: None,
            result: None,
        }
    }

    /// The server's fingerprint, as given or as learned.
    pub fn fingerprint(&self) -> Option<Fingerprint> {
        self.pinned
    }

    /// Begins a request, abandoning any other. One that is `repeatable` changes nothing, so it may
    /// be sent again on a new session.
    pub fn start(&mut self, now_ns: u64, request: Vec<u8>, repeatable: bool) {
        if request.len() > MAX_MESSAGE {
            return self.fail(ChannelError::TooLarge { max: MAX_MESSAGE });
        }
        let abandoned = self.exchange.replace(Exchange {
            request,
            repeatable,
            stage: Stage::Connecting,
            schedule: Schedule::new(1, now_ns),
            progress_ns: now_ns,
        });
        self.result = None;
        match mem::replace(&mut self.connection, Connection::None) {
            Connection::Open(link) if abandoned.is_none() && self.seq < u32::MAX => {
                self.seq += 1;
                self.connection = Connection::Ping(link);
                if now_ns.saturating_sub(self.heard_ns) < QUIET_NS {
                    self.begin_sending(now_ns);
                }
            }
            _ => self.connect(now_ns),
        }
    }

    /// The request's result, once.
    pub fn poll_reply(&mut self) -> Option<Result<Vec<u8>, ChannelError>> {
        self.result.take()
    }

    /// When to call [`poll_transmit`](Self::poll_transmit) again, if a request is under way.
    pub fn deadline_ns(&self) -> Option<u64> {
        let exchange = self.exchange.as_ref()?;
        let give_up_ns = exchange.progress_ns.saturating_add(self.patience_ns);
        Some(exchange.schedule.next().map_or(give_up_ns, |(due_ns, _)| due_ns.min(give_up_ns)))
    }

    /// The next datagram to send. This is also where a request times out.
    pub fn poll_transmit<'b>(&mut self, now_ns: u64, out: &'b mut Buffer) -> Option<&'b [u8]> {
        let exchange = self.exchange.as_mut()?;
        let stalled_ns = now_ns.saturating_sub(exchange.progress_ns);
        if stalled_ns >= self.patience_ns {
            let error = match exchange.may_have_changed_things() {
                true => ChannelError::OutcomeUnknown,
                false => ChannelError::Unreachable,
            };
            self.fail(error);
            return None;
        }
        let (_, index) = exchange.schedule.next().filter(|&(due_ns, _)| due_ns <= now_ns)?;
        let wait_ns = (stalled_ns / 4).clamp(MIN_RESEND_NS, MAX_RESEND_NS);
        exchange.schedule.postpone(index, now_ns + wait_ns);
        let (id, seq, cookie) = (self.id, self.seq, self.cookie);
        Some(match (&mut self.connection, &exchange.stage) {
            (Connection::None, _) => return None,
            (Connection::Hello { noise, .. }, _) => Packet::Hello { id, cookie, noise }.emit(out),
            (Connection::Finish { noise, .. }, _) => Packet::Finish { id, noise }.emit(out),
            (Connection::Ping(link), _) => link.seal(&Frame::Ping { seq }, out),
            (Connection::Open(link), Stage::Sending) => {
                link.seal(&transfer::part(seq, &exchange.request, index)?, out)
            }
            (Connection::Open(link), _) => link.seal(&Frame::Pull { seq, index }, out),
        })
    }

    /// Ends the session. Sending the datagram, if any, lets the server free it at once.
    pub fn close<'b>(&mut self, out: &'b mut Buffer) -> Option<&'b [u8]> {
        self.exchange = None;
        match mem::replace(&mut self.connection, Connection::None) {
            Connection::Open(mut link) => Some(link.seal(&Frame::Close, out)),
            _ => None,
        }
    }

    /// Takes a datagram from the server. One that makes no sense is ignored.
    pub fn receive(&mut self, now_ns: u64, datagram: &[u8]) {
        let Some(exchange) = &mut self.exchange else { return };
        let mut plain = [0; MAX_DATAGRAM];
        match (Packet::parse(datagram), &mut self.connection) {
            (None, Connection::Hello { .. }) if datagram.len() == 1 && datagram[0] != VERSION => {
                self.fail(ChannelError::Version(datagram[0]));
            }
            (Some(Packet::Retry { id, cookie }), Connection::Hello { .. })
                if id == self.id && cookie != self.cookie =>
            {
                self.cookie = cookie;
                exchange.schedule = Schedule::new(1, now_ns);
            }
            (Some(Packet::Welcome { id, noise }), Connection::Hello { state, .. })
                if id == self.id =>
            {
                let Ok(_) = state.read_message(noise, &mut plain) else { return };
                exchange.schedule = Schedule::new(1, now_ns);
                self.prove_identity();
            }
            (Some(Packet::Gone { id }), _) if id == self.id => {
                if exchange.may_have_changed_things() {
                    self.fail(ChannelError::OutcomeUnknown);
                } else {
                    // The pause keeps a server that forgets every session from causing a spin.
                    self.connect(now_ns + QUIET_NS);
                }
            }
            (
                Some(Packet::ToClient { id, nonce, sealed }),
                Connection::Finish { link, .. } | Connection::Ping(link) | Connection::Open(link),
            ) if id == self.id => {
                if let Some(frame) = link.open(nonce, sealed, &mut plain) {
                    self.heard_ns = now_ns;
                    self.on_frame(now_ns, frame);
                }
            }
            _ => {}
        }
    }

    fn connect(&mut self, due_ns: u64) {
        let mut state = cipher::handshake(Side::Client, &self.identity.key(), &mut self.entropy);
        let mut noise = [0; MAX_DATAGRAM];
        let len = state.write_message(&[], &mut noise).expect("the first message fits");
        self.connection = Connection::Hello { state, noise: noise[..len].into() };
        self.id = u64::from_le_bytes(self.entropy.bytes());
        self.seq = 1;
        if let Some(exchange) = &mut self.exchange {
            exchange.stage = Stage::Connecting;
            exchange.schedule = Schedule::new(1, due_ns);
        }
    }

    /// Checks the server's key before showing it our own.
    fn prove_identity(&mut self) -> Option<()> {
        let Connection::Hello { mut state, .. } =
            mem::replace(&mut self.connection, Connection::None)
        else {
            return None;
        };
        let found = PublicKey(state.get_remote_static()?.try_into().ok()?).fingerprint();
        let pinned = *self.pinned.get_or_insert(found);
        if pinned != found {
            self.fail(ChannelError::WrongServer { pinned, found });
            return None;
        }
        let claim = postcard::to_allocvec(&self.identity.claim()).ok()?;
        let mut noise = [0; MAX_DATAGRAM];
        let len = state.write_message(&claim, &mut noise).ok()?;
        let link = Link::new(Side::Client, self.id, *state)?;
        self.connection = Connection::Finish { link, noise: noise[..len].into() };
        Some(())
    }

    fn begin_sending(&mut self, now_ns: u64) {
        self.connection = match mem::replace(&mut self.connection, Connection::None) {
            Connection::Finish { link, .. } | Connection::Ping(link) => Connection::Open(link),
            other => other,
        };
        if let Some(exchange) = &mut self.exchange {
            exchange.stage = Stage::Sending;
            exchange.schedule = Schedule::new(transfer::chunks(exchange.request.len()), now_ns);
            exchange.progress_ns = now_ns;
        }
    }

    fn on_frame(&mut self, now_ns: u64, frame: Frame) -> Option<()> {
        let exchange = self.exchange.as_mut()?;
        let expected_pong =
            if matches!(self.connection, Connection::Finish { .. }) { 0 } else { self.seq };
        match (frame, &mut exchange.stage) {
            (Frame::Refused, _) => self.fail(ChannelError::Refused),
            (Frame::Pong { seq }, Stage::Connecting) if seq == expected_pong => {
                self.begin_sending(now_ns)
            }
            (Frame::TooLarge { seq, max }, Stage::Sending) if seq == self.seq => {
                self.fail(ChannelError::TooLarge { max: max as usize });
            }
            (Frame::Busy { seq }, Stage::Sending) if seq == self.seq => {
                self.fail(ChannelError::Busy);
            }
            (Frame::Ack { seq, index }, Stage::Sending) if seq == self.seq => {
                exchange.schedule.finish(index);
                exchange.progress_ns = now_ns;
            }
            (Frame::Working { seq }, Stage::Sending | Stage::Fetching(None)) if seq == self.seq => {
                exchange.stage = Stage::Fetching(None);
                exchange.schedule = Schedule::new(1, now_ns + MIN_RESEND_NS);
                exchange.progress_ns = now_ns;
            }
            (Frame::Part { seq, total, index, bytes }, Stage::Sending | Stage::Fetching(_))
                if seq == self.seq =>
            {
                let reply = exchange.on_part(now_ns, total as usize, index, bytes)?;
                self.exchange = None;
                self.result = Some(Ok(reply));
            }
            _ => {}
        }
        Some(())
    }

    fn fail(&mut self, error: ChannelError) {
        self.connection = Connection::None;
        self.exchange = None;
        self.result = Some(Err(error));
    }
}

impl Exchange {
    fn may_have_changed_things(&self) -> bool {
        !self.repeatable && !matches!(self.stage, Stage::Connecting)
    }

    /// Gives the reply once it is whole.
    fn on_part(&mut self, now_ns: u64, total: usize, index: u32, bytes: &[u8]) -> Option<Vec<u8>> {
        if !matches!(self.stage, Stage::Fetching(Some(_))) && total <= MAX_MESSAGE {
            self.stage = Stage::Fetching(Some(Assembly::new(total)?));
            self.schedule = Schedule::new(transfer::chunks(total), now_ns);
        }
        let Stage::Fetching(Some(reply)) = &mut self.stage else { return None };
        reply.insert(index, bytes)?;
        self.schedule.finish(index);
        self.progress_ns = now_ns;
        reply.is_whole().then(|| mem::take(&mut reply.bytes))
    }
}
