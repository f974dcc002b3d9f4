//! memcached's protocols, as stock clients and tools use them.

mod differential;
mod proxy;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddrV4, TcpStream};
use std::process::Command;
use std::sync::LazyLock;

use skelf_qemu::free_ports;
use skelf_qemu_tests::{Options, Outcome, PATIENCE, Server, Tenant, repository, wait_until};

/// How many tests of this module take a bound listener.
const BOUND_PORTS: u16 = 5;

/// A server with a login listener on `port`, and `BOUND_PORTS` more ports that tenants may take.
struct Shared {
    server: Server,
    port: u16,
}

static SHARED: LazyLock<Shared> = LazyLock::new(|| {
    let port = free_ports(1 + BOUND_PORTS).unwrap();
    let mut options = Options {
        workers: 2,
        config: Some(format!("memcached_port = {port}")),
        ..Options::default()
    };
    if options.host.is_appliance() {
        options = (1..=BOUND_PORTS)
            .fold(options, |options, i| options.flags(&format!("--forward {}", port + i)));
    }
    Shared { server: Server::start(options), port }
});

fn address(listener: u16) -> SocketAddrV4 {
    SocketAddrV4::new(*SHARED.server.address().ip(), SHARED.port + listener)
}

/// A fresh tenant on listener number `listener`, which is one test's own.
fn bound(listener: u16) -> (Tenant<'static>, SocketAddrV4) {
    let tenant =
        SHARED.server.tenant_with(&format!("--memcached-port {}", address(listener).port()));
    (tenant, address(listener))
}

fn password(tenant: &Tenant) -> String {
    skelf_control::Digest(tenant.credential().secret).to_string()
}

/// A plain text-protocol client.
struct Text(BufReader<TcpStream>);

impl Text {
    fn connect(address: SocketAddrV4) -> Self {
        wait_until("the port listens", || TcpStream::connect(address).is_ok());
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_nodelay(true).unwrap();
        Self(BufReader::new(stream))
    }

    fn logged_in(tenant: &Tenant) -> Self {
        let mut client = Self::connect(address(0));
        assert_eq!(client.set("login", &format!("{} {}", tenant.name, password(tenant))), "STORED");
        client
    }

    /// Empty once the connection is closed.
    fn line(&mut self) -> String {
        let mut line = String::new();
        let _ = self.0.read_line(&mut line);
        line.trim_end().into()
    }

    fn ask(&mut self, request: &str) -> String {
        let _ = self.0.get_mut().write_all(format!("{request}\r\n").as_bytes());
        self.line()
    }

    fn set(&mut self, key: &str, value: &str) -> String {
        self.ask(&format!("set {key} 0 0 {}\r\n{value}", value.len()))
    }

    fn get(&mut self, key: &str) -> Option<String> {
        let head = self.ask(&format!("get {key}"));
        if head == "END" {
            return None;
        }
        let mut value = vec![0; head.rsplit(' ').next().unwrap().parse().expect(&head)];
        self.0.read_exact(&mut value).unwrap();
        assert_eq!([self.line(), self.line()], ["", "END"]);
        Some(String::from_utf8(value).unwrap())
    }

    fn call(&mut self, key: &str, body: &str) -> String {
        assert_eq!(self.set(key, body), "STORED");
        self.get(key).unwrap()
    }
}

/// Debian's, which sees Debian's packages.
fn python(script: &str) -> Command {
    let mut command = Command::new("/usr/bin/python3");
    command.arg(repository(script));
    command
}

#[test]
fn memccapable_passes_all_54_checks() {
    let (_tenant, address) = bound(1);
    let (host, port, seconds) =
        (address.ip().to_string(), address.port().to_string(), PATIENCE.as_secs().to_string());
    let report =
        Outcome::of(Command::new("memccapable").args(["-h", &host, "-p", &port, "-t", &seconds]))
            .ok();
    assert_eq!(report.matches("[pass]").count(), 54, "{report}");
}

#[test]
fn pymemcache_and_python_binary_memcached_work() {
    let (tenant, bound) = bound(2);
    let mut script = python("qemu-tests/tests/e2e/memcached/stock_clients.py");
    script.args([
        bound.to_string(),
        address(0).to_string(),
        tenant.name.clone(),
        password(&tenant),
    ]);
    assert_eq!(Outcome::of(&mut script).ok(), "passed\n");
}

#[test]
fn the_python_and_go_examples_call_an_extension() {
    let (tenant, address) = bound(3);
    tenant.push_shipped("counter");
    let go = || {
        let mut go = Command::new("go");
        go.envs([
            ("GO111MODULE", "off"),
            ("GOPATH", "/usr/share/gocode"),
            ("CGO_ENABLED", "0"),
            ("GOFLAGS", ""),
        ]);
        // Compiling the standard library takes most of the time, and less unoptimised.
        go.env("GOCACHE", repository("target/go-cache"))
            .args(["run", "-gcflags=all=-N -l"])
            .arg(repository("store/memcached/examples/call.go"));
        go
    };
    let python = || python("store/memcached/examples/call.py");
    for (example, total) in [(&python as &dyn Fn() -> Command, "2"), (&go, "4")] {
        let run = |function| {
            Outcome::of(example().args([&address.to_string(), "u1", function, "{u1}:n 2"]))
        };
        assert_eq!(run("counter.add").ok(), total);
        run("counter.absent").fails_with("error unknown-function");
    }
}

#[test]
fn a_call_runs_once_for_each_id_and_shares_records_with_every_door() {
    let tenant = SHARED.server.tenant();
    tenant.push_shipped("counter");
    assert_eq!(Text::logged_in(&tenant).set("n", "100"), "STORED");
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let mut client = Text::logged_in(&tenant);
                for id in 0..25 {
                    assert!(
                        client
                            .call(&format!("call:{{n}}:{id}"), "counter.add\nn 1")
                            .starts_with("ok\n")
                    );
                    assert!(client.ask("incr n 1000").parse::<u32>().is_ok());
                }
            });
        }
    });
    assert_eq!(tenant.skelf(["get", "n"]).ok(), "100125");

    let mut client = Text::logged_in(&tenant);
    assert!(client.call("call:{n}:bad", "counter.add\nn x").starts_with("error application\n"));
    assert_eq!(client.get("call:{n}:never"), None);
    assert_eq!(client.ask("flush_all"), "OK");
    assert!(client.call("call:{n}:0", "counter.add\nn 1").starts_with("ok\n"));
    assert_eq!(client.get("n"), None, "a flush does not free an ID");

    let mut impatient = Text::logged_in(&tenant);
    impatient
        .0
        .get_mut()
        .write_all(b"set call:{n}:left 0 0 15 noreply\r\ncounter.add\nn 7\r\n")
        .unwrap();
    drop(impatient);
    wait_until("the abandoned call has its result", || {
        client.get("call:{n}:left").as_deref() == Some("ok\n7")
    });
}

#[test]
fn a_login_reaches_one_tenant_and_ends_with_its_key() {
    let ((other, bound), tenant) = (bound(4), SHARED.server.tenant());
    let mut neighbour = Text::connect(bound);
    assert_eq!(neighbour.set("k", "theirs"), "STORED");

    let mut client = Text::connect(address(0));
    assert_eq!(client.ask("get k k"), "CLIENT_ERROR unauthenticated");
    assert_eq!(
        client.set("login", &format!("{} {}", other.name, password(&tenant))),
        "CLIENT_ERROR authentication failure"
    );
    let mut client = Text::logged_in(&tenant);
    assert_eq!(client.get("k"), None);
    assert_eq!(client.ask("flush_all"), "OK");
    assert_eq!(neighbour.get("k").as_deref(), Some("theirs"));

    // Both are idle, and are closed all the same.
    tenant
        .skelf(["tenant", "key", "revoke", &tenant.name, &tenant.credential().key_id.to_string()])
        .ok();
    other.skelf(["tenant", "set", &other.name, "--memcached-port", "0"]).ok();
    for mut ended in [client, neighbour] {
        let read = ended.0.read(&mut [0]).map_err(|error| error.kind());
        assert!(matches!(read, Ok(0) | Err(std::io::ErrorKind::ConnectionReset)), "{read:?}");
    }
}
