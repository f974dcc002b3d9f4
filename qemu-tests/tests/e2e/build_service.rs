//! `skelf builder`, used by tenants who hold nothing but a credential.

use std::path::Path;

use skelf_qemu_tests::{
    Background, Options, Outcome, Server, Tenant, command, repository, scratch,
};

fn start_builder(server: &Server) -> (Background, String) {
    let mut builder = server.command();
    builder.args(["builder", "--port", "0"]);
    let builder = Background::start(builder);
    let address = builder
        .expect("ready")
        .split(' ')
        .find(|word| word.contains(":") && word.contains('.'))
        .unwrap()
        .to_owned();
    (builder, address)
}

/// Pushes from an empty home, on a machine with no compiler.
fn push(tenant: &Tenant, credential: &str, builder: &str, path: &Path) -> Outcome {
    let home = scratch();
    let mut command = command(home.path());
    command
        .env("SKELF_CREDENTIAL", tenant.write("credential.toml", credential))
        .env("PATH", "/nonexistent");
    Outcome::of(command.args(["push", "--builder", builder]).arg(path))
}

#[test]
fn a_deploy_key_alone_gets_source_built_signed_and_installed() {
    let server = Server::shared();
    let (tenant, (builder, address)) = (server.tenant(), start_builder(server));
    let (deploy, friends) = (tenant.credential().to_text(), repository("extensions/friends"));
    push(&tenant, &deploy, &address, &friends).ok();
    assert_eq!(tenant.client().call("friends.add", b"1 2").unwrap(), b"1");
    builder.expect(&format!("signed friends for {}", tenant.name));

    let bad = tenant.write("bad.rs", "\nstatic mut N: u8 = 0;");
    push(&tenant, &deploy, &address, &bad)
        .fails_with("bad.rs:2:1: refused by rule `mutable-static`");
    let data = tenant.skelf(["tenant", "key", "add", &tenant.name, "--role", "data"]).ok();
    let source =
        skelf_builder::service::encode_request(&skelf_builder::Source::read(&friends).unwrap());
    let ask = |credential: &skelf_client::Credential| {
        let mut service = skelf_client::Admin::connect_with(
            &address,
            credential,
            None,
            skelf_qemu_tests::PATIENCE,
        )
        .unwrap();
        let reply = service.exchange(source.clone(), true).map_err(|error| error.to_string())?;
        skelf_builder::service::decode_reply(&reply).map(drop).map_err(|error| error.to_string())
    };
    assert!(ask(&data.parse().unwrap()).unwrap_err().contains("data only"));
    let wrong = skelf_client::Credential { secret: [9; 32], ..tenant.credential().clone() };
    assert!(ask(&wrong).unwrap_err().contains("key was refused"));
    ask(tenant.credential()).unwrap();
    tenant
        .skelf(["tenant", "key", "revoke", &tenant.name, &tenant.credential().key_id.to_string()])
        .ok();
    assert!(ask(tenant.credential()).unwrap_err().contains("key was refused"));
}

#[test]
fn source_is_not_sent_to_a_builder_that_the_server_does_not_trust() {
    let stranger =
        Server::start(Options { host: skelf_qemu_tests::Host::Linux, ..Options::default() });
    let (tenant, (_builder, address)) = (Server::shared().tenant(), start_builder(&stranger));
    push(&tenant, &tenant.credential().to_text(), &address, &repository("extensions/friends"))
        .fails_with("not the pinned");
}
