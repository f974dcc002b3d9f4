//! One seeded life of a server, cut short at every write and flush in turn.

use std::collections::BTreeMap;

use skelf_disk::Keeping;

use crate::sim::{Contents, Server, SimDisk};

/// What a restart may show of one tenant.
#[derive(Default)]
struct Allowed {
    /// Its last description that was reported saved, and any tried since. `None` is no tenant.
    descriptions: Vec<Option<Vec<u8>>>,
    /// Its contents after each commit since the last that was promised to last.
    states: Vec<(u64, Contents)>,
    /// It may have been a cache at some time since then.
    may_be_empty: bool,
    highest_version: u64,
}

struct Life {
    rng: fastrand::Rng,
    server: Server,
    allowed: BTreeMap<u64, Allowed>,
    /// Each tenant's version when the running snapshot was asked for.
    snapshot_of: Option<Vec<(u64, u64)>>,
    next_id: u64,
}

impl Life {
    fn new(server: Server, seed: u64) -> Self {
        let next_id = server.last_id + 1;
        let mut life = Self {
            rng: fastrand::Rng::with_seed(seed),
            server,
            allowed: BTreeMap::new(),
            snapshot_of: None,
            next_id,
        };
        for (id, description) in life.server.descriptions.clone() {
            life.allowed.entry(id).or_default().descriptions = vec![Some(description)];
            life.note_state(id);
        }
        life
    }

    fn keeps(&self, id: u64, keeping: Keeping) -> bool {
        self.server
            .descriptions
            .get(&id)
            .is_some_and(|known| known[0] == Server::describe(keeping, &[])[0])
    }

    fn note_state(&mut self, id: u64) {
        let (version, allowed) =
            (self.server.heaps[&id].version(), self.allowed.get_mut(&id).unwrap());
        allowed.states.push((version, self.server.contents(id)));
        allowed.highest_version = version;
    }

    fn promise(&mut self, id: u64, version: u64) {
        let allowed = self.allowed.get_mut(&id).unwrap();
        allowed.states.retain(|state| state.0 >= version);
        allowed.may_be_empty &= allowed.descriptions.len() > 1;
    }

    fn describe(&mut self, id: u64) {
        let keeping =
            [Keeping::Nothing, Keeping::Snapshots, Keeping::Everything, Keeping::Everything]
                [self.rng.usize(..4)];
        let files: Vec<_> = (0..self.rng.usize(..3)).map(|_| self.rng.u8(..4)).collect();
        let (description, was_durable) =
            (Some(Server::describe(keeping, &files)), self.keeps(id, Keeping::Everything));
        let allowed = self.allowed.entry(id).or_insert(Allowed {
            descriptions: vec![None],
            may_be_empty: true,
            ..Allowed::default()
        });
        allowed.descriptions.push(description.clone());
        allowed.may_be_empty |= keeping == Keeping::Nothing;
        // The running snapshot promises nothing of a tenant that changes under it.
        self.snapshot_of.iter_mut().for_each(|tenants| tenants.retain(|tenant| tenant.0 != id));
        if self.server.save(id, keeping, &files).is_ok() {
            allowed.descriptions = vec![description];
            self.note_state(id);
            if keeping == Keeping::Everything && !was_durable {
                self.promise(id, self.server.heaps[&id].version());
            }
        }
    }

    fn write(&mut self, id: u64) {
        let keys: Vec<_> = (0..self.rng.usize(1..4)).map(|_| [self.rng.u8(..6)]).collect();
        let value = vec![self.rng.u8(..); [0, 10, 10, 3000, 20_000][self.rng.usize(..5)]];
        let writes: Vec<_> = keys.iter().map(|key| (&key[..], &value[..])).collect();
        if if self.rng.u8(..20) == 0 {
            self.server.heaps[&id].clear().is_ok()
        } else {
            self.server.write(id, &writes).is_ok()
        } {
            self.note_state(id);
        }
    }

    fn poll(&mut self) {
        self.server.now_ms += 600;
        if let Some(result) = self.server.disk.poll(self.server.now_ms).snapshot {
            let tenants = self.snapshot_of.take().unwrap();
            tenants
                .into_iter()
                .filter(|_| result.is_ok())
                .for_each(|(id, version)| self.promise(id, version));
        }
        for (id, heap) in self.server.heaps.clone() {
            // A change that was reported failed may yet be found, and end the promise.
            if self.keeps(id, Keeping::Everything) && heap.unflushed().is_none() {
                self.promise(id, heap.version());
            }
        }
    }

    fn step(&mut self) {
        let ids: Vec<_> = self.server.heaps.keys().copied().collect();
        match (self.rng.u8(..40), self.rng.choice(&ids)) {
            (0..20, _) if ids.len() < 3 => {
                self.next_id += 1;
                self.describe(self.next_id - 1);
            }
            (0..2, Some(&id)) => self.describe(id),
            (2, Some(&id)) => {
                self.allowed.get_mut(&id).unwrap().descriptions.push(None);
                if self.server.remove(id).is_ok() {
                    self.allowed.get_mut(&id).unwrap().descriptions = vec![None];
                }
            }
            (3..6, _) if self.snapshot_of.is_none() => {
                self.server.disk.start_snapshot();
                let kept = ids.into_iter().filter(|&id| !self.keeps(id, Keeping::Nothing));
                self.snapshot_of =
                    Some(kept.map(|id| (id, self.server.heaps[&id].version())).collect());
            }
            (6..22, Some(&id)) => self.write(id),
            _ => self.poll(),
        }
    }

    fn check(&self, after: &Server) {
        assert_eq!(after.key, self.server.key);
        assert!(after.heaps.keys().all(|id| self.allowed.contains_key(id) && *id <= after.last_id));
        for (&id, allowed) in &self.allowed {
            let description = after.descriptions.get(&id).cloned();
            assert!(allowed.descriptions.contains(&description), "tenant {id} is {description:?}");
            let Some(description) = description else { continue };
            let contents = after.contents(id);
            let is_cache = description[0] == Server::describe(Keeping::Nothing, &[])[0];
            let is_known = !is_cache && allowed.states.iter().any(|state| state.1 == contents);
            assert!(
                is_known || contents.is_empty() && (is_cache || allowed.may_be_empty),
                "tenant {id} has other records"
            );
            assert!(after.heaps[&id].version() >= allowed.highest_version);
        }
    }
}

/// Lives with the steps in `failing` failing, loses power, and checks what comes back; twice more
/// without failures. Says whether the first life lasted until the failure.
fn live(seed: u64, failing: std::ops::Range<usize>) -> bool {
    println!("seed {seed}, failing {failing:?}");
    let (device, mut rng) = (SimDisk::new(2 << 20), fastrand::Rng::with_seed(failing.start as u64));
    device.medium().failing = failing.clone();
    let mut life = Server::boot(&device).ok().map(|server| Life::new(server, seed));
    let mut was_reached = false;
    for (round, steps) in [130, 25, 0].into_iter().enumerate() {
        for _ in 0..steps {
            if device.medium().failing.end < usize::MAX || device.medium().steps <= failing.start {
                life.iter_mut().for_each(Life::step);
            }
        }
        was_reached |= round == 0 && device.medium().steps > failing.start;
        device.medium().lose_power(&mut rng);
        device.medium().failing = 0..0;
        let server = Server::boot(&device).unwrap();
        life.iter().for_each(|life| life.check(&server));
        life = Some(Life::new(server, rng.u64(..)));
    }
    was_reached
}

#[test]
fn a_power_cut_at_any_write_keeps_every_promise() {
    for seed in 0..2 {
        let cuts = (0..).take_while(|&step| live(seed, step..usize::MAX)).count();
        assert!(cuts > 80, "only {cuts} cuts");
    }
}

#[test]
fn a_passing_failure_at_any_write_keeps_every_promise() {
    let lasts = |&step: &usize| live(3, step..step + 1 + step % 2) || step < 10;
    let failures = (0..).take_while(lasts).count();
    assert!(failures > 80, "only {failures} failures");
}
