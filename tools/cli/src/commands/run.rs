//! `skelf run`: the appliance in QEMU.

use std::io::{BufRead, BufReader, Read};
use std::net::SocketAddrV4;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use clap::ValueEnum;
use skelf_config::{Address, Config};
use skelf_control::Fingerprint;
use skelf_qemu::vfio::{self, Bdf};
use skelf_qemu::{Accel, Disk, DiskBus, Machine, Network, Nic, Vm};

use super::image;
use super::launch::{self, DEFAULT_MEMORY_BYTES, Launch, TICK, plural};
use crate::context::{self, Context};
use crate::home::Home;
use crate::remote::is_silence;
use crate::signals::Stop;
use crate::terminal::{print_line, readable};

const LEAST_MEMORY_BYTES: u64 = 256 << 20;
/// How long the firmware and the kernel may stay silent. Restoring a snapshot may take longer.
const FIRST_WORD: Duration = Duration::from_secs(200);

#[derive(clap::Args)]
pub struct Run {
    /// Cores. Core 0 manages the machine, and each of the others is a worker
    #[arg(long, default_value_t = 2, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=64))]
    cpus: u16,
    #[command(flatten)]
    launch: Launch,
    /// The emulated network card
    #[arg(long, default_value = "virtio")]
    nic: NicName,
    /// Pass this host network card through, in place of an emulated one
    #[arg(long, value_name = "BDF", group = "wire", conflicts_with = "nic")]
    vfio: Option<Bdf>,
    /// Plug the card into this tap, with a queue for each worker, in place of forwarded ports
    #[arg(long, value_name = "INTERFACE", group = "wire")]
    tap: Option<String>,
    /// Forward this TCP port too, such as a tenant's memcached port
    #[arg(long, value_name = "P", conflicts_with = "wire")]
    forward: Vec<u16>,
    /// The image to boot, raw or qcow2; it is never written [default: the one beside this command]
    #[arg(long, value_name = "FILE", env = "SKELF_IMAGE")]
    image: Option<PathBuf>,
    /// How to attach the data disk
    #[arg(long, default_value = "virtio")]
    disk: DiskName,
    /// The size of the data disk, a sparse file that only ever grows [default: four times the memory]
    #[arg(long, value_name = "SIZE", value_parser = context::bytes)]
    disk_size: Option<u64>,
    /// Put the network card behind PCI bridges
    #[arg(long)]
    behind_bridge: bool,
    /// Give the machine an Intel IOMMU
    #[arg(long)]
    iommu: bool,
    /// More arguments for QEMU
    #[arg(last = true)]
    qemu_args: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum NicName {
    Virtio,
    Igb,
}

#[derive(Clone, Copy, ValueEnum)]
enum DiskName {
    Virtio,
    Nvme,
    /// Keep nothing across boots
    None,
}

impl Run {
    pub fn run(self, context: &Context) -> Result<()> {
        let home = context.home()?;
        let _only_server = home.claim_server()?;
        let image = image::find(self.image.clone())?;
        let mut config = self.launch.configure(image::configuration(&image)?, &home)?;
        let machine = self.machine(&home, &image, &mut config)?;
        let stop = Stop::install()?;
        let mut vm = machine.start()?;
        let how = if vm.accel == Accel::Kvm { "under KVM" } else { "emulated" };
        print_line(format!("booting {}, {how}", image.display()))?;

        let mut console = Console::attach(&mut vm);
        let Some((server_key, mut address)) = console.until_ready(&stop)? else { return Ok(()) };
        if let Network::User { bind, .. } = machine.network {
            address.set_ip(bind);
        }
        let about = format!("{}, {how}", plural(self.workers(), "worker"));
        match self.launch.announce(&home, address, server_key, &about) {
            // A card that was passed through may be on a network that this machine is not.
            Err(error) if self.vfio.is_some() && is_silence(&error) => {
                print_line(format!(
                    "ready on {address}, {about}, but out of this machine's reach"
                ))?;
            }
            announced => announced?,
        }
        while console.next()?.is_some() {
            if launch::asked_to_stop(&stop)
                && let Err(error) = vm.qmp().and_then(|mut qmp| qmp.press_power_button())
            {
                eprintln!("error: cannot press the power button: {error:#}");
            }
        }
        let status = vm.process.wait()?;
        ensure!(console.powered_off, "the appliance stopped without saving (QEMU's {status})");
        Ok(())
    }

    fn workers(&self) -> u16 {
        (self.cpus - 1).max(1)
    }

    fn machine(&self, home: &Home, image: &Path, config: &mut Config) -> Result<Machine> {
        let memory_bytes = config.memory_bytes.unwrap_or(DEFAULT_MEMORY_BYTES);
        ensure!(memory_bytes >= LEAST_MEMORY_BYTES, "the appliance needs --memory 256M or more");
        let mut machine = Machine::new(image, home.folder("run")?);
        (machine.cpus, machine.memory_mib) = (self.cpus, memory_bytes >> 20);
        (machine.behind_bridge, machine.iommu) = (self.behind_bridge, self.iommu);
        machine.extra_args = self.qemu_args.clone();
        machine.nic = match self.nic {
            NicName::Virtio => Nic::Virtio,
            NicName::Igb => Nic::Igb,
        };
        machine.network = self.network(config, machine.memory_mib)?;
        home.write("run/skelf.toml", &config.to_toml())?;
        machine.config = Some(home.path("run/skelf.toml"));

        let bus = match self.disk {
            DiskName::Virtio => DiskBus::Virtio,
            DiskName::Nvme => DiskBus::Nvme,
            DiskName::None => return Ok(machine),
        };
        let path = home.path("data.img");
        if !path.exists() {
            let bytes = self.disk_size.unwrap_or(memory_bytes.saturating_mul(4));
            skelf_image::create_data_disk(&path, bytes)?;
        } else if let Some(bytes) = self.disk_size.map(|bytes| bytes >> 20 << 20) {
            let disk = std::fs::File::options().write(true).open(&path)?;
            disk.set_len(bytes.max(disk.metadata()?.len()))?;
        }
        machine.disk = Some(Disk { path, bus });
        Ok(machine)
    }

    fn network(&self, config: &mut Config, memory_mib: u64) -> Result<Network> {
        let workers = self.workers();
        if config.port == 0 && (self.vfio.is_some() || self.tap.is_some()) {
            config.port = skelf_config::DEFAULT_PORT;
        }
        if let Some(bdf) = &self.vfio {
            vfio::check(Path::new("/"), bdf)?;
            // Root may lock memory whatever the limit says.
            if std::os::unix::fs::MetadataExt::uid(&std::fs::metadata("/proc/self")?) != 0 {
                vfio::check_locked_memory(
                    &std::fs::read_to_string("/proc/self/limits")?,
                    memory_mib,
                )?;
            }
            return Ok(Network::Vfio(bdf.clone()));
        }
        if let Some(name) = &self.tap {
            let queues = if matches!(self.nic, NicName::Virtio) { workers } else { 1 };
            return Ok(Network::Tap { name: name.clone(), queues });
        }
        // QEMU forwards to the address that its own DHCP server hands out, on its own card.
        (config.address, config.gateway, config.nic) = (Address::Dhcp, None, None);
        let mut tcp = [self.launch.tcp_ports(config), self.forward.clone()].concat();
        tcp.sort_unstable();
        tcp.dedup();
        launch::settle_ports(config, workers, &tcp)?;
        Ok(Network::User {
            bind: config.bind,
            udp: (config.port..=config.port + workers).collect(),
            tcp,
        })
    }
}

/// The serial console, echoed behind a margin so that only this command's line starts with `ready`.
struct Console {
    lines: Receiver<String>,
    fatal: Option<String>,
    powered_off: bool,
}

impl Console {
    fn attach(vm: &mut Vm) -> Self {
        let (sender, lines) = mpsc::channel();
        let mut serial = BufReader::new(vm.console.take().expect("a new machine has its console"));
        std::thread::spawn(move || {
            let mut bytes = Vec::new();
            while serial.by_ref().take(4096).read_until(b'\n', &mut bytes).is_ok_and(|n| n > 0) {
                let line = plain(&std::mem::take(&mut bytes));
                if !line.is_empty()
                    && !line.starts_with("BdsDxe: loading")
                    && !line.starts_with("BdsDxe: starting")
                {
                    let _ = print_line(format!("| {line}"));
                    let _ = sender.send(line);
                }
            }
        });
        Self { lines, fatal: None, powered_off: false }
    }

    /// The next line; an empty one after a quiet moment; `None` once the machine is off.
    fn next(&mut self) -> Result<Option<String>> {
        let line = match self.lines.recv_timeout(TICK) {
            Ok(line) => line,
            Err(RecvTimeoutError::Timeout) => String::new(),
            Err(RecvTimeoutError::Disconnected) => match self.fatal.take() {
                Some(line) => bail!("the appliance stopped: {line}"),
                None => return Ok(None),
            },
        };
        if line.starts_with("cannot serve") || line.starts_with("panic") {
            self.fatal.get_or_insert_with(|| line.clone());
        }
        self.powered_off |= line.starts_with("power off");
        Ok(Some(line))
    }

    /// The server's fingerprint and address, or `None` if the user stops the boot.
    fn until_ready(&mut self, stop: &Stop) -> Result<Option<(Fingerprint, SocketAddrV4)>> {
        let (started, mut heard, mut server_key) = (Instant::now(), false, None);
        while !stop.requested() {
            let line = self.next()?.context("QEMU ended before the appliance was ready")?;
            heard |= !line.is_empty();
            ensure!(
                heard || started.elapsed() < FIRST_WORD,
                "the machine says nothing; try SKELF_ACCEL=tcg"
            );
            ensure!(
                !line.contains("UEFI Interactive Shell"),
                "the firmware cannot boot this image"
            );
            let mut words = line.split([' ', ',']);
            if line.starts_with("server key") {
                server_key = words.find_map(|word| word.parse().ok());
            } else if line.starts_with("ready") {
                let found = server_key.zip(words.find_map(|word| word.parse().ok()));
                return found.map(Some).context("the appliance printed no key or no address");
            }
        }
        Ok(None)
    }
}

/// A console line without the firmware's cursor movements.
fn plain(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    let mut pieces = text.split("\x1b[");
    let first = pieces.next().unwrap_or_default();
    let rest = pieces
        .map(|piece| piece.split_once(|c: char| c.is_ascii_alphabetic()).map_or("", |cut| cut.1));
    readable(std::iter::once(first).chain(rest).collect::<String>().trim_end())
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_console_loses_its_escape_codes_and_keeps_its_words() {
        assert_eq!(super::plain(b"\x1b[2J\x1b[01;01H\x1b[=3hcores: 4\x07\r\n"), r"cores: 4\x07");
    }
}
