//! An extension's source, held in memory, so that what is judged is what gets compiled.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::path::Path;

use crate::error::{At, BuildError};
use crate::{Place, Refusal, Rule};

/// The most source that one extension may have.
pub const MAX_SOURCE_BYTES: usize = 512 << 10;
const MAX_FILES: usize = 256;
const MAX_PATH_BYTES: usize = 200;
const MAX_NAME_BYTES: usize = 64;
const MANIFEST: &str = "Cargo.toml";

/// The name and the files of one extension.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    name: String,
    root: String,
    files: BTreeMap<String, String>,
}

impl Source {
    /// Reads one `.rs` file, or a folder of modules. The extension is named after it.
    pub fn read(path: impl AsRef<Path>) -> Result<Source, BuildError> {
        let path = path.as_ref();
        let mut files = BTreeMap::new();
        if fs::metadata(path).at(path)?.is_dir() {
            read_folder(path, "", &mut files)?;
            let named = if path.file_name().is_some() {
                path.to_owned()
            } else {
                path.canonicalize().at(path)?
            };
            return Source::from_files(
                &named.file_name().unwrap_or_default().to_string_lossy(),
                files,
            );
        }
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        let Some(name) = file.strip_suffix(".rs") else {
            return Err(BuildError::Source(format!(
                "{} is neither a .rs file nor a folder",
                path.display()
            )));
        };
        Source::single(name, read_file(path, &file)?)
    }

    /// An extension of one file, `NAME.rs`.
    pub fn single(name: &str, text: impl Into<String>) -> Result<Source, BuildError> {
        Source::from_files(name, [(format!("{name}.rs"), text.into())].into())
    }

    /// An extension from files by relative path. Its root is the first of `src/lib.rs`, `lib.rs`,
    /// `mod.rs` and `NAME.rs` that is there.
    pub fn from_files(name: &str, files: BTreeMap<String, String>) -> Result<Source, BuildError> {
        if !is_plain(name) || name.len() > MAX_NAME_BYTES {
            return Err(BuildError::Source(format!(
                "{name:?} cannot name an extension: use 1 to {MAX_NAME_BYTES} letters, digits, `_` or `-`"
            )));
        }
        check_size(&files)?;
        if let Some(path) = files.keys().find(|path| *path != MANIFEST && !is_module_path(path)) {
            return Err(BuildError::Source(format!("{path:?} cannot be the path of a module")));
        }
        let roots = ["src/lib.rs".into(), "lib.rs".into(), "mod.rs".into(), format!("{name}.rs")];
        let Some(root) = roots.iter().find(|root| files.contains_key(*root)).cloned() else {
            return Err(BuildError::Source(format!(
                "{name} has no root module: add one of {}",
                roots.join(", ")
            )));
        };
        if files.contains_key("build.rs") && root != "build.rs" {
            return Err(refused(Place::start_of("build.rs"), Rule::BuildScript, "a build script"));
        }
        files.get(MANIFEST).map_or(Ok(()), |text| check_manifest(text))?;
        Ok(Source { name: name.to_owned(), root, files })
    }

    /// The extension's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The files, by relative path.
    pub fn files(&self) -> &BTreeMap<String, String> {
        &self.files
    }

    pub(crate) fn root(&self) -> &str {
        &self.root
    }

    pub(crate) fn file(&self, path: &str) -> Option<&str> {
        self.files.get(path).map(String::as_str)
    }
}

fn refused(place: Place, rule: Rule, found: impl Into<String>) -> BuildError {
    BuildError::Refused(vec![Refusal { place, rule, found: found.into() }])
}

fn is_plain(name: &str) -> bool {
    !name.is_empty()
        && !name.starts_with('-')
        && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_' || b == b'-')
}

fn is_module_path(path: &str) -> bool {
    path.len() <= MAX_PATH_BYTES
        && path.strip_suffix(".rs").is_some_and(|stem| stem.split('/').all(is_plain))
}

fn check_size(files: &BTreeMap<String, String>) -> Result<(), BuildError> {
    if files.len() > MAX_FILES || files.values().map(String::len).sum::<usize>() > MAX_SOURCE_BYTES
    {
        let limit = format!("{MAX_FILES} files and {} KiB of source", MAX_SOURCE_BYTES >> 10);
        return Err(BuildError::Source(format!("an extension may have at most {limit}")));
    }
    Ok(())
}

/// Gathers whatever could be a module. Hidden entries and Cargo's `target` are passed over.
fn read_folder(
    folder: &Path,
    prefix: &str,
    files: &mut BTreeMap<String, String>,
) -> Result<(), BuildError> {
    for entry in fs::read_dir(folder).at(folder)? {
        let entry = entry.at(folder)?;
        let (path, name) = (entry.path(), entry.file_name());
        let relative = format!("{prefix}{}", name.to_string_lossy());
        if name.as_encoded_bytes().starts_with(b".") || relative == "target" {
            continue;
        }
        let kind = entry.file_type().at(&path)?;
        if kind.is_dir() && is_module_path(&format!("{relative}/mod.rs")) {
            read_folder(&path, &format!("{relative}/"), files)?;
        } else if kind.is_symlink() || relative == MANIFEST || is_module_path(&relative) {
            files.insert(relative.clone(), read_file(&path, &relative)?);
            check_size(files)?;
        }
    }
    Ok(())
}

fn read_file(path: &Path, relative: &str) -> Result<String, BuildError> {
    if !fs::symlink_metadata(path).at(path)?.is_file() {
        return Err(refused(
            Place::start_of(relative),
            Rule::BuildHost,
            "a symlink or special file",
        ));
    }
    let mut bytes = Vec::new();
    fs::File::open(path)
        .at(path)?
        .take(MAX_SOURCE_BYTES as u64 + 1)
        .read_to_end(&mut bytes)
        .at(path)?;
    if bytes.len() > MAX_SOURCE_BYTES {
        return Ok(String::from_utf8_lossy(&bytes).into_owned());
    }
    String::from_utf8(bytes)
        .map_err(|_| BuildError::Source(format!("{} is not UTF-8 text", path.display())))
}

/// The builder never runs Cargo, but a manifest that asks for more than the builder gives is refused
/// rather than ignored. `[dev-dependencies]` are the tenant's own business.
fn check_manifest(text: &str) -> Result<(), BuildError> {
    #[derive(Default, serde::Deserialize)]
    #[serde(default, rename_all = "kebab-case")]
    struct Manifest {
        package: Table,
        lib: Table,
        dependencies: Table,
        build_dependencies: Table,
    }
    type Table = BTreeMap<toml::Spanned<String>, toml::Value>;

    let place = |offset: usize| {
        let line = 1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
        Place { line, ..Place::start_of(MANIFEST) }
    };
    let manifest: Manifest =
        toml::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
            let line = place(error.span().map_or(0, |span| span.start)).line;
            BuildError::Source(format!("{MANIFEST}:{line}: {}", error.message()))
        })?;
    let check = |table: &Table, rule, breaks: &dyn Fn(&str) -> bool| {
        let found = table
            .iter()
            .find(|(key, value)| breaks(key.get_ref()) && value.as_bool() != Some(false));
        found.map_or(Ok(()), |(key, _)| {
            Err(refused(place(key.span().start), rule, format!("`{}`", key.get_ref())))
        })
    };
    check(&manifest.package, Rule::BuildScript, &|key| key == "build")?;
    check(&manifest.build_dependencies, Rule::BuildScript, &|_| true)?;
    check(&manifest.lib, Rule::Macro, &|key| key == "proc-macro")?;
    check(&manifest.dependencies, Rule::Crate, &|key| {
        !matches!(key, "skelf-sdk" | "skelf_sdk" | "zerocopy")
    })
}
