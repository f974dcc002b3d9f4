//! Finds the compiler and the sandbox, and says how to install what is absent.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

const OLDEST_MINOR_VERSION: u32 = 95;
const INSTALL_RUST: &str =
    "rustup toolchain install 1.95.0 && rustup default 1.95.0 (rustup is at https://rustup.rs)";
pub(crate) const TARGET: &str = "x86_64-unknown-linux-gnu";

/// Something that the builder needs and did not find.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Missing {
    /// What is wrong.
    pub what: String,
    /// The command that puts it right.
    pub fix: String,
}

impl Missing {
    fn new(what: impl Into<String>, fix: &str) -> Missing {
        Missing { what: what.into(), fix: fix.to_owned() }
    }

    pub(crate) fn rust(what: impl Into<String>) -> Missing {
        Missing::new(what, INSTALL_RUST)
    }
}

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n  to fix it: {}", self.what, self.fix)
    }
}

/// Lists what this machine lacks for building extensions.
pub fn doctor() -> Vec<Missing> {
    Toolchain::find().err().into_iter().chain(check_sandbox().err()).collect()
}

pub(crate) struct Toolchain {
    pub sysroot: PathBuf,
    /// Everything that `rustc -vV` prints.
    pub version: String,
}

impl Toolchain {
    /// Asks `$SKELF_RUSTC`, or else the `rustc` on the path, where it lives.
    pub fn find() -> Result<Toolchain, Missing> {
        let rustc = std::env::var_os("SKELF_RUSTC").unwrap_or("rustc".into());
        let broken = |cause| {
            Missing::rust(format!("rustc, which compiles extensions, does not run: {cause}"))
        };
        // From the root, so that no `rust-toolchain.toml` beside the source picks the compiler.
        let sysroot = output(Command::new(rustc).args(["--print", "sysroot"]).current_dir("/"))
            .map_err(broken)?;
        let mut toolchain = Toolchain { sysroot: sysroot.trim().into(), version: String::new() };
        toolchain.version = output(Command::new(toolchain.rustc()).arg("-vV")).map_err(broken)?;

        let release = toolchain.version.lines().next().unwrap_or_default();
        if release.split('.').nth(1).and_then(|minor| minor.parse().ok())
            < Some(OLDEST_MINOR_VERSION)
        {
            return Err(Missing::rust(format!("{release} is older than 1.{OLDEST_MINOR_VERSION}")));
        }
        if !toolchain.linker().is_file() {
            return Err(Missing::rust(format!("{release} came without rust-lld for {TARGET}")));
        }
        Ok(toolchain)
    }

    pub fn rustc(&self) -> PathBuf {
        self.sysroot.join("bin/rustc")
    }

    fn linker(&self) -> PathBuf {
        self.sysroot.join(format!("lib/rustlib/{TARGET}/bin/rust-lld"))
    }

    /// The system's shared libraries that rustc and its linker load: all that they get to see of it.
    pub fn system_libraries(&self) -> Result<BTreeSet<PathBuf>, Missing> {
        let mut ldd = Command::new("ldd");
        ldd.arg(self.rustc()).arg(self.linker()).env("LD_LIBRARY_PATH", self.sysroot.join("lib"));
        let listing = output(&mut ldd).map_err(|cause| {
            Missing::new(format!("ldd failed: {cause}"), "apt-get install libc-bin")
        })?;
        let paths =
            listing.lines().filter_map(|line| line.rsplit_once(" (0x")?.0.rsplit("=>").next());
        let paths = paths.map(|path| Path::new(path.trim()));
        Ok(paths
            .filter(|path| path.is_absolute() && !path.starts_with(&self.sysroot))
            .map(Path::to_owned)
            .collect())
    }
}

/// Checks that bubblewrap is there, and that this kernel lets it make namespaces.
pub(crate) fn check_sandbox() -> Result<(), Missing> {
    output(Command::new("bwrap").arg("--version")).map_err(|cause| {
        Missing::new(
            format!("bubblewrap, which confines the compiler, does not run: {cause}"),
            "apt-get install bubblewrap",
        )
    })?;
    let trial =
        output(Command::new("bwrap").args(["--unshare-all", "--ro-bind", "/", "/", "true"]));
    trial.map(drop).map_err(|cause| {
        let fix = "allow unprivileged user namespaces (Debian: sysctl kernel.unprivileged_userns_clone=1; \
                   Ubuntu: sysctl kernel.apparmor_restrict_unprivileged_userns=0)";
        Missing::new(format!("bubblewrap cannot make a sandbox here: {cause}"), fix)
    })
}

/// Runs a trusted program, and returns what it printed or why it failed.
pub(crate) fn output(command: &mut Command) -> Result<String, String> {
    let output = command.stdin(Stdio::null()).output().map_err(|error| error.to_string())?;
    if output.status.success() {
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    } else {
        Err(format!("{} ({})", String::from_utf8_lossy(&output.stderr).trim(), output.status))
    }
}
