//! The `skelf` command. `docs/cli.md` is its manual.

mod cli;
mod commands;
mod context;
mod home;
mod lines;
mod pipeline;
mod records;
mod remote;
mod signals;
mod terminal;

use std::io;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;

#[doc(hidden)]
pub use records::fuzz;

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    let Err(error) = cli::Cli::parse().run() else { return ExitCode::SUCCESS };
    if error.downcast_ref().is_some_and(|e: &io::Error| e.kind() == io::ErrorKind::BrokenPipe) {
        // The reader has had enough, as in `skelf scan | head`. Shells know this status.
        return ExitCode::from(128 + libc::SIGPIPE as u8);
    }
    eprintln!("error: {}", terminal::readable(format!("{error:#}")));
    ExitCode::FAILURE
}

/// Connects, as its operator, to the server that `run` or `serve` started with `home`.
pub fn operator_admin(home: &Path, timeout: Duration) -> anyhow::Result<skelf_client::Admin> {
    remote::Remote::of_profile(&home::Home::at(home), home::LOCAL, timeout)?.connect_admin()
}
