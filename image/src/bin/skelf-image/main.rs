//! Builds, checks and packages the appliance from a checkout.

mod compile;
mod hermit;
mod pack;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use sha2::{Digest, Sha256};

/// Builds, checks and packages the Skelf appliance.
#[derive(Parser)]
enum Task {
    /// Build the bootable image, target/release/skelf.img
    Build,
    /// Run rustfmt and clippy over kernel/
    Lint,
    /// Boot a copy under Packer, then write raw, qcow2 and Compute Engine images to target/image
    Pack {
        /// The raw image to package [default: the built one]
        #[arg(long)]
        image: Option<PathBuf>,
        /// Where to write [default: target/image]
        #[arg(long)]
        output: Option<PathBuf>,
    },
    /// Check every Packer template with `packer validate`
    Validate,
    /// Name the functions in a kernel backtrace, read from standard input
    Backtrace {
        /// The raw image that panicked [default: the built one]
        #[arg(long)]
        image: Option<PathBuf>,
    },
}

fn main() -> Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("image/ has no parent")?;
    let target = std::env::var_os("CARGO_TARGET_DIR").map_or(root.join("target"), PathBuf::from);
    let built = target.join("release/skelf.img");
    match Task::parse() {
        Task::Build => compile::build(&root.join("kernel"), &built),
        Task::Lint => compile::lint(&root.join("kernel")),
        Task::Pack { image, output } => pack::pack(
            &root.join("image/packer"),
            &image.unwrap_or(built),
            &output.unwrap_or(target.join("image")),
        ),
        Task::Validate => pack::validate(&root.join("image/packer")),
        Task::Backtrace { image } => {
            let mut console = Vec::new();
            std::io::stdin().read_to_end(&mut console)?;
            let console = String::from_utf8_lossy(&console);
            print!("{}", skelf_image::name_backtrace(&image.unwrap_or(built), &console)?);
            Ok(())
        }
    }
}

/// Runs a command to its end; any exit status but 0 is an error.
fn run(command: &mut Command) -> Result<()> {
    let name = command.get_program().to_string_lossy().into_owned();
    let status =
        command.status().with_context(|| format!("cannot run {name}; is it installed?"))?;
    ensure!(status.success(), "{name} failed ({status})");
    Ok(())
}

fn sha256(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}
