//! Writes new disks.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;

use fatfs::FormatVolumeOptions;
use gpt::mbr::ProtectiveMBR;
use gpt::partition_types::{self, OperatingSystem, Type};
use skelf_partition::{ALIGN_SECTORS, DATA_TYPE, SECTOR_BYTES, Table};
use tempfile::NamedTempFile;

use crate::window::Window;
use crate::{KERNEL_PATH, at, invalid, open_files, write_file};

const MIB: u64 = ALIGN_SECTORS * SECTOR_BYTES as u64;
const IMAGE_MIB: u64 = 64;
const SYSTEM_MIB: u64 = 16;
const DATA_DISK_MIB_MIN: u64 = 4;
/// The most that the stub and the kernel may weigh together.
const FILES_BYTES_MAX: usize = 8 << 20;

/// Writes a bootable image that holds the UEFI stub and the kernel, and no configuration.
pub fn create_image(path: &Path, stub: &[u8], kernel: &[u8]) -> io::Result<()> {
    let bytes = stub.len() + kernel.len();
    if bytes >= FILES_BYTES_MAX {
        return Err(invalid(format!("the files take {bytes} bytes; the limit is 8 MiB")));
    }
    replace(path, |image| {
        partition(&image, IMAGE_MIB, SYSTEM_MIB)?;
        let system = Window::new(&image, ALIGN_SECTORS..(1 + SYSTEM_MIB) * ALIGN_SECTORS);
        fatfs::format_volume(system, FormatVolumeOptions::new().volume_label(*b"SKELF      "))?;
        let files = open_files(&image)?;
        files.root_dir().create_dir("EFI")?.create_dir("BOOT")?;
        write_file(&files, "EFI/BOOT/BOOTX64.EFI", stub)?;
        write_file(&files, KERNEL_PATH, kernel)?;
        files.unmount()
    })
}

/// Makes a sparse disk of `bytes`, rounded down to whole MiB, that holds one empty data partition.
/// An existing file is refused.
pub fn create_data_disk(path: &Path, bytes: u64) -> io::Result<()> {
    let create = || {
        if bytes / MIB < DATA_DISK_MIB_MIN {
            return Err(invalid(format!("a data disk needs at least {DATA_DISK_MIB_MIN} MiB")));
        }
        let disk = beside(path)?;
        partition(disk.as_file(), bytes / MIB, 0)?;
        disk.persist_noclobber(path)?.sync_all()
    };
    create().map_err(at(path))
}

/// Has `fill` write a new file, which then takes the place of `path` whole.
pub fn replace(path: &Path, fill: impl FnOnce(File) -> io::Result<()>) -> io::Result<()> {
    let write = || {
        let new = beside(path)?;
        new.as_file().set_permissions(Permissions::from_mode(0o644))?;
        fill(new.reopen()?)?;
        new.persist(path)?;
        Ok(())
    };
    write().map_err(at(path))
}

pub fn read_table(disk: &File) -> io::Result<Option<Table>> {
    Table::read(disk.metadata()?.len() / SECTOR_BYTES as u64, |sector, buffer| {
        disk.read_exact_at(buffer, sector * SECTOR_BYTES as u64)
    })
}

fn beside(path: &Path) -> io::Result<NamedTempFile> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    NamedTempFile::new_in(folder.unwrap_or(Path::new(".")))
}

/// The first and last MiB hold the tables; the data partition takes what the system one leaves.
fn partition(mut disk: &File, total_mib: u64, system_mib: u64) -> io::Result<()> {
    disk.set_len(total_mib * MIB)?;
    let covered = u32::try_from(total_mib * ALIGN_SECTORS - 1).unwrap_or(u32::MAX);
    ProtectiveMBR::with_lb_size(covered).overwrite_lba0(&mut disk).map_err(io::Error::other)?;
    let table = gpt::GptConfig::new().writable(true).create_from_device(disk, None);
    let mut table = table.map_err(io::Error::other)?;
    let guid = DATA_TYPE.parse().expect("the constant is a GUID");
    let data = Type { guid, os: OperatingSystem::None };
    for (name, mib, kind) in [
        ("skelf-boot", system_mib, partition_types::EFI),
        ("skelf-data", total_mib - system_mib - 2, data),
    ] {
        if mib > 0 {
            let added = table.add_partition(name, mib * MIB, kind, 0, Some(ALIGN_SECTORS));
            added.map_err(io::Error::other)?;
        }
    }
    table.write().map(drop).map_err(io::Error::other)
}
