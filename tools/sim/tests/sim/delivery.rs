//! Each request takes effect at most once, whatever the network does.

use skelf_client::{Config, Meta, Ttl};
use skelf_sim::{MS, seeds};

use crate::*;

#[test]
fn a_counter_ends_exact_with_a_tenth_of_packets_lost_duplicated_and_reordered() {
    for seed in seeds(10) {
        let (mut sim, key, first) = start(seed, faulty(), &[extensions::shipped("counter")]);
        let one_by_one = Config { batch: 1, locality: false, ..Config::default() };
        let clients = [first, sim.client(&key), sim.client_with(&key, &one_by_one)];
        let add = |sim: &mut Sim, turn: usize| {
            let at = if turn % 3 == 2 { At::Server } else { PLACES[sim.random.usize(..3)] };
            sim.submit(clients[turn % 3], &request::call("counter.add", b"n 1"), at);
        };
        (0..60).for_each(|turn| add(&mut sim, turn));
        let mut replies = Vec::new();
        while let Some(done) = sim.next_completion() {
            replies.push(number(done.result));
            if replies.len() <= 540 {
                add(&mut sim, replies.len());
            }
        }
        replies.sort_unstable();
        assert_eq!(replies, (1..=600).collect::<Vec<_>>());
        // The last duplicates are still on their way.
        sim.run_for(500 * MS);
        assert_eq!(value(&mut sim, first, b"n").unwrap(), b"600");
        let traffic = sim.traffic();
        assert!(traffic.lost.min(traffic.duplicated).min(traffic.reordered) > traffic.sent / 20);
    }
}

#[test]
fn a_seed_repeats_its_run() {
    let run = || {
        let (mut sim, _, client) = start(5, faulty(), &[extensions::shipped("counter")]);
        for turn in 0..200 {
            sim.submit(client, &request::call("counter.add", b"n 1"), PLACES[turn % 3]);
        }
        (sim.drain(), sim.traffic(), sim.now_ns())
    };
    assert_eq!(run(), run());
}

#[test]
fn plain_operations_do_what_they_say_under_faults() {
    for seed in seeds(10) {
        let (mut sim, _, client) = start(seed, faulty(), &[]);
        let mut run = |request| sim.execute(client, &request, plain());
        let meta = Meta { flags: 7, expiry: Ttl::AfterMs(60_000) };
        let first =
            run(request::put_with(3, b"a", b"1", meta, Some(0))).unwrap().into_version().unwrap();
        assert_eq!(code(run(request::put_with(3, b"a", b"2", meta, Some(0)))), ErrorCode::Conflict);
        let second = run(request::put_with(3, b"a", b"2", meta, Some(first)))
            .unwrap()
            .into_version()
            .unwrap();
        let record = run(request::get(3, b"a")).unwrap().into_record().unwrap().unwrap();
        assert_eq!((&record.value[..], record.version, record.flags), (&b"2"[..], second, 7));
        assert!(second > first && record.expires_at_ms > 0);

        let (mut writes, mut reads) = (Vec::new(), Vec::new());
        run(request::multiput(&mut writes, 0, &[(b"x", b"X"), (b"y", b"Y")])).unwrap();
        assert_eq!(run(request::delete(0, b"x")), Ok(Reply::Deleted(true)));
        assert_eq!(run(request::delete(0, b"x")), Ok(Reply::Deleted(false)));
        let found =
            run(request::multiget(&mut reads, 0, &[b"a", b"x", b"y"])).unwrap().into_records();
        let values: Vec<_> =
            found.unwrap().into_iter().map(|record| record.map(|r| r.value)).collect();
        assert_eq!(values, [None, None, Some(b"Y".to_vec())]);

        sim.run_for(60_001 * MS);
        assert_eq!(sim.execute(client, &request::get(3, b"a"), plain()), Ok(Reply::Record(None)));
    }
}

#[test]
fn a_scan_returns_each_record_once() {
    let (mut sim, _, client) = start(0, faulty(), &[]);
    for key in 0..1500u32 {
        sim.submit(client, &request::put(0, &key.to_be_bytes(), &[1; 200]), plain());
    }
    assert!(sim.drain().iter().all(Result::is_ok));
    let (mut cursor, mut keys) = (Some(0), Vec::new());
    while let Some(from) = cursor {
        let page = sim.execute(client, &request::scan(Some(0), &[0, 0], from), plain());
        let page = page.unwrap().into_page().unwrap();
        keys.extend(page.entries.into_iter().map(|(key, _)| key.key));
        cursor = page.next;
    }
    keys.sort();
    assert!(keys.into_iter().eq((0..1500u32).map(|key| key.to_be_bytes().to_vec())));
}

#[test]
fn values_of_every_size_arrive_whole_under_faults() {
    let sizes = [
        0,
        1400,
        1425,
        1426,
        1427,
        1428,
        1429,
        1430,
        2860,
        11_499,
        11_500,
        92_200,
        300_000,
        1 << 20,
    ];
    for seed in seeds(3) {
        let (mut sim, _, client) = start(seed, faulty(), &[]);
        let mut noise = vec![0; (1 << 20) + sizes.len()];
        sim.random.fill(&mut noise);
        let values = || sizes.iter().enumerate().map(|(i, &size)| ([i as u8], &noise[i..][..size]));
        values().for_each(|(key, value)| {
            _ = sim.submit(client, &request::put(0, &key, value), plain())
        });
        sim.drain().into_iter().for_each(|result| _ = result.unwrap());
        values().for_each(|(key, _)| _ = sim.submit(client, &request::get(0, &key), plain()));
        for ((_, value), result) in values().zip(sim.drain()) {
            assert!(
                result.unwrap().into_record().unwrap().unwrap().value == value,
                "{}",
                value.len()
            );
        }
        // Each part goes up and comes down once, and faults may cost as many again, but no more.
        let parts = 2 * sizes.iter().sum::<usize>() as u64 / 1440;
        assert!(sim.traffic().sent < 2 * parts, "{:?} for {parts} parts", sim.traffic());
    }
}

#[test]
fn a_pipeline_of_large_replies_fits_the_servers_buffers() {
    let (mut sim, _, client) = start(0, Setup::default(), &[]);
    put(&mut sim, client, b"big", &vec![5; 1 << 19]).unwrap();
    (0..40).for_each(|_| _ = sim.submit(client, &request::get(0, b"big"), plain()));
    for result in sim.drain() {
        assert_eq!(result.unwrap().into_record().unwrap().unwrap().value.len(), 1 << 19);
    }
    sim.run_for(MS);
    assert_eq!(sim.store().stats().buffer_bytes, 0);
}

#[test]
fn ordered_operations_take_effect_in_order_wherever_they_run() {
    for seed in seeds(10) {
        let (mut sim, _, client) = start(seed, faulty(), &[probe()]);
        let mut expected = Vec::new();
        for turn in 0..150u8 {
            let at = if turn % 16 == 15 { At::Client } else { At::Auto };
            if turn == 20 {
                expected = vec![turn; 5000];
                sim.submit(client, &request::put(0, b"list", &expected), ordered(at));
            }
            sim.submit(client, &request::call("probe.append", &[turn]), ordered(at));
            sim.submit(client, &request::get(0, b"other"), plain());
            expected.push(turn);
        }
        sim.submit(client, &request::get(0, b"list"), ordered(At::Auto));
        let mut replies: Vec<_> = sim.drain().into_iter().map(Result::unwrap).collect();
        assert_eq!(replies.pop().unwrap().into_record().unwrap().unwrap().value, expected);
    }
}

#[test]
fn an_ordered_pipeline_longer_than_the_window_and_the_queue_keeps_its_order() {
    for seed in seeds(2) {
        let mut sim = Sim::new(seed, faulty());
        let mut policy = skelf_sim::policy();
        policy.limits.queued = if seed % 2 == 0 { 2048 } else { 64 };
        let key = sim.add_tenant(policy);
        sim.push(&key, &extensions::shipped("counter"));
        let client = sim.client(&key);
        let patient = Options { ordered: true, ..within_ms(120_000) };
        (0..2500)
            .for_each(|_| _ = sim.submit(client, &request::call("counter.add", b"n 1"), patient));
        assert!(sim.drain().into_iter().map(number).eq(1..=2500));
    }
}

#[test]
fn many_tenants_share_a_socket_and_its_datagrams_but_not_their_keys() {
    let mut sim = Sim::new(0, Setup { memory_bytes: 64 << 20, ..faulty() });
    let keys: Vec<_> = (0..200).map(|_| sim.add_tenant(skelf_sim::policy())).collect();
    let first = sim.client(&keys[0]);
    let connections: Vec<_> = keys.iter().map(|key| sim.connect_beside(first, key)).collect();
    for (index, &connection) in connections.iter().enumerate() {
        sim.submit(connection, &request::put(0, b"mine", &[index as u8]), plain());
    }
    assert!(sim.drain().iter().all(Result::is_ok));
    let before = sim.traffic().sent;
    connections
        .iter()
        .for_each(|&connection| _ = sim.submit(connection, &request::get(0, b"mine"), plain()));
    for (index, result) in sim.drain().into_iter().enumerate() {
        assert_eq!(result.unwrap().into_record().unwrap().unwrap().value, [index as u8]);
    }
    assert!(sim.traffic().sent - before < 60);
}

#[test]
fn multigets_that_pause_in_one_batch_each_get_their_own_records() {
    for seed in seeds(3) {
        let (mut sim, _, client) = start(seed, faulty(), &[probe()]);
        for length in 0..20 {
            put(&mut sim, client, length.to_string().as_bytes(), &vec![0; length]).unwrap();
        }
        let keys = |turn: usize| format!("{} {}", turn % 20, turn / 20);
        for turn in 0..400 {
            sim.submit(client, &request::call("probe.lengths", keys(turn).as_bytes()), At::Server);
        }
        for (turn, reply) in sim.drain().into_iter().enumerate() {
            assert_eq!(reply.unwrap().into_bytes().unwrap(), (keys(turn) + " ").as_bytes());
        }
    }
}

/// Takes every commit, and leaves it to the test to say when they are on disk.
struct SlowDisk;

impl skelf_table::Journal for SlowDisk {
    fn append(
        &self,
        _previous: u64,
        _version: u64,
        _changes: skelf_table::Changes<'_>,
    ) -> std::result::Result<(), skelf_table::Error> {
        Ok(())
    }
}

#[test]
fn no_reply_shows_a_durable_write_before_it_is_on_disk_and_a_neighbour_does_not_wait() {
    for seed in seeds(3) {
        let (mut sim, _, neighbour) = start(seed, faulty(), &[]);
        let key = sim.add_tenant(skelf_engine::Policy { durable: true, ..skelf_sim::policy() });
        let (tenant, client) = (sim.tenant(&key), sim.client(&key));
        tenant.heap().set_journal(Some(Arc::new(SlowDisk)));
        sim.push(&key, &probe());
        sim.submit(client, &request::put(0, b"k", b"new"), plain());
        while tenant.unflushed().is_none() {
            sim.run_for(MS);
        }
        let mut keys = Vec::new();
        for read in [
            request::get(0, b"k"),
            request::multiget(&mut keys, 0, &[b"k"]),
            request::scan(None, b"", 0),
            request::put_with(0, b"k", b"", Meta::default(), Some(0)),
            request::call("probe.lengths", b"k"),
        ] {
            let options = Options { at: At::Server, ..within_ms(200) };
            let code = code(sim.execute(client, &read, options));
            assert!(matches!(code, ErrorCode::Unreachable | ErrorCode::OutcomeUnknown), "{read:?}");
        }
        put(&mut sim, neighbour, b"k", b"mine").unwrap();
        tenant.heap().set_flushed(tenant.unflushed().unwrap());
        sim.store().journal_flushed();
        let [written] = sim.drain().try_into().unwrap();
        assert_eq!(written.unwrap().into_version().unwrap(), tenant.heap().version());
    }
}

#[test]
fn only_a_write_that_was_sent_has_an_unknown_outcome() {
    let (mut sim, key, client) = start(0, Setup::default(), &[]);
    put(&mut sim, client, b"k", b"old").unwrap();
    sim.set_faults(Faults { reply_loss: 1.0, ..Faults::default() });
    let (write, newcomer) = (request::put(0, b"k", b"new"), sim.client(&key));
    assert_eq!(code(sim.execute(client, &write, within_ms(100))), ErrorCode::OutcomeUnknown);
    assert_eq!(
        code(sim.execute(client, &request::get(0, b"k"), within_ms(300))),
        ErrorCode::Unreachable
    );
    let unsent = request::put(0, b"k", b"unsent");
    assert_eq!(code(sim.execute(client, &unsent, within_ms(100))), ErrorCode::Unreachable);
    assert_eq!(code(sim.execute(newcomer, &unsent, within_ms(100))), ErrorCode::Unreachable);
    sim.set_faults(Faults::default());
    assert_eq!(value(&mut sim, client, b"k").unwrap(), b"new");
    assert_eq!(value(&mut sim, newcomer, b"k").unwrap(), b"new");
}

#[test]
fn a_call_that_outlives_its_deadline_costs_the_connection_nothing() {
    let (mut sim, _, client) = start(0, Setup::default(), &[probe()]);
    let endless = request::call("probe.misbehave", b"loop");
    let options = Options { ordered: true, ..within_ms(5) };
    sim.submit(client, &endless, options);
    sim.submit(client, &request::put(0, b"k", b"after"), ordered(At::Server));
    let [endless, after] = sim.drain().try_into().unwrap();
    assert_eq!(code(endless), ErrorCode::OutcomeUnknown);
    after.unwrap();
    sim.run_for(10 * MS);
    assert_eq!(sim.counters(client).connections_lost, 0);
}

#[test]
fn after_a_restart_reads_are_sent_again_and_writes_are_not() {
    for seed in seeds(10) {
        let (mut sim, key, client) = start(seed, faulty(), &[]);
        let sibling = sim.connect_beside(client, &key);
        put(&mut sim, sibling, b"warm", b"").unwrap();
        put(&mut sim, client, b"warm", b"").unwrap();
        sim.set_faults(Faults { reply_loss: 1.0, ..Faults::default() });
        sim.submit(client, &request::put(0, b"once", b"1"), plain());
        sim.submit(client, &request::get(0, b"once"), plain());
        sim.run_for(MS);
        sim.restart();
        sim.set_faults(Faults::each(0.1));
        let [write, read] = sim.drain().try_into().unwrap();
        assert_eq!((code(write), read), (ErrorCode::OutcomeUnknown, Ok(Reply::Record(None))));
        // The sibling is checked before it carries a write, so that write's outcome is known.
        put(&mut sim, sibling, b"next", b"2").unwrap();
        assert_eq!(value(&mut sim, client, b"next").unwrap(), b"2");
        assert_eq!(value(&mut sim, client, b"once"), None);
    }
}

#[test]
fn an_idle_client_writes_without_error_after_a_restart_or_an_expired_connection() {
    let (mut sim, _, client) = start(0, faulty(), &[extensions::shipped("counter")]);
    assert_eq!(call(&mut sim, client, "counter.add", b"n 5", At::Client).unwrap(), b"5");
    sim.restart();
    sim.run_for(1000 * MS);
    assert_eq!(call(&mut sim, client, "counter.add", b"n 1", At::Server).unwrap(), b"1");
    sim.run_for(130_000 * MS);
    assert_eq!(sim.store().stats().connections, 0);
    assert_eq!(call(&mut sim, client, "counter.add", b"n 1", At::Server).unwrap(), b"2");
    assert_eq!(sim.counters(client).connections_lost, 2);
}

#[test]
fn bad_requests_get_their_own_errors_and_lose_nothing() {
    let (mut sim, key, client) = start(0, Setup::default(), &[extensions::shipped("counter")]);
    put(&mut sim, client, b"k", b"kept").unwrap();
    assert_eq!(code(put(&mut sim, client, b"", b"")), ErrorCode::Invalid);
    assert_eq!(code(put(&mut sim, client, &[1; 1025], b"")), ErrorCode::TooLarge);
    assert_eq!(code(put(&mut sim, client, b"k", &vec![1; (1 << 20) + 1])), ErrorCode::TooLarge);
    for (name, at) in
        ["counter.nothing", "nothing.add", "counter", ""].map(|n| PLACES.map(|at| (n, at))).concat()
    {
        assert_eq!(
            call(&mut sim, client, name, b"", at).unwrap_err().code(),
            ErrorCode::UnknownFunction
        );
    }
    let impostor = sim.client(&TenantKey { secret: skelf_wire::Secret([0; 32]), ..key });
    assert_eq!(code(put(&mut sim, impostor, b"k", b"stolen")), ErrorCode::Denied);
    assert_eq!(value(&mut sim, client, b"k").unwrap(), b"kept");
}
