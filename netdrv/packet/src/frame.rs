//! The UDP fast path: reading and writing Ethernet, IPv4 and UDP headers.
//!
//! ```text
//! 0      6      12    14                          34          42
//! | to   | from | type | IPv4, 20 bytes or more    | UDP, 8    | payload
//! ```

use core::net::{Ipv4Addr, SocketAddrV4};

use crate::{Datagram, Frame, MAX_FRAME, MAX_PAYLOAD, Mac, Peer, TxQueue};

/// The length of an Ethernet header.
pub const ETHERNET_LEN: usize = 14;
/// The length of an IPv4 header without options.
pub const IPV4_LEN: usize = 20;
/// Where the payload starts in a frame that this module writes.
pub const HEADERS_LEN: usize = ETHERNET_LEN + IPV4_LEN + UDP_LEN;
const UDP_LEN: usize = 8;
/// Shorter frames are padded with zeros, so that no stale byte leaves.
const MIN_FRAME: usize = 60;
const TYPE_IPV4: u16 = 0x0800;
const TYPE_ARP: u16 = 0x0806;
const DHCP_CLIENT_PORT: u16 = 68;
const ICMP: u8 = 1;
const TCP: u8 = 6;
const UDP: u8 = 17;

/// This end's addresses.
#[derive(Clone, Copy, Debug)]
pub struct Local {
    /// The NIC's address.
    pub mac: Mac,
    /// Unspecified until DHCP has answered.
    pub ip: Ipv4Addr,
}

/// What a frame turned out to be.
#[derive(Clone, Copy, Debug)]
pub enum Parsed<'a> {
    /// A sound UDP datagram for this address.
    Udp(Datagram<'a>),
    /// A TCP segment for this address, with a sound checksum. The payload is the whole IP packet.
    Tcp(Datagram<'a>),
    /// ARP, ICMP or DHCP: the slow path's business.
    Other,
    /// Another machine's packet, or a protocol that is not served.
    Ignored,
    /// A bad length, header or checksum, or a fragment.
    Malformed,
}

/// Checks a frame and says what it is.
#[inline]
pub fn parse(frame: Frame<'_>, local: Ipv4Addr) -> Parsed<'_> {
    let Some((ethernet, packet)) = frame.bytes.split_first_chunk::<ETHERNET_LEN>() else {
        return Parsed::Malformed;
    };
    match be16(ethernet, 12) {
        _ if frame.bytes.len() > MAX_FRAME => Parsed::Malformed,
        TYPE_IPV4 => {
            parse_ipv4(ethernet, packet, frame.verified, local).unwrap_or(Parsed::Malformed)
        }
        TYPE_ARP => Parsed::Other,
        _ => Parsed::Ignored,
    }
}

#[inline]
fn parse_ipv4<'a>(
    ethernet: &[u8; ETHERNET_LEN],
    packet: &'a [u8],
    verified: bool,
    local: Ipv4Addr,
) -> Option<Parsed<'a>> {
    let ip = packet.first_chunk::<IPV4_LEN>()?;
    let packet = packet.get(..usize::from(be16(ip, 2)))?;
    let (header, body) = packet.split_at_checked(usize::from(ip[0] & 0xf) * 4)?;
    let fragment = be16(ip, 6) & 0x3fff != 0;
    if ip[0] >> 4 != 4 || header.len() < IPV4_LEN || fragment || fold(sum(header)) != 0xffff {
        return None;
    }
    let from = Ipv4Addr::new(ip[12], ip[13], ip[14], ip[15]);
    let to = Ipv4Addr::new(ip[16], ip[17], ip[18], ip[19]);
    let mine = to == local && !local.is_unspecified();
    if !matches!(ip[9], UDP | TCP) {
        return Some(if mine && ip[9] == ICMP { Parsed::Other } else { Parsed::Ignored });
    }
    let ports = body.first_chunk::<UDP_LEN>()?;
    let dhcp = ip[9] == UDP && be16(ports, 2) == DHCP_CLIENT_PORT;
    if !mine && !dhcp {
        return Some(Parsed::Ignored);
    }
    // An answer to a group address would reach machines that never asked, and one to no address
    // cannot be sent: smoltcp panics when it renews a lease that came from there.
    let is_group = ethernet[6] & 1 != 0 || from.is_multicast() || from.is_broadcast();
    if is_group || from.is_unspecified() || be16(ports, 0) == 0 {
        return None;
    }
    let sound = |body: &[u8]| {
        verified || fold(pseudo_sum(from, to, ip[9], body.len()) + sum(body)) == 0xffff
    };
    let mac = ethernet[6..12].try_into().ok()?;
    let peer =
        Peer { addr: SocketAddrV4::new(from, be16(ports, 0)), route: route(mac, be16(ports, 2)) };
    if ip[9] == TCP {
        return (body.len() >= 20 && sound(body))
            .then_some(Parsed::Tcp(Datagram { peer, payload: packet }));
    }
    let body = body.get(..usize::from(be16(ports, 4)))?;
    let payload = body.get(UDP_LEN..)?;
    let parsed = if dhcp { Parsed::Other } else { Parsed::Udp(Datagram { peer, payload }) };
    (be16(ports, 6) == 0 || sound(body)).then_some(parsed)
}

/// The route that sends from `local_port` to the next hop `mac`.
#[inline]
pub fn route(mac: Mac, local_port: u16) -> u64 {
    let mut bytes = [0; 8];
    bytes[..6].copy_from_slice(&mac);
    u64::from_be_bytes(bytes) | u64::from(local_port)
}

/// Writes the Ethernet header of an IPv4 packet that follows `route`.
#[inline]
pub fn write_ethernet(frame: &mut [u8], from: Mac, route: u64) {
    frame[..6].copy_from_slice(&route.to_be_bytes()[..6]);
    frame[6..12].copy_from_slice(&from);
    frame[12..ETHERNET_LEN].copy_from_slice(&TYPE_IPV4.to_be_bytes());
}

/// Pads a frame of `len` bytes to Ethernet's minimum, and returns its new length.
#[inline]
pub fn pad(frame: &mut [u8], len: usize) -> usize {
    if len < MIN_FRAME {
        frame[len..MIN_FRAME].fill(0);
    }
    len.max(MIN_FRAME)
}

/// Writes the headers around a payload of `len` bytes at [`HEADERS_LEN`]. Returns the frame's length.
#[inline]
pub fn write_udp(frame: &mut [u8], local: Local, peer: Peer, len: usize, offload: bool) -> usize {
    const DONT_FRAGMENT: u8 = 0x40;
    const TTL: u8 = 64;
    write_ethernet(frame, local.mac, peer.route);
    let udp_len = UDP_LEN + len;
    let [high, low] = ((IPV4_LEN + udp_len) as u16).to_be_bytes();
    let mut ip = [0; IPV4_LEN];
    ip[..10].copy_from_slice(&[0x45, 0, high, low, 0, 0, DONT_FRAGMENT, 0, TTL, UDP]);
    ip[12..16].copy_from_slice(&local.ip.octets());
    ip[16..].copy_from_slice(&peer.addr.ip().octets());
    let checksum = !fold(sum(&ip));
    ip[10..12].copy_from_slice(&checksum.to_le_bytes());
    frame[ETHERNET_LEN..][..IPV4_LEN].copy_from_slice(&ip);

    let udp = &mut frame[ETHERNET_LEN + IPV4_LEN..][..udp_len];
    let header = u64::from(peer.local_port()) << 48
        | u64::from(peer.addr.port()) << 32
        | (udp_len as u64) << 16;
    udp[..UDP_LEN].copy_from_slice(&header.to_be_bytes());
    let pseudo = pseudo_sum(local.ip, *peer.addr.ip(), UDP, udp_len);
    let checksum = if offload { fold(pseudo) } else { !fold(pseudo + sum(udp)) };
    // Zero would mean that there is no checksum.
    udp[6..UDP_LEN].copy_from_slice(&if checksum == 0 { 0xffff } else { checksum }.to_le_bytes());
    pad(frame, HEADERS_LEN + len)
}

/// Builds a datagram in the next buffer of `queue`. Returns its payload's length, or `None` if the
/// ring is full.
#[inline]
pub fn send_udp(
    queue: &mut dyn TxQueue,
    local: Local,
    peer: Peer,
    fill: impl FnOnce(&mut [u8]) -> usize,
) -> Option<usize> {
    let offload = queue.offloads_checksum();
    let frame = queue.buffer()?;
    let len = fill(&mut frame[HEADERS_LEN..][..MAX_PAYLOAD]);
    if len > 0 {
        let frame_len = write_udp(frame, local, peer, len, offload);
        queue.commit(frame_len, offload);
    }
    Some(len)
}

#[inline]
fn be16<const N: usize>(bytes: &[u8; N], at: usize) -> u16 {
    u16::from_be_bytes([bytes[at], bytes[at + 1]])
}

/// The Internet checksum's sum, taken over little-endian words: byte order does not change it.
#[inline]
fn sum(bytes: &[u8]) -> u64 {
    let (words, tail) = bytes.as_chunks::<8>();
    let tail = tail.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
    // The low halves' sum follows from the other two, so that no word has to be widened.
    let words = words.iter().map(|word| u64::from_le_bytes(*word));
    let (whole, high) = words.fold((tail, tail >> 32), |(whole, high), word| {
        (whole.wrapping_add(word), high + (word >> 32))
    });
    whole.wrapping_sub(high << 32) + high
}

#[inline]
fn pseudo_sum(from: Ipv4Addr, to: Ipv4Addr, protocol: u8, len: usize) -> u64 {
    let [high, low] = (len as u16).to_be_bytes();
    sum(&from.octets()) + sum(&to.octets()) + sum(&[0, protocol, high, low])
}

#[inline]
fn fold(sum: u64) -> u16 {
    let (sum, carry) = (sum as u32).overflowing_add((sum >> 32) as u32);
    let sum = sum + u32::from(carry);
    let (sum, carry) = (sum as u16).overflowing_add((sum >> 16) as u16);
    sum + u16::from(carry)
}

/// Parses any bytes, and checks that a datagram found in them survives being written again.
#[doc(hidden)]
pub fn fuzz(bytes: &[u8]) {
    let ip = bytes
        .get(30..)
        .and_then(<[u8]>::first_chunk)
        .map_or(Ipv4Addr::LOCALHOST, |ip| Ipv4Addr::from(*ip));
    for verified in [false, true] {
        let Parsed::Udp(datagram) = parse(Frame { bytes, verified }, ip) else { continue };
        if datagram.peer.local_port() == 0
            || datagram.peer.addr.port() == DHCP_CLIENT_PORT
            || ip.is_multicast()
            || ip.is_broadcast()
        {
            continue;
        }
        let mut frame = [0xaa; MAX_FRAME];
        frame[HEADERS_LEN..][..datagram.payload.len()].copy_from_slice(datagram.payload);
        let len = write_udp(
            &mut frame,
            Local { mac: [2; 6], ip },
            datagram.peer,
            datagram.payload.len(),
            false,
        );
        match parse(Frame { bytes: &frame[..len], verified: false }, *datagram.peer.addr.ip()) {
            Parsed::Udp(echo) => assert_eq!(echo.payload, datagram.payload),
            other => panic!("{other:?}"),
        }
    }
}

#[cfg(test)]
mod tests;
