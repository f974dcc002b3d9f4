//! Cards, queues, damaged packets and many connections.

use std::io::{Read, Write};
use std::net::{SocketAddrV4, TcpStream};

use skelf_packet::frame::{self, HEADERS_LEN, Local};
use skelf_packet::{MAX_FRAME, Peer};
use skelf_qemu_tests::{
    Host, Options, PATIENCE, Server, Tenant, allow_open_files, enter_network_namespace, ip,
    send_frame, wait_until,
};
use skelf_wire::stats::WorkerStats;

use crate::machines::store_stats;

/// The MAC address that QEMU gives its first card.
const GUEST_MAC: [u8; 6] = [0x52, 0x54, 0, 0x12, 0x34, 0x56];

/// Boots the appliance on a tap, in a namespace of this thread's own.
fn on_tap(host: Host, workers: u16, flags: &str) -> Server {
    enter_network_namespace();
    let queues = if host == Host::Virtio && workers > 1 { "multi_queue" } else { "" };
    ip(&format!("tuntap add dev tap0 mode tap {queues}"));
    ip("address add 192.0.2.1/24 dev tap0");
    ip("link set tap0 up");
    let config = Some("address = \"192.0.2.2/24\"".into());
    Server::start(
        Options { host, workers, config, ..Options::default() }.flags("--tap tap0").flags(flags),
    )
}

fn total(server: &Server, count: fn(&WorkerStats) -> u64) -> u64 {
    store_stats(server).workers.iter().map(count).sum()
}

fn assert_serves_a_large_value(tenant: &Tenant) {
    let mut value = vec![0; 1 << 20];
    fastrand::Rng::with_seed(1).fill(&mut value);
    let mut client = tenant.client();
    client.put(0, b"large", &value).unwrap();
    assert!(client.get(0, b"large").unwrap().unwrap().value == value);
}

/// Datagrams that the server never answers, so a tap cannot learn their queue from replies.
fn assert_the_card_steers(server: &Server) {
    const COUNT: u64 = 200;
    let socket = server.stranger();
    let kept = |worker: &WorkerStats| worker.queue_packets - worker.steered;
    for (index, before) in store_stats(server).workers.iter().enumerate() {
        let port = server.address().port() + 1 + index as u16;
        for _ in 0..COUNT {
            socket.send_to(&[0xff], (*server.address().ip(), port)).unwrap();
        }
        wait_until("a worker's own queue has brought its datagrams", || {
            kept(&store_stats(server).workers[index]) >= kept(before) + COUNT
        });
    }
}

fn assert_damaged_frames_are_counted(server: &Server) {
    let local = Local { mac: [2, 0, 0, 0, 0, 9], ip: [192, 0, 2, 9].into() };
    let peer = Peer { addr: server.address(), route: frame::route(GUEST_MAC, 9) };
    let mut sound = [0; MAX_FRAME];
    let len = frame::write_udp(&mut sound, local, peer, 100, false);
    // They name the management port, so only the fast path can have counted them for a worker.
    let (ip_checksum, udp_length, payload) = (24, 38, HEADERS_LEN + 50);
    for at in [ip_checksum, udp_length, payload] {
        let before = total(server, |worker| worker.malformed);
        let mut damaged = sound;
        damaged[at] ^= 1;
        send_frame("tap0", &damaged[..len]);
        wait_until("the frame is counted", || total(server, |worker| worker.malformed) > before);
    }
}

fn assert_the_card_works(host: Host, flags: &str) {
    let server = on_tap(host, 3, &format!("--behind-bridge --iommu {flags}"));
    assert_damaged_frames_are_counted(&server);
    assert_the_card_steers(&server);
    server.qmp().set_link(false).unwrap();
    server.process.expect("link down");
    server.qmp().set_link(true).unwrap();
    server.process.expect("link up");
    // Each value goes most of the way round a ring, so the second wraps it.
    for tenant in [(); 3].map(|()| server.tenant()) {
        (0..2).for_each(|_| assert_serves_a_large_value(&tenant));
    }
    assert_the_card_steers(&server);
}

#[test]
#[ignore = "boots the appliance"]
fn igb_steers_each_port_to_its_queue_counts_damage_and_survives_a_loose_cable() {
    assert_the_card_works(Host::Igb, "");
}

#[test]
#[ignore = "boots the appliance"]
fn virtio_with_rss_steers_each_port_to_its_queue_counts_damage_and_survives_a_loose_cable() {
    assert_the_card_works(Host::Virtio, "-- -global virtio-net-device.rss=on");
}

fn connect(address: SocketAddrV4) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

#[track_caller]
fn expect(mut stream: &TcpStream, wanted: &[u8]) {
    let mut reply = vec![0; wanted.len()];
    stream.read_exact(&mut reply).unwrap();
    assert!(reply == wanted, "{:.100}", String::from_utf8_lossy(&reply));
}

#[test]
fn many_idle_connections_and_a_stalled_one_leave_everyone_served() {
    const STALLED_GETS: usize = 24;
    let (host, flags) = (Host::current(), "--memcached-port 11211");
    // QEMU's own NAT accepts connections too slowly for this.
    let server = if host.is_appliance() {
        on_tap(host, 2, flags)
    } else {
        if host == Host::Linux {
            enter_network_namespace();
        }
        Server::start(Options { workers: 2, ..Options::default() }.flags(flags))
    };
    let (address, mut client) =
        (SocketAddrV4::new(*server.address().ip(), 11211), server.existing("default").client());
    let count = if host == Host::Linux { 10_000 } else { 1_000 };
    allow_open_files(count + 1_000);
    let pool: Vec<_> = (0..count).map(|_| connect(address)).collect();

    // Its replies are more than any socket buffer takes.
    let value = vec![b'v'; 500_000];
    client.put(0, b"large", &value).unwrap();
    let mut stalled = connect(address);
    stalled.write_all(&b"get large\r\n".repeat(STALLED_GETS)).unwrap();
    expect(&stalled, b"VALUE");

    for (index, mut stream) in pool.iter().enumerate() {
        stream.write_all(format!("set {index} 0 0 2\r\nhi\r\n").as_bytes()).unwrap();
    }
    pool.iter().for_each(|stream| expect(stream, b"STORED\r\n"));
    assert_eq!(client.get(0, (count - 1).to_string().as_bytes()).unwrap().unwrap().value, b"hi");

    let reply = [&b"VALUE large 0 500000\r\n"[..], &value, b"\r\nEND\r\n"].concat();
    expect(&stalled, &reply.repeat(STALLED_GETS)[5..]);
}

#[cfg(feature = "dpdk")]
#[test]
#[ignore = "boots the appliance"]
fn a_dpdk_client_drives_every_queue_of_the_appliance_over_vhost_user() {
    use std::io::{BufRead, BufReader};
    use std::time::Duration;

    use skelf_client::{Admin, Config, Driver, ReplyView, request};
    use skelf_control::{Identity, Request, Response, SecretKey};
    use skelf_qemu::{Machine, Network};

    let folder = skelf_qemu_tests::scratch();
    let (socket, config) = (folder.path().join("vhost"), folder.path().join("skelf.toml"));
    let operator = SecretKey::from_bytes([1; 32]);
    let server: SocketAddrV4 = "192.0.2.2:7400".parse().unwrap();
    std::fs::write(
        &config,
        format!("address = \"192.0.2.2/24\"\noperators = [\"{}\"]\n", operator.public()),
    )
    .unwrap();

    let eal = "--no-huge --no-pci --no-shconf --no-telemetry --log-level error -m 128";
    let arguments = format!("{eal} --vdev net_vhost0,iface={},queues=2", socket.display());
    let ports = skelf_packet::Ports { management: server.port(), workers: 2 };
    let local = "192.0.2.1:5000".parse().unwrap();
    let link = std::thread::spawn(move || {
        skelf_dpdk::DpdkLink::open(&arguments, local, *server.ip(), ports, PATIENCE)
    });
    wait_until("DPDK listens", || socket.exists() || link.is_finished());
    let mut machine = Machine::new(skelf_qemu_tests::image(), folder.path());
    (machine.cpus, machine.config, machine.network) =
        (3, Some(config), Network::VhostUser { socket, queues: 2 });
    let mut vm = machine.start().unwrap();
    let console = BufReader::new(vm.console.take().unwrap());
    std::thread::spawn(|| {
        console
            .split(b'\n')
            .map_while(Result::ok)
            .for_each(|line| println!("{}", line.escape_ascii()))
    });
    let mut link = link.join().unwrap().unwrap();

    let manage = |link: &mut skelf_dpdk::DpdkLink, request| {
        let identity = Identity::Operator(operator.clone());
        Admin::over(link, server, identity, None, PATIENCE).unwrap().request(&request).unwrap()
    };
    for tenant in ["one", "two"].map(String::from) {
        manage(&mut link, Request::AddTenant { name: tenant.clone(), settings: vec![] });
        let key = manage(&mut link, Request::AddKey { tenant, role: skelf_wire::Role::Data });
        let Response::Key { tenant_id, key, secret } = key else { panic!("{key:?}") };
        let config = Config { timeout: PATIENCE, connect_timeout: PATIENCE, ..Config::default() };
        let mut driver = Driver::new(server, &config, &mut link).unwrap();
        let connection = driver.endpoint.connect(&skelf_client::TenantKey {
            tenant: tenant_id,
            id: key.id,
            secret,
        });
        for tag in 0..500u64 {
            let key = tag.to_le_bytes();
            let put = request::put(0, &key, &[7; 1000]);
            driver
                .endpoint
                .submit(driver.now_ns(), connection, &put, Default::default(), tag)
                .unwrap();
        }
        while driver.endpoint.pending() > 0 {
            driver.turn(Duration::ZERO, &mut |_, reply: skelf_client::Result<ReplyView<'_>>| {
                _ = reply.unwrap()
            });
            std::thread::sleep(Duration::from_millis(1));
        }
    }
    let Response::Stats(stats) = manage(&mut link, Request::Stats { tenant: None }) else {
        panic!("no stats")
    };
    assert!(stats.tenants.iter().map(|tenant| tenant.records).eq([500, 500]));
    let workers = stats.store.unwrap().workers;
    assert!(
        workers.iter().all(|worker| worker.queue_packets - worker.steered >= 400),
        "{workers:?}"
    );
}
