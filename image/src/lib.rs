//! The appliance's disks.
//!
//! ```text
//! image      | GPT | EFI system partition, FAT, 16 MiB | data partition | backup GPT |
//! data disk  | GPT | data partition                                     | backup GPT |
//! ```
//!
//! The system partition holds the UEFI stub, the kernel and, once configured, `skelf.toml`.

mod backtrace;
mod layout;
mod window;

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use fatfs::{FileSystem, FsOptions};
use skelf_partition::{BLANK_BYTES, SECTOR_BYTES};

pub use backtrace::name_backtrace;
pub use layout::{create_data_disk, create_image};
use window::Window;

/// The largest `skelf.toml` that the appliance reads.
pub const CONFIG_BYTES_MAX: usize = 64 << 10;

const CONFIG_PATH: &str = "skelf.toml";
const KERNEL_PATH: &str = "skelf.elf";

/// Writes a copy of the raw image `source` to `target`, with `toml` as its `skelf.toml`.
///
/// If both name one file it is changed in place and keeps its data. Otherwise an image that has
/// held data is refused as a source, since its copies would share a server key, and as a target.
pub fn configure(source: &Path, target: &Path, toml: &[u8]) -> io::Result<()> {
    if toml.len() > CONFIG_BYTES_MAX {
        return Err(invalid(format!("skelf.toml is over {} KiB", CONFIG_BYTES_MAX >> 10)));
    }
    let write_config = |image: File| {
        let files = open_files(&image)?;
        write_file(&files, CONFIG_PATH, toml)?;
        files.unmount()?;
        image.sync_all()
    };
    let image = File::open(source).map_err(at(source))?;
    open_files(&image).map_err(at(source))?;
    let identity = |file: fs::Metadata| (file.dev(), file.ino());
    if fs::metadata(target).map(identity).ok() == Some(identity(image.metadata()?)) {
        let image = File::options().read(true).write(true).open(target);
        return image.and_then(write_config).map_err(at(target));
    }
    if holds_data(&image)? {
        let why = "has been booted and holds a server's key and data; copy an unused image";
        return Err(at(source)(invalid(why)));
    }
    if File::open(target).and_then(|old| holds_data(&old)).unwrap_or(false) {
        return Err(at(target)(invalid("holds a server's data, so it was not overwritten")));
    }
    layout::replace(target, |copy| {
        copy_sparse(&image, &copy)?;
        write_config(copy)
    })
}

/// The `skelf.toml` of a raw image, if it has one.
pub fn read_config(image: &Path) -> io::Result<Option<Vec<u8>>> {
    match read_file(image, CONFIG_PATH) {
        Err(error) if error.kind() == ErrorKind::NotFound && image.exists() => Ok(None),
        read => read.map(Some),
    }
}

/// The kernel of a raw image: an ELF file, with its symbols.
pub fn read_kernel(image: &Path) -> io::Result<Vec<u8>> {
    read_file(image, KERNEL_PATH)
}

fn read_file(image: &Path, name: &str) -> io::Result<Vec<u8>> {
    let read = || {
        let mut bytes = Vec::new();
        open_files(&File::open(image)?)?.root_dir().open_file(name)?.read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    read().map_err(at(image))
}

fn write_file(files: &FileSystem<Window<'_>>, name: &str, bytes: &[u8]) -> io::Result<()> {
    let mut file = files.root_dir().create_file(name)?;
    file.truncate()?;
    file.write_all(bytes)?;
    file.flush()
}

fn open_files(image: &File) -> io::Result<FileSystem<Window<'_>>> {
    let table = layout::read_table(image)?.filter(|table| table.data().is_some());
    let sectors = table.and_then(|table| table.system());
    let sectors = sectors.ok_or_else(|| invalid("not a raw Skelf image"))?;
    FileSystem::new(Window::new(image, sectors), FsOptions::new())
}

fn holds_data(image: &File) -> io::Result<bool> {
    let data = layout::read_table(image)?.and_then(|table| table.data());
    let Some(data) = data else { return Ok(false) };
    let mut head = vec![0; BLANK_BYTES];
    image.read_exact_at(&mut head, data.start.saturating_mul(SECTOR_BYTES as u64))?;
    Ok(head.iter().any(|&byte| byte != 0))
}

fn copy_sparse(source: &File, target: &File) -> io::Result<()> {
    let length = source.metadata()?.len();
    target.set_len(length)?;
    let (mut chunk, zeros) = (vec![0; 1 << 20], vec![0; 1 << 20]);
    for offset in (0..length).step_by(chunk.len()) {
        let chunk = &mut chunk[..zeros.len().min((length - offset) as usize)];
        source.read_exact_at(chunk, offset)?;
        if *chunk != zeros[..chunk.len()] {
            target.write_all_at(chunk, offset)?;
        }
    }
    Ok(())
}

fn invalid(why: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, why.into())
}

/// Puts a file's name in front of an error.
fn at(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
