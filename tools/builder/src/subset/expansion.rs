//! Judges rustc's expansion of the crate, and traces what it finds back to the tenant's lines.

use proc_macro2::{Delimiter, Group, LineColumn, TokenStream, TokenTree};

use super::names::Names;
use super::rule::{Finding, Place, Refusal, Rule};
use super::{Judged, exports, modules, shapes, tokens};

/// How many tokens around a finding are compared with the source to place it.
const CONTEXT_TOKENS: usize = 12;
/// The expansion is parsed outside the sandbox, where nothing else limits memory.
const MAX_EXPANDED_BYTES: usize = 8 << 20;

pub fn judge(judged: &Judged, expanded: &str) -> Result<Vec<String>, Vec<Refusal>> {
    if expanded.len() > MAX_EXPANDED_BYTES {
        let found = format!("macros that expand to over {} MiB", MAX_EXPANDED_BYTES >> 20);
        return Err(vec![Refusal {
            place: Place::start_of(&judged.root),
            rule: Rule::Size,
            found,
        }]);
    }
    let mut unsafe_code = Vec::new();
    let parsed = tokens::lex(expanded)
        .and_then(|tokens| modules::parse(without_trusted(tokens, &mut unsafe_code)));
    let (mut findings, functions) = match parsed {
        Ok(file) => {
            let names = Names::collect([&file].into_iter());
            let findings = shapes::judge(&file, &names, shapes::Pass::Expansion);
            let functions = exports::callable(&file, &names);
            names.check_searches(&judged.root)?;
            (findings, functions)
        }
        Err(finding) => (vec![finding], Vec::new()),
    };
    findings.extend(unsafe_code);
    if !findings.is_empty() {
        findings.truncate(super::MAX_REFUSALS);
        let expanded = leaves(expanded);
        let files: Vec<_> =
            judged.files.iter().map(|(path, text)| (path.as_str(), leaves(text))).collect();
        super::verdict(
            findings
                .into_iter()
                .map(|found| trace(found, &expanded, &files, &judged.root))
                .collect(),
        )?;
    }
    Ok(functions)
}

/// Drops the `super` of `pin!`'s `super let`, which the parser does not know, and reports any `unsafe`
/// that a listed macro did not write. `forbid(unsafe_code)` passes over other crates' macros, and a
/// tenant's macro can assemble a call to an unlisted one from its pieces.
fn without_trusted(stream: TokenStream, unsafe_code: &mut Vec<Finding>) -> TokenStream {
    let level: Vec<_> = stream.into_iter().collect();
    let mut kept = Vec::new();
    let mut derived = false;
    for (at, token) in level.iter().enumerate() {
        let next = level.get(at + 1);
        match token {
            TokenTree::Group(group) => {
                let is_derived_body =
                    group.delimiter() == Delimiter::Brace && std::mem::take(&mut derived);
                derived |= group.delimiter() == Delimiter::Bracket
                    && tokens::word_of(group.stream().into_iter().next().as_ref())
                        .is_some_and(|word| word == "automatically_derived");
                let stream = if is_derived_body {
                    group.stream()
                } else {
                    without_trusted(group.stream(), unsafe_code)
                };
                let mut inner = Group::new(group.delimiter(), stream);
                inner.set_span(group.span());
                kept.push(inner.into());
                continue;
            }
            TokenTree::Ident(word)
                if word == "super" && tokens::word_of(next).is_some_and(|next| next == "let") =>
            {
                continue;
            }
            TokenTree::Ident(word)
                if word == "unsafe" && !derived && !next.is_some_and(is_pin_body) =>
            {
                unsafe_code.push(Finding::new(
                    word.span(),
                    Rule::Unsafe,
                    "`unsafe` from a macro that is not listed",
                ));
            }
            _ => {}
        }
        kept.push(token.clone());
    }
    kept.into_iter().collect()
}

fn is_pin_body(token: &TokenTree) -> bool {
    token.to_string().replace(' ', "") == "{::core::pin::Pin::new_unchecked(&mutpinned)}"
}

type Leaf = (LineColumn, String);

/// Every token but the brackets, in order.
pub fn leaves(text: &str) -> Vec<Leaf> {
    let mut leaves = Vec::new();
    tokens::for_each_level(&tokens::lex(text).unwrap_or_default(), &mut |level| {
        let plain = level.iter().filter(|token| !matches!(token, TokenTree::Group(_)));
        leaves.extend(plain.map(|token| (token.span().start(), token.to_string())));
    });
    leaves.sort();
    leaves
}

/// The expansion carries no positions, but each of its tokens was written somewhere: this picks the
/// same token in the source whose neighbours agree best. Only the report depends on the choice.
fn trace(finding: Finding, expanded: &[Leaf], files: &[(&str, Vec<Leaf>)], root: &str) -> Refusal {
    let at = expanded.partition_point(|(start, _)| *start < finding.span.start());
    let agree = |(a, b): &(&Leaf, &Leaf)| a.1 == b.1;
    let mut best = (0, Place::start_of(root));
    for (file, source) in files {
        for (index, (start, _)) in source.iter().enumerate() {
            let after = source[index..]
                .iter()
                .zip(&expanded[at..])
                .take(CONTEXT_TOKENS)
                .take_while(agree)
                .count();
            let before = source[..index].iter().rev().zip(expanded[..at].iter().rev());
            let score = after + before.take(CONTEXT_TOKENS).take_while(agree).count();
            if after > 0 && score > best.0 {
                best = (
                    score,
                    Place { file: (*file).to_owned(), line: start.line, column: start.column + 1 },
                );
            }
        }
    }
    Refusal {
        place: best.1,
        rule: finding.rule,
        found: format!("{}, once macros are expanded", finding.found),
    }
}
