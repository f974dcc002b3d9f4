//! Tenants, their limits and their keys.

use skelf_client::{Client, Config, Credential, ErrorCode};
use skelf_control::{Limit, Request, Response};
use skelf_qemu_tests::{Options, Outcome, PATIENCE, Server, command, scratch, wait_until};
use skelf_wire::Role;

fn connect(credential: &Credential) -> skelf_client::Result<Client> {
    Client::connect_with(
        credential,
        Config { timeout: PATIENCE, connect_timeout: PATIENCE, ..Config::default() },
    )
}

#[test]
fn none_of_1024_tenants_sees_anothers_keys() {
    let server = Server::start(Options { workers: 2, ..Options::default() });
    let (mut admin, template) = (server.admin(), server.existing("default").credential().clone());
    let credentials: Vec<_> = (0..1024)
        .map(|n| {
            let tenant = format!("tenant-{n}");
            admin.request(&Request::AddTenant { name: tenant.clone(), settings: vec![] }).unwrap();
            let added =
                admin.request(&Request::AddKey { tenant: tenant.clone(), role: Role::Data });
            let Response::Key { tenant_id, key, secret } = added.unwrap() else { panic!("no key") };
            let credential = Credential {
                tenant,
                tenant_id,
                key_id: key.id,
                secret: secret.0,
                ..template.clone()
            };
            let (mut client, name) = (connect(&credential).unwrap(), credential.tenant.as_bytes());
            assert_eq!(client.get(0, b"shared name").unwrap(), None);
            client.multiput(0, &[(b"shared name", name), (name, b"own")]).unwrap();
            credential
        })
        .collect();
    for (n, credential) in credentials.iter().enumerate() {
        let (name, neighbour) =
            (credential.tenant.as_bytes(), credentials[(n + 1) % 1024].tenant.as_bytes());
        let found =
            connect(credential).unwrap().multiget(0, &[b"shared name", name, neighbour]).unwrap();
        let values: Vec<_> =
            found.iter().map(|record| record.as_ref().map(|r| &r.value[..])).collect();
        assert_eq!(values, [Some(name), Some(b"own"), None]);
    }
    let Response::Tenants(tenants) = server.manage(&Request::ListTenants) else {
        panic!("no list")
    };
    assert_eq!(tenants.iter().filter(|tenant| tenant.records == 2).count(), 1024);
    assert_eq!(server.skelf(["--tenant", "tenant-77", "export"]).ok().lines().count(), 2);
}

#[test]
fn a_wrong_key_is_refused_on_both_ports() {
    let (tenant, other) = (Server::shared().tenant(), Server::shared().tenant());
    let mut wrong = tenant.credential().clone();
    wrong.secret[31] ^= 1;
    let borrowed = Credential { secret: other.credential().secret, ..tenant.credential().clone() };
    for credential in [wrong, borrowed] {
        tenant.write("key.toml", credential.to_text());
        tenant.skelf(["--credential", "key.toml", "put", "key", "value"]).fails_with("refused");
        tenant.skelf(["--credential", "key.toml", "list"]).fails_with("refused");
    }
    assert_eq!(tenant.skelf(["scan"]).ok(), "");
}

#[test]
fn a_credential_file_reaches_only_its_tenant_and_role() {
    let server = Server::shared();
    let (tenant, other, elsewhere) = (server.tenant(), server.tenant(), scratch());
    tenant.skelf(["tenant", "key", "add", "-o", "data.toml"]).ok();
    tenant.skelf(["tenant", "key", "add", "-o", "data.toml"]).fails_with("exists");
    tenant.skelf(["tenant", "key", "add", "--role", "deploy", "-o", "deploy.toml"]).ok();
    tenant.write("say.rs", crate::extensions::saying("one"));
    tenant.skelf(["build", "say.rs"]).ok();
    let holder = |file: &str, words: &str| {
        let mut skelf = command(elsewhere.path());
        Outcome::of(
            skelf.current_dir(tenant.path("")).args(["--credential", file]).args(words.split(' ')),
        )
    };
    holder("data.toml", "put key value").ok();
    holder("data.toml", "push say.skelf").fails_with("deploy");
    holder("deploy.toml", "push say.skelf").ok();
    assert_eq!(holder("data.toml", "call say.word --at client").ok(), "one");
    assert_eq!(tenant.skelf(["get", "key"]).ok(), "value");

    for words in ["get key", "list", "logs", "stats"] {
        holder("deploy.toml", &format!("{words} --tenant {}", other.name)).fails();
    }
    for words in ["tenant set --memory 1G", "tenant key add", "tenant add intruder", "snapshot"] {
        holder("deploy.toml", words).fails_with("operator");
    }
    let stats: serde_json::Value =
        serde_json::from_str(&holder("data.toml", "stats --json").ok()).unwrap();
    assert!(stats["store"].is_null() && stats["tenants"].as_array().unwrap().len() == 1, "{stats}");
}

#[test]
fn revoking_a_key_ends_its_live_connections_and_no_others() {
    let tenant = Server::shared().tenant();
    let doomed: Credential = tenant.skelf(["tenant", "key", "add"]).ok().parse().unwrap();
    let (mut revoked, mut kept) = (connect(&doomed).unwrap(), tenant.client());
    revoked.put(0, b"key", b"before").unwrap();
    assert_eq!(tenant.skelf(["tenant", "key", "list"]).ok().lines().count(), 3);

    tenant.skelf(["tenant", "key", "revoke", &tenant.name, &doomed.key_id.to_string()]).ok();
    assert!(revoked.put(0, b"key", b"after").is_err());
    assert_eq!(revoked.get(0, b"key").unwrap_err().code(), ErrorCode::Denied);
    assert_eq!(kept.get(0, b"key").unwrap().unwrap().value, b"before");
    assert_eq!(tenant.skelf(["tenant", "key", "list"]).ok().lines().count(), 2);
}

#[test]
fn every_limit_has_a_flag_that_changes_it_alone() {
    let tenant = Server::shared().tenant();
    for limit in Limit::ALL {
        let (flag, value) =
            (limit.name().replace('_', "-"), limit.unit().format(limit.range().start() + 3));
        let before = tenant.skelf(["tenant", "show"]).ok();
        tenant.skelf(["tenant", "set", &tenant.name, &format!("--{flag}"), &value]).ok();
        let after = tenant.skelf(["tenant", "show"]).ok();
        let changed = after.lines().zip(before.lines()).filter(|(new, old)| new != old);
        let changed: Vec<_> = changed.flat_map(|(new, _)| new.split_whitespace()).collect();
        assert_eq!(changed, [flag, value]);
    }
    tenant.skelf(["tenant", "set", "--watchdog", "1us"]).fails_with("must be from");
    tenant.skelf(["tenant", "set", "--evict", "--durable"]).fails_with("both");
}

#[test]
fn a_removed_tenants_name_starts_afresh() {
    let server = Server::shared();
    let tenant = server.tenant();
    tenant.skelf(["put", "key", "value"]).ok();
    tenant.push_shipped("counter");
    let mut client = tenant.client();
    server.skelf(["tenant", "add", &tenant.name]).fails_with("exists");
    server.manage(&Request::RemoveTenant { tenant: tenant.name.clone() });
    server.skelf(["tenant", "add", &tenant.name]).ok();
    tenant.skelf(["get", "key"]).fails_with("no such key");
    tenant.skelf(["call", "counter.get", "key"]).fails_with("no such function");
    assert_eq!(client.get(0, b"key").unwrap_err().code(), ErrorCode::Denied);
}

#[test]
fn a_full_machine_still_reads_deletes_and_manages_and_a_removal_frees_it() {
    let memory = if skelf_qemu_tests::Host::current().is_appliance() { "256M" } else { "32M" };
    let server = Server::start(Options { memory, ..Options::default() }.flags("--disk none"));
    let store = || {
        let Response::Stats(stats) = server.manage(&Request::Stats { tenant: None }) else {
            panic!("no stats")
        };
        stats
            .store
            .map(|store| (store.memory_used_bytes, store.buffer_bytes, store.connections))
            .unwrap()
    };
    let empty = store();
    let glutton = server.tenant_with("--memory 64G");
    glutton.push_source(
        "fill",
        "use skelf_sdk::{Db, Result};
        /// Stores a value whose size in bytes starts the key.
        pub async fn one(db: &Db) -> Result<()> {
            let size = core::str::from_utf8(db.args())?.split(' ').next().ok_or(\"no size\")?.parse()?;
            db.put(db.alloc(0, db.args(), size)?).await
        }",
    );
    let mut client = glutton.client();
    for size in [1_000_000, 30_000, 1000] {
        let mut results =
            (0..100_000).map(|n| client.call("fill.one", format!("{size} {n}").as_bytes()));
        let error = results.find_map(Result::err).expect("the machine fills");
        assert_eq!(error.code(), ErrorCode::Quota, "{error}");
    }
    assert_eq!(glutton.skelf(["get", "1000000 0"]).bytes().len(), 1_000_000);
    glutton.skelf(["delete", "1000000 1"]).ok();
    glutton.skelf(["tenant", "set", "--connections", "9"]).ok();
    glutton.push_shipped("counter");
    assert!(server.skelf(["stats"]).ok().contains(&glutton.name));

    server.skelf(["tenant", "remove", &glutton.name]).ok();
    wait_until("all that it held is free", || store() == empty);
    server.existing("default").client().put(0, b"key", &[1; 1_000_000]).unwrap();
}
