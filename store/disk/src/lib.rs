//! Snapshots, the durable log and the catalog, on one block device.
//!
//! Nothing in use is ever overwritten. Snapshots and files go to free blocks and are flushed; an
//! entry in the log then makes them current; and only then are the blocks that they replace freed.
//! `docs/disk-format.md` gives the bytes.
//!
//! A host opens the device ([`Opened::open`]), makes a heap for each tenant that it lists, fills
//! them ([`Opened::restore`]), and from then on calls [`Disk::poll`] whenever it is woken.

#![no_std]

extern crate alloc;

mod blob;
mod catalog;
mod codec;
mod device;
mod disk;
mod entry;
mod error;
#[doc(hidden)]
pub mod fuzz;
mod journal;
mod log;
mod restore;
mod round;
mod space;
mod superblock;

pub use device::{BLOCK_BYTES, Device, DeviceError};
pub use disk::{Disk, Keeping, Polled, TenantUpdate};
pub use error::Error;
pub use restore::Opened;
