//! A folder of results, named by the hash of what went into them, and shared between processes.
//!
//! An entry appears by a rename, so it is whole or absent. A lock only saves doing the work twice.
//! Whoever can write here can choose what gets signed, so the folder is private to its user.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use sha2::{Digest, Sha256};

use crate::error::{At, BuildError};

pub(crate) struct Cache {
    folder: PathBuf,
}

/// A kind of entry, and how many of the most recently used are kept.
pub(crate) struct Shelf {
    name: &'static str,
    kept: usize,
}

pub(crate) const SDKS: Shelf = Shelf { name: "sdk", kept: 32 };
pub(crate) const WORKSHOPS: Shelf = Shelf { name: "cargo", kept: 4 };
pub(crate) const EXTENSIONS: Shelf = Shelf { name: "elf", kept: 512 };

/// Hashes a list of byte strings into an entry's name.
pub(crate) fn key<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    format!("{:x}", hash.finalize())
}

pub(crate) fn write_file(path: &Path, bytes: &[u8]) -> Result<(), BuildError> {
    path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, bytes)).at(path)
}

impl Cache {
    /// `$SKELF_CACHE`, or `skelf` in the user's XDG cache folder.
    pub fn for_user() -> Result<Cache, BuildError> {
        let variable =
            |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let folder = variable("SKELF_CACHE")
            .or_else(|| Some(variable("XDG_CACHE_HOME")?.join("skelf")))
            .or_else(|| Some(std::env::home_dir()?.join(".cache/skelf")))
            .ok_or_else(|| {
                BuildError::Source(
                    "there is no home folder for the build cache: set SKELF_CACHE".into(),
                )
            })?;
        Ok(Cache { folder: std::path::absolute(&folder).at(&folder)? })
    }

    /// Returns the entry's folder, first calling `fill` on an empty one if it is not there yet.
    pub fn entry(
        &self,
        shelf: &Shelf,
        key: &str,
        fill: impl FnOnce(&Path) -> Result<(), BuildError>,
    ) -> Result<PathBuf, BuildError> {
        let folder = self.folder.join(shelf.name);
        let entry = folder.join(key);
        let is_there =
            || File::open(&entry).map(|entry| entry.set_modified(SystemTime::now())).is_ok();
        if is_there() {
            return Ok(entry);
        }
        DirBuilder::new().recursive(true).mode(0o700).create(&folder).at(&folder)?;
        // Entries share 256 locks, so that failed builds leave nothing behind.
        let lock_path = folder.join(format!("{}.lock", &key[..2]));
        let lock = File::create(&lock_path).at(&lock_path)?;
        lock.lock().at(&lock_path)?;
        if !is_there() {
            let draft = tempfile::tempdir_in(&folder).at(&folder)?;
            fill(draft.path())?;
            sync_files(draft.path()).and_then(|()| fs::rename(draft.path(), &entry)).at(&entry)?;
            prune(&folder, shelf.kept).at(&folder)?;
        }
        Ok(entry)
    }
}

fn sync_files(folder: &Path) -> std::io::Result<()> {
    fs::read_dir(folder)?.try_for_each(|file| File::open(file?.path())?.sync_all())
}

fn prune(folder: &Path, kept: usize) -> std::io::Result<()> {
    let entries = fs::read_dir(folder)?.flatten().filter_map(|entry| {
        let metadata = entry.metadata().ok().filter(fs::Metadata::is_dir)?;
        Some((metadata.modified().ok()?, entry.path()))
    });
    let mut entries: Vec<_> = entries.collect();
    entries.sort();
    for (_, entry) in entries.iter().rev().skip(kept) {
        // Moved aside first, so that nobody finds half an entry. Another process may get there first.
        let bin = tempfile::tempdir_in(folder)?;
        let _ = fs::rename(entry, bin.path().join("old"));
    }
    Ok(())
}
