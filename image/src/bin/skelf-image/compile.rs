//! Runs Cargo over `kernel/`, whose two targets have no prebuilt standard library.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::{hermit, run};

/// Each package, and the target that it is built for.
const PARTS: [(&str, &str); 2] =
    [("skelf-boot", "x86_64-unknown-uefi"), ("skelf-kernel", "x86_64-skelf.json")];
const PACKAGES: [&str; 3] = ["-pskelf-boot", "-pskelf-handover", "-pskelf-kernel"];

pub fn build(kernel: &Path, image: &Path) -> Result<()> {
    for_each_part(kernel, "build", &[])?;
    let stub = fs::read(kernel.join("target/x86_64-unknown-uefi/release/skelf-boot.efi"))?;
    let elf = fs::read(kernel.join("target/x86_64-skelf/release/skelf-kernel"))?;
    fs::create_dir_all(image.parent().context("the image has no folder")?)?;
    skelf_image::create_image(image, &stub, &elf)?;
    println!("{}: {} KiB of files", image.display(), (stub.len() + elf.len()) >> 10);
    Ok(())
}

pub fn lint(kernel: &Path) -> Result<()> {
    for_each_part(kernel, "clippy", &["--", "-D", "warnings"])?;
    run(cargo(kernel).args(["fmt", "--check"]).args(PACKAGES))
}

fn for_each_part(kernel: &Path, verb: &str, tail: &[&str]) -> Result<()> {
    hermit::prepare(kernel)?;
    let library = library_source(kernel)?;
    for (package, target) in PARTS {
        let mut cargo = cargo(kernel);
        cargo.env("RUSTC_BOOTSTRAP", "1").env("__CARGO_TESTS_ONLY_SRC_ROOT", &library);
        run(cargo.args([verb, "--release", "-p", package, "--target", target]).args(tail))?;
    }
    Ok(())
}

/// Cargo without the settings that the caller meant for host crates.
fn cargo(kernel: &Path) -> Command {
    let mut cargo = Command::new("cargo");
    cargo.current_dir(kernel).env("CARGO_TARGET_DIR", kernel.join("target"));
    cargo.env_remove("RUSTFLAGS").env_remove("CARGO_ENCODED_RUSTFLAGS");
    cargo
}

/// The standard library's source: under `$SKELF_RUST_SRC`, or rustup's, or the conda-forge package
/// that `make` installs where rustup cannot.
fn library_source(kernel: &Path) -> Result<PathBuf> {
    let sysroot = Command::new("rustc").args(["--print", "sysroot"]).output();
    let sysroot = String::from_utf8(sysroot.context("cannot run rustc")?.stdout)?;
    let prefixes = env::var_os("SKELF_RUST_SRC").map(PathBuf::from).into_iter();
    prefixes
        .chain([sysroot.trim().into(), kernel.with_file_name("target/tools/rust-src")])
        .flat_map(|prefix| [prefix.join("lib/rustlib/src/rust/library"), prefix])
        .find(|library| library.join("core/Cargo.toml").is_file())
        .context(
            "the standard library's source is missing: run `rustup component add rust-src`, \
             or install conda-forge's rust-src and set SKELF_RUST_SRC to its prefix",
        )
}
