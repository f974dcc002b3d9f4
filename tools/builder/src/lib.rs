//! The trusted builder: turns a tenant's source into a signed artifact.
//!
//! ```text
//! source -> subset check -> rustc in a sandbox -> glue -> the loader's checks -> signature
//! ```
//!
//! ```no_run
//! # use skelf_builder::{Builder, Source};
//! # let secret = [7; 32];
//! let artifact = Builder::new()?.build(&Source::read("extensions/friends")?, &secret)?;
//! # Ok::<(), skelf_builder::BuildError>(())
//! ```

mod cache;
mod compile;
mod error;
#[doc(hidden)]
pub mod fuzz;
mod sandbox;
mod scaffold;
mod sdk;
pub mod service;
mod source;
mod subset;
mod toolchain;

use std::fs;
use std::path::{Path, PathBuf};

use skelf_loader::{Artifact, Program};

use cache::Cache;
use error::At;
pub use error::BuildError;
pub use sandbox::Limits;
use sandbox::Sandbox;
pub use scaffold::scaffold;
pub use source::{MAX_SOURCE_BYTES, Source};
pub use subset::{Place, Refusal, Rule};
use toolchain::Toolchain;
pub use toolchain::{Missing, doctor};

/// An extension that has passed every check, and is not signed yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Compiled {
    /// The shared object.
    pub elf: Vec<u8>,
    /// The callable functions, in the order that its entry point numbers them.
    pub functions: Vec<String>,
}

/// Judges the source as written, without a compiler. A build also judges its expansion and its types.
pub fn check(source: &Source) -> Result<(), BuildError> {
    Ok(subset::check_source(source).map(drop)?)
}

/// Builds extensions. Threads and processes may share one cache.
pub struct Builder {
    toolchain: Toolchain,
    cache: Cache,
    limits: Limits,
    progress: Box<dyn Fn(&str) + Send + Sync>,
}

impl Builder {
    /// Finds the compiler. The cache is `$SKELF_CACHE`, or `skelf` in the user's XDG cache folder.
    pub fn new() -> Result<Builder, BuildError> {
        Ok(Builder {
            toolchain: Toolchain::find().map_err(BuildError::Missing)?,
            cache: Cache::for_user()?,
            limits: Limits::default(),
            progress: Box::new(|_| ()),
        })
    }

    /// Reports each slow step as it starts. A build that is already in the cache has none.
    pub fn with_progress(self, progress: impl Fn(&str) + Send + Sync + 'static) -> Builder {
        Builder { progress: Box::new(progress), ..self }
    }

    /// Sets what the compiler may use.
    pub fn with_limits(self, limits: Limits) -> Builder {
        Builder { limits, ..self }
    }

    /// Compiles the SDK into the cache, which the first build would otherwise wait for.
    pub fn prepare(&self) -> Result<(), BuildError> {
        self.sdk().map(drop)
    }

    /// Checks and compiles an extension, and signs it with an Ed25519 secret key.
    pub fn build(&self, source: &Source, secret: &[u8; 32]) -> Result<Vec<u8>, BuildError> {
        let Compiled { elf, functions } = self.compile(source)?;
        let artifact = Artifact::sign(source.name(), &functions, &elf, secret);
        Ok(artifact.map_err(|error| BuildError::Unloadable(error.to_string()))?.as_bytes().to_vec())
    }

    /// Checks and compiles an extension, or finds the result in the cache.
    pub fn compile(&self, source: &Source) -> Result<Compiled, BuildError> {
        let judged = subset::check_source(source)?;
        let sdk_key = sdk::key(&self.toolchain);
        let files = judged.files.iter().flat_map(|(path, text)| [path.as_str(), text]);
        let parts = [env!("SKELF_RULES_HASH"), &sdk_key, &judged.root].into_iter().chain(files);
        let entry = self.cache.entry(
            &cache::EXTENSIONS,
            &cache::key(parts.map(str::as_bytes)),
            |entry| {
                let sandbox = Sandbox::new(&self.toolchain, &self.sdk()?, self.limits)?;
                (self.progress)(&format!("compiling {}", source.name()));
                let compiled = compile::compile(&sandbox, &judged)?;
                cache::write_file(
                    &entry.join("functions"),
                    compiled.functions.join("\n").as_bytes(),
                )?;
                cache::write_file(&entry.join("elf"), &compiled.elf)
            },
        )?;
        let compiled = read_compiled(&entry).at(&entry)?;
        Program::check(&compiled.elf).map_err(|error| BuildError::Unloadable(error.to_string()))?;
        Ok(compiled)
    }

    fn sdk(&self) -> Result<PathBuf, BuildError> {
        self.cache.entry(&cache::SDKS, &sdk::key(&self.toolchain), |entry| {
            (self.progress)("compiling the SDK, once for this compiler; it can take a minute");
            sdk::compile(&self.toolchain, &self.cache, entry)?;
            compile::check_compiler(&Sandbox::new(&self.toolchain, entry, Limits::default())?)
        })
    }
}

fn read_compiled(entry: &Path) -> std::io::Result<Compiled> {
    let functions =
        fs::read_to_string(entry.join("functions"))?.lines().map(String::from).collect();
    Ok(Compiled { elf: fs::read(entry.join("elf"))?, functions })
}
