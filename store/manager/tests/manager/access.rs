use std::collections::BTreeSet;

use skelf_control::channel::ChannelError;
use skelf_control::{Claim, Identity, PublicKey, Request, Response, SecretKey};
use skelf_wire::{ErrorCode, Role};

use crate::rig::*;

/// Every message, aimed at `name`, with the least role that may send it (`None` for an operator)
/// and whether it names a tenant.
fn every_request(name: &str) -> Vec<(Request, Option<Role>, bool)> {
    let (tenant, ext) = (|| name.to_string(), || "ext".to_string());
    let (data, deploy) = (Some(Role::Data), Some(Role::Deploy));
    // A data key may not send even the bytes of a real artifact.
    let small_push = Request::Push { tenant: tenant(), name: ext(), artifact: Vec::new() };
    vec![
        (Request::Info, data, false),
        (Request::AddTenant { name: tenant(), settings: Vec::new() }, None, true),
        (Request::ListTenants, data, false),
        (Request::SetTenant { tenant: tenant(), settings: Vec::new() }, None, true),
        (Request::RemoveTenant { tenant: tenant() }, None, true),
        (Request::AddKey { tenant: tenant(), role: Role::Deploy }, None, true),
        (Request::ListKeys { tenant: tenant() }, deploy, true),
        (Request::RevokeKey { tenant: tenant(), key: 1 }, None, true),
        (small_push, deploy, true),
        (Request::ListExtensions { tenant: tenant() }, data, true),
        (Request::Fetch { tenant: tenant(), name: ext(), previous: false }, data, true),
        (Request::Rollback { tenant: tenant(), name: ext() }, deploy, true),
        (Request::RemoveExtension { tenant: tenant(), name: ext() }, deploy, true),
        (Request::Stats { tenant: Some(tenant()) }, data, true),
        (Request::Logs { tenant: tenant(), after: 0 }, deploy, true),
        (Request::Snapshot, None, false),
        (Request::Shutdown, None, false),
        (Request::Vouch { claim: Claim::Operator, public: PublicKey([0; 32]) }, None, false),
    ]
}

#[test]
fn the_list_of_requests_is_complete() {
    let tags: BTreeSet<u8> =
        every_request("a").iter().map(|(request, ..)| request.encode()[1]).collect();
    for tag in 0..128 {
        let exists = (0..64)
            .any(|zeros| Request::decode(&[&[1, tag], &vec![0; zeros][..]].concat()).is_ok());
        assert_eq!(exists, tags.contains(&tag), "request number {tag}");
    }
}

#[test]
fn for_every_message_a_key_reaches_only_its_own_tenant_and_role() {
    for role in [Role::Data, Role::Deploy] {
        let mut rig = Rig::new();
        for name in ["mine", "theirs"] {
            rig.add(name, &[]);
            rig.key(name, Role::Deploy);
            (0..2).for_each(|variant| drop(rig.ok(push(name, variant))));
        }
        let identity = rig.key("mine", role);
        let client = rig.connect(identity);
        let before = rig.outside().tenants.clone();
        for target in ["theirs", "nobody", "mine"] {
            assert!(rig.outside().tenants == before);
            for (request, least, aimed) in every_request(target) {
                let allowed =
                    least.is_some_and(|least| role >= least) && (!aimed || target == "mine");
                let response = rig.ask(client, request.clone()).unwrap();
                assert_eq!(
                    code(&response) != Some(ErrorCode::Denied),
                    allowed,
                    "{role:?}: {request:?}"
                );
                assert!(!format!("{response:?}").contains("theirs"), "{response:?}");
            }
        }
        assert_eq!(rig.outside().tenants == before, role == Role::Data);
        assert!(rig.manager.is_ready() && rig.outside().snapshots_begun == 0);
        let Ok(Response::Stats(stats)) = rig.ask(client, Request::Stats { tenant: None }) else {
            panic!()
        };
        assert!(
            stats.store.is_none() && matches!(&stats.tenants[..], [only] if only.name == "mine")
        );
        let pushed = rig.ask(client, push("mine", 3));
        assert_eq!(
            matches!(pushed, Ok(Response::Extension(_))),
            role == Role::Deploy,
            "{pushed:?}"
        );
    }
}

#[test]
fn a_secret_opens_nothing_but_its_own_key() {
    let mut rig = Rig::new();
    let [_, other] = ["a", "b"].map(|name| rig.add(name, &[]));
    let deploy = rig.key("a", Role::Deploy);
    rig.key("b", Role::Data);
    let data = rig.key("a", Role::Data);
    let Identity::Tenant { tenant, key, secret } = data else { panic!() };
    for wrong in [
        Identity::Tenant { tenant, key: 1, secret },
        Identity::Tenant { tenant: other.id(), key: 1, secret },
        Identity::Tenant { tenant, key, secret: [0; 32] },
        Identity::Operator(SecretKey::of_tenant(&secret)),
    ] {
        let vouch = Request::Vouch { claim: wrong.claim(), public: wrong.key().public() };
        rig.refused(vouch, ErrorCode::Denied, "does not know");
        let client = rig.connect(wrong);
        assert_eq!(rig.ask(client, Request::Info), Err(ChannelError::Refused));
    }
    let vouch = Request::Vouch { claim: deploy.claim(), public: deploy.key().public() };
    assert_eq!(rig.ok(vouch), Response::Caller(Some(("a".into(), Role::Deploy))));
}

#[test]
fn revoking_a_key_or_removing_its_tenant_ends_live_sessions() {
    let mut rig = Rig::new();
    rig.add("a", &[]);
    let [first, second] = [(); 2].map(|()| {
        let identity = rig.key("a", Role::Deploy);
        let client = rig.connect(identity);
        rig.ask(client, Request::Info).unwrap();
        client
    });
    rig.ok(Request::RevokeKey { tenant: "a".into(), key: 1 });
    assert_eq!(rig.ask(first, Request::Info), Err(ChannelError::Refused));
    assert!(matches!(rig.ask(second, Request::Info), Ok(Response::Info(_))));

    rig.ok(Request::RemoveTenant { tenant: "a".into() });
    rig.add("a", &[]);
    (0..2).for_each(|_| _ = rig.key("a", Role::Deploy));
    for _ in 0..2 {
        assert_eq!(rig.ask(second, Request::Info), Err(ChannelError::Refused));
    }
}

#[test]
fn turns_are_shared_between_tenants_and_not_between_requests() {
    let mut rig = Rig::new();
    let mut clients = Vec::new();
    for (name, sessions) in [("greedy", 12), ("modest", 1)] {
        rig.add(name, &[]);
        (0..2).for_each(|variant| drop(rig.ok(push(name, variant))));
        let identity = rig.key(name, Role::Deploy);
        for _ in 0..sessions {
            let client = rig.connect(identity.clone());
            rig.ask(client, Request::Info).unwrap();
            clients.push((client, Request::Rollback { tenant: name.into(), name: "ext".into() }));
        }
    }
    let clock = rig.clock.clone();
    rig.outside().save_cost = Some((clock, 1_000_000));
    clients.iter().for_each(|(client, request)| rig.start(*client, request));
    let mut served = [0u32; 2];
    for _ in 0..200 {
        rig.step();
        for (index, (client, request)) in clients.iter().enumerate() {
            if rig.reply(*client).is_some() {
                served[index / 12] += 1;
                rig.start(*client, request);
            }
        }
    }
    assert!(served[0] > 90 && served[1] > 90, "{served:?}");
}

#[test]
fn replies_asked_for_all_at_once_keep_to_the_tenants_bound() {
    let mut rig = Rig::new();
    rig.add("a", &[]);
    let (tenant, name) = (|| "a".to_string(), || "ext".to_string());
    let artifact = padded_artifact(0, 1 << 20);
    let fitting = (8 << 20) / artifact.len();
    rig.manager.request(Request::Push { tenant: tenant(), name: name(), artifact }).unwrap();
    let identity = rig.key("a", Role::Data);
    let clients: Vec<_> = (0..fitting + 2).map(|_| rig.connect(identity.clone())).collect();
    clients.iter().for_each(|&client| drop(rig.ask(client, Request::Info).unwrap()));
    let fetch = Request::Fetch { tenant: tenant(), name: name(), previous: false };
    clients.iter().for_each(|&client| rig.start(client, &fetch));
    // One step takes in every request, and serves the first. Only a refusal fits a short datagram.
    rig.step();
    let mut refusals = 0;
    for _ in 1..clients.len() {
        rig.manager.poll(&mut |_, datagram| refusals += usize::from(datagram.len() < 200));
    }
    assert_eq!(refusals, 2);
}
