//! Entry points for fuzz targets and property tests. None may panic, whatever the bytes.

use crate::{Artifact, Program};

/// Parses `bytes` both as an artifact and as the ELF inside one.
pub fn fuzz(bytes: &[u8]) {
    if let Ok(label) = Artifact::label(bytes) {
        let _ = Artifact::verify(bytes, &[label.signer]);
    }
    let _ = Program::check(bytes);
}
