use super::*;

const SERVER: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 15);
/// From 10.0.2.2:40000 to 10.0.2.15:7001.
const HELLO: &[u8; 47] = b"\x02\x00\x00\x00\x00\x0f\x02\x00\x00\x00\x00\x02\x08\x00\
    \x45\x00\x00\x21\x00\x00\x40\x00\x40\x11\x22\xbc\x0a\x00\x02\x02\x0a\x00\x02\x0f\
    \x9c\x40\x1b\x59\x00\x0d\xec\x57hello";

fn check(bytes: &[u8]) -> Parsed<'_> {
    parse(Frame { bytes, verified: false }, SERVER)
}

#[test]
fn a_literal_frame_gives_its_peer_and_payload() {
    let Parsed::Udp(datagram) = check(HELLO) else { panic!("not UDP") };
    assert_eq!(datagram.payload, b"hello");
    assert_eq!(datagram.peer.addr, "10.0.2.2:40000".parse().unwrap());
    assert_eq!(datagram.peer.route, route([2, 0, 0, 0, 0, 2], 7001));
}

#[test]
fn a_written_frame_matches_the_literal_and_is_padded_with_zeros() {
    let mut frame = [0xaa; MAX_FRAME];
    frame[HEADERS_LEN..][..5].copy_from_slice(b"hello");
    let local = Local { mac: [2, 0, 0, 0, 0, 2], ip: Ipv4Addr::new(10, 0, 2, 2) };
    let peer =
        Peer { addr: SocketAddrV4::new(SERVER, 7001), route: route([2, 0, 0, 0, 0, 15], 40000) };
    assert_eq!(write_udp(&mut frame, local, peer, 5, false), 60);
    assert_eq!(&frame[..47], HELLO);
    assert_eq!(frame[47..60], [0; 13]);
}

#[test]
fn a_truncated_frame_or_a_flipped_bit_is_malformed() {
    for len in 0..HELLO.len() {
        assert!(matches!(check(&HELLO[..len]), Parsed::Malformed), "cut to {len}");
    }
    for bit in ETHERNET_LEN * 8..HELLO.len() * 8 {
        let mut frame = *HELLO;
        frame[bit / 8] ^= 1 << (bit % 8);
        assert!(matches!(check(&frame), Parsed::Malformed), "bit {bit}");
    }
}

#[test]
fn no_bytes_panic_the_parser() {
    let mut rng = fastrand::Rng::with_seed(2);
    for _ in 0..50_000 {
        let mut frame = HELLO.to_vec();
        frame.resize(rng.usize(34..80), 0);
        for _ in 0..rng.usize(0..4) {
            let at = rng.usize(..frame.len());
            frame[at] = rng.u8(..);
        }
        frame[24..26].fill(0);
        let checksum = !fold(sum(&frame[14..34]));
        frame[24..26].copy_from_slice(&checksum.to_le_bytes());
        fuzz(&frame);
    }
}
