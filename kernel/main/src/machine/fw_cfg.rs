//! QEMU's firmware configuration device, through which the host passes files.

use alloc::vec::Vec;
use core::arch::x86_64::__cpuid;

use super::port;

const SELECT_PORT: u16 = 0x510;
const DATA_PORT: u16 = 0x511;
const SIGNATURE: u16 = 0;
const DIRECTORY: u16 = 0x19;
const FILES_MAX: u32 = 0x4000;

/// Up to `limit` bytes of the named file, if the host passed one.
pub fn read(name: &str, limit: usize) -> Option<Vec<u8>> {
    // On real hardware these ports may belong to something else.
    let has_hypervisor = __cpuid(1).ecx & 1 << 31 != 0;
    if !has_hypervisor {
        return None;
    }
    port::write(SELECT_PORT, SIGNATURE);
    if next() != *b"QEMU" {
        return None;
    }
    port::write(SELECT_PORT, DIRECTORY);
    let (size, key) = (0..u32::from_be_bytes(next()).min(FILES_MAX)).find_map(|_| {
        let (size, key) = (u32::from_be_bytes(next()), u16::from_be_bytes(next()));
        let (_reserved, padded): ([u8; 2], [u8; 56]) = (next(), next());
        (padded.split(|&byte| byte == 0).next() == Some(name.as_bytes())).then_some((size, key))
    })?;
    port::write(SELECT_PORT, key);
    Some((0..limit.min(size as usize)).map(|_| port::read(DATA_PORT)).collect())
}

fn next<const N: usize>() -> [u8; N] {
    core::array::from_fn(|_| port::read(DATA_PORT))
}
