//! One tenant on a server under test.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

use skelf_client::{Client, Config, Credential};
use tempfile::TempDir;

use crate::{Outcome, PATIENCE, Server, repository, scratch};

/// A tenant, reached through the command or the library.
pub struct Tenant<'a> {
    /// Its name.
    pub name: String,
    server: &'a Server,
    files: TempDir,
    credential: OnceLock<Credential>,
    remove_on_drop: bool,
}

impl<'a> Tenant<'a> {
    pub(crate) fn add(server: &'a Server, flags: &str) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("test-{}", COUNT.fetch_add(1, Ordering::Relaxed));
        server.skelf(["tenant", "add", &name].into_iter().chain(flags.split_whitespace())).ok();
        let mut tenant = Self::existing(server, &name);
        tenant.remove_on_drop = true;
        tenant
    }

    pub(crate) fn existing(server: &'a Server, name: &str) -> Self {
        let (files, credential) = (scratch(), OnceLock::new());
        Self { name: name.into(), server, files, credential, remove_on_drop: false }
    }

    /// The `skelf` command, as the operator acting on this tenant, in a folder of the tenant's own.
    pub fn command(&self) -> Command {
        let mut command = self.server.command();
        command.args(["--tenant", &self.name]).current_dir(self.files.path());
        command
    }

    /// Runs [`Tenant::command`].
    pub fn skelf<S: AsRef<OsStr>>(&self, args: impl IntoIterator<Item = S>) -> Outcome {
        Outcome::of(self.command().args(args))
    }

    /// Writes a file in the folder where this tenant's commands run.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        std::fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }

    /// A path in the folder where this tenant's commands run.
    pub fn path(&self, name: &str) -> PathBuf {
        self.files.path().join(name)
    }

    /// Pushes an extension. The builder caches by content, so only its first build is slow.
    #[track_caller]
    pub fn push(&self, path: &Path) {
        self.skelf([OsStr::new("push"), path.as_os_str()]).ok();
    }

    /// Pushes `extensions/NAME`.
    #[track_caller]
    pub fn push_shipped(&self, name: &str) {
        let folder = repository("extensions").join(name);
        self.push(&if folder.exists() { folder } else { folder.with_extension("rs") });
    }

    /// Pushes one file of source as the extension `name`.
    #[track_caller]
    pub fn push_source(&self, name: &str, source: &str) {
        self.push(&self.write(&format!("{name}.rs"), source));
    }

    /// A credential with a deploy key, made on first use.
    pub fn credential(&self) -> &Credential {
        self.credential.get_or_init(|| {
            let text = self.skelf(["tenant", "key", "add", &self.name, "--role", "deploy"]).ok();
            text.parse().unwrap()
        })
    }

    /// A new library client, with a generous deadline.
    pub fn client(&self) -> Client {
        let config = Config { timeout: PATIENCE / 2, ..Config::default() };
        Client::connect_with(self.credential(), config).unwrap()
    }

    /// This tenant's part of `skelf stats --json`.
    pub fn stats(&self) -> skelf_wire::stats::TenantStats {
        let stats: serde_json::Value =
            serde_json::from_str(&self.skelf(["stats", "--json"]).ok()).unwrap();
        serde_json::from_value(stats["tenants"][0].clone()).unwrap()
    }
}

impl Drop for Tenant<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the server's output ---\n{}", self.server.process.output());
        } else if self.remove_on_drop {
            // The test may have removed it already.
            let _ = self.server.skelf(["tenant", "remove", &self.name]);
        }
    }
}
