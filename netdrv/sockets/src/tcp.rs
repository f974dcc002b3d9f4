//! One thread's TCP, on `epoll`.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use libc::{EPOLL_CTL_ADD, EPOLL_CTL_DEL, EPOLL_CTL_MOD, EPOLLIN, EPOLLOUT};
use skelf_packet::stream::{Event, StreamId, Tcp};
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};

use crate::epoll::Epoll;

/// Marks a listener's token, whose low bits are its port. Any other token is a stream id.
const LISTENER: u64 = 1 << 63;
const BACKLOG: i32 = 4096;
/// How long to leave a listener alone after running out of descriptors.
const PAUSE_NS: u64 = 100_000_000;
const KEEP_ALIVE: Duration = Duration::from_secs(60);

/// The listeners of a group. Sharing them, unlike `SO_REUSEPORT`, refuses a port that another
/// server holds.
type Listeners = Arc<Mutex<Vec<(u16, Weak<TcpListener>)>>>;

struct Connection {
    stream: TcpStream,
    /// The last write was short, so epoll watches for room and not for input.
    blocked: bool,
}

/// The TCP connections of one thread. Its descriptor is readable when a poll would find something.
pub struct SocketTcp {
    ip: Ipv4Addr,
    epoll: Epoll,
    group: Listeners,
    listeners: Vec<(u16, Arc<TcpListener>)>,
    paused_until_ns: Option<u64>,
    max_connections: usize,
    connections: Vec<Option<Connection>>,
    free: Vec<StreamId>,
}

fn bind(addr: SocketAddrV4) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM.nonblocking(), None)?;
    socket.set_reuse_address(true)?;
    // Accepted sockets inherit these.
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEP_ALIVE))?;
    socket.bind(&addr.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

impl SocketTcp {
    /// Starts a group that listens on `ip`. Each member holds up to `max_connections`, and closes
    /// any more at once.
    pub fn new(ip: Ipv4Addr, max_connections: usize) -> io::Result<Self> {
        let (group, listeners, connections, free) = Default::default();
        Ok(Self {
            ip,
            epoll: Epoll::new()?,
            group,
            listeners,
            paused_until_ns: None,
            max_connections,
            connections,
            free,
        })
    }

    /// Another member of this group. Members share a port's listener: whichever polls first accepts.
    pub fn another(&self) -> io::Result<Self> {
        Ok(Self { group: self.group.clone(), ..Self::new(self.ip, self.max_connections)? })
    }

    fn join(&mut self, port: u16) -> io::Result<()> {
        let mut group = self.group.lock().unwrap_or_else(PoisonError::into_inner);
        group.retain(|(_, listener)| listener.strong_count() > 0);
        let listener =
            match group.iter().find(|entry| entry.0 == port).and_then(|entry| entry.1.upgrade()) {
                Some(listener) => listener,
                None => {
                    let listener = Arc::new(bind(SocketAddrV4::new(self.ip, port))?);
                    group.push((port, Arc::downgrade(&listener)));
                    listener
                }
            };
        self.epoll.control(EPOLL_CTL_ADD, listener.as_fd(), EPOLLIN, LISTENER | u64::from(port))?;
        self.listeners.push((port, listener));
        Ok(())
    }

    fn pause(&mut self, until_ns: Option<u64>) {
        self.paused_until_ns = until_ns;
        let events = if until_ns.is_some() { 0 } else { EPOLLIN };
        for (port, listener) in &self.listeners {
            // Changing a registration allocates nothing, so it cannot fail.
            let _ = self.epoll.control(
                EPOLL_CTL_MOD,
                listener.as_fd(),
                events,
                LISTENER | u64::from(*port),
            );
        }
    }

    /// Accepts one connection, so that a burst spreads over the group.
    fn accept(&mut self, port: u16) -> io::Result<Option<StreamId>> {
        let Some((_, listener)) = self.listeners.iter().find(|entry| entry.0 == port) else {
            return Ok(None);
        };
        let stream = TcpStream::from(
            SockRef::from(&**listener).accept4(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC)?.0,
        );
        let id = self.free.last().copied().unwrap_or(self.connections.len());
        if id >= self.max_connections {
            return Ok(None);
        }
        self.epoll.control(EPOLL_CTL_ADD, stream.as_fd(), EPOLLIN, id as u64)?;
        if self.free.pop().is_none() {
            self.connections.push(None);
        }
        self.connections[id] = Some(Connection { stream, blocked: false });
        Ok(Some(id))
    }
}

impl AsFd for SocketTcp {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.0.as_fd()
    }
}

impl Tcp for SocketTcp {
    fn listen(&mut self, port: u16) -> Result<(), String> {
        self.join(port).map_err(|error| format!("cannot listen on TCP {}:{port}: {error}", self.ip))
    }

    fn unlisten(&mut self, port: u16) {
        for (_, listener) in self.listeners.extract_if(.., |entry| entry.0 == port) {
            // Other members may keep the socket open, so it does not leave this epoll by itself.
            let _ = self.epoll.control(EPOLL_CTL_DEL, listener.as_fd(), 0, 0);
        }
    }

    fn poll(&mut self, now_ns: u64, events: &mut Vec<Event>) {
        if self.listeners.is_empty() && self.free.len() == self.connections.len() {
            self.paused_until_ns = None;
            return;
        }
        if self.paused_until_ns.is_some_and(|until_ns| now_ns >= until_ns) {
            self.pause(None);
        }
        for token in self.epoll.ready() {
            if token & LISTENER == 0 {
                events.push(Event::Ready(token as StreamId));
                continue;
            }
            match self.accept(token as u16) {
                Ok(id) => events.extend(id.map(|id| Event::Opened(id, token as u16))),
                Err(error)
                    if is_transient(&error) || error.kind() == ErrorKind::ConnectionAborted => {}
                Err(_) => self.pause(Some(now_ns + PAUSE_NS)),
            }
        }
    }

    fn read(&mut self, id: StreamId, buffer: &mut [u8]) -> Option<usize> {
        match self.connections.get_mut(id)?.as_mut()?.stream.read(buffer) {
            Ok(len) => (len > 0).then_some(len),
            Err(error) => is_transient(&error).then_some(0),
        }
    }

    fn write(&mut self, id: StreamId, bytes: &[u8]) -> Option<usize> {
        let connection = self.connections.get_mut(id)?.as_mut()?;
        let written = connection
            .stream
            .write(bytes)
            .map_or_else(|error| is_transient(&error).then_some(0), Some)?;
        let blocked = written < bytes.len();
        if std::mem::replace(&mut connection.blocked, blocked) != blocked {
            let events = if blocked { EPOLLOUT } else { EPOLLIN };
            self.epoll.control(EPOLL_CTL_MOD, connection.stream.as_fd(), events, id as u64).ok()?;
        }
        Some(written)
    }

    fn close(&mut self, id: StreamId) {
        if let Some(connection) = self.connections.get_mut(id).and_then(Option::take) {
            // A child process that has not yet called exec shares the socket, and would keep it here.
            let _ = self.epoll.control(EPOLL_CTL_DEL, connection.stream.as_fd(), 0, 0);
            self.free.push(id);
        }
    }

    fn deadline_ns(&self) -> Option<u64> {
        self.paused_until_ns
    }
}
