//! Machines of every shape, and how they start and stop.

use std::os::unix::net::UnixDatagram;

use serde_json::json;
use skelf_control::{Request, Response};
use skelf_qemu_tests::{
    Background, Host, Options, Outcome, PATIENCE, Server, command, enter_network_namespace, image,
    ip, scratch, wait_until,
};
use skelf_wire::stats::StoreStats;

pub fn store_stats(server: &Server) -> StoreStats {
    let Response::Stats(stats) = server.manage(&Request::Stats { tenant: None }) else {
        panic!("no stats")
    };
    stats.store.unwrap()
}

/// The appliance with the card under test, or with virtio when the host under test is Linux.
fn appliance() -> Options {
    let host = Some(Host::current()).filter(|host| host.is_appliance()).unwrap_or(Host::Virtio);
    Options { host, ..Options::default() }
}

fn assert_serves(server: &Server) {
    let tenant = server.existing("default");
    tenant.push_shipped("counter");
    tenant.write("calls", "n 1\n".repeat(300));
    assert!(
        tenant.skelf(["call", "counter.add", "--each-line", "calls"]).ok().ends_with("\n300\n")
    );
}

#[test]
fn ctrl_c_saves_and_a_kill_leaves_nothing_running() {
    let mut server = Server::start(Options::default());
    server.skelf(["put", "key", "value"]).ok();
    assert!(server.stop_with(libc::SIGINT).success());
    server.skelf(["get", "key", "--timeout", "300ms"]).fails_with("did not answer");
    server.restart();
    assert_eq!(server.skelf(["get", "key"]).ok(), "value");
    // This returns only once every process that shares the command's output has ended.
    server.kill();
}

#[test]
fn the_systemd_units_command_reports_readiness_and_stops_on_sigterm() {
    let unit = include_str!("../../../tools/cli/packaging/skelf.service");
    let start =
        unit.lines().find_map(|line| line.strip_prefix("ExecStart=/usr/local/bin/skelf ")).unwrap();
    let home = scratch();
    let (port, config) = (skelf_qemu::free_ports(2).unwrap(), home.path().join("skelf.toml"));
    std::fs::write(&config, format!("port = {port}\nworkers = 1\nmemory = \"64M\"\n")).unwrap();
    let systemd = UnixDatagram::bind(home.path().join("notify")).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();

    let mut serve = command(home.path());
    serve.args(start.replace("/etc/skelf/skelf.toml", config.to_str().unwrap()).split(' '));
    serve.env("NOTIFY_SOCKET", home.path().join("notify"));
    let mut serve = Background::start(serve);
    serve.expect(&format!("ready on 127.0.0.1:{port}, 1 worker"));
    let mut message = [0; 7];
    systemd.recv(&mut message).unwrap();
    assert_eq!(&message, b"READY=1");
    serve.signal(libc::SIGTERM);
    assert!(serve.wait().success());
}

#[test]
#[ignore = "boots the appliance"]
fn the_smallest_and_the_largest_machine_serve_with_all_their_cores_and_memory() {
    for (workers, memory, least_mib) in [(0, "256M", 128), (7, "8G", 6900)] {
        let mut server = Server::start(Options { workers, memory, ..appliance() });
        assert_serves(&server);
        let stats = store_stats(&server);
        assert_eq!(stats.workers.len(), usize::from(workers.max(1)));
        assert!(
            stats.memory_total_bytes >> 20 >= least_mib,
            "{} of {memory}",
            stats.memory_total_bytes
        );
        server.shutdown();
    }
}

#[test]
#[ignore = "boots the appliance"]
fn a_card_behind_bridges_and_an_iommu_serves_again_after_losing_its_link() {
    let server =
        Server::start(Options { workers: 2, ..appliance() }.flags("--behind-bridge --iommu"));
    assert_serves(&server);
    server.qmp().set_link(false).unwrap();
    server.process.expect("link down");
    server.skelf(["call", "counter.get", "n", "--timeout", "300ms"]).fails_with("did not answer");
    server.qmp().set_link(true).unwrap();
    assert_eq!(server.skelf(["call", "counter.get", "n"]).ok(), "300");
}

#[test]
#[ignore = "boots the appliance"]
fn every_virtio_queue_receives_over_a_tap() {
    enter_network_namespace();
    ip("tuntap add dev tap0 mode tap multi_queue");
    ip("address add 192.0.2.1/24 dev tap0");
    ip("link set tap0 up");
    let config = Some("address = \"192.0.2.2/24\"".into());
    let options = Options { host: Host::Virtio, workers: 3, config, ..Options::default() };
    let server = Server::start(options.flags("--tap tap0"));
    assert_serves(&server);

    // QEMU's own count of the buffers that it has filled on each receive queue.
    let received = || {
        [0, 2, 4].map(|queue| {
            let arguments =
                json!({ "path": "/machine/peripheral/nic/virtio-backend", "queue": queue });
            server.qmp().execute("x-query-virtio-queue-status", arguments).unwrap()["used-idx"]
                .as_u64()
                .unwrap()
        })
    };
    let (before, tenants) = (received(), [(); 3].map(|()| server.tenant()));
    wait_until("every queue has carried requests", || {
        for tenant in &tenants {
            let mut client = tenant.client();
            for n in 0..10 {
                client.put(0, b"key", &[n]).unwrap();
                assert_eq!(client.get(0, b"key").unwrap().unwrap().value, [n]);
            }
        }
        received().iter().zip(before).all(|(now, before)| *now >= before + 20)
    });
    assert!(store_stats(&server).workers.iter().all(|worker| worker.requests > 0));
}

#[test]
#[ignore = "boots the appliance"]
fn a_configured_qcow2_serves_by_itself_to_whoever_made_it() {
    let home = scratch();
    let skelf = |words: &str| {
        Outcome::of(command(home.path()).current_dir(home.path()).args(words.split(' ')))
    };
    let port = skelf_qemu::free_ports(2).unwrap();
    std::fs::write(
        home.path().join("site.toml"),
        format!("port = {port}\r\n[limits]\r\nmemory = \"5M\"\r\n"),
    )
    .unwrap();
    let original = std::fs::read(image()).unwrap();
    skelf("image --config site.toml -o site.qcow2").ok();
    assert!(skelf("image --image site.qcow2 --show").ok().contains(&format!("port = {port}")));
    assert!(std::fs::read(image()).unwrap() == original, "the original was changed");

    // No fw_cfg here: the port and the keys can come only from the image.
    let mut machine = skelf_qemu::Machine::new(home.path().join("site.qcow2"), home.path());
    machine.network = skelf_qemu::Network::User {
        bind: [127, 0, 0, 1].into(),
        udp: vec![port, port + 1],
        tcp: vec![],
    };
    let mut vm = machine.start().unwrap();
    let console = std::io::BufRead::lines(std::io::BufReader::new(vm.console.as_mut().unwrap()));
    let lines: Vec<_> =
        console.map(Result::unwrap).take_while(|line| !line.starts_with("ready")).collect();
    let key = lines.iter().find_map(|line| line.strip_prefix("server key: "));
    let key = key.unwrap_or_else(|| panic!("{lines:#?}")).trim();

    skelf(&format!("profile add site 127.0.0.1:{port} --server-key {key}")).ok();
    skelf("tenant add default").ok();
    skelf("put key value").ok();
    assert_eq!(skelf("get key").ok(), "value");
    assert!(skelf("tenant list").ok().contains("5.0 MiB"));
}

#[test]
#[ignore = "needs the appliance's image"]
fn an_image_is_never_written_over_data_or_another_file() {
    let home = scratch();
    let path = |name: &str| home.path().join(name);
    let skelf = |words: &str| {
        Outcome::of(command(home.path()).current_dir(home.path()).args(words.split(' ')))
    };
    let convert = |words: &str| {
        let mut qemu_img = std::process::Command::new("qemu-img");
        Outcome::of(qemu_img.current_dir(home.path()).arg("convert").args(words.split(' '))).ok()
    };
    // The data partition starts after 17 MiB.
    const DATA: usize = 17 << 20;
    skelf("image -o used.img").ok();
    let used = std::fs::File::options().write(true).open(path("used.img")).unwrap();
    std::os::unix::fs::FileExt::write_all_at(&used, b"data", DATA as u64).unwrap();
    convert("-O qcow2 used.img used.qcow2");
    std::fs::write(path("site.toml"), "port = 7500").unwrap();

    skelf("image -o site.toml").fails_with("not a Skelf image");
    skelf("image -o used.img").fails_with("used.img: holds a server's data");
    skelf("image -o used.qcow2").fails_with("used.qcow2: holds a server's data");
    skelf("image --image used.qcow2 -o clone.qcow2").fails_with("used.qcow2: has been booted");
    skelf("image --image used.qcow2 --config site.toml -o used.qcow2").ok();
    assert!(skelf("image --image used.qcow2 --show").ok().contains("port = 7500"));
    convert("-O raw used.qcow2 after.img");
    assert_eq!(&std::fs::read(path("after.img")).unwrap()[DATA..][..4], b"data");
}
