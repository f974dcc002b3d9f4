//! One connection: the handshake, the mappings, and waiting for replies.

use std::io::{self, ErrorKind, Read};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use skelf_client::TenantKey;
use skelf_local_link::handshake::{self, Greeting, Proof, VERSION, Verdict};
use skelf_local_link::{Broken, Link, Mapping, PulseView, Side};
use skelf_table::MappedHeap;
use zerocopy::IntoBytes;

use crate::protocol::{self, Request};
use crate::{Error, Result, fence, process};

/// Polls before a waiting thread offers its core to others, and then before it sleeps. A busy server
/// answers well within the first.
const SPINS: u32 = 1024;
const YIELDS: u32 = 32;

/// The server has gone, or does not answer.
pub(crate) struct Lost;

impl From<Broken> for Lost {
    fn from(_: Broken) -> Lost {
        Lost
    }
}

/// Every method but `open` needs a [`fence::Gate`] to be open.
pub(crate) struct Connection {
    pub heap: MappedHeap,
    pub flags: u8,
    /// Replies still to come to requests that nobody waits for.
    unwanted: usize,
    received: Vec<u8>,
    /// The length of the last reply, which stays at the front of `received` until the next request.
    lent: usize,
    link: Link,
    pulse: PulseView,
    socket: UnixStream,
    timeout: Duration,
    forks: u32,
    _heap_mapping: Mapping,
}

impl Connection {
    pub fn open(address: SocketAddrV4, key: &TenantKey, timeout: Duration) -> Result<Connection> {
        let unreachable = |error: io::Error| Error::Unreachable(format!("{address}: {error}"));
        let (verdict, socket, files) = shake_hands(address, key, timeout).map_err(unreachable)?;
        let why = match verdict.code {
            handshake::ACCEPTED => {
                return Connection::map(socket, files, verdict.flags, timeout).map_err(unreachable);
            }
            handshake::NOT_LOCAL => {
                "the tenant allows no local clients: add it with `skelf tenant add --local`"
            }
            handshake::TOO_MANY => "the tenant has reached its limit of connections",
            _ => "the server refused the key: it is wrong, revoked or for another server",
        };
        Err(Error::Denied(why.into()))
    }

    fn map(
        socket: UnixStream,
        files: Vec<OwnedFd>,
        flags: u8,
        timeout: Duration,
    ) -> io::Result<Connection> {
        let Ok([heap, pulse, link]) = <[OwnedFd; 3]>::try_from(files) else {
            return Err(io::Error::other(
                "the server's files did not arrive; is this process out of descriptors?",
            ));
        };
        let mapping = fence::enclose(Mapping::new(heap, false)?)?;
        process::watch_forks();
        #[allow(unsafe_code)]
        // SAFETY: the mapping is kept beside the view, and gets run with the gate open.
        let heap = unsafe { MappedHeap::new(mapping.start(), mapping.bytes()) };
        Ok(Connection {
            heap,
            flags,
            unwanted: 0,
            received: Vec::new(),
            lent: 0,
            link: Link::new(fence::enclose(Mapping::new(link, true)?)?, Side::Client)?,
            pulse: PulseView::new(pulse)?,
            socket,
            timeout,
            forks: process::forks(),
            _heap_mapping: mapping,
        })
    }

    #[inline]
    pub fn is_usable(&self) -> bool {
        self.pulse.is_alive() && !self.link.is_closed() && self.forks == process::forks()
    }

    /// Sends a request and waits for its reply, which [`Connection::reply`] then holds.
    pub fn exchange(&mut self, request: &Request) -> std::result::Result<(), Lost> {
        self.discard_unwanted()?;
        self.send(request)?;
        self.receive()
    }

    pub fn reply(&self) -> &[u8] {
        &self.received[..self.lent]
    }

    /// Sends a request without waiting, unless the last such request is still unanswered.
    pub fn hint(&mut self, request: &Request) -> std::result::Result<(), Lost> {
        self.link.read(&mut self.received)?;
        if self.unwanted == 0 || protocol::whole_reply(&self.received[self.lent..]).is_some() {
            self.discard_unwanted()?;
            self.send(request)?;
            self.unwanted += 1;
        } else {
            // The rest of a long reply may be waiting for the room that was just made.
            self.publish();
        }
        Ok(())
    }

    fn discard_unwanted(&mut self) -> std::result::Result<(), Lost> {
        (0..std::mem::take(&mut self.unwanted)).try_for_each(|_| self.receive())
    }

    fn send(&mut self, request: &Request) -> std::result::Result<(), Lost> {
        for mut piece in [request.header().as_bytes(), request.extras, request.key, request.value] {
            piece = &piece[self.link.write(piece)?..];
            while !piece.is_empty() {
                self.publish();
                let written = self.wait(|this| this.link.write(piece))?;
                piece = &piece[written..];
            }
        }
        self.publish();
        Ok(())
    }

    fn receive(&mut self) -> std::result::Result<(), Lost> {
        self.received.drain(..std::mem::take(&mut self.lent));
        loop {
            if let Some(length) = protocol::whole_reply(&self.received) {
                self.lent = length;
                return Ok(());
            }
            if !self.received.is_empty() {
                // The rest of a long reply may be waiting for the room that was just made.
                self.publish();
            }
            self.wait(|this| this.link.read(&mut this.received))?;
        }
    }

    fn publish(&mut self) {
        if self.link.publish() {
            handshake::wake(&self.socket);
        }
    }

    /// Repeats `step` until it moves some bytes.
    fn wait(
        &mut self,
        mut step: impl FnMut(&mut Self) -> std::result::Result<usize, Broken>,
    ) -> std::result::Result<usize, Lost> {
        for poll in 0..SPINS + YIELDS {
            match step(self)? {
                0 if poll < SPINS => std::hint::spin_loop(),
                0 => std::thread::yield_now(),
                moved => return Ok(moved),
            }
        }
        let (deadline, mut ended) = (Instant::now() + self.timeout, false);
        loop {
            self.link.set_asleep(true);
            match step(self)? {
                0 if ended || Instant::now() >= deadline => return Err(Lost),
                0 => {}
                moved => {
                    self.link.set_asleep(false);
                    return Ok(moved);
                }
            }
            let woken = self.socket.read(&mut [0; 64]);
            ended = woken
                .map_or_else(|error| error.kind() != ErrorKind::Interrupted, |bytes| bytes == 0);
        }
    }
}

fn shake_hands(
    address: SocketAddrV4,
    key: &TenantKey,
    timeout: Duration,
) -> io::Result<(Verdict, UnixStream, Vec<OwnedFd>)> {
    let connect =
        |bound| Ok((bound, UnixStream::connect_addr(&handshake::socket_address(bound)?)?));
    let everywhere = SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, address.port());
    let (bound, socket) = connect(address).or_else(|_: io::Error| connect(everywhere))?;
    socket.set_read_timeout(Some(timeout))?;

    let (greeting, _) = handshake::receive::<Greeting>(&socket)?;
    let mut proof = Proof {
        version: VERSION,
        tenant: key.tenant.into(),
        key: key.id.into(),
        nonce: handshake::nonce()?,
        hash: [0; 16],
    };
    proof.hash = handshake::prove(Side::Client, &key.secret, bound, &greeting, &proof);
    handshake::send(&socket, &proof, &[])?;

    let (verdict, files) = handshake::receive::<Verdict>(&socket)?;
    let expected = handshake::prove(Side::Server, &key.secret, bound, &greeting, &proof);
    if verdict.code == handshake::ACCEPTED && !handshake::same(verdict.hash, expected) {
        return Err(io::Error::other("what answered does not know the tenant's key"));
    }
    Ok((verdict, socket, files))
}
