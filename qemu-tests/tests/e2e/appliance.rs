//! What the appliance makes of the machine that it is booted on, as its console tells it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use serde_json::json;
use skelf_qemu::{Disk, DiskBus, Machine, Network, Vm};
use skelf_qemu_tests::{PATIENCE, image, scratch};

const CONFIG: &str = include_str!("../../../image/packer/check.toml");

struct Boot {
    vm: Vm,
    lines: Receiver<String>,
    console: String,
}

impl Boot {
    /// Boots a small machine, after `change` has had its way with it.
    fn new(folder: &Path, config: &str, change: impl FnOnce(&mut Machine)) -> Self {
        let mut machine = Machine::new(image(), folder);
        fs::write(folder.join("skelf.toml"), config).unwrap();
        (machine.config, machine.memory_mib) = (Some(folder.join("skelf.toml")), 256);
        change(&mut machine);
        let mut vm = machine.start().unwrap();
        let (console, (sender, lines)) = (vm.console.take().unwrap(), mpsc::channel());
        std::thread::spawn(move || {
            BufReader::new(console)
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        Self { vm, lines, console: String::new() }
    }

    /// The next line that starts with `start`.
    #[track_caller]
    fn line(&mut self, start: &str) -> String {
        while let Ok(line) = self.lines.recv_timeout(PATIENCE) {
            self.console += &format!("{line}\n");
            if line.starts_with(start) {
                return line;
            }
        }
        panic!("no line starts with {start:?}:\n{}", self.console)
    }

    #[track_caller]
    fn expect(&mut self, start: &str, text: &str) {
        assert!(self.line(start).contains(text), "no {text:?} after {start:?}:\n{}", self.console);
    }

    #[track_caller]
    fn refuses(mut self, why: &str) {
        self.expect("cannot serve:", why);
        self.ends();
    }

    #[track_caller]
    fn stop(mut self) {
        self.line("ready:");
        self.vm.qmp().unwrap().press_power_button().unwrap();
        self.ends();
    }

    #[track_caller]
    fn ends(mut self) {
        self.line("power off");
        skelf_qemu_tests::wait_until("QEMU ends", || self.vm.process.try_wait().unwrap().is_some());
    }
}

fn add(machine: &mut Machine, arguments: &str) {
    machine.extra_args.extend(arguments.split(' ').map(String::from));
}

/// Attaches a file in the machine's folder.
fn attach(machine: &mut Machine, file: &str, device: &str) {
    add(machine, &format!("-drive if=none,id={file},format=raw,file={file}"));
    add(machine, &format!("-device {device},drive={file},serial={file}"));
}

#[test]
#[ignore = "boots the appliance"]
fn a_configuration_that_cannot_work_is_named_on_the_console() {
    let folder = scratch();
    Boot::new(folder.path(), "port = 7400\r\nprot = 1\r\n", |_| ()).refuses("fw_cfg, line 2");
    Boot::new(folder.path(), "port = 7400", |_| ()).refuses("no operator key");
}

#[test]
#[ignore = "boots the appliance"]
fn it_will_not_serve_without_hardware_randomness() {
    let weak = |machine: &mut Machine| add(machine, "-cpu max,-rdrand,-rdseed");
    Boot::new(scratch().path(), CONFIG, weak).refuses("neither RDSEED nor RDRAND");
}

#[test]
#[ignore = "boots the appliance"]
fn with_no_supported_card_it_lists_what_it_saw() {
    let folder = scratch();
    let mut boot = Boot::new(folder.path(), CONFIG, |machine| {
        machine.network = Network::None;
        add(machine, "-netdev user,id=old -device e1000,netdev=old,romfile=");
    });
    boot.expect("nic:", "[8086:100e] has no driver");
    boot.expect("pci:", "00:00.0 [8086:29c0]");
    boot.refuses("no supported NIC");
}

#[test]
#[ignore = "boots the appliance"]
fn the_card_is_chosen_by_its_address_and_fw_cfg_overrides_the_image() {
    let folder = scratch();
    let (configured, own) = (folder.path().join("own.img"), format!("{CONFIG}port = 1000\n"));
    skelf_image::configure(&image(), &configured, own.as_bytes()).unwrap();
    let config = "port = 2000\nnic = \"02:00:00:00:00:02\"";
    let mut boot = Boot::new(folder.path(), config, |machine| {
        machine.image = configured;
        // This machine also goes without x2APIC, as older ones do.
        add(machine, "-cpu max,-x2apic -netdev user,id=second,net=10.9.0.0/24");
        add(machine, "-device virtio-net-pci,netdev=second,romfile=,mac=02:00:00:00:00:02");
    });
    boot.expect("nic:", "is not used");
    boot.expect("ready:", "10.9.0.15:2000");
}

#[test]
#[ignore = "boots the appliance"]
fn the_data_partition_grows_and_other_disks_are_never_written() {
    let folder = scratch();
    let path = |name: &str| folder.path().join(name);
    let (blank, foreign) = (vec![0; 4 << 20], vec![0x5a; 4 << 20]);
    fs::write(path("blank"), &blank).unwrap();
    fs::write(path("foreign"), &foreign).unwrap();
    fs::copy(image(), path("old")).unwrap();
    File::options().write(true).open(path("old")).unwrap().set_len(200 << 20).unwrap();

    // An image holds its own data. It is then the old disk of a new image, beside an unused one.
    let mut boot = Boot::new(folder.path(), CONFIG, |machine| {
        attach(machine, "blank", "virtio-blk-pci");
        attach(machine, "foreign", "nvme");
        attach(machine, "old", "virtio-blk-pci");
    });
    let key = boot.line("server key:");
    assert!(boot.console.contains("data partition of 182 MiB"), "{}", boot.console);
    boot.stop();
    assert!(
        fs::read(path("blank")).unwrap() == blank && fs::read(path("foreign")).unwrap() == foreign
    );

    skelf_image::create_data_disk(&path("unused"), 64 << 20).unwrap();
    let mut boot = Boot::new(folder.path(), CONFIG, |machine| {
        machine.disk = Some(Disk { path: path("unused"), bus: DiskBus::Virtio });
        attach(machine, "old", "nvme");
    });
    assert_eq!(boot.line("server key:"), key);
    boot.stop();

    fs::copy(path("old"), path("twin")).unwrap();
    let both = |machine: &mut Machine| {
        ["old", "twin"].into_iter().for_each(|disk| attach(machine, disk, "nvme"))
    };
    Boot::new(folder.path(), CONFIG, both).refuses("hold Skelf data; detach one");
}

#[test]
#[ignore = "boots the appliance"]
fn an_idle_machine_sleeps_and_a_crash_prints_a_backtrace_that_can_be_named() {
    let folder = scratch();
    let mut boot = Boot::new(folder.path(), CONFIG, |machine| machine.cpus = 4);
    boot.line("ready:");
    // One core that polled would use all of this time. A busy host only makes it use less.
    let cpu_time = || {
        let stat = fs::read_to_string(format!("/proc/{}/stat", boot.vm.process.id())).unwrap();
        let fields = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
        Duration::from_millis(10 * fields.map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>())
    };
    skelf_qemu_tests::wait_until("the machine is quiet for a second", || {
        let (before, start) = (cpu_time(), Instant::now());
        std::thread::sleep(Duration::from_secs(1));
        cpu_time() - before < start.elapsed() / 20
    });

    boot.vm.qmp().unwrap().execute("inject-nmi", json!({})).unwrap();
    boot.expect("panic:", "core 0: non-maskable interrupt");
    let names = skelf_image::name_backtrace(&image(), &boot.line("backtrace:")).unwrap();
    assert!(names.contains("cores") && names.contains("serve"), "{names}");
    boot.ends();
}
