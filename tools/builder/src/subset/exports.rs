//! Picks out the functions that clients may call.

use syn::{FnArg, GenericArgument, Item, PathArguments, ReturnType, Signature, Type, Visibility};

use super::last_word;
use super::names::Names;

/// Every `pub async fn name(db: &Db) -> Result<()>` at the crate root, spelled as Rust needs it.
pub fn callable(file: &syn::File, names: &Names) -> Vec<String> {
    let functions = file.items.iter().filter_map(|item| match item {
        Item::Fn(function) if matches!(function.vis, Visibility::Public(_)) => Some(&function.sig),
        _ => None,
    });
    let is_callable = |sig: &&Signature| {
        sig.asyncness.is_some() && takes_db(sig, names) && returns_unit_result(sig)
    };
    functions.filter(is_callable).map(|sig| sig.ident.to_string()).collect()
}

fn takes_db(sig: &Signature, names: &Names) -> bool {
    let Some(FnArg::Typed(only)) = sig.inputs.first() else { return false };
    let Type::Reference(reference) = &*only.ty else { return false };
    let Type::Path(referent) = &*reference.elem else { return false };
    sig.inputs.len() == 1
        && sig.generics.params.len() == sig.generics.lifetimes().count()
        && names.may_mean(&last_word(&referent.path), |name| name == "Db")
}

fn returns_unit_result(sig: &Signature) -> bool {
    let ReturnType::Type(_, returned) = &sig.output else { return false };
    let Type::Path(returned) = &**returned else { return false };
    match returned.path.segments.last() {
        Some(last) if last.ident == "Result" => match &last.arguments {
            PathArguments::AngleBracketed(list) => {
                matches!(list.args.first(), Some(GenericArgument::Type(Type::Tuple(unit))) if unit.elems.is_empty())
            }
            _ => true,
        },
        _ => false,
    }
}
