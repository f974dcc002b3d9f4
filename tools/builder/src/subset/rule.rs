//! The subset's rules, and what a broken one tells its author.

use std::fmt;

macro_rules! rules {
    ($($rule:ident $id:literal $instead:literal,)*) => {
        /// One rule of the subset. `docs/subset.md` gives the reason for each.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Rule {
            $(#[doc = concat!("`", $id, "`")] $rule,)*
        }

        impl Rule {
            /// Every rule.
            pub const ALL: &[Rule] = &[$(Rule::$rule),*];

            /// The name under which refusals and the manual list the rule.
            pub fn id(self) -> &'static str {
                match self { $(Rule::$rule => $id,)* }
            }

            /// What to write instead.
            pub fn instead(self) -> &'static str {
                match self { $(Rule::$rule => $instead,)* }
            }
        }
    };
}

rules! {
    Syntax "syntax" "write stable Rust, edition 2024",
    Size "size" "split long expressions into statements, and keep large data in a table",
    Unsafe "unsafe" "use safe code; the SDK's zerocopy casts turn bytes into plain structs",
    Assembly "assembly" "write it in Rust; the compiler vectorises plain loops",
    Extern "extern" "use ordinary Rust functions; `Db` is the only way out of an extension",
    Linkage "linkage" "remove it; every `pub async fn name(db: &Db) -> Result<()>` at the root is exported",
    LintOverride "lint-override" "remove it; warnings never stop a build",
    Unstable "unstable" "remove it and use stable Rust",
    BuildHost "build-host" "put the data in the source, in the call's arguments or in a table, and modules in plain files",
    BuildScript "build-script" "remove it and add the generated code to the source",
    Crate "crate" "use `core`, `alloc` and `skelf_sdk` (maps and sets are in `skelf_sdk::collections`)",
    Macro "macro" "use a listed macro or derive, or write your own with `macro_rules!`; to print, call `db.log`",
    Attribute "attribute" "remove it; only `cfg(test)` may choose code, and alignment stops at 4096",
    MutableStatic "mutable-static" "use a local variable or a `const`, and keep lasting state in a table",
    FunctionPointer "function-pointer" "take `impl Fn(..)`, or `match` on an enum and call the function in each arm",
    FunctionObject "function-object" "take `impl Fn(..)` or a generic `F: Fn(..)`",
    HigherRanked "higher-ranked" "name the lifetime on the function, or elide every lifetime, as in `Fn(&T) -> &U`",
    TraitLifetime "trait-lifetime" "put the lifetime on the methods or on the implementing type",
    GenericAssociatedType "generic-associated-type" "use a plain associated type, or a generic method",
    StaticImpl "static-impl" "implement it for every lifetime, as in `impl Trait for &str`",
    StaticBound "static-bound" "remove the bound; nothing outlives an invocation",
    ProjectionImpl "projection-impl" "name the type itself in the `impl` line",
    ClosureImpl "closure-impl" "put the `Fn` bound on a method or function, or use `core::iter::from_fn`",
    AutoTrait "auto-trait" "remove it; the compiler implements auto traits by itself",
    ManualFuture "manual-future" "write an `async fn` and `.await` it; `db.yield_now()` lets others run",
    DynArgument "dyn-argument" "use an enum or a generic parameter; a plain `&dyn Trait` is allowed",
    DynAssociated "dyn-associated" "use `impl Trait` or a generic parameter; for async recursion, `Box::pin(f()).await`",
    TypeIdentity "type-identity" "use an enum to tell types apart",
    PlaceAssignment "place-assignment" "assign before the `match` or the indexing, or inside the arm",
}

/// A place in the tenant's source. Lines and columns count from 1.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// The file, relative to the extension's folder.
    pub file: String,
    /// The line.
    pub line: usize,
    /// The column, in characters.
    pub column: usize,
}

impl Place {
    pub(crate) fn start_of(file: &str) -> Place {
        Place { file: file.to_owned(), line: 1, column: 1 }
    }

    pub(crate) fn at(file: &str, span: proc_macro2::Span) -> Place {
        let start = span.start();
        Place { file: file.to_owned(), line: start.line.max(1), column: start.column + 1 }
    }
}

/// One breach of the subset.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Refusal {
    /// Where it is.
    pub place: Place,
    /// The rule that it breaks.
    pub rule: Rule,
    /// What was found there.
    pub found: String,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Refusal { place: Place { file, line, column }, rule, found } = self;
        write!(
            f,
            "{file}:{line}:{column}: refused by rule `{}`: {found}\n  instead: {}",
            rule.id(),
            rule.instead()
        )
    }
}

/// A breach whose file is known to the caller.
pub(super) struct Finding {
    pub span: proc_macro2::Span,
    pub rule: Rule,
    pub found: String,
}

impl Finding {
    pub fn new(span: proc_macro2::Span, rule: Rule, found: impl Into<String>) -> Finding {
        Finding { span, rule, found: found.into() }
    }

    pub fn in_file(self, file: &str) -> Refusal {
        Refusal { place: Place::at(file, self.span), rule: self.rule, found: self.found }
    }
}
