//! `skelf tenant`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use clap::{Subcommand, ValueEnum};
use skelf_control::Request;
use skelf_wire::Role;

use super::relocate::Move;
use super::settings::{self, Changes};
use crate::context::Context;
use crate::home::replace_file;
use crate::remote::ask;
use crate::terminal::{self, escape, print, print_line, size};

#[derive(Subcommand)]
pub enum Command {
    /// Add a tenant
    Add {
        /// 1 to 128 bytes of text
        name: String,
        #[command(flatten)]
        changes: Changes,
    },
    /// List tenants
    List,
    /// Print a tenant's limits and settings
    Show { name: Option<String> },
    /// Change a tenant's limits and settings; --SWITCH=false turns a switch off
    Set {
        /// The tenant
        name: Option<String>,
        #[command(flatten)]
        changes: Changes,
    },
    /// Manage a tenant's keys
    #[command(subcommand)]
    Key(KeyCommand),
    /// Move a tenant, with its records and extensions, to another server
    Move(Move),
    /// Remove a tenant and everything that it holds
    Remove { name: String },
}

#[derive(Subcommand)]
pub enum KeyCommand {
    /// Make a key, and print its credential file
    Add {
        /// The tenant
        name: Option<String>,
        /// What the key may do
        #[arg(long, default_value = "data")]
        role: RoleName,
        /// Write the credential to a new file that only you can read
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        /// The server's address as the tenant reaches it, if not as you do
        #[arg(long, value_name = "HOST:PORT")]
        address: Option<String>,
    },
    /// List a tenant's keys
    List {
        /// The tenant
        name: Option<String>,
    },
    /// Revoke a key, and end its connections
    #[command(allow_missing_positional = true)]
    Revoke {
        /// The tenant
        name: Option<String>,
        /// The key's number
        key: u32,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum RoleName {
    /// Read, write and call
    Data,
    /// That, and push extensions and read logs
    Deploy,
}

impl Command {
    pub fn run(self, context: &Context) -> Result<()> {
        let (mut remote, chosen) = context.target()?;
        match self {
            Self::Add { name, changes } => {
                let request = Request::AddTenant { name, settings: changes.0 };
                let tenant = ask!(remote, request => Tenant)?;
                print_line(format!("added tenant {}", escape(tenant.name)))?;
            }
            Self::List => {
                let rows = remote.tenants()?.into_iter().map(|tenant| {
                    let (id, records) = (tenant.id.to_string(), tenant.records.to_string());
                    let (used, limit) = (tenant.memory_bytes, tenant.settings.limits.memory_bytes);
                    [
                        tenant.name,
                        id,
                        records,
                        size(used),
                        size(limit),
                        settings::options(&tenant.settings),
                    ]
                });
                print(terminal::table(
                    ["TENANT", "ID", "RECORDS", "MEMORY", "LIMIT", "OPTIONS"],
                    rows,
                ))?;
            }
            Self::Show { name } => {
                let name = name.unwrap_or(chosen);
                let tenant =
                    remote.tenant(&name)?.with_context(|| format!("no tenant {name:?}"))?;
                print(terminal::table(["SETTING", "VALUE"], settings::rows(&tenant.settings)))?;
            }
            Self::Set { name, changes } => {
                ensure!(!changes.0.is_empty(), "nothing to change: see `skelf tenant set --help`");
                remote.set_tenant(&name.unwrap_or(chosen), changes.0)?;
            }
            Self::Key(command) => command.run(context)?,
            Self::Move(command) => command.run(context, remote)?,
            Self::Remove { name } => {
                remote.remove_tenant(&name)?;
                print_line(format!("removed tenant {}", escape(name)))?;
            }
        }
        Ok(())
    }
}

impl KeyCommand {
    fn run(self, context: &Context) -> Result<()> {
        let (mut remote, chosen) = context.target()?;
        match self {
            Self::Add { name, role, output, address } => {
                if let Some(path) = output.as_ref().filter(|path| path.is_file()) {
                    anyhow::bail!("{} exists, and may be the only copy of a key", path.display());
                }
                let role = match role {
                    RoleName::Data => Role::Data,
                    RoleName::Deploy => Role::Deploy,
                };
                let tenant = name.unwrap_or(chosen);
                remote.check_not_arriving(&tenant)?;
                let mut text = || -> Result<String> {
                    let mut credential = remote.add_key(&tenant, role)?;
                    credential.address = address.clone().unwrap_or(credential.address);
                    eprintln!("added key {} to tenant {}", credential.key_id, escape(&tenant));
                    Ok(credential.to_text())
                };
                match output {
                    Some(path) => {
                        replace_file(&path, |file| Ok(file.write_all(text()?.as_bytes())?))?
                    }
                    None => print(text()?)?,
                }
            }
            Self::List { name } => {
                let keys =
                    ask!(remote, Request::ListKeys { tenant: name.unwrap_or(chosen) } => Keys)?;
                let rows =
                    keys.iter().map(|k| [k.id.to_string(), format!("{:?}", k.role).to_lowercase()]);
                print(terminal::table(["KEY", "ROLE"], rows))?;
            }
            Self::Revoke { name, key } => {
                remote.request(Request::RevokeKey { tenant: name.unwrap_or(chosen), key })?;
                print_line(format!("revoked key {key}"))?;
            }
        }
        Ok(())
    }
}
