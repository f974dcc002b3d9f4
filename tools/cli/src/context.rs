//! The flags that every command takes: which server, which tenant, and how long to wait.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use skelf_client::Client;
use skelf_control::units::Unit;

use crate::home::Home;
use crate::remote::Remote;

/// The tenant that `run` and `serve` add, and that an operator's commands act on by default.
pub const DEFAULT_TENANT: &str = "default";

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Context {
    /// The tenant to act on [default: the credential's, or `default`]
    #[arg(long, global = true, env = "SKELF_TENANT", value_name = "NAME")]
    pub tenant: Option<String>,
    /// The server to use [default: the one that `skelf profile use` chose]
    #[arg(long, global = true, env = "SKELF_PROFILE", value_name = "NAME")]
    profile: Option<String>,
    /// A tenant's credential file, to use in place of a profile
    #[arg(long, global = true, env = "SKELF_CREDENTIAL", value_name = "FILE")]
    credential: Option<PathBuf>,
    /// How long to wait for each answer
    #[arg(long, global = true, env = "SKELF_TIMEOUT", value_name = "TIME")]
    #[arg(default_value = "15s", value_parser = duration)]
    pub timeout: Duration,
}

impl Context {
    pub fn home(&self) -> Result<Home> {
        Home::find()
    }

    /// The chosen server.
    pub fn remote(&self) -> Result<Remote> {
        let profile = match (&self.credential, &self.profile) {
            (Some(_), Some(_)) => anyhow::bail!(
                "both a credential and a profile are given (see also SKELF_CREDENTIAL and \
                 SKELF_PROFILE); choose one"
            ),
            (Some(path), None) => return Remote::of_credential_file(path, self.timeout),
            (None, Some(name)) => name.clone(),
            (None, None) => self.home()?.current_profile()?,
        };
        Remote::of_profile(&self.home()?, &profile, self.timeout)
    }

    /// The chosen server and the chosen tenant's name.
    pub fn target(&self) -> Result<(Remote, String)> {
        let remote = self.remote()?;
        let tenant =
            self.tenant.as_deref().or(remote.own_tenant()).unwrap_or(DEFAULT_TENANT).into();
        Ok((remote, tenant))
    }

    /// A connection to the chosen tenant's records.
    pub fn client(&self) -> Result<Client> {
        let (mut remote, tenant) = self.target()?;
        remote.client(&tenant)
    }
}

/// Reads a time such as `250ms` or `1s`.
pub fn duration(text: &str) -> Result<Duration, String> {
    const TEN_YEARS_MS: u64 = 3653 * 24 * 3_600_000;
    match Unit::Millis.parse(text)? {
        ms @ 1..=TEN_YEARS_MS => Ok(Duration::from_millis(ms)),
        _ => Err("the time must be from 1ms to ten years".into()),
    }
}

/// Reads a size such as `64M`.
pub fn bytes(text: &str) -> Result<u64, String> {
    Unit::Bytes.parse(text)
}
