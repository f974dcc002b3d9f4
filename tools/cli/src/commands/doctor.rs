//! `skelf doctor`.

use anyhow::{Result, anyhow, ensure};
use skelf_qemu::{Accel, Firmware, find_program, qemu_major_version};

use super::{extension, image};
use crate::context::Context;
use crate::terminal::{print_line, readable};

pub fn run(context: &Context) -> Result<()> {
    let mut report = Report { missing: 0 };
    report.need("state folder", state_folder(context))?;

    let toolchain = skelf_builder::doctor();
    if toolchain.is_empty() {
        let prepared = extension::builder().and_then(|builder| Ok(builder.prepare()?));
        report.need("builder", prepared.map(|()| "can compile extensions".into()))?;
    }
    for missing in toolchain {
        report.need("builder", Err(anyhow!("{}: {}", missing.what, missing.fix)))?;
    }

    let qemu = qemu_major_version();
    let has_igb = qemu.as_ref().map_or(true, |version| *version >= 8);
    report.need("QEMU", qemu.map(|version| format!("version {version}")))?;
    report.need("firmware", Firmware::find().map(|found| found.code.display().to_string()))?;
    let image = image::find(std::env::var_os("SKELF_IMAGE").map(Into::into));
    report.need(
        "image",
        image.and_then(|path| image::configuration(&path).map(|_| path.display().to_string())),
    )?;
    if !has_igb {
        line(
            "note",
            "igb",
            "needs QEMU 8: `sudo apt-get install -t bookworm-backports qemu-system-x86`",
        )?;
    }
    if find_program("qemu-img").is_none() {
        line("note", "qemu-img", "qcow2 images need it: `sudo apt-get install qemu-utils`")?;
    }
    match Accel::kvm_obstacle() {
        None => line("ok", "KVM", "usable")?,
        Some(why) => {
            line("note", "KVM", &format!("`skelf run` will emulate, which is slow: {why}"))?
        }
    }

    let server = context.remote().and_then(|mut remote| {
        let info = remote.info()?;
        Ok(format!("Skelf {} answers at {}", info.version, remote.address))
    });
    match server {
        Ok(text) => line("ok", "server", &text)?,
        Err(error) => line("note", "server", &format!("{error:#}"))?,
    }
    ensure!(report.missing == 0, "{} of the checks failed", report.missing);
    Ok(())
}

struct Report {
    missing: usize,
}

impl Report {
    fn need(&mut self, what: &str, found: Result<String>) -> Result<()> {
        self.missing += usize::from(found.is_err());
        match found {
            Ok(text) => line("ok", what, &text),
            Err(error) => line("missing", what, &format!("{error:#}")),
        }
    }
}

fn line(verdict: &str, what: &str, text: &str) -> Result<()> {
    Ok(print_line(format!("{verdict:8} {what:13} {}", readable(text)))?)
}

fn state_folder(context: &Context) -> Result<String> {
    let folder = context.home()?.folder("")?;
    tempfile::tempfile_in(&folder).map_err(|error| anyhow!("{}: {error}", folder.display()))?;
    Ok(folder.display().to_string())
}
