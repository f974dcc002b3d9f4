//! A client and an echo server, in two processes, over memif with no huge pages.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use skelf_dpdk::DpdkLink;
use skelf_packet::{Batch, Link, MAX_PAYLOAD, Ports, Sender};
use skelf_stack::{Addressing, Network, Options};

const SERVER: Ipv4Addr = Ipv4Addr::new(10, 9, 0, 1);
const PORTS: Ports = Ports { management: 7400, workers: 2 };
const PATIENCE: Duration = Duration::from_secs(120);
const SOCKET_VARIABLE: &str = "SKELF_MEMIF_ECHO";

fn arguments(role: &str, socket: &str) -> String {
    let device = format!("net_memif0,role={role},socket={socket},socket-abstract=no");
    format!("--no-huge --no-pci --no-shconf --no-telemetry -m 128 --vdev {device} -- queues=2")
}

/// Echoes until standard input closes. A datagram that had to change queues is not answered.
fn echo(socket: &str) -> ! {
    let nic = skelf_dpdk::open(&arguments("server", socket), PORTS).unwrap();
    assert_eq!(nic.queues.len(), 2);
    let addressing = Addressing::Static { ip: SERVER, prefix: 24, gateway: None };
    let options = Options {
        ports: PORTS,
        control_tcp: None,
        addressing,
        max_connections: 1,
        seed: 1,
        wake: Box::new(|core| assert_eq!(core, 0)),
    };
    let (mut network, start) = (Network::new(nic, options), Instant::now());
    std::thread::spawn(|| std::process::exit(std::io::stdin().lines().count() as i32));
    loop {
        network.control.0.upkeep(start.elapsed().as_nanos() as u64, &mut |_| {});
        for (link, _) in &mut network.workers {
            let mut batch = Batch::new();
            let sender = link.receive(&mut batch);
            batch
                .iter()
                .for_each(|datagram| assert!(sender.send_bytes(datagram.peer, datagram.payload)));
            sender.flush();
        }
        std::thread::sleep(Duration::from_micros(100));
    }
}

#[test]
fn datagrams_of_every_size_cross_memif_on_their_workers_queues() {
    if let Ok(socket) = std::env::var(SOCKET_VARIABLE) {
        echo(&socket);
    }
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("memif");
    let mut server = Command::new(std::env::current_exe().unwrap())
        .env(SOCKET_VARIABLE, &socket)
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    let start = Instant::now();
    let wait = || {
        assert!(start.elapsed() < PATIENCE, "the server does not answer");
        std::thread::sleep(Duration::from_micros(100));
    };
    while !socket.exists() {
        wait();
    }
    let local = SocketAddrV4::new(Ipv4Addr::new(10, 9, 0, 2), 5000);
    let mut link = DpdkLink::open(
        &arguments("client", socket.to_str().unwrap()),
        local,
        SERVER,
        PORTS,
        PATIENCE,
    )
    .unwrap();
    let port = |len: usize| PORTS.data(len % 2);
    for lens in (1..=MAX_PAYLOAD).collect::<Vec<_>>().chunks(100) {
        for &len in lens {
            assert!(
                link.sender()
                    .send_bytes(SocketAddrV4::new(SERVER, port(len)).into(), &vec![len as u8; len])
            );
        }
        link.sender().flush();
        let mut echoed = Vec::new();
        while echoed.len() < lens.len() {
            wait();
            let mut batch = Batch::new();
            link.receive(&mut batch);
            for datagram in batch {
                let len = datagram.payload.len();
                assert_eq!(
                    (datagram.peer.addr.port(), datagram.payload),
                    (port(len), &vec![len as u8; len][..])
                );
                echoed.push(len);
            }
        }
        echoed.sort();
        assert_eq!(echoed, lens);
    }
    server.wait().unwrap();
}
