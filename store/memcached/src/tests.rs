//! What needs a clock, a full heap or a disk. The end-to-end tests compare the rest with memcached.

use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};
use core::sync::atomic::Ordering::Relaxed;

use skelf_engine::{AccessKey, Policy};
use skelf_wire::stream::{Next, OUTPUT_PAUSE_BYTES};
use skelf_wire::{Limits, MAX_VALUE_BYTES, Role, Secret};

use crate::fuzz::{Client, Rig};

struct Session(Rig, Client);

impl Session {
    fn with(policy: Policy) -> Self {
        let rig = Rig::new(16 << 20, policy);
        let client = rig.connect(Some(rig.tenant.clone()));
        Self(rig, client)
    }

    fn new() -> Self {
        Self::with(Policy::default())
    }

    /// Lines end in `|`, both ways.
    fn ask(&mut self, request: &str) -> String {
        let reply = self.0.send(&mut self.1, request.replace('|', "\r\n").as_bytes());
        String::from_utf8(reply).unwrap().replace("\r\n", "|")
    }

    fn set(&mut self, key: &str, len: usize) -> String {
        self.ask(&format!("set {key} 0 0 {len}|{}|", "x".repeat(len)))
    }

    fn wait_ms(&self, ms: u64) {
        self.0.clock.now_ms.fetch_add(ms, Relaxed);
    }
}

fn small(evict: bool) -> Policy {
    Policy {
        limits: Limits { memory_bytes: 1 << 20, ..Limits::default() },
        evict,
        ..Policy::default()
    }
}

#[test]
fn relative_and_absolute_expiry_hold_to_the_millisecond() {
    let mut session = Session::new();
    session
        .ask("set a 0 10 1|v|set b 0 1800000020 1|v|set c 0 10 1|v|touch c 0|set d 0 2592001 1|v|");
    session.wait_ms(9_999);
    assert_eq!(session.ask("mg a t|mg b t|mg c t|mg d t|"), "HD t1|HD t11|HD t-1|EN|");
    session.wait_ms(1);
    assert_eq!(session.ask("mg a|mg b|add a 0 0 1|v|"), "EN|HD|STORED|");
    session.wait_ms(10_000);
    assert_eq!(session.ask("mg b|mg c|"), "EN|HD|");
}

#[test]
fn a_delayed_flush_takes_what_was_stored_before_its_time() {
    let mut session = Session::new();
    assert_eq!(session.ask("ms a 1|v|flush_all 5|"), "HD|OK|");
    session.wait_ms(4_999);
    assert_eq!(session.ask("ms b 1|v|mg a|"), "HD|HD|");
    session.wait_ms(1);
    assert_eq!(session.ask("ms c 1|v|mg a|mg b|"), "HD|EN|EN|");
    session.wait_ms(60_000);
    assert_eq!(session.ask("mg c|"), "HD|");
}

#[test]
fn counters_wrap_upwards_stop_at_zero_and_are_never_padded() {
    let reply = Session::new()
        .ask("ms n 3|100|decr n 99|get n|decr n 5|incr n 18446744073709551615|incr n 3|");
    assert_eq!(reply, "HD|1|VALUE n 0 1|1|END|0|18446744073709551615|2|");
}

#[test]
fn a_value_may_have_exactly_one_mebibyte() {
    let mut session = Session::new();
    assert_eq!(session.set("a", MAX_VALUE_BYTES), "STORED|");
    assert_eq!(session.set("a", MAX_VALUE_BYTES + 1), "SERVER_ERROR object too large for cache|");
    assert_eq!(session.ask("append a 0 0 1|x|mg a s|"), "NOT_STORED|HD s1048576|");
}

#[test]
fn a_full_tenant_refuses_and_loses_nothing_while_a_cache_evicts() {
    let (mut store, mut cache) = (Session::with(small(false)), Session::with(small(true)));
    let stored = (0..).find(|key| store.set(&format!("{key}"), 1000) != "STORED|").unwrap();
    assert_eq!(store.set("0", 50_000), "SERVER_ERROR out of memory storing object|");
    assert!(
        stored > 500 && (0..stored).all(|key| store.ask(&format!("mg {key} s|")) == "HD s1000|")
    );

    for key in 0..3 * stored {
        assert_eq!(cache.ask("get hot|add hot 0 0 1|v|").contains("VALUE"), key > 0);
        assert_eq!(cache.set(&format!("{key}"), 1000), "STORED|");
    }
    assert_eq!(cache.ask("mg 0|"), "EN|");
    assert!(cache.set("hot", MAX_VALUE_BYTES + 1).starts_with("SERVER_ERROR"));
    assert_eq!(cache.ask("mg hot|"), "EN|", "a cache drops a value that could not be replaced");
}

#[test]
fn a_frozen_tenant_serves_reads_and_says_why_it_refuses_writes() {
    let mut session = Session::new();
    session.set("a", 1);
    session.0.store.set_policy(&session.0.tenant, Policy { frozen: true, ..Policy::default() });
    let refusal = "SERVER_ERROR the tenant is not taking writes|";
    assert_eq!(session.ask("ms a 1|v|delete a|flush_all|mg a v|"), refusal.repeat(3) + "VA 1|x|");
}

#[test]
fn a_durable_tenants_reply_waits_for_the_disk_but_not_for_ever() {
    struct Log;
    impl skelf_table::Journal for Log {
        fn append(
            &self,
            _: u64,
            _: u64,
            _: skelf_table::Changes<'_>,
        ) -> Result<(), skelf_table::Error> {
            Ok(())
        }
    }
    let mut session = Session::with(Policy { durable: true, ..Policy::default() });
    let heap = session.0.tenant.heap().clone();
    heap.set_journal(Some(alloc::sync::Arc::new(Log)));
    assert_eq!(
        (session.ask("ms a 1|v|"), session.ask(""), session.1.next),
        ("".into(), "".into(), Next::Waiting)
    );
    heap.set_flushed(heap.version());
    assert_eq!(session.ask(""), "HD|");
    assert_eq!(session.ask("mg a|"), "HD|");

    assert_eq!(session.ask("ms b 1|v|"), "");
    session.wait_ms(29_999);
    assert_eq!((session.ask(""), session.1.next), ("".into(), Next::Waiting));
    session.wait_ms(1);
    assert_eq!((session.ask(""), session.1.next), ("".into(), Next::Close));
}

#[test]
fn one_turn_is_bounded_however_much_a_request_asks_for() {
    let mut session = Session::new();
    session.set("a", 10_000);
    for key in ["a", "absent"] {
        let request = format!("get{}\r\n", format!(" {key}").repeat(2000));
        let (mut connection, mut output) =
            (session.0.server.open(Some(session.0.tenant.clone())), Vec::new());
        let progress =
            session.0.server.advance(&mut connection, None, request.as_bytes(), &mut output);
        assert!(progress.next == Next::More && progress.consumed < request.len() / 2);
        assert!(output.len() < OUTPUT_PAUSE_BYTES + 11_000);
    }
    assert_eq!(
        session.ask(&format!("get{}|", " a absent".repeat(100))).matches("VALUE").count(),
        100
    );
    assert_eq!(
        (session.ask(&"x".repeat(9000)), session.1.next),
        ("CLIENT_ERROR line too long|".into(), Next::Close)
    );
}

#[test]
fn a_browsers_post_is_not_taken_for_commands() {
    let mut session = Session::new();
    assert_eq!(
        (session.ask("POST / HTTP/1.1||ms a 1|v|"), session.1.next),
        ("".into(), Next::Close)
    );
    assert_eq!(session.0.tenant.heap().stats().records, 0);
}

#[test]
fn stats_count_only_the_tenant_that_logged_in() {
    let mut session = Session::new();
    session.ask("ms a 1|v|get a a b|");
    assert!(session.ask("stats|").contains("STAT get_hits 2|STAT get_misses 1|STAT cmd_set 1|"));
    let other = session.0.store.add_tenant(2, "two words", Policy::default(), None).unwrap();
    other.add_key(AccessKey { id: 1, role: Role::Data, secret: Secret([0xab; 32]) });
    session.1 = session.0.connect(None);
    assert_eq!(session.ask("stats|flush_all|"), "CLIENT_ERROR unauthenticated|".repeat(2));
    assert_eq!(
        session.ask(&format!("set x 0 0 74|two words {}|get a|", "ab".repeat(32))),
        "STORED|END|"
    );
    let stats = session.ask("stats|");
    assert!(stats.contains("STAT curr_items 0|") && stats.contains("STAT get_hits 0|"), "{stats}");
}

#[test]
fn replies_do_not_depend_on_where_the_stream_is_cut() {
    let text = "set a 1 100 2\r\n12\r\ngets a b  a\r\nincr a 5\r\nappend a 0 0 1 noreply\r\nx\r\ngat 9 a\r\nmg YQ== b v t N5 R99 k\r\n\
                ms a 1 C1 I q\r\n7\r\nma a v D3 MD\r\nmd a I T5\r\nme a\r\nset a 0 0 1999999\r\n";
    let packet = |opcode: u8, extras: u8, value: u8| {
        let head = [0x80, opcode, 0, 1, extras, 0, 0, 0, 0, 0, 0, extras + 1 + value];
        [&head[..], &vec![0; 12 + usize::from(extras)], &vec![b'1'; 1 + usize::from(value)]]
            .concat()
    };
    let binary = [
        (1, 8, 3),
        (0x0d, 0, 0),
        (5, 20, 0),
        (0x0e, 0, 2),
        (0x23, 4, 0),
        (0x55, 2, 2),
        (0x21, 0, 5),
        (4, 0, 0),
    ];
    let samples =
        [text.into(), binary.map(|(opcode, extras, value)| packet(opcode, extras, value)).concat()];
    let mut rng = fastrand::Rng::with_seed(1);
    for round in 0..1500 {
        let mut bytes: Vec<u8> = samples[round % 2].clone();
        for _ in 0..rng.u8(..4) {
            let (to, from) = (rng.usize(..bytes.len()), rng.usize(..bytes.len()));
            bytes[to] = if rng.bool() { bytes[from] } else { rng.u8(..) };
        }
        bytes.push(rng.u8(..));
        crate::fuzz::fuzz(&bytes);
    }
}
