//! The folder that `skelf new` makes.

use std::fs;
use std::path::Path;

use crate::cache::write_file;
use crate::error::{At, BuildError};
use crate::{Source, sdk};

const LIB: &str = include_str!("../template/lib.rs");
const MANIFEST: &str = include_str!("../template/manifest.toml");

/// Starts an extension in `folder`, which must be new or empty. The folder gets its own copy of the
/// SDK, so that editors and `cargo test` work in it with no checkout.
pub fn scaffold(folder: impl AsRef<Path>) -> Result<(), BuildError> {
    let folder = &std::path::absolute(&folder).at(folder.as_ref())?;
    let source = Source::single(&folder.file_name().unwrap_or_default().to_string_lossy(), LIB)?;
    fs::create_dir_all(folder).at(folder)?;
    if fs::read_dir(folder).at(folder)?.next().is_some() {
        return Err(BuildError::Source(format!(
            "{} is not empty: name a new folder",
            folder.display()
        )));
    }
    write_file(&folder.join("lib.rs"), LIB.replace("NAME", source.name()).as_bytes())?;
    write_file(&folder.join("Cargo.toml"), MANIFEST.replace("NAME", source.name()).as_bytes())?;
    write_file(&folder.join(".gitignore"), b"/target\n")?;
    sdk::unpack(&folder.join(".skelf"))
}
