//! Why a build failed.

use std::path::{Path, PathBuf};

use crate::{Missing, Refusal};

/// Why a build failed. Its `Display` is ready for a terminal: the tenant's text is escaped.
#[derive(Debug, thiserror::Error)]
pub enum BuildError {
    /// The path or the files are not an extension.
    #[error("{}", printable(.0))]
    Source(String),
    /// The source is outside the subset.
    #[error("{}", printable(&.0.iter().map(Refusal::to_string).collect::<Vec<_>>().join("\n")))]
    Refused(Vec<Refusal>),
    /// rustc's own report, pointing at the tenant's lines.
    #[error("{}", printable(.0))]
    Compile(String),
    /// rustc ran into one of its [`Limits`](crate::Limits).
    #[error("the compiler was stopped: {0}")]
    Limit(String),
    /// The compiled code did not pass the loader's checks.
    #[error("the compiled extension would not load: {}", printable(.0))]
    Unloadable(String),
    /// A program that the builder needs is absent or broken.
    #[error("{0}")]
    Missing(Missing),
    /// A file could not be read or written.
    #[error("{}: {cause}", printable(&path.to_string_lossy()))]
    Io {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: std::io::Error,
    },
}

impl From<Vec<Refusal>> for BuildError {
    fn from(refusals: Vec<Refusal>) -> BuildError {
        BuildError::Refused(refusals)
    }
}

/// Adds the path to an I/O error.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T, BuildError>;
}

impl<T> At<T> for std::io::Result<T> {
    fn at(self, path: &Path) -> Result<T, BuildError> {
        self.map_err(|cause| BuildError::Io { path: path.to_owned(), cause })
    }
}

/// Escapes whatever could drive a terminal, and keeps line breaks.
pub(crate) fn printable(text: &str) -> String {
    let is_direction_mark = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut safe = String::with_capacity(text.len());
    for c in text.trim_end().chars() {
        if (c.is_control() && c != '\n') || is_direction_mark(c) {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}
