//! Finds the files that the root reaches through `mod`, and blanks out their test code.

use std::ops::Range;

use proc_macro2::{Span, TokenStream};
use quote::ToTokens;
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::visit::Visit;

use super::rule::{Finding, Refusal, Rule};
use super::{attributes, last_word, tokens, word};
use crate::Source;

pub struct Module {
    pub path: String,
    /// The file with everything that is never compiled turned to spaces, so lines keep their place.
    pub text: String,
    pub tokens: TokenStream,
    pub syntax: syn::File,
}

impl Module {
    /// The text with the SDK's derives blanked out. A derive only adds items and never changes what a
    /// macro sees, so the rest expands as before. Derives inside macros stay, and are judged.
    pub fn without_sdk_derives(&self) -> String {
        let mut derives = SdkDerives(Vec::new());
        derives.visit_file(&self.syntax);
        blank(&self.text, derives.0)
    }
}

fn blank(text: &str, ranges: Vec<Range<usize>>) -> String {
    let mut bytes = text.as_bytes().to_vec();
    for range in ranges {
        bytes[range].iter_mut().filter(|byte| **byte != b'\n').for_each(|byte| *byte = b' ');
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

pub fn load(source: &Source) -> Result<Vec<Module>, Vec<Refusal>> {
    let root = source.root();
    let root_folder = root.rfind('/').map_or("", |slash| &root[..=slash]);
    let mut waiting = vec![(root.to_owned(), root_folder.to_owned())];
    let mut modules: Vec<Module> = Vec::new();
    while let Some((path, folder)) = waiting.pop() {
        // A file that is missing is left for rustc to report.
        let Some(text) = source.file(&path) else { continue };
        if modules.iter().all(|module| module.path != path) {
            let module = parse_module(&path, text).map_err(|found| vec![found.in_file(&path)])?;
            find_children(&module.syntax.items, &folder, &mut waiting);
            modules.push(module);
        }
    }
    Ok(modules)
}

pub fn parse(tokens: TokenStream) -> Result<syn::File, Finding> {
    syn::parse2(tokens).map_err(|error| Finding::new(error.span(), Rule::Syntax, error.to_string()))
}

fn parse_module(path: &str, text: &str) -> Result<Module, Finding> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    // rustc may drop such a line as a shebang, and then read as code what is a string here.
    if text.starts_with("#!") && !text.starts_with("#![") {
        let found = "a first line that starts with `#!` but not with `#![`";
        return Err(Finding::new(Span::call_site(), Rule::Syntax, found));
    }
    let mut unused = Unused(Vec::new());
    unused.visit_file(&parse(tokens::lex(&text)?)?);
    let text = blank(&text, unused.0);
    let tokens = tokens::lex(&text)?;
    Ok(Module { path: path.to_owned(), syntax: parse(tokens.clone())?, tokens, text })
}

fn find_children(items: &[syn::Item], folder: &str, waiting: &mut Vec<(String, String)>) {
    for item in items {
        let syn::Item::Mod(module) = item else { continue };
        let stem = format!("{folder}{}", word(&module.ident));
        let inside = format!("{stem}/");
        match &module.content {
            Some((_, items)) => find_children(items, &inside, waiting),
            None => waiting.extend([
                (format!("{stem}.rs"), inside.clone()),
                (format!("{inside}mod.rs"), inside),
            ]),
        }
    }
}

/// The byte ranges of test-only items, and of `#![no_std]`, which would hide the SDK's prelude.
struct Unused(Vec<Range<usize>>);

impl Visit<'_> for Unused {
    fn visit_file(&mut self, file: &syn::File) {
        for attribute in &file.attrs {
            let text = attribute.meta.to_token_stream().to_string().replace(' ', "");
            if text == "no_std" || text == "cfg_attr(not(test),no_std)" {
                self.0.push(attribute.span().byte_range());
            }
        }
        syn::visit::visit_file(self, file);
    }

    fn visit_item(&mut self, item: &syn::Item) {
        let attrs = match item {
            syn::Item::Const(item) => &item.attrs,
            syn::Item::Enum(item) => &item.attrs,
            syn::Item::ExternCrate(item) => &item.attrs,
            syn::Item::Fn(item) => &item.attrs,
            syn::Item::ForeignMod(item) => &item.attrs,
            syn::Item::Impl(item) => &item.attrs,
            syn::Item::Macro(item) => &item.attrs,
            syn::Item::Mod(item) => &item.attrs,
            syn::Item::Static(item) => &item.attrs,
            syn::Item::Struct(item) => &item.attrs,
            syn::Item::Trait(item) => &item.attrs,
            syn::Item::Type(item) => &item.attrs,
            syn::Item::Union(item) => &item.attrs,
            syn::Item::Use(item) => &item.attrs,
            _ => return,
        };
        if attrs.iter().any(is_for_tests) {
            self.0.push(item.span().byte_range());
        } else {
            syn::visit::visit_item(self, item);
        }
    }
}

fn is_for_tests(attribute: &syn::Attribute) -> bool {
    let body: Vec<_> = attribute.meta.to_token_stream().into_iter().collect();
    let path = attribute.path();
    path.is_ident("test")
        || (path.is_ident("cfg")
            && attributes::condition(&attributes::arguments(&body)) == Some(false))
}

/// The byte ranges of the SDK's derives, each with its comma.
struct SdkDerives(Vec<Range<usize>>);

impl Visit<'_> for SdkDerives {
    fn visit_attribute(&mut self, attribute: &syn::Attribute) {
        let list =
            attribute.parse_args_with(Punctuated::<syn::Path, syn::Token![,]>::parse_terminated);
        let Some(list) = list.ok().filter(|_| attribute.path().is_ident("derive")) else { return };
        let derives = list
            .pairs()
            .filter(|pair| attributes::SDK_DERIVES.contains(&last_word(pair.value()).as_str()));
        self.0.extend(derives.map(|pair| pair.span().byte_range()));
    }
}
