//! An extension that is checked, relocated and mapped.

use alloc::{string::String, vec::Vec};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::elf::Image;
use crate::platform::Mapping;
use crate::{Artifact, Digest, LoadError, PAGE_BYTES, Platform};

/// One of a program's functions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Function(pub(crate) u32);

impl Function {
    /// Its position in [`Program::functions`].
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Code that is ready to run. It holds no state, so tenants and workers can share one. Dropping it
/// unmaps it.
pub struct Program {
    id: u64,
    entry: usize,
    mapping: Mapping,
    name: String,
    functions: Vec<String>,
    digest: Digest,
}

impl Program {
    /// Runs every check of [`load`](Self::load) on a bare ELF, and maps nothing.
    pub fn check(elf: &[u8]) -> Result<(), LoadError> {
        Image::parse(elf).map(drop)
    }

    /// Checks, relocates and maps an artifact. No page is writable once this returns, and none is
    /// executable until it has ceased to be writable.
    pub fn load(artifact: &Artifact, platform: &'static dyn Platform) -> Result<Self, LoadError> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let image = Image::parse(artifact.elf())?;
        let fill = |pages: &mut [u8]| image.write(pages);
        let mapping = Mapping::new(platform, image.len(), PAGE_BYTES, fill, image.protections())?;
        Ok(Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            entry: mapping.addresses().start + image.entry,
            mapping,
            name: artifact.name().into(),
            functions: artifact.functions().to_vec(),
            digest: artifact.digest(),
        })
    }

    /// Finds a function by its name, as text or as bytes.
    #[inline]
    pub fn function(&self, name: impl AsRef<[u8]>) -> Option<Function> {
        let position = self.functions.iter().position(|known| known.as_bytes() == name.as_ref())?;
        Some(Function(position as u32))
    }

    /// The names of its functions.
    pub fn functions(&self) -> &[String] {
        &self.functions
    }

    /// The extension's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The digest of the artifact that it came from.
    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// The size of its pages.
    pub fn mapped_bytes(&self) -> usize {
        self.mapping.addresses().len()
    }

    #[inline]
    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    #[inline]
    pub(crate) fn entry(&self) -> usize {
        self.entry
    }
}

impl core::fmt::Debug for Program {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("Program").field("name", &self.name).finish_non_exhaustive()
    }
}
