//! Two servers behind twemproxy, configured as `docs/memcached.md` shows.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::process::Command;

use skelf_qemu::free_ports;
use skelf_qemu_tests::{Background, Options, Server, scratch, wait_until};

use super::Text;

#[test]
fn twemproxy_spreads_keys_routes_calls_and_outlives_a_server() {
    let port = free_ports(4).unwrap();
    let start = |port| {
        let server = Server::start(Options::default().flags(&format!("--memcached-port {port}")));
        server.existing("default").push_shipped("counter");
        let address = SocketAddrV4::new(*server.address().ip(), port);
        (server, address)
    };
    let [(_first, first), (mut doomed, second)] = std::thread::scope(|scope| {
        [port, port + 1].map(|port| scope.spawn(move || start(port))).map(|s| s.join().unwrap())
    });

    let (files, listen) = (scratch(), SocketAddrV4::new(Ipv4Addr::LOCALHOST, port + 2));
    let config = format!(
        "skelf:\n  listen: {listen}\n  hash: murmur\n  hash_tag: \"{{}}\"\n  distribution: ketama\n  \
         auto_eject_hosts: true\n  server_failure_limit: 1\n  server_retry_timeout: 600000\n  \
         timeout: 10000\n  servers:\n    - {first}:1 one\n    - {second}:1 two\n"
    );
    std::fs::write(files.path().join("proxy.yml"), config).unwrap();
    let mut command = Command::new("/usr/sbin/nutcracker");
    command
        .args(["-c", "proxy.yml", "-a", "127.0.0.1", "-s", &(port + 3).to_string()])
        .current_dir(&files);
    let _proxy = Background::start(command);

    let (mut proxy, mut direct) = (Text::connect(listen), [first, second].map(Text::connect));
    let mut homes = [Vec::new(), Vec::new()];
    for user in 0..40 {
        let key = format!("{{user{user}}}:visits");
        assert_eq!(proxy.set(&key, &user.to_string()), "STORED");
        let reply =
            proxy.call(&format!("call:{{user{user}}}:1"), &format!("counter.add\n{key} 100"));
        assert_eq!(reply, format!("ok\n{}", user + 100), "the call found its data");
        let found = direct.each_mut().map(|server| server.get(&key).is_some());
        assert_ne!(found[0], found[1]);
        homes[usize::from(found[1])].push(key);
    }
    assert!(homes.iter().all(|keys| keys.len() >= 10), "{homes:?}");

    doomed.kill();
    assert!(homes[0].iter().all(|key| proxy.get(key).is_some()));
    wait_until("the dead server is ejected", || {
        Text::connect(listen).set(&homes[1][0], "again") == "STORED"
    });
    for key in &homes[1] {
        assert_eq!(proxy.set(key, "moved"), "STORED");
        assert_eq!(direct[0].get(key).as_deref(), Some("moved"));
    }
}
