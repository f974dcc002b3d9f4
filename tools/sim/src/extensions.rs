//! Real extensions, built by the real builder and signed with the simulator's own key.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use skelf_builder::{Builder, Source};
use skelf_engine::Code;
use skelf_loader::{Artifact, Program};
use skelf_loader_linux::Linux;

const BUILDER_SECRET: [u8; 32] = [7; 32];

/// The key that simulated clients trust.
pub fn builder_key() -> [u8; 32] {
    skelf_loader::public_key(&BUILDER_SECRET)
}

/// An extension from the repository's `extensions` folder.
pub fn shipped(name: &str) -> Arc<Code> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../extensions").join(name);
    build(name, || Source::read(folder).unwrap_or_else(|error| panic!("{error}")))
}

/// An extension from the text of its one file.
pub fn written(name: &str, text: &str) -> Arc<Code> {
    build(text, || Source::single(name, text).unwrap_or_else(|error| panic!("{error}")))
}

/// Builds each source once in a process.
fn build(identity: &str, source: impl FnOnce() -> Source) -> Arc<Code> {
    static BUILT: Mutex<BTreeMap<String, Arc<Code>>> = Mutex::new(BTreeMap::new());
    let mut built = BUILT.lock().unwrap_or_else(PoisonError::into_inner);
    let code = built.entry(identity.into()).or_insert_with(|| {
        let bytes = Builder::new().and_then(|builder| builder.build(&source(), &BUILDER_SECRET));
        let bytes = bytes.unwrap_or_else(|error| panic!("{error}"));
        let artifact = Artifact::verify(&bytes, &[builder_key()]).expect("it was signed just now");
        let program =
            Program::load(&artifact, &Linux).expect("the builder ran the loader's checks");
        Arc::new(Code { program, artifact: bytes })
    });
    code.clone()
}
