//! A Skelf server, started and set up as an operator would.

use std::cell::{Cell, RefCell};
use std::io::{BufRead, BufReader};
use std::net::SocketAddrV4;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use skelf_client::{Admin, Config, Driver, TenantKey, Transport};
use skelf_control::{Limit, Request, Response, Setting, Stats};
use skelf_qemu::{TiedChild, free_ports};
use skelf_wire::Role;
use tempfile::TempDir;

use super::{myself, resident_bytes};
use crate::load::{Dialect, Native};
use crate::measure::Metered;
use crate::plan::Plan;

pub const PATIENCE: Duration = Duration::from_secs(120);

/// Tenants that were added together.
pub struct Tenants {
    pub names: Vec<String>,
    pub keys: Vec<TenantKey>,
}

pub struct Skelf {
    /// The management address.
    pub address: SocketAddrV4,
    /// None for a remote one.
    pub process: Option<TiedChild>,
    home: PathBuf,
    admin: RefCell<Admin>,
    added: RefCell<Vec<String>>,
    named: Cell<u32>,
    client_core: usize,
    _folder: Option<TempDir>,
}

impl Skelf {
    /// The remote server if there is one, and otherwise `skelf serve` with one worker and room for
    /// twice `records`.
    pub fn serve(plan: &Plan, records: u32) -> Result<Self> {
        let Some(home) = &plan.remote else {
            return Self::start(plan, plan.server_core, &Self::serve_arguments(records));
        };
        let admin = skelf::operator_admin(home, PATIENCE)?;
        Ok(Self::at(admin.address(), admin, home.clone(), plan))
    }

    pub fn serve_arguments(records: u32) -> Vec<String> {
        let memory = format!("{}M", records / 2500 + 512);
        ["serve", "--workers", "1", "--memory", &memory].map(String::from).into()
    }

    /// Runs `skelf serve` or `skelf run` on `cores`, with a new `SKELF_HOME`.
    pub fn start(plan: &Plan, cores: impl ToString, arguments: &[String]) -> Result<Self> {
        ensure!(plan.remote.is_none(), "this row starts its own server, and cannot use --remote");
        let (folder, port) = (tempfile::tempdir()?, free_ports(10)?);
        let process = launch(cores, folder.path(), arguments, port)?;
        let admin = skelf::operator_admin(folder.path(), PATIENCE)?;
        let mut server = Self::at(admin.address(), admin, folder.path().into(), plan);
        (server.process, server._folder) = (Some(process), Some(folder));
        Ok(server)
    }

    fn at(address: SocketAddrV4, admin: Admin, home: PathBuf, plan: &Plan) -> Self {
        let (admin, added) = (RefCell::new(admin), RefCell::default());
        Self {
            address,
            process: None,
            home,
            admin,
            added,
            named: Cell::new(0),
            client_core: plan.client_core,
            _folder: None,
        }
    }

    /// Saves and stops a server that was started here.
    pub fn shut_down(&mut self) -> Result<()> {
        self.manage(&Request::Shutdown)?;
        self.process.as_mut().context("no process")?.wait()?;
        Ok(())
    }

    /// Starts it again on the same data.
    pub fn start_again(&mut self, cores: impl ToString, arguments: &[String]) -> Result<()> {
        self.process = Some(launch(cores, &self.home, arguments, self.address.port())?);
        self.admin = self.new_admin()?.into();
        Ok(())
    }

    /// A management session of its own, for another thread.
    pub fn new_admin(&self) -> Result<Admin> {
        skelf::operator_admin(&self.home, PATIENCE)
    }

    pub fn manage(&self, request: &Request) -> Result<Response> {
        Ok(self.admin.borrow_mut().request(request)?)
    }

    /// Adds `count` tenants.
    pub fn add_tenants(&self, count: u16, settings: &[Setting]) -> Result<Tenants> {
        let mut tenants = Tenants { names: Vec::new(), keys: Vec::new() };
        for _ in 0..count {
            let name = format!("bench-{}", self.named.replace(self.named.get() + 1));
            tenants.keys.push(add_tenant(&mut self.admin.borrow_mut(), &name, settings)?);
            self.added.borrow_mut().push(name.clone());
            tenants.names.push(name);
        }
        Ok(tenants)
    }

    pub fn remove(&self, tenant: &str) -> Result<()> {
        self.added.borrow_mut().retain(|name| name != tenant);
        self.manage(&Request::RemoveTenant { tenant: tenant.into() }).map(drop)
    }

    /// Builds the extension at `path` in the checkout, and gives it to each of `tenants`.
    pub fn push(&self, tenants: &[String], path: &str) -> Result<()> {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path);
        let mut command = myself(self.client_core, "skelf")?;
        let pushed = command
            .env("SKELF_HOME", &self.home)
            .args(["--tenant", &tenants[0], "push"])
            .arg(&path)
            .output()?;
        ensure!(pushed.status.success(), "{}", String::from_utf8_lossy(&pushed.stderr));
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let fetch =
            Request::Fetch { tenant: tenants[0].clone(), name: name.clone(), previous: false };
        let Response::Artifact(artifact) = self.manage(&fetch)? else { bail!("no artifact came") };
        tenants[1..].iter().try_for_each(|tenant| {
            self.manage(&Request::Push {
                tenant: tenant.clone(),
                name: name.clone(),
                artifact: artifact.clone(),
            })
            .map(drop)
        })
    }

    /// Client settings that trust this server's builders.
    pub fn client_config(&self) -> Result<Config> {
        let Response::Info(info) = self.manage(&Request::Info)? else {
            bail!("no information came")
        };
        let trusted_builders = info.builders.iter().map(|builder| builder.0).collect();
        Ok(Config { trusted_builders, timeout: PATIENCE, ..Config::default() })
    }

    /// A port over a UDP socket.
    pub fn port<D: Dialect>(
        &self,
        keys: &[TenantKey],
        dialect: D,
    ) -> Result<Native<skelf_sockets::Socket, D>> {
        Ok(Native::new(Driver::bind(self.address, &self.client_config()?)?, keys, dialect))
    }

    /// The server's counters, with those of one tenant.
    pub fn stats(&self) -> Result<Stats> {
        let tenant = self.added.borrow().first().cloned();
        match self.manage(&Request::Stats { tenant })? {
            Response::Stats(stats) => Ok(stats),
            _ => bail!("no counters came"),
        }
    }

    pub fn resident_bytes(&self) -> Result<Option<u64>> {
        self.process.as_ref().map(resident_bytes).transpose()
    }
}

/// Adds a tenant that only the machine's memory limits, with a data key.
pub fn add_tenant<T: Transport>(
    admin: &mut Admin<T>,
    name: &str,
    settings: &[Setting],
) -> Result<TenantKey> {
    let settings = [&[Setting::Limit(Limit::Memory, 1 << 36)], settings].concat();
    admin.request(&Request::AddTenant { name: name.into(), settings })?;
    match admin.request(&Request::AddKey { tenant: name.into(), role: Role::Data })? {
        Response::Key { tenant_id, key, secret } => {
            Ok(TenantKey { tenant: tenant_id, id: key.id, secret })
        }
        _ => bail!("no key came"),
    }
}

/// Returns once the server is ready.
fn launch(cores: impl ToString, home: &Path, arguments: &[String], port: u16) -> Result<TiedChild> {
    let mut command = myself(cores, "skelf")?;
    command.env("SKELF_HOME", home).args(arguments).args(["--port", &port.to_string()]);
    command.stdout(Stdio::piped());
    let mut process = TiedChild::spawn(command)?;
    let mut lines =
        BufReader::new(process.stdout.take().context("no output")?).lines().map_while(Result::ok);
    ensure!(
        lines.any(|line| line.starts_with("ready")),
        "skelf {} did not start",
        arguments.join(" ")
    );
    std::thread::spawn(|| lines.count());
    Ok(process)
}

impl Metered for Skelf {
    fn busy(&self) -> Result<Option<Duration>> {
        // Workers publish their counters ten times a second.
        std::thread::sleep(Duration::from_millis(120));
        let workers = self.stats()?.store.map(|store| store.workers).unwrap_or_default();
        Ok(workers
            .iter()
            .map(|worker| Duration::from_nanos(worker.busy_ns))
            .reduce(|sum, busy| sum + busy))
    }
}

impl Drop for Skelf {
    fn drop(&mut self) {
        for tenant in self.added.take().into_iter().filter(|_| self.process.is_none()) {
            if let Err(error) = self.remove(&tenant) {
                eprintln!("skelf-bench: a tenant is left on the server: {error}");
            }
        }
    }
}
