//! The data disk as the manager's [`Storage`], and the start of a server from it.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::task::Poll;

use skelf_config::Config;
use skelf_control::{Entropy, SecretKey, Setting, Settings};
use skelf_disk::{Device, Disk, Keeping, Opened, TenantUpdate};
use skelf_engine::{Error, Store, Tenant};
use skelf_wire::ErrorCode;

use crate::{CodeId, Host, Manager, Storage, TenantRecord};

/// The first byte of a tenant's description.
const DESCRIPTION_FORMAT: u8 = 1;
/// On a core that it shares with a worker, a snapshot rests this many times as long as each step took.
const REST_PER_STEP: u64 = 5;
const MAX_REST_NS: u64 = 20_000_000;

/// Settings are saved as a list of changes, so that a release can add one and still read old disks.
fn describe(record: &TenantRecord) -> Vec<u8> {
    let TenantRecord { id: _, name, settings, keys, last_key, extensions, last_removed_version } =
        record;
    let settings: Vec<_> = settings.as_changes().collect();
    let fields =
        (DESCRIPTION_FORMAT, name, settings, keys, last_key, extensions, last_removed_version);
    postcard::to_allocvec(&fields).expect("plain data encodes")
}

fn parse(id: u64, description: &[u8]) -> Result<TenantRecord, String> {
    let unknown = || String::from("its description is in a newer format; use a newer release");
    let fields = description
        .strip_prefix(&[DESCRIPTION_FORMAT])
        .and_then(|rest| postcard::from_bytes(rest).ok());
    let (name, settings, keys, last_key, extensions, last_removed_version): (
        _,
        Vec<Setting>,
        _,
        _,
        _,
        _,
    ) = fields.ok_or_else(unknown)?;
    let settings = Settings::default().with(&settings)?;
    Ok(TenantRecord { id, name, settings, keys, last_key, extensions, last_removed_version })
}

fn file_name(code: &CodeId) -> Vec<u8> {
    [code.digest.0, code.signer.0].concat()
}

fn keeping(settings: &Settings) -> Keeping {
    match settings {
        Settings { durable: true, .. } => Keeping::Everything,
        Settings { evict: true, keep: false, .. } => Keeping::Nothing,
        _ => Keeping::Snapshots,
    }
}

/// Puts the tenant's name in place of its id.
fn explain(store: &Store, error: skelf_disk::Error) -> Error {
    let detail = match &error {
        skelf_disk::Error::Tenant(id, cause) if let Some(tenant) = store.tenant(*id) => {
            format!("tenant {:?}: {cause}", tenant.name())
        }
        _ => error.to_string(),
    };
    Error::new(ErrorCode::Storage, detail)
}

impl Manager {
    /// A manager that keeps its tenants on `device`, with all that it held restored. The disk's key
    /// replaces `host.key`, unless the disk is blank. Workers call `wake` when the manager should be
    /// polled. If anything cannot be restored, the disk is left as it was. If the manager
    /// `shares_core` with a worker, snapshots go slowly while any worker is awake.
    pub fn on_disk(
        store: Arc<Store>,
        config: &Config,
        mut host: Host,
        device: Box<dyn Device>,
        shares_core: bool,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let failed = |error| explain(&store, error);
        let mut entropy = Entropy::new(host.seed);
        let mut opened =
            Opened::open(device, u64::from_le_bytes(entropy.bytes())).map_err(failed)?;
        host.key = SecretKey::from_bytes(opened.server_key(*host.key.as_bytes()));
        host.seed = entropy.bytes();
        let mut manager = Self::new(store.clone(), config, host);
        manager.reserve_ids(opened.last_id());

        let records: Vec<_> =
            opened.tenants().map(|(id, description)| (id, parse(id, description))).collect();
        let mut heaps = alloc::collections::BTreeMap::new();
        for (id, record) in records {
            let record = record
                .map_err(|why| Error::new(ErrorCode::Storage, format!("tenant {id}: {why}")))?;
            let (name, keeping) = (record.name.clone(), keeping(&record.settings));
            let artifacts: Result<Vec<_>, _> =
                record.code().map(|code| opened.file(&file_name(&code))).collect();
            let tenant =
                artifacts.map_err(failed).and_then(|artifacts| manager.restore(record, artifacts));
            let tenant = tenant
                .map_err(|error| Error::new(error.code, format!("tenant {name:?}: {error}")))?;
            // Records come back whole even if the tenant is frozen, or its quota has been lowered.
            tenant.heap().set_quota(u64::MAX);
            tenant.heap().set_read_only(false);
            heaps.insert(id, (tenant.heap().clone(), keeping));
        }
        store.pool().open_reserve(true);
        let disk = opened
            .restore(|id| heaps[&id].clone(), store.platform().unix_ms(), wake)
            .map_err(failed)?;
        store.pool().open_reserve(false);
        store.tenants().iter().for_each(|tenant| store.set_policy(tenant, tenant.policy()));
        manager.catalog.storage = Some(Box::new(DiskStorage {
            disk,
            store,
            snapshot: None,
            shares_core,
            resting_until_ns: None,
        }));
        Ok(manager)
    }
}

struct DiskStorage {
    disk: Disk,
    store: Arc<Store>,
    /// How the snapshot ended, until it is asked for.
    snapshot: Option<Result<(), Error>>,
    shares_core: bool,
    resting_until_ns: Option<u64>,
}

impl Storage for DiskStorage {
    fn save_tenant<'a>(
        &mut self,
        tenant: &Arc<Tenant>,
        record: &TenantRecord,
        artifact: &dyn Fn(&CodeId) -> Option<&'a [u8]>,
    ) -> Result<(), Error> {
        let named: Vec<_> =
            record.code().filter_map(|code| Some((file_name(&code), artifact(&code)?))).collect();
        let files: Vec<_> = named.iter().map(|(name, bytes)| (&name[..], *bytes)).collect();
        let (description, keeping) = (&describe(record), keeping(&record.settings));
        let update = TenantUpdate {
            id: record.id,
            description,
            files: &files,
            heap: tenant.heap(),
            keeping,
        };
        self.disk
            .save_tenant(&update, self.store.platform().unix_ms())
            .map_err(|error| explain(&self.store, error))
    }

    fn remove_tenant(&mut self, id: u64) -> Result<(), Error> {
        self.disk.remove_tenant(id).map_err(|error| explain(&self.store, error))
    }

    fn start_snapshot(&mut self) {
        self.disk.start_snapshot();
    }

    fn poll_snapshot(&mut self) -> Poll<Result<(), Error>> {
        self.snapshot.take().map_or(Poll::Pending, Poll::Ready)
    }

    fn resting_until_ns(&self) -> Option<u64> {
        self.resting_until_ns
    }

    fn poll(&mut self) -> Result<bool, Error> {
        let clock = self.store.platform();
        let began_ns = clock.now_ns();
        self.resting_until_ns.take_if(|until_ns| *until_ns <= began_ns || self.store.is_idle());
        let mut polled = match self.resting_until_ns {
            Some(_) => self.disk.poll_commits(clock.unix_ms()),
            None => self.disk.poll(clock.unix_ms()),
        };
        if self.shares_core
            && self.resting_until_ns.is_none()
            && self.disk.is_saving()
            && !self.store.is_idle()
        {
            let now_ns = clock.now_ns();
            self.resting_until_ns =
                Some(now_ns + ((now_ns - began_ns) * REST_PER_STEP).min(MAX_REST_NS));
            // A commit that has arrived meanwhile has rung for another poll.
            polled.is_busy = false;
        }
        if polled.has_flushed {
            self.store.journal_flushed();
        }
        if let Some(result) = polled.snapshot {
            self.snapshot = Some(result.map_err(|error| explain(&self.store, error)));
        }
        polled.failure.map_or(Ok(polled.is_busy), |error| Err(explain(&self.store, error)))
    }
}
