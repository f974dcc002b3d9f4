//! The SDK's embedded source, and its one-off compilation into the cache.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::cache::{self, Cache};
use crate::error::{At, BuildError};
use crate::toolchain::{self, Missing, TARGET, Toolchain};

include!(concat!(env!("OUT_DIR"), "/sdk_files.rs"));

const LOCK_FILE: &str = include_str!("../kit/versions.lock");
const KIT_FILES: &[(&str, &str)] = &[
    ("Cargo.toml", include_str!("../kit/manifest.toml")),
    ("Cargo.lock", LOCK_FILE),
    ("prelude.rs", include_str!("../kit/prelude.rs")),
];

/// Names the compiled SDK: its source, its crates' versions and the compiler.
pub(crate) fn key(toolchain: &Toolchain) -> String {
    let files = SDK_FILES
        .iter()
        .chain(KIT_FILES)
        .flat_map(|(path, text)| [path.as_bytes(), text.as_bytes()]);
    cache::key(files.chain([toolchain.version.as_bytes(), include_bytes!("sdk.rs")]))
}

/// Writes the crates `abi` and `sdk` into `folder`, in a form that needs no workspace.
pub(crate) fn unpack(folder: &Path) -> Result<(), BuildError> {
    for (path, text) in SDK_FILES {
        let text = if path.ends_with("Cargo.toml") { &standalone(text) } else { *text };
        cache::write_file(&folder.join(path), text.as_bytes())?;
    }
    Ok(())
}

fn unpack_kit(folder: &Path) -> Result<(), BuildError> {
    unpack(folder)?;
    KIT_FILES
        .iter()
        .try_for_each(|(path, text)| cache::write_file(&folder.join(path), text.as_bytes()))
}

fn standalone(manifest: &str) -> String {
    let mut manifest: toml::Table = manifest.parse().expect("Cargo has read this manifest");
    manifest.retain(|table, _| matches!(table, "package" | "features" | "dependencies"));
    if let Some(toml::Value::Table(package)) = manifest.get_mut("package") {
        package.retain(|_, value| !value.is_table());
        package.insert("version".into(), env!("CARGO_PKG_VERSION").into());
        package.insert("edition".into(), "2024".into());
    }
    if let Some(abi) = manifest.get_mut("dependencies").and_then(|all| all.get_mut("skelf-abi")) {
        *abi = toml::toml!(path = "../abi").into();
    }
    manifest.to_string()
}

/// Compiles the SDK and its crates into `output`. All of it is trusted, and pinned by checksum, so
/// Cargo runs outside the sandbox.
pub(crate) fn compile(
    toolchain: &Toolchain,
    cache: &Cache,
    output: &Path,
) -> Result<(), BuildError> {
    // One target folder serves every version of the SDK, so that its crates are compiled once.
    let key = cache::key([toolchain.version.as_bytes(), LOCK_FILE.as_bytes()]);
    let workshop = cache.entry(&cache::WORKSHOPS, &key, |_| Ok(()))?;
    let lock = File::create(workshop.join("lock")).at(&workshop)?;
    lock.lock().at(&workshop)?;
    unpack_kit(&workshop)?;
    let cargo = |arguments: &[&str]| toolchain::output(cargo(toolchain, &workshop).args(arguments));
    let fetch = ["fetch", "--locked", "--target", TARGET];
    cargo(&[&fetch[..], &["--offline"]].concat()).or_else(|_| cargo(&fetch)).map_err(|cause| {
        let what = format!("the SDK's crates could not be downloaded: {cause}");
        BuildError::Missing(Missing { what, fix: "let Cargo reach its registry, once".into() })
    })?;
    let build =
        ["build", "--quiet", "--release", "--frozen", "--message-format=json-render-diagnostics"];
    let messages = cargo(&[&build[..], &["--target", TARGET]].concat()).map_err(|cause| {
        let what = format!("the SDK did not compile: {cause}");
        BuildError::Missing(Missing {
            what,
            fix: "if there is no linker `cc`, apt-get install gcc libc6-dev".into(),
        })
    })?;
    messages.lines().try_for_each(|message| keep_library(message, &workshop, output))
}

fn cargo(toolchain: &Toolchain, workshop: &Path) -> Command {
    let mut cargo = Command::new(toolchain.sysroot.join("bin/cargo"));
    // Nothing that the user has set for other builds may change this one, since its name would not.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if ["RUST", "CARGO_BUILD_", "CARGO_PROFILE_", "CARGO_TARGET_"]
            .iter()
            .any(|prefix| text.starts_with(prefix))
        {
            cargo.env_remove(&name);
        }
    }
    let flags = format!("--remap-path-prefix={}=skelf", workshop.display());
    cargo
        .current_dir(workshop)
        .env("RUSTC", toolchain.rustc())
        .env("CARGO_ENCODED_RUSTFLAGS", flags);
    cargo.env("CARGO_TARGET_DIR", workshop.join("target")).env("CARGO_INCREMENTAL", "0");
    cargo
}

/// Copies a library that Cargo reports, if extensions link to it or it is a derive.
fn keep_library(message: &str, workshop: &Path, output: &Path) -> Result<(), BuildError> {
    #[derive(serde::Deserialize)]
    struct Artifact {
        target: Target,
        filenames: Vec<PathBuf>,
    }
    #[derive(serde::Deserialize)]
    struct Target {
        name: String,
    }

    let Ok(artifact) = serde_json::from_str::<Artifact>(message) else { return Ok(()) };
    for file in &artifact.filenames {
        let kind = file.extension().unwrap_or_default().to_string_lossy();
        if kind == "so"
            || (kind == "rlib" && file.starts_with(workshop.join("target").join(TARGET)))
        {
            fs::copy(file, output.join(format!("lib{}.{kind}", artifact.target.name))).at(file)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "a maintenance task: it rewrites the file that SKELF_RENEW_LOCK names"]
    fn renew_the_lock_file() {
        let folder = tempfile::tempdir().unwrap();
        unpack_kit(folder.path()).unwrap();
        toolchain::output(
            cargo(&Toolchain::find().unwrap(), folder.path()).args(["update", "--workspace"]),
        )
        .unwrap();
        fs::copy(folder.path().join("Cargo.lock"), std::env::var("SKELF_RENEW_LOCK").unwrap())
            .unwrap();
    }
}
