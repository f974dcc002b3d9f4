//! The system calls that `std` lacks.
#![allow(unsafe_code)]

use std::io;
use std::mem::{MaybeUninit, zeroed};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr;
use std::time::Duration;

use libc::c_int;

/// The most messages in one system call: a whole batch, so that a shorter one shows the socket empty.
pub(crate) const MESSAGES: usize = skelf_packet::BATCH;
/// The distance between receive buffers. It holds the largest GRO message, and is no power of two
/// so that the buffers start in different cache sets.
pub(crate) const STRIDE: usize = 65_536 + 1_600;

/// One datagram, or several of `segment` bytes each, of which the last may be shorter.
#[derive(Clone, Copy)]
pub(crate) struct Message {
    pub remote: SocketAddrV4,
    /// Unspecified unless the socket is bound to every address.
    pub local: Ipv4Addr,
    pub start: usize,
    pub len: usize,
    pub segment: usize,
}

/// What the header of one message points at.
#[repr(C)]
struct Parts {
    control: [u64; 8],
    buffer: libc::iovec,
    name: libc::sockaddr_in,
}

pub(crate) fn check<T: Default + PartialOrd>(result: T) -> io::Result<T> {
    if result < T::default() { Err(io::Error::last_os_error()) } else { Ok(result) }
}

pub(crate) fn set_option(
    fd: BorrowedFd<'_>,
    level: c_int,
    name: c_int,
    value: c_int,
) -> io::Result<()> {
    let len = size_of::<c_int>() as libc::socklen_t;
    // SAFETY: the pointer and length describe `value`.
    check(unsafe { libc::setsockopt(fd.as_raw_fd(), level, name, (&raw const value).cast(), len) })
        .map(drop)
}

/// Waits until one of `fds` is readable, a signal arrives or `timeout` passes. Says which are readable.
pub fn wait_readable<const N: usize>(
    fds: [BorrowedFd<'_>; N],
    timeout: Option<Duration>,
) -> io::Result<[bool; N]> {
    let mut polls =
        fds.map(|fd| libc::pollfd { fd: fd.as_raw_fd(), events: libc::POLLIN, revents: 0 });
    let timeout = timeout.map(|time| libc::timespec {
        tv_sec: time.as_secs().min(i32::MAX as u64) as i64,
        tv_nsec: time.subsec_nanos().into(),
    });
    let timeout = timeout.as_ref().map_or(ptr::null(), ptr::from_ref);
    // SAFETY: `polls` has N entries, and the timeout is null or outlives the call.
    match check(unsafe { libc::ppoll(polls.as_mut_ptr(), N as libc::nfds_t, timeout, ptr::null()) })
    {
        Err(error) if error.kind() != io::ErrorKind::Interrupted => Err(error),
        _ => Ok(polls.map(|poll| poll.revents != 0)),
    }
}

fn socket_address(addr: SocketAddrV4) -> libc::sockaddr_in {
    libc::sockaddr_in {
        sin_family: libc::AF_INET as libc::sa_family_t,
        sin_port: addr.port().to_be(),
        sin_addr: libc::in_addr { s_addr: addr.ip().to_bits().to_be() },
        sin_zero: [0; 8],
    }
}

fn header(parts: &mut Parts) -> libc::mmsghdr {
    // SAFETY: all zeros is a valid header.
    let mut header: libc::mmsghdr = unsafe { zeroed() };
    header.msg_hdr.msg_name = (&raw mut parts.name).cast();
    header.msg_hdr.msg_namelen = size_of::<libc::sockaddr_in>() as libc::socklen_t;
    header.msg_hdr.msg_iov = &raw mut parts.buffer;
    header.msg_hdr.msg_iovlen = 1;
    header.msg_hdr.msg_control = parts.control.as_mut_ptr().cast();
    header
}

/// Receive buffers, with headers that are built once: most polls find nothing.
pub(crate) struct Inbox {
    bytes: Vec<u8>,
    parts: Vec<Parts>,
    headers: Vec<libc::mmsghdr>,
}

// SAFETY: the pointers lead into the vectors, which move with the inbox and are never resized.
unsafe impl Send for Inbox {}

impl Inbox {
    const CONTROL_LEN: usize = size_of::<[u64; 8]>();

    pub fn new() -> Self {
        let mut bytes = vec![0; MESSAGES * STRIDE];
        let name = socket_address(SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0));
        let buffers = bytes
            .chunks_mut(STRIDE)
            .map(|buffer| libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: STRIDE });
        let mut parts: Vec<_> =
            buffers.map(|buffer| Parts { control: [0; 8], buffer, name }).collect();
        let mut headers: Vec<_> = parts.iter_mut().map(header).collect();
        headers
            .iter_mut()
            .for_each(|header| header.msg_hdr.msg_controllen = Self::CONTROL_LEN as _);
        Self { bytes, parts, headers }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Appends what has arrived to `messages`, without waiting.
    pub fn receive(&mut self, fd: BorrowedFd<'_>, messages: &mut Vec<Message>) -> io::Result<()> {
        let headers = self.headers.as_mut_ptr();
        // SAFETY: there are MESSAGES headers, and each points at buffers that `self` owns.
        let count = check(unsafe {
            libc::recvmmsg(
                fd.as_raw_fd(),
                headers,
                MESSAGES as _,
                libc::MSG_DONTWAIT,
                ptr::null_mut(),
            )
        })?;
        for (index, header) in self.headers[..count as usize].iter_mut().enumerate() {
            let (name, len) = (self.parts[index].name, header.msg_len as usize);
            let remote = SocketAddrV4::new(
                u32::from_be(name.sin_addr.s_addr).into(),
                u16::from_be(name.sin_port),
            );
            let mut message = Message {
                remote,
                local: Ipv4Addr::UNSPECIFIED,
                start: index * STRIDE,
                len,
                segment: len,
            };
            read_controls(&header.msg_hdr, &mut message);
            header.msg_hdr.msg_controllen = Self::CONTROL_LEN as _;
            messages.push(message);
        }
        Ok(())
    }
}

fn read_controls(header: &libc::msghdr, message: &mut Message) {
    // SAFETY: the kernel filled the control buffer, and each control's type fixes its data's type.
    unsafe {
        let mut control = libc::CMSG_FIRSTHDR(header);
        while !control.is_null() {
            let data = libc::CMSG_DATA(control);
            match ((*control).cmsg_level, (*control).cmsg_type) {
                (libc::SOL_UDP, libc::UDP_GRO) => {
                    message.segment = data.cast::<c_int>().read_unaligned() as usize
                }
                (libc::SOL_IP, libc::IP_PKTINFO) => {
                    let info = data.cast::<libc::in_pktinfo>().read_unaligned();
                    message.local = u32::from_be(info.ipi_spec_dst.s_addr).into();
                }
                _ => {}
            }
            control = libc::CMSG_NXTHDR(header, control);
        }
    }
}

/// Appends a control to a header made by [`header`], whose buffer has room for both that are used.
fn write_control<T>(header: &mut libc::msghdr, level: c_int, kind: c_int, value: T) {
    // SAFETY: the control buffer is aligned, and the assertion keeps the writes inside it.
    unsafe {
        let end = header.msg_controllen + libc::CMSG_SPACE(size_of::<T>() as u32) as usize;
        assert!(end <= Inbox::CONTROL_LEN);
        let control = header.msg_control.byte_add(header.msg_controllen).cast::<libc::cmsghdr>();
        (*control).cmsg_len = libc::CMSG_LEN(size_of::<T>() as u32) as _;
        (*control).cmsg_level = level;
        (*control).cmsg_type = kind;
        libc::CMSG_DATA(control).cast::<T>().write_unaligned(value);
        header.msg_controllen = end;
    }
}

/// Sends leading `messages`, which lie in `bytes`, without waiting. Returns how many: at least one.
pub(crate) fn send(fd: BorrowedFd<'_>, bytes: &[u8], messages: &[Message]) -> io::Result<usize> {
    let mut parts = [const { MaybeUninit::<Parts>::uninit() }; MESSAGES];
    let mut headers = [const { MaybeUninit::<libc::mmsghdr>::uninit() }; MESSAGES];
    for ((message, parts), slot) in messages.iter().zip(&mut parts).zip(&mut headers) {
        let payload = &bytes[message.start..][..message.len];
        let buffer =
            libc::iovec { iov_base: payload.as_ptr().cast_mut().cast(), iov_len: payload.len() };
        let parts =
            parts.write(Parts { control: [0; 8], buffer, name: socket_address(message.remote) });
        let header = &mut slot.write(header(parts)).msg_hdr;
        if message.len > message.segment {
            write_control(header, libc::SOL_UDP, libc::UDP_SEGMENT, message.segment as u16);
        }
        if !message.local.is_unspecified() {
            let from = libc::in_addr { s_addr: message.local.to_bits().to_be() };
            let info = libc::in_pktinfo { ipi_ifindex: 0, ipi_spec_dst: from, ipi_addr: from };
            write_control(header, libc::SOL_IP, libc::IP_PKTINFO, info);
        }
    }
    let count = messages.len().min(MESSAGES) as u32;
    // SAFETY: the first `count` headers are initialised, and point at memory that outlives the call.
    check(unsafe {
        libc::sendmmsg(fd.as_raw_fd(), headers.as_mut_ptr().cast(), count, libc::MSG_DONTWAIT)
    })
    .map(|sent| sent as usize)
}
