//! json_patch, against the `json-patch` crate.

use fastrand::Rng;
use skelf_sdk::json::{self, Value, json};
use skelf_sdk::testing::Store;
use skelf_shipped::json_patch::apply;

fn pointer(rng: &mut Rng) -> String {
    let steps = ["/a", "/a", "/b", "/0", "/1", "/-", "/01", "/x~1y", "/~01"];
    (0..rng.usize(..4)).map(|_| steps[rng.usize(..steps.len())]).collect()
}

fn value(rng: &mut Rng) -> Value {
    let values =
        [json!(1), json!("s"), json!([1, [2], {}]), json!({"a": [], "b": {"a": 1}, "x/y": 1})];
    values[rng.usize(..values.len())].clone()
}

#[test]
fn patches_match_another_implementation_and_apply_whole_or_not_at_all() {
    let (mut store, mut rng, mut model) = (Store::new(), Rng::with_seed(1), Value::Null);
    let mut applied = 0;
    for _ in 0..5000 {
        let mut operation = || {
            let op = ["add", "add", "remove", "replace", "copy", "move", "test"][rng.usize(..7)];
            // The RFC leaves removing or moving the whole document open.
            let root = if op == "remove" { "/a" } else { "" };
            let (path, from) =
                (root.to_owned() + &pointer(&mut rng), "/a".to_owned() + &pointer(&mut rng));
            json!({"op": op, "path": path, "from": from, "value": value(&mut rng)})
        };
        let patch =
            if applied % 4 == 0 { json!([operation(), operation()]) } else { json!([operation()]) };
        let operations: json_patch::Patch = json::from_value(patch.clone()).unwrap();
        let (before, mut after) = (model.to_string(), model.clone());
        let expected = json_patch::patch_unsafe(&mut after, &operations).ok().map(|()| {
            model = after;
            model.to_string()
        });
        applied += usize::from(expected.is_some());
        assert_eq!(
            store.call_text(apply, format!("doc {patch}")).ok(),
            expected,
            "{before} {patch}"
        );
    }
    assert!(applied > 300, "only {applied} patches applied");
}

#[test]
fn numbers_are_tested_by_value_and_a_failure_names_its_operation() {
    let mut store = Store::new();
    store.set(0, "doc", r#"{"n":[1]}"#);
    let test = |n: &str| format!(r#"{{"op":"test","path":"","value":{{"n":[{n}]}}}}"#);
    let error = store.call(apply, format!("doc [{},{}]", test("1.0"), test("2"))).unwrap_err();
    assert_eq!(error.message(), r#"operation 1: the test of "" failed"#);
}

#[test]
fn a_document_too_deep_to_read_back_is_not_stored() {
    let mut store = Store::new();
    let deep = "[".repeat(100) + &"]".repeat(100);
    store.set(0, "doc", &deep);
    let patch = format!(r#"doc [{{"op":"copy","from":"","path":"{}"}}]"#, "/0".repeat(99));
    assert!(store.call(apply, patch).unwrap_err().message().contains("recursion limit"));
    assert_eq!(store.get(0, "doc").unwrap(), deep.as_bytes());
}
