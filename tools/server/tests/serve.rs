//! The server as a library, over loopback.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::Duration;

use skelf_client::{Admin, Client, Credential};
use skelf_config::Config;
use skelf_control::{Identity, Request, Response, SecretKey, Setting};
use skelf_server::{Options, Server};
use skelf_wire::Role;

const PATIENCE: Duration = Duration::from_secs(120);

fn operator() -> SecretKey {
    SecretKey::from_bytes([1; 32])
}

fn options(port: u16) -> Options {
    let operators = vec![operator().public()];
    let config = Config {
        port,
        workers: Some(2),
        memory_bytes: Some(64 << 20),
        operators,
        ..Config::default()
    };
    Options { config, pin: false, ..Options::default() }
}

fn admin(server: &Server) -> Admin {
    let (address, identity) = (server.address().to_string(), Identity::Operator(operator()));
    Admin::connect_with(&address, identity, Some(server.fingerprint().0), PATIENCE).unwrap()
}

fn client(server: &Server, tenant: &str) -> Client {
    let (address, mut admin) = (server.address().to_string(), admin(server));
    admin.request(&Request::AddTenant { name: tenant.into(), settings: vec![] }).unwrap();
    let key = admin.request(&Request::AddKey { tenant: tenant.into(), role: Role::Data }).unwrap();
    let Response::Key { tenant_id, key, secret } = key else { panic!("{key:?}") };
    let (server_key, builder) = (None, None);
    let credential = Credential {
        address,
        server_key,
        tenant: tenant.into(),
        tenant_id,
        key_id: key.id,
        secret: secret.0,
        builder,
    };
    let config =
        skelf_client::Config { timeout: PATIENCE, connect_timeout: PATIENCE, ..Default::default() };
    Client::connect_with(&credential, config).unwrap()
}

#[test]
fn it_serves_each_worker_wakes_from_sleep_and_stops_when_asked() {
    let server = skelf_server::start(options(0)).unwrap();
    let large: Vec<u8> = (0..1 << 20).map(|index| (index % 251) as u8).collect();
    for tenant in ["one", "two"] {
        let mut client = client(&server, tenant);
        client.put(0, b"large", &large).unwrap();
        std::thread::sleep(Duration::from_millis(20));
        assert!(client.get(0, b"large").unwrap().unwrap().value == large);
    }
    let error = skelf_server::start(options(server.address().port())).err().unwrap();
    assert!(error.to_string().contains(&server.address().to_string()), "{error}");
    server.stop();
    server.wait().unwrap();
}

#[test]
fn a_listener_comes_and_goes_with_its_setting_and_a_taken_port_is_refused() {
    let server = skelf_server::start(options(0)).unwrap();
    let (mut admin, mut client) = (admin(&server), client(&server, "cache"));
    let mut set_port = |port| {
        admin.request(&Request::SetTenant {
            tenant: "cache".into(),
            settings: vec![Setting::MemcachedPort(port)],
        })
    };
    let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let taken = bind();
    let error = set_port(Some(taken.local_addr().unwrap().port())).unwrap_err();
    assert!(error.to_string().contains("in use"), "{error}");

    let free = (0..100).map(|_| bind().local_addr().unwrap());
    let address = free.into_iter().find(|address| set_port(Some(address.port())).is_ok()).unwrap();
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(b"set key 0 0 2\r\nhi\r\n").unwrap();
    let mut reply = [0; 8];
    stream.read_exact(&mut reply).unwrap();
    assert_eq!(&reply, b"STORED\r\n");
    assert_eq!(client.get(0, b"key").unwrap().unwrap().value, b"hi");

    set_port(None).unwrap();
    assert_eq!(stream.read(&mut reply).unwrap(), 0, "its connections close with it");
    server.stop();
    server.wait().unwrap();
}
