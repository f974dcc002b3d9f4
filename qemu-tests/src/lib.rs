//! The harness of the end-to-end tests. They are written once, and run on every host.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `SKELF_TEST_HOST` | `linux` (the default), `virtio`, `igb`, or `dpdk` with the feature of that name |
//! | `SKELF_IMAGE` | The appliance; by default `target/release/skelf.img` |
//! | `SKELF_BIN` | A `skelf` command to test in place of the one built here |
//!
//! Most tests take a fresh tenant on the shared server:
//!
//! ```no_run
//! let tenant = skelf_qemu_tests::Server::shared().tenant();
//! tenant.push_shipped("friends");
//! tenant.skelf(["call", "friends.add", "1 2"]).ok();
//! assert!(tenant.skelf(["get", "absent"]).fails().contains("no such key"));
//! assert_eq!(tenant.client().call("friends.count", b"1").unwrap(), b"1");
//! ```
//!
//! One that restarts, fills or reconfigures the machine starts its own with [`Server::start`].

mod command;
mod dpdk;
mod namespace;
mod server;
mod tenant;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use command::{Background, Outcome, command, scratch};
pub use namespace::{allow_open_files, enter_network_namespace, ip, open_tap, send_frame};
pub use server::{Options, Server};
pub use tenant::Tenant;

/// How long anything may take. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(240);

/// Where the engine runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Host {
    /// `skelf serve` on sockets.
    Linux,
    /// The appliance with a virtio card.
    Virtio,
    /// The appliance with an Intel card.
    Igb,
    /// `skelf serve --dpdk`, over memif.
    Dpdk,
}

impl Host {
    /// The host that `SKELF_TEST_HOST` names.
    pub fn current() -> Self {
        match std::env::var("SKELF_TEST_HOST").as_deref() {
            Err(_) | Ok("linux") => Self::Linux,
            Ok("virtio") => Self::Virtio,
            Ok("igb") => Self::Igb,
            Ok("dpdk") => Self::Dpdk,
            Ok(other) => panic!("SKELF_TEST_HOST is {other:?}, which is no host"),
        }
    }

    /// Whether this host boots the image.
    pub fn is_appliance(self) -> bool {
        matches!(self, Self::Virtio | Self::Igb)
    }
}

/// A path in the checkout.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(path)
}

/// The appliance's image.
pub fn image() -> PathBuf {
    let path = std::env::var_os("SKELF_IMAGE").map(PathBuf::from);
    path.unwrap_or_else(|| repository("target/release/skelf.img"))
}

/// Polls `done` until it holds, and fails the test with `what` if it never does.
#[track_caller]
pub fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !done() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
