//! The data disk of the Linux server: one sparse file, locked against a second server.

use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use skelf_disk::{BLOCK_BYTES, Device, DeviceError};

const FILE_NAME: &str = "skelf.data";
/// The file grows as it is written, so the real limit is the file system's free space.
const BLOCKS: u64 = (4 << 40) / BLOCK_BYTES as u64;

pub(crate) struct DataFile {
    file: File,
    path: PathBuf,
}

impl DataFile {
    /// Opens the file in `folder`, making either if it is missing. Only the owner may read them.
    pub fn open(folder: &Path) -> io::Result<Self> {
        let path = folder.join(FILE_NAME);
        let named =
            |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", path.display()));
        DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(named)?;
        let mut options = File::options();
        let file =
            options.read(true).write(true).create(true).mode(0o600).open(&path).map_err(named)?;
        file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                named(io::Error::other("another server is using this file"))
            }
            TryLockError::Error(error) => named(error),
        })?;
        // A new file, and a new folder, last only once their names are on disk.
        for folder in folder.canonicalize().map_err(named)?.ancestors().take(2) {
            File::open(folder).and_then(|folder| folder.sync_all()).map_err(named)?;
        }
        Ok(Self { file, path })
    }

    fn failure(&self, error: io::Error) -> DeviceError {
        DeviceError(format!("{}: {error}", self.path.display()))
    }
}

impl Device for DataFile {
    fn blocks(&self) -> u64 {
        BLOCKS
    }

    fn read(&mut self, block: u64, buffer: &mut [u8]) -> Result<(), DeviceError> {
        let mut filled = 0;
        while filled < buffer.len() {
            match self
                .file
                .read_at(&mut buffer[filled..], block * BLOCK_BYTES as u64 + filled as u64)
            {
                Ok(0) => break,
                Ok(len) => filled += len,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(self.failure(error)),
            }
        }
        buffer[filled..].fill(0);
        Ok(())
    }

    fn write(&mut self, block: u64, buffer: &[u8]) -> Result<(), DeviceError> {
        self.file
            .write_all_at(buffer, block * BLOCK_BYTES as u64)
            .map_err(|error| self.failure(error))
    }

    fn flush(&mut self) -> Result<(), DeviceError> {
        self.file.sync_data().map_err(|error| self.failure(error))
    }
}
