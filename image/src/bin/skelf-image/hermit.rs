//! Turns the registry's Hermit into the one that the kernel links.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::{run, sha256};

const VERSION: &str = "0.11.0";
const SHA256: &str = "e5a914a929e843e539267f5f8d1b6b53add9587db6caa5547b7bff16edba8e03";

/// Leaves the patched source in `kernel/target/hermit`, unless it is there already.
pub fn prepare(kernel: &Path) -> Result<()> {
    let (source, patch) = (kernel.join("target/hermit"), kernel.join("hermit.patch"));
    let (stamp_file, stamp) =
        (source.join(".stamp"), SHA256.to_owned() + &sha256(&fs::read(&patch)?));
    if fs::read_to_string(&stamp_file).is_ok_and(|old| old == stamp) {
        return Ok(());
    }
    let archive = download()?;
    ensure!(sha256(&fs::read(&archive)?) == SHA256, "{} has the wrong checksum", archive.display());
    if source.exists() {
        fs::remove_dir_all(&source)?;
    }
    fs::create_dir_all(&source)?;
    let unpack = ["--strip-components=1", "--exclude=rust-toolchain.toml", "-xzf"];
    run(Command::new("tar").args(unpack).arg(archive).current_dir(&source))?;
    let apply = ["--quiet", "--batch", "--fuzz=0", "--strip=1", "--input"];
    run(Command::new("patch").args(apply).arg(patch).current_dir(&source))?;
    Ok(fs::write(stamp_file, stamp)?)
}

/// Has Cargo fetch the crate, so that its mirrors and proxies apply, and finds it in Cargo's cache.
fn download() -> Result<PathBuf> {
    let home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let home = home.or_else(|| Some(env::home_dir()?.join(".cargo"))).context("no Cargo home")?;
    let cached = || {
        let registries = fs::read_dir(home.join("registry/cache")).ok()?.flatten();
        let name = format!("hermit-kernel-{VERSION}.crate");
        registries.map(|registry| registry.path().join(&name)).find(|path| path.is_file())
    };
    if cached().is_none() {
        let package = format!("hermit-kernel@{VERSION}");
        run(Command::new("cargo").args(["info", &package]).stdout(Stdio::null()))?;
    }
    cached().context("Cargo did not leave hermit-kernel in its cache")
}
