//! NVMe over PCI, with one I/O queue. Section numbers are those of NVM Express 1.4.

use alloc::{boxed::Box, vec::Vec};
use core::sync::atomic::{Ordering, fence};

use skelf_partition::SECTOR_BYTES;
use skelf_pci::{Dma, Error, Function, Mmio, wait_for};

use super::drive::{self, BUFFER_BYTES, Driver, Failure, Opened, Operation, Volume};

pub const CLASS: u32 = 0x01_08_02;

// Registers (3.1).
const CAPABILITIES: usize = 0x00;
const CONFIGURATION: usize = 0x14;
const STATUS: usize = 0x1c;
const ADMIN_SIZES: usize = 0x24;
const ADMIN_QUEUES: usize = 0x28;
const DOORBELLS: usize = 0x1000;
/// Enabled, with 4 KiB pages, 64-byte commands and 16-byte completions.
const ENABLED: u32 = 1 | 6 << 16 | 4 << 20;

// Admin commands (5), and the kinds of Identify (5.15).
const CREATE_SUBMISSION_QUEUE: u32 = 0x01;
const CREATE_COMPLETION_QUEUE: u32 = 0x05;
const IDENTIFY: u32 = 0x06;
const SET_FEATURES: u32 = 0x09;
const NUMBER_OF_QUEUES: u32 = 7;
const NAMESPACE: u32 = 0;
const CONTROLLER: u32 = 1;
const ACTIVE_NAMESPACES: u32 = 2;

const PAGE: usize = 4096;
/// The smallest queue that every controller allows. One command is in flight at a time.
const ENTRIES: u32 = 2;
const NAMESPACES_MAX: usize = 64;
/// A list of the buffer's pages after the first follows the buffer (4.3).
const PAGE_LIST: usize = BUFFER_BYTES;

#[derive(Default)]
struct Command {
    opcode: u32,
    namespace: u32,
    data: [u64; 2],
    /// Dwords 10 to 12.
    arguments: [u32; 3],
}

/// A page of submissions, then a page of completions.
struct Queue {
    memory: Dma,
    doorbells: [Mmio; 2],
    sent: u32,
}

impl Queue {
    fn new(function: Function<'_>, id: usize, stride: usize) -> Result<Self, Error> {
        let doorbell = |half| function.map_bar(0, (DOORBELLS + (2 * id + half) * stride) as u32, 4);
        let memory = function.platform.dma(2 * PAGE).ok_or(Error::NoMemory)?;
        Ok(Self { memory, doorbells: [doorbell(0)?, doorbell(1)?], sent: 0 })
    }

    fn addresses(&self) -> [u64; 2] {
        [self.memory.physical(0), self.memory.physical(PAGE)]
    }

    fn run(&mut self, command: Command) -> Result<(), Failure> {
        // The controller flips a completion's phase bit on each pass round the queue (4.6).
        let (slot, phase) = ((self.sent % ENTRIES) as usize, !(self.sent / ENTRIES) & 1);
        self.sent = self.sent.wrapping_add(1);
        let at = slot * 64;
        self.memory.write(at, command.opcode | (slot as u32) << 16);
        self.memory.write(at + 4, command.namespace);
        self.memory.write(at + 24, command.data[0]);
        self.memory.write(at + 32, command.data[1]);
        for (index, argument) in command.arguments.into_iter().enumerate() {
            self.memory.write(at + 40 + 4 * index, argument);
        }
        fence(Ordering::Release);
        self.doorbells[0].write(0, self.sent % ENTRIES);
        drive::wait(|| {
            let completion: u32 = self.memory.read(PAGE + slot * 16 + 12);
            (completion >> 16 & 1 == phase).then(|| {
                fence(Ordering::Acquire);
                self.doorbells[1].write(0, self.sent % ENTRIES);
                (completion >> 17) as u16
            })
        })
    }
}

struct Nvme {
    queue: Queue,
    buffer: Dma,
    request_bytes_max: usize,
}

/// Starts a controller as section 7.6.1 says.
pub fn open(function: Function<'_>) -> Result<Opened, Error> {
    function.enable();
    let registers = function.map_bar(0, 0, DOORBELLS)?;
    let [low, high] = [CAPABILITIES, CAPABILITIES + 4].map(|at| registers.read::<u32>(at));
    if high >> 16 & 0xf != 0 {
        return Err(Error::Lacks("4 KiB pages"));
    }
    let (stride, patience_ms) = (4 << (high & 0xf), 500 * ((low >> 24) + 1));
    let configure = |value: u32, step| {
        registers.write(CONFIGURATION, value);
        wait_for(function.platform, step, patience_ms, || {
            registers.read::<u32>(STATUS) & 1 == value & 1
        })
    };
    configure(0, "its reset")?;
    let mut admin = Queue::new(function, 0, stride)?;
    registers.write(ADMIN_SIZES, (ENTRIES - 1) << 16 | (ENTRIES - 1));
    for (index, address) in admin.addresses().into_iter().enumerate() {
        registers.write(ADMIN_QUEUES + 8 * index, address as u32);
        registers.write(ADMIN_QUEUES + 8 * index + 4, (address >> 32) as u32);
    }
    let interrupts = drive::route_interrupt(function);
    configure(ENABLED, "its start")?;

    let mut buffer = function.platform.dma(PAGE_LIST + PAGE).ok_or(Error::NoMemory)?;
    for page in 1..BUFFER_BYTES / PAGE {
        buffer.write(PAGE_LIST + 8 * (page - 1), buffer.physical(page * PAGE));
    }
    let (request_bytes_max, volumes) =
        identify(&mut admin, &buffer).map_err(|_| Error::Failed("Identify"))?;

    let queue = Queue::new(function, 1, stride)?;
    let ([submissions, completions], size_and_id) = (queue.addresses(), (ENTRIES - 1) << 16 | 1);
    for (opcode, address, arguments) in [
        (SET_FEATURES, 0, [NUMBER_OF_QUEUES, 0, 0]),
        (CREATE_COMPLETION_QUEUE, completions, [size_and_id, u32::from(interrupts) << 1 | 1, 0]),
        (CREATE_SUBMISSION_QUEUE, submissions, [size_and_id, 1 << 16 | 1, 0]),
    ] {
        let command = Command { opcode, namespace: 0, data: [address, 0], arguments };
        admin.run(command).map_err(|_| Error::Failed("making an I/O queue"))?;
    }
    Ok((Box::new(Nvme { queue, buffer, request_bytes_max }), volumes))
}

/// The largest transfer, and the namespaces.
fn identify(admin: &mut Queue, buffer: &Dma) -> Result<(usize, Vec<Volume>), Failure> {
    let data = [buffer.physical(0), 0];
    let mut ask = |kind, namespace| {
        admin.run(Command { opcode: IDENTIFY, namespace, data, arguments: [kind, 0, 0] })
    };
    ask(CONTROLLER, 0)?;
    let request_bytes_max = match buffer.read::<u8>(77) {
        log_pages @ 1..16 => BUFFER_BYTES.min(PAGE << log_pages),
        _ => BUFFER_BYTES,
    };
    let ids: Vec<u32> = match ask(ACTIVE_NAMESPACES, 0) {
        Ok(()) => (0..NAMESPACES_MAX).map(|index| buffer.read(4 * index)).collect(),
        // NVMe 1.0 has no such list.
        Err(Failure::Status(_)) => (1..=buffer.read(516)).take(NAMESPACES_MAX).collect(),
        Err(failure) => return Err(failure),
    };
    let mut volumes = Vec::new();
    for id in ids.into_iter().take_while(|&id| id != 0) {
        ask(NAMESPACE, id)?;
        let format: u32 = buffer.read(128 + 4 * usize::from(buffer.read::<u8>(26) & 0xf));
        let (metadata_bytes, log_bytes) = (format as u16 as usize, format >> 16 & 0x1f);
        let sector_bytes = (1 << log_bytes) + metadata_bytes;
        let read_only = buffer.read::<u8>(99) & 1 != 0;
        volumes.push(Volume { id, sectors: buffer.read(0), sector_bytes, read_only });
    }
    volumes.retain(|volume| volume.sectors > 0);
    Ok((request_bytes_max, volumes))
}

impl Driver for Nvme {
    fn request_bytes_max(&self) -> usize {
        self.request_bytes_max
    }

    fn buffer(&mut self) -> &mut Dma {
        &mut self.buffer
    }

    fn run(
        &mut self,
        namespace: u32,
        op: Operation,
        sector: u64,
        bytes: usize,
    ) -> Result<(), Failure> {
        let opcode = match op {
            Operation::Flush => return self.queue.run(Command { namespace, ..Command::default() }),
            Operation::Write => 1,
            Operation::Read => 2,
        };
        let rest = if bytes > 2 * PAGE { PAGE_LIST } else { PAGE };
        let data = [self.buffer.physical(0), self.buffer.physical(rest)];
        let arguments = [sector as u32, (sector >> 32) as u32, (bytes / SECTOR_BYTES - 1) as u32];
        self.queue.run(Command { opcode, namespace, data, arguments })
    }
}
