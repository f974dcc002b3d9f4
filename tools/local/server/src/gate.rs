//! The server's half of the handshake.

use std::io;
use std::net::SocketAddrV4;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use skelf_engine::Store;
use skelf_local_link::handshake::{self, Greeting, Proof, VERSION, Verdict};
use skelf_local_link::{Link, Pulse, Side};

use crate::Heaps;
use crate::client::Client;

pub struct Gate {
    pub address: SocketAddrV4,
    pub store: Arc<Store>,
    pub heaps: Arc<Heaps>,
    pub pulse: Pulse,
}

pub fn greet(socket: &UnixStream) -> io::Result<Greeting> {
    socket.set_nonblocking(true)?;
    let greeting = Greeting { version: VERSION, nonce: handshake::nonce()? };
    handshake::send(socket, &greeting, &[]).map(|()| greeting)
}

impl Gate {
    /// Reads the proof and answers it. `connected` counts a tenant's present local clients.
    pub fn admit(
        &self,
        socket: &UnixStream,
        greeting: &Greeting,
        server: &skelf_memcached::Server,
        connected: impl FnOnce(u64) -> u32,
    ) -> io::Result<Client> {
        let (proof, _) = handshake::receive::<Proof>(socket)?;
        let refuse = |code| {
            handshake::send(
                socket,
                &Verdict { version: VERSION, code, flags: 0, hash: [0; 16] },
                &[],
            )?;
            Err(io::ErrorKind::PermissionDenied.into())
        };
        let hash =
            |side, secret: &_| handshake::prove(side, secret, self.address, greeting, &proof);
        let proved = self.store.tenant(proof.tenant.get()).and_then(|tenant| {
            let key = tenant.key(proof.key.get())?;
            handshake::same(hash(Side::Client, &key.secret), proof.hash).then_some((tenant, key))
        });
        let Some((tenant, key)) = proved else { return refuse(handshake::WRONG_KEY) };
        let Some(heap) = self.heaps.file(tenant.id()) else { return refuse(handshake::NOT_LOCAL) };
        if connected(tenant.id()) >= tenant.policy().limits.connections {
            return refuse(handshake::TOO_MANY);
        }
        let (file, link) = Link::create()?;
        let client = Client::new(tenant, key.id, link, server);
        let (code, flags) = (handshake::ACCEPTED, client.flags);
        let verdict =
            Verdict { version: VERSION, code, flags, hash: hash(Side::Server, &key.secret) };
        handshake::send(socket, &verdict, &[heap.as_fd(), self.pulse.as_fd(), file.as_fd()])?;
        Ok(client)
    }
}
