//! The modern PCI transport: finding the register windows, features, and queue set-up.

use skelf_pci::{Error, Function, Mmio, wait_for};

use crate::Virtqueue;

const VENDOR: u16 = 0x1af4;
const VENDOR_CAPABILITY: u8 = 0x09;

// The common configuration window.
const DEVICE_FEATURE_SELECT: usize = 0x00;
const DEVICE_FEATURE: usize = 0x04;
const DRIVER_FEATURE_SELECT: usize = 0x08;
const DRIVER_FEATURE: usize = 0x0c;
const STATUS: usize = 0x14;
const QUEUE_SELECT: usize = 0x16;
const QUEUE_SIZE: usize = 0x18;
const QUEUE_MSIX_VECTOR: usize = 0x1a;
const QUEUE_ENABLE: usize = 0x1c;
const QUEUE_NOTIFY_OFFSET: usize = 0x1e;
const QUEUE_ADDRESSES: usize = 0x20;
const COMMON_LEN: usize = 0x38;

const ACKNOWLEDGE_AND_DRIVER: u8 = 1 | 2;
const DRIVER_OK: u8 = 4;
const FEATURES_OK: u8 = 8;
const NO_VECTOR: u16 = 0xffff;

const VERSION_1: u64 = 1 << 32;
/// DMA goes through the platform's IOMMU, which passes addresses unchanged until it is turned on.
const ACCESS_PLATFORM: u64 = 1 << 33;

/// The virtio device type of a PCI vendor and device id: 1 for a NIC, 2 for a disk.
pub fn device_type(id: (u16, u16)) -> Option<u16> {
    match id {
        (VENDOR, 0x1000) => Some(1),
        (VENDOR, 0x1001) => Some(2),
        (VENDOR, device @ 0x1041..=0x107f) => Some(device - 0x1040),
        _ => None,
    }
}

/// A device that is being set up: [`open`](Self::open), [`queue`](Self::queue), then [`start`](Self::start).
pub struct Transport<'a> {
    function: Function<'a>,
    common: Mmio,
    notify: Mmio,
    notify_multiplier: usize,
    features: u64,
}

/// The window that a capability of this kind describes, and where the capability is.
fn window(function: Function<'_>, kind: u8, least_len: usize) -> Result<(Mmio, u16), Error> {
    let config = function.config;
    let mut matching = function
        .capabilities(VENDOR_CAPABILITY)
        .filter(|&at| at <= 0xec && (config.read(at) >> 24) as u8 == kind);
    let usable = matching.find_map(|at| {
        let (bar, offset, len) =
            (config.read(at + 4) as u8, config.read(at + 8), config.read(at + 12) as usize);
        if len < least_len || !offset.is_multiple_of(4) {
            return None;
        }
        Some((function.map_bar(bar, offset, len).ok()?, at))
    });
    usable.ok_or(Error::Lacks("the virtio 1.0 PCI interface"))
}

impl<'a> Transport<'a> {
    /// Resets the device, and agrees on those of the `wanted` feature bits that it offers.
    pub fn open(function: Function<'a>, wanted: u64) -> Result<Self, Error> {
        function.enable();
        let (common, _) = window(function, 1, COMMON_LEN)?;
        let (notify, capability) = window(function, 2, 2)?;
        common.write(STATUS, 0u8);
        wait_for(function.platform, "its reset", 5000, || common.read::<u8>(STATUS) == 0)?;
        common.write(STATUS, ACKNOWLEDGE_AND_DRIVER);

        let mut features = 0;
        for half in 0..2u32 {
            common.write(DEVICE_FEATURE_SELECT, half);
            let agreed = common.read::<u32>(DEVICE_FEATURE)
                & ((wanted | VERSION_1 | ACCESS_PLATFORM) >> (32 * half)) as u32;
            common.write(DRIVER_FEATURE_SELECT, half);
            common.write(DRIVER_FEATURE, agreed);
            features |= u64::from(agreed) << (32 * half);
        }
        common.write(STATUS, ACKNOWLEDGE_AND_DRIVER | FEATURES_OK);
        if features & VERSION_1 == 0 || common.read::<u8>(STATUS) & FEATURES_OK == 0 {
            return Err(Error::Failed("feature negotiation"));
        }
        let notify_multiplier = function.config.read(capability + 16) as usize;
        Ok(Self { function, common, notify, notify_multiplier, features })
    }

    /// Whether all these feature bits were agreed.
    pub fn has(&self, features: u64) -> bool {
        self.features & features == features
    }

    /// Maps the device type's own configuration, which must hold at least `len` bytes.
    pub fn device_config(&self, len: usize) -> Result<Mmio, Error> {
        Ok(window(self.function, 4, len)?.0)
    }

    /// Sets up a queue of at most `max_size` descriptors, with its interrupts off until it is armed.
    pub fn queue(
        &self,
        index: u16,
        max_size: u16,
        msix_entry: Option<u16>,
    ) -> Result<Virtqueue, Error> {
        let common = self.common;
        common.write(QUEUE_SELECT, index);
        let size = common.read::<u16>(QUEUE_SIZE).min(max_size);
        let size = 1 << size.checked_ilog2().ok_or(Error::Lacks("a queue that it announced"))?;
        let offset = usize::from(common.read::<u16>(QUEUE_NOTIFY_OFFSET)) * self.notify_multiplier;
        let doorbell = self.notify.part(offset, 2).filter(|_| offset.is_multiple_of(2));
        let memory =
            self.function.platform.dma(Virtqueue::memory_len(size)).ok_or(Error::NoMemory)?;
        let queue =
            Virtqueue::new(memory, size, doorbell.ok_or(Error::Lacks("a doorbell"))?, index);

        common.write(QUEUE_SIZE, size);
        let vector = msix_entry.unwrap_or(NO_VECTOR);
        common.write(QUEUE_MSIX_VECTOR, vector);
        if common.read::<u16>(QUEUE_MSIX_VECTOR) != vector {
            return Err(Error::Lacks("an MSI-X vector for a queue"));
        }
        for (index, address) in queue.addresses().into_iter().enumerate() {
            common.write(QUEUE_ADDRESSES + 8 * index, address as u32);
            common.write(QUEUE_ADDRESSES + 8 * index + 4, (address >> 32) as u32);
        }
        common.write(QUEUE_ENABLE, 1u16);
        Ok(queue)
    }

    /// Lets the device use its queues.
    pub fn start(&self) {
        self.common.write(STATUS, ACKNOWLEDGE_AND_DRIVER | FEATURES_OK | DRIVER_OK);
    }
}
