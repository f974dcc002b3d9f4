//! Checks that a host network card can be passed through, and says what to fix if not.

use std::fmt;
use std::fs::{self, OpenOptions};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};

/// A PCI address, such as `0000:03:00.1`. The domain may be left out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bdf(String);

impl FromStr for Bdf {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let domain = if text.matches(':').count() == 1 { "0000:" } else { "" };
        let full = format!("{domain}{}", text.to_ascii_lowercase());
        let shape: String =
            full.chars().map(|c| if c.is_ascii_hexdigit() { '0' } else { c }).collect();
        if shape == "0000:00:00.0" {
            Ok(Self(full))
        } else {
            Err("expected a PCI address such as 0000:03:00.0 (`lspci -D` lists them)".into())
        }
    }
}

impl fmt::Display for Bdf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Checks the card, its IOMMU group and their drivers, and changes nothing.
///
/// `root` holds `sys` and `dev`; outside tests it is `/`.
pub fn check(root: &Path, bdf: &Bdf) -> Result<()> {
    let devices = root.join("sys/bus/pci/devices");
    let device = devices.join(&bdf.0);
    ensure!(device.exists(), "there is no PCI device {bdf}; `lspci -D` lists them");
    let class = attribute(&device, "class");
    ensure!(class.starts_with("0x0200"), "{bdf} is not an Ethernet card (its class is {class})");
    let group = link_name(device.join("iommu_group")).with_context(|| {
        format!(
            "{bdf} has no IOMMU group: enable VT-d or AMD-Vi in the firmware, and on Intel boot \
             Linux with intel_iommu=on"
        )
    })?;
    match link_name(device.join("driver")).as_deref() {
        Some("vfio-pci") => {}
        driver => bail!(
            "{bdf} is bound to {}, not to vfio-pci. This takes it away from Linux:\n{}",
            driver.unwrap_or("no driver"),
            rebind_command(&bdf.0)
        ),
    }
    let members = root.join("sys/kernel/iommu_groups").join(&group).join("devices");
    for member in fs::read_dir(&members).with_context(|| members.display().to_string())? {
        let name = member?.file_name().to_string_lossy().into_owned();
        let Some(driver) = link_name(devices.join(&name).join("driver")) else { continue };
        ensure!(
            ["vfio-pci", "pci-stub", "pcieport"].contains(&driver.as_str()),
            "{name} shares IOMMU group {group} with {bdf} and is bound to {driver}. A group passes \
             through whole, so move the card to another slot, or take {name} from Linux too:\n{}",
            rebind_command(&name)
        );
    }
    let node = root.join("dev/vfio").join(&group);
    OpenOptions::new().read(true).write(true).open(&node).map(drop).with_context(|| {
        format!("cannot open /dev/vfio/{group}: run `sudo chown $USER /dev/vfio/{group}`")
    })
}

/// Checks that `limits`, the text of `/proc/self/limits`, lets QEMU pin all of the guest's memory.
pub fn check_locked_memory(limits: &str, memory_mib: u64) -> Result<()> {
    let limit = limits.lines().find_map(|line| line.strip_prefix("Max locked memory"));
    let bytes = limit.and_then(|rest| rest.split_whitespace().next()?.parse::<u64>().ok());
    match bytes {
        Some(bytes) if bytes >> 20 <= memory_mib => bail!(
            "passthrough pins all {memory_mib} MiB of the guest, but the locked-memory limit is \
             {} MiB: run `sudo prlimit --pid $$ --memlock=unlimited`",
            bytes >> 20
        ),
        _ => Ok(()),
    }
}

fn rebind_command(bdf: &str) -> String {
    format!("  sudo driverctl set-override {bdf} vfio-pci")
}

fn attribute(device: &Path, name: &str) -> String {
    fs::read_to_string(device.join(name)).unwrap_or_default().trim().to_owned()
}

fn link_name(link: PathBuf) -> Option<String> {
    Some(fs::read_link(link).ok()?.file_name()?.to_string_lossy().into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::symlink;

    const CARD: &str = "0000:03:00.0";
    const ETHERNET: &str = "0x020000";

    /// Checks `CARD` on a mock machine with these (address, class, driver) in IOMMU group 7.
    fn verdict(devices: &[(&str, &str, Option<&str>)], iommu: bool, node: bool) -> String {
        let root = tempfile::tempdir().unwrap();
        let group = root.path().join("sys/kernel/iommu_groups/7");
        fs::create_dir_all(group.join("devices")).unwrap();
        for (name, class, driver) in devices {
            let device = root.path().join("sys/bus/pci/devices").join(name);
            fs::create_dir_all(&device).unwrap();
            fs::write(device.join("class"), format!("{class}\n")).unwrap();
            if iommu {
                symlink(&group, device.join("iommu_group")).unwrap();
                symlink(&device, group.join("devices").join(name)).unwrap();
            }
            if let Some(driver) = driver {
                symlink(format!("../../drivers/{driver}"), device.join("driver")).unwrap();
            }
        }
        if node {
            fs::create_dir_all(root.path().join("dev/vfio")).unwrap();
            fs::write(root.path().join("dev/vfio/7"), "").unwrap();
        }
        check(root.path(), &CARD.parse().unwrap()).map_or_else(|e| e.to_string(), |()| "ok".into())
    }

    #[test]
    fn a_bound_card_passes_beside_bridges_and_unbound_devices() {
        let devices = [
            (CARD, ETHERNET, Some("vfio-pci")),
            ("0000:00:01.0", "0x060400", Some("pcieport")),
            ("0000:03:00.1", ETHERNET, None),
        ];
        assert_eq!(verdict(&devices, true, true), "ok");
    }

    #[test]
    fn each_obstacle_names_its_fix() {
        let bound = (CARD, ETHERNET, Some("vfio-pci"));
        let sibling = ("0000:03:00.1", ETHERNET, Some("igb"));
        for (message, fix) in [
            (verdict(&[], true, true), "lspci -D"),
            (verdict(&[(CARD, "0x010802", None)], true, true), "not an Ethernet card"),
            (verdict(&[bound], false, true), "intel_iommu=on"),
            (verdict(&[(CARD, ETHERNET, Some("igb"))], true, true), "0000:03:00.0 vfio-pci"),
            (verdict(&[(CARD, ETHERNET, None)], true, true), "bound to no driver"),
            (verdict(&[bound, sibling], true, true), "0000:03:00.1 vfio-pci"),
            (verdict(&[bound], true, false), "chown $USER /dev/vfio/7"),
        ] {
            assert!(message.contains(fix), "{message:?} lacks {fix:?}");
        }
    }

    #[test]
    fn the_guest_must_fit_the_locked_memory_limit() {
        assert!(check_locked_memory("Max locked memory  8388608  8388608  bytes", 1024).is_err());
        assert!(check_locked_memory("Max locked memory  unlimited  unlimited", 1024).is_ok());
    }

    #[test]
    fn an_address_is_only_ever_an_address() {
        assert_eq!("03:0A.1".parse(), Ok(Bdf("0000:03:0a.1".into())));
        for bad in ["", "eth0", "../03:00.0", "0000:03:00.0,x=1"] {
            assert!(bad.parse::<Bdf>().is_err(), "{bad}");
        }
    }
}
