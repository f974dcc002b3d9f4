//! The tenants by name, and the one path by which they change.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;

use skelf_control::Settings;
use skelf_engine::{AccessKey, Error, Policy, Store, Tenant};
use skelf_wire::ErrorCode;

use crate::code::CodeSet;
use crate::{KeyRecord, Listeners, Storage, TenantRecord};

pub struct Entry {
    pub tenant: Arc<Tenant>,
    pub record: TenantRecord,
    /// The code that `record` names.
    pub code: CodeSet,
}

pub struct Catalog {
    pub store: Arc<Store>,
    pub storage: Option<Box<dyn Storage>>,
    pub listeners: Option<Box<dyn Listeners>>,
    pub tenants: BTreeMap<String, Entry>,
    /// The highest tenant id ever used.
    pub last_id: u64,
}

fn policy(settings: &Settings) -> Policy {
    let Settings { limits, evict, durable, frozen, .. } = *settings;
    Policy { limits, evict, durable, frozen }
}

impl Catalog {
    pub fn get(&self, name: &str) -> Result<&Entry, Error> {
        let missing =
            || Error::new(ErrorCode::NotFound, format!("there is no tenant named {name:?}"));
        self.tenants.get(name).ok_or_else(missing)
    }

    /// Makes `record` the truth about its tenant, new or old, or else changes nothing. `code` holds
    /// at least what it names. It is saved first unless it has just been `restored`.
    pub fn commit(
        &mut self,
        record: TenantRecord,
        mut code: CodeSet,
        restored: bool,
    ) -> Result<&Entry, Error> {
        code.retain(|id, _| record.code().any(|named| named == *id));
        let old = self.tenants.get(&record.name);
        let (is_new, old_port) =
            (old.is_none(), old.and_then(|old| old.record.settings.memcached_port));
        let tenant = match old {
            Some(old) => old.tenant.clone(),
            None => {
                let region =
                    record.settings.local.then(|| self.store.platform().local_region(record.id));
                // A disk may come from another host, and its tenants must still start.
                if matches!(region, Some(None)) && !restored {
                    let why = "this server has no memory that local clients can map; they need `skelf serve`";
                    return Err(Error::new(ErrorCode::Invalid, why));
                }
                self.store.add_tenant(
                    record.id,
                    &record.name,
                    Policy::default(),
                    region.flatten(),
                )?
            }
        };
        self.last_id = self.last_id.max(record.id);
        let port = record.settings.memcached_port;
        let opened = port.filter(|_| port != old_port);
        let prepared = self.open(opened, &tenant).and_then(|()| match &mut self.storage {
            Some(storage) if !restored => {
                let saved =
                    storage.save_tenant(&tenant, &record, &|id| Some(&code.get(id)?.artifact));
                saved.inspect_err(|_| self.close(opened))
            }
            _ => Ok(()),
        });
        if prepared.is_err() && is_new {
            self.store.remove_tenant(record.id);
        }
        prepared?;
        self.close(old_port.filter(|_| port != old_port));
        self.apply(&tenant, &record, &code);
        let name = record.name.clone();
        self.tenants.insert(name.clone(), Entry { tenant, record, code });
        self.get(&name)
    }

    /// Brings the engine into line with `record`.
    fn apply(&self, tenant: &Tenant, record: &TenantRecord, code: &CodeSet) {
        for key in
            tenant.keys().iter().filter(|key| record.keys.iter().all(|kept| kept.id != key.id))
        {
            self.store.revoke_key(tenant, key.id);
        }
        for &KeyRecord { id, role, secret } in
            record.keys.iter().filter(|key| tenant.key(key.id).is_none())
        {
            tenant.add_key(AccessKey { id, role, secret });
        }
        for old in
            tenant.extensions().iter().filter(|old| !record.extensions.contains_key(&old.name))
        {
            self.store.uninstall(tenant, &old.name);
        }
        // A limit lowered below what is installed stops further pushes, and removes nothing.
        let mut policy = policy(&record.settings);
        policy.limits.extensions = policy.limits.extensions.max(record.extensions.len() as u32);
        // Setting a policy lifts throttling, which a tenant's own push must not do.
        if tenant.policy() != policy
            || self.tenants.get(&record.name).is_none_or(|old| old.record == *record)
        {
            self.store.set_policy(tenant, policy);
        }
        for (name, extension) in &record.extensions {
            let current = extension.current;
            if tenant.extension(name).is_none_or(|installed| installed.version != current.version) {
                let installed =
                    self.store.install(tenant, name, current.version, code[&current.code].clone());
                installed.expect("the policy has room for every extension");
            }
        }
    }

    pub fn remove(&mut self, name: &str) -> Result<(), Error> {
        let record = &self.get(name)?.record;
        let (id, port) = (record.id, record.settings.memcached_port);
        self.storage.as_mut().map_or(Ok(()), |storage| storage.remove_tenant(id))?;
        self.close(port);
        self.tenants.remove(name);
        self.store.remove_tenant(id);
        Ok(())
    }

    fn open(&mut self, port: Option<u16>, tenant: &Arc<Tenant>) -> Result<(), Error> {
        let Some(port) = port else { return Ok(()) };
        let opened = match &mut self.listeners {
            Some(listeners) => listeners.open(port, tenant),
            None => Err("this server has no TCP".into()),
        };
        opened.map_err(|why| {
            Error::new(ErrorCode::Invalid, format!("cannot listen on port {port}: {why}"))
        })
    }

    fn close(&mut self, port: Option<u16>) {
        if let (Some(port), Some(listeners)) = (port, &mut self.listeners) {
            listeners.close(port);
        }
    }
}
