use std::sync::atomic::Ordering::Relaxed;

use skelf_control::{Identity, Request, Response, SecretKey, Setting};
use skelf_wire::{ErrorCode, Role};

use crate::rig::*;

fn describe(rig: &mut Rig) -> [Response; 3] {
    [
        Request::ListTenants,
        Request::ListKeys { tenant: "a".into() },
        Request::ListExtensions { tenant: "a".into() },
    ]
    .map(|request| rig.ok(request))
}

#[test]
fn a_change_that_cannot_be_saved_does_not_happen() {
    let mut rig = Rig::new();
    let tenant = rig.add("a", &[]);
    rig.key("a", Role::Data);
    rig.ok(push("a", 1));
    let before = describe(&mut rig);
    rig.outside().disk_is_full = true;
    for request in [
        Request::AddTenant { name: "b".into(), settings: vec![Setting::MemcachedPort(Some(1))] },
        Request::SetTenant {
            tenant: "a".into(),
            settings: vec![Setting::Frozen(true), Setting::MemcachedPort(Some(1))],
        },
        Request::AddKey { tenant: "a".into(), role: Role::Data },
        Request::RevokeKey { tenant: "a".into(), key: 1 },
        push("a", 2),
        Request::RemoveExtension { tenant: "a".into(), name: "ext".into() },
        Request::RemoveTenant { tenant: "a".into() },
    ] {
        rig.refused(request, ErrorCode::Storage, "the disk is full");
        assert_eq!(describe(&mut rig), before);
    }
    assert_eq!(
        (tenant.keys().len(), tenant.extension("ext").unwrap().version, tenant.policy().frozen),
        (1, 1, false)
    );
    assert!(rig.outside().ports.is_empty() && rig.manager.store().tenants().len() == 1);
}

#[test]
fn what_was_saved_sets_a_tenant_up_again() {
    let (mut old, mut new) = (Rig::new(), Rig::new());
    old.add("a", &[Setting::Evict(true), Setting::MemcachedPort(Some(1))]);
    let identity = old.key("a", Role::Deploy);
    (0..2).for_each(|variant| drop(old.ok(push("a", variant))));
    for (record, artifacts) in old.outside().tenants.values().cloned() {
        assert_eq!(new.manager.restore(record.clone(), []).err().unwrap().code, ErrorCode::Storage);
        new.manager.restore(record, artifacts).unwrap();
    }
    assert_eq!(describe(&mut new), describe(&mut old));
    assert_eq!(new.outside().ports, old.outside().ports);
    let client = new.connect(identity);
    assert_eq!(
        code(
            &new.ask(client, Request::Rollback { tenant: "a".into(), name: "ext".into() }).unwrap()
        ),
        None
    );
    new.manager.reserve_ids(9);
    assert_eq!(new.add("b", &[]).id(), 10);
}

#[test]
fn a_snapshot_is_answered_only_by_one_that_began_after_it_was_asked_for() {
    let mut rig = Rig::new();
    rig.outside().disk_is_slow = true;
    rig.clock.0.fetch_add(301_000_000_000, Relaxed);
    rig.step();
    assert_eq!(rig.outside().snapshots_begun, 1, "the interval has passed");
    rig.start(OPERATOR, &Request::Snapshot);
    let other = rig.connect(Identity::Operator(SecretKey::from_bytes([2; 32])));
    (0..5).for_each(|_| assert!(rig.ask(other, Request::Info).is_ok()));
    assert_eq!(rig.reply(OPERATOR), None);
    rig.outside().disk_is_slow = false;
    assert_eq!(rig.finish(OPERATOR), Ok(Response::Done));
    assert_eq!(rig.outside().snapshots_begun, 2);
}

#[test]
fn shutdown_refuses_writes_first_and_serving_resumes_if_saving_fails() {
    let mut rig = Rig::new();
    let tenant = rig.add("a", &[]);
    rig.outside().disk_is_slow = true;
    rig.start(OPERATOR, &Request::Shutdown);
    while rig.outside().snapshots_begun == 0 {
        rig.step();
    }
    assert_eq!(put(&tenant, 0, 1), Err(skelf_table::Error::ReadOnly));
    let other = rig.connect(Identity::Operator(SecretKey::from_bytes([2; 32])));
    assert_eq!(code(&rig.ask(other, push("a", 1)).unwrap()), Some(ErrorCode::ReadOnly));

    rig.outside().disk_is_full = true;
    rig.outside().disk_is_slow = false;
    assert_eq!(code(&rig.finish(OPERATOR).unwrap()), Some(ErrorCode::Storage));
    assert!(
        put(&tenant, 0, 1).is_ok()
            && rig.manager.is_ready()
            && rig.manager.take_failure().is_some()
    );

    rig.outside().disk_is_full = false;
    rig.ok(Request::Shutdown);
    assert!(!rig.manager.is_stopped(), "the reply may have been lost");
    rig.clock.0.fetch_add(1_000_000_000, Relaxed);
    assert!(rig.manager.is_stopped() && put(&tenant, 0, 1).is_err());
}
