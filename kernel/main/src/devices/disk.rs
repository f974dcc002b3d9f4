//! Chooses the data partition. Other disks are only ever read, and little of them.

use alloc::{boxed::Box, format, string::String, vec, vec::Vec};
use core::ops::Range;

use skelf_disk::{BLOCK_BYTES, DeviceError};
use skelf_partition::{BLANK_BYTES, SECTOR_BYTES, Table};

use super::drive::{Driver, Failure, Opened, Operation, Volume};
use super::{nvme, pci::Device, virtio_blk};

const BLOCK_SECTORS: u64 = (BLOCK_BYTES / SECTOR_BYTES) as u64;

/// A run of sectors on one volume, with its controller.
pub struct Disk {
    driver: Box<dyn Driver>,
    volume: u32,
    sectors: Range<u64>,
    silent: bool,
}

/// A disk that has a data partition.
struct Candidate {
    name: String,
    controller: usize,
    volume: Volume,
    table: Table,
    used: bool,
}

/// The data partition, grown to fill its disk, or `None` if no disk has one.
///
/// A partition that holds data comes first, then one on a disk of its own, then the image's. Any
/// doubt about where the data is, such as a disk that cannot be read, is an error.
pub fn open(devices: &[Device]) -> Result<Option<Disk>, String> {
    let (mut disks, mut candidates) = (Vec::new(), Vec::new());
    for device in devices {
        let Some((kind, opened)) = start(device) else { continue };
        let (driver, volumes) = opened.map_err(|error| format!("{kind} {device}: {error}"))?;
        let mut disk = Disk { driver, volume: 0, sectors: 0..0, silent: false };
        for volume in volumes {
            let name = match volume.id {
                0 => format!("{kind} {device}"),
                id => format!("{kind} {device} namespace {id}"),
            };
            match disk.examine(volume).map_err(|why| format!("{name}: {why}"))? {
                Ok((table, used)) => {
                    candidates.push(Candidate {
                        name,
                        controller: disks.len(),
                        volume,
                        table,
                        used,
                    });
                }
                Err(why) => say!("disk: {name} is left alone: {why}"),
            }
        }
        disks.push(disk);
    }
    candidates.sort_by_key(|candidate| (!candidate.used, candidate.table.system().is_some()));
    if let [first, second @ Candidate { used: true, .. }, ..] = &candidates[..] {
        return Err(format!("both {} and {} hold Skelf data; detach one", first.name, second.name));
    }
    let Some(Candidate { name, controller, volume, table, .. }) = candidates.into_iter().next()
    else {
        say!("disk: no data partition; everything is lost at power-off");
        return Ok(None);
    };
    let mut disk = disks.swap_remove(controller);
    disk.claim(volume, table).map_err(|failure| format!("{name}: {failure}"))?;
    say!("disk: {name}, data partition of {} MiB", disk.bytes() >> 20);
    Ok(Some(disk))
}

fn start(device: &Device) -> Option<(&'static str, Result<Opened, skelf_pci::Error>)> {
    let function = device.function();
    if skelf_virtio::device_type(function.id()) == Some(virtio_blk::DEVICE_TYPE) {
        return Some(("virtio-blk", virtio_blk::open(function)));
    }
    (device.class() == nvme::CLASS).then(|| ("nvme", nvme::open(function)))
}

impl Disk {
    /// A volume's table and whether it holds data, or why it is passed over.
    fn examine(&mut self, volume: Volume) -> Result<Result<(Table, bool), &'static str>, String> {
        if volume.sector_bytes != SECTOR_BYTES {
            return Ok(Err("its sectors are not 512 bytes"));
        }
        (self.volume, self.sectors) = (volume.id, 0..volume.sectors);
        let table = Table::read(volume.sectors, |sector, buffer| self.read(sector, buffer));
        let table = table.map_err(|failure| format!("{failure}"))?;
        let Some((data, table)) = table.and_then(|table| Some((table.data()?, table))) else {
            return Ok(Err("it has no Skelf data partition"));
        };
        let mut head = vec![0; BLANK_BYTES];
        if data.end > volume.sectors || data.end - data.start < (head.len() / SECTOR_BYTES) as u64 {
            return Err("its data partition has been cut short".into());
        }
        self.read(data.start, &mut head).map_err(|failure| format!("{failure}"))?;
        match (head.iter().any(|&byte| byte != 0), volume.read_only) {
            (true, true) => Err("it holds Skelf data but is read-only".into()),
            (false, true) => Ok(Err("it is read-only")),
            (used, false) => Ok(Ok((table, used))),
        }
    }

    /// Grows the data partition, and confines this disk to it.
    fn claim(&mut self, volume: Volume, mut table: Table) -> Result<(), Failure> {
        (self.volume, self.sectors) = (volume.id, 0..volume.sectors);
        for (sector, bytes) in table.grow() {
            self.write(sector, &bytes)?;
            self.flush()?;
        }
        self.sectors = table.data().expect("a candidate has a data partition");
        Ok(())
    }

    fn bytes(&self) -> u64 {
        (self.sectors.end - self.sectors.start) * SECTOR_BYTES as u64
    }

    fn read(&mut self, mut sector: u64, buffer: &mut [u8]) -> Result<(), Failure> {
        for part in buffer.chunks_mut(self.driver.request_bytes_max()) {
            sector = self.transfer(Operation::Read, sector, part.len())?;
            part.copy_from_slice(self.driver.buffer().bytes(0, part.len()));
        }
        Ok(())
    }

    fn write(&mut self, mut sector: u64, bytes: &[u8]) -> Result<(), Failure> {
        for part in bytes.chunks(self.driver.request_bytes_max()) {
            self.ensure_alive()?;
            self.driver.buffer().bytes_mut(0, part.len()).copy_from_slice(part);
            sector = self.transfer(Operation::Write, sector, part.len())?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<(), Failure> {
        self.run(Operation::Flush, 0, 0)
    }

    /// Returns the sector after the last one moved.
    fn transfer(&mut self, op: Operation, sector: u64, bytes: usize) -> Result<u64, Failure> {
        let end = sector.saturating_add((bytes / SECTOR_BYTES) as u64);
        let inside = end <= self.sectors.end - self.sectors.start;
        if !inside || !bytes.is_multiple_of(SECTOR_BYTES) {
            return Err(Failure::Outside);
        }
        self.run(op, self.sectors.start + sector, bytes).map(|()| end)
    }

    fn run(&mut self, op: Operation, sector: u64, bytes: usize) -> Result<(), Failure> {
        self.ensure_alive()?;
        let result = self.driver.run(self.volume, op, sector, bytes);
        self.silent = result == Err(Failure::Silent);
        result
    }

    fn ensure_alive(&self) -> Result<(), Failure> {
        if self.silent { Err(Failure::Silent) } else { Ok(()) }
    }
}

impl skelf_disk::Device for Disk {
    fn blocks(&self) -> u64 {
        self.bytes() / BLOCK_BYTES as u64
    }

    fn read(&mut self, block: u64, buffer: &mut [u8]) -> Result<(), DeviceError> {
        Ok(Self::read(self, block.saturating_mul(BLOCK_SECTORS), buffer)?)
    }

    fn write(&mut self, block: u64, buffer: &[u8]) -> Result<(), DeviceError> {
        Ok(Self::write(self, block.saturating_mul(BLOCK_SECTORS), buffer)?)
    }

    fn flush(&mut self) -> Result<(), DeviceError> {
        Ok(Self::flush(self)?)
    }
}

impl From<Failure> for DeviceError {
    fn from(failure: Failure) -> Self {
        Self(format!("{failure}"))
    }
}
