//! One TCP connection. It has a socket set to itself, because smoltcp searches a set from end to
//! end for every packet.

use alloc::vec;

use skelf_packet::Peer;
use smoltcp::iface::{SocketHandle, SocketSet, SocketStorage};
use smoltcp::socket::tcp::{Socket, SocketBuffer, State};
use smoltcp::time::Duration;

/// Each way. Protocols keep longer messages themselves, so this only sets the window.
const BUFFER_LEN: usize = 8 << 10;
/// For a handshake to finish, and for a closed connection's peer to close too.
const SHORT_TIMEOUT_NS: u64 = 30_000_000_000;
const KEEP_ALIVE: Duration = Duration::from_secs(60);
const SILENCE: Duration = Duration::from_secs(200);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Handshake,
    /// The host knows the connection, so its id must last until the host closes it.
    Open,
    Closing,
}

pub(super) struct Connection {
    pub sockets: SocketSet<'static>,
    handle: SocketHandle,
    pub peer: Peer,
    pub stage: Stage,
    /// When a connection that is not open is given up.
    pub expires_ns: u64,
    pub poll_ns: u64,
    /// The last write was short.
    pub blocked: bool,
    /// It is in the list of connections that may have something to send or to report.
    pub touched: bool,
}

impl Connection {
    pub fn listen(peer: Peer, now_ns: u64) -> Option<Self> {
        let buffer = || SocketBuffer::new(vec![0; BUFFER_LEN]);
        let mut socket = Socket::new(buffer(), buffer());
        socket.set_nagle_enabled(false);
        // Output is sent after the host has answered, so the answer carries the acknowledgement.
        socket.set_ack_delay(None);
        socket.listen(peer.local_port()).ok()?;
        let mut sockets = SocketSet::new(vec![SocketStorage::EMPTY]);
        let handle = sockets.add(socket);
        let expires_ns = now_ns + SHORT_TIMEOUT_NS;
        Some(Self {
            sockets,
            handle,
            peer,
            stage: Stage::Handshake,
            expires_ns,
            poll_ns: 0,
            blocked: false,
            touched: false,
        })
    }

    pub fn socket(&mut self) -> &mut Socket<'static> {
        self.sockets.get_mut(self.handle)
    }

    /// Opens the connection if its handshake has just finished.
    pub fn open(&mut self) -> bool {
        let opens = self.stage == Stage::Handshake && self.socket().may_send();
        if opens {
            (self.stage, self.expires_ns) = (Stage::Open, u64::MAX);
            self.socket().set_keep_alive(Some(KEEP_ALIVE));
            self.socket().set_timeout(Some(SILENCE));
        }
        opens
    }

    pub fn close(&mut self, now_ns: u64) {
        (self.stage, self.expires_ns) = (Stage::Closing, now_ns + SHORT_TIMEOUT_NS);
        self.socket().close();
    }

    pub fn is_ready(&mut self) -> bool {
        let (open, blocked, socket) = (self.stage == Stage::Open, self.blocked, self.socket());
        open && if blocked {
            socket.can_send() || !socket.may_send()
        } else {
            socket.can_recv() || !socket.may_recv()
        }
    }

    pub fn is_finished(&mut self) -> bool {
        self.stage != Stage::Open
            && matches!(self.socket().state(), State::Closed | State::Listen | State::TimeWait)
    }
}
