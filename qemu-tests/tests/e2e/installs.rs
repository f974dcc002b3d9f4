//! Both installs do the main job from an empty folder.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use skelf_qemu_tests::{Background, Outcome, command, image, repository, scratch};

/// Starts a server with `start`, then makes, pushes and calls an extension.
fn main_job(installed: &Path, start: &str, cache: Option<&Path>) {
    let (folder, home) = (scratch(), scratch());
    let skelf = |words: &str| {
        let mut skelf = Command::new(installed);
        for (name, value) in command(home.path()).get_envs() {
            match value.filter(|_| name != "SKELF_IMAGE") {
                Some(value) => skelf.env(name, value),
                None => skelf.env_remove(name),
            };
        }
        skelf.envs(cache.map(|cache| ("SKELF_CACHE", cache)));
        skelf.current_dir(folder.path()).args(words.split(' '));
        skelf
    };
    let run = |words: &str| Outcome::of(&mut skelf(words)).ok();
    let mut server = Background::start(skelf(start));
    server.line(|line| line.starts_with("ready")).unwrap();
    run("new fresh");
    run("push fresh");
    fs::write(folder.path().join("say.rs"), crate::extensions::saying("one")).unwrap();
    run("push say.rs");
    assert_eq!(run("call say.word"), "one");
    run("shutdown");
    assert!(server.wait().success());
}

fn run<S: AsRef<OsStr>>(program: &str, folder: &Path, args: impl IntoIterator<Item = S>) -> String {
    Outcome::of(Command::new(program).current_dir(folder).args(args)).ok()
}

/// Removes the folders in `parent` whose names start with `prefix`.
fn remove_entries(parent: &Path, prefix: &str) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(prefix) {
            fs::remove_dir_all(entry.path()).unwrap();
        }
    }
}

#[test]
#[ignore = "boots the appliance"]
fn the_unpacked_archive_boots_and_pushes() {
    let (out, elsewhere) = (scratch(), scratch());
    let built = PathBuf::from(command(out.path()).get_program());
    let archive = skelf_dist::pack(&built, &image(), out.path()).unwrap();
    run("sha256sum", out.path(), ["--check", &format!("{}.sha256", archive.display())]);
    run("tar", elsewhere.path(), [OsStr::new("-xf"), archive.as_os_str()]);
    let unpacked = elsewhere.path().join(skelf_dist::NAME);
    assert!(unpacked.join("extensions/friends/lib.rs").is_file());
    main_job(&unpacked.join("skelf"), "run --port 0 --memory 256M", None);
}

#[test]
#[ignore = "compiles the command again"]
fn cargo_install_from_git_serves_builds_and_pushes_with_no_checkout() {
    const NAME: &str = "skelf-install-test";
    // A repository of its own holds the working tree, so that uncommitted changes are tested too.
    let source = Path::new(env!("CARGO_TARGET_TMPDIR")).join(NAME);
    let _ = fs::remove_dir_all(&source);
    fs::create_dir_all(&source).unwrap();
    let files =
        run("git", &repository(""), ["ls-files", "--cached", "--others", "--exclude-standard"]);
    let files = files.lines().filter(|file| repository(file).exists());
    run(
        "cp",
        &repository(""),
        ["--parents", "-t", source.to_str().unwrap()].into_iter().chain(files),
    );
    for words in
        ["init -q", "add -A", "-c user.name=test -c user.email=test@localhost commit -qnm test"]
    {
        run("git", &source, words.split(' '));
    }

    // Cargo takes files in its git checkouts to be unchanging. So this build cannot share the tests'
    // target folder, and may keep only the third-party crates from its last run.
    let (root, target) = (scratch(), source.with_extension("target"));
    remove_entries(&target.join("debug/.fingerprint"), "skelf");
    let mut install = Command::new(env!("CARGO"));
    install.args([
        "install",
        "skelf",
        "--locked",
        "--debug",
        "--git",
        &format!("file://{}", source.display()),
    ]);
    Outcome::of(install.arg("--root").arg(root.path()).arg("--target-dir").arg(target)).ok();

    fs::remove_dir_all(&source).unwrap();
    let cargo_home = std::env::var_os("CARGO_HOME").map(PathBuf::from);
    let git =
        cargo_home.unwrap_or_else(|| std::env::home_dir().unwrap().join(".cargo")).join("git");
    remove_entries(&git.join("checkouts"), NAME);
    remove_entries(&git.join("db"), NAME);
    let start = "serve --port 0 --workers 1 --memory 64M";
    main_job(&root.path().join("bin/skelf"), start, Some(&root.path().join("cache")));
}
