//! Checks and loads artifacts, once for all the tenants that push the same one.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::ToString;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;

use skelf_control::{BuilderKey, Digest};
use skelf_engine::{Code, Error};
use skelf_loader::{Artifact, Platform, Program};
use skelf_wire::ErrorCode;

use crate::CodeId;

/// The memory that one tenant's code may take, both versions counted.
pub const MAX_TENANT_CODE_BYTES: usize = 16 << 20;

/// Loaded code that something keeps alive.
pub type CodeSet = BTreeMap<CodeId, Arc<Code>>;

pub fn size_of(code: &Code) -> usize {
    code.artifact.len() + code.program.mapped_bytes()
}

pub struct Library {
    pub platform: &'static dyn Platform,
    builders: Vec<[u8; 32]>,
    loaded: BTreeMap<CodeId, Weak<Code>>,
    max_bytes: usize,
}

impl Library {
    /// All code together may take a sixteenth of `memory_bytes`, or 24 MiB if that is more.
    pub fn new(
        platform: &'static dyn Platform,
        builders: &[BuilderKey],
        memory_bytes: u64,
    ) -> Self {
        let builders = builders.iter().map(|key| key.0).collect();
        Self {
            platform,
            builders,
            loaded: BTreeMap::new(),
            max_bytes: (memory_bytes as usize / 16).max(24 << 20),
        }
    }

    /// The signature is checked even if the code is loaded already.
    pub fn load(&mut self, bytes: Vec<u8>) -> Result<(CodeId, Arc<Code>), Error> {
        let rejected = |why: &dyn ToString| Error::new(ErrorCode::Rejected, why.to_string());
        let artifact = Artifact::verify(&bytes, &self.builders).map_err(|why| rejected(&why))?;
        let id =
            CodeId { digest: Digest(artifact.digest()), signer: BuilderKey(artifact.signer()) };
        if let Some(code) = self.loaded.get(&id).and_then(Weak::upgrade) {
            return Ok((id, code));
        }
        self.loaded.retain(|_, code| code.strong_count() > 0);
        let used: usize =
            self.loaded.values().filter_map(Weak::upgrade).map(|code| size_of(&code)).sum();
        let program = Program::load(&artifact, self.platform).map_err(|why| rejected(&why))?;
        let code = Arc::new(Code { program, artifact: bytes });
        if used + size_of(&code) > self.max_bytes {
            let detail =
                format!("the server's {} MiB for extensions' code are full", self.max_bytes >> 20);
            return Err(Error::new(ErrorCode::Quota, detail));
        }
        self.loaded.insert(id, Arc::downgrade(&code));
        Ok((id, code))
    }
}
