//! PCI discovery. The firmware has numbered the buses and assigned the BARs.

use alloc::vec::Vec;
use core::fmt;

use skelf_pci::{Config, Dma, Function, Mmio, Platform};

use crate::machine::{clock, port};
use crate::memory;

const ADDRESS_PORT: u16 = 0xcf8;
const DATA_PORT: u16 = 0xcfc;

const ID: u16 = 0x00;
const COMMAND: u16 = 0x04;
const CLASS: u16 = 0x08;
const HEADER: u16 = 0x0c;
const MULTIFUNCTION: u32 = 1 << 23;
const MEMORY_AND_DMA: u32 = 0b110;
const BRIDGE_CLASS: u32 = 0x0604;

/// One PCI function. Only core 0 uses it, so the two configuration ports need no lock.
#[derive(Clone, Copy)]
pub struct Device {
    bus: u8,
    slot: u8,
    function: u8,
}

/// Every function in the first segment. Trying all 256 buses finds those behind bridges and
/// behind other root complexes alike.
pub fn scan() -> Vec<Device> {
    let slots =
        (0..=u8::MAX).flat_map(|bus| (0..32).map(move |slot| Device { bus, slot, function: 0 }));
    let functions = slots.filter(Device::exists).flat_map(|first| {
        let count = if first.read(HEADER) & MULTIFUNCTION != 0 { 8 } else { 1 };
        (0..count).map(move |function| Device { function, ..first })
    });
    let devices: Vec<_> = functions.filter(Device::exists).collect();
    // The firmware opens only the bridges that lead to devices it used itself.
    for bridge in devices.iter().filter(|device| device.class() >> 8 == BRIDGE_CLASS) {
        bridge.write(COMMAND, bridge.read(COMMAND) & 0xffff | MEMORY_AND_DMA);
    }
    devices
}

impl Device {
    pub fn function(&self) -> Function<'_> {
        Function { config: self, platform: &Machine }
    }

    /// Class, subclass and interface, a byte each.
    pub fn class(&self) -> u32 {
        self.read(CLASS) >> 8
    }

    /// Stops its DMA, and so its interrupts.
    pub fn silence(&self) {
        self.write(COMMAND, self.read(COMMAND) & 0xffff & !MEMORY_AND_DMA);
    }

    fn exists(&self) -> bool {
        !matches!(self.read(ID) as u16, 0 | u16::MAX)
    }

    fn select(&self, offset: u16) {
        let address = [offset as u8, self.slot << 3 | self.function, self.bus, 0x80];
        port::write(ADDRESS_PORT, u32::from_le_bytes(address));
    }
}

impl Config for Device {
    fn read(&self, offset: u16) -> u32 {
        self.select(offset);
        port::read(DATA_PORT)
    }

    fn write(&self, offset: u16, value: u32) {
        self.select(offset);
        port::write(DATA_PORT, value);
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { bus, slot, function }, (vendor, device)) = (self, self.function().id());
        write!(f, "{bus:02x}:{slot:02x}.{function} [{vendor:04x}:{device:04x}]")
    }
}

struct Machine;

impl Platform for Machine {
    fn dma(&self, len: usize) -> Option<Dma> {
        memory::dma(len)
    }

    fn map(&self, physical: u64, len: usize) -> Option<Mmio> {
        memory::map_device(physical, len)
    }

    fn delay_us(&self, us: u32) {
        clock::spin_ns(u64::from(us) * 1000);
    }
}
