//! Plain operations.

use std::collections::BTreeSet;

use skelf_qemu_tests::{Server, wait_until};

#[test]
fn a_record_is_put_read_and_deleted_in_its_own_table() {
    let tenant = Server::shared().tenant();
    tenant.skelf(["put", "greeting", "hello"]).ok();
    tenant.skelf(["put", "greeting", "-7", "--table", "7"]).ok();
    assert_eq!(tenant.skelf(["get", "greeting"]).ok(), "hello");
    tenant.skelf(["delete", "greeting"]).ok();
    tenant.skelf(["get", "greeting"]).fails_with("no such key");
    tenant.skelf(["delete", "greeting"]).fails_with("no such key");
    assert_eq!(tenant.skelf(["get", "greeting", "--table", "7"]).ok(), "-7");
}

#[test]
fn a_value_of_one_mebibyte_comes_back_byte_for_byte() {
    let tenant = Server::shared().tenant();
    let mut value = vec![0; 1 << 20];
    fastrand::Rng::with_seed(1).fill(&mut value);
    tenant.write("value", &value);
    let key = "k".repeat(1024);
    tenant.skelf(["put", &key, "--file", "value"]).ok();
    assert!(tenant.skelf(["get", &key]).bytes() == value);
    tenant.push_shipped("basic");
    assert!(tenant.skelf(["call", "basic.get", &key]).bytes() == value);
    assert!(tenant.skelf(["call", "basic.echo", "--file", "value"]).bytes() == value);
}

#[test]
fn a_scan_lists_each_matching_key_on_a_line_of_its_own() {
    let tenant = Server::shared().tenant();
    let rows: String = (0..1500).map(|n| format!("{}{n},v\n", ["a", "b"][n % 2])).collect();
    tenant.write("rows.csv", format!("key,value\n{rows}"));
    tenant.skelf(["import", "rows.csv"]).ok();
    let listed = tenant.skelf(["scan", "--prefix", "a"]).ok();
    let expected: BTreeSet<_> = (0..1500).step_by(2).map(|n| format!("a{n}")).collect();
    assert_eq!(listed.lines().map(String::from).collect::<BTreeSet<_>>(), expected);
    assert_eq!(listed.lines().count(), expected.len());

    tenant.skelf(["put", "--hex-key", "1b0aff", "x\ty", "--table", "1"]).ok();
    assert_eq!(tenant.skelf(["scan", "--table", "1", "--values"]).ok(), "\\x1b\\n\\xff\tx\\ty\n");
}

#[test]
fn a_record_expires_and_its_neighbour_stays() {
    let tenant = Server::shared().tenant();
    tenant.skelf(["put", "brief", "x", "--ttl", "200ms"]).ok();
    tenant.skelf(["put", "lasting", "y", "--ttl", "24h"]).ok();
    let mut client = tenant.client();
    wait_until("the record expires", || client.get(0, b"brief").unwrap().is_none());
    assert_eq!(tenant.skelf(["scan"]).ok(), "lasting\n");
}
