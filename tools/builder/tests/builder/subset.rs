use skelf_builder::{BuildError, Rule, Source};

use crate::refused::{REFUSED, extension};
use crate::{BUILDER, compile};

#[test]
fn each_rule_refuses_its_shapes_and_names_the_line() {
    let mut wrong = Vec::new();
    for (rule, cases) in REFUSED {
        for case in *cases {
            let (text, line) = extension(case);
            // What a macro builds is written partly in its definition and partly in its call.
            let lines = line..=line + usize::from(case.contains("\nm!("));
            match compile(&text) {
                Err(BuildError::Refused(found))
                    if found
                        .iter()
                        .any(|r| r.rule.id() == *rule && lines.contains(&r.place.line)) => {}
                other => wrong.push(format!(
                    "{rule}, line {line}:\n{case}\n{:?}\n",
                    other.map(|built| built.functions)
                )),
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn every_rule_has_a_case_and_a_row_in_the_manual() {
    let manual = include_str!("../../../../docs/subset.md");
    for rule in Rule::ALL {
        let tested_elsewhere = matches!(rule, Rule::Size | Rule::BuildScript);
        assert!(tested_elsewhere || REFUSED.iter().any(|(id, _)| *id == rule.id()), "{rule:?}");
        assert!(manual.contains(&format!("| `{}` |", rule.id())), "{rule:?}");
    }
}

#[test]
fn a_refusal_gives_file_line_rule_and_remedy() {
    let report = compile("\n\n  static mut N: u8 = 0;").unwrap_err().to_string();
    let expected =
        "case.rs:3:3: refused by rule `mutable-static`: `static mut`\n  instead: use a local";
    assert!(report.starts_with(expected), "{report}");
}

#[test]
fn an_unlisted_macro_assembled_from_pieces_brings_no_unsafe() {
    let case = "macro_rules! m { ($n:tt $b:tt) => { zerocopy::$n $b (0u32) } }\nfn f() -> i32 { m!(transmute !) }";
    let Err(BuildError::Refused(found)) = compile(&extension(case).0) else {
        panic!("not refused")
    };
    assert!(found.iter().any(|refusal| refusal.rule == Rule::Unsafe), "{found:?}");
}

#[test]
fn ordinary_code_passes_and_only_its_entry_points_are_exported() {
    let source = Source::single("ordinary", include_str!("../ordinary/ordinary.rs")).unwrap();
    let compiled = BUILDER.compile(&source).unwrap_or_else(|error| panic!("{error}"));
    assert_eq!(compiled.functions, ["shapes", "containers", "type", "made_by_macro"]);
}

#[test]
fn deep_nesting_is_refused_before_it_can_overflow_the_stack() {
    for (open, close) in
        [("(", ")"), ("&", ""), ("|a, b| ", ""), ("return ", ""), ("if a {} else ", ""), ("{", "}")]
    {
        let nested =
            |depth| format!("fn f() {{ {}{{}}{} }}", open.repeat(depth), close.repeat(depth));
        let Err(BuildError::Refused(found)) = check(nested(20_000)) else { panic!("{open}") };
        assert_eq!(found[0].rule, Rule::Size, "{open}");
        let just_within =
            4080 / open.split_whitespace().count().max(open.matches(['|', 'a', 'b']).count());
        check(nested(just_within)).unwrap();
    }
}

#[test]
fn damaged_source_and_messages_never_panic_the_parsers() {
    let mut rng = fastrand::Rng::with_seed(3);
    let cases: Vec<_> = REFUSED.iter().flat_map(|(_, cases)| *cases).collect();
    for _ in 0..1000 {
        let case = *cases[rng.usize(..cases.len())];
        let request =
            skelf_builder::service::encode_request(&Source::single("case", case).unwrap());
        let mut bytes = if rng.bool() { request } else { case.into() };
        let (from, to) = (rng.usize(..bytes.len()), rng.usize(..bytes.len()));
        bytes[to] = if rng.bool() { bytes[from] } else { rng.u8(..) };
        skelf_builder::fuzz::fuzz(&bytes);
    }
}

fn check(text: String) -> Result<(), BuildError> {
    skelf_builder::check(&Source::single("case", text).unwrap())
}

#[test]
fn every_kind_of_item_may_do_anything_in_tests() {
    for item in [
        "enum E { A(fn()) }",
        "unsafe extern \"C\" {}",
        "macro_rules! m { () => { println!() } }",
        "trait T<'a> {}",
        "type F = fn();",
        "union U { f: fn() }",
    ] {
        assert!(check(item.into()).is_err(), "{item}");
        check(format!("#[cfg(test)] {item}")).unwrap();
    }
}

#[test]
fn items_nested_in_types_are_judged_once_each() {
    for (open, close) in [
        ("type A = [u8; {", "0 }];"),
        ("impl T for [u8; {", "0 }] {}"),
        ("impl T for S { type A = [u8; {", "0 }]; }"),
    ] {
        let nested = |item| format!("{}{item}{}", open.repeat(64), close.repeat(64));
        check(nested("")).unwrap();
        let Err(BuildError::Refused(found)) = check(nested("struct S(fn());")) else {
            panic!("{open}")
        };
        assert_eq!(found[0].rule, Rule::FunctionPointer, "{open}");
    }
}

#[test]
fn what_would_tie_up_the_builder_itself_is_refused() {
    let renames = (0..1500).map(|n| format!("use T{n} as T{}; impl T1500 for S {{}}\n", n + 1));
    let long_texts = format!(
        "macro_rules! m {{ () => {{ const _: &str = {:?}; }} }} {}",
        "x".repeat(100_000),
        "m!();".repeat(100)
    );
    for result in [check(renames.collect()), compile(&long_texts).map(drop)] {
        let Err(BuildError::Refused(found)) = result else { panic!("{result:?}") };
        assert_eq!(found[0].rule, Rule::Size);
    }
}

#[test]
fn an_extensions_own_modules_are_not_the_build_host() {
    let root = extension("mod a; mod inline { mod c; }").0;
    for folder in ["", "src/"] {
        let files =
            [("lib.rs", &*root), ("a/mod.rs", "mod b;"), ("a/b.rs", ""), ("inline/c.rs", "")];
        let files = files.map(|(path, text)| (format!("{folder}{path}"), text.to_owned()));
        let compiled = BUILDER.compile(&Source::from_files("case", files.into()).unwrap());
        assert_eq!(compiled.unwrap().functions, ["run"]);
    }
}
