//! The memory files that hold the heaps of tenants with local clients.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use skelf_local_link::MemoryFile;
use skelf_table::Region;

/// A file lives as long as its heap, and is never given to another tenant: a client may still map it.
pub struct Heaps {
    bytes: usize,
    files: Mutex<HashMap<u64, Weak<MemoryFile>>>,
}

impl Heaps {
    /// Each heap will have room for `bytes`. Only the pages that it touches take memory.
    pub fn new(bytes: usize) -> Heaps {
        Heaps { bytes, files: Mutex::default() }
    }

    /// Makes the memory for a tenant's heap.
    pub fn region(&self, tenant: u64) -> io::Result<Region> {
        let (file, mapping) = MemoryFile::published(&format!("skelf-heap-{tenant}"), self.bytes)?;
        let (file, mut files) = (Arc::new(file), self.files());
        files.retain(|_, file| file.strong_count() > 0);
        files.insert(tenant, Arc::downgrade(&file));
        #[allow(unsafe_code)]
        // SAFETY: the region owns the mapping, and the file's seals let nobody else write it.
        Ok(unsafe { Region::new(mapping.start(), mapping.bytes(), (mapping, file)) })
    }

    pub(crate) fn file(&self, tenant: u64) -> Option<Arc<MemoryFile>> {
        self.files().get(&tenant)?.upgrade()
    }

    fn files(&self) -> MutexGuard<'_, HashMap<u64, Weak<MemoryFile>>> {
        self.files.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
