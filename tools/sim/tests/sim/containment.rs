//! Limits, overload, fairness and revocation.

use skelf_engine::{AccessKey, Policy};
use skelf_sim::{MS, seeds};
use skelf_wire::{Limits, Role, Secret};

use crate::*;

fn limited(change: impl FnOnce(&mut Limits)) -> Policy {
    let mut policy = skelf_sim::policy();
    change(&mut policy.limits);
    policy
}

/// A tenant with `tree` and the record that `walk` needs, and a client of its own.
fn walker(sim: &mut Sim, policy: Policy) -> (TenantKey, Connection) {
    let key = sim.add_tenant(policy);
    sim.push(&key, &extensions::shipped("tree"));
    let client = sim.client(&key);
    put(sim, client, b"k", b"k").unwrap();
    (key, client)
}

#[test]
fn a_full_tenant_can_still_read_and_delete_and_its_neighbour_can_write() {
    let (mut sim, _, neighbour) = start(0, faulty(), &[]);
    let key = sim.add_tenant(limited(|limits| limits.memory_bytes = 1 << 20));
    let client = sim.client(&key);
    let mut stored = 0u32;
    let error = loop {
        match put(&mut sim, client, &stored.to_le_bytes(), &[stored as u8; 3000]) {
            Ok(_) => stored += 1,
            Err(error) => break error,
        }
    };
    assert!(
        error.code() == ErrorCode::Quota && (200..350).contains(&stored),
        "{error} after {stored}"
    );
    assert_eq!(code(put(&mut sim, client, b"big", &vec![0; 1 << 20])), ErrorCode::Quota);
    put(&mut sim, neighbour, b"k", &[0; 3000]).unwrap();
    for key in 0..stored {
        assert_eq!(value(&mut sim, client, &key.to_le_bytes()).unwrap(), [key as u8; 3000]);
        let deleted = sim.execute(client, &request::delete(0, &key.to_le_bytes()), plain());
        assert_eq!(deleted, Ok(Reply::Deleted(true)));
    }
    put(&mut sim, client, b"again", &vec![0; 200_000]).unwrap();
}

#[test]
fn with_the_machine_full_gets_deletes_and_new_connections_work() {
    let (mut sim, key, client) = start(0, Setup { memory_bytes: 8 << 20, ..Setup::default() }, &[]);
    let stored =
        (0u8..).take_while(|&key| put(&mut sim, client, &[key], &[key; 100_000]).is_ok()).count();
    assert!(stored > 40, "{stored}");
    assert_eq!(code(put(&mut sim, client, b"more", &[0; 100_000])), ErrorCode::Quota);
    let late = sim.client(&key);
    assert_eq!(value(&mut sim, late, &[3]).unwrap(), [3; 100_000]);
    assert_eq!(sim.execute(late, &request::delete(0, &[3]), plain()), Ok(Reply::Deleted(true)));
    put(&mut sim, late, b"more", &[0; 100_000]).unwrap();
}

#[test]
fn an_overloaded_client_backs_off_and_every_call_ends_once() {
    for seed in seeds(4) {
        let mut sim = Sim::new(seed, faulty());
        let key = sim.add_tenant(limited(|limits| limits.queued = 8));
        sim.push(&key, &probe());
        let client = sim.client(&key);
        for _ in 0..600 {
            sim.submit(client, &request::call("probe.append", b"x"), At::Server);
        }
        sim.drain().into_iter().for_each(|result| _ = result.unwrap());
        assert_eq!(value(&mut sim, client, b"list").unwrap().len(), 600);
        assert!((1..6000).contains(&sim.counters(client).overloads), "{:?}", sim.counters(client));
    }
}

#[test]
fn idle_workers_steal_unless_that_is_switched_off() {
    let run = |stealing| {
        let mut sim = Sim::new(0, Setup { workers: 4, stealing, ..Setup::default() });
        let (_, client) = walker(&mut sim, skelf_sim::policy());
        let began_ns = sim.now_ns();
        (0..200).for_each(|_| {
            _ = sim.submit(client, &request::call("tree.walk", &walk(1, 50)), At::Server)
        });
        assert!(sim.drain().iter().all(Result::is_ok));
        let took_ns = sim.now_ns() - began_ns;
        sim.run_for(MS);
        (took_ns, sim.store().stats().workers.iter().map(|worker| worker.steals).sum::<u64>())
    };
    let ((alone_ns, none), (helped_ns, steals)) = (run(false), run(true));
    assert!(
        none == 0 && steals > 0 && 3 * helped_ns < alone_ns,
        "{alone_ns} ns, then {helped_ns} ns"
    );
}

#[test]
fn a_worker_is_shared_between_tenants_and_not_between_requests() {
    let mut sim = Sim::new(0, Setup { workers: 1, ..Setup::default() });
    let clients = [(200, walk(1, 200)), (8, walk(1, 20))]
        .map(|load| (walker(&mut sim, skelf_sim::policy()), load));
    let mut owners = std::collections::HashMap::new();
    let mut submit = |sim: &mut Sim, owner: usize, done: Option<u64>| {
        let owner = done.map_or(owner, |tag| owners[&tag]);
        let ((_, client), (_, args)) = &clients[owner];
        owners.insert(sim.submit(*client, &request::call("tree.walk", args), At::Server), owner);
    };
    (0..2).for_each(|owner| (0..clients[owner].1.0).for_each(|_| submit(&mut sim, owner, None)));
    while sim.now_ns() < 60 * MS {
        let done = sim.next_completion().unwrap();
        done.result.unwrap();
        submit(&mut sim, 0, Some(done.tag));
    }
    sim.drain();
    sim.run_for(MS);
    let modest_ns = sim.tenant(&clients[1].0.0).stats().calls.cpu_ns;
    assert!(modest_ns > 20 * MS, "the tenant with few requests had {modest_ns} ns of 60 ms");
}

#[test]
fn a_tenant_that_keeps_running_away_is_throttled_and_can_still_read() {
    let mut sim = Sim::new(0, Setup::default());
    let key = sim.add_tenant(limited(|limits| limits.call_cpu_ms = 2));
    sim.push(&key, &probe());
    let client = sim.client(&key);
    let mut run_away =
        || call(&mut sim, client, "probe.misbehave", b"loop", At::Server).unwrap_err().code();
    let codes: Vec<_> = (0..8).map(|_| run_away()).collect();
    assert_eq!((codes[0], codes[7]), (ErrorCode::Fault, ErrorCode::Throttled));
    assert_eq!(value(&mut sim, client, &[0]), None);
    sim.run_for(2000 * MS);
    call(&mut sim, client, "probe.raise", b"", At::Server).unwrap();
}

#[test]
fn a_batch_of_calls_that_run_away_after_a_multiget_is_throttled_like_any_other() {
    let mut sim = Sim::new(0, Setup { server_tick_ns: 100, ..Setup::default() });
    let key = sim.add_tenant(limited(|limits| limits.watchdog_us = 20_000));
    sim.push(&key, &probe());
    let client = sim.client(&key);
    put(&mut sim, client, b"a", b"").unwrap();
    (0..30).for_each(|_| _ = sim.submit(client, &request::call("probe.stall", b""), At::Server));
    let codes: Vec<_> = sim.drain().into_iter().map(code).collect();
    let count = |wanted| codes.iter().filter(|&&code| code == wanted).count();
    assert_eq!((count(ErrorCode::Fault), count(ErrorCode::Throttled)), (4, 26));
}

#[test]
fn revoking_a_key_ends_its_connections_and_no_others() {
    for seed in seeds(10) {
        let (mut sim, key, client) = start(seed, faulty(), &[probe()]);
        let other = TenantKey { id: 2, secret: Secret([2; 32]), ..key };
        sim.tenant(&key).add_key(AccessKey {
            id: other.id,
            role: Role::Data,
            secret: other.secret,
        });
        let survivor = sim.client(&other);
        put(&mut sim, survivor, b"list", b"").unwrap();
        (0..200).for_each(|turn| {
            _ = sim.submit(client, &request::call("probe.append", b"x"), PLACES[turn % 3])
        });
        sim.next_completion().unwrap().result.unwrap();
        assert!(sim.store().revoke_key(&sim.tenant(&key), key.id));
        let at_revocation = value(&mut sim, survivor, b"list").unwrap().len();
        let results = sim.drain();
        let count =
            |code| results.iter().filter(|r| r.as_ref().err().map(|e| e.code()) == code).count();
        let (done, unknown) = (1 + count(None), count(Some(ErrorCode::OutcomeUnknown)));
        assert_eq!(done + unknown + count(Some(ErrorCode::Denied)), 200);
        assert!((done..=done + unknown).contains(&at_revocation));
        assert_eq!(code(put(&mut sim, client, b"list", b"")), ErrorCode::Denied);
        assert_eq!(value(&mut sim, survivor, b"list").unwrap().len(), at_revocation);
    }
}

#[test]
fn connections_are_limited_and_those_of_dead_clients_expire() {
    let mut sim = Sim::new(0, Setup::default());
    let key = sim.add_tenant(limited(|limits| limits.connections = 1));
    let (first, second) = (sim.client(&key), sim.client(&key));
    put(&mut sim, first, b"k", b"v").unwrap();
    sim.kill(first);
    assert_eq!(code(put(&mut sim, second, b"k", b"w")), ErrorCode::Quota);
    sim.run_for(122_000 * MS);
    assert_eq!(value(&mut sim, second, b"k").unwrap(), b"v");
}

#[test]
fn what_a_dead_client_left_half_done_is_freed() {
    let (mut sim, key, uploader) = start(0, Setup::default(), &[]);
    let (big, downloader) = (vec![1; 1 << 20], sim.client(&key));
    put(&mut sim, uploader, b"big", &big).unwrap();
    sim.run_for(2000 * MS);
    let held =
        |sim: &Sim| (sim.store().stats().buffer_bytes, sim.tenant(&key).stats().memory_bytes);
    let before = held(&sim);
    sim.submit(uploader, &request::put(0, b"half", &big), plain());
    sim.submit(downloader, &request::get(0, b"big"), plain());
    sim.run_for(MS / 4);
    sim.kill(uploader);
    sim.kill(downloader);
    sim.run_for(MS);
    assert!(held(&sim).0 > 2_000_000 && held(&sim).1 > before.1 + 2_000_000, "{:?}", held(&sim));
    sim.run_for(11_000 * MS);
    assert!(held(&sim).0 < 1_100_000, "{:?}", held(&sim));
    sim.run_for(120_000 * MS);
    assert_eq!(held(&sim), before);
}

#[test]
fn removing_a_busy_tenant_frees_all_that_it_held() {
    for seed in seeds(5) {
        let mut sim = Sim::new(seed, faulty());
        let before = sim.store().stats().memory_used_bytes;
        let (key, client) = walker(&mut sim, skelf_sim::policy());
        sim.submit(client, &request::put(0, b"big", &vec![1; 1 << 20]), plain());
        for turn in 0..300 {
            let options = Options { ordered: turn % 2 == 0, at: At::Server, ..plain() };
            sim.submit(client, &request::call("tree.walk", &walk(2, 100)), options);
        }
        sim.run_for(MS);
        let tenant = Arc::downgrade(&sim.store().remove_tenant(key.tenant).unwrap());
        assert!(sim.drain().iter().any(Result::is_err));
        sim.run_for(1000 * MS);
        let stats = sim.store().stats();
        assert_eq!(
            (stats.memory_used_bytes, stats.buffer_bytes, stats.connections),
            (before, 0, 0)
        );
        assert!(tenant.upgrade().is_none());
    }
}

#[test]
fn a_frozen_tenant_refuses_writes_from_everywhere() {
    let (mut sim, key, client) = start(0, Setup::default(), &[extensions::shipped("counter")]);
    put(&mut sim, client, b"n", b"4").unwrap();
    sim.store().set_policy(&sim.tenant(&key), Policy { frozen: true, ..skelf_sim::policy() });
    assert_eq!(code(put(&mut sim, client, b"n", b"5")), ErrorCode::ReadOnly);
    for at in PLACES {
        assert_eq!(
            call(&mut sim, client, "counter.add", b"n 1", at).unwrap_err().code(),
            ErrorCode::ReadOnly
        );
        assert_eq!(call(&mut sim, client, "counter.get", b"n", at).unwrap(), b"4");
    }
}
