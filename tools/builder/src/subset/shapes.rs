//! Rules about syntax trees: mostly the shapes behind rustc's known soundness bugs.

use quote::ToTokens;
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::visit::{self, Visit};

use super::names::{Mentions, Names};
use super::rule::{Finding, Rule};
use super::{attributes, last_word, tokens, word};

const AUTO_TRAITS: &[&str] = &["Freeze", "RefUnwindSafe", "Send", "Sync", "Unpin", "UnwindSafe"];
/// Finding a span walks all that it covers, so the search stops once there is enough to report.
const MAX_FINDINGS: usize = 100;
const CRATES: &[&str] = &["alloc", "core", "skelf_sdk"];

#[derive(Clone, Copy, PartialEq)]
pub enum Pass {
    /// The tenant's files, with macros unexpanded.
    Source,
    /// rustc's expansion of the whole crate. Whatever cannot be understood here is refused.
    Expansion,
}

pub fn judge(file: &syn::File, names: &Names, pass: Pass) -> Vec<Finding> {
    let mut judge =
        Judge { names, pass, findings: Vec::new(), in_argument: false, in_place: false };
    judge.visit_file(file);
    judge.findings
}

/// The arguments of a trusted macro, where they are a list of expressions.
pub fn macro_arguments(invocation: &syn::Macro) -> Option<Punctuated<syn::Expr, syn::Token![,]>> {
    let name = last_word(&invocation.path);
    let is_code =
        tokens::TRUSTED_MACROS.contains(&name.as_str()) && name != "stringify" && name != "matches";
    is_code.then(|| invocation.parse_body_with(Punctuated::parse_terminated).ok()).flatten()
}

struct Judge<'a> {
    names: &'a Names,
    pass: Pass,
    findings: Vec<Finding>,
    /// Inside generic arguments, or somewhere that can carry a type into them.
    in_argument: bool,
    /// Inside a match guard or an index, while the compiler holds on to a half-evaluated place.
    in_place: bool,
}

impl Judge<'_> {
    fn refuse_if(&mut self, broken: bool, at: &impl Spanned, rule: Rule, found: &str) {
        if broken && self.findings.len() < MAX_FINDINGS {
            self.findings.push(Finding::new(at.span(), rule, found));
        }
    }

    fn refuse(&mut self, at: &impl Spanned, rule: Rule, found: &str) {
        self.refuse_if(true, at, rule, found);
    }

    fn refuse_unknown(&mut self, unknown: bool, at: &impl Spanned) {
        self.refuse_if(unknown, at, Rule::Unstable, "syntax outside stable Rust");
    }

    fn as_argument(&mut self, look: impl FnOnce(&mut Self)) {
        let outer = std::mem::replace(&mut self.in_argument, true);
        look(self);
        self.in_argument = outer;
    }

    fn as_place(&mut self, expr: &syn::Expr) {
        let outer = std::mem::replace(&mut self.in_place, true);
        self.visit_expr(expr);
        self.in_place = outer;
    }

    fn judge_impl_header(&mut self, item: &syn::ItemImpl) {
        let names = self.names;
        let header = Mentions::of(|m| {
            m.visit_type(&item.self_ty);
            item.trait_.iter().for_each(|(_, path, _)| m.visit_path(path));
        })
        .under(&item.generics);
        let at = &item.impl_token;
        let is_static = names.through_aliases(&header, |m| m.static_lifetime);
        self.refuse_if(is_static, at, Rule::StaticImpl, "an impl that names `'static`");
        let projects = names.through_aliases(&header, |m| m.projection);
        self.refuse_if(projects, at, Rule::ProjectionImpl, "an impl that names an associated type");

        let Some((negative, path, _)) = &item.trait_ else { return };
        let name = last_word(path);
        let is_auto =
            negative.is_some() || names.may_mean(&name, |name| AUTO_TRAITS.contains(&name));
        self.refuse_if(is_auto, at, Rule::AutoTrait, &format!("a hand-written impl of `{name}`"));
        let is_future = names.may_mean(&name, |name| name == "Future" || name == "Wake");
        self.refuse_if(
            is_future,
            at,
            Rule::ManualFuture,
            &format!("a hand-written impl of `{name}`"),
        );
        let bounds = Mentions::of(|m| m.visit_generics(&item.generics));
        let over_closures = names.through_traits(&bounds, |m| m.call);
        self.refuse_if(over_closures, at, Rule::ClosureImpl, "a trait impl with an `Fn` bound");
    }

    fn judge_associated_type(&mut self, name: &syn::Ident, generics: &syn::Generics) {
        let generic = !generics.params.is_empty() || generics.where_clause.is_some();
        self.refuse_if(
            generic,
            name,
            Rule::GenericAssociatedType,
            "an associated type with parameters or a `where` clause",
        );
    }

    fn judge_outlived(&mut self, bound: &syn::Lifetime) {
        self.refuse_if(
            word(&bound.ident) == "static",
            bound,
            Rule::StaticBound,
            "a `'static` bound",
        );
    }

    fn judge_import(&mut self, name: &syn::Ident) {
        if let Some(rule) = tokens::forbidden_macro(&word(name)) {
            self.refuse(name, rule, &format!("an import of `{name}`"));
        }
    }
}

impl Visit<'_> for Judge<'_> {
    fn visit_attribute(&mut self, attribute: &syn::Attribute) {
        if self.pass == Pass::Expansion {
            self.findings.extend(attributes::judge_expanded(attribute.meta.to_token_stream()));
        }
    }

    fn visit_macro(&mut self, invocation: &syn::Macro) {
        let name = last_word(&invocation.path);
        let arguments = macro_arguments(invocation);
        let understood = name == "macro_rules" || (name == "format_args" && arguments.is_some());
        let rule = if name.ends_with("asm") { Rule::Assembly } else { Rule::Macro };
        self.refuse_if(
            self.pass == Pass::Expansion && !understood,
            &invocation.path,
            rule,
            &format!("`{name}!`"),
        );
        arguments.iter().flatten().for_each(|argument| self.visit_expr(argument));
    }

    fn visit_item(&mut self, item: &syn::Item) {
        match item {
            syn::Item::Verbatim(_) | syn::Item::TraitAlias(_) => self.refuse_unknown(true, item),
            syn::Item::ForeignMod(block) => {
                self.refuse(&block.abi, Rule::Extern, "an `extern` block")
            }
            syn::Item::ExternCrate(item) => {
                let name = word(&item.ident);
                let is_prelude = self.pass == Pass::Expansion && name == "std";
                let listed =
                    (CRATES.contains(&name.as_str()) || is_prelude) && item.rename.is_none();
                self.refuse_if(
                    !listed,
                    &item.ident,
                    Rule::Crate,
                    &format!("`extern crate {name}`"),
                );
            }
            syn::Item::Static(item) => {
                let changes = self.names.has_atomics
                    || !matches!(item.mutability, syn::StaticMutability::None);
                let found = "a `static` that is `mut`, or shares a crate with atomic types";
                self.refuse_if(changes, &item.static_token, Rule::MutableStatic, found);
            }
            // Only a trusted derive can have written this attribute: the tenant may not use the word.
            syn::Item::Impl(item)
                if item.attrs.iter().any(|a| a.path().is_ident("automatically_derived")) =>
            {
                return;
            }
            syn::Item::Trait(item) => {
                let has_lifetimes = item.generics.lifetimes().next().is_some();
                self.refuse_if(
                    has_lifetimes,
                    &item.ident,
                    Rule::TraitLifetime,
                    "a trait with a lifetime parameter",
                );
            }
            _ => {}
        }
        visit::visit_item(self, item);
    }

    fn visit_trait_item(&mut self, item: &syn::TraitItem) {
        self.refuse_unknown(matches!(item, syn::TraitItem::Verbatim(_)), item);
        if let syn::TraitItem::Type(item) = item {
            self.judge_associated_type(&item.ident, &item.generics);
        }
        visit::visit_trait_item(self, item);
    }

    fn visit_impl_item(&mut self, item: &syn::ImplItem) {
        self.refuse_unknown(matches!(item, syn::ImplItem::Verbatim(_)), item);
        if let syn::ImplItem::Type(item) = item {
            self.judge_associated_type(&item.ident, &item.generics);
        }
        visit::visit_impl_item(self, item);
    }

    // Items nest inside types, so a type that was visited twice would double the work at each level.
    fn visit_item_impl(&mut self, item: &syn::ItemImpl) {
        self.judge_impl_header(item);
        item.attrs.iter().for_each(|attribute| self.visit_attribute(attribute));
        self.visit_generics(&item.generics);
        item.trait_.iter().for_each(|(_, path, _)| self.visit_path(path));
        self.as_argument(|judge| judge.visit_type(&item.self_ty));
        item.items.iter().for_each(|item| self.visit_impl_item(item));
    }

    fn visit_item_type(&mut self, item: &syn::ItemType) {
        self.as_argument(|judge| visit::visit_item_type(judge, item));
    }

    fn visit_impl_item_type(&mut self, item: &syn::ImplItemType) {
        self.as_argument(|judge| visit::visit_impl_item_type(judge, item));
    }

    fn visit_use_name(&mut self, name: &syn::UseName) {
        self.judge_import(&name.ident);
    }

    fn visit_use_rename(&mut self, rename: &syn::UseRename) {
        self.judge_import(&rename.ident);
    }

    fn visit_abi(&mut self, abi: &syn::Abi) {
        self.refuse(abi, Rule::Extern, "`extern`");
    }

    fn visit_type(&mut self, ty: &syn::Type) {
        match ty {
            syn::Type::Verbatim(tokens) => self.refuse_unknown(true, tokens),
            syn::Type::BareFn(pointer) => {
                self.refuse(&pointer.fn_token, Rule::FunctionPointer, "a function pointer type")
            }
            _ => {}
        }
        visit::visit_type(self, ty);
    }

    fn visit_type_trait_object(&mut self, object: &syn::TypeTraitObject) {
        let mentions = Mentions::of(|m| m.visit_type_trait_object(object));
        let doubtful = object.bounds.iter().any(|bound| {
            matches!(bound, syn::TypeParamBound::Trait(bound) if !self.names.is_plain_trait(&last_word(&bound.path)))
        });
        if self.names.through_traits(&mentions, |m| m.call) {
            self.refuse(object, Rule::FunctionObject, "`dyn` of a function trait");
        } else if doubtful || mentions.binding {
            self.refuse(
                object,
                Rule::DynAssociated,
                "`dyn` of a trait that has, or may have, associated types",
            );
        }
        let found = "`dyn` in a generic argument, a type alias or an `impl` line";
        self.refuse_if(self.in_argument, object, Rule::DynArgument, found);
        visit::visit_type_trait_object(self, object);
    }

    fn visit_generic_argument(&mut self, argument: &syn::GenericArgument) {
        self.as_argument(|judge| visit::visit_generic_argument(judge, argument));
    }

    fn visit_generics(&mut self, generics: &syn::Generics) {
        self.as_argument(|judge| visit::visit_generics(judge, generics));
    }

    fn visit_parenthesized_generic_arguments(&mut self, call: &syn::ParenthesizedGenericArguments) {
        let mentions = Mentions::of(|m| m.visit_parenthesized_generic_arguments(call));
        let named =
            mentions.named_lifetime || self.names.through_aliases(&mentions, |m| m.static_lifetime);
        let mixes = mentions.elided_lifetime && named;
        self.refuse_if(
            mixes,
            call,
            Rule::HigherRanked,
            "an `Fn` bound that mixes named and elided lifetimes",
        );
        self.as_argument(|judge| visit::visit_parenthesized_generic_arguments(judge, call));
    }

    fn visit_bound_lifetimes(&mut self, binder: &syn::BoundLifetimes) {
        self.refuse(&binder.for_token, Rule::HigherRanked, "`for<..>`");
    }

    fn visit_type_param_bound(&mut self, bound: &syn::TypeParamBound) {
        match bound {
            syn::TypeParamBound::Lifetime(lifetime) => self.judge_outlived(lifetime),
            syn::TypeParamBound::Trait(bound) => {
                let is_any = self.names.may_mean(&last_word(&bound.path), |name| name == "Any");
                self.refuse_if(is_any, bound, Rule::TypeIdentity, "the trait `Any`");
            }
            other => {
                self.refuse_unknown(!matches!(other, syn::TypeParamBound::PreciseCapture(_)), other)
            }
        }
        visit::visit_type_param_bound(self, bound);
    }

    fn visit_lifetime_param(&mut self, param: &syn::LifetimeParam) {
        param.bounds.iter().for_each(|bound| self.judge_outlived(bound));
    }

    fn visit_predicate_lifetime(&mut self, predicate: &syn::PredicateLifetime) {
        predicate.bounds.iter().for_each(|bound| self.judge_outlived(bound));
    }

    fn visit_pat(&mut self, pattern: &syn::Pat) {
        self.refuse_unknown(matches!(pattern, syn::Pat::Verbatim(_)), pattern);
        visit::visit_pat(self, pattern);
    }

    fn visit_arm(&mut self, arm: &syn::Arm) {
        arm.attrs.iter().for_each(|attribute| self.visit_attribute(attribute));
        self.visit_pat(&arm.pat);
        arm.guard.iter().for_each(|(_, guard)| self.as_place(guard));
        self.visit_expr(&arm.body);
    }

    fn visit_expr_index(&mut self, index: &syn::ExprIndex) {
        self.visit_expr(&index.expr);
        self.as_place(&index.index);
    }

    fn visit_expr(&mut self, expr: &syn::Expr) {
        let assigns = match expr {
            syn::Expr::Assign(_) => true,
            syn::Expr::Binary(binary) => {
                let operator = binary.op.to_token_stream().to_string();
                operator.ends_with('=') && !matches!(operator.as_str(), "==" | "!=" | "<=" | ">=")
            }
            _ => false,
        };
        self.refuse_if(
            assigns && self.in_place,
            expr,
            Rule::PlaceAssignment,
            "an assignment in a match guard or an index",
        );
        // A lone `;` parses as an empty verbatim expression.
        self.refuse_unknown(
            matches!(expr, syn::Expr::Verbatim(tokens) if !tokens.is_empty()),
            expr,
        );
        visit::visit_expr(self, expr);
    }
}
