use std::time::Duration;

use skelf_builder::{BuildError, Builder, Limits, Source};

use crate::compile;
use crate::refused::extension;

/// Calls a macro in a way that no rule about words can see.
fn smuggled(name: &str, argument: &str) -> String {
    let case = format!(
        "macro_rules! m {{ ($n:tt $b:tt) => {{ $n $b ({argument:?}) }} }}\nconst S: &str = m!({name} !);"
    );
    compile(&extension(&case).0).unwrap_err().to_string()
}

#[test]
fn the_compiler_sees_no_other_file() {
    let folder = tempfile::tempdir().unwrap();
    let secret = folder.path().join("secret.rs");
    std::fs::write(&secret, "\"a signing key\"").unwrap();
    let report = smuggled("include", secret.to_str().unwrap());
    assert!(report.contains("No such file"), "{report}");
}

#[test]
fn the_compiler_sees_no_environment() {
    assert!(std::env::var_os("PATH").is_some());
    let report = smuggled("env", "PATH");
    assert!(report.contains("`PATH` not defined"), "{report}");
}

fn stopped_by(limits: Limits, case: &str) -> String {
    let builder = Builder::new().unwrap().with_limits(limits);
    match builder.compile(&Source::single("greedy", extension(case).0).unwrap()) {
        Err(BuildError::Limit(why)) => why,
        other => panic!("{:?}", other.map(|built| built.functions)),
    }
}

/// A macro that calls itself twice at each of 40 levels.
fn doubling_macro() -> String {
    format!(
        "macro_rules! m {{ () => {{}}; (x $($r:tt)*) => {{ m!($($r)*); m!($($r)*); }} }} m!({});",
        "x ".repeat(40)
    )
}

#[test]
fn a_compiler_that_spins_is_stopped() {
    let why =
        stopped_by(Limits { cpu: Duration::from_secs(1), ..Limits::default() }, &doubling_macro());
    assert!(why.contains("processor time"), "{why}");
    let why = stopped_by(
        Limits { elapsed: Duration::from_millis(200), ..Limits::default() },
        &doubling_macro(),
    );
    assert!(why.contains("ran for more than"), "{why}");
}

#[test]
fn a_compiler_that_hoards_memory_is_stopped() {
    let case = "macro_rules! m { ($($r:tt)*) => { m!($($r)* $($r)* $($r)* $($r)*); } } m!(x);";
    let why = stopped_by(Limits { memory_bytes: 1 << 30, ..Limits::default() }, case);
    assert!(why.contains("memory"), "{why}");
}
