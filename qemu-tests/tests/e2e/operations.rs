//! Counters, logs, profiles and the other everyday commands.

use std::process::Command;

use skelf_control::Fingerprint;
use skelf_qemu_tests::{Background, Outcome, Server, command, scratch};

const TALKER: &str = "use skelf_sdk::{Db, Result};
pub async fn say(db: &Db) -> Result<()> {
    db.log(core::str::from_utf8(db.args())?);
    if db.args() == b\"abort\" { Err(\"gave\\x1b[2J up\".into()) } else { Ok(()) }
}";

#[test]
fn stats_and_top_show_a_tenants_calls() {
    let tenant = Server::shared().tenant();
    tenant.push_source("talker", TALKER);
    let mut client = tenant.client();
    client.call("talker.say", b"fine").unwrap();
    client.call("talker.say", b"abort").unwrap_err();
    let stats = tenant.stats();
    assert_eq!(
        (stats.calls.calls, stats.calls.errors, &*stats.functions[0].name),
        (2, 1, "talker.say")
    );
    let text = tenant.skelf(["stats"]).ok();
    let row: Vec<_> = text.lines().last().unwrap().split_whitespace().take(4).collect();
    assert_eq!(row, [&tenant.name, "talker.say", "2", "1"]);

    let mut top = tenant.command();
    top.args(["top", "--interval", "100ms"]);
    let top = Background::start(top);
    skelf_qemu_tests::wait_until("top shows the function", || {
        client.call("talker.say", b"fine").unwrap();
        top.output().contains("talker.say")
    });
}

#[test]
fn logs_follow_without_repeats_and_keep_a_tenants_text_as_text() {
    let tenant = Server::shared().tenant();
    tenant.push_source("talker", TALKER);
    tenant.skelf(["call", "talker.say", "first\nforged line"]).ok();
    let mut logs = tenant.command();
    logs.args(["logs", "-f"]);
    let logs = Background::start(logs);
    let line = logs.expect("first\\nforged line");
    assert!(line.contains("talker.say v1") && line.contains("attempts=1"), "{line}");

    assert!(!tenant.skelf(["call", "talker.say", "abort"]).fails().contains('\x1b'));
    logs.expect("gave\\x1b[2J up");
    assert_eq!(logs.output(), tenant.skelf(["logs"]).ok());
    assert_eq!(logs.output().lines().count(), 3);
}

#[test]
fn a_profile_pins_its_server_and_stands_for_a_key() {
    let server = Server::shared();
    let (tenant, home) = (server.tenant(), scratch());
    tenant.skelf(["put", "key", "value"]).ok();
    let file = tenant.write("key.toml", tenant.credential().to_text());
    let skelf = |words: String| Outcome::of(command(home.path()).args(words.split(' ')));
    skelf(format!("profile add mine --from {}", file.display())).ok();
    std::fs::remove_file(file).unwrap();
    assert_eq!(skelf("get key".into()).ok(), "value");

    let (address, key) = (server.address(), Fingerprint(tenant.credential().server_key.unwrap()));
    skelf(format!("profile add real {address} --server-key {key}")).ok();
    skelf("--profile real tenant list".into()).fails_with("refused");
    std::fs::copy(server.home().join("operator.key"), home.path().join("operator.key")).unwrap();
    skelf("profile use real".into()).ok();
    assert!(skelf("tenant list".into()).ok().contains("default"));

    skelf(format!("profile add impostor {address} --server-key {}", Fingerprint([7; 32]))).ok();
    skelf("--profile impostor tenant list".into()).fails_with(&key.to_string());
    skelf("profile remove impostor".into()).ok();
    let listed = skelf("profile list".into()).ok();
    assert!(listed.contains("*  real") && !listed.contains("impostor"), "{listed}");
}

#[test]
fn bash_completes_a_command() {
    let home = scratch();
    let script = Outcome::of(command(home.path()).args(["completions", "bash"])).ok();
    let ask =
        "COMP_WORDS=(skelf tenant mo); COMP_CWORD=2; _skelf skelf mo tenant; echo ${COMPREPLY[*]}";
    std::fs::write(home.path().join("script"), script + ask).unwrap();
    assert_eq!(Outcome::of(Command::new("bash").arg(home.path().join("script"))).ok(), "move\n");
}

#[test]
fn doctor_names_what_is_missing_and_how_to_get_it() {
    let home = scratch();
    let outcome = Outcome::of(command(home.path()).arg("doctor").env("PATH", home.path()));
    let report = String::from_utf8_lossy(&outcome.output.stdout).into_owned();
    outcome.fails();
    for fix in ["apt-get install qemu-system-x86", "bubblewrap", "rustup"] {
        assert!(report.contains(fix), "{report}");
    }
}
