//! What the log's entries add up to, apart from commits.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use crate::blob::{Blob, Volume};
use crate::entry::{Entry, Saved, Server};

#[derive(Default)]
pub(crate) struct Catalog {
    pub server: Server,
    pub tenants: BTreeMap<u64, Saved>,
    /// Each file, and how many tenants use it. Empty until [`Catalog::claim`].
    files: BTreeMap<Vec<u8>, (Blob, usize)>,
}

impl Catalog {
    /// Takes in an entry while the disk is opened. Each replaces whatever came before, so it does
    /// no harm to read entries that the root already reflects.
    pub fn replay(&mut self, entry: Entry<'_>) {
        match entry {
            Entry::Server(server) => self.server = server,
            Entry::Tenant(id, saved) => drop(self.tenants.insert(id, saved)),
            Entry::Removal(id) => drop(self.tenants.remove(&id)),
            Entry::Commit(_) => {}
        }
    }

    /// Marks every blob's blocks used, unless two of them overlap or one lies off the disk.
    pub fn claim(&mut self, volume: &mut Volume) -> Option<()> {
        for saved in self.tenants.values() {
            volume.claim(&saved.snapshot)?;
            for (name, blob) in &saved.files {
                let (known, users) =
                    self.files.entry(name.clone()).or_insert_with(|| (blob.clone(), 0));
                *users += 1;
                if *users == 1 { volume.claim(blob) } else { (known == blob).then_some(()) }?;
            }
        }
        Some(())
    }

    /// Takes in an entry that is safely on disk, and frees the blobs that it replaces.
    pub fn apply(&mut self, entry: Entry<'_>, volume: &mut Volume) {
        let (old, snapshot) = match entry {
            Entry::Tenant(id, saved) => {
                for (name, blob) in &saved.files {
                    self.files.entry(name.clone()).or_insert_with(|| (blob.clone(), 0)).1 += 1;
                }
                (self.tenants.insert(id, saved), Some(&self.tenants[&id].snapshot))
            }
            Entry::Removal(id) => (self.tenants.remove(&id), None),
            other => return self.replay(other),
        };
        let Some(old) = old else { return };
        if snapshot != Some(&old.snapshot) {
            volume.free(&old.snapshot);
        }
        for (name, blob) in old.files {
            match self.files.get_mut(&name) {
                Some((_, users @ 2..)) => *users -= 1,
                _ => {
                    self.files.remove(&name);
                    volume.free(&blob);
                }
            }
        }
    }

    pub fn file(&self, name: &[u8]) -> Option<&Blob> {
        self.files.get(name).map(|(blob, _)| blob)
    }

    /// The entries that make this catalog: the root.
    pub fn encode(&self) -> Vec<u8> {
        let mut root = Vec::new();
        Entry::Server(self.server.clone()).encode(&mut root);
        self.tenants.iter().for_each(|(&id, saved)| saved.encode(id, &mut root));
        root
    }
}
