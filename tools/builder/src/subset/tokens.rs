//! Rules about single words, applied to every token, inside macros or out.

use std::collections::BTreeSet;

use proc_macro2::{Delimiter, Spacing, TokenStream, TokenTree};

use super::names::Names;
use super::rule::{Finding, Rule};
use super::{attributes, word};

/// Bounds the parser's recursion, which can go one level deeper for each token of a statement.
pub const MAX_DEPTH: usize = 4096;

/// Macros from `core`, `alloc` and the SDK whose own expansion is trusted. Their arguments are judged.
#[rustfmt::skip]
pub const TRUSTED_MACROS: &[&str] = &[
    "assert", "assert_eq", "assert_ne", "column", "compile_error", "concat", "debug_assert",
    "debug_assert_eq", "debug_assert_ne", "file", "format", "format_args", "json", "line", "matches",
    "module_path", "panic", "pin", "stringify", "todo", "unimplemented", "unreachable", "vec",
    "write", "writeln",
];

/// Keywords that an expression such as `!(a && b)` may follow.
const BEFORE_NOT: &[&str] = &["break", "else", "if", "in", "match", "mut", "return", "while"];

/// Words that are refused wherever they stand.
fn forbidden(word: &str) -> Option<Rule> {
    Some(match word {
        "unsafe" => Rule::Unsafe,
        "global_asm" | "naked_asm" => Rule::Assembly,
        "include_bytes" | "include_str" | "option_env" => Rule::BuildHost,
        "automatically_derived" => Rule::Attribute,
        "from_waker" | "poll_fn" => Rule::ManualFuture,
        "TypeId" | "downcast" | "downcast_mut" | "downcast_ref" => Rule::TypeIdentity,
        // The insides of the SDK and its crates are public for their own macros, and promise nothing.
        _ if word == "macro_util"
            || word.starts_with('ẕ')
            || word.starts_with("__") && word.len() > 2 =>
        {
            Rule::Crate
        }
        _ => return None,
    })
}

/// Words that make good variable names, and so are refused only as macros and imports.
pub fn forbidden_macro(word: &str) -> Option<Rule> {
    match word {
        "asm" => Some(Rule::Assembly),
        "env" | "include" => Some(Rule::BuildHost),
        _ => None,
    }
}

/// Splits text into tokens, refusing what the parser could not handle in bounded stack.
pub fn lex(text: &str) -> Result<TokenStream, Finding> {
    let tokens: TokenStream = text.parse().map_err(|error: proc_macro2::LexError| {
        Finding::new(
            error.span(),
            Rule::Syntax,
            "an unmatched bracket or quote, or a stray character",
        )
    })?;
    check_depth(tokens.clone(), 0)?;
    Ok(tokens)
}

fn check_depth(tokens: TokenStream, outer: usize) -> Result<(), Finding> {
    let mut depth = outer;
    let (mut after_block, mut after_equals) = (false, false);
    for token in tokens {
        let starts_afresh = match &token {
            TokenTree::Punct(p) => p.as_char() == ';' || (after_equals && p.as_char() == '>'),
            TokenTree::Ident(i) => after_block && i != "else" && i != "as" && i != "in",
            _ => false,
        };
        depth = if starts_afresh { outer } else { depth };
        depth +=
            usize::from(!matches!(token, TokenTree::Literal(_)) && !is_punct(Some(&token), ','));
        if depth > MAX_DEPTH {
            return Err(Finding::new(
                token.span(),
                Rule::Size,
                "a statement this long or deeply nested",
            ));
        }
        after_block = matches!(&token, TokenTree::Group(g) if g.delimiter() == Delimiter::Brace);
        after_equals = matches!(&token, TokenTree::Punct(p) if p.as_char() == '=' && p.spacing() == Spacing::Joint);
        if let TokenTree::Group(group) = token {
            check_depth(group.stream(), depth)?;
        }
    }
    Ok(())
}

/// Calls `visit` with the tokens of each bracketed level.
pub fn for_each_level(tokens: &TokenStream, visit: &mut impl FnMut(&[TokenTree])) {
    let level: Vec<_> = tokens.clone().into_iter().collect();
    visit(&level);
    for token in &level {
        if let TokenTree::Group(group) = token {
            for_each_level(&group.stream(), visit);
        }
    }
}

pub fn is_punct(token: Option<&TokenTree>, wanted: char) -> bool {
    matches!(token, Some(TokenTree::Punct(p)) if p.as_char() == wanted)
}

pub fn word_of(token: Option<&TokenTree>) -> Option<String> {
    match token {
        Some(TokenTree::Ident(ident)) => Some(word(ident)),
        _ => None,
    }
}

/// The names that the tenant defines with `macro_rules!`.
pub fn tenant_macros<'a>(files: impl Iterator<Item = &'a TokenStream>) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for tokens in files {
        for_each_level(tokens, &mut |level| {
            let definitions =
                level.windows(3).filter(|w| word_of(w.first()).is_some_and(|w| w == "macro_rules"));
            names.extend(definitions.filter_map(|w| word_of(w.last())));
        });
    }
    names
}

pub fn judge(tokens: &TokenStream, macros: &BTreeSet<String>, names: &Names) -> Vec<Finding> {
    let mut findings = Vec::new();
    for_each_level(tokens, &mut |level| {
        for (at, token) in level.iter().enumerate() {
            let before = at.checked_sub(1).and_then(|at| level.get(at));
            let rest = &level[at + 1..];
            match token {
                TokenTree::Punct(p) if p.as_char() == '#' => {
                    if let Some(TokenTree::Group(body)) =
                        rest.get(usize::from(is_punct(rest.first(), '!')))
                    {
                        findings.extend(attributes::judge_written(body.stream()));
                    }
                }
                TokenTree::Ident(ident) if !is_punct(before, '\'') && !is_punct(before, '$') => {
                    let breach = judge_word(&word(ident), rest, macros, names);
                    findings.extend(
                        breach.map(|(rule, found)| Finding::new(ident.span(), rule, found)),
                    );
                }
                // A macro can take `$unsafe` apart and use the word alone.
                TokenTree::Ident(ident) if is_punct(before, '$') => {
                    let word = word(ident);
                    findings.extend(
                        forbidden(&word)
                            .map(|rule| Finding::new(ident.span(), rule, format!("`{word}`"))),
                    );
                }
                _ => {}
            }
        }
    });
    findings
}

fn judge_word(
    word: &str,
    rest: &[TokenTree],
    macros: &BTreeSet<String>,
    names: &Names,
) -> Option<(Rule, String)> {
    if let Some(rule) = forbidden(word) {
        return Some((rule, format!("`{word}`")));
    }
    let next = word_of(rest.first());
    let starts_path = is_punct(rest.first(), ':') && is_punct(rest.get(1), ':');
    let is_invoked =
        is_punct(rest.first(), '!') && matches!(rest.get(1), Some(TokenTree::Group(_)));
    match word {
        "extern" if next.as_deref() != Some("crate") => Some((Rule::Extern, "`extern`".into())),
        "static" if next.as_deref() == Some("mut") => {
            Some((Rule::MutableStatic, "`static mut`".into()))
        }
        "std" if starts_path => Some((Rule::Crate, "the crate `std`".into())),
        "core" if starts_path && word_of(rest.get(2)).is_some_and(|w| w == "arch") => {
            Some((Rule::Assembly, "`core::arch`".into()))
        }
        _ if is_invoked && !BEFORE_NOT.contains(&word) => {
            let known = |name: &str| macros.contains(name) || TRUSTED_MACROS.contains(&name);
            let rule =
                forbidden_macro(word).or((!names.may_mean(word, known)).then_some(Rule::Macro))?;
            Some((rule, format!("`{word}!`")))
        }
        _ => None,
    }
}
