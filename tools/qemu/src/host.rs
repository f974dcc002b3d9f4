//! What this machine offers: QEMU, UEFI firmware and hardware virtualisation.

use std::fs::{self, OpenOptions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

/// The emulator's program name.
pub const QEMU: &str = "qemu-system-x86_64";

/// Code and variable stores of Debian and Ubuntu, Fedora, Arch and upstream QEMU.
const FIRMWARE: [(&str, &str, &str); 6] = [
    ("/usr/share/OVMF", "OVMF_CODE_4M.fd", "OVMF_VARS_4M.fd"),
    ("/usr/share/OVMF", "OVMF_CODE.fd", "OVMF_VARS.fd"),
    ("/usr/share/edk2/ovmf", "OVMF_CODE.fd", "OVMF_VARS.fd"),
    ("/usr/share/edk2/x64", "OVMF_CODE.4m.fd", "OVMF_VARS.4m.fd"),
    ("/usr/share/qemu", "edk2-x86_64-code.fd", "edk2-i386-vars.fd"),
    ("/usr/local/share/qemu", "edk2-x86_64-code.fd", "edk2-i386-vars.fd"),
];

/// An OVMF build.
#[derive(Clone, Debug)]
pub struct Firmware {
    /// The firmware itself.
    pub code: PathBuf,
    /// The template of its variable store, if that is a separate file.
    pub vars: Option<PathBuf>,
}

impl Firmware {
    /// Finds the system's OVMF. `SKELF_OVMF` names a combined `OVMF.fd` to use instead.
    pub fn find() -> Result<Self> {
        if let Some(path) = std::env::var_os("SKELF_OVMF") {
            let code = fs::canonicalize(&path)
                .with_context(|| format!("SKELF_OVMF names {}", path.display()))?;
            return Ok(Self { code, vars: None });
        }
        FIRMWARE
            .iter()
            .map(|(dir, code, vars)| (Path::new(dir).join(code), Path::new(dir).join(vars)))
            .find(|(code, vars)| code.is_file() && vars.is_file())
            .map(|(code, vars)| Self { code, vars: Some(vars) })
            .context("no UEFI firmware found: run `sudo apt-get install ovmf`, or set SKELF_OVMF")
    }
}

/// How QEMU runs guest code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accel {
    /// On the processor.
    Kvm,
    /// Emulated.
    Tcg,
}

impl Accel {
    /// KVM where it can run a UEFI guest, else emulation. `SKELF_ACCEL=kvm|tcg` decides instead.
    pub fn detect() -> Result<Self> {
        match std::env::var("SKELF_ACCEL").as_deref() {
            Ok("kvm") => Ok(Self::Kvm),
            Ok("tcg") => Ok(Self::Tcg),
            Ok(other) => bail!("SKELF_ACCEL is {other:?}; it must be kvm or tcg"),
            Err(_) if Self::kvm_obstacle().is_none() => Ok(Self::Kvm),
            Err(_) => Ok(Self::Tcg),
        }
    }

    /// Why KVM cannot be used, or `None` if it can.
    pub fn kvm_obstacle() -> Option<String> {
        // /dev/kvm alone proves nothing: a paravirtual KVM opens, then fails in the firmware.
        if !has_virtualisation(&fs::read_to_string("/proc/cpuinfo").unwrap_or_default()) {
            return Some("the processor offers neither VT-x nor AMD-V".into());
        }
        let device = OpenOptions::new().read(true).write(true).open("/dev/kvm");
        device.err().map(|error| format!("/dev/kvm: {error}"))
    }
}

fn has_virtualisation(cpuinfo: &str) -> bool {
    let mut flags = cpuinfo.lines().filter(|line| line.starts_with("flags"));
    flags.any(|line| line.split_whitespace().any(|flag| flag == "vmx" || flag == "svm"))
}

/// Looks for an executable on `PATH`.
pub fn find_program(name: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?).map(|dir| dir.join(name)).find(|path| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    })
}

/// The installed QEMU's major version.
pub fn qemu_major_version() -> Result<u32> {
    let output = Command::new(QEMU).arg("--version").output().with_context(|| {
        format!("cannot run {QEMU}: install it with `sudo apt-get install qemu-system-x86`")
    })?;
    let text = String::from_utf8_lossy(&output.stdout);
    let major = text.split_once("version ").and_then(|(_, rest)| rest.split('.').next());
    major.and_then(|major| major.parse().ok()).with_context(|| format!("{QEMU} gave no version"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn kvm_needs_a_processor_flag() {
        assert!(super::has_virtualisation("model\t: 1\nflags\t: fpu vmx sse\n"));
        assert!(!super::has_virtualisation("flags\t: fpu vmmcall svm_lock\nmodel name: svm\n"));
    }
}
