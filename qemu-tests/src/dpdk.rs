//! The DPDK host. Tests use kernel sockets, so a bridge joins the server's memif to a tap:
//!
//! ```text
//! test -> tap, 198.18.N.1 -> memif-bridge -> memif -> skelf serve --dpdk, 198.18.N.2
//! ```
//!
//! All of it lives in one network namespace that the test process makes.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering};

use crate::{Background, ip};

/// One server's link. It outlasts restarts of the server.
pub(crate) struct Memif {
    number: u8,
    bridge: Option<Background>,
}

impl Memif {
    pub fn new() -> Self {
        static COUNT: AtomicU8 = AtomicU8::new(0);
        crate::namespace::assert_isolated();
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        ip(&format!("tuntap add dev memif{number} mode tap"));
        ip(&format!("address add 198.18.{number}.1/24 dev memif{number}"));
        ip(&format!("link set memif{number} up"));
        Self { number, bridge: None }
    }

    fn server_ip(&self) -> Ipv4Addr {
        Ipv4Addr::new(198, 18, self.number, 2)
    }

    /// A line for the top of the server's `skelf.toml`.
    pub fn config(&self) -> String {
        format!("address = \"{}/24\"\n", self.server_ip())
    }

    /// DPDK's arguments for one end. The socket's name is abstract, so it too is in the namespace.
    pub fn arguments(&self, role: &str, queues: u16) -> String {
        let device =
            format!("net_memif0,role={role},socket=skelf{},mac=02:00:00:00:00:02", self.number);
        let eal = format!(
            "--no-huge --no-pci --no-shconf --no-telemetry --log-level error -m {}",
            64 + 16 * queues
        );
        format!("{eal} --vdev {device} -- queues={queues}")
    }

    /// Plugs in a server that is ready on `sockets`, and points its home's commands at the link.
    pub fn connect(&mut self, home: &Path, sockets: SocketAddrV4, workers: u16) -> SocketAddrV4 {
        self.bridge = None;
        let mut bridge = Command::new(
            std::env::current_exe().unwrap().parent().unwrap().with_file_name("memif-bridge"),
        );
        // With this set, it would make a namespace of its own.
        bridge.env_remove("SKELF_TEST_HOST");
        bridge.args([format!("memif{}", self.number), self.arguments("client", workers)]);
        bridge.args([
            self.server_ip().to_string(),
            sockets.port().to_string(),
            workers.to_string(),
        ]);
        self.bridge.insert(Background::start(bridge)).expect("connected");
        let address = SocketAddrV4::new(self.server_ip(), sockets.port());
        let profile = home.join("profiles/local.json");
        let text = std::fs::read_to_string(&profile).unwrap();
        assert!(text.contains(&sockets.to_string()), "{text}");
        std::fs::write(profile, text.replace(&sockets.to_string(), &address.to_string())).unwrap();
        address
    }
}
