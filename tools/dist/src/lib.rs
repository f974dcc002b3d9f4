//! Packs the command and the image into a release archive.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// The archive's name without its extension, and the one folder inside it.
pub const NAME: &str = concat!("skelf-", env!("CARGO_PKG_VERSION"), "-x86_64-linux");

/// The checkout that this was built from.
pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// Writes the archive and its checksum into `out`, and returns the archive's path.
pub fn pack(command: &Path, image: &Path, out: &Path) -> Result<PathBuf> {
    let staging = tempfile::tempdir()?;
    let folder = staging.path().join(NAME);
    fs::create_dir(&folder)?;
    for (from, name) in [(command, "skelf"), (image, "skelf.img")] {
        fs::copy(from, folder.join(name))
            .with_context(|| format!("cannot copy {}; `make build` makes it", from.display()))?;
    }
    // Only tracked files: a folder of extensions may also hold someone's build output.
    let wanted = ["README.md", "LICENSE*", "docs", "extensions"];
    let unwanted = [":!extensions/abi", ":!extensions/sdk"];
    let tracked =
        run(Command::new("git").arg("ls-files").args(wanted).args(unwanted), &repository())?;
    run(Command::new("cp").arg("--parents").args(tracked.lines()).arg(&folder), &repository())?;
    fs::write(folder.join("skelf.service"), include_str!("../../cli/packaging/skelf.service"))?;

    fs::create_dir_all(out)?;
    let archive = format!("{NAME}.tar.gz");
    let mut tar = Command::new("tar");
    tar.args(["--owner=0", "--group=0", "--sort=name", "-czf", &archive, "-C"]);
    run(tar.arg(staging.path()).arg(NAME), out)?;
    let checksum = run(Command::new("sha256sum").arg(&archive), out)?;
    fs::write(out.join(format!("{archive}.sha256")), checksum)?;
    Ok(out.join(archive).canonicalize()?)
}

fn run(command: &mut Command, folder: &Path) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output =
        command.current_dir(folder).output().with_context(|| format!("cannot run {name}"))?;
    ensure!(output.status.success(), "{name} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}
