//! `skelf image`, and where the appliance's image is found.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context as _, Result, ensure};
use skelf_config::{Address, Config};
use skelf_qemu::is_qcow2;

use super::launch::{add_own_keys, overlay_file};
use crate::context::Context;
use crate::terminal::{print, print_line};

#[derive(clap::Args)]
pub struct Image {
    /// The image to copy, raw or qcow2 [default: the one beside this command]
    #[arg(long, value_name = "FILE", env = "SKELF_IMAGE")]
    image: Option<PathBuf>,
    /// A skelf.toml, read over the image's own. If neither lists keys, yours are used
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The file to write: qcow2 if its name ends in .qcow2, or else raw
    #[arg(short, long, value_name = "FILE", required_unless_present = "show")]
    output: Option<PathBuf>,
    /// Print the configuration in place of writing an image
    #[arg(long, conflicts_with = "output")]
    show: bool,
}

impl Image {
    pub fn run(self, context: &Context) -> Result<()> {
        let source = find(self.image)?;
        let scratch = tempfile::tempdir()?;
        let raw = as_raw(&source, &scratch.path().join("source"))?;
        let mut config = overlay_file(configuration(&raw)?, self.config.as_deref())?;
        let mut own = Config::default();
        add_own_keys(&mut own, &context.home()?)?;
        if config.operators.is_empty() {
            config.operators = own.operators;
        }
        if config.builders.is_empty() {
            config.builders = own.builders;
        }
        let toml = config.to_toml();
        let Some(output) = self.output else { return Ok(print(toml)?) };

        write(&source, &raw, &output, &toml, &scratch.path().join("target"))?;
        let address = match config.address {
            Address::Dhcp => "an address from DHCP".into(),
            Address::Static { ip, .. } => ip.to_string(),
        };
        Ok(print_line(format!(
            "wrote {}, to serve on port {} of {address}",
            output.display(),
            config.port
        ))?)
    }
}

/// Writes `output` from `source`, whose raw form is `raw`. A qcow2 goes by way of the raw file `spare`.
fn write(source: &Path, raw: &Path, output: &Path, toml: &str, spare: &Path) -> Result<()> {
    let in_place = same_file(source, output);
    let occupied = output.metadata().is_ok_and(|file| file.len() > 0);
    let qcow2 =
        output.extension().is_some_and(|end| end == "qcow2") || occupied && is_qcow2(output)?;
    let target = if in_place {
        raw
    } else if qcow2 {
        spare
    } else {
        output
    };
    if occupied && !in_place {
        // `configure` must see the old content too, since it refuses to overwrite a server's data.
        if qcow2 {
            convert(output, "raw", spare)?;
        }
        let ours = skelf_image::read_config(target).is_ok();
        ensure!(ours, "{} is not a Skelf image, so it was not overwritten", output.display());
    }
    skelf_image::configure(raw, target, toml.as_bytes()).map_err(|error| {
        let rename = |text: String, (from, to): (&Path, &Path)| {
            text.replace(&*from.to_string_lossy(), &to.to_string_lossy())
        };
        anyhow::Error::msg(
            [(raw, source), (spare, output)].into_iter().fold(error.to_string(), rename),
        )
    })?;
    if qcow2 {
        let folder = std::path::absolute(output)?.with_file_name("");
        let draft = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
        if let Ok(old) = output.metadata() {
            draft.as_file().set_permissions(old.permissions())?;
        }
        convert(target, "qcow2", draft.path())?;
        draft.as_file().sync_all()?;
        draft.persist(output)?;
    }
    Ok(())
}

/// The image that was named, or else the one that was built or unpacked with this command.
pub fn find(named: Option<PathBuf>) -> Result<PathBuf> {
    if let Some(path) = named {
        ensure!(path.is_file(), "there is no image at {}", path.display());
        return Ok(path);
    }
    let command = std::env::current_exe()?;
    ["skelf.img", "../share/skelf/skelf.img", "../release/skelf.img"]
        .into_iter()
        .find_map(|place| command.with_file_name(place).canonicalize().ok())
        .with_context(|| {
            format!(
                "there is no skelf.img beside {}: run `make build` in a checkout, or name an image \
                 with --image or SKELF_IMAGE (`skelf serve` needs none)",
                command.display()
            )
        })
}

/// The settings written into an image, raw or qcow2.
pub fn configuration(image: &Path) -> Result<Config> {
    let scratch = tempfile::tempdir()?;
    let bytes = skelf_image::read_config(&as_raw(image, &scratch.path().join("raw"))?)?;
    Ok(Config::default().overlay("the image's skelf.toml", &bytes.unwrap_or_default())?)
}

/// `image` itself, or its conversion at `spare`.
fn as_raw(image: &Path, spare: &Path) -> Result<PathBuf> {
    if !is_qcow2(image)? {
        return Ok(image.into());
    }
    convert(image, "raw", spare).map(|()| spare.into())
}

fn convert(source: &Path, format: &str, target: &Path) -> Result<()> {
    let from = if is_qcow2(source)? { "qcow2" } else { "raw" };
    // qemu-img would read a relative name with a colon as a protocol.
    let output = Command::new("qemu-img")
        .args(["convert", "-f", from, "-O", format])
        .args([std::path::absolute(source)?, std::path::absolute(target)?])
        .output()
        .context("qcow2 needs qemu-img: run `sudo apt-get install qemu-utils`")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}

fn same_file(a: &Path, b: &Path) -> bool {
    matches!((fs::canonicalize(a), fs::canonicalize(b)), (Ok(a), Ok(b)) if a == b)
}
