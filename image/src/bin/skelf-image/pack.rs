//! `make image`: runs the Packer template, and watches the throwaway machine's console for it.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::{Path, absolute};
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};

use crate::run;

const BOOT_TIME_MAX: Duration = Duration::from_secs(600);

pub fn pack(templates: &Path, image: &Path, output: &Path) -> Result<()> {
    // Going through `configure` refuses an image that has been booted, and so holds a secret.
    let scratch = tempfile::tempdir()?;
    let check_config = fs::read(templates.join("check.toml"))?;
    skelf_image::configure(image, &scratch.path().join("check.img"), &check_config)?;
    let firmware = skelf_qemu::Firmware::find()?.code;
    fs::create_dir_all(output)?;

    let mut packer = packer("build");
    packer.env("PACKER_CACHE_DIR", scratch.path().join("cache"));
    for (name, path) in
        [("image", image), ("output", output), ("scratch", scratch.path()), ("firmware", &firmware)]
    {
        packer.arg(format!("-var={name}={}", absolute(path)?.display()));
    }
    let packer = packer.arg(templates.join("skelf.pkr.hcl")).spawn();
    let mut packer = packer.context("cannot run packer: apt install packer")?;
    let stopped = stop_when_ready(&mut packer, scratch.path());
    let status = packer.wait()?;
    stopped?;
    let console = console(scratch.path());
    ensure!(status.success(), "Packer failed ({status}). The console said:\n{console}");
    println!("{}: images and SHA256SUMS", output.display());
    Ok(())
}

pub fn validate(templates: &Path) -> Result<()> {
    for entry in fs::read_dir(templates)? {
        let template = entry?.path();
        if template.extension().is_some_and(|extension| extension == "hcl") {
            run(packer("validate").arg(&template).current_dir(templates))
                .with_context(|| template.display().to_string())?;
            println!("{}: valid", template.display());
        }
    }
    Ok(())
}

fn packer(verb: &str) -> Command {
    let mut packer = Command::new("packer");
    packer.env("CHECKPOINT_DISABLE", "1").arg(verb);
    packer
}

/// The appliance has no shell for Packer to log in to, so this presses its power button.
fn stop_when_ready(packer: &mut Child, scratch: &Path) -> Result<()> {
    let deadline = Instant::now() + BOOT_TIME_MAX;
    while packer.try_wait()?.is_none() {
        let ready = console(scratch).lines().any(|line| line.starts_with("ready"));
        if ready || Instant::now() > deadline {
            let mut monitor = UnixStream::connect(scratch.join("monitor"))?;
            monitor.write_all(if ready { b"system_powerdown\n" } else { b"quit\n" })?;
            // QEMU drops a command whose sender has gone.
            packer.wait()?;
        }
        thread::sleep(Duration::from_millis(200));
    }
    Ok(())
}

fn console(scratch: &Path) -> String {
    String::from_utf8_lossy(&fs::read(scratch.join("console")).unwrap_or_default()).into_owned()
}
