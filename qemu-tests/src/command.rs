//! Running the `skelf` command.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Output, Stdio};
use std::sync::{Arc, LazyLock, Mutex};
use std::thread::JoinHandle;
use std::{env, fs};

use skelf_qemu::TiedChild;
use tempfile::TempDir;

use crate::{PATIENCE, image, wait_until};

/// The `skelf` command with its state in `home`, and nothing of the developer's own set-up.
pub fn command(home: &Path) -> Command {
    let built = || {
        let test = env::current_exe().unwrap();
        test.parent().unwrap().with_file_name("skelf-under-test")
    };
    let mut command = Command::new(env::var_os("SKELF_BIN").map_or_else(built, PathBuf::from));
    for name in ["SKELF_PROFILE", "SKELF_CREDENTIAL", "SKELF_TENANT", "SKELF_BUILDER"] {
        command.env_remove(name);
    }
    command.env("SKELF_HOME", home).env("SKELF_IMAGE", image());
    command.env("SKELF_TIMEOUT", format!("{}s", PATIENCE.as_secs() / 2));
    command.stdin(Stdio::null());
    command
}

/// An empty folder, removed when dropped, or else by the next run of the tests.
pub fn scratch() -> TempDir {
    static ROOT: LazyLock<PathBuf> = LazyLock::new(|| {
        let runs = env::temp_dir().join("skelf-tests");
        for run in fs::read_dir(&runs).into_iter().flatten().flatten() {
            if !Path::new("/proc").join(run.file_name()).exists() {
                let _ = fs::remove_dir_all(run.path());
            }
        }
        let root = runs.join(std::process::id().to_string());
        fs::create_dir_all(&root).unwrap();
        root
    });
    tempfile::tempdir_in(&*ROOT).unwrap()
}

/// A command that has ended.
#[must_use = "check it with ok() or fails()"]
pub struct Outcome {
    /// Its status and both streams.
    pub output: Output,
    line: String,
}

impl Outcome {
    /// Runs `command` to its end.
    pub fn of(command: &mut Command) -> Self {
        let line = format!("{:?}", command.get_args().collect::<Vec<_>>());
        let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        Self { output, line }
    }

    /// Asserts success, and returns standard output.
    #[track_caller]
    pub fn bytes(self) -> Vec<u8> {
        assert!(self.output.status.success(), "{:.300} failed: {}", self.line, self.stderr());
        self.output.stdout
    }

    /// Asserts success, and returns standard output as text.
    #[track_caller]
    pub fn ok(self) -> String {
        String::from_utf8(self.bytes()).expect("the output is text")
    }

    /// Asserts an orderly failure, and returns standard error.
    #[track_caller]
    pub fn fails(self) -> String {
        let (status, stderr) = (self.output.status, self.stderr());
        assert!(matches!(status.code(), Some(1 | 2)), "{:.300}: {status}: {stderr}", self.line);
        stderr
    }

    /// Asserts a failure whose message holds `cause`.
    #[track_caller]
    pub fn fails_with(self, cause: &str) {
        let message = self.fails();
        assert!(message.contains(cause), "{message:?} does not mention {cause:?}");
    }

    /// Standard error.
    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&self.output.stderr).into_owned()
    }
}

/// A command that keeps running, such as a server or `logs -f`. Dropping it kills it.
pub struct Background {
    child: TiedChild,
    output: Arc<Mutex<String>>,
    reader: JoinHandle<()>,
}

impl Background {
    /// Starts `command`, and collects both of its streams.
    pub fn start(mut command: Command) -> Self {
        let (pipe, writer) = std::io::pipe().unwrap();
        command.stdout(writer.try_clone().unwrap()).stderr(writer);
        let child = TiedChild::spawn(command).expect("the command starts");
        let output = Arc::new(Mutex::new(String::new()));
        let collected = Arc::clone(&output);
        let reader = std::thread::spawn(move || {
            for line in BufReader::new(pipe).split(b'\n').map_while(Result::ok) {
                *collected.lock().unwrap() += &format!("{}\n", String::from_utf8_lossy(&line));
            }
        });
        Self { child, output, reader }
    }

    /// Everything that it has printed.
    pub fn output(&self) -> String {
        self.output.lock().unwrap().clone()
    }

    /// Waits for a line that `wanted` accepts. If the command ends first, returns all its output.
    pub fn line(&self, wanted: impl Fn(&str) -> bool) -> Result<String, String> {
        let deadline = std::time::Instant::now() + PATIENCE;
        loop {
            let over = self.reader.is_finished() || std::time::Instant::now() > deadline;
            let output = self.output();
            match output.lines().find(|line| wanted(line)) {
                Some(line) => return Ok(line.into()),
                None if over => return Err(output),
                None => std::thread::sleep(std::time::Duration::from_millis(20)),
            }
        }
    }

    /// Waits for a line that holds `text`.
    #[track_caller]
    pub fn expect(&self, text: &str) -> String {
        let line = self.line(|line| line.contains(text));
        line.unwrap_or_else(|output| panic!("{text:?} never came:\n{output}"))
    }

    /// Sends a signal, such as `libc::SIGTERM`.
    pub fn signal(&mut self, signal: i32) {
        self.child.signal(signal).unwrap();
    }

    /// Waits until it has ended, with every process that shares its output.
    pub fn wait(&mut self) -> ExitStatus {
        wait_until("the command ends", || self.reader.is_finished());
        self.child.wait().unwrap()
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- output of process {} ---\n{}", self.id(), self.output());
        }
    }
}
