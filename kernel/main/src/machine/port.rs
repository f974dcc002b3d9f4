//! I/O ports. None that the kernel uses can reach memory, so using one is safe.
#![allow(unsafe_code)]

use x86_64::structures::port::{PortRead, PortWrite};

pub fn read<T: PortRead>(port: u16) -> T {
    // SAFETY: see the module's comment.
    unsafe { T::read_from_port(port) }
}

pub fn write<T: PortWrite>(port: u16, value: T) {
    // SAFETY: see the module's comment.
    unsafe { T::write_to_port(port, value) }
}
