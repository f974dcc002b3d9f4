//! The extensions that have been fetched, verified and loaded.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use skelf_loader::{Artifact, ArtifactError, Digest, Program, PublicKey};
use skelf_loader_linux::Linux;
use skelf_wire::{Codec, ErrorCode, Fetched};

use crate::{ConnectionId, Error, Result};

/// The most extensions remembered for one connection. Calls of others run at the server.
const MAX_EXTENSIONS: usize = 1024;

/// Asks, over a channel that can be trusted, which builders the server trusts.
pub type AskBuilders = Box<dyn FnMut() -> Result<Vec<PublicKey>> + Send>;

pub enum Code {
    /// It has to be fetched.
    Missing,
    /// It is being fetched, for these runs.
    Fetching(Vec<u32>),
    Loaded {
        version: u64,
        program: Arc<Program>,
    },
    /// This version cannot run here.
    Refused {
        version: u64,
    },
}

struct Extension {
    name: Box<[u8]>,
    code: Code,
}

pub struct Programs {
    by_connection: Vec<Vec<Extension>>,
    /// Tenants that pushed the same artifact share its pages.
    by_digest: HashMap<Digest, Weak<Program>>,
    trusted: Vec<PublicKey>,
    pub ask_builders: Option<AskBuilders>,
}

impl Programs {
    pub fn new(trusted: Vec<PublicKey>) -> Self {
        Self { by_connection: Vec::new(), by_digest: HashMap::new(), trusted, ask_builders: None }
    }

    /// Whether any artifact could pass verification.
    #[inline]
    pub fn can_load(&self) -> bool {
        !self.trusted.is_empty() || self.ask_builders.is_some()
    }

    /// What is known of an extension, or none if there is no room to remember it.
    pub fn code(&mut self, connection: ConnectionId, name: &[u8]) -> Option<&mut Code> {
        if self.by_connection.len() <= connection.index() {
            self.by_connection.resize_with(connection.index() + 1, Vec::new);
        }
        let known = &mut self.by_connection[connection.index()];
        let place = known.iter().position(|extension| *extension.name == *name);
        if place.is_none() {
            known.retain(|extension| !matches!(extension.code, Code::Missing));
            (known.len() < MAX_EXTENSIONS).then_some(())?;
            known.push(Extension { name: name.into(), code: Code::Missing });
        }
        let place = place.unwrap_or(known.len() - 1);
        Some(&mut known[place].code)
    }

    /// Has an extension fetched again if the version held here is `stale`.
    pub fn forget(&mut self, connection: ConnectionId, name: &[u8], stale: impl Fn(u64) -> bool) {
        if let Some(code) = self.code(connection, name)
            && let Code::Loaded { version, .. } | Code::Refused { version } = *code
            && stale(version)
        {
            *code = Code::Missing;
        }
    }

    /// Loads the reply to a fetch. Returns its version, and the program or why it cannot run here.
    pub fn load(&mut self, reply: &[u8]) -> Result<(u64, Result<Arc<Program>>)> {
        let Fetched { version, artifact } = Fetched::parse(reply)?;
        Ok((version, self.verify(artifact.0)))
    }

    fn verify(&mut self, bytes: &[u8]) -> Result<Arc<Program>> {
        let rejected = |why: &dyn std::fmt::Display| {
            Error::new(ErrorCode::Rejected, format!("it cannot run at this client: {why}"))
        };
        let label = Artifact::label(bytes).map_err(|error| rejected(&error))?;
        if let Some(program) = self.by_digest.get(&label.digest).and_then(Weak::upgrade) {
            return Ok(program);
        }
        let mut artifact = Artifact::verify(bytes, &self.trusted);
        if let (Err(ArtifactError::UntrustedSigner), Some(ask)) =
            (&artifact, &mut self.ask_builders)
        {
            self.trusted = ask().map_err(|error| rejected(&error))?;
            artifact = Artifact::verify(bytes, &self.trusted);
        }
        let artifact = artifact.map_err(|error| rejected(&error))?;
        let program = Arc::new(Program::load(&artifact, &Linux).map_err(|error| rejected(&error))?);
        self.by_digest.retain(|_, program| program.strong_count() > 0);
        self.by_digest.insert(program.digest(), Arc::downgrade(&program));
        Ok(program)
    }
}
