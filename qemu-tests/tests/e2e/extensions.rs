//! Building, pushing, calling and replacing extensions.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use skelf_qemu_tests::{Background, Outcome, Server, command, repository, scratch};

/// An extension whose function `word` replies with `word`.
pub fn saying(word: &str) -> String {
    format!(
        "use skelf_sdk::{{Db, Result}};\npub async fn word(db: &Db) -> Result<()> {{ db.resp(b\"{word}\") }}\n"
    )
}

#[test]
fn a_push_replaces_and_a_rollback_returns() {
    let tenant = Server::shared().tenant();
    for word in ["one", "two"] {
        tenant.push_source("say", &saying(word));
        assert_eq!(tenant.skelf(["call", "say.word"]).ok(), word);
    }
    let listed = tenant.skelf(["list"]).ok();
    let row: Vec<_> = listed.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!((&row[..3], row.last()), (&["say", "2", "1"][..], Some(&"word")));
    tenant.skelf(["rollback", "say"]).ok();
    assert_eq!(tenant.skelf(["call", "say.word"]).ok(), "one");
    tenant.skelf(["remove", "say"]).ok();
    tenant.skelf(["call", "say.word"]).fails_with("no such function");
}

#[test]
fn a_changed_or_foreign_artifact_is_refused() {
    let tenant = Server::shared().tenant();
    let source = tenant.write("say.rs", saying("one"));
    tenant.skelf(["build", "say.rs", "-o", "good"]).ok();
    tenant.skelf(["push", "good"]).ok();

    let mut artifact = std::fs::read(tenant.path("good")).unwrap();
    let middle = artifact.len() / 2;
    artifact[middle] ^= 1;
    tenant.write("changed", artifact);
    tenant.skelf(["push", "changed"]).fails_with("signature");

    let stranger = scratch();
    Outcome::of(
        command(stranger.path()).arg("build").arg(source).arg("-o").arg(tenant.path("foreign")),
    )
    .ok();
    tenant.skelf(["push", "foreign"]).fails_with("refused");
    assert_eq!(tenant.skelf(["call", "say.word"]).ok(), "one");
}

#[test]
fn a_compile_error_points_at_the_users_line() {
    let tenant = Server::shared().tenant();
    tenant.write("typo.rs", saying("one").replace("db.resp", "\n\ndb.rsep"));
    tenant.skelf(["push", "typo.rs"]).fails_with("typo.rs:4");
}

#[test]
fn a_new_extension_pushes_as_it_is() {
    let tenant = Server::shared().tenant();
    tenant.skelf(["new", "fresh"]).ok();
    assert!(tenant.skelf(["push", "fresh"]).ok().starts_with("pushed fresh version 1"));
    tenant.skelf(["new", "fresh"]).fails_with("fresh");
}

#[test]
fn the_friends_graph_agrees_with_a_model_wherever_the_calls_run() {
    let tenant = Server::shared().tenant();
    tenant.push(&repository("extensions/friends"));
    let mut rng = fastrand::Rng::with_seed(1);
    let mut graph = BTreeMap::<u32, BTreeSet<u32>>::new();
    let (mut edges, mut added) = (String::new(), String::new());
    for _ in 0..1000 {
        let a = rng.u32(..200);
        let b = (a + rng.u32(1..200)) % 200;
        graph.entry(b).or_default().insert(a);
        added += if graph.entry(a).or_default().insert(b) { "1\n" } else { "0\n" };
        edges += &format!("{a} {b}\n");
    }
    tenant.write("edges", edges);
    assert_eq!(tenant.skelf(["call", "friends.add", "--each-line", "edges"]).ok(), added);

    let near = &graph[&7];
    let far: BTreeSet<_> = near.iter().flat_map(|friend| &graph[friend]).collect();
    let reach = far.into_iter().filter(|person| **person != 7 && !near.contains(person)).count();
    let mutual = near.intersection(&graph[&8]).count();
    for at in ["auto", "server", "client"] {
        for (name, args, answer) in
            [("count", "7", near.len()), ("mutual", "7 8", mutual), ("reach", "7", reach)]
        {
            let reply = tenant.skelf(["call", &format!("friends.{name}"), args, "--at", at]).ok();
            assert_eq!(reply, answer.to_string(), "{name} at {at}");
        }
    }
    assert!(tenant.stats().calls.client_commits >= 3);
}

#[test]
fn each_line_keeps_its_order_and_names_the_lines_that_fail() {
    let tenant = Server::shared().tenant();
    tenant.push_shipped("counter");
    tenant.write("calls", format!("\u{feff}{}\r\nn nonsense\r\nn 1", "n 1\r\n".repeat(500)));
    let outcome = tenant.skelf(["call", "counter.add", "--each-line", "calls"]);
    let counts: String = (1..=500).map(|n| format!("{n}\n")).collect();
    assert_eq!(String::from_utf8_lossy(&outcome.output.stdout), counts + "\n501\n");
    let message = outcome.fails();
    assert!(
        message.contains("line 502:") && message.contains("1 of 502 calls failed"),
        "{message}"
    );
    tenant
        .skelf(["call", "counter.absent", "--each-line", "calls"])
        .fails_with("line 1: no such function");
}

#[test]
fn each_line_answers_a_pipe_line_by_line() {
    let tenant = Server::shared().tenant();
    tenant.push_shipped("counter");
    let mut call = tenant.command();
    call.args(["call", "counter.add", "--each-line", "-"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut child = skelf_qemu::TiedChild::spawn(call).unwrap();
    let mut replies = BufReader::new(child.stdout.take().unwrap()).lines();
    for total in ["5", "10"] {
        child.stdin.as_mut().unwrap().write_all(b"n 5\n").unwrap();
        assert_eq!(replies.next().unwrap().unwrap(), total);
    }
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_dry_run_shows_its_reads_and_writes_and_commits_nothing() {
    let tenant = Server::shared().tenant();
    tenant.push_shipped("counter");
    let outcome = tenant.skelf(["call", "counter.add", "hits 3", "--dry-run", "--trace"]);
    let trace = outcome.stderr();
    assert!(trace.contains("\"hits\": absent") && trace.contains("\"hits\" = "), "{trace}");
    assert_eq!(outcome.ok(), "3");
    assert_eq!(tenant.skelf(["export"]).ok(), "");
}

#[test]
fn a_watch_pushes_every_save_and_outlasts_a_mistake() {
    let tenant = Server::shared().tenant();
    tenant.write("say.rs", saying("one"));
    let mut push = tenant.command();
    push.args(["push", "say.rs", "--watch"]);
    let watch = Background::start(push);
    watch.expect("pushed say version 1");
    tenant.write("say.rs", "pub async fn word(");
    watch.expect("error");
    assert_eq!(tenant.skelf(["call", "say.word"]).ok(), "one");
    tenant.write("say.rs", saying("two"));
    watch.expect("pushed say version 2");
    assert_eq!(tenant.skelf(["call", "say.word"]).ok(), "two");
}
