//! What can be told about a type from how it is written. The rest is left to rustc.

use proc_macro2::{Group, TokenStream, TokenTree};
use quote::ToTokens;
use syn::{GenericArgument, PathArguments, Type};

/// The type, without the invisible group that `macro_rules` puts round it.
pub(super) fn bare(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => bare(&group.elem),
        Type::Paren(paren) => bare(&paren.elem),
        ty => ty,
    }
}

pub(super) fn is_named(ty: &Type, name: &str) -> bool {
    matches!(bare(ty), Type::Path(it) if it.path.segments.last().is_some_and(|last| last.ident == name))
}

/// The `T` of `name<T>`.
pub(super) fn wrapped_in<'a>(ty: &'a Type, name: &str) -> Option<&'a Type> {
    let Type::Path(path) = bare(ty) else { return None };
    let last = path.path.segments.last().filter(|last| last.ident == name)?;
    let PathArguments::AngleBracketed(generics) = &last.arguments else { return None };
    match (generics.args.first(), generics.args.len()) {
        (Some(GenericArgument::Type(inner)), 1) => Some(inner),
        _ => None,
    }
}

/// The `T` of `&T`.
pub(super) fn behind_reference(ty: &Type) -> Option<&Type> {
    match bare(ty) {
        Type::Reference(reference) if reference.mutability.is_none() => Some(&reference.elem),
        _ => None,
    }
}

/// What keeps a type from being mailed, and how to mend it.
pub(super) fn unmailable(ty: &Type) -> Option<&'static str> {
    const BORROWS: &str = "mail crosses threads, so it cannot borrow; use an owned type, such as `String` for `&str` or `Vec<T>` for `&[T]`";
    match bare(ty) {
        Type::ImplTrait(_) => {
            Some("mail has one concrete type; name it, or use `Box<dyn Trait + Send>`")
        }
        Type::Reference(it) if it.lifetime.as_ref().is_none_or(|it| it.ident != "static") => {
            Some(BORROWS)
        }
        Type::Tuple(it) => it.elems.iter().find_map(unmailable),
        Type::Array(it) => unmailable(&it.elem),
        Type::Path(it) => {
            let PathArguments::AngleBracketed(generics) = &it.path.segments.last()?.arguments
            else {
                return None;
            };
            generics.args.iter().find_map(|arg| match arg {
                GenericArgument::Lifetime(it) if it.ident != "static" => Some(BORROWS),
                GenericArgument::Type(inner) => unmailable(inner),
                _ => None,
            })
        }
        _ => None,
    }
}

/// The tokens with `Self` spelled out, for use outside the user's impl block.
pub(crate) fn replace_self(tokens: impl ToTokens, with: &Type) -> TokenStream {
    let mut tokens = tokens.into_token_stream().into_iter().peekable();
    let mut output = TokenStream::new();
    while let Some(token) = tokens.next() {
        match token {
            TokenTree::Ident(it) if it == "Self" => match tokens.peek() {
                Some(TokenTree::Punct(next))
                    if next.spacing() == proc_macro2::Spacing::Joint && next.as_char() == ':' =>
                {
                    output.extend(quote::quote!(<#with>));
                }
                _ => with.to_tokens(&mut output),
            },
            TokenTree::Group(group) => {
                let mut replaced =
                    Group::new(group.delimiter(), replace_self(group.stream(), with));
                replaced.set_span(group.span());
                replaced.to_tokens(&mut output);
            }
            other => other.to_tokens(&mut output),
        }
    }
    output
}
