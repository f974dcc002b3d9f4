//! Disks written with the gpt and fatfs crates, read back with the kernel's own table code.

use std::fs;
use std::path::{Path, PathBuf};

use skelf_image::{configure, create_data_disk, create_image, read_config, read_kernel};
use skelf_partition::{SECTOR_BYTES, Table, Write};
use tempfile::TempDir;

const MIB: usize = 1 << 20;

fn table(disk: &[u8]) -> Option<Table> {
    let read = |sector: u64, buffer: &mut [u8]| {
        buffer.copy_from_slice(&disk[sector as usize * SECTOR_BYTES..][..buffer.len()]);
        Ok::<_, ()>(())
    };
    Table::read((disk.len() / SECTOR_BYTES) as u64, read).unwrap()
}

fn apply(disk: &mut [u8], writes: &[Write]) {
    for (sector, bytes) in writes {
        disk[*sector as usize * SECTOR_BYTES..][..bytes.len()].copy_from_slice(bytes);
    }
}

/// A 4 MiB data disk that was then enlarged to 9 MiB.
fn enlarged_disk() -> Vec<u8> {
    let folder = TempDir::new().unwrap();
    create_data_disk(&folder.path().join("data"), 4 << 20).unwrap();
    let mut disk = fs::read(folder.path().join("data")).unwrap();
    assert!(table(&disk).unwrap().grow().is_empty());
    disk.resize(9 * MIB, 0);
    disk
}

fn image(folder: &TempDir) -> PathBuf {
    let path = folder.path().join("skelf.img");
    create_image(&path, b"stub", b"kernel").unwrap();
    path
}

fn mark_used(image: &Path) {
    let mut disk = fs::read(image).unwrap();
    let start = table(&disk).unwrap().data().unwrap().start;
    apply(&mut disk, &[(start, b"data".to_vec())]);
    fs::write(image, disk).unwrap();
}

#[test]
fn configuring_changes_only_the_copy() {
    let folder = TempDir::new().unwrap();
    let (source, copy) = (image(&folder), folder.path().join("copy.img"));
    configure(&source, &copy, b"a long first version").unwrap();
    configure(&copy, &copy, b"short").unwrap();
    assert_eq!(read_config(&copy).unwrap().unwrap(), b"short");
    assert_eq!(read_kernel(&copy).unwrap(), b"kernel");
    assert_eq!(read_config(&source).unwrap(), None);
}

#[test]
fn a_used_image_is_neither_copied_nor_overwritten() {
    let folder = TempDir::new().unwrap();
    let (fresh, used) = (image(&folder), folder.path().join("used.img"));
    configure(&fresh, &used, b"old").unwrap();
    mark_used(&used);
    let copied = configure(&used, &folder.path().join("twin.img"), b"new");
    assert!(copied.unwrap_err().to_string().contains("has been booted"));
    assert!(configure(&fresh, &used, b"new").unwrap_err().to_string().contains("not overwritten"));
    configure(&used, &used, b"new").unwrap();
    assert_eq!(read_config(&used).unwrap().unwrap(), b"new");
}

#[test]
fn other_files_are_refused_by_name() {
    let folder = TempDir::new().unwrap();
    let other = folder.path().join("notes.txt");
    fs::write(&other, "mine").unwrap();
    let error = configure(&other, &folder.path().join("copy"), b"").unwrap_err();
    assert!(error.to_string().ends_with("notes.txt: not a raw Skelf image"), "{error}");
    assert!(create_data_disk(&other, 8 << 20).is_err());
    assert_eq!(fs::read(&other).unwrap(), b"mine");
    assert!(create_image(&other, b"", &vec![0; 8 * MIB]).is_err());
}

#[test]
fn growth_survives_a_cut_at_every_write() {
    let original = enlarged_disk();
    let writes = table(&original).unwrap().grow();
    for cut in 0..=writes.len() {
        let mut disk = original.clone();
        apply(&mut disk, &writes[..cut]);
        let rest = table(&disk).expect("a table survives").grow();
        apply(&mut disk, &rest);
        assert_eq!(table(&disk).unwrap().data(), Some(2048..8 * 2048), "cut at {cut}");
        let strict = gpt::GptConfig::new().only_valid_headers(true);
        let reread = strict.open_from_device(std::io::Cursor::new(disk)).unwrap();
        assert_eq!(reread.partitions()[&1].last_lba, 8 * 2048 - 1);
    }
}

#[test]
fn a_partition_with_another_after_it_stays_as_it_is() {
    let mut disk = enlarged_disk();
    let device = std::io::Cursor::new(&mut disk);
    let mut edited = gpt::GptConfig::new().writable(true).open_from_device(device).unwrap();
    edited.add_partition("other", 4096, gpt::partition_types::LINUX_FS, 0, Some(2048)).unwrap();
    edited.write().unwrap();
    assert!(table(&disk).unwrap().grow().is_empty());
}

#[test]
fn a_reformatted_disk_is_not_ours_though_its_backup_table_remains() {
    let mut disk = enlarged_disk();
    disk.truncate(4 * MIB);
    disk[..MIB].fill(0);
    assert!(table(&disk).is_none());
}

#[test]
fn no_table_makes_growth_write_over_data() {
    let disk = enlarged_disk();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..1000 {
        let mut bytes = disk[SECTOR_BYTES..3 * SECTOR_BYTES].to_vec();
        for _ in 0..random.usize(1..4) {
            bytes[random.usize(..2) * SECTOR_BYTES + random.usize(..96)] = random.u8(..);
        }
        skelf_partition::fuzz::fuzz(&bytes);
    }
}
