//! The three messages on the socket.
//!
//! ```text
//! server  Greeting  version, nonce
//! client  Proof     version, tenant, key, nonce, keyed hash
//! server  Verdict   version, code, flags, keyed hash; on success the heap, the pulse and the link
//! ```
//!
//! Anybody can bind an abstract socket, so the secret is never sent, the server proves it too, and each
//! hash covers the socket's name, which makes it useless at any other.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::SocketAddrV4;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};

use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use skelf_wire::{Secret, keyed_hash};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Side;

/// The first byte of every message. It covers the link's layout too.
pub const VERSION: u8 = 1;
const MAX_FILES: usize = 3;

/// [`Verdict::code`]: the files follow.
pub const ACCEPTED: u8 = 0;
/// [`Verdict::code`]: no such key.
pub const WRONG_KEY: u8 = 1;
/// [`Verdict::code`]: the tenant does not allow local clients.
pub const NOT_LOCAL: u8 = 2;
/// [`Verdict::code`]: the tenant has all the connections that it may.
pub const TOO_MANY: u8 = 3;

/// [`Verdict::flags`]: a write may be in the heap before it is on disk, so gets must ask the server.
pub const DURABLE: u8 = 1;
/// [`Verdict::flags`]: the server wants to hear which records are being read.
pub const CACHE: u8 = 2;

/// The server's first message.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
#[allow(missing_docs, reason = "the module's comment lists the fields")]
pub struct Greeting {
    pub version: u8,
    pub nonce: [u8; 16],
}

/// The client's answer.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
#[allow(missing_docs, reason = "the module's comment lists the fields")]
pub struct Proof {
    pub version: u8,
    pub tenant: U64,
    pub key: U32,
    pub nonce: [u8; 16],
    pub hash: [u8; 16],
}

/// The server's last message.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
#[allow(missing_docs, reason = "the module's comment lists the fields")]
pub struct Verdict {
    pub version: u8,
    pub code: u8,
    pub flags: u8,
    pub hash: [u8; 16],
}

fn name(management: SocketAddrV4) -> String {
    format!("skelf-local/{management}")
}

/// The socket of the server whose management port is bound to `management`.
pub fn socket_address(management: SocketAddrV4) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(name(management))
}

/// A fresh nonce.
pub fn nonce() -> io::Result<[u8; 16]> {
    let mut nonce = [0; 16];
    rustix::rand::getrandom(&mut nonce, rustix::rand::GetRandomFlags::empty())?;
    Ok(nonce)
}

/// The hash by which `side` proves `secret`.
pub fn prove(
    side: Side,
    secret: &Secret,
    management: SocketAddrV4,
    greeting: &Greeting,
    proof: &Proof,
) -> [u8; 16] {
    keyed_hash(secret, &[name(management).as_bytes(), &[side as u8], &greeting.nonce, &proof.nonce])
}

/// Compares two hashes in one step.
pub fn same(a: [u8; 16], b: [u8; 16]) -> bool {
    u128::from_le_bytes(a) == u128::from_le_bytes(b)
}

/// Sends a message, and up to three files with it.
pub fn send(
    socket: &UnixStream,
    message: &(impl IntoBytes + Immutable),
    files: &[BorrowedFd],
) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FILES))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !files.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(files));
    }
    let sent = net::sendmsg(
        socket,
        &[IoSlice::new(message.as_bytes())],
        &mut control,
        SendFlags::NOSIGNAL,
    )?;
    if sent == size_of_val(message) { Ok(()) } else { Err(io::ErrorKind::WriteZero.into()) }
}

/// Receives a message, which was sent in one piece, and the files that came with it.
pub fn receive<T: FromBytes + IntoBytes>(socket: &UnixStream) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FILES))];
    let (mut message, mut control) = (T::new_zeroed(), RecvAncillaryBuffer::new(&mut space));
    let bytes = message.as_mut_bytes();
    let received = rustix::io::retry_on_intr(|| {
        net::recvmsg(socket, &mut [IoSliceMut::new(bytes)], &mut control, RecvFlags::CMSG_CLOEXEC)
    })?;
    if received.bytes == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    } else if received.bytes != bytes.len() || bytes[0] != VERSION {
        return Err(io::Error::other("the other side speaks another version"));
    }
    let files = control.drain().find_map(|part| match part {
        RecvAncillaryMessage::ScmRights(files) => Some(files.collect()),
        _ => None,
    });
    Ok((message, files.unwrap_or_default()))
}

/// Wakes the other side, and never waits. If the socket is full, a wake-up is waiting already.
pub fn wake(socket: impl AsFd) {
    let _ = net::send(socket, &[VERSION], SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
}
