//! A server under test, started as a user would start it.

use std::ffi::OsStr;
use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::LazyLock;

use skelf_control::{Request, Response};
use skelf_qemu::{Qmp, free_ports};
use tempfile::TempDir;

use crate::dpdk::Memif;
use crate::{Background, Host, Outcome, PATIENCE, Tenant, command, scratch};

/// How to start a server.
#[derive(Clone, Debug)]
pub struct Options {
    /// By default the one that `SKELF_TEST_HOST` names.
    pub host: Host,
    /// Workers. The appliance gets one more core; 0 gives it a single core.
    pub workers: u16,
    /// The value of `--memory`.
    pub memory: &'static str,
    /// A `skelf.toml` to pass as `--config`. The keys and the port are added to it.
    pub config: Option<String>,
    /// More flags for `skelf serve` or `skelf run`, such as `--disk nvme`.
    pub flags: Vec<String>,
}

impl Default for Options {
    fn default() -> Self {
        Self { host: Host::current(), workers: 1, memory: "512M", config: None, flags: vec![] }
    }
}

impl Options {
    /// Adds flags, split at spaces.
    pub fn flags(mut self, words: &str) -> Self {
        self.flags.extend(words.split_whitespace().map(String::from));
        self
    }
}

/// `skelf serve` or `skelf run`, with a `SKELF_HOME` of its own. Dropping it kills it.
pub struct Server {
    /// The command. Its output includes the appliance's console.
    pub process: Background,
    /// What [`Server::restart`] will use.
    pub options: Options,
    address: SocketAddrV4,
    memif: Option<Memif>,
    home: TempDir,
}

impl Server {
    /// The server that tests share: two workers and 1 GiB. Touch only your own tenants on it.
    ///
    /// As an appliance it has an IOMMU and its card is behind bridges. Private ones have neither.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Server> = LazyLock::new(|| {
            let flags = if Host::current().is_appliance() { "--behind-bridge --iommu" } else { "" };
            Server::start(Options { workers: 2, memory: "1G", ..Options::default() }.flags(flags))
        });
        &SHARED
    }

    /// Starts a private server, and waits until it is ready.
    pub fn start(options: Options) -> Self {
        Self::try_start(options).unwrap_or_else(|output| panic!("no server started:\n{output}"))
    }

    /// As [`Server::start`], but a server that gives up is an error that holds its output.
    pub fn try_start(options: Options) -> Result<Self, String> {
        let (home, mut memif) = (scratch(), (options.host == Host::Dpdk).then(Memif::new));
        let port = free_ports(options.workers + 2).unwrap();
        let (process, address) = launch(&options, home.path(), port, memif.as_mut())?;
        Ok(Self { process, options, address, memif, home })
    }

    /// Starts a stopped server again, with the same files and ports.
    pub fn restart(&mut self) {
        self.try_restart().unwrap_or_else(|output| panic!("the server did not return:\n{output}"));
    }

    /// As [`Server::restart`], but a server that gives up is an error that holds its output.
    pub fn try_restart(&mut self) -> Result<(), String> {
        (self.process, self.address) =
            launch(&self.options, self.home.path(), self.address.port(), self.memif.as_mut())?;
        Ok(())
    }

    /// Runs `skelf shutdown`, and waits for the server to end well.
    pub fn shutdown(&mut self) {
        self.skelf(["shutdown"]).ok();
        let status = self.process.wait();
        assert!(status.success(), "the server ended with {status}");
    }

    /// Cuts the power.
    pub fn kill(&mut self) {
        self.stop_with(libc::SIGKILL);
    }

    /// Sends `signal`, and waits for the end.
    pub fn stop_with(&mut self, signal: i32) -> ExitStatus {
        self.process.signal(signal);
        let status = self.process.wait();
        // QEMU closes its output a moment before its ports and its lock on the disk.
        let (port, count) = (self.address.port(), self.options.workers.max(1) + 1);
        crate::wait_until("the ports are free", || {
            skelf_qemu::check_ports([127, 0, 0, 1].into(), port, count).is_ok()
        });
        status
    }

    /// The management address.
    pub fn address(&self) -> SocketAddrV4 {
        self.address
    }

    /// A UDP socket that can reach it, for sending it bytes that no client would.
    pub fn stranger(&self) -> UdpSocket {
        // Off loopback, the tests' end of a link is always host 1.
        let [a, b, c, _] = self.address.ip().octets();
        UdpSocket::bind((Ipv4Addr::new(a, b, c, 1), 0)).unwrap()
    }

    /// Its `SKELF_HOME`.
    pub fn home(&self) -> &Path {
        self.home.path()
    }

    /// Where it keeps its data: a folder on Linux, and the raw data disk of the appliance.
    pub fn data_path(&self) -> PathBuf {
        self.home().join(if self.options.host.is_appliance() { "data.img" } else { "data" })
    }

    /// The appliance's QEMU monitor.
    pub fn qmp(&self) -> Qmp {
        Qmp::connect(&self.home().join("run")).unwrap()
    }

    /// The `skelf` command, as this server's operator.
    pub fn command(&self) -> Command {
        command(self.home())
    }

    /// Runs `skelf` as the operator.
    pub fn skelf<S: AsRef<OsStr>>(&self, args: impl IntoIterator<Item = S>) -> Outcome {
        Outcome::of(self.command().args(args))
    }

    /// A management client, as the operator.
    pub fn admin(&self) -> skelf_client::Admin {
        skelf::operator_admin(self.home(), PATIENCE).unwrap()
    }

    /// Sends one management request as the operator, and asserts that it succeeds.
    #[track_caller]
    pub fn manage(&self, request: &Request) -> Response {
        self.admin().request(request).unwrap()
    }

    /// Adds a tenant with a fresh name. Dropping it removes it.
    pub fn tenant(&self) -> Tenant<'_> {
        self.tenant_with("")
    }

    /// As [`Server::tenant`], with flags for `skelf tenant add`, such as `--memory 4M --evict`.
    pub fn tenant_with(&self, flags: &str) -> Tenant<'_> {
        Tenant::add(self, flags)
    }

    /// The tenant called `name`, such as `default`. It stays when the handle is dropped.
    pub fn existing(&self, name: &str) -> Tenant<'_> {
        Tenant::existing(self, name)
    }
}

fn launch(
    options: &Options,
    home: &Path,
    port: u16,
    memif: Option<&mut Memif>,
) -> Result<(Background, SocketAddrV4), String> {
    let mut command = command(home);
    let (workers, cpus) = (options.workers.max(1).to_string(), (options.workers + 1).to_string());
    match options.host {
        Host::Linux | Host::Dpdk => command.args(["serve", "--no-pin", "--workers", &workers]),
        Host::Virtio => command.args(["run", "--nic", "virtio", "--cpus", &cpus]),
        Host::Igb => command.args(["run", "--nic", "igb", "--cpus", &cpus]),
    };
    command.args(["--memory", options.memory, "--port", &port.to_string()]);
    let mut config = options.config.clone();
    if let Some(memif) = &memif {
        command.args(["--dpdk", &memif.arguments("server", options.workers.max(1))]);
        config = Some(memif.config() + &config.unwrap_or_default());
    }
    if let Some(config) = config {
        std::fs::write(home.join("test.toml"), config).unwrap();
        command.arg("--config").arg(home.join("test.toml"));
    }
    command.args(&options.flags);
    let process = Background::start(command);
    let ready = process.line(|line| line.starts_with("ready"))?;
    let address = ready.split([' ', ',']).find_map(|word| word.parse().ok());
    let address = address.unwrap_or_else(|| panic!("no address in {ready:?}"));
    Ok((
        process,
        memif.map_or(address, |memif| memif.connect(home, address, options.workers.max(1))),
    ))
}
