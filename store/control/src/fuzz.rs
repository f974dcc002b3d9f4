//! Entries for the fuzz targets and the seeded property tests.

use alloc::vec::Vec;
use core::net::{Ipv4Addr, SocketAddrV4};

use crate::channel::{Client, Grant, MAX_DATAGRAM, Peer, Server};
use crate::{Identity, Request, Response, SecretKey};

/// Whatever decodes must encode to something that decodes the same.
pub fn messages(bytes: &[u8]) {
    if let Ok(request) = Request::decode(bytes) {
        assert_eq!(Request::decode(&request.encode()).map(|r| r.encode()), Ok(request.encode()));
    }
    if let Ok(response) = Response::decode(bytes) {
        assert_eq!(Response::decode(&response.encode()).map(|r| r.encode()), Ok(response.encode()));
    }
}

/// Hands `bytes` to both ends at every step of an exchange. No forged request may run.
pub fn datagrams(bytes: &[u8]) {
    let peer = Peer { addr: SocketAddrV4::new(Ipv4Addr::LOCALHOST, 9), route: 0 };
    let key = SecretKey::from_bytes([1; 32]);
    let mut server = Server::new(key.clone(), [2; 32]);
    let mut client = Client::new(Identity::Operator(key), None, [3; 32], u64::MAX);
    client.start(0, b"genuine".into(), false);
    while let Some(datagram) = client.poll_transmit(0, &mut [0; MAX_DATAGRAM]) {
        let mut replies = Vec::new();
        let mut send = |_, reply: &[u8]| replies.push(reply.to_vec());
        server.receive(0, peer, bytes, &mut |_, reply| assert!(reply.len() <= bytes.len()));
        server.receive(0, peer, datagram, &mut send);
        server.handshake(0, |_, _| Some(Grant { who: (), account: 0, max_request: 64 }), &mut send);
        if let Some(call) = server.next_call(|_| 0) {
            assert_eq!(call.request, b"genuine");
        }
        client.receive(0, bytes);
        replies.iter().for_each(|reply| client.receive(0, reply));
    }
}
