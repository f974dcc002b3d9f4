//! What each authorised request does.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use skelf_control::channel::MAX_MESSAGE;
use skelf_control::{
    ExtensionInfo, KeyInfo, Request, Response, ServerInfo, Setting, Settings, Stats, TenantInfo,
    VersionInfo,
};
use skelf_engine::Error;
use skelf_loader::Artifact;
use skelf_wire::{ErrorCode, Role, Secret};

use crate::access::{Caller, authenticate};
use crate::catalog::Entry;
use crate::code::{self, CodeSet, MAX_TENANT_CODE_BYTES};
use crate::{ExtensionRecord, KeyRecord, Manager, TenantRecord, VersionRecord};

const MAX_TENANTS: usize = 16_384;
/// About what a tenant with a full log takes from the global allocator.
const TENANT_BYTES: usize = 64 << 10;
const MAX_KEYS: usize = 256;
/// No function's counters encode to more than this.
const FUNCTION_STATS_BYTES: usize = 400;

fn invalid(why: String) -> Error {
    Error::new(ErrorCode::Invalid, why)
}

impl Manager {
    /// `Snapshot` and `Shutdown` are answered later, and do not come here.
    pub(crate) fn execute(&mut self, caller: &Caller, request: Request) -> Result<Response, Error> {
        Ok(match request {
            Request::Info => Response::Info(self.info()),
            Request::AddTenant { name, settings } => {
                Response::Tenant(self.add_tenant(name, &settings)?.info())
            }
            Request::ListTenants => {
                Response::Tenants(self.visible(caller.only())?.map(Entry::info).collect())
            }
            Request::SetTenant { tenant, settings } => {
                Response::Tenant(self.set_tenant(&tenant, &settings)?.info())
            }
            Request::RemoveTenant { tenant } => {
                self.catalog.remove(&tenant).map(|()| Response::Done)?
            }
            Request::AddKey { tenant, role } => self.add_key(&tenant, role)?,
            Request::ListKeys { tenant } => {
                let keys = self.catalog.get(&tenant)?.record.keys.iter();
                Response::Keys(keys.map(|key| KeyInfo { id: key.id, role: key.role }).collect())
            }
            Request::RevokeKey { tenant, key } => {
                let missing = || {
                    Error::new(
                        ErrorCode::NotFound,
                        format!("the tenant {tenant:?} has no key {key}"),
                    )
                };
                self.change(&tenant, |record, _| {
                    record.keys.remove(
                        record.keys.iter().position(|known| known.id == key).ok_or_else(missing)?,
                    );
                    Ok(())
                })?;
                Response::Done
            }
            Request::Push { tenant, name, artifact } => {
                Response::Extension(self.push(&tenant, &name, artifact)?)
            }
            Request::ListExtensions { tenant } => {
                let entry = self.catalog.get(&tenant)?;
                Response::Extensions(
                    entry.record.extensions.keys().map(|name| entry.extension(name)).collect(),
                )
            }
            Request::RemoveExtension { tenant, name } => {
                self.change(&tenant, |record, _| {
                    record.last_removed_version =
                        record.last_removed_version.max(extension(record, &name)?.current.version);
                    record.extensions.remove(&name);
                    Ok(())
                })?;
                Response::Done
            }
            Request::Rollback { tenant, name } => {
                let entry = self.change(&tenant, |record, _| {
                    let code = previous(record, &name)?.code;
                    advance(record, &name, code);
                    Ok(())
                })?;
                Response::Extension(entry.extension(&name))
            }
            Request::Fetch { tenant, name, previous: earlier } => {
                let Entry { record, code, .. } = self.catalog.get(&tenant)?;
                let version = if earlier {
                    previous(record, &name)?
                } else {
                    extension(record, &name)?.current
                };
                Response::Artifact(code[&version.code].artifact.clone())
            }
            Request::Stats { tenant } => Response::Stats(self.stats(caller, tenant.as_deref())?),
            Request::Logs { tenant, after } => {
                Response::Logs(self.catalog.get(&tenant)?.tenant.log_after(after))
            }
            Request::Vouch { claim, public } => {
                let known =
                    authenticate(&self.catalog.store, &self.config.operators, &claim, &public);
                known.ok_or(Error::new(ErrorCode::Denied, "the server does not know that key"))?;
                Response::Caller(match Caller::find(&self.catalog.store, &claim)? {
                    Caller::Operator => None,
                    Caller::Tenant(tenant, role) => Some((tenant.name().into(), role)),
                })
            }
            Request::Snapshot | Request::Shutdown => {
                return Err(invalid("that request needs a session".into()));
            }
        })
    }

    fn info(&self) -> ServerInfo {
        ServerInfo {
            version: env!("CARGO_PKG_VERSION").into(),
            workers: self.catalog.store.config().workers as u16,
            port: self.config.port,
            memcached_port: self.config.memcached_port,
            metrics_port: self.config.metrics_port,
            builders: self.config.builders.clone(),
            persistent: self.catalog.storage.is_some(),
        }
    }

    /// One tenant, or all.
    fn visible(&self, only: Option<&str>) -> Result<impl Iterator<Item = &Entry>, Error> {
        let one = only.map(|name| self.catalog.get(name)).transpose()?;
        Ok(one.into_iter().chain(self.catalog.tenants.values().take_while(move |_| one.is_none())))
    }

    /// Tenants whose functions would not fit in the reply are listed without them.
    fn stats(&self, caller: &Caller, tenant: Option<&str>) -> Result<Stats, Error> {
        let mut room = MAX_MESSAGE / 2 / FUNCTION_STATS_BYTES;
        let tenants = self.visible(tenant.or(caller.only()))?.map(|entry| {
            let mut stats = entry.tenant.stats();
            match room.checked_sub(stats.functions.len()) {
                Some(left) => room = left,
                None if tenant.or(caller.only()).is_none() => stats.functions = Vec::new(),
                None => {}
            }
            stats
        });
        Ok(Stats {
            tenants: tenants.collect(),
            store: caller.only().is_none().then(|| self.catalog.store.stats()),
        })
    }

    /// Commits an edited copy of a tenant's record.
    fn change(
        &mut self,
        name: &str,
        edit: impl FnOnce(&mut TenantRecord, &mut CodeSet) -> Result<(), Error>,
    ) -> Result<&Entry, Error> {
        let entry = self.catalog.get(name)?;
        let (mut record, mut code) = (entry.record.clone(), entry.code.clone());
        edit(&mut record, &mut code)?;
        self.catalog.commit(record, code, false)
    }

    fn add_tenant(&mut self, name: String, changes: &[Setting]) -> Result<&Entry, Error> {
        skelf_control::check_name(&name).map_err(invalid)?;
        if self.catalog.tenants.contains_key(&name) {
            return Err(Error::new(
                ErrorCode::Exists,
                format!("a tenant named {name:?} exists already"),
            ));
        } else if self.catalog.tenants.len() >= MAX_TENANTS {
            return Err(Error::new(
                ErrorCode::Quota,
                format!("the server has its limit of {MAX_TENANTS} tenants"),
            ));
        } else if !self.library.platform.can_spare(TENANT_BYTES) {
            return Err(Error::new(
                ErrorCode::Quota,
                "the server has no memory for another tenant",
            ));
        }
        let settings = self.settle(
            &name,
            Settings { limits: self.config.limits, ..Settings::default() },
            changes,
        )?;
        let record = TenantRecord {
            id: self.catalog.last_id + 1,
            name,
            settings,
            ..TenantRecord::default()
        };
        self.catalog.commit(record, CodeSet::new(), false)
    }

    fn set_tenant(&mut self, name: &str, changes: &[Setting]) -> Result<&Entry, Error> {
        let old = self.catalog.get(name)?.record.settings;
        let settings = self.settle(name, old, changes)?;
        if settings.local != old.local {
            return Err(invalid(
                "whether a tenant allows local clients is fixed when it is added".into(),
            ));
        }
        self.change(name, |record, _| {
            record.settings = settings;
            Ok(())
        })
    }

    /// Applies `changes`, and checks that this server can honour the result.
    fn settle(&self, name: &str, old: Settings, changes: &[Setting]) -> Result<Settings, Error> {
        let settings = old.with(changes).map_err(invalid)?;
        if settings.durable && self.catalog.storage.is_none() {
            return Err(Error::new(
                ErrorCode::Storage,
                "a durable tenant needs a disk, and this server has none",
            ));
        }
        let Some(port) = settings.memcached_port else { return Ok(settings) };
        let mut others = self
            .catalog
            .tenants
            .values()
            .map(|entry| &entry.record)
            .filter(|other| other.name != name);
        let user = match others.find(|other| other.settings.memcached_port == Some(port)) {
            Some(other) => format!("the tenant {:?}", other.name),
            None if self.config.memcached_port == Some(port) => {
                "the memcached listener that asks for a login".into()
            }
            None if self.config.metrics_port == Some(port) => "the metrics listener".into(),
            None => return Ok(settings),
        };
        Err(Error::new(ErrorCode::Exists, format!("port {port} belongs to {user}")))
    }

    fn add_key(&mut self, tenant: &str, role: Role) -> Result<Response, Error> {
        let secret = Secret(self.entropy.bytes());
        let entry = self.change(tenant, |record, _| {
            let id = record.last_key.checked_add(1).filter(|_| record.keys.len() < MAX_KEYS);
            let full = || {
                Error::new(
                    ErrorCode::Quota,
                    format!("the tenant has its limit of {MAX_KEYS} keys; revoke one"),
                )
            };
            record.last_key = id.ok_or_else(full)?;
            record.keys.push(KeyRecord { id: record.last_key, role, secret });
            Ok(())
        })?;
        Ok(Response::Key {
            tenant_id: entry.record.id,
            key: KeyInfo { id: entry.record.last_key, role },
            secret,
        })
    }

    /// Pushing what is running changes nothing, so that it cannot displace the version before.
    fn push(
        &mut self,
        tenant: &str,
        name: &str,
        artifact: Vec<u8>,
    ) -> Result<ExtensionInfo, Error> {
        Artifact::check_name(name.as_bytes()).map_err(|why| invalid(format!("{why}")))?;
        let record = &self.catalog.get(tenant)?.record;
        let (limit, old) = (record.settings.limits.extensions, record.extensions.get(name));
        if old.is_none() && record.extensions.len() >= limit as usize {
            return Err(Error::new(
                ErrorCode::Quota,
                format!("the tenant has its limit of {limit} extensions"),
            ));
        }
        let (id, loaded) = self.library.load(artifact)?;
        if old.is_some_and(|old| old.current.code == id) {
            return Ok(self.catalog.get(tenant)?.extension(name));
        }
        let entry = self.change(tenant, |record, code| {
            advance(record, name, id);
            code.insert(id, loaded);
            let bytes: usize = record.code().map(|id| code::size_of(&code[&id])).sum();
            let detail = format!(
                "the tenant's code would pass its limit of {} MiB",
                MAX_TENANT_CODE_BYTES >> 20
            );
            if bytes > MAX_TENANT_CODE_BYTES {
                Err(Error::new(ErrorCode::Quota, detail))
            } else {
                Ok(())
            }
        })?;
        Ok(entry.extension(name))
    }
}

fn extension(record: &TenantRecord, name: &str) -> Result<ExtensionRecord, Error> {
    let missing =
        || Error::new(ErrorCode::NotFound, format!("there is no extension named {name:?}"));
    record.extensions.get(name).copied().ok_or_else(missing)
}

fn previous(record: &TenantRecord, name: &str) -> Result<VersionRecord, Error> {
    let missing = || {
        Error::new(ErrorCode::NotFound, format!("the extension {name:?} has no earlier version"))
    };
    extension(record, name)?.previous.ok_or_else(missing)
}

/// Makes `code` the next version of `name`.
fn advance(record: &mut TenantRecord, name: &str, code: crate::CodeId) {
    let previous = record.extensions.get(name).map(|old| old.current);
    let version = previous.map_or(record.last_removed_version, |old| old.version) + 1;
    record.extensions.insert(
        name.into(),
        ExtensionRecord { current: VersionRecord { version, code }, previous },
    );
}

impl Entry {
    fn info(&self) -> TenantInfo {
        let (TenantRecord { id, name, settings, .. }, heap) =
            (&self.record, self.tenant.heap().stats());
        TenantInfo {
            id: *id,
            name: name.clone(),
            settings: *settings,
            records: heap.records,
            memory_bytes: heap.used_bytes,
        }
    }

    /// `name` is one of its extensions.
    fn extension(&self, name: &str) -> ExtensionInfo {
        let describe = |VersionRecord { version, code: id }| {
            let code = &self.code[&id];
            VersionInfo {
                version,
                digest: id.digest,
                bytes: code.artifact.len() as u64,
                functions: code.program.functions().into(),
            }
        };
        let ExtensionRecord { current, previous } = self.record.extensions[name];
        ExtensionInfo {
            name: name.into(),
            current: describe(current),
            previous: previous.map(describe),
        }
    }
}
