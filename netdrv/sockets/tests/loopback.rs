//! Both transports, on loopback.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsFd;
use std::time::Duration;

use skelf_packet::stream::{Event, Tcp};
use skelf_sockets::{Batch, Link, MAX_PAYLOAD, Peer, Sender, Socket, SocketTcp, wait_readable};

const ANY_PORT: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0);
const PATIENCE: Option<Duration> = Some(Duration::from_secs(60));

fn receive(socket: &mut Socket, count: usize) -> Vec<(Peer, Vec<u8>)> {
    let mut received = Vec::new();
    while received.len() < count {
        assert!(socket.wait(PATIENCE).unwrap(), "only {} of {count} came", received.len());
        let mut batch = Batch::new();
        socket.receive(&mut batch);
        received.extend(batch.iter().map(|datagram| (datagram.peer, datagram.payload.to_vec())));
    }
    received
}

#[test]
fn datagrams_keep_their_bounds_through_gso_and_gro() {
    let (mut from, mut to) = (Socket::bind(ANY_PORT).unwrap(), Socket::bind(ANY_PORT).unwrap());
    let lens = [[MAX_PAYLOAD; 50].as_slice(), &[700, 700, 1, 2, 3], &[9; 100]].concat();
    let sent: Vec<_> =
        lens.iter().enumerate().map(|(index, &len)| vec![index as u8; len]).collect();
    sent.iter()
        .for_each(|payload| assert!(from.sender().send_bytes(to.local_addr().into(), payload)));
    from.sender().flush();
    let mut received: Vec<_> =
        receive(&mut to, sent.len()).into_iter().map(|datagram| datagram.1).collect();
    received.sort();
    assert_eq!(received, sent);
    assert_eq!(from.counters().sent.get(), sent.len() as u64);
}

#[test]
fn any_member_of_a_group_answers_from_the_port_that_was_asked() {
    let mut group = (0..100).find_map(|_| Socket::bind_group(ANY_PORT, 2).ok()).unwrap();
    let mut client = Socket::bind(ANY_PORT).unwrap();
    client.sender().send_bytes(group[1].local_addr().into(), b"ask");
    client.sender().flush();
    let peer = receive(&mut group[1], 1)[0].0;
    group[0].sender().send_bytes(peer, b"answer");
    group[0].sender().flush();
    assert_eq!(receive(&mut client, 1)[0].0.addr, group[1].local_addr());
}

#[test]
fn an_oversized_datagram_is_dropped_and_counted() {
    let mut server = Socket::bind(ANY_PORT).unwrap();
    UdpSocket::bind(ANY_PORT).unwrap().send_to(&[0; MAX_PAYLOAD + 1], server.local_addr()).unwrap();
    assert!(server.wait(PATIENCE).unwrap());
    let mut batch = Batch::new();
    server.receive(&mut batch);
    assert!(batch.is_empty());
    drop(batch);
    assert_eq!(server.counters().malformed.get(), 1);
}

#[test]
fn a_taken_port_is_named() {
    let taken = Socket::bind(ANY_PORT).unwrap();
    let error = Socket::bind(taken.local_addr()).err().unwrap().to_string();
    assert!(error.contains(&taken.local_addr().to_string()), "{error}");
}

fn next_event(tcp: &mut SocketTcp) -> Event {
    assert!(wait_readable([tcp.as_fd()], PATIENCE).unwrap()[0]);
    let mut events = Vec::new();
    tcp.poll(0, &mut events);
    events[0]
}

#[test]
fn a_short_write_reports_ready_when_the_peer_reads_again() {
    let mut tcp = SocketTcp::new(Ipv4Addr::LOCALHOST, 1).unwrap();
    let free_port = || TcpListener::bind(ANY_PORT).unwrap().local_addr().unwrap().port();
    let port = (0..100).map(|_| free_port()).find(|&port| tcp.listen(port).is_ok()).unwrap();
    let mut client = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
    assert_eq!(next_event(&mut tcp), Event::Opened(0, port));

    let (chunk, mut total) = ([7; 1 << 16], 0);
    while total % chunk.len() == 0 {
        match tcp.write(0, &chunk).unwrap() {
            0 => break,
            written => total += written,
        }
    }
    client.read_exact(&mut vec![0; total]).unwrap();
    assert_eq!(next_event(&mut tcp), Event::Ready(0));
    assert_eq!(tcp.write(0, b"!"), Some(1));

    tcp.unlisten(port);
    client.write_all(b"bye").unwrap();
    assert_eq!(next_event(&mut tcp), Event::Ready(0));
    assert_eq!(tcp.read(0, &mut [0; 9]), Some(3), "a connection outlives its listener");
    drop(client);
    assert_eq!(next_event(&mut tcp), Event::Ready(0));
    assert_eq!(tcp.read(0, &mut [0; 9]), None);
}
