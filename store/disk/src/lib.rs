//! Snapshots, the durable log and the catalog, on one block device.

#![no_std]

extern crate alloc;

mod device;

pub use device::{BLOCK_BYTES, Device, DeviceError};
