//! Embeds the SDK's source, so that an installed `skelf` builds extensions with no checkout.

use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn files_under(path: PathBuf, found: &mut Vec<PathBuf>) -> io::Result<()> {
    if !path.is_dir() {
        found.push(path);
        return Ok(());
    }
    fs::read_dir(path)?.try_for_each(|entry| files_under(entry?.path(), found))
}

fn watched(paths: &[&str]) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for path in paths {
        println!("cargo::rerun-if-changed={path}");
        files_under(path.into(), &mut found)?;
    }
    found.sort();
    Ok(found)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut code = String::from("const SDK_FILES: &[(&str, &str)] = &[\n");
    for path in watched(&[
        "../../extensions/abi/Cargo.toml",
        "../../extensions/abi/src",
        "../../extensions/sdk/Cargo.toml",
        "../../extensions/sdk/src",
    ])? {
        writeln!(
            code,
            "({:?}, {:?}),",
            path.strip_prefix("../../extensions")?,
            fs::read_to_string(&path)?
        )?;
    }
    code.push_str("];\n");
    fs::write(Path::new(&env::var("OUT_DIR")?).join("sdk_files.rs"), code)?;

    // Part of every cached build's name, so that a change to the rules judges each source afresh.
    let mut rules = DefaultHasher::new();
    for path in watched(&["src/subset", "src/compile.rs", "src/sandbox.rs"])? {
        fs::read(path)?.hash(&mut rules);
    }
    println!("cargo::rustc-env=SKELF_RULES_HASH={:016x}", rules.finish());
    Ok(())
}
