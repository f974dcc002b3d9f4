//! `skelf new`, `build`, `push`, `list`, `remove` and `rollback`.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use skelf_builder::{Builder, Source};
use skelf_control::{ExtensionInfo, Request};
use skelf_loader::Artifact;

use super::builder::build_for_tenant;
use crate::context::Context;
use crate::home::replace_file;
use crate::remote::{Remote, ask};
use crate::terminal::{self, escape, print, print_line, readable, size};

const WATCH_POLL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct New {
    /// A new or empty folder; the extension takes its name
    dir: PathBuf,
}

impl New {
    pub fn run(self) -> Result<()> {
        skelf_builder::scaffold(&self.dir)?;
        Ok(print_line(format!("created {0}; `skelf push {0}` installs it", self.dir.display()))?)
    }
}

#[derive(clap::Args)]
pub struct Build {
    /// A .rs file, or a folder of modules
    path: PathBuf,
    /// The artifact to write [default: NAME.skelf]
    #[arg(short, long, value_name = "F")]
    output: Option<PathBuf>,
}

impl Build {
    pub fn run(self, context: &Context) -> Result<()> {
        let source = Source::read(&self.path)?;
        let output = self.output.unwrap_or_else(|| format!("{}.skelf", source.name()).into());
        ensure!(
            output.extension().is_none_or(|end| end != "rs"),
            "{} would be read as source",
            output.display()
        );
        let artifact = build(context, &source)?;
        replace_file(&output, |file| Ok(file.write_all(&artifact)?))?;
        eprintln!("wrote {} ({})", output.display(), size(artifact.len() as u64));
        Ok(())
    }
}

/// The builder, reporting its slow steps.
pub fn builder() -> Result<Builder> {
    Ok(Builder::new()?.with_progress(|step| eprintln!("{step}")))
}

fn build(context: &Context, source: &Source) -> Result<Vec<u8>> {
    Ok(builder()?.build(source, &context.home()?.builder_secret()?)?)
}

#[derive(clap::Args)]
pub struct Push {
    /// A .rs file, a folder of modules, or an artifact from `skelf build`
    path: PathBuf,
    /// Install it under this name [default: the file's or the folder's]
    #[arg(long)]
    name: Option<String>,
    /// Keep running, and push again on every save
    #[arg(long)]
    watch: bool,
    /// The operator's `skelf builder`, for a tenant [default: the port below the server's]
    #[arg(long, env = "SKELF_BUILDER", value_name = "HOST:PORT")]
    builder: Option<String>,
}

/// What a path held when it was read.
#[derive(PartialEq)]
enum Input {
    Source(Source),
    Artifact(Vec<u8>),
}

impl Input {
    fn read(path: &Path) -> Result<Self> {
        let found =
            fs::metadata(path).with_context(|| format!("cannot read {}", path.display()))?;
        if found.is_dir() || path.extension().is_some_and(|end| end == "rs") {
            return Ok(Self::Source(Source::read(path)?));
        }
        let mut bytes = Vec::new();
        File::open(path)?.take(Artifact::MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        Artifact::label(&bytes)
            .with_context(|| format!("{} is no .rs file, folder or artifact", path.display()))?;
        Ok(Self::Artifact(bytes))
    }
}

impl Push {
    pub fn run(self, context: &Context) -> Result<()> {
        let (mut remote, tenant) = context.target()?;
        let input = Input::read(&self.path)?;
        // A build can take a while; a silent server or a key that may not deploy should show at once.
        remote.request(Request::ListKeys { tenant: tenant.clone() })?;
        if !self.watch {
            return self.push(context, &mut remote, &tenant, &input);
        }
        let read = || Input::read(&self.path).map_err(|error| format!("{error:#}"));
        let mut seen: Result<Input, String> = Ok(input);
        loop {
            let pushed = match &seen {
                Ok(input) => {
                    self.push(context, &mut remote, &tenant, input).map_err(|e| format!("{e:#}"))
                }
                Err(error) => Err(error.clone()),
            };
            if let Err(error) = pushed {
                eprintln!("error: {}", readable(error));
            }
            eprintln!("watching {}", self.path.display());
            seen = next_save(&seen, read);
        }
    }

    fn push(
        &self,
        context: &Context,
        remote: &mut Remote,
        tenant: &str,
        input: &Input,
    ) -> Result<()> {
        let artifact = match input {
            Input::Artifact(bytes) => bytes.clone(),
            Input::Source(source) => {
                build_for_tenant(context, remote, self.builder.as_deref(), source)?
                    .map_or_else(|| build(context, source), Ok)?
            }
        };
        let name = self.name.clone().unwrap_or(Artifact::label(&artifact)?.name);
        let pushed =
            ask!(remote, Request::Push { tenant: tenant.into(), name, artifact } => Extension)?;
        Ok(print_line(format!("pushed {}", describe(&pushed)))?)
    }
}

/// Waits for content that differs from `seen` and has stopped changing, since editors save in steps.
fn next_save<T: PartialEq>(seen: &T, read: impl Fn() -> T) -> T {
    let mut before = read();
    loop {
        std::thread::sleep(WATCH_POLL);
        let now = read();
        if now == before && now != *seen {
            return now;
        }
        before = now;
    }
}

fn describe(extension: &ExtensionInfo) -> String {
    let ExtensionInfo { name, current, .. } = extension;
    escape(format!("{name} version {}: {}", current.version, current.functions.join(", ")))
}

pub fn list(context: &Context) -> Result<()> {
    let (mut remote, tenant) = context.target()?;
    let rows = ask!(remote, Request::ListExtensions { tenant } => Extensions)?.into_iter().map(
        |extension| {
            let ExtensionInfo { name, current, previous } = extension;
            let previous = previous.map_or("-".into(), |previous| previous.version.to_string());
            let digest = hex::encode(&current.digest.0[..6]);
            [
                name,
                current.version.to_string(),
                previous,
                digest,
                size(current.bytes),
                current.functions.join(" "),
            ]
        },
    );
    Ok(print(terminal::table(
        ["EXTENSION", "VERSION", "PREVIOUS", "DIGEST", "SIZE", "FUNCTIONS"],
        rows,
    ))?)
}

#[derive(clap::Args)]
pub struct Name {
    /// The extension
    name: String,
}

impl Name {
    pub fn remove(self, context: &Context) -> Result<()> {
        let (mut remote, tenant) = context.target()?;
        remote.request(Request::RemoveExtension { tenant, name: self.name.clone() })?;
        Ok(print_line(format!("removed {}", escape(self.name)))?)
    }

    pub fn rollback(self, context: &Context) -> Result<()> {
        let (mut remote, tenant) = context.target()?;
        let extension = ask!(remote, Request::Rollback { tenant, name: self.name } => Extension)?;
        Ok(print_line(format!("rolled back; now {}", describe(&extension)))?)
    }
}
