//! Boots the appliance in QEMU, for `skelf run`, the end-to-end tests and the benchmarks.
//!
//! Describe a [`Machine`], then [`Machine::start`] it. The [`Vm`] that comes back gives the serial
//! console and a [`Qmp`] monitor. QEMU ends when the `Vm` is dropped or this process dies.

mod host;
mod machine;
mod ports;
mod process;
mod qmp;
pub mod vfio;

pub use host::{Accel, Firmware, QEMU, find_program, qemu_major_version};
pub use machine::{CONFIG_FW_CFG_NAME, Disk, DiskBus, Machine, NIC_ID, Network, Nic, Vm, is_qcow2};
pub use ports::{check_ports, free_ports};
pub use process::TiedChild;
pub use qmp::Qmp;
