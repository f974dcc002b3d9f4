//! Runs rustc under bubblewrap. It has no network and no environment, and sees only this:
//!
//! ```text
//! /rust    the toolchain's bin and lib, and a few system libraries in their places   read-only
//! /sdk     the compiled SDK                                                          read-only
//! /src     the files that passed the subset check                                    read-only
//! /out     its own output                                                            writable
//! ```

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use crate::error::{At, BuildError};
use crate::toolchain::{self, Toolchain};

const MAX_FILE_BYTES: u64 = 128 << 20;
const MAX_REPORT_BYTES: u64 = 32 << 10;
const POLL_INTERVAL: Duration = Duration::from_millis(4);
/// bubblewrap reports death by a signal as a shell does.
const SIGNAL_BASE: i32 = 128;
const SIGXCPU: i32 = 24;
const SIGXFSZ: i32 = 25;

/// What each run of rustc may use. A build takes three runs.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Processor time.
    pub cpu: Duration,
    /// Elapsed time, which is generous so that a busy machine does not fail a build.
    pub elapsed: Duration,
    /// Address space.
    pub memory_bytes: u64,
}

impl Default for Limits {
    fn default() -> Limits {
        Limits {
            cpu: Duration::from_secs(60),
            elapsed: Duration::from_secs(600),
            memory_bytes: 3 << 30,
        }
    }
}

/// One build's private folder, and the view of the machine that goes with it.
pub(crate) struct Sandbox {
    folder: tempfile::TempDir,
    read_only: Vec<(PathBuf, PathBuf)>,
    limits: Limits,
}

impl Sandbox {
    pub fn new(toolchain: &Toolchain, sdk: &Path, limits: Limits) -> Result<Sandbox, BuildError> {
        let folder =
            tempfile::Builder::new().prefix("skelf-build-").tempdir().at(&std::env::temp_dir())?;
        for name in ["src", "out"] {
            fs::create_dir(folder.path().join(name)).at(folder.path())?;
        }
        let mut read_only = vec![
            (toolchain.rustc(), "/rust/bin/rustc".into()),
            (toolchain.sysroot.join("lib"), "/rust/lib".into()),
            (sdk.to_owned(), "/sdk".into()),
            (folder.path().join("src"), "/src".into()),
        ];
        let libraries = toolchain.system_libraries().map_err(BuildError::Missing)?;
        read_only.extend(libraries.into_iter().map(|path| (path.clone(), path)));
        Ok(Sandbox { folder, read_only, limits })
    }

    /// Writes a file, by its path inside the sandbox without the leading slash.
    pub fn write(&self, path: &str, text: &str) -> Result<(), BuildError> {
        crate::cache::write_file(&self.folder.path().join(path), text.as_bytes())
    }

    pub fn read(&self, path: &str) -> Result<Vec<u8>, BuildError> {
        let path = self.folder.path().join(path);
        // rustc could have left a link here, which would resolve outside the sandbox.
        if !fs::symlink_metadata(&path).at(&path)?.is_file() {
            return Err(std::io::Error::other("not a plain file")).at(&path);
        }
        fs::read(&path).at(&path)
    }

    pub fn read_text(&self, path: &str) -> Result<String, BuildError> {
        Ok(String::from_utf8_lossy(&self.read(path)?).into_owned())
    }

    /// Runs rustc in `/src`.
    pub fn rustc<'a>(
        &self,
        arguments: impl IntoIterator<Item = &'a str>,
    ) -> Result<(), BuildError> {
        let report = self.folder.path().join("report");
        let mut command = self.command();
        command.args(arguments).stderr(File::create(&report).at(&report)?);
        let status = self.wait(&mut command)?;
        if status.success() {
            return Ok(());
        }
        let mut text = Vec::new();
        File::open(&report)
            .at(&report)?
            .take(MAX_REPORT_BYTES)
            .read_to_end(&mut text)
            .at(&report)?;
        Err(self.explain(status, String::from_utf8_lossy(&text).into_owned()))
    }

    fn command(&self) -> Command {
        let cpu_seconds = self.limits.cpu.as_secs().max(1);
        let mut command = Command::new("prlimit");
        command.arg(format!("--cpu={cpu_seconds}:{}", cpu_seconds + 5));
        command.arg(format!("--as={}", self.limits.memory_bytes));
        command.arg(format!("--fsize={MAX_FILE_BYTES}"));
        command.args(["--core=0", "bwrap", "--unshare-all", "--die-with-parent", "--new-session"]);
        command.args(["--cap-drop", "ALL", "--clearenv"]);
        let mut library_path = std::ffi::OsString::from("/rust/lib");
        for (outside, inside) in &self.read_only {
            command.arg("--ro-bind").args([outside, inside]);
            if let Some(folder) = inside.parent().filter(|_| inside == outside) {
                library_path.extend([":".as_ref(), folder.as_os_str()]);
            }
        }
        command.arg("--bind").arg(self.folder.path().join("out")).arg("/out");
        command.args([
            "--dev-bind",
            "/dev/null",
            "/dev/null",
            "--remount-ro",
            "/",
            "--chdir",
            "/src",
        ]);
        command.args(["--setenv", "LD_LIBRARY_PATH"]).arg(library_path);
        // glibc would reserve 64 MiB of the address space for each thread's heap.
        command.args(["--setenv", "MALLOC_ARENA_MAX", "1", "--setenv", "TMPDIR", "/out"]);
        // The builder reads rustc's expansion and MIR through `-Z` flags. The tenant gets no features.
        command.args(["--setenv", "RUSTC_BOOTSTRAP", "1", "--setenv", "RUSTC_ICE", "0"]);
        command.args(["/rust/bin/rustc", "--sysroot=/rust", "-Zallow-features="]);
        command.stdin(Stdio::null()).stdout(Stdio::null());
        command
    }

    fn wait(&self, command: &mut Command) -> Result<ExitStatus, BuildError> {
        let program = Path::new("prlimit");
        let mut child = command.spawn().at(program)?;
        let deadline = Instant::now() + self.limits.elapsed;
        while Instant::now() < deadline {
            if let Some(status) = child.try_wait().at(program)? {
                return Ok(status);
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        child.kill().and_then(|()| child.wait()).at(program)?;
        Err(BuildError::Limit(format!("it ran for more than {:?}", self.limits.elapsed)))
    }

    fn explain(&self, status: ExitStatus, report: String) -> BuildError {
        if report.starts_with("bwrap:") || report.starts_with("prlimit:") {
            return toolchain::check_sandbox()
                .map_or_else(BuildError::Missing, |()| BuildError::Compile(report));
        }
        let signal = status.code().map_or(0, |code| code - SIGNAL_BASE);
        let out_of_memory =
            report.contains("memory allocation of") || report.contains("out of memory");
        match signal {
            SIGXCPU => BuildError::Limit(format!(
                "it used more than {:?} of processor time",
                self.limits.cpu
            )),
            SIGXFSZ => {
                BuildError::Limit(format!("it wrote a file over {} MiB", MAX_FILE_BYTES >> 20))
            }
            1.. if out_of_memory => BuildError::Limit(format!(
                "it needed more than {} MiB of memory",
                self.limits.memory_bytes >> 20
            )),
            0.. => BuildError::Compile(format!("the compiler crashed ({status})\n{report}")),
            _ => BuildError::Compile(report),
        }
    }
}
