//! PCI devices: finding them, and choosing the NIC and the data disk.

pub mod disk;
mod drive;
pub mod nic;
mod nvme;
pub mod pci;
mod virtio_blk;
