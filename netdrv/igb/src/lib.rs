//! A poll-mode driver for the Intel 82576 with a copper PHY, which QEMU models as `igb`.
#![no_std]

extern crate alloc;

mod phy;
mod registers;
mod rx;
mod tx;

use alloc::{boxed::Box, vec::Vec};

use skelf_packet::{Control, Mac, Nic, Ports, Rss, RxQueue, TxQueue};
use skelf_pci::{Dma, Error, Function, Interrupt, Mmio, Platform, wait_for};

use registers::*;

const INTEL: u16 = 0x8086;
/// The 82576 itself, then its quad-port and NS variants.
const DEVICES: [u16; 4] = [0x10c9, 0x10e8, 0x1526, 0x150a];
const MAX_QUEUES: usize = 8;
const RING_LEN: usize = 1024;
const DESCRIPTOR_LEN: usize = 16;
/// The smallest buffer that the receiver accepts for a whole frame.
const BUFFER_LEN: usize = 2048;

/// Whether this driver suits a PCI vendor and device id.
pub fn supports((vendor, device): (u16, u16)) -> bool {
    vendor == INTEL && DEVICES.contains(&device)
}

/// Starts the NIC with a queue pair for each worker, up to 8. `interrupts[i]` wakes worker `i`.
pub fn open(function: Function<'_>, ports: Ports, interrupts: &[Interrupt]) -> Result<Nic, Error> {
    let platform = function.platform;
    function.enable();
    let registers = function.map_bar(0, 0, REGISTERS_LEN)?;
    reset(registers, platform)?;
    phy::negotiate(registers, platform)?;
    let mac = mac(registers)?;
    let msix = function.msix()?;
    let count = interrupts.len().min(MAX_QUEUES).min(msix.entries());

    registers.write(GPIE, GPIE_MSIX);
    registers.write(EIAC, (1u32 << count) - 1);
    let mut queues: Vec<(Box<dyn RxQueue>, Box<dyn TxQueue>)> = Vec::new();
    registers.write(TCTL, registers.read::<u32>(TCTL) | TCTL_ENABLE | TCTL_PAD_SHORT);
    for (queue, &interrupt) in interrupts[..count].iter().enumerate() {
        msix.route(queue, interrupt);
        registers.write(IVAR + 4 * queue, IVAR_VALID | queue as u32);
        registers.write(RX_QUEUES + QUEUE_STRIDE * queue + SRRCTL, SRRCTL_SETTINGS);
        let rx = rx::Rx::new(Ring::start(registers, RX_QUEUES, queue, platform)?, registers, queue);
        let tx = tx::Tx::new(Ring::start(registers, TX_QUEUES, queue, platform)?);
        queues.push((Box::new(rx), Box::new(tx)));
    }
    steer(registers, ports, count);
    registers.write(RXCSUM, RXCSUM_SETTINGS);
    registers.write(RCTL, RCTL_ENABLE | RCTL_BROADCAST | RCTL_STRIP_CRC);
    Ok(Nic {
        driver: "igb",
        mac,
        queues,
        steers: count > 1,
        control: Box::new(LinkStatus(registers)),
    })
}

fn reset(registers: Mmio, platform: &dyn Platform) -> Result<(), Error> {
    let mask_interrupts = || [IMC, EIMC].map(|register| registers.write(register, u32::MAX));
    mask_interrupts();
    // Firmware may have left DMA running. Stop it and let it drain.
    registers.write(RCTL, 0u32);
    registers.write(TCTL, TCTL_PAD_SHORT);
    platform.delay_us(10_000);
    registers.write(CTRL, registers.read::<u32>(CTRL) | CTRL_RESET);
    // Registers must not be touched while the reset runs and the EEPROM reloads.
    platform.delay_us(20_000);
    wait_for(platform, "its reset", 1000, || registers.read::<u32>(CTRL) & CTRL_RESET == 0)?;
    mask_interrupts();
    registers.write(CTRL, registers.read::<u32>(CTRL) & !CTRL_FORCED | CTRL_SET_LINK_UP);
    registers.write(CTRL_EXT, registers.read::<u32>(CTRL_EXT) | CTRL_EXT_DRIVER_LOADED);
    (0..MTA_WORDS).for_each(|word| registers.write(MTA + 4 * word, 0u32));
    Ok(())
}

/// The address that the reset loaded from the EEPROM into the first receive filter.
fn mac(registers: Mmio) -> Result<Mac, Error> {
    let (low, high) = (registers.read::<u32>(RAL), registers.read::<u32>(RAH));
    if high & RAH_VALID == 0 {
        return Err(Error::Lacks("a MAC address"));
    }
    let bytes = (u64::from(high) << 32 | u64::from(low)).to_le_bytes();
    Ok(core::array::from_fn(|at| bytes[at]))
}

/// Sends each data port to its worker's queue, and everything that is not UDP to queue 0.
fn steer(registers: Mmio, ports: Ports, queues: usize) {
    let rss = Rss::new(ports, queues, RETA_LEN).expect("the table's length is a power of two");
    let table: [u8; RETA_LEN] = core::array::from_fn(|entry| rss.queue(entry) as u8);
    for (base, bytes) in [(RSSRK, &rss.key()[..]), (RETA, &table)] {
        for (index, word) in bytes.as_chunks().0.iter().enumerate() {
            registers.write(base + 4 * index, u32::from_le_bytes(*word));
        }
    }
    registers.write(MRQC, MRQC_RSS | MRQC_HASH_UDP_V4);
}

/// A ring in either direction. Descriptor `i` always names buffer `i`.
struct Ring {
    descriptors: Dma,
    buffers: Dma,
    /// This queue's registers.
    registers: Mmio,
}

impl Ring {
    fn start(
        registers: Mmio,
        base: usize,
        queue: usize,
        platform: &dyn Platform,
    ) -> Result<Self, Error> {
        let registers =
            registers.part(base + QUEUE_STRIDE * queue, QUEUE_STRIDE).ok_or(Error::Bar(0))?;
        let descriptors = platform.dma(RING_LEN * DESCRIPTOR_LEN).ok_or(Error::NoMemory)?;
        let buffers = platform.dma(RING_LEN * BUFFER_LEN).ok_or(Error::NoMemory)?;
        // Queue 0 comes out of a reset enabled, and a ring may only be moved while it is not.
        registers.write(QUEUE_CONTROL, 0u32);
        registers.write(BASE_LOW, descriptors.physical(0) as u32);
        registers.write(BASE_HIGH, (descriptors.physical(0) >> 32) as u32);
        registers.write(LENGTH, (RING_LEN * DESCRIPTOR_LEN) as u32);
        registers.write(HEAD, 0u32);
        registers.write(TAIL, 0u32);
        registers.write(QUEUE_CONTROL, QUEUE_ENABLE | QUEUE_THRESHOLDS);
        wait_for(platform, "the start of a queue", 1000, || {
            registers.read::<u32>(QUEUE_CONTROL) & QUEUE_ENABLE != 0
        })?;
        Ok(Self { descriptors, buffers, registers })
    }

    /// Points descriptor `slot` at its buffer, with `rest` as its second half.
    fn describe(&mut self, slot: usize, rest: u64) {
        self.descriptors.write(slot * DESCRIPTOR_LEN, self.buffers.physical(slot * BUFFER_LEN));
        self.descriptors.write(slot * DESCRIPTOR_LEN + 8, rest);
    }

    /// The second half of descriptor `slot`, where the device reports.
    fn report(&self, slot: usize) -> u64 {
        self.descriptors.read(slot * DESCRIPTOR_LEN + 8)
    }

    /// Gives the device every descriptor before `slot`.
    fn set_tail(&self, slot: usize) {
        core::sync::atomic::fence(core::sync::atomic::Ordering::Release);
        self.registers.write(TAIL, slot as u32);
    }

    #[cfg(test)]
    fn on_heap() -> Self {
        let [descriptors, buffers, registers] =
            [RING_LEN * DESCRIPTOR_LEN, RING_LEN * BUFFER_LEN, QUEUE_STRIDE].map(Dma::on_heap);
        Self { descriptors, buffers, registers: registers.into_mmio() }
    }
}

struct LinkStatus(Mmio);

impl Control for LinkStatus {
    fn link_up(&mut self) -> bool {
        self.0.read::<u32>(STATUS) & STATUS_LINK_UP != 0
    }
}
