//! `tenant move`, from the host under test to a Linux server.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use skelf_control::Fingerprint;
use skelf_qemu_tests::{Background, Host, Options, Server, Tenant, wait_until};

use crate::extensions::saying;

/// A server that trusts the shared server's operator, who knows it as the profile `name`.
fn target(name: &str, trusts_builder: bool) -> Server {
    let source = Server::shared();
    let keys = source.skelf(["keys"]).ok();
    let config = keys.lines().filter(|line| trusts_builder || line.starts_with("operators"));
    let config = Some(config.map(|line| format!("{line}\n")).collect());
    let target = Server::start(Options { host: Host::Linux, config, ..Options::default() });
    let key = Fingerprint(target.existing("default").credential().server_key.unwrap()).to_string();
    source
        .skelf(["profile", "add", name, &target.address().to_string(), "--server-key", &key])
        .ok();
    target
}

fn sorted_export(tenant: &Tenant) -> Vec<String> {
    let mut lines: Vec<_> = tenant.skelf(["export"]).ok().lines().map(String::from).collect();
    lines.sort();
    lines
}

fn filled(records: u32) -> Tenant<'static> {
    let tenant = Server::shared().tenant_with("--memory 33M");
    let rows: String = (0..records).map(|n| format!("{},{n},value {n},{n}\n", 5 + n % 3)).collect();
    tenant.write("rows.csv", format!("table,key,value,flags\n{rows}"));
    tenant.skelf(["import", "rows.csv"]).ok();
    tenant
}

/// One test, since a home runs one move at a time.
#[test]
fn a_tenant_moves_whole_or_stays_whole() {
    let mut trusting = target("trusting", true);
    under_load(&mut trusting);
    killed_and_rerun(&trusting);
    refused(&target("wary", false));
}

fn under_load(target: &mut Server) {
    let tenant = filled(2000);
    for word in ["one", "two"] {
        tenant.push_source("say", &saying(word));
    }
    let acknowledged = AtomicU64::new(0);
    std::thread::scope(|scope| {
        let (mut client, acknowledged) = (tenant.client(), &acknowledged);
        // Each step adds one key and deletes the one before, until the source refuses.
        scope.spawn(move || {
            for n in 1u64.. {
                use skelf_wire::{Change, Key, List, Request, Write};
                let (new, old) = (n.to_string(), (n - 1).to_string());
                let writes = [
                    Write {
                        key: Key { table: 0, key: new.as_bytes() },
                        change: Some(Change::default()),
                    },
                    Write { key: Key { table: 0, key: old.as_bytes() }, change: None },
                ];
                match client.execute(
                    &Request::MultiPut(List::build(&mut Vec::new(), writes)),
                    Default::default(),
                ) {
                    Ok(_) => acknowledged.store(n, SeqCst),
                    Err(_) => return,
                }
            }
        });
        wait_until("the writer has started", || acknowledged.load(SeqCst) > 0);
        let moved = tenant.skelf(["tenant", "move", &tenant.name, "--to", "trusting"]);
        let remains = tenant.skelf(["tenant", "remove", &tenant.name]);
        moved.ok();
        remains.fails();
    });
    target.kill();
    target.restart();
    let moved = target.existing(&tenant.name);
    assert_eq!(moved.skelf(["scan"]).ok(), format!("{}\n", acknowledged.load(SeqCst)));
    assert_eq!(sorted_export(&moved).len(), 2001);
    assert!(moved.skelf(["tenant", "show"]).ok().contains("33M"));
    moved.skelf(["put", "writable", "yes"]).ok();
    assert_eq!(moved.skelf(["call", "say.word"]).ok(), "two");
    moved.skelf(["rollback", "say"]).ok();
    assert_eq!(moved.skelf(["call", "say.word"]).ok(), "one");
}

fn killed_and_rerun(target: &Server) {
    for moment in ["copied", "pausing writes"] {
        let tenant = filled(3000);
        let mut expected = sorted_export(&tenant);
        let words = ["tenant", "move", &tenant.name, "--to", "trusting"];
        let mut command = tenant.command();
        command.args(words);
        let mut mover = Background::start(command);
        mover.expect(moment);
        mover.signal(libc::SIGKILL);
        mover.wait();

        let writes = |profile| {
            tenant.skelf(["--profile", profile, "put", "late", "x"]).output.status.success()
        };
        let (at_source, at_target) = (writes("local"), writes("trusting"));
        assert!(!(at_source && at_target), "two copies take writes");
        if at_source || at_target {
            expected.insert(0, r#"{"table":0,"key":"late","value":"x"}"#.into());
        }
        // On a slow machine the kill can come after the end.
        if !at_target {
            tenant.skelf(words).ok();
        }
        assert!(sorted_export(&target.existing(&tenant.name)) == expected);
        tenant.skelf(["tenant", "show"]).fails_with("no tenant");
    }
}

fn refused(wary: &Server) {
    let tenant = filled(10);
    tenant.push_source("say", &saying("one"));
    let words = ["tenant", "move", &tenant.name, "--to", "wary"];
    tenant.skelf(words).fails_with("the target refused the extension say");
    wary.skelf(["tenant", "add", &tenant.name]).ok();
    tenant.skelf(words).fails_with("already has a tenant");
    tenant.skelf(["put", "writable", "yes"]).ok();
    assert_eq!(sorted_export(&tenant).len(), 11);
}
