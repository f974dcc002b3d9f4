//! The attributes that an extension may carry. Anything not listed is refused.

use proc_macro2::{TokenStream, TokenTree};

use super::rule::{Finding, Rule};
use super::tokens::{for_each_level, is_punct, word_of};

const MAX_ALIGN_BYTES: u64 = 4096;

#[rustfmt::skip]
const HARMLESS: &[&str] = &[
    "cold", "default", "deny", "deprecated", "doc", "forbid", "inline", "macro_export", "macro_use",
    "must_use", "no_std", "non_exhaustive", "rustfmt", "track_caller",
];

#[rustfmt::skip]
const DERIVES: &[&str] = &[
    "Clone", "Copy", "Debug", "Default", "Eq", "Hash", "Ord", "PartialEq", "PartialOrd",
];

pub const SDK_DERIVES: &[&str] = &[
    "FromBytes",
    "FromZeros",
    "Immutable",
    "IntoBytes",
    "KnownLayout",
    "TryFromBytes",
    "Unaligned",
];

/// Lints that trusted macros switch off in their own expansion.
const ALLOWED_BY_TRUSTED_MACROS: &[&str] = &["non_exhaustive_omitted_patterns", "unreachable_code"];

/// Judges the inside of a `#[...]` as the tenant wrote it. A macro variable in place of the name
/// passes here, and is judged once expanded.
pub fn judge_written(body: TokenStream) -> Option<Finding> {
    judge(&body.into_iter().collect::<Vec<_>>())
}

/// Judges an attribute in the expansion, where trusted macros have added some of their own.
pub fn judge_expanded(body: TokenStream) -> Option<Finding> {
    let body: Vec<_> = body.into_iter().collect();
    match (word_of(body.first())?.as_str(), arguments(&body).as_slice()) {
        ("allow", [lint]) if ALLOWED_BY_TRUSTED_MACROS.contains(&lint.to_string().as_str()) => None,
        // rustc takes these only from its own macros, since no feature may be switched on.
        ("coverage" | "prelude_import" | "rustc_dummy", _) => None,
        ("feature", [feature]) if feature.to_string() == "prelude_import" => None,
        _ => judge(&body),
    }
}

/// The truth of a `cfg` condition in an extension, for the two conditions that are allowed.
pub fn condition(tokens: &[TokenTree]) -> Option<bool> {
    match (word_of(tokens.first())?.as_str(), tokens.len()) {
        ("test", 1) => Some(false),
        ("not", 2) => condition(&arguments(tokens)).map(|truth| !truth),
        _ => None,
    }
}

/// The tokens between the brackets of `name(...)`.
pub fn arguments(body: &[TokenTree]) -> Vec<TokenTree> {
    match body.get(1) {
        Some(TokenTree::Group(group)) => group.stream().into_iter().collect(),
        _ => Vec::new(),
    }
}

fn judge(body: &[TokenTree]) -> Option<Finding> {
    let name = word_of(body.first())?;
    let arguments = arguments(body);
    let mut parts = arguments.split(|token| is_punct(Some(token), ','));
    let rule = match name.as_str() {
        name if HARMLESS.contains(&name) => return None,
        "derive" => return parts.find_map(judge_derive),
        "unsafe" => return judge(&arguments),
        "repr" if is_modestly_aligned(&arguments) => return None,
        "cfg" if condition(&arguments).is_some() => return None,
        "cfg_attr" => match parts.next().and_then(condition) {
            Some(true) => return parts.find_map(judge),
            Some(false) => return None,
            None => Rule::Attribute,
        },
        "allow" | "expect" | "warn" => Rule::LintOverride,
        "feature" => Rule::Unstable,
        "path" | "debugger_visualizer" => Rule::BuildHost,
        "naked" | "target_feature" | "instruction_set" => Rule::Assembly,
        "proc_macro" | "proc_macro_attribute" | "proc_macro_derive" => Rule::Macro,
        "crate_name" | "crate_type" | "export_name" | "global_allocator" | "link" | "link_name"
        | "link_ordinal" | "link_section" | "linkage" | "no_builtins" | "no_link" | "no_main"
        | "no_mangle" | "panic_handler" | "used" => Rule::Linkage,
        _ => Rule::Attribute,
    };
    Some(Finding::new(body[0].span(), rule, format!("the attribute `{name}`")))
}

fn judge_derive(path: &[TokenTree]) -> Option<Finding> {
    let name = word_of(path.last())?;
    // A derive named by a macro variable can only resolve to a listed one: no other is in reach.
    let listed = DERIVES.contains(&name.as_str()) || SDK_DERIVES.contains(&name.as_str());
    let passes = listed || path.iter().any(|token| is_punct(Some(token), '$'));
    (!passes).then(|| Finding::new(path[0].span(), Rule::Macro, format!("the derive `{name}`")))
}

fn is_modestly_aligned(arguments: &[TokenTree]) -> bool {
    let mut modest = true;
    for_each_level(&arguments.iter().cloned().collect(), &mut |level| {
        for token in level {
            if let TokenTree::Literal(literal) = token {
                modest &= matches!(syn::Lit::new(literal.clone()),
                    syn::Lit::Int(bytes) if bytes.base10_parse().is_ok_and(|b: u64| b <= MAX_ALIGN_BYTES));
            }
        }
    });
    modest
}
