//! The client without I/O: the caller supplies time and datagrams.

use std::net::SocketAddrV4;

use skelf_packet::Sender;
use skelf_wire::{ErrorCode, Key, Kind, Request, Write, flags};
use skelf_wire::{MAX_KEY_BYTES, MAX_LIST_ITEMS, MAX_MESSAGE_BYTES, MAX_VALUE_BYTES};

use crate::exchange::{Envelope, Exchange, Outcome, Owner};
use crate::options::nanos;
use crate::placement::{Placement, Start, Waiting};
use crate::{At, Config, ConnectionId, Counters, Error, Options, ReplyView, Result, TenantKey};

/// The most operations that one endpoint holds.
pub const MAX_PENDING: usize = 1 << 20;

/// Receives the tag and the result of each operation as it ends.
pub trait Completions: FnMut(u64, Result<ReplyView<'_>>) {}
impl<F: FnMut(u64, Result<ReplyView<'_>>)> Completions for F {}

/// Any number of connections to one server, from one address.
///
/// Times are monotonic nanoseconds from any origin. Drive it with a loop: give it what arrived
/// ([`handle_datagram`](Self::handle_datagram)), call [`handle_timeout`](Self::handle_timeout),
/// [`run`](Self::run) and [`poll_transmit`](Self::poll_transmit), and unless it
/// [`has_work`](Self::has_work), wait until [`poll_timeout`](Self::poll_timeout).
/// [`Driver`](crate::Driver) is that loop.
pub struct Endpoint {
    exchange: Exchange,
    placement: Placement,
    timeout_ns: u64,
}

impl Endpoint {
    /// `server` is the management address, which the data ports follow. `seed` must be random.
    pub fn new(server: SocketAddrV4, config: &Config, seed: [u8; 32]) -> Self {
        let (exchange, placement) = (Exchange::new(server, config, seed), Placement::new(config));
        Self { exchange, placement, timeout_ns: nanos(config.timeout) }
    }

    /// Sets how to learn the trusted builders, when an artifact's signer is not among those known.
    pub fn learn_builders(&mut self, ask: impl FnMut() -> Result<Vec<[u8; 32]>> + Send + 'static) {
        self.placement.programs.ask_builders = Some(Box::new(ask));
    }

    /// Adds a connection. It opens with its first operation, and again whenever it is lost.
    pub fn connect(&mut self, key: &TenantKey) -> ConnectionId {
        self.exchange.add_connection(key)
    }

    /// Copies and queues a request. Unless this fails, exactly one completion will carry `tag`.
    #[inline]
    pub fn submit(
        &mut self,
        now_ns: u64,
        connection: ConnectionId,
        request: &Request<'_>,
        options: Options,
        tag: u64,
    ) -> Result<()> {
        let writes = check(request)?;
        if self.placement.pending >= MAX_PENDING {
            return Err(Error::new(
                ErrorCode::Overloaded,
                "this client has too many operations pending",
            ));
        }
        self.placement.pending += 1;
        let deadline_ns = now_ns + options.timeout.map_or(self.timeout_ns, nanos);
        let flags = if options.ordered { flags::ORDERED } else { 0 };
        let (kind, owner) = (request.kind(), Owner::Caller);
        let mut envelope = Envelope { connection, kind, flags, writes, owner, tag, deadline_ns };
        let at_client = match request {
            Request::Call(call) => self.place(now_ns, call.name, options, &mut envelope),
            _ => false,
        };
        let fill = |body: &mut Vec<u8>| request.encode(body);
        if options.ordered && !self.placement.order.enter(connection, at_client) {
            let mut body = Vec::new();
            fill(&mut body);
            self.placement.order.wait(Waiting { envelope, body, at_client });
        } else if at_client {
            self.placement.start(envelope, fill);
        } else {
            self.exchange.submit(now_ns, envelope, None, fill);
        }
        Ok(())
    }

    /// Says whether a call starts at the client, and fills in what the server needs to know if not.
    #[inline]
    fn place(
        &mut self,
        now_ns: u64,
        name: &[u8],
        options: Options,
        envelope: &mut Envelope,
    ) -> bool {
        let Placement { balance, programs, .. } = &mut self.placement;
        match options.at {
            _ if options.dry_run => {
                (envelope.flags, envelope.writes) = (envelope.flags | flags::DRY_RUN, false);
            }
            At::Client => return true,
            At::Auto if !options.ordered && programs.can_load() => {
                let Some(function) = balance.find(name) else { return false };
                envelope.owner = Owner::Auto(function);
                match balance.start(now_ns, function) {
                    Start::Client => return true,
                    Start::Server { pushable: true } => envelope.flags |= flags::PUSHABLE,
                    Start::Server { pushable: false } => {}
                }
            }
            At::Auto | At::Server => {}
        }
        false
    }

    /// Takes a datagram from the server.
    #[inline]
    pub fn handle_datagram(&mut self, now_ns: u64, datagram: &[u8], done: &mut impl Completions) {
        self.exchange.handle_datagram(
            now_ns,
            datagram,
            &mut deliver(&mut self.placement, now_ns, done),
        );
    }

    /// Queues retransmissions, and ends operations whose deadline has passed.
    #[inline]
    pub fn handle_timeout(&mut self, now_ns: u64, done: &mut impl Completions) {
        self.exchange.handle_timeout(now_ns, &mut deliver(&mut self.placement, now_ns, done));
        if self.placement.order.deadline_ns().is_some_and(|deadline_ns| now_ns >= deadline_ns) {
            let error =
                Error::new(ErrorCode::Unreachable, "the deadline passed before its turn came");
            for envelope in self.placement.order.remove(|waiting| now_ns >= waiting.deadline_ns) {
                self.placement.complete(now_ns, &envelope, Err(error.clone()), done);
            }
        }
    }

    /// Whether [`run`](Self::run) has something to do now.
    #[inline]
    pub fn has_work(&self) -> bool {
        self.placement.has_work()
    }

    /// Runs calls that are placed here, for some tens of microseconds. `clock` gives the time.
    #[inline]
    pub fn run(&mut self, clock: &dyn Fn() -> u64, done: &mut impl Completions) {
        if self.has_work() {
            self.placement.work(&mut self.exchange, clock, done);
        }
    }

    /// Packs everything that is ready into datagrams. It does not flush `sender`.
    #[inline]
    pub fn poll_transmit(&mut self, now_ns: u64, sender: &mut impl Sender) {
        self.exchange.poll_transmit(now_ns, sender);
    }

    /// When to call [`handle_timeout`](Self::handle_timeout) next. Ask after transmitting.
    pub fn poll_timeout(&self) -> Option<u64> {
        self.exchange.poll_timeout().into_iter().chain(self.placement.order.deadline_ns()).min()
    }

    /// Fails a connection's operations, and has the server free it. It opens again if it is used.
    pub fn close(&mut self, now_ns: u64, connection: ConnectionId, done: &mut impl Completions) {
        let error = Error::new(ErrorCode::ConnectionLost, "the client closed the connection");
        self.exchange.close(connection, &error, &mut deliver(&mut self.placement, now_ns, done));
        self.placement.close(connection, &error);
        for envelope in self.placement.order.remove(|waiting| waiting.connection == connection) {
            self.placement.complete(now_ns, &envelope, Err(error.clone()), done);
        }
    }

    /// How many operations have been submitted and have not ended.
    #[inline]
    pub fn pending(&self) -> usize {
        self.placement.pending
    }

    /// What has happened so far.
    pub fn counters(&self) -> Counters {
        let Placement { pushbacks, client_calls, conflicts, fallbacks, .. } = self.placement;
        Counters { pushbacks, client_calls, conflicts, fallbacks, ..self.exchange.counters }
    }
}

#[inline]
fn deliver(
    placement: &mut Placement,
    now_ns: u64,
    done: &mut impl Completions,
) -> impl FnMut(&Envelope, &[u8], Outcome<'_>) {
    move |envelope, request, outcome| placement.deliver(now_ns, envelope, request, outcome, done)
}

/// Refuses what the server would, so that nothing too large is sent. Says whether it may write.
#[inline]
fn check(request: &Request<'_>) -> Result<bool> {
    match request {
        Request::Get(key) | Request::Delete(key) => check_key(key)?,
        Request::Put(put) => check_write(Write { key: put.key, change: Some(put.change) })?,
        Request::MultiGet(keys) => {
            bound("the list", keys.len(), MAX_LIST_ITEMS, "keys")?;
            keys.iter().try_for_each(|key| check_key(&key))?;
        }
        Request::MultiPut(writes) => {
            bound("the list", writes.len(), MAX_LIST_ITEMS, "writes")?;
            writes.iter().try_for_each(check_write)?;
        }
        _ => {}
    }
    let mut length = 0;
    request.encode(&mut length);
    bound("the request", length, MAX_MESSAGE_BYTES, "bytes")?;
    Ok(match request {
        Request::Commit(commit) => !commit.writes.is_empty(),
        _ => matches!(request.kind(), Kind::Put | Kind::Delete | Kind::MultiPut | Kind::Call),
    })
}

#[inline]
fn check_key(key: &Key<'_>) -> Result<()> {
    if key.key.is_empty() {
        return Err(Error::new(ErrorCode::Invalid, "the key is empty"));
    }
    bound("the key", key.key.len(), MAX_KEY_BYTES, "bytes")
}

#[inline]
fn check_write(write: Write<'_>) -> Result<()> {
    check_key(&write.key)?;
    bound(
        "the value",
        write.change.map_or(0, |change| change.value.len()),
        MAX_VALUE_BYTES,
        "bytes",
    )
}

#[inline]
fn bound(what: &str, size: usize, limit: usize, unit: &str) -> Result<()> {
    if size <= limit {
        return Ok(());
    }
    Err(Error::new(
        ErrorCode::TooLarge,
        format!("{what} has {size} {unit}, and the limit is {limit}"),
    ))
}
