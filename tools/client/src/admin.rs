//! The management client.

use std::net::SocketAddrV4;
use std::time::{Duration, Instant};

use skelf_control::channel::{self, ChannelError, MAX_DATAGRAM};
use skelf_control::{Fingerprint, Identity, Request, Response};
use skelf_packet::{Batch, Sender};
use skelf_sockets::Socket;
use skelf_wire::ErrorCode;

use crate::driver::{self, Transport};
use crate::options::nanos;
use crate::{Error, Result, resolve};

const PATIENCE: Duration = Duration::from_secs(10);

/// A blocking client of the management port. It reconnects by itself.
pub struct Admin<T: Transport = Socket> {
    channel: channel::Client,
    transport: T,
    server: SocketAddrV4,
    origin: Instant,
}

impl Admin {
    /// Prepares to talk to `HOST:PORT`, as an operator's [`Identity`] or a tenant's
    /// [`&Credential`](crate::Credential). The session opens with the first request. With no
    /// `pinned` fingerprint, the first server to answer is believed.
    pub fn connect(
        address: &str,
        identity: impl Into<Identity>,
        pinned: Option<[u8; 32]>,
    ) -> Result<Self> {
        Self::connect_with(address, identity, pinned, PATIENCE)
    }

    /// The same, where a request fails once the server has been silent for `patience`.
    pub fn connect_with(
        address: &str,
        identity: impl Into<Identity>,
        pinned: Option<[u8; 32]>,
        patience: Duration,
    ) -> Result<Self> {
        let server = resolve(address)?;
        Self::over(driver::bind(server)?, server, identity, pinned, patience)
    }
}

impl<T: Transport> Admin<T> {
    /// As [`Admin::connect_with`], on any transport, owned or borrowed.
    pub fn over(
        transport: T,
        server: SocketAddrV4,
        identity: impl Into<Identity>,
        pinned: Option<[u8; 32]>,
        patience: Duration,
    ) -> Result<Self> {
        let (pinned, seed) = (pinned.map(Fingerprint), driver::seed()?);
        let channel = channel::Client::new(identity.into(), pinned, seed, nanos(patience));
        Ok(Self { channel, transport, server, origin: Instant::now() })
    }

    /// The management address.
    pub fn address(&self) -> SocketAddrV4 {
        self.server
    }

    /// The server's fingerprint, as pinned or as learned.
    pub fn fingerprint(&self) -> Option<Fingerprint> {
        self.channel.fingerprint()
    }

    /// Sends a request and waits for its response. [`Response::Error`] becomes an `Err`.
    pub fn request(&mut self, request: &Request) -> Result<Response> {
        let reply = self.exchange(request.encode(), request.is_repeatable())?;
        match Response::decode(&reply) {
            Ok(Response::Error { code, message }) => Err(Error::new(code, message)),
            Ok(response) => Ok(response),
            Err(error) => Err(Error::new(ErrorCode::Other, error.to_string())),
        }
    }

    /// Sends any bytes over the channel, for services that speak messages of their own. A
    /// `repeatable` message changes nothing, so it may be sent again on a new session.
    pub fn exchange(&mut self, message: Vec<u8>, repeatable: bool) -> Result<Vec<u8>> {
        let now_ns = || nanos(self.origin.elapsed());
        self.channel.start(now_ns(), message, repeatable);
        let mut buffer = [0; MAX_DATAGRAM];
        loop {
            let mut batch = Batch::new();
            let sender = self.transport.receive(&mut batch);
            batch.drain(..).for_each(|datagram| self.channel.receive(now_ns(), datagram.payload));
            while let Some(datagram) = self.channel.poll_transmit(now_ns(), &mut buffer) {
                sender.send_bytes(self.server.into(), datagram);
            }
            sender.flush();
            drop(batch);
            if let Some(reply) = self.channel.poll_reply() {
                return reply.map_err(|error| self.explain(&error));
            }
            let wait_ns = self.channel.deadline_ns().unwrap_or(0).saturating_sub(now_ns());
            self.transport.wait(Duration::from_nanos(wait_ns));
        }
    }

    fn explain(&self, error: &ChannelError) -> Error {
        let server = self.server;
        let (code, detail) = match error {
            ChannelError::Unreachable => {
                (ErrorCode::Unreachable, format!("nothing came from {server}"))
            }
            ChannelError::OutcomeUnknown => {
                (ErrorCode::OutcomeUnknown, format!("{server} fell silent"))
            }
            ChannelError::Busy => (ErrorCode::Overloaded, "try again later".into()),
            ChannelError::Refused => {
                (ErrorCode::Denied, "it is wrong, revoked or for another server".into())
            }
            ChannelError::TooLarge { .. } => (ErrorCode::TooLarge, error.to_string()),
            _ => (ErrorCode::Other, format!("{server}: {error}")),
        };
        Error::new(code, detail)
    }
}

impl<T: Transport> Drop for Admin<T> {
    fn drop(&mut self) {
        if let Some(datagram) = self.channel.close(&mut [0; MAX_DATAGRAM]) {
            self.transport.sender().send_bytes(self.server.into(), datagram);
            self.transport.sender().flush();
        }
    }
}
