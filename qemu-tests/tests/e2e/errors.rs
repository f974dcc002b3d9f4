//! Each mistake has its own message, and costs no stored data.

use std::net::UdpSocket;

use skelf_client::Credential;
use skelf_control::{Request, Response};
use skelf_qemu_tests::{Outcome, Server, command, scratch, wait_until};

#[test]
fn malformed_packets_are_dropped_and_counted() {
    let server = Server::shared();
    let tenant = server.tenant();
    tenant.skelf(["put", "kept", "safe"]).ok();
    let mut admin = server.admin();
    let mut malformed = || -> u64 {
        let request = Request::Stats { tenant: None };
        let Response::Stats(stats) = admin.request(&request).unwrap() else { panic!("no stats") };
        stats.store.unwrap().workers.iter().map(|worker| worker.malformed).sum()
    };
    let before = malformed();
    let (socket, address) = (server.stranger(), server.address());
    let mut rng = fastrand::Rng::with_seed(1);
    wait_until("twenty are counted", || {
        for port in address.port()..=address.port() + 2 {
            let mut packet = vec![0; rng.usize(1..200)];
            rng.fill(&mut packet);
            packet[0] = 0xee;
            socket.send_to(&packet, (*address.ip(), port)).unwrap();
        }
        malformed() >= before + 20
    });
    socket.set_nonblocking(true).unwrap();
    while let Ok((_, from)) = socket.recv_from(&mut [0; 1500]) {
        // The management port tells a client of another release which version it speaks.
        assert_eq!(from.port(), address.port(), "a data port answered a malformed packet");
    }
    assert_eq!(tenant.skelf(["get", "kept"]).ok(), "safe");
}

#[test]
fn a_full_tenant_refuses_a_write_and_keeps_what_it_has() {
    let tenant = Server::shared().tenant_with("--memory 1M");
    let (mut client, value) = (tenant.client(), vec![7; 20_000]);
    let stored =
        (0..100).take_while(|n| client.put(0, format!("{n}").as_bytes(), &value).is_ok()).count();
    assert!((10..53).contains(&stored), "{stored} values of 20 kB went into 1 MiB");
    tenant.write("value", vec![8; 100_000]);
    tenant.skelf(["put", "0", "--file", "value"]).fails_with("limit");
    for n in 0..stored {
        assert!(client.get(0, format!("{n}").as_bytes()).unwrap().unwrap().value == value);
    }
    tenant.skelf(["tenant", "set", "--memory", "4M"]).ok();
    tenant.skelf(["put", "0", "--file", "value"]).ok();
}

#[test]
fn a_key_or_value_of_the_wrong_size_is_refused() {
    let tenant = Server::shared().tenant();
    tenant.skelf(["put", "kept", "safe"]).ok();
    tenant.skelf(["put", &"k".repeat(1025), "x"]).fails_with("1025");
    tenant.skelf(["put", "", "x"]).fails_with("key");
    tenant.write("value", vec![0; (1 << 20) + 1]);
    tenant.skelf(["put", "kept", "--file", "value"]).fails_with("too large");
    assert_eq!(tenant.skelf(["scan", "--values"]).ok(), "kept\tsafe\n");
}

#[test]
fn an_unknown_function_extension_or_tenant_is_named() {
    let tenant = Server::shared().tenant();
    tenant.push_shipped("counter");
    tenant.skelf(["call", "counter.absent"]).fails_with("absent");
    tenant.skelf(["call", "absent.add"]).fails_with("no such function");
    tenant.skelf(["call", "counter"]).fails_with("NAME.FUNCTION");
    Server::shared().skelf(["--tenant", "nobody", "get", "key"]).fails_with("nobody");
}

#[test]
fn a_silent_server_is_named_with_its_address() {
    let tenant = Server::shared().tenant();
    let silent = UdpSocket::bind(("127.0.0.1", skelf_qemu::free_ports(2).unwrap())).unwrap();
    let address = silent.local_addr().unwrap().to_string();
    let credential = Credential { address, ..tenant.credential().clone() };
    tenant.write("silent.toml", credential.to_text());
    for words in [&["put", "key", "value"][..], &["list"]] {
        let flags = ["--credential", "silent.toml", "--timeout", "300ms"];
        let message = tenant.skelf(flags.iter().chain(words)).fails();
        assert!(message.contains("did not answer") && message.contains("127.0.0.1"), "{message}");
    }
}

#[test]
fn without_a_server_the_message_says_how_to_start_one() {
    let home = scratch();
    Outcome::of(command(home.path()).args(["get", "key"])).fails_with("skelf serve");
}

#[test]
fn a_mistake_in_the_configuration_names_its_line() {
    let home = scratch();
    let path = home.path().join("mine.toml");
    std::fs::write(&path, "\u{feff}# mine\r\nport = 7400\r\nwrokers = 2\r\n").unwrap();
    Outcome::of(command(home.path()).args(["serve", "--config"]).arg(path))
        .fails_with("mine.toml, line 3");
}

#[test]
fn a_taken_port_or_home_stops_a_second_server() {
    let server = Server::shared();
    server.skelf(["serve", "--port", "0"]).fails_with("already running");
    let (home, port) = (scratch(), server.address().port().to_string());
    Outcome::of(command(home.path()).args(["serve", "--port", &port]))
        .fails_with(&format!("port {port}"));
    server.skelf(["tenant", "list"]).ok();
}
