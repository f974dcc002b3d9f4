//! Recorded histories are strictly serializable, wherever their transactions ran.

use std::collections::BTreeMap;

use skelf_client::wire::{Change, Key, List, Request, Write};
use skelf_client::{Config, Counters};
use skelf_sim::history::{self, Event, KEYS, Rejection, Step};
use skelf_sim::{MS, seeds};

use crate::*;

const CLIENTS: usize = 4;
const IN_FLIGHT: usize = 8;
const TRANSACTIONS: usize = 120;
const LEASE_MS: u64 = 20;
/// A request that was given up arrives and runs within this time, if it ever does.
const LINGER_NS: u64 = skelf_sim::MAX_DELAY_NS + 2 * MS;
/// Each key's name. Even keys are in table 0, and odd ones in table 1.
const NAMES: [[u8; 1]; KEYS] = [[0], [1], [2], [3], [4], [5]];

struct Recorder {
    sim: Sim,
    key: TenantKey,
    clients: Vec<Connection>,
    /// By tag: the client, and the event so far.
    open: BTreeMap<u64, (usize, Event)>,
    /// By tag: the keys and values that the transaction leased.
    leases: BTreeMap<u64, Vec<Step>>,
    history: Vec<Event>,
    values: u64,
    counters: Vec<Counters>,
}

fn name<'a>(key: usize) -> Key<'a> {
    Key { table: key as u64 % 2, key: &NAMES[key] }
}

impl Recorder {
    fn new(seed: u64, validate: bool) -> Self {
        let faults = Faults::each([0.02, 0.1, 0.2][seed as usize % 3]);
        let mut sim = Sim::new(
            seed,
            Setup { workers: 8, faults, validate, memory_bytes: 4 << 20, ..Setup::default() },
        );
        let key = sim.add_tenant(skelf_sim::policy());
        sim.push(&key, &probe());
        let (open, leases) = Default::default();
        let mut recorder = Self {
            sim,
            key,
            clients: vec![],
            open,
            leases,
            history: vec![],
            values: 0,
            counters: vec![],
        };
        recorder.clients = (0..CLIENTS).map(|_| recorder.new_client()).collect();
        recorder
    }

    fn new_client(&mut self) -> Connection {
        let trusted_builders = vec![extensions::builder_key()];
        let config =
            Config { trusted_builders, locality: self.sim.random.u8(..4) > 0, ..Config::default() };
        self.sim.client_with(&self.key, &config)
    }

    fn fresh_value(&mut self) -> u64 {
        self.values += 1;
        self.values
    }

    fn submit(&mut self) {
        let random = &mut self.sim.random;
        let (client, key, other) =
            (random.usize(..CLIENTS), random.usize(..KEYS), random.usize(..KEYS));
        // Some give up early, and leave an unknown outcome.
        let options = if random.u8(..40) == 0 { within_ms(1) } else { plain() };
        let (choice, value, mut scratch) = (random.u8(..16), self.fresh_value(), Vec::new());
        let bytes = value.to_le_bytes();
        let write = |key| Write {
            key: name(key),
            change: Some(Change { value: &bytes, ..Change::default() }),
        };
        let (steps, request) = match choice {
            0 => (vec![Step::Read(key)], Request::Get(name(key))),
            1 => (
                vec![Step::Write(key, value)],
                request::put(name(key).table, name(key).key, &bytes),
            ),
            2 => (vec![Step::Delete(key)], Request::Delete(name(key))),
            3 => (
                (0..KEYS).map(Step::Read).collect(),
                Request::MultiGet(List::build(&mut scratch, (0..KEYS).map(name))),
            ),
            4 => {
                let request =
                    Request::MultiPut(List::build(&mut scratch, [write(key), write(other)]));
                (vec![Step::Write(key, value), Step::Write(other, value)], request)
            }
            _ => return self.submit_call(client, options),
        };
        let tag = self.sim.submit(self.clients[client], &request, options);
        self.open.insert(
            tag,
            (client, Event { start_ns: self.sim.now_ns(), steps, end_ns: 0, seen: None }),
        );
    }

    fn submit_call(&mut self, client: usize, options: Options) {
        let (mut steps, mut leases, mut args) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..self.sim.random.usize(1..=4) {
            let (key, value) = (self.sim.random.usize(..KEYS), self.fresh_value());
            let (action, step) = match self.sim.random.u8(..16) {
                0..8 => (0, Step::Read(key)),
                8..10 => (1, Step::Write(key, value)),
                10..13 => (2, Step::Derive(key, value)),
                13..15 => (3, Step::Delete(key)),
                _ => (LEASE_MS, Step::Write(key, value)),
            };
            leases.extend((action == LEASE_MS).then_some(Step::Expire(key, value)));
            steps.push(step);
            args.extend([action, key as u64, value].iter().flat_map(|word| word.to_le_bytes()));
        }
        let (connection, at) = (self.clients[client], PLACES[self.sim.random.usize(..3)]);
        let tag = self.sim.submit(
            connection,
            &request::call("probe.steps", &args),
            Options { at, ..options },
        );
        self.open.insert(
            tag,
            (client, Event { start_ns: self.sim.now_ns(), steps, end_ns: 0, seen: None }),
        );
        self.leases.insert(tag, leases);
        // A crowd behind the call overloads its worker, which may then hand the call back.
        let crowd = if at == At::Auto && self.sim.random.bool() { 18 } else { 0 };
        (0..crowd)
            .for_each(|_| _ = self.sim.submit(connection, &request::get(7, b"crowd"), plain()));
    }

    /// Records a transaction that reported `seen`, or with none, whose outcome is unknown.
    fn close(&mut self, tag: u64, seen: Option<Vec<u64>>) {
        let (_, mut event) = self.open.remove(&tag).unwrap();
        event.end_ns = self.sim.now_ns() + if seen.is_some() { 0 } else { LINGER_NS };
        event.seen = seen;
        for expire in self.leases.remove(&tag).unwrap_or_default() {
            let (end_ns, seen) =
                (event.end_ns + (LEASE_MS + 1) * MS, event.seen.as_ref().map(|_| vec![]));
            self.history.push(Event {
                start_ns: event.start_ns + (LEASE_MS - 1) * MS,
                steps: vec![expire],
                end_ns,
                seen,
            });
        }
        self.history.push(event);
    }

    fn kill(&mut self, client: usize) {
        self.counters.push(self.sim.counters(self.clients[client]));
        self.sim.kill(self.clients[client]);
        self.clients[client] = self.new_client();
        let lost: Vec<_> =
            self.open.iter().filter(|(_, open)| open.0 == client).map(|(&tag, _)| tag).collect();
        lost.into_iter().for_each(|tag| self.close(tag, None));
    }

    fn run(&mut self) {
        let mut submitted = 0;
        while submitted < TRANSACTIONS || !self.open.is_empty() {
            while submitted < TRANSACTIONS && self.open.len() < IN_FLIGHT {
                self.submit();
                submitted += 1;
                if submitted % 50 == 0 {
                    let (pause_ns, victim) =
                        (self.sim.random.u64(..150_000), self.sim.random.usize(..CLIENTS));
                    self.sim.run_for(pause_ns);
                    self.kill(victim);
                }
            }
            let Some(done) = self.sim.next_completion() else { continue };
            match done.result {
                _ if !self.open.contains_key(&done.tag) => {}
                Ok(reply) => self.close(done.tag, Some(seen(reply))),
                Err(error) if error.code() == ErrorCode::OutcomeUnknown => {
                    self.close(done.tag, None)
                }
                // Every other error promises that nothing happened, so the history leaves it out.
                Err(error) => {
                    assert!(error.message().contains("deadline"), "{error}");
                    self.open.remove(&done.tag);
                }
            }
        }
        (0..CLIENTS).for_each(|client| self.kill(client));
    }
}

fn seen(reply: Reply) -> Vec<u64> {
    let value =
        |record: Option<skelf_client::Record>| record.map_or(0, |record| words(&record.value)[0]);
    match reply {
        Reply::Record(record) => vec![value(record)],
        Reply::Records(records) => records.into_iter().map(value).collect(),
        Reply::Deleted(existed) => vec![existed.into()],
        Reply::Bytes(bytes) => words(&bytes),
        _ => vec![],
    }
}

#[test]
fn histories_are_strictly_serializable_under_mixed_placement_faults_and_dying_clients() {
    let (mut counters, mut unknown) = (Vec::new(), 0);
    for seed in seeds(100) {
        let mut recorder = Recorder::new(seed, true);
        recorder.run();
        if let Err(rejection) = history::check(&recorder.history) {
            panic!("{rejection}");
        }
        unknown += recorder.history.iter().filter(|event| event.seen.is_none()).count();
        counters.append(&mut recorder.counters);
    }
    let total = |count: fn(&Counters) -> u64| counters.iter().map(count).sum::<u64>();
    let totals = [
        total(|c| c.client_calls),
        total(|c| c.pushbacks),
        total(|c| c.conflicts),
        total(|c| c.fallbacks),
    ];
    eprintln!(
        "{unknown} unknown outcomes; client calls, pushbacks, conflicts and fallbacks: {totals:?}"
    );
    assert!(unknown > 0 && !totals.contains(&0));
}

#[test]
fn the_checker_catches_a_server_that_does_not_validate() {
    let caught = (0..10).filter(|&seed| {
        let mut recorder = Recorder::new(seed, false);
        recorder.run();
        matches!(history::check(&recorder.history), Err(Rejection::NotSerializable { .. }))
    });
    assert!(caught.count() >= 8);
}
