//! Calls that run at the client, and the choice of where they run.

use skelf_client::Config;
use skelf_engine::Platform;
use skelf_sim::{MS, seeds};

use crate::*;

#[test]
fn a_call_that_goes_wrong_gives_the_same_error_in_both_places_and_writes_nothing() {
    let mut sim = Sim::new(0, Setup::default());
    let mut policy = skelf_sim::policy();
    policy.limits.call_cpu_ms = 20;
    let key = sim.add_tenant(policy);
    sim.push(&key, &probe());
    let client = sim.client(&key);
    for how in ["error", "panic", "stack", "arena", "reply", "writes", "loop"] {
        let [server, here] = [At::Server, At::Client]
            .map(|at| call(&mut sim, client, "probe.misbehave", how.as_bytes(), at).unwrap_err());
        assert_eq!(server, here, "{how}");
        assert_eq!(
            here.code(),
            if how == "error" { ErrorCode::Application } else { ErrorCode::Fault }
        );
    }
    assert_eq!((sim.counters(client).client_calls, value(&mut sim, client, &[0])), (7, None));
    let logged =
        sim.tenant(&key).log_after(0).into_iter().filter(|line| line.text == "about to misbehave");
    assert_eq!(logged.count(), 14);
}

#[test]
fn what_comes_of_an_inconsistent_read_is_retried_and_never_reported() {
    for seed in seeds(4) {
        let mut sim = Sim::new(seed, Setup { workers: 2, ..Setup::default() });
        let mut policy = skelf_sim::policy();
        policy.limits.call_cpu_ms = 5;
        let key = sim.add_tenant(policy);
        sim.push(&key, &probe());
        let (writer, reader) = (sim.client(&key), sim.client(&key));
        for (how, at) in ["error", "panic", "loop"].map(|how| PLACES.map(|at| (how, at))).concat() {
            let compare = sim.submit(reader, &request::call("probe.compare", how.as_bytes()), at);
            loop {
                sim.submit(writer, &request::call("probe.raise", b""), At::Server);
                let pause_ns = sim.random.u64(10_000..30_000);
                sim.run_for(pause_ns);
                let done = sim.next_completion().unwrap();
                assert!(done.result.is_ok(), "{how} at {at:?}: {:?}", done.result);
                if done.tag == compare {
                    break;
                }
            }
            sim.drain();
        }
        assert!(sim.counters(reader).conflicts >= 3, "{:?}", sim.counters(reader));
    }
}

#[test]
fn a_hot_key_makes_progress_by_falling_back_to_the_server() {
    let (mut sim, key, first) = start(0, Setup::default(), &[extensions::shipped("counter")]);
    let clients = [first, sim.client(&key), sim.client(&key)];
    (0..300).for_each(|turn| {
        _ = sim.submit(clients[turn % 3], &request::call("counter.add", b"n 1"), At::Client)
    });
    assert_eq!(sim.drain().into_iter().map(number).sum::<u64>(), 300 * 301 / 2);
    let counters = sim.counters(first);
    assert!(counters.fallbacks > 0 && counters.conflicts <= 3 * 100, "{counters:?}");
}

#[test]
fn a_call_in_flight_during_a_push_never_mixes_versions_and_later_calls_run_the_new_one() {
    let second =
        extensions::written("probe", &PROBE.replace("VERSION: u64 = 1", "VERSION: u64 = 2"));
    for seed in seeds(10) {
        let (mut sim, key, client) = start(seed, faulty(), &[probe()]);
        let stamp = request::call("probe.stamp", b"");
        sim.execute(client, &stamp, At::Client).unwrap();
        (0..30).for_each(|turn| _ = sim.submit(client, &stamp, PLACES[turn % 3]));
        let pause_ns = sim.random.u64(MS / 10..2 * MS);
        sim.run_for(pause_ns);
        sim.push(&key, &second);
        (0..30).for_each(|turn| _ = sim.submit(client, &stamp, PLACES[turn % 3]));
        for (turn, result) in sim.drain().into_iter().enumerate() {
            let [first, second, version] = words(&result.unwrap().into_bytes().unwrap())[..] else {
                panic!()
            };
            assert!(
                first == second && (turn < 30 || version == 2),
                "{turn}: {first} {second} {version}"
            );
        }
    }
}

#[test]
fn a_call_at_the_client_sees_one_time_and_it_is_the_servers() {
    let (mut sim, _, client) = start(0, Setup::default(), &[probe()]);
    for args in [&b""[..], b"read"] {
        value(&mut sim, client, b"warm");
        sim.run_for(5000 * MS);
        let before_ms = sim.store().platform().unix_ms();
        let times = words(&call(&mut sim, client, "probe.time", args, At::Client).unwrap());
        assert!(
            times[0] == times[1]
                && (before_ms..=Platform::unix_ms(sim.store().platform())).contains(&times[0])
        );
    }
}

#[test]
fn a_call_that_waits_for_anothers_artifact_keeps_its_own_deadline() {
    let (mut sim, _, client) = start(0, Setup::default(), &[probe()]);
    value(&mut sim, client, b"warm");
    sim.set_faults(Faults { reply_loss: 1.0, ..Faults::default() });
    let (raise, began_ns) = (request::call("probe.raise", b""), sim.now_ns());
    let [_, urgent] = [5000, 100]
        .map(|ms| sim.submit(client, &raise, Options { at: At::Client, ..within_ms(ms) }));
    let first = sim.next_completion().unwrap();
    assert_eq!((first.tag, code(first.result)), (urgent, ErrorCode::Unreachable));
    assert!(sim.now_ns() - began_ns < 110 * MS);
    sim.set_faults(Faults::default());
    sim.next_completion().unwrap().result.unwrap();
}

#[test]
fn a_long_record_is_fetched_once_and_never_served_stale() {
    let (mut sim, key, client) = start(0, Setup::default(), &[probe()]);
    let writer = sim.client(&key);
    for length in [100_000, 100_001, 5, 100_002] {
        put(&mut sim, writer, b"model", &vec![0; length]).unwrap();
        let datagrams = [(); 12].map(|()| {
            let before = sim.traffic().sent;
            let reply = call(&mut sim, client, "probe.lengths", b"model", At::Client).unwrap();
            assert_eq!(reply, format!("{length} ").as_bytes());
            sim.traffic().sent - before
        });
        assert!(datagrams[11] <= 4, "{datagrams:?}");
    }
    assert_eq!(sim.counters(client).fallbacks, 0);
}

#[test]
fn a_call_that_holds_an_id_may_read_more_than_the_server_can_keep() {
    let (mut sim, _, client) = start(0, Setup::default(), &[probe()]);
    for key in 0..12u64 {
        sim.execute(client, &request::put(9, &key.to_le_bytes(), &vec![0; 1 << 20]), plain())
            .unwrap();
    }
    // One of them conflicts, and holds its id while it reads everything again.
    let wander = request::call("probe.wander", &[12, 0, 0, 0, 0, 0, 0, 0]);
    (0..2).for_each(|_| _ = sim.submit(client, &wander, At::Client));
    sim.drain().into_iter().for_each(|result| _ = result.unwrap());
    let counters = sim.counters(client);
    assert!(counters.conflicts > 0 && counters.client_calls == 2, "{counters:?}");
}

#[test]
fn a_call_at_the_client_may_read_more_than_a_window_or_a_reply_holds() {
    let (mut sim, _, client) = start(0, Setup::default(), &[probe()]);
    // The raise makes the first attempt conflict, so that the second holds an id while it reads.
    let (many, few) = (1500u64.to_le_bytes(), 1400u64.to_le_bytes());
    sim.submit(client, &request::call("probe.wander", &many), At::Client);
    sim.submit(client, &request::call("probe.wander", &many), At::Client);
    sim.submit(client, &request::call("probe.wander", &few), At::Client);
    assert!(sim.drain().iter().all(Result::is_ok));
    assert_eq!(words(&value(&mut sim, client, &[0]).unwrap()), [3]);
    assert!(sim.counters(client).conflicts > 0);

    [b"a", b"b", b"c"]
        .iter()
        .for_each(|key| _ = put(&mut sim, client, *key, &vec![0; 1 << 20]).unwrap());
    let lengths = call(&mut sim, client, "probe.lengths", b"a b none c a", At::Client).unwrap();
    assert_eq!(lengths, b"1048576 1048576 0 1048576 1048576 ");
    assert_eq!(sim.counters(client).fallbacks, 0);
}

#[test]
fn an_artifact_from_an_untrusted_builder_never_runs_at_the_client() {
    let (mut sim, key, _) =
        start(0, Setup { workers: 1, ..Setup::default() }, &[extensions::shipped("tree")]);
    let trusted_builders = vec![skelf_loader::public_key(&[8; 32])];
    let client = sim.client_with(&key, &Config { trusted_builders, ..Config::default() });
    put(&mut sim, client, b"k", b"k").unwrap();
    let refused = call(&mut sim, client, "tree.walk", &walk(1, 1), At::Client).unwrap_err();
    assert_eq!(refused.code(), ErrorCode::Rejected);
    throughput(&mut sim, client, &[walk(2, 30)], At::Auto, 64, 300);
    assert!(sim.counters(client).pushbacks > 0);
    assert_eq!(sim.tenant(&key).stats().calls.client_commits, 0);
}

/// Keeps `depth` calls of `tree.walk` in flight until `count` have ended. Returns calls a second.
fn throughput(
    sim: &mut Sim,
    client: Connection,
    mix: &[Vec<u8>],
    at: At,
    depth: usize,
    count: usize,
) -> f64 {
    let submit = |sim: &mut Sim, turn: usize| {
        sim.submit(client, &request::call("tree.walk", &mix[turn % mix.len()]), at);
    };
    (0..depth).for_each(|turn| submit(sim, turn));
    let mut began_ns = 0;
    for turn in 0..count {
        if turn == count / 2 {
            began_ns = sim.now_ns();
        }
        sim.next_completion().unwrap().result.unwrap();
        submit(sim, turn);
    }
    let rate = (count - count / 2) as f64 * 1e9 / (sim.now_ns() - began_ns) as f64;
    assert!(sim.drain().iter().all(Result::is_ok));
    rate
}

fn one_core_each(client_tick_ns: u64) -> (Sim, TenantKey, Connection) {
    let setup = Setup { workers: 1, client_tick_ns, ..Setup::default() };
    let (mut sim, key, client) = start(0, setup, &[extensions::shipped("tree")]);
    put(&mut sim, client, b"k", b"k").unwrap();
    (sim, key, client)
}

fn rates(client_tick_ns: u64, args: Vec<u8>, count: usize) -> [f64; 3] {
    PLACES.map(|at| {
        let (mut sim, _, client) = one_core_each(client_tick_ns);
        let count = if at == At::Auto { count } else { count / 3 };
        throughput(&mut sim, client, std::slice::from_ref(&args), at, 48, count)
    })
}

#[test]
fn heavy_calls_use_the_servers_core_and_the_clients() {
    let [server, client, auto] = rates(1000, walk(2, 150), 1500);
    assert!(auto > 1.7 * server.max(client), "{server} {client} {auto}");
}

#[test]
fn a_slow_client_leaves_its_calls_at_the_server() {
    let [server, client, auto] = rates(40_000, walk(2, 4), 15_000);
    assert!(server > client && auto > 0.95 * server, "{server} {client} {auto}");
}

#[test]
fn a_fast_client_takes_its_calls_from_the_server() {
    let [server, client, auto] = rates(250, walk(2, 200), 5000);
    assert!(client > server && auto > 0.95 * client, "{server} {client} {auto}");
}

#[test]
fn calls_move_to_the_client_only_while_the_server_is_overloaded() {
    let (mut sim, key, client) = one_core_each(1000);
    let heavy = [walk(2, 40)];
    throughput(&mut sim, client, &heavy, At::Auto, 2, 100);
    assert_eq!(sim.counters(client).client_calls, 0);

    throughput(&mut sim, client, &heavy, At::Auto, 64, 1500);
    let counters = sim.counters(client);
    // Most of those that ran here were never sent to the server.
    assert!(
        counters.client_calls > 400 && counters.pushbacks < counters.client_calls / 3,
        "{counters:?}"
    );
    sim.run_for(MS);
    assert_eq!(sim.tenant(&key).stats().calls.client_commits, counters.client_calls);

    throughput(&mut sim, client, &heavy, At::Auto, 2, 400);
    let settled = sim.counters(client).client_calls;
    throughput(&mut sim, client, &heavy, At::Auto, 2, 100);
    assert_eq!(sim.counters(client).client_calls, settled);
}

#[test]
fn a_call_that_is_handed_back_fetches_nothing_that_the_server_had_read() {
    let (mut sim, key, client) = one_core_each(1000);
    let expected = call(&mut sim, client, "tree.walk", &walk(3, 40), At::Server).unwrap();
    (0..40)
        .for_each(|_| _ = sim.submit(client, &request::call("tree.walk", &walk(3, 40)), At::Auto));
    assert!(sim.drain().into_iter().all(|result| result == Ok(Reply::Bytes(expected.clone()))));
    sim.run_for(MS);
    assert!(sim.counters(client).client_calls > 0);
    assert_eq!(sim.tenant(&key).stats().reads, 0);
}
