//! Chooses the NIC.

use alloc::{format, string::String, vec::Vec};

use skelf_packet::{Mac, Nic, Ports};
use skelf_pci::Interrupt;

use super::pci::Device;

const NETWORK_CLASS: u32 = 0x02;

/// Starts the NIC with the address `wanted`, or else the first that works. `interrupts` has one
/// entry for each worker.
pub fn open(
    devices: &[Device],
    wanted: Option<Mac>,
    ports: Ports,
    interrupts: &[Interrupt],
) -> Result<Nic, String> {
    let mut chosen = None;
    for device in devices.iter().filter(|device| device.class() >> 16 == NETWORK_CLASS) {
        let function = device.function();
        let open = match function.id() {
            id if skelf_virtio::net::supports(id) => skelf_virtio::net::open,
            id if skelf_igb::supports(id) => skelf_igb::open,
            _ => {
                say!("nic: {device} has no driver");
                continue;
            }
        };
        if chosen.is_some() {
            say!("nic: {device} is not used");
            continue;
        }
        match open(function, ports, interrupts) {
            Ok(nic) if wanted.is_none_or(|mac| mac == nic.mac) => {
                let steering = if nic.steers { "the NIC" } else { "software" };
                let (driver, mac, queues) = (nic.driver, text(nic.mac), nic.queues.len());
                let plural = if queues == 1 { "" } else { "s" };
                say!(
                    "nic: {driver} {device}, {mac}, {queues} queue{plural}, steered by {steering}"
                );
                chosen = Some(nic);
            }
            Ok(nic) => {
                device.silence();
                say!("nic: {} {device}, {}, is not used", nic.driver, text(nic.mac));
            }
            Err(error) => {
                device.silence();
                say!("nic: {device} failed: {error}");
            }
        }
    }
    chosen.ok_or_else(|| {
        devices.iter().for_each(|device| say!("pci: {device}, class {:06x}", device.class()));
        match wanted {
            Some(mac) => format!("no supported NIC has the address {}", text(mac)),
            None => "no supported NIC; it must be virtio-net or an Intel 82576 (igb)".into(),
        }
    })
}

fn text(mac: Mac) -> String {
    mac.map(|byte| format!("{byte:02x}")).into_iter().collect::<Vec<_>>().join(":")
}
