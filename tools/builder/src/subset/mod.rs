//! Judges an extension against the subset of Rust in `docs/subset.md`, in three passes.
//!
//! 1. [`check_source`] parses the tenant's files. `macro_rules!` cannot invent a word, so rules
//!    about words ([`tokens`]) are settled here. Rules about [`shapes`] run too, for exact lines.
//! 2. [`check_expansion`] runs the rules about shapes on rustc's own expansion of the crate, so
//!    no second macro expander can disagree with the one that counts.
//! 3. [`check_mir`] reads the compiled functions, where inferred types are spelled out.

mod attributes;
mod expansion;
mod exports;
mod inputs;
mod mir;
mod modules;
mod names;
mod rule;
mod shapes;
mod tokens;

use std::collections::BTreeMap;

pub(crate) use mir::check_mir;
pub use rule::{Place, Refusal, Rule};

use crate::Source;

/// Room for the parser's recursion at [`tokens::MAX_DEPTH`], unoptimised. Only touched pages count.
const PARSER_STACK_BYTES: usize = 512 << 20;
const MAX_REFUSALS: usize = 20;
pub(crate) const PARSER_FAILED: &str = "the parser failed on this source";

/// The files that passed, with test code blanked out. rustc sees these and nothing else.
pub(crate) struct Judged {
    pub root: String,
    pub files: BTreeMap<String, String>,
    /// The same without the SDK's derives, whose trusted output is full of `unsafe`.
    pub files_to_expand: BTreeMap<String, String>,
}

pub(crate) fn check_source(source: &Source) -> Result<Judged, Vec<Refusal>> {
    on_parser_thread(source.root(), || {
        let modules = modules::load(source)?;
        let names = names::Names::collect(modules.iter().map(|module| &module.syntax));
        let macros = tokens::tenant_macros(modules.iter().map(|module| &module.tokens));
        let mut refusals = Vec::new();
        for module in &modules {
            let words = tokens::judge(&module.tokens, &macros, &names);
            let shapes = shapes::judge(&module.syntax, &names, shapes::Pass::Source);
            refusals
                .extend(words.into_iter().chain(shapes).map(|found| found.in_file(&module.path)));
        }
        names.check_searches(source.root())?;
        verdict(refusals)?;
        let files_to_expand = modules
            .iter()
            .map(|module| (module.path.clone(), module.without_sdk_derives()))
            .collect();
        let files = modules.into_iter().map(|module| (module.path, module.text)).collect();
        Ok(Judged { root: source.root().to_owned(), files, files_to_expand })
    })
}

/// Judges the expanded crate and what rustc read for it, and returns the names of its callable functions.
pub(crate) fn check_expansion(
    judged: &Judged,
    expanded: &str,
    inputs: &str,
) -> Result<Vec<String>, Vec<Refusal>> {
    on_parser_thread(&judged.root, || {
        inputs::judge(judged, inputs)?;
        expansion::judge(judged, expanded)
    })
}

fn verdict(mut refusals: Vec<Refusal>) -> Result<(), Vec<Refusal>> {
    refusals.sort();
    refusals.dedup_by(|a, b| {
        (&a.place.file, a.place.line, a.rule) == (&b.place.file, b.place.line, b.rule)
    });
    refusals.truncate(MAX_REFUSALS);
    if refusals.is_empty() { Ok(()) } else { Err(refusals) }
}

/// A thread of its own gives the parser a known stack, and frees its table of spans afterwards.
fn on_parser_thread<T: Send>(
    root: &str,
    work: impl FnOnce() -> Result<T, Vec<Refusal>> + Send,
) -> Result<T, Vec<Refusal>> {
    let failed =
        |found: String| vec![Refusal { place: Place::start_of(root), rule: Rule::Syntax, found }];
    std::thread::scope(|scope| {
        let thread =
            std::thread::Builder::new().stack_size(PARSER_STACK_BYTES).spawn_scoped(scope, work);
        let thread =
            thread.map_err(|error| failed(format!("the parser could not start: {error}")))?;
        thread.join().map_err(|_| failed(PARSER_FAILED.into()))?
    })
}

/// An identifier as rustc compares it: without `r#`, and with the Kelvin sign read as `K`, the one
/// letter outside ASCII that normalises into it.
fn word(ident: &proc_macro2::Ident) -> String {
    let text = ident.to_string();
    text.strip_prefix("r#").unwrap_or(&text).replace('\u{212a}', "K")
}

fn last_word(path: &syn::Path) -> String {
    path.segments.last().map(|segment| word(&segment.ident)).unwrap_or_default()
}
