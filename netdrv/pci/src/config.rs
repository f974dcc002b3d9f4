//! Configuration space: identity, BARs, capabilities and MSI-X.

use crate::{Error, Interrupt, Mmio, Platform};

const COMMAND: u16 = 0x04;
const MEMORY_SPACE: u32 = 1 << 1;
const BUS_MASTER: u32 = 1 << 2;
const NO_LEGACY_INTERRUPT: u32 = 1 << 10;
const FIRST_BAR: u16 = 0x10;
const FIRST_CAPABILITY: u16 = 0x34;
/// No more capabilities fit in configuration space, so a longer list is a loop.
const MAX_CAPABILITIES: usize = 48;
const MSIX: u8 = 0x11;
const MSIX_ENTRY_LEN: usize = 16;

/// The configuration space of one PCI function. Offsets are multiples of 4, below 256.
pub trait Config {
    /// Reads a register.
    fn read(&self, offset: u16) -> u32;
    /// Writes a register.
    fn write(&self, offset: u16, value: u32);
}

/// One PCI function, on its machine.
#[derive(Clone, Copy)]
pub struct Function<'a> {
    /// Its configuration space.
    pub config: &'a dyn Config,
    /// The machine.
    pub platform: &'a dyn Platform,
}

impl Function<'_> {
    /// Vendor id and device id.
    pub fn id(&self) -> (u16, u16) {
        let id = self.config.read(0);
        (id as u16, (id >> 16) as u16)
    }

    /// Turns on memory decoding and DMA, and turns off the legacy interrupt line.
    pub fn enable(&self) {
        let command = self.config.read(COMMAND) & 0xffff;
        self.config.write(COMMAND, command | MEMORY_SPACE | BUS_MASTER | NO_LEGACY_INTERRUPT);
    }

    /// Maps `len` bytes at `offset` in a 32-bit or 64-bit memory BAR that firmware has assigned.
    pub fn map_bar(&self, bar: u8, offset: u32, len: usize) -> Result<Mmio, Error> {
        let physical = self.bar(bar).and_then(|base| base.checked_add(offset.into()));
        physical.and_then(|physical| self.platform.map(physical, len)).ok_or(Error::Bar(bar))
    }

    fn bar(&self, bar: u8) -> Option<u64> {
        let register =
            |bar: u8| (bar < 6).then(|| self.config.read(FIRST_BAR + 4 * u16::from(bar)));
        let low = register(bar)?;
        let high = match low & 0b111 {
            0b000 => 0,
            0b100 => register(bar + 1)?,
            _ => return None,
        };
        Some(u64::from(high) << 32 | u64::from(low & !0xf)).filter(|&base| base != 0)
    }

    /// The offsets of the capabilities that have this id.
    pub fn capabilities(&self, id: u8) -> impl Iterator<Item = u16> {
        let link = |register: u32| Some(register as u16 & 0xfc).filter(|&offset| offset >= 0x40);
        let first = link(self.config.read(FIRST_CAPABILITY));
        core::iter::successors(first, move |&offset| link(self.config.read(offset) >> 8))
            .take(MAX_CAPABILITIES)
            .filter(move |&offset| self.config.read(offset) as u8 == id)
    }

    /// Turns on MSI-X. Its entries stay masked until they are routed.
    pub fn msix(&self) -> Result<Msix, Error> {
        const ENABLE: u32 = 1 << 31;
        const MASK_ALL: u32 = 1 << 30;
        let capability =
            self.capabilities(MSIX).find(|&at| at <= 0xf4).ok_or(Error::Lacks("MSI-X"))?;
        let (control, place) = (self.config.read(capability), self.config.read(capability + 4));
        let entries = (control >> 16 & 0x7ff) as usize + 1;
        let table = self.map_bar(place as u8 & 7, place & !7, entries * MSIX_ENTRY_LEN)?;
        self.config.write(capability, control & !MASK_ALL | ENABLE);
        Ok(Msix { table, entries })
    }
}

/// A function's MSI-X table.
pub struct Msix {
    table: Mmio,
    entries: usize,
}

impl Msix {
    /// How many entries the table has.
    pub fn entries(&self) -> usize {
        self.entries
    }

    /// Points an entry at a core, and unmasks it.
    pub fn route(&self, entry: usize, interrupt: Interrupt) {
        let words = [interrupt.address as u32, (interrupt.address >> 32) as u32, interrupt.data, 0];
        for (index, word) in words.into_iter().enumerate() {
            self.table.write(entry * MSIX_ENTRY_LEN + 4 * index, word);
        }
    }
}
