//! `skelf profile` and `skelf keys`.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::Subcommand;
use skelf_control::Fingerprint;

use crate::context::Context;
use crate::home::{LOCAL, Profile, profile_file};
use crate::remote::{Remote, load_credential};
use crate::terminal::{self, print, print_line};

#[derive(Subcommand)]
pub enum Command {
    /// Name a server that you operate, or one where you hold a tenant's credential
    Add {
        name: String,
        /// The server's management address, such as 192.0.2.10:7400
        #[arg(requires = "server_key", required_unless_present = "from")]
        address: Option<String>,
        /// The fingerprint that the server printed as `server key`
        #[arg(long, value_name = "FINGERPRINT")]
        server_key: Option<Fingerprint>,
        /// A tenant's credential file to copy, in place of an address
        #[arg(long, value_name = "FILE", conflicts_with_all = ["address", "server_key"])]
        from: Option<PathBuf>,
        /// Replace a profile of the same name
        #[arg(long)]
        replace: bool,
    },
    /// List profiles; * marks the one in use
    List,
    /// Choose the profile that later commands use
    Use { name: String },
    /// Forget a profile
    Remove { name: String },
}

impl Command {
    pub fn run(self, context: &Context) -> Result<()> {
        let home = context.home()?;
        match self {
            Self::Add { name, address, server_key, from, replace } => {
                ensure!(name != LOCAL, "`run` and `serve` keep the name {LOCAL} for themselves");
                let file = profile_file(&name)?;
                ensure!(replace || !home.path(&file).exists(), "{name} exists; add --replace");
                let profile = match (from, address, server_key) {
                    (Some(path), ..) => {
                        Profile::Tenant { credential: load_credential(&path)?.to_text() }
                    }
                    (_, Some(mut address), Some(server_key)) => {
                        if !address.contains(':') {
                            address += &format!(":{}", skelf_config::DEFAULT_PORT);
                        }
                        Profile::Operator { address, server_key }
                    }
                    _ => bail!("give an address and --server-key, or --from"),
                };
                let first = home.profile_names()?.is_empty();
                home.save(&file, &profile)?;
                if first {
                    home.use_profile(&name)?;
                    print_line(format!("added profile {name}, which is now in use"))?;
                } else {
                    print_line(format!(
                        "added profile {name}; `skelf profile use {name}` chooses it"
                    ))?;
                }
            }
            Self::List => {
                let current = home.current_profile()?;
                let mut rows = Vec::new();
                for name in home.profile_names()? {
                    let remote = Remote::of_profile(&home, &name, context.timeout)?;
                    let mark = if name == current { "*" } else { "" };
                    let who =
                        remote.own_tenant().map_or("operator".into(), |t| format!("tenant {t}"));
                    rows.push([mark.into(), name, remote.address, who]);
                }
                print(terminal::table(["", "PROFILE", "ADDRESS", "AS"], rows))?;
            }
            Self::Use { name } => home.profile(&name).and_then(|_| home.use_profile(&name))?,
            Self::Remove { name } => {
                home.remove(&profile_file(&name)?)?;
                if home.current_profile()? == name {
                    home.use_profile(LOCAL)?;
                }
            }
        }
        Ok(())
    }
}

pub fn keys(context: &Context) -> Result<()> {
    let home = context.home()?;
    let (operator, builder) = (home.operator_key()?.public(), home.builder_key()?);
    Ok(print_line(format!("operators = [\"{operator}\"]\nbuilders = [\"{builder}\"]"))?)
}
