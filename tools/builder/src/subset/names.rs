//! What a name may stand for, through renames, type aliases and supertraits.
//!
//! Scopes are ignored: a name means everything that it means anywhere in the crate. That can refuse
//! a harmless program that reuses a name, and cannot miss a meaning.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use syn::visit::{self, Visit};

use super::rule::{Place, Refusal, Rule};
use super::{last_word, word};

/// How many names and definitions all the searches in one crate may pass through.
const MAX_STEPS: usize = 2_000_000;

/// Traits from `core` that may follow `dyn`. None has an associated type.
const PLAIN_TRAITS: &[&str] =
    &["AsMut", "AsRef", "Debug", "Display", "Error", "Hasher", "Send", "Sync", "Write"];

/// Traits outside the crate that have or inherit an associated type which `dyn` need not spell out.
/// A tenant's trait of the same name must not vouch for them.
#[rustfmt::skip]
const HIDDEN_ASSOCIATED: &[&str] = &[
    "Any", "ByteSlice", "ByteSliceMut", "CloneableByteSlice", "IntoByteSlice", "IntoByteSliceMut",
    "KnownLayout", "SplitByteSlice", "SplitByteSliceMut",
];

/// What a piece of syntax mentions.
#[derive(Default)]
pub struct Mentions {
    pub names: BTreeSet<String>,
    pub static_lifetime: bool,
    pub named_lifetime: bool,
    pub elided_lifetime: bool,
    /// `<T as Trait>::Name` or `T::Name`.
    pub projection: bool,
    /// `Trait<Name = T>` or `Trait<Name: Bound>`.
    pub binding: bool,
    /// `Fn(..)`, under whatever name.
    pub call: bool,
    /// The first segments of paths that have several.
    pub heads: BTreeSet<String>,
}

impl Mentions {
    pub fn of(look: impl FnOnce(&mut Mentions)) -> Mentions {
        let mut mentions = Mentions::default();
        look(&mut mentions);
        mentions
    }

    /// Notes `T::Name` as a projection, where `T` is one of these parameters.
    pub fn under(mut self, generics: &syn::Generics) -> Mentions {
        self.projection |=
            generics.type_params().any(|param| self.heads.contains(&word(&param.ident)));
        self
    }
}

impl Visit<'_> for Mentions {
    fn visit_path(&mut self, path: &syn::Path) {
        self.names.insert(last_word(path));
        if path.segments.len() > 1 {
            self.heads.insert(word(&path.segments[0].ident));
        }
        visit::visit_path(self, path);
    }

    fn visit_lifetime(&mut self, lifetime: &syn::Lifetime) {
        let name = word(&lifetime.ident);
        self.static_lifetime |= name == "static";
        self.elided_lifetime |= name == "_";
        self.named_lifetime |= name != "_";
    }

    fn visit_type_reference(&mut self, reference: &syn::TypeReference) {
        self.elided_lifetime |= reference.lifetime.is_none();
        visit::visit_type_reference(self, reference);
    }

    fn visit_qself(&mut self, qself: &syn::QSelf) {
        self.projection = true;
        visit::visit_qself(self, qself);
    }

    fn visit_generic_argument(&mut self, argument: &syn::GenericArgument) {
        use syn::GenericArgument::{AssocConst, AssocType, Constraint};
        self.binding |= matches!(argument, AssocType(_) | AssocConst(_) | Constraint(_));
        visit::visit_generic_argument(self, argument);
    }

    fn visit_parenthesized_generic_arguments(
        &mut self,
        arguments: &syn::ParenthesizedGenericArguments,
    ) {
        self.call = true;
        visit::visit_parenthesized_generic_arguments(self, arguments);
    }
}

#[derive(Default)]
pub struct Names {
    renames: BTreeMap<String, BTreeSet<String>>,
    aliases: BTreeMap<String, Vec<Mentions>>,
    /// Each trait's supertraits and `where` clause. An associated type counts as a binding.
    traits: BTreeMap<String, Vec<Mentions>>,
    /// Whether the crate names an atomic type, the only way that `core` lets a `static` change.
    pub has_atomics: bool,
    steps: Cell<usize>,
}

impl Names {
    pub fn collect<'a>(files: impl Iterator<Item = &'a syn::File>) -> Names {
        let mut names = Names::default();
        files.for_each(|file| names.visit_file(file));
        names
    }

    /// Refuses the crate if a search was cut short, since its answer then meant nothing.
    pub fn check_searches(&self, root: &str) -> Result<(), Vec<Refusal>> {
        if self.steps.get() <= MAX_STEPS {
            return Ok(());
        }
        let found = "more renames, aliases and supertraits than the builder can follow".into();
        Err(vec![Refusal { place: Place::start_of(root), rule: Rule::Size, found }])
    }

    /// Whether `name`, or anything imported under that name, passes `test`.
    pub fn may_mean(&self, name: &str, test: impl Fn(&str) -> bool) -> bool {
        self.reach([name], &BTreeMap::new()).into_iter().any(test)
    }

    /// Whether `mentions`, or any type alias that it leads to, passes `test`.
    pub fn through_aliases(&self, mentions: &Mentions, test: impl Fn(&Mentions) -> bool) -> bool {
        self.any_reached(mentions, &self.aliases, test)
    }

    /// Whether `mentions`, or any trait that it leads to, passes `test`.
    pub fn through_traits(&self, mentions: &Mentions, test: impl Fn(&Mentions) -> bool) -> bool {
        self.any_reached(mentions, &self.traits, test)
    }

    /// Whether `dyn name` is known to involve no associated type.
    pub fn is_plain_trait(&self, name: &str) -> bool {
        let known = |name: &str| self.traits.contains_key(name) || PLAIN_TRAITS.contains(&name);
        let doubtful = |name: &&str| {
            let mut definitions = self.traits.get(*name).into_iter().flatten();
            HIDDEN_ASSOCIATED.contains(name)
                || definitions.any(|d| d.binding || d.call || d.projection)
        };
        self.may_mean(name, known) && !self.reach([name], &self.traits).iter().any(doubtful)
    }

    fn any_reached(
        &self,
        from: &Mentions,
        via: &BTreeMap<String, Vec<Mentions>>,
        test: impl Fn(&Mentions) -> bool,
    ) -> bool {
        let reached = self.reach(from.names.iter().map(String::as_str), via);
        test(from) || reached.into_iter().filter_map(|name| via.get(name)).flatten().any(test)
    }

    fn reach<'a>(
        &'a self,
        from: impl IntoIterator<Item = &'a str>,
        via: &'a BTreeMap<String, Vec<Mentions>>,
    ) -> BTreeSet<&'a str> {
        let mut waiting: Vec<&str> = from.into_iter().collect();
        let mut reached = BTreeSet::new();
        while let Some(name) = waiting.pop().filter(|_| self.steps.get() <= MAX_STEPS) {
            self.steps.update(|steps| steps + 1);
            if reached.insert(name) {
                self.steps.update(|steps| steps + via.get(name).map_or(0, Vec::len));
                let renamed = self.renames.get(name).into_iter().flatten();
                let mentioned =
                    via.get(name).into_iter().flatten().flat_map(|mentions| &mentions.names);
                waiting.extend(renamed.chain(mentioned).map(String::as_str));
            }
        }
        reached
    }

    fn note_renames(&mut self, tree: &syn::UseTree, parent: &str) {
        match tree {
            syn::UseTree::Path(path) => self.note_renames(&path.tree, &word(&path.ident)),
            syn::UseTree::Group(group) => {
                group.items.iter().for_each(|tree| self.note_renames(tree, parent))
            }
            syn::UseTree::Rename(rename) => {
                let original =
                    if rename.ident == "self" { parent.to_owned() } else { word(&rename.ident) };
                self.renames.entry(word(&rename.rename)).or_default().insert(original);
            }
            syn::UseTree::Name(_) | syn::UseTree::Glob(_) => {}
        }
    }
}

impl Visit<'_> for Names {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.note_renames(&item.tree, "");
        visit::visit_item_use(self, item);
    }

    fn visit_item_type(&mut self, item: &syn::ItemType) {
        let mentions = Mentions::of(|m| m.visit_item_type(item)).under(&item.generics);
        self.aliases.entry(word(&item.ident)).or_default().push(mentions);
        visit::visit_item_type(self, item);
    }

    fn visit_item_trait(&mut self, item: &syn::ItemTrait) {
        let mut mentions = Mentions::of(|m| {
            item.supertraits.iter().for_each(|bound| m.visit_type_param_bound(bound));
            m.visit_generics(&item.generics);
        });
        mentions.binding |= item.items.iter().any(|item| matches!(item, syn::TraitItem::Type(_)));
        self.traits.entry(word(&item.ident)).or_default().push(mentions.under(&item.generics));
        visit::visit_item_trait(self, item);
    }

    fn visit_macro(&mut self, invocation: &syn::Macro) {
        super::shapes::macro_arguments(invocation)
            .iter()
            .flatten()
            .for_each(|argument| self.visit_expr(argument));
    }

    fn visit_ident(&mut self, ident: &proc_macro2::Ident) {
        let name = word(ident);
        let width = name
            .strip_prefix("Atomic")
            .map(|rest| rest.trim_end_matches(|c: char| c.is_ascii_digit()));
        self.has_atomics |=
            matches!(width, Some("" | "Bool" | "I" | "Isize" | "Ptr" | "U" | "Usize"));
    }
}
