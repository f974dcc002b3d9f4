//! Finds what macros read from the build host, in rustc's list of its inputs.
//!
//! A tenant's macro can assemble `include!` or `env!` from pieces, and neither leaves a mark in the
//! expansion. Even the sandbox's few files would bring in words that were never judged.

use super::rule::{Place, Refusal, Rule};
use super::{Judged, expansion};

/// `listing` has a line `FILE:` for each file, and `# env-dep:NAME=VALUE` for each variable.
pub fn judge(judged: &Judged, listing: &str) -> Result<(), Vec<Refusal>> {
    let read = |line: &str| match line.strip_suffix(':') {
        _ if line.starts_with("# env-dep:") => Some("env"),
        Some(file) if !judged.files.contains_key(file) => Some("include"),
        _ => None,
    };
    let Some(name) = listing.lines().find_map(read) else { return Ok(()) };
    let place = judged.files.iter().find_map(|(file, text)| {
        let (start, _) = expansion::leaves(text).into_iter().find(|(_, leaf)| leaf == name)?;
        Some(Place { file: file.clone(), line: start.line, column: start.column + 1 })
    });
    Err(vec![Refusal {
        place: place.unwrap_or_else(|| Place::start_of(&judged.root)),
        rule: Rule::BuildHost,
        found: format!("`{name}!`, once macros are expanded"),
    }])
}
