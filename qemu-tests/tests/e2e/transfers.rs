//! `export` and `import`.

use std::collections::BTreeSet;

use skelf_client::{Meta, Ttl};
use skelf_qemu_tests::{Outcome, Server};

#[test]
fn export_import_and_export_again_give_the_same_records() {
    let (first, second) = (Server::shared().tenant(), Server::shared().tenant());
    let (mut client, mut rng) = (first.client(), fastrand::Rng::with_seed(1));
    for n in 0..300u32 {
        let mut value = vec![0; if n == 0 { 1 << 20 } else { rng.usize(..100) }];
        rng.fill(&mut value);
        let text = format!("\"naïve\"\n{n}").into_bytes();
        let (key, value) =
            if n % 2 == 0 { (n.to_be_bytes().into(), value) } else { (text.clone(), text) };
        let expiry = if n % 3 == 0 { Ttl::AfterMs(86_400_000) } else { Ttl::Never };
        client
            .put_with([0, 1, u64::MAX][rng.usize(..3)], &key, &value, Meta { flags: n % 5, expiry })
            .unwrap();
    }
    first.skelf(["export", "-o", "records.jsonl"]).ok();
    let file = std::fs::File::open(first.path("records.jsonl")).unwrap();
    Outcome::of(second.command().args(["import", "-"]).stdin(file)).ok();

    let before = std::fs::read_to_string(first.path("records.jsonl")).unwrap();
    let after = second.skelf(["export"]).ok();
    assert_eq!((before.lines().count(), before.matches("expires_at_ms").count()), (300, 100));
    assert!(before.lines().collect::<BTreeSet<_>>() == after.lines().collect());
}

#[test]
fn a_spreadsheet_imports_and_the_last_line_for_a_key_wins() {
    let tenant = Server::shared().tenant();
    let rewrites: String = (1..=400).map(|n| format!("count;{n};\r\n")).collect();
    tenant.write(
        "sheet.csv",
        format!("\u{feff}Key;Value;Table\r\n\r\ncity;\"Zürich; CH\";2\r\n{rewrites};;\r\n"),
    );
    tenant.skelf(["import", "sheet.csv"]).ok();
    assert_eq!(tenant.skelf(["get", "city", "--table", "2"]).ok(), "Zürich; CH");
    assert_eq!(tenant.skelf(["get", "count"]).ok(), "400");
}

#[test]
fn a_file_with_a_bad_line_imports_nothing() {
    let tenant = Server::shared().tenant();
    tenant.write("bad.jsonl", "{\"key\":\"a\",\"value\":\"1\"}\n\n{\"key\":\"b\"}\n");
    tenant.skelf(["import", "bad.jsonl"]).fails_with("line 3");
    assert_eq!(tenant.skelf(["export"]).ok(), "");
}

#[test]
fn an_import_that_fills_the_tenant_says_how_far_it_got() {
    let tenant = Server::shared().tenant_with("--memory 512K");
    let rows: String = (0..1000).map(|n| format!("{n},{}\n", "x".repeat(1000))).collect();
    tenant.write("large.csv", format!("key,value\n{rows}"));
    let message = tenant.skelf(["import", "large.csv"]).fails();
    let stored = tenant.stats().records;
    assert!(message.contains(&format!("{stored} records stored: line ")), "{stored}: {message}");
}
