//! Finds Skelf's data partition in a disk's GPT, and grows it to the end of the disk.
//!
//! A disk is ours only if a table with correct checksums lists a partition of type [`DATA_TYPE`].
//! This crate does no I/O: the caller supplies reads and carries out the writes.
#![no_std]

extern crate alloc;

use alloc::{vec, vec::Vec};
use core::ops::Range;

use gpt_disk_types::{
    BlockSize, Crc32, GptHeader, GptPartitionEntry, GptPartitionEntryArray, GptPartitionType, Guid,
    LbaLe,
};

/// The size of a logical block.
pub const SECTOR_BYTES: usize = 512;
/// The type GUID of the data partition.
pub const DATA_TYPE: &str = "5ce1fda7-a000-4b6e-9d1c-736b656c6631";
/// Partitions start and end on multiples of this, 1 MiB.
pub const ALIGN_SECTORS: u64 = 2048;
/// A data partition whose first bytes, this many, are all zero has never been used.
pub const BLANK_BYTES: usize = 1 << 20;

const DATA: GptPartitionType = GptPartitionType(Guid::parse_or_panic(DATA_TYPE));
const ENTRY_BYTES: usize = size_of::<GptPartitionEntry>();
const ENTRIES_MAX: u32 = 1024;

/// Bytes to write at a sector. Each must be flushed before the next begins.
pub type Write = (u64, Vec<u8>);

/// A partition table whose checksums hold.
pub struct Table {
    header: GptHeader,
    /// The entry array, padded to whole sectors.
    entries: Vec<u8>,
    sectors: u64,
}

impl Table {
    /// Reads the table of a disk of `sectors` sectors, or its backup. `None` if it has neither.
    pub fn read<E>(
        sectors: u64,
        mut read: impl FnMut(u64, &mut [u8]) -> Result<(), E>,
    ) -> Result<Option<Self>, E> {
        if sectors < 2 * ALIGN_SECTORS {
            return Ok(None);
        }
        if let Some(primary) = Self::read_at(1, sectors, &mut read)? {
            return Ok(Some(primary));
        }
        // A disk that was wiped or reformatted can keep a stale backup, so that counts only while
        // the primary header itself is whole, as it is after a cut in the middle of `grow`.
        let Some(primary) = read_header(1, &mut read)? else { return Ok(None) };
        let backup = Self::read_at(sectors - 1, sectors, &mut read)?;
        Ok(backup.filter(|table| { table.header.disk_guid } == { primary.disk_guid }))
    }

    fn read_at<E>(
        sector: u64,
        sectors: u64,
        read: &mut impl FnMut(u64, &mut [u8]) -> Result<(), E>,
    ) -> Result<Option<Self>, E> {
        let Some(header) = read_header(sector, read)? else { return Ok(None) };
        let count = header.number_of_partition_entries.to_u32();
        let at = header.partition_entry_lba.to_u64();
        let length = (count as usize * ENTRY_BYTES).div_ceil(SECTOR_BYTES);
        if !(1..=ENTRIES_MAX).contains(&count)
            || header.size_of_partition_entry.to_u32() as usize != ENTRY_BYTES
            || at.saturating_add(length as u64) > sectors
            || header.first_usable_lba.to_u64() < 2 + length as u64
        {
            return Ok(None);
        }
        let mut table = Self { header, entries: vec![0; length * SECTOR_BYTES], sectors };
        read(at, &mut table.entries)?;
        Ok((table.entries_checksum() == Some(header.partition_entry_array_crc32)).then_some(table))
    }

    /// The sectors of the data partition. They may lie past the end of a disk that was cut short.
    pub fn data(&self) -> Option<Range<u64>> {
        self.find(DATA).map(|(_, sectors)| sectors)
    }

    /// The sectors of the EFI system partition.
    pub fn system(&self) -> Option<Range<u64>> {
        self.find(GptPartitionType::EFI_SYSTEM).map(|(_, sectors)| sectors)
    }

    /// Extends the data partition to the end of the disk, if no other lies after it, and returns
    /// the writes that record this. A power cut at any of them leaves the old table or the new.
    pub fn grow(&mut self) -> Vec<Write> {
        let Some((index, data)) = self.find(DATA) else { return Vec::new() };
        let last = self.sectors - 1;
        let backup_at = last - (self.entries.len() / SECTOR_BYTES) as u64;
        let end = backup_at / ALIGN_SECTORS * ALIGN_SECTORS;
        let is_last = self.used().all(|(_, entry)| entry.ending_lba.to_u64() < data.end);
        let interrupted = self.header.my_lba.to_u64() != 1;
        if !is_last || end < data.end || (end == data.end && !interrupted) {
            return Vec::new();
        }
        let entries: &mut [GptPartitionEntry] = bytemuck::cast_slice_mut(&mut self.entries);
        entries[index].ending_lba = LbaLe::from_u64(end - 1);
        let Some(checksum) = self.entries_checksum() else { return Vec::new() };
        self.header.partition_entry_array_crc32 = checksum;
        self.header.last_usable_lba = LbaLe::from_u64(backup_at - 1);
        vec![
            (backup_at, self.entries.clone()),
            (last, self.place_header(last, 1, backup_at)),
            (2, self.entries.clone()),
            (1, self.place_header(1, last, 2)),
        ]
    }

    fn place_header(&mut self, own: u64, other: u64, entries: u64) -> Vec<u8> {
        self.header.my_lba = LbaLe::from_u64(own);
        self.header.alternate_lba = LbaLe::from_u64(other);
        self.header.partition_entry_lba = LbaLe::from_u64(entries);
        self.header.update_header_crc32();
        let mut sector = bytemuck::bytes_of(&self.header).to_vec();
        sector.resize(SECTOR_BYTES, 0);
        sector
    }

    fn entries_checksum(&mut self) -> Option<Crc32> {
        let layout = self.header.get_partition_entry_array_layout().ok()?;
        let array = GptPartitionEntryArray::new(layout, BlockSize::BS_512, &mut self.entries);
        Some(array.ok()?.calculate_crc32())
    }

    fn used(&self) -> impl Iterator<Item = (usize, &GptPartitionEntry)> {
        let count = self.header.number_of_partition_entries.to_u32() as usize;
        let entries: &[GptPartitionEntry] = bytemuck::cast_slice(&self.entries);
        entries.iter().take(count).enumerate().filter(|(_, entry)| entry.is_used())
    }

    fn find(&self, kind: GptPartitionType) -> Option<(usize, Range<u64>)> {
        let (index, entry) =
            self.used().find(|(_, entry)| { entry.partition_type_guid } == kind)?;
        let sectors = entry.starting_lba.to_u64()..entry.ending_lba.to_u64().checked_add(1)?;
        let usable = sectors.start >= self.header.first_usable_lba.to_u64();
        (usable && !sectors.is_empty()).then_some((index, sectors))
    }
}

fn read_header<E>(
    sector: u64,
    read: &mut impl FnMut(u64, &mut [u8]) -> Result<(), E>,
) -> Result<Option<GptHeader>, E> {
    let mut bytes = [0; SECTOR_BYTES];
    read(sector, &mut bytes)?;
    let header: GptHeader = bytemuck::pod_read_unaligned(&bytes[..size_of::<GptHeader>()]);
    let valid = header.is_signature_valid()
        && header.my_lba.to_u64() == sector
        && header.calculate_header_crc32() == { header.header_crc32 };
    Ok(valid.then_some(header))
}

#[doc(hidden)]
pub mod fuzz {
    use super::*;

    /// Treats `bytes` as a header sector and its entries, with the checksums put right so that the
    /// fields are reached. Growing must never write inside the data partition or off the disk.
    pub fn fuzz(bytes: &[u8]) {
        const SECTORS: u64 = 1 << 16;
        let mut disk = bytes.to_vec();
        disk.resize(33 * SECTOR_BYTES, 0);
        let header = bytemuck::pod_read_unaligned(&disk[..size_of::<GptHeader>()]);
        let mut table = Table { header, entries: disk[SECTOR_BYTES..].to_vec(), sectors: SECTORS };
        table.header.partition_entry_array_crc32 = table.entries_checksum().unwrap_or_default();
        disk[..SECTOR_BYTES].copy_from_slice(&table.place_header(1, SECTORS - 1, 2));
        let read = |sector: u64, buffer: &mut [u8]| {
            let source = disk.get((sector as usize - 1) * SECTOR_BYTES..).ok_or(())?;
            source.get(..buffer.len()).map(|source| buffer.copy_from_slice(source)).ok_or(())
        };
        let Ok(Some(mut table)) = Table::read(SECTORS, read) else { return };
        for (sector, bytes) in table.grow() {
            let end = sector + (bytes.len() / SECTOR_BYTES) as u64;
            let data = table.data().expect("only a data partition grows");
            assert!(end <= SECTORS && (end <= data.start || sector >= data.end));
        }
    }
}
