//! Joins an [`Endpoint`] to a network and a clock.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::{Duration, Instant};

use skelf_control::{Request, Response};
use skelf_packet::{Batch, Link, Sender};
use skelf_sockets::Socket;
use skelf_wire::ErrorCode;

use crate::options::nanos;
use crate::{
    Admin, Completions, Config, ConnectionId, Credential, Endpoint, Error, Result, resolve,
};

/// The most batches taken in one poll, so that a flood of replies cannot hold up sending.
const MAX_BATCHES: usize = 64;

/// A way to move datagrams, and to wait for them.
pub trait Transport: Link {
    /// Waits until something may have arrived, or `timeout` has passed. One that can only be polled
    /// returns at once.
    fn wait(&mut self, timeout: Duration);
}

impl Transport for Socket {
    fn wait(&mut self, timeout: Duration) {
        // A failed wait is a short one: the caller polls again, and deadlines still hold.
        let _ = Socket::wait(self, Some(timeout));
    }
}

#[cfg(feature = "dpdk")]
impl Transport for skelf_dpdk::DpdkLink {
    fn wait(&mut self, _timeout: Duration) {}
}

impl<T: Transport> Transport for &mut T {
    fn wait(&mut self, timeout: Duration) {
        T::wait(self, timeout);
    }
}

/// An [`Endpoint`] with its transport and its clock.
pub struct Driver<T = Socket> {
    /// Submit operations here, with the time from [`now_ns`](Self::now_ns).
    pub endpoint: Endpoint,
    /// The network.
    pub transport: T,
    origin: Instant,
}

impl Driver {
    /// Makes an endpoint for `server`, on a socket of its own.
    pub fn bind(server: SocketAddrV4, config: &Config) -> Result<Self> {
        Self::new(server, config, bind(server)?)
    }

    /// Makes an endpoint with one connection, which is not yet open.
    pub(crate) fn of_tenant(
        credential: &Credential,
        config: &Config,
    ) -> Result<(Self, ConnectionId)> {
        let mut driver = Self::bind(resolve(&credential.address)?, config)?;
        // Artifacts are native code, so only a server that has proved itself may vouch for a builder.
        if config.trusted_builders.is_empty() && credential.server_key.is_some() {
            let (credential, patience) = (credential.clone(), config.connect_timeout);
            driver.endpoint.learn_builders(move || builders(&credential, patience));
        }
        let connection = driver.endpoint.connect(&credential.key());
        Ok((driver, connection))
    }
}

impl<T: Transport> Driver<T> {
    /// Makes an endpoint for `server` on `transport`.
    pub fn new(server: SocketAddrV4, config: &Config, transport: T) -> Result<Self> {
        Ok(Self {
            endpoint: Endpoint::new(server, config, seed()?),
            transport,
            origin: Instant::now(),
        })
    }

    /// The time on this driver's clock.
    #[inline]
    pub fn now_ns(&self) -> u64 {
        nanos(self.origin.elapsed())
    }

    /// Takes what has arrived, serves timers and runs calls. It neither sends nor waits, so that
    /// operations submitted in answer to completions can leave with the next [`flush`](Self::flush).
    #[inline]
    pub fn poll(&mut self, done: &mut impl Completions) {
        let now_ns = self.now_ns();
        for _ in 0..MAX_BATCHES {
            let mut batch = Batch::new();
            self.transport.receive(&mut batch);
            batch
                .iter()
                .for_each(|datagram| self.endpoint.handle_datagram(now_ns, datagram.payload, done));
            if !batch.is_full() {
                break;
            }
        }
        self.endpoint.handle_timeout(now_ns, done);
        self.endpoint.run(&|| nanos(self.origin.elapsed()), done);
    }

    /// Sends everything that is ready.
    #[inline]
    pub fn flush(&mut self) {
        self.endpoint.poll_transmit(self.now_ns(), self.transport.sender());
        self.transport.sender().flush();
    }

    /// How long the driver may sleep after a flush, if nothing arrives. None means for ever.
    pub fn idle_time(&self) -> Option<Duration> {
        let due_ns = if self.endpoint.has_work() { 0 } else { self.endpoint.poll_timeout()? };
        Some(Duration::from_nanos(due_ns.saturating_sub(self.now_ns())))
    }

    /// Flushes, waits up to `limit` for something to do, and polls.
    pub fn turn(&mut self, limit: Duration, done: &mut impl Completions) {
        self.flush();
        let idle = self.idle_time().map_or(limit, |idle| idle.min(limit));
        if !idle.is_zero() {
            self.transport.wait(idle);
        }
        self.poll(done);
    }
}

/// A socket that can reach `server`, and that only this machine can reach if `server` is on it.
pub(crate) fn bind(server: SocketAddrV4) -> Result<Socket> {
    let local = if server.ip().is_loopback() { Ipv4Addr::LOCALHOST } else { Ipv4Addr::UNSPECIFIED };
    Socket::bind(SocketAddrV4::new(local, 0)).map_err(system)
}

pub(crate) fn seed() -> Result<[u8; 32]> {
    let mut seed = [0; 32];
    getrandom::fill(&mut seed).map_err(|error| system(io::Error::other(error.to_string())))?;
    Ok(seed)
}

/// A failure of this machine's.
pub(crate) fn system(error: io::Error) -> Error {
    Error::new(ErrorCode::Other, error.to_string())
}

fn builders(credential: &Credential, patience: Duration) -> Result<Vec<[u8; 32]>> {
    let (address, pinned) = (&credential.address, credential.server_key);
    match Admin::connect_with(address, credential, pinned, patience)?.request(&Request::Info)? {
        Response::Info(info) => Ok(info.builders.iter().map(|builder| builder.0).collect()),
        _ => Err(Error::new(ErrorCode::Other, "the server did not say which builders it trusts")),
    }
}
