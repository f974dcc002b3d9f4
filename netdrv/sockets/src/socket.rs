//! A UDP socket as a [`Link`].

use std::io;
use std::net::{SocketAddrV4, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use skelf_packet::{Batch, Counters, Link};

use crate::receive::Receiver;
use crate::{SocketSender, sys};

/// Room in the kernel for a few values of 1 MiB, each way.
const KERNEL_BUFFER: i32 = 4 << 20;

/// A UDP socket that never blocks, and moves datagrams in batches.
pub struct Socket {
    receiver: Receiver,
    sender: SocketSender,
    local: SocketAddrV4,
}

impl Socket {
    /// Binds one socket. Port 0 picks a free port.
    pub fn bind(addr: SocketAddrV4) -> io::Result<Self> {
        Ok(Self::bind_group(addr, 1)?.remove(0))
    }

    /// Binds `count` consecutive ports from `first`. Any of the sockets can answer a peer of any
    /// other, from the port that the peer asked. An error names the address.
    pub fn bind_group(first: SocketAddrV4, count: usize) -> io::Result<Vec<Self>> {
        let mut group = Vec::new();
        let mut first_port = first.port();
        for index in 0..count {
            let port = u16::try_from(usize::from(first_port) + index).map_err(|_| {
                io::Error::other(format!("{count} ports from {first_port} go past 65535"))
            })?;
            let addr = SocketAddrV4::new(*first.ip(), port);
            let socket = open(addr).map_err(|error| {
                io::Error::new(error.kind(), format!("cannot bind UDP {addr}: {error}"))
            })?;
            if index == 0 {
                first_port = socket.local_addr()?.port();
            }
            group.push(socket);
        }
        let group: Arc<[UdpSocket]> = group.into();
        let member = |index| {
            let local = SocketAddrV4::new(*first.ip(), first_port + index as u16);
            let sender = SocketSender::new(group.clone(), first_port, index);
            Self { receiver: Receiver::new(local.port()), sender, local }
        };
        Ok((0..count).map(member).collect())
    }

    /// Hears only `remote` from now on, and learns when its port is closed: see [`Self::take_error`].
    pub fn connect(&self, remote: SocketAddrV4) -> io::Result<()> {
        self.sender.socket().connect(remote)
    }

    /// A second sender on this socket, with its own buffer and counters.
    pub fn another_sender(&self) -> SocketSender {
        self.sender.another()
    }

    /// The address that was bound.
    pub fn local_addr(&self) -> SocketAddrV4 {
        self.local
    }

    /// The latest error from sending or receiving, such as a refused connection.
    pub fn take_error(&mut self) -> Option<io::Error> {
        self.sender.error.take()
    }

    /// What this socket has seen.
    pub fn counters(&self) -> &Arc<Counters> {
        &self.sender.counters
    }

    /// Whether datagrams wait in this process, where polling the descriptor does not show them.
    pub fn has_buffered(&self) -> bool {
        self.receiver.has_more()
    }

    /// Waits until there may be something to receive, or `timeout` passes. False if nothing came.
    pub fn wait(&self, timeout: Option<Duration>) -> io::Result<bool> {
        Ok(self.has_buffered() || sys::wait_readable([self.as_fd()], timeout)?[0])
    }
}

fn open(addr: SocketAddrV4) -> io::Result<UdpSocket> {
    let socket = UdpSocket::bind(addr)?;
    let fd = socket.as_fd();
    // Only a privileged process may pass the system's limit. Others get as much as it allows.
    for (forced, plain) in
        [(libc::SO_RCVBUFFORCE, libc::SO_RCVBUF), (libc::SO_SNDBUFFORCE, libc::SO_SNDBUF)]
    {
        sys::set_option(fd, libc::SOL_SOCKET, forced, KERNEL_BUFFER)
            .or_else(|_| sys::set_option(fd, libc::SOL_SOCKET, plain, KERNEL_BUFFER))?;
    }
    // A kernel without GRO delivers datagrams one by one, which is only slower.
    let _ = sys::set_option(fd, libc::SOL_UDP, libc::UDP_GRO, 1);
    if addr.ip().is_unspecified() {
        // An answer must leave from the address that was asked.
        sys::set_option(fd, libc::SOL_IP, libc::IP_PKTINFO, 1)?;
    }
    Ok(socket)
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.sender.socket().as_fd()
    }
}

impl Link for Socket {
    type Sender = SocketSender;

    fn receive<'a>(&'a mut self, batch: &mut Batch<'a>) -> &'a mut SocketSender {
        match self.receiver.refill(self.sender.socket().as_fd()) {
            Ok(()) => self.receiver.take(batch, &self.sender.counters),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => self.sender.error = Some(error),
        }
        &mut self.sender
    }

    fn sender(&mut self) -> &mut SocketSender {
        &mut self.sender
    }
}
