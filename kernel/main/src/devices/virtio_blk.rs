//! The virtio block device (virtio 1.2, section 5.2).

use alloc::{boxed::Box, vec};

use skelf_partition::SECTOR_BYTES;
use skelf_pci::{Dma, Error, Function};
use skelf_virtio::{Buffer, Transport, Virtqueue};

use super::drive::{self, BUFFER_BYTES, Driver, Failure, Opened, Operation, Volume};

pub const DEVICE_TYPE: u16 = 2;

const READ_ONLY: u64 = 1 << 5;
const BLOCK_SIZE: u64 = 1 << 6;
const FLUSH: u64 = 1 << 9;
const BLOCK_SIZE_AT: usize = 20;

/// The request's header and status byte follow its data in the buffer.
const HEADER: usize = BUFFER_BYTES;
const HEADER_BYTES: usize = 16;
const STATUS: usize = HEADER + HEADER_BYTES;

struct VirtioBlk {
    queue: Virtqueue,
    buffer: Dma,
    /// A device that offers no flush writes through.
    has_cache: bool,
}

pub fn open(function: Function<'_>) -> Result<Opened, Error> {
    let transport = Transport::open(function, READ_ONLY | BLOCK_SIZE | FLUSH)?;
    let has_size = transport.has(BLOCK_SIZE);
    let config = transport.device_config(if has_size { BLOCK_SIZE_AT + 4 } else { 8 })?;
    let volume = Volume {
        id: 0,
        sectors: u64::from(config.read::<u32>(4)) << 32 | u64::from(config.read::<u32>(0)),
        sector_bytes: if has_size {
            config.read::<u32>(BLOCK_SIZE_AT) as usize
        } else {
            SECTOR_BYTES
        },
        read_only: transport.has(READ_ONLY),
    };
    let mut queue = transport.queue(0, 4, drive::route_interrupt(function).then_some(0))?;
    if queue.size() < 3 {
        return Err(Error::Lacks("a queue of three descriptors"));
    }
    let buffer = function.platform.dma(STATUS + 1).ok_or(Error::NoMemory)?;
    queue.arm();
    transport.start();
    Ok((Box::new(VirtioBlk { queue, buffer, has_cache: transport.has(FLUSH) }), vec![volume]))
}

impl Driver for VirtioBlk {
    fn request_bytes_max(&self) -> usize {
        BUFFER_BYTES
    }

    fn buffer(&mut self) -> &mut Dma {
        &mut self.buffer
    }

    fn run(&mut self, _: u32, op: Operation, sector: u64, bytes: usize) -> Result<(), Failure> {
        let kind: u64 = match op {
            Operation::Read => 0,
            Operation::Write => 1,
            Operation::Flush if self.has_cache => 4,
            Operation::Flush => return Ok(()),
        };
        self.buffer.write(HEADER, kind);
        self.buffer.write(HEADER + 8, sector);
        self.buffer.write(STATUS, u8::MAX);
        let piece = |at, len: usize, device_writes| Buffer {
            physical: self.buffer.physical(at),
            len: len as u32,
            device_writes,
        };
        let (header, status) = (piece(HEADER, HEADER_BYTES, false), piece(STATUS, 1, true));
        match op {
            Operation::Flush => self.queue.push(0, &[header, status]),
            _ => self.queue.push(0, &[header, piece(0, bytes, op == Operation::Read), status]),
        }
        self.queue.notify();
        drive::wait(|| self.queue.pop().map(|_| self.buffer.read::<u8>(STATUS).into()))
    }
}
