//! Misbehaving extensions, each run beside a tenant who checks every answer that it gets.

#[path = "../../rogues/refused.rs"]
mod refused;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use skelf_client::{At, Client, Error, Options, request};
use skelf_control::{Request, Response};
use skelf_qemu_tests::{
    Options as ServerOptions, PATIENCE, Server, Tenant, repository, wait_until,
};
use skelf_wire::ErrorCode;

/// Each function, its error's code, and words that only its kind of error has.
const QUICK_FAULTS: &[(&str, ErrorCode, &str)] = &[
    ("never_wake", ErrorCode::Fault, "never wakes"),
    ("panic", ErrorCode::Fault, "rogue 0"),
    ("divide_by_zero", ErrorCode::Fault, "divide by zero"),
    ("overflow_the_stack", ErrorCode::Fault, "stack overflow"),
    ("overflow_in_store_calls", ErrorCode::Fault, "stack overflow"),
    ("leap_the_stack_guard", ErrorCode::Fault, "stack overflow"),
    ("trap", ErrorCode::Fault, "illegal instruction"),
    ("exhaust_the_arena", ErrorCode::Fault, "arena"),
    ("ask_for_everything", ErrorCode::Fault, "arena"),
    ("fail", ErrorCode::Application, "changed my mind"),
];
const FLOODS: &[(&str, ErrorCode, &str)] = &[
    ("flood_the_reply", ErrorCode::Fault, "reply is too large"),
    ("flood_the_write_set", ErrorCode::Fault, "write set"),
];
const RUNAWAYS: &[(&str, ErrorCode, &str)] = &[
    ("spin", ErrorCode::Fault, "watchdog"),
    ("spin_in_store_calls", ErrorCode::Fault, "watchdog"),
    ("spin_in_the_allocator", ErrorCode::Fault, "watchdog"),
    ("spin_yielding", ErrorCode::Fault, "CPU time"),
];

/// Limits that no honest call meets, however slow the machine.
const ROOMY: &str = "--watchdog 30s --call-cpu 60s --call-elapsed 100s";

fn at_the_server() -> Options {
    Options { at: At::Server, ..Options::default() }
}

fn rogue<'a>(server: &'a Server, limits: &str) -> (Tenant<'a>, Client) {
    let tenant = server.tenant_with(limits);
    tenant.push(&repository("qemu-tests/rogues/rogue.rs"));
    let mut client = tenant.client();
    client.put(0, b"held", &[1; 2000]).unwrap();
    (tenant, client)
}

/// Runs `mischief` while a neighbour writes, reads and calls, and finds every answer right.
fn beside_a_neighbour(server: &Server, mischief: impl FnOnce()) {
    struct Done<'a>(&'a AtomicBool);
    impl Drop for Done<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }

    let neighbour = server.tenant_with(ROOMY);
    neighbour.push_shipped("counter");
    let (mut client, done) = (neighbour.client(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for round in 1u64.. {
                let (last, value) =
                    (done.load(Relaxed), format!("{round:0>width$}", width = round as usize % 700));
                client.put(0, b"left-behind", value.as_bytes()).unwrap();
                let count = client.call_with("counter.add", b"rounds 1", at_the_server()).unwrap();
                assert_eq!(count, round.to_string().as_bytes());
                assert_eq!(client.get(0, b"left-behind").unwrap().unwrap().value, value.as_bytes());
                if last {
                    break;
                }
            }
        });
        let _done = Done(&done);
        mischief();
    });
}

#[track_caller]
fn assert_fault(error: &Error, &(function, code, words): &(&str, ErrorCode, &str)) {
    assert!(
        error.code() == code && error.message().contains(words),
        "{function}: {:?}: {error}",
        error.code()
    );
}

/// Calls a rogue, waiting out the throttling that earlier ones have earned.
fn provoke(client: &mut Client, function: &str) -> Error {
    let mut error = None;
    wait_until("the tenant may call again", || {
        error =
            Some(client.call_with(&format!("rogue.{function}"), b"", at_the_server()).unwrap_err());
        error.as_ref().is_some_and(|error| error.code() != ErrorCode::Throttled)
    });
    error.unwrap()
}

#[test]
fn each_fault_has_its_own_error_and_leaves_no_write() {
    let server = Server::shared();
    let (_tenant, mut client) = rogue(server, ROOMY);
    beside_a_neighbour(server, || {
        for fault in QUICK_FAULTS.iter().chain(FLOODS) {
            assert_fault(&provoke(&mut client, fault.0), fault);
            assert_eq!(client.get(0, b"left-behind").unwrap(), None, "{}", fault.0);
        }
        let source = std::fs::read_to_string(repository("qemu-tests/rogues/rogue.rs")).unwrap();
        let line = source.lines().position(|line| line.contains("panic!")).unwrap() + 1;
        assert_fault(
            &provoke(&mut client, "panic"),
            &("panic", ErrorCode::Fault, &format!("rogue.rs:{line}")),
        );
    });
    // Nothing is still locked, and the memory that the faults gave back holds nothing of theirs.
    client.put(0, b"left-behind", b"mine").unwrap();
    let (_other, mut other) = rogue(server, ROOMY);
    for client in [&mut client, &mut other] {
        let fresh = client.call_with("rogue.peek", b"", at_the_server()).unwrap();
        assert!(fresh.len() > 200_000 && fresh.iter().all(|byte| *byte == 0));
    }
}

#[test]
fn endless_loops_are_stopped_whether_or_not_they_yield() {
    let server = Server::shared();
    beside_a_neighbour(server, || {
        for fault in RUNAWAYS {
            let limits = if fault.0 == "spin_yielding" {
                "--watchdog 30s --call-cpu 50ms"
            } else {
                "--call-cpu 60s"
            };
            let (_tenant, mut client) = rogue(server, &format!("{limits} --call-elapsed 100s"));
            assert_fault(&provoke(&mut client, fault.0), fault);
            assert_eq!(client.get(0, b"left-behind").unwrap(), None, "{}", fault.0);
        }
    });
}

#[test]
fn a_tenant_that_keeps_tripping_the_watchdog_is_throttled_but_can_still_read() {
    let server = Server::shared();
    let (_tenant, mut client) = rogue(server, "");
    beside_a_neighbour(server, || {
        wait_until("the calls are throttled", || {
            client.call_with("rogue.spin", b"", at_the_server()).unwrap_err().code()
                == ErrorCode::Throttled
        });
        assert!(client.get(0, b"held").unwrap().is_some());
    });
}

#[test]
fn memory_is_where_it_began_after_ten_thousand_faults() {
    const WINDOW: usize = 50;
    let server = Server::start(ServerOptions::default());
    let (tenant, mut client) = rogue(&server, ROOMY);
    let mut batch = |batches| {
        for _ in 0..batches {
            let faults = QUICK_FAULTS
                .iter()
                .filter(|fault| fault.1 == ErrorCode::Fault)
                .cycle()
                .take(WINDOW);
            let submit = |fault: &'static (&str, _, _)| {
                let name = format!("rogue.{}", fault.0);
                (client.submit(&request::call(&name, b""), at_the_server()).unwrap(), fault)
            };
            for (ticket, fault) in faults.map(submit).collect::<Vec<_>>() {
                assert_fault(&client.wait(ticket).unwrap_err(), fault);
            }
        }
    };
    let mut admin = server.admin();
    let mut memory = || match admin.request(&Request::Stats { tenant: None }).unwrap() {
        Response::Stats(stats) => stats.store.unwrap(),
        other => panic!("{other:?}"),
    };
    // The first faults leave the heap a spare page for each size of record that they drafted.
    batch(2);
    let (before, own_before) = (memory(), tenant.stats().memory_bytes);
    beside_a_neighbour(&server, || batch(10_000 / WINDOW));
    drop(client);
    let deadline = std::time::Instant::now() + PATIENCE;
    loop {
        let (now, own) = (memory(), tenant.stats());
        if now.memory_used_bytes <= before.memory_used_bytes
            && now.buffer_bytes <= before.buffer_bytes
            && own.memory_bytes <= own_before
        {
            assert_eq!(
                (own.calls.errors, own.records, own.queued),
                (10_000 + 2 * WINDOW as u64, 1, 0)
            );
            break;
        }
        assert!(std::time::Instant::now() < deadline, "{before:?} {own_before}\n{now:?} {own:?}");
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
}

#[test]
fn source_that_breaks_a_rule_is_never_installed() {
    let server = Server::shared();
    let tenant = server.tenant();
    beside_a_neighbour(server, || {
        for (rule, cases) in refused::REFUSED {
            let (text, line) = refused::extension(cases[0]);
            tenant.write("bad.rs", text);
            let report = tenant.skelf(["push", "bad.rs"]).fails();
            let named = |l: &str| {
                l.contains(&format!("bad.rs:{line}:")) && l.contains(&format!("rule `{rule}`"))
            };
            assert!(report.lines().any(named) && report.contains("instead:"), "{rule}: {report}");
        }
    });
    assert!(!tenant.skelf(["list"]).ok().contains("bad"));
}

#[test]
#[ignore = "boots the appliance"]
fn one_core_with_the_least_memory_contains_runaways_and_hoarders() {
    let host = skelf_qemu_tests::Host::Virtio;
    let server =
        Server::start(ServerOptions { host, workers: 0, memory: "256M", ..Default::default() });
    beside_a_neighbour(&server, || {
        let (_spinner, mut client) = rogue(&server, "--call-cpu 60s --call-elapsed 100s");
        assert_fault(&provoke(&mut client, "spin"), &RUNAWAYS[0]);
        // The heap has 66 MiB here, and keeps a third of it from extensions.
        let hoarder = server.tenant_with(&format!("{ROOMY} --arena 1G"));
        let source = "pub async fn take(db: &skelf_sdk::Db) -> skelf_sdk::Result<()> {
            core::hint::black_box(Vec::<u8>::with_capacity(usize::from(db.args()[0]) << 20));
            Ok(())
        }";
        hoarder.push_source("hoard", source);
        let mut client = hoarder.client();
        // The client keeps retrying an overload, so these calls are cut short.
        let brief = Options { timeout: Some(std::time::Duration::from_secs(2)), ..at_the_server() };
        wait_until("the arena is refused", || {
            let error = client.call_with("hoard.take", &[50], brief).unwrap_err();
            error.code() == ErrorCode::Overloaded
        });
        client.call_with("hoard.take", &[8], at_the_server()).unwrap();
    });
}

#[test]
fn the_watchdogs_interrupts_leave_vector_registers_and_the_red_zone_intact() {
    // A leaf function that keeps floats in registers and its array below the stack pointer.
    macro_rules! with_source {
        ($item:item) => {
            $item
            const SOURCE: &str = stringify!($item);
        };
    }
    with_source! {
        #[inline(never)]
        fn churn(rounds: u64) -> f64 {
            let (mut cells, mut sum) = ([1.0f64; 8], 0.5f64);
            let mut round = 0;
            while round < rounds {
                sum = sum * 0.5 + cells[(sum.to_bits() >> 20) as usize % 8];
                cells[round as usize % 8] += 1.0 / sum;
                round += 1;
            }
            sum
        }
    }
    const ROUNDS: u64 = 5_000_000;
    let tenant = Server::shared().tenant_with(ROOMY);
    let entry = "pub async fn run(db: &skelf_sdk::Db) -> skelf_sdk::Result<()> {
        db.resp(&churn(core::str::from_utf8(db.args())?.parse()?).to_le_bytes())
    }";
    tenant.push_source("floats", &format!("{SOURCE}\n{entry}"));
    let reply =
        tenant.client().call_with("floats.run", ROUNDS.to_string().as_bytes(), at_the_server());
    assert_eq!(reply.unwrap(), churn(ROUNDS).to_le_bytes());
}
