//! A thread's share of the network, on kernel sockets.

use std::io;
use std::net::SocketAddrV4;
use std::os::fd::AsFd;
use std::sync::Arc;

use skelf_host::Net;
use skelf_sockets::{Counters, Socket, SocketTcp};

use crate::machine::Process;

pub(crate) struct SocketNet {
    pub socket: Socket,
    pub tcp: SocketTcp,
    pub core: usize,
    pub process: Arc<Process>,
}

impl SocketNet {
    /// Core 0's share, and the workers'. Port 0 picks a free run of ports.
    pub fn bind(
        address: SocketAddrV4,
        workers: usize,
        process: &Arc<Process>,
    ) -> io::Result<(Self, Vec<Self>)> {
        let bind = || Socket::bind_group(address, 1 + workers);
        let retries = if address.port() == 0 { 100 } else { 0 };
        let sockets = (0..retries).fold(bind(), |bound, _| bound.or_else(|_| bind()))?;
        let mut tcp = vec![SocketTcp::new(*address.ip(), skelf_host::HTTP_CONNECTIONS)?];
        for _ in 0..workers {
            tcp.push(process.memcached.another()?);
        }
        let shares = sockets.into_iter().zip(tcp).enumerate();
        let mut shares: Vec<_> = shares
            .map(|(core, (socket, tcp))| Self { socket, tcp, core, process: process.clone() })
            .collect();
        Ok((shares.remove(0), shares))
    }

    /// Sleeps, and says whether the UDP socket and TCP have something.
    pub fn wait(&self, deadline_ns: u64) -> [bool; 2] {
        if self.socket.has_buffered() {
            return [true; 2];
        }
        self.process.wait(self.core, [self.socket.as_fd(), self.tcp.as_fd()], deadline_ns)
    }
}

impl Net for SocketNet {
    type Link = Socket;
    type Tcp = SocketTcp;

    fn link(&mut self) -> &mut Socket {
        &mut self.socket
    }

    fn tcp(&mut self) -> &mut SocketTcp {
        &mut self.tcp
    }

    fn counters(&self) -> &Arc<Counters> {
        self.socket.counters()
    }

    fn sleep(&mut self, deadline_ns: u64) {
        self.wait(deadline_ns);
    }
}
