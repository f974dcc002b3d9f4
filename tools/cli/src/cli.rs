//! The list of commands.

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::commands::*;
use crate::context::Context;
use crate::terminal;

/// A bootable, multi-tenant key-value store that tenants extend with native Rust functions.
///
/// Keys, addresses and local data live in $SKELF_HOME, by default ~/.local/share/skelf.
#[derive(Parser)]
#[command(name = "skelf", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    context: Context,
}

#[derive(Subcommand)]
enum Command {
    /// Boot the appliance in QEMU
    Run(run::Run),
    /// Run the Linux server
    Serve(serve::Serve),
    /// Store a record
    Put(data::Put),
    /// Print a record's value
    Get(data::Key),
    /// Remove a record
    Delete(data::Key),
    /// List a table's keys, in no particular order
    Scan(data::Scan),
    /// Start an extension in a new folder
    New(extension::New),
    /// Compile and sign an extension
    Build(extension::Build),
    /// Install an extension, from source or from a built artifact
    Push(extension::Push),
    /// List extensions, with their versions and functions
    List,
    /// Remove an extension
    Remove(extension::Name),
    /// Return an extension to the version before
    Rollback(extension::Name),
    /// Call an extension's function
    Call(call::Call),
    /// Manage tenants, their limits and their keys
    #[command(subcommand)]
    Tenant(tenant::Command),
    /// Print the counters
    Stats(stats::Stats),
    /// Watch the counters' rates
    Top(top::Top),
    /// Print a tenant's log
    Logs(logs::Logs),
    /// Write a tenant's records as JSON Lines
    Export(transfer::Export),
    /// Store records from JSON Lines or CSV
    Import(transfer::Import),
    /// Save the records to disk now
    Snapshot,
    /// Save the records and stop the server
    Shutdown,
    /// Name the servers that you use
    #[command(subcommand)]
    Profile(profile::Command),
    /// Print your public keys, as lines for skelf.toml
    Keys,
    /// Write a configured copy of the appliance's image
    Image(image::Image),
    /// Build and sign the source that tenants push
    Builder(builder::Builder),
    /// Check that everything needed is installed
    Doctor,
    /// Print a shell's completion script
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

impl Cli {
    pub fn run(self) -> Result<()> {
        let context = &self.context;
        match self.command {
            Command::Run(command) => command.run(context),
            Command::Serve(command) => command.run(context),
            Command::Put(command) => command.run(context),
            Command::Get(key) => key.get(context),
            Command::Delete(key) => key.delete(context),
            Command::Scan(command) => command.run(context),
            Command::New(command) => command.run(),
            Command::Build(command) => command.run(context),
            Command::Push(command) => command.run(context),
            Command::List => extension::list(context),
            Command::Remove(name) => name.remove(context),
            Command::Rollback(name) => name.rollback(context),
            Command::Call(command) => command.run(context),
            Command::Tenant(command) => command.run(context),
            Command::Stats(command) => command.run(context),
            Command::Top(command) => command.run(context),
            Command::Logs(command) => command.run(context),
            Command::Export(command) => command.run(context),
            Command::Import(command) => command.run(context),
            Command::Snapshot => context.remote()?.snapshot(),
            Command::Shutdown => launch::shutdown(context),
            Command::Profile(command) => command.run(context),
            Command::Keys => profile::keys(context),
            Command::Image(command) => command.run(context),
            Command::Builder(command) => command.run(context),
            Command::Doctor => doctor::run(context),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "skelf", &mut script);
                Ok(terminal::print(String::from_utf8(script)?)?)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_definitions_agree_with_each_other() {
        Cli::command().debug_assert();
    }

    #[test]
    fn the_manual_names_every_command_and_flag() {
        fn check(command: &clap::Command, manual: &str) {
            for flag in command.get_arguments().filter_map(|argument| argument.get_long()) {
                assert!(manual.contains(&format!("--{flag}")), "docs/cli.md lacks --{flag}");
            }
            for sub in command.get_subcommands() {
                let words = format!("{} {}", command.get_name(), sub.get_name());
                assert!(manual.contains(&words), "docs/cli.md lacks `{words}`");
                check(sub, manual);
            }
        }
        check(&Cli::command(), include_str!("../../../docs/cli.md"));
    }
}
