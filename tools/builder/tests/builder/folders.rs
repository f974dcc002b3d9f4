use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};

use skelf_builder::{BuildError, Builder, Rule, Source, scaffold};
use skelf_loader::{Artifact, public_key};

use crate::refused::extension;
use crate::{BUILDER, compile};

fn read_folder(files: &[(&str, &str)], then: impl FnOnce(&Path)) -> Result<Source, BuildError> {
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("shop");
    for (path, text) in files {
        fs::create_dir_all(folder.join(path).parent().unwrap()).unwrap();
        fs::write(folder.join(path), text).unwrap();
    }
    then(&folder);
    Source::read(folder)
}

fn refusal<T: std::fmt::Debug>(result: Result<T, BuildError>) -> (String, usize, Rule) {
    let Err(BuildError::Refused(found)) = result else { panic!("{result:?}") };
    (found[0].place.file.clone(), found[0].place.line, found[0].rule)
}

#[test]
fn a_new_folder_passes_its_own_tests_and_builds_into_a_signed_artifact() {
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("my-greeter");
    scaffold(&folder).unwrap();
    let bytes = BUILDER.build(&Source::read(&folder).unwrap(), &[7; 32]).unwrap();
    let artifact = Artifact::verify(&bytes, &[public_key(&[7; 32])]).unwrap();
    assert_eq!((artifact.name(), artifact.functions()), ("my-greeter", &["hello".to_owned()][..]));
    assert!(scaffold(&folder).unwrap_err().to_string().contains("not empty"));

    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["test", "--offline", "--lib"]).current_dir(&folder);
    let output = cargo
        .env("CARGO_TARGET_DIR", concat!(env!("CARGO_TARGET_TMPDIR"), "/new"))
        .output()
        .unwrap();
    let (stdout, stderr) =
        (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(stdout.contains("1 passed"), "{stdout}{stderr}");
}

#[test]
fn errors_point_into_nested_modules() {
    let root = extension("mod cart;").0;
    let build = |item: &str| {
        let files = [
            ("src/lib.rs", &*root),
            ("src/cart/mod.rs", "mod a { mod b; }"),
            ("src/cart/a/b.rs", item),
        ];
        BUILDER.compile(&read_folder(&files, |_| ()).unwrap())
    };
    assert_eq!(
        refusal(build("\r\ntype F = fn();")),
        ("src/cart/a/b.rs".into(), 2, Rule::FunctionPointer)
    );
    let report = build("\n\nfn f() -> Vec<u8> { \"text\" }").unwrap_err().to_string();
    assert!(
        report.contains("mismatched types") && report.contains("--> src/cart/a/b.rs:3:21"),
        "{report}"
    );
}

#[test]
fn a_folder_may_not_ask_for_scripts_crates_or_links() {
    let with = |path, text| refusal(read_folder(&[("lib.rs", ""), (path, text)], |_| ()));
    assert_eq!(with("build.rs", ""), ("build.rs".into(), 1, Rule::BuildScript));
    assert_eq!(
        with("Cargo.toml", "[package]\nbuild = 'x.rs'"),
        ("Cargo.toml".into(), 2, Rule::BuildScript)
    );
    assert_eq!(
        with("Cargo.toml", "[lib]\nproc-macro = true"),
        ("Cargo.toml".into(), 2, Rule::Macro)
    );
    assert_eq!(
        with("Cargo.toml", "[dependencies]\n\nlibc = '0.2'"),
        ("Cargo.toml".into(), 3, Rule::Crate)
    );
    let link = |folder: &Path| std::os::unix::fs::symlink("lib.rs", folder.join("key.rs")).unwrap();
    assert_eq!(
        refusal(read_folder(&[("lib.rs", "")], link)),
        ("key.rs".into(), 1, Rule::BuildHost)
    );
}

#[test]
fn paths_cannot_leave_the_folder_and_sizes_are_bounded() {
    for path in ["../x.rs", "/x.rs", "a//x.rs", "-Zflag.rs", "@file.rs", "x.txt"] {
        let files = [("lib.rs".to_owned(), String::new()), (path.to_owned(), String::new())];
        assert!(
            matches!(Source::from_files("shop", files.into()), Err(BuildError::Source(_))),
            "{path}"
        );
    }
    assert!(Source::single("a.b", "").unwrap_err().to_string().contains("cannot name"));
    assert!(
        Source::single("big", " ".repeat(1 << 20)).unwrap_err().to_string().contains("at most")
    );
    assert!(compile("pub fn f() {}").unwrap_err().to_string().contains("nothing to call"));
}

#[test]
fn the_tenants_text_cannot_drive_the_terminal() {
    let report = compile("compile_error!(\"\\x1b[2J\");").unwrap_err().to_string();
    assert!(report.contains("[2J") && !report.contains('\x1b'), "{report:?}");
}

#[test]
fn builds_of_one_source_at_the_same_time_compile_it_once() {
    let unique = format!("// {:?}", std::time::SystemTime::now());
    let source = Source::single("racer", extension(&unique).0).unwrap();
    let steps = Arc::new(Mutex::new(Vec::new()));
    let seen = steps.clone();
    let builder = Builder::new()
        .unwrap()
        .with_progress(move |step| seen.lock().unwrap().push(step.to_owned()));
    let built = std::thread::scope(|scope| {
        [(); 3]
            .map(|()| scope.spawn(|| builder.compile(&source).unwrap()))
            .map(|thread| thread.join().unwrap())
    });
    assert!(built[0] == built[1] && built[1] == built[2]);
    assert_eq!(steps.lock().unwrap().iter().filter(|step| *step == "compiling racer").count(), 1);
}

#[test]
fn every_shipped_extension_builds() {
    let shipped = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../extensions");
    let folders = fs::read_dir(shipped).unwrap().map(|entry| entry.unwrap().path());
    let folders: Vec<_> = folders.filter(|folder| folder.join("lib.rs").exists()).collect();
    assert!(folders.iter().any(|folder| folder.ends_with("friends")));
    let failures = folders.iter().filter_map(|folder| {
        let error = Source::read(folder).and_then(|source| BUILDER.compile(&source)).err()?;
        Some(format!("{}: {error}\n", folder.display()))
    });
    let failures: String = failures.collect();
    assert!(failures.is_empty(), "{failures}");
}
