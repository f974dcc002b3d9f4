//! A virtual machine's description, and the QEMU command line for it.

use std::fs::File;
use std::io::Read;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::{Accel, Firmware, QEMU, Qmp, TiedChild, qemu_major_version, qmp};

/// The fw_cfg entry that overrides the image's `skelf.toml`.
pub const CONFIG_FW_CFG_NAME: &str = "opt/skelf/config";
/// The network card's name in QMP commands.
pub const NIC_ID: &str = "nic";

/// The emulated network card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nic {
    /// virtio-net.
    Virtio,
    /// Intel 82576. Needs QEMU 8.
    Igb,
}

/// What the network card is plugged into.
#[derive(Clone, Debug)]
pub enum Network {
    /// QEMU's own NAT and DHCP server, with one queue. Ports keep their numbers in the guest.
    User {
        /// The host address that the forwards listen on.
        bind: Ipv4Addr,
        /// UDP ports to forward.
        udp: Vec<u16>,
        /// TCP ports to forward.
        tcp: Vec<u16>,
    },
    /// An existing tap interface; `multi_queue` if `queues` is above one.
    Tap {
        /// The interface.
        name: String,
        /// Queue pairs.
        queues: u16,
    },
    /// A vhost-user back end, such as DPDK's `net_vhost`, that already listens on `socket`.
    VhostUser {
        /// The back end's socket.
        socket: PathBuf,
        /// Queue pairs.
        queues: u16,
    },
    /// A host card passed through, in place of an emulated one. See [`crate::vfio::check`].
    Vfio(crate::vfio::Bdf),
    /// No network card at all.
    None,
}

/// How the data disk is attached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiskBus {
    /// virtio-blk.
    Virtio,
    /// NVMe.
    Nvme,
}

/// A disk whose changes are kept.
#[derive(Clone, Debug)]
pub struct Disk {
    /// A raw file. It is never probed for another format, since the guest writes its first bytes.
    pub path: PathBuf,
    /// The controller.
    pub bus: DiskBus,
}

/// A machine to boot. Start from [`Machine::new`] and set what differs.
#[derive(Clone, Debug)]
pub struct Machine {
    /// The boot image, raw or qcow2. It is attached read-only.
    pub image: PathBuf,
    /// An existing folder, private to this machine, for the QMP socket.
    pub run_dir: PathBuf,
    /// Cores, the watchdog's included.
    pub cpus: u16,
    /// RAM.
    pub memory_mib: u64,
    /// The network card.
    pub nic: Nic,
    /// What the card is plugged into.
    pub network: Network,
    /// A `skelf.toml` that overrides the image's own.
    pub config: Option<PathBuf>,
    /// The data disk.
    pub disk: Option<Disk>,
    /// Puts the card behind two PCI bridges.
    pub behind_bridge: bool,
    /// Adds an Intel IOMMU.
    pub iommu: bool,
    /// Appended to QEMU's command line.
    pub extra_args: Vec<String>,
}

impl Machine {
    /// Two cores, 512 MiB, a virtio card with no forwarded ports, and no data disk.
    pub fn new(image: impl Into<PathBuf>, run_dir: impl Into<PathBuf>) -> Self {
        Self {
            image: image.into(),
            run_dir: run_dir.into(),
            cpus: 2,
            memory_mib: 512,
            nic: Nic::Virtio,
            network: Network::User { bind: Ipv4Addr::LOCALHOST, udp: vec![], tcp: vec![] },
            config: None,
            disk: None,
            behind_bridge: false,
            iommu: false,
            extra_args: vec![],
        }
    }

    /// Starts QEMU. Its own complaints go to this process's standard error.
    pub fn start(&self) -> Result<Vm> {
        let version = qemu_major_version()?;
        ensure!(
            self.nic != Nic::Igb || version >= 8,
            "QEMU {version} has no igb model: install QEMU 8 or later (on Debian 12, \
             `sudo apt-get install -t bookworm-backports qemu-system-x86`)"
        );
        let accel = Accel::detect()?;
        let mut command = Command::new(QEMU);
        command.args(self.arguments(accel, &Firmware::find()?)?);
        command.current_dir(&self.run_dir).stdin(Stdio::null()).stdout(Stdio::piped());
        let mut process = TiedChild::spawn(command).context("cannot start QEMU")?;
        Ok(Vm { console: process.stdout.take(), process, accel, run_dir: self.run_dir.clone() })
    }

    fn arguments(&self, accel: Accel, firmware: &Firmware) -> Result<Vec<String>> {
        let mut args = Arguments(vec!["-nodefaults".into(), "-no-reboot".into()]);
        args.add("-machine", if self.iommu { "q35,kernel-irqchip=split" } else { "q35" });
        match accel {
            Accel::Kvm => args.add("-accel", "kvm").add("-cpu", "host"),
            Accel::Tcg => args.add("-accel", "tcg,thread=multi").add("-cpu", "max"),
        };
        args.add("-smp", self.cpus).add("-m", format!("{}M", self.memory_mib));
        args.add("-display", "none").add("-serial", "stdio");
        args.add("-qmp", format!("unix:{},server=on,wait=off", qmp::SOCKET_NAME));
        if self.iommu {
            // QEMU wants this before every other PCI device.
            args.add("-device", "intel-iommu,intremap=on");
        }
        let code = option_path(&firmware.code)?;
        match &firmware.vars {
            Some(vars) => {
                let vars = option_path(vars)?;
                args.add("-drive", format!("if=pflash,format=raw,readonly=on,file={code}"))
                    .add("-drive", format!("if=pflash,format=raw,snapshot=on,file={vars}"))
            }
            None => args.add("-drive", format!("if=pflash,format=raw,snapshot=on,file={code}")),
        };
        if let Some(config) = &self.config {
            args.add("-fw_cfg", format!("name={CONFIG_FW_CFG_NAME},file={}", option_path(config)?));
        }
        args.add("-device", "virtio-rng-pci");
        self.add_disks(&mut args)?;
        self.add_network(&mut args)?;
        args.0.extend(self.extra_args.iter().cloned());
        Ok(args.0)
    }

    fn add_disks(&self, args: &mut Arguments) -> Result<()> {
        let format = if is_qcow2(&self.image)? { "qcow2" } else { "raw" };
        let image = option_path(&self.image)?;
        args.add("-drive", format!("if=none,id=boot,format={format},readonly=on,file={image}"));
        // QEMU keeps index 0 for a kernel that is passed with -kernel.
        args.add("-device", "virtio-blk-pci,drive=boot,bootindex=1");
        if let Some(disk) = &self.disk {
            let path = option_path(&disk.path)?;
            args.add("-drive", format!("if=none,id=data,format=raw,file={path}"));
            match disk.bus {
                DiskBus::Virtio => args.add("-device", "virtio-blk-pci,drive=data"),
                DiskBus::Nvme => args.add("-device", "nvme,drive=data,serial=skelf-data"),
            };
        }
        Ok(())
    }

    fn add_network(&self, args: &mut Arguments) -> Result<()> {
        let mut place = format!("id={NIC_ID}");
        if self.behind_bridge {
            args.add("-device", "pcie-root-port,id=root-port,chassis=1");
            args.add("-device", "pcie-pci-bridge,id=bridge,bus=root-port");
            place += ",bus=bridge,addr=1";
        }
        let (backend, queues) = match &self.network {
            Network::None => return Ok(()),
            Network::Vfio(bdf) => {
                args.add("-device", format!("vfio-pci,host={bdf},{place}"));
                return Ok(());
            }
            Network::User { bind, udp, tcp } => {
                let ports = udp.iter().map(|p| ("udp", p)).chain(tcp.iter().map(|p| ("tcp", p)));
                let forwards: String =
                    ports.map(|(kind, p)| format!(",hostfwd={kind}:{bind}:{p}-:{p}")).collect();
                (format!("user,ipv6=off{forwards}"), 1)
            }
            Network::Tap { name, queues } => {
                let name = name.replace(',', ",,");
                (format!("tap,ifname={name},script=no,downscript=no,queues={queues}"), *queues)
            }
            Network::VhostUser { socket, queues } => {
                let size = self.memory_mib;
                args.add("-object", format!("memory-backend-memfd,id=ram,size={size}M,share=on"));
                args.add("-machine", "memory-backend=ram");
                args.add("-chardev", format!("socket,id=vhost,path={}", option_path(socket)?));
                (format!("vhost-user,chardev=vhost,queues={queues}"), *queues)
            }
        };
        let model = match self.nic {
            Nic::Igb => "igb".into(),
            Nic::Virtio if queues == 1 => "virtio-net-pci,rx_queue_size=1024".into(),
            Nic::Virtio => {
                format!("virtio-net-pci,rx_queue_size=1024,mq=on,vectors={}", 2 * queues + 2)
            }
        };
        args.add("-netdev", format!("{backend},id=net"));
        // Without a boot ROM the firmware leaves the card alone, and starts sooner.
        args.add("-device", format!("{model},netdev=net,romfile=,{place}"));
        Ok(())
    }
}

/// A running machine. Dropping it is a power cut.
#[derive(Debug)]
pub struct Vm {
    /// QEMU itself.
    pub process: TiedChild,
    /// The serial console. Take it and keep reading: a full pipe stalls the guest.
    pub console: Option<ChildStdout>,
    /// Whether the guest is emulated.
    pub accel: Accel,
    run_dir: PathBuf,
}

impl Vm {
    /// Connects to the monitor.
    pub fn qmp(&self) -> Result<Qmp> {
        Qmp::connect(&self.run_dir)
    }
}

struct Arguments(Vec<String>);

impl Arguments {
    fn add(&mut self, flag: &str, value: impl ToString) -> &mut Self {
        self.0.extend([flag.into(), value.to_string()]);
        self
    }
}

/// An existing file's absolute path, with commas doubled as QEMU's options need.
fn option_path(path: &Path) -> Result<String> {
    let full = path.canonicalize().with_context(|| format!("cannot open {}", path.display()))?;
    let text = full.to_str().with_context(|| format!("{} is not UTF-8", full.display()))?;
    Ok(text.replace(',', ",,"))
}

/// Whether an image is qcow2, as opposed to raw.
pub fn is_qcow2(path: &Path) -> Result<bool> {
    let mut magic = Vec::new();
    let read = File::open(path).and_then(|file| file.take(4).read_to_end(&mut magic));
    read.with_context(|| format!("cannot read {}", path.display()))?;
    Ok(magic == b"QFI\xfb")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forwards_stay_on_loopback_and_a_comma_in_a_path_adds_no_option() {
        let dir = tempfile::tempdir().unwrap();
        let image = dir.path().join("a,readonly=off");
        std::fs::write(&image, b"QFI\xfb").unwrap();
        let mut machine = Machine::new(&image, dir.path());
        machine.network = Network::User { bind: Ipv4Addr::LOCALHOST, udp: vec![7], tcp: vec![9] };
        let firmware = Firmware { code: image, vars: None };
        let line = machine.arguments(Accel::Tcg, &firmware).unwrap().join(" ");
        assert!(line.contains("hostfwd=udp:127.0.0.1:7-:7,hostfwd=tcp:127.0.0.1:9-:9"), "{line}");
        assert!(line.contains("format=qcow2") && line.contains("a,,readonly=off"), "{line}");
    }
}
