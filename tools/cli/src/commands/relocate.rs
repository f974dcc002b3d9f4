//! `skelf tenant move`.
//!
//! ```text
//! copy, while the source serves -> freeze the source -> copy what changed -> save the target
//!     -> note `copied` in the journal -> open the target -> remove the source
//! ```
//!
//! Until the note, the source is the tenant and the target is a draft that only this command has a
//! key to. A rerun throws the draft away. After the note, a rerun only finishes.

use std::collections::{HashMap, HashSet};

use anyhow::{Context as _, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use skelf_client::{Client, Key};
use skelf_control::{ExtensionInfo, Fingerprint, Request, Setting, Settings};
use skelf_wire::{ErrorCode, Role, Scan};

use super::transfer::Loader;
use crate::context::Context;
use crate::home::Home;
use crate::pipeline;
use crate::records::Record;
use crate::remote::{self, Remote, ask, move_file};
use crate::signals::Stop;
use crate::terminal::{escape, print_line};

#[derive(clap::Args)]
pub struct Move {
    name: String,
    /// The profile of the server to move it to
    #[arg(long, value_name = "PROFILE")]
    to: String,
}

/// What a rerun needs to know. It is saved before each step that depends on it.
#[derive(Serialize, Deserialize)]
struct Journal {
    source: Fingerprint,
    source_id: u64,
    /// As they were before the move.
    settings: Settings,
    /// The tenant's id on the target, and the id of the key that fills it.
    draft: Option<(u64, u32)>,
    copied: bool,
}

struct Mover {
    name: String,
    source: Remote,
    target: Remote,
    home: Home,
    file: String,
    stop: Stop,
}

impl Move {
    pub fn run(self, context: &Context, source: Remote) -> Result<()> {
        let home = context.home()?;
        let target = Remote::of_profile(&home, &self.to, context.timeout)?;
        let (from, to) = (source.operated_server()?, target.operated_server()?);
        ensure!(from != to, "{} is the server that the tenant is already on", self.to);
        let _only_mover = home.try_lock("move")?.context("another move is running")?;
        let file = move_file(&to, &self.name);
        Mover { name: self.name.clone(), source, target, home, file, stop: Stop::install()? }
            .run()?;
        let (name, to) = (escape(&self.name), &self.to);
        print_line(format!("moved tenant {name} to {to}"))?;
        eprintln!(
            "its keys stayed behind: make new ones with `skelf --profile {to} tenant key add {name}`"
        );
        Ok(())
    }
}

impl Mover {
    fn run(&mut self) -> Result<()> {
        if let Some(journal) = self.home.load::<Journal>(&self.file)? {
            ensure!(
                journal.source == self.source.operated_server()?,
                "a move of this tenant from server {} is unfinished; if that server is gone, delete {}",
                journal.source,
                self.home.path(&self.file).display()
            );
            if journal.copied {
                return self.finish(&journal);
            }
            eprintln!("starting the interrupted move again");
            self.undo(&journal)?;
        }
        let mut journal = self.begin()?;
        if let Err(error) = self.copy(&mut journal) {
            return Err(match self.undo(&journal) {
                Ok(()) => error.context("the move was undone, and the tenant stays where it was"),
                Err(second) => {
                    error.context(format!("the move stopped ({second:#}); run it again"))
                }
            });
        }
        journal.copied = true;
        self.home.save(&self.file, &journal)?;
        self.finish(&journal).context("the records have moved; run the command again to finish")
    }

    fn begin(&mut self) -> Result<Journal> {
        let name = &self.name;
        let tenant =
            self.source.tenant(name)?.with_context(|| format!("no tenant {name:?} to move"))?;
        self.source.check_not_arriving(name)?;
        ensure!(self.target.tenant(name)?.is_none(), "the target already has a tenant {name:?}");
        ensure!(
            self.target.info()?.persistent || !self.source.info()?.persistent,
            "the target has no data disk, so its next restart would lose the tenant"
        );
        let source = self.source.operated_server()?;
        let journal = Journal {
            source,
            source_id: tenant.id,
            settings: tenant.settings,
            draft: None,
            copied: false,
        };
        self.home.save(&self.file, &journal)?;
        Ok(journal)
    }

    fn copy(&mut self, journal: &mut Journal) -> Result<()> {
        // A memcached listener would let others into the draft without a key.
        let closed = Settings { frozen: false, memcached_port: None, ..journal.settings };
        self.target.request(Request::AddTenant {
            name: self.name.clone(),
            settings: closed.as_changes().collect(),
        })?;
        let credential = self.target.add_key(&self.name, Role::Data)?;
        journal.draft = Some((credential.tenant_id, credential.key_id));
        self.home.save(&self.file, journal)?;

        self.copy_extensions()?;
        let (mut from, mut to) =
            (self.source.client(&self.name)?, self.target.connect(&credential)?);
        let copied = self.copy_records(&mut from, &mut to)?;
        eprintln!("pausing writes, to copy the last changes");
        self.source.set_tenant(&self.name, vec![Setting::Frozen(true)])?;
        let puts = copied.len() as u64 + self.copy_changes(&mut from, &mut to, copied)?;
        self.copy_extensions()?;
        if self.target.info()?.persistent {
            self.target.snapshot()?;
        }
        // Had the target restarted before it saved, it would have lost records, and this count too.
        let stats = ask!(self.target, Request::Stats { tenant: Some(self.name.clone()) } => Stats)?;
        let writes: u64 = stats.tenants.iter().map(|tenant| tenant.writes).sum();
        ensure!(writes >= puts, "the target restarted during the move");
        Ok(())
    }

    /// Copies every record, and returns the version that each had.
    fn copy_records(&self, from: &mut Client, to: &mut Client) -> Result<HashMap<Key, u64>> {
        let (mut loader, mut copied) = (Loader::new(to), HashMap::new());
        pipeline::scan(
            from,
            Scan { table: None, prefix: b"", cursor: 0, values: 1 },
            |key, record| {
                ensure!(!self.stop.requested(), "interrupted");
                copied.insert(key.clone(), record.version);
                loader.put(0, &Record::stored(key, record))
            },
        )?;
        loader.finish()?;
        eprintln!("copied {}", loader.progress.summary());
        Ok(copied)
    }

    /// Brings the copy up to date, and returns how many records it wrote.
    fn copy_changes(
        &self,
        from: &mut Client,
        to: &mut Client,
        mut stale: HashMap<Key, u64>,
    ) -> Result<u64> {
        let mut changed = HashSet::new();
        pipeline::scan(
            from,
            Scan { table: None, prefix: b"", cursor: 0, values: 0 },
            |key, record| {
                ensure!(!self.stop.requested(), "interrupted");
                if stale.get(&key) == Some(&record.version) {
                    stale.remove(&key);
                } else {
                    changed.insert(key);
                }
                Ok(())
            },
        )?;
        // Deleting first leaves room for the rest in a tenant that is nearly full.
        for key in stale.keys() {
            to.delete(key.table, &key.key)?;
        }
        let mut loader = Loader::new(to);
        for key in changed {
            ensure!(!self.stop.requested(), "interrupted");
            if let Some(record) = from.get(key.table, &key.key)? {
                loader.put(0, &Record::stored(key, record))?;
            }
        }
        loader.finish()?;
        Ok(loader.progress.done())
    }

    /// Makes the target's extensions, and what each would roll back to, the same as the source's.
    fn copy_extensions(&mut self) -> Result<()> {
        let tenant = || self.name.clone();
        let wanted = ask!(self.source, Request::ListExtensions { tenant: tenant() } => Extensions)?;
        let mut present =
            ask!(self.target, Request::ListExtensions { tenant: tenant() } => Extensions)?;
        let content = |e: &ExtensionInfo| {
            (e.name.clone(), e.current.digest, e.previous.as_ref().map(|p| p.digest))
        };
        let (wanted_content, present_content): (Vec<_>, Vec<_>) =
            (wanted.iter().map(content).collect(), present.iter().map(content).collect());
        present.retain(|extension| !wanted_content.contains(&content(extension)));
        for outdated in present {
            self.target
                .request(Request::RemoveExtension { tenant: tenant(), name: outdated.name })?;
        }
        for extension in
            wanted.iter().filter(|extension| !present_content.contains(&content(extension)))
        {
            let name = || extension.name.clone();
            for previous in
                [true, false].into_iter().skip(usize::from(extension.previous.is_none()))
            {
                let artifact = ask!(self.source, Request::Fetch { tenant: tenant(), name: name(), previous } => Artifact)?;
                let pushed =
                    self.target.request(Request::Push { tenant: tenant(), name: name(), artifact });
                pushed.with_context(|| format!("the target refused the extension {}", name()))?;
            }
        }
        Ok(())
    }

    /// Gives the source its writes back and throws the draft away.
    fn undo(&mut self, journal: &Journal) -> Result<()> {
        if self.source.tenant(&self.name)?.is_some_and(|tenant| tenant.id == journal.source_id) {
            self.source.set_tenant(&self.name, vec![Setting::Frozen(journal.settings.frozen)])?;
        } else if self.target.tenant(&self.name)?.is_some() {
            self.home.remove(&self.file)?;
            bail!(
                "the source no longer has the tenant, so the partial copy on the target was kept"
            );
        }
        if let Some(draft) = self.target.tenant(&self.name)? {
            let keys = ask!(self.target, Request::ListKeys { tenant: self.name.clone() } => Keys)?;
            let ours = journal.draft.map_or(draft.records == 0, |(id, _)| id == draft.id);
            ensure!(
                ours && keys.len() <= 1 && draft.settings.memcached_port.is_none(),
                "someone else may have written to the tenant on the target; remove it there first"
            );
            self.target.remove_tenant(&self.name)?;
        }
        self.home.remove(&self.file)
    }

    /// Every step here may be done twice.
    fn finish(&mut self, journal: &Journal) -> Result<()> {
        let (id, key) = journal.draft.context("the move's journal is damaged")?;
        if self.target.tenant(&self.name)?.is_none_or(|tenant| tenant.id != id) {
            self.undo(journal)?;
            bail!("the target no longer has the copy; run the command again");
        }
        match self.target.request(Request::RevokeKey { tenant: self.name.clone(), key }) {
            Err(error) if remote::code(&error) != Some(ErrorCode::NotFound) => return Err(error),
            _ => {}
        }
        if let Some(old) = self.source.tenant(&self.name)?.filter(|old| old.id == journal.source_id)
        {
            ensure!(
                old.settings.frozen,
                "the source was thawed after the copy, and may hold newer writes; remove the tenant \
                 from the server whose copy you do not want, and run the command again"
            );
            self.source.remove_tenant(&self.name)?;
        }
        let Settings { frozen, memcached_port, .. } = journal.settings;
        self.target.set_tenant(&self.name, vec![Setting::Frozen(frozen)])?;
        if let Err(error) =
            self.target.set_tenant(&self.name, vec![Setting::MemcachedPort(memcached_port)])
        {
            eprintln!("its memcached port did not carry over: {}", escape(format!("{error:#}")));
        }
        self.home.remove(&self.file)
    }
}
