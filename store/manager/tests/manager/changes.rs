use std::sync::Arc;

use skelf_control::{Limit, Request, Response, Setting};
use skelf_loader::Artifact;
use skelf_wire::{ErrorCode, Role};

use crate::elf::{DONE, Elf};
use crate::rig::*;

fn set(tenant: &str, settings: &[Setting]) -> Request {
    Request::SetTenant { tenant: tenant.into(), settings: settings.into() }
}

#[test]
fn versions_only_rise_through_pushes_rollbacks_and_removal() {
    let mut rig = Rig::new();
    let tenant = rig.add("a", &[]);
    let rollback = || Request::Rollback { tenant: "a".into(), name: "ext".into() };
    let running = || tenant.extension("ext").map(|e| (e.version, e.code.artifact.clone()));
    rig.ok(push("a", 1));
    rig.refused(rollback(), ErrorCode::NotFound, "no earlier version");
    for (request, version, variant) in
        [(push("a", 2), 2, 2), (push("a", 2), 2, 2), (rollback(), 3, 1), (rollback(), 4, 2)]
    {
        let Response::Extension(info) = rig.ok(request) else { panic!() };
        assert_eq!(
            (info.current.version, &info.current.functions[..]),
            (version, &["f".to_string(), "g".into()][..])
        );
        assert!(running() == Some((version, artifact(variant))));
    }
    assert!(
        rig.ok(Request::Fetch { tenant: "a".into(), name: "ext".into(), previous: true })
            == Response::Artifact(artifact(1))
    );
    rig.ok(Request::RemoveExtension { tenant: "a".into(), name: "ext".into() });
    assert!(running().is_none());
    rig.ok(push("a", 1));
    assert_eq!(running().unwrap().0, 5);
}

#[test]
fn a_changed_unsigned_or_unsafe_artifact_is_refused_and_the_old_code_stays() {
    let mut rig = Rig::new();
    let tenant = rig.add("a", &[]);
    rig.ok(push("a", 1));
    let signed = |code: &[u8], key| {
        Artifact::sign("ext", &["f"], &Elf::new().code(code).code(DONE).bytes(), &[key; 32])
            .unwrap()
    };
    let (mut changed, mut forged) = (artifact(1), artifact(1));
    *changed.last_mut().unwrap() ^= 1;
    // The same digest as code that is loaded already.
    forged[40] ^= 1;
    for (artifact, words) in [
        (changed, "changed after"),
        (forged, "changed after"),
        (signed(&[], 8).as_bytes().into(), "not trusted"),
        (signed(&[0x0f, 0x05], 7).as_bytes().into(), "forbidden instruction"),
    ] {
        rig.refused(
            Request::Push { tenant: "a".into(), name: "ext".into(), artifact },
            ErrorCode::Rejected,
            words,
        );
    }
    rig.refused(
        Request::Push { tenant: "a".into(), name: "a.b".into(), artifact: artifact(1) },
        ErrorCode::Invalid,
        "ASCII",
    );
    assert_eq!(tenant.extension("ext").unwrap().version, 1);
}

#[test]
fn tenants_share_one_artifacts_pages_and_removing_them_frees_everything() {
    let mut rig = Rig::new();
    let empty = rig.manager.store().stats().memory_used_bytes;
    let [a, b] = ["a", "b"].map(|name| {
        let tenant = rig.add(name, &[]);
        (0..100).for_each(|key| assert!(put(&tenant, key, 1000).is_ok()));
        rig.ok(push(name, 1));
        Arc::downgrade(&tenant.extension("ext").unwrap().code)
    });
    assert!(a.ptr_eq(&b));
    rig.ok(Request::RemoveTenant { tenant: "a".into() });
    assert!(a.upgrade().is_some());
    rig.ok(Request::RemoveTenant { tenant: "b".into() });
    while rig.manager.store().maintain() {}
    assert!(a.upgrade().is_none());
    assert_eq!(rig.manager.store().stats().memory_used_bytes, empty);
}

#[test]
fn a_lowered_extension_limit_stops_new_names_and_removes_nothing() {
    let mut rig = Rig::new();
    let tenant = rig.add("a", &[]);
    rig.ok(push("a", 1));
    rig.ok(set("a", &[Setting::Limit(Limit::Extensions, 0)]));
    rig.refused(
        Request::Push { tenant: "a".into(), name: "other".into(), artifact: artifact(1) },
        ErrorCode::Quota,
        "0 extensions",
    );
    rig.ok(push("a", 2));
    assert_eq!(tenant.extension("ext").unwrap().version, 2);
}

#[test]
fn settings_change_all_together_or_not_at_all() {
    let mut rig = Rig::new();
    let tenant = rig.add("a", &[Setting::MemcachedPort(Some(1))]);
    rig.add("b", &[Setting::MemcachedPort(Some(2))]);
    for (wrong, code, words) in [
        (
            &[Setting::Limit(Limit::Queued, 0)][..],
            ErrorCode::Invalid,
            "queued limit must be from 1",
        ),
        (&[Setting::Evict(true), Setting::Durable(true)], ErrorCode::Invalid, "cannot both"),
        (&[Setting::MemcachedPort(Some(2))], ErrorCode::Exists, "the tenant \"b\""),
        (&[Setting::MemcachedPort(Some(9100))], ErrorCode::Exists, "metrics"),
        (&[Setting::MemcachedPort(Some(TAKEN_PORT))], ErrorCode::Invalid, "in use"),
    ] {
        rig.refused(set("a", &[&[Setting::Frozen(true)], wrong].concat()), code, words);
        assert!(put(&tenant, 0, 1).is_ok());
    }
    rig.ok(set("a", &[Setting::Frozen(true), Setting::MemcachedPort(Some(3))]));
    assert_eq!(put(&tenant, 0, 1), Err(skelf_table::Error::ReadOnly));
    rig.ok(Request::RemoveTenant { tenant: "b".into() });
    assert_eq!(rig.outside().ports, [(3, tenant.id())].into());
    for (name, code) in
        [("a", ErrorCode::Exists), ("", ErrorCode::Invalid), ("x\u{1b}[2J", ErrorCode::Invalid)]
    {
        rig.refused(Request::AddTenant { name: name.into(), settings: Vec::new() }, code, "");
    }
}

#[test]
fn management_works_with_the_machines_memory_full() {
    let mut rig = Rig::new();
    let [hog, _] = ["hog", "other"].map(|name| rig.add(name, &[]));
    let mut key = 0;
    for len in [60_000, 3000, 8] {
        while put(&hog, key, len).is_ok() {
            key += 1;
        }
    }
    assert_eq!(put(&hog, key, 8), Err(skelf_table::Error::MachineFull));
    rig.key("other", Role::Data);
    rig.ok(push("other", 1));
    rig.ok(Request::Stats { tenant: None });
    drop(hog);
    rig.ok(Request::RemoveTenant { tenant: "hog".into() });
    assert!(put(&rig.add("next", &[]), 0, 500_000).is_ok());
}
