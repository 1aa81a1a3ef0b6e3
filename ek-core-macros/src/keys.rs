//! The `key = value` lists inside attributes. Each entry is parsed alone, so that a mistake in one
//! does not hide the next.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::{Ident, LitStr, Path, Token};

use crate::errors::Errors;
use crate::fragments;

pub(crate) struct Key {
    pub(crate) name: Ident,
    pub(crate) value: Option<TokenStream>,
}

/// The entries of a list, split at its commas.
pub(crate) fn entries(list: TokenStream) -> Vec<TokenStream> {
    let tokens: Vec<_> = list.into_iter().collect();
    let entries =
        tokens.split(|token| matches!(token, TokenTree::Punct(it) if it.as_char() == ','));
    entries.filter(|entry| !entry.is_empty()).map(|entry| entry.iter().cloned().collect()).collect()
}

/// The entries whose keys are `known` and given once. `owner` names the attribute.
pub(crate) fn parse(
    entries: Vec<TokenStream>,
    owner: &str,
    known: &[&str],
    errors: &mut Errors,
) -> Vec<Key> {
    let mut keys: Vec<Key> = Vec::new();
    let choices = match known {
        [] => "it takes none".to_owned(),
        _ => format!("the keys are `{}`", known.join("`, `")),
    };
    for entry in entries.into_iter().map(fragments::open) {
        let key = |input: ParseStream<'_>| {
            let name = Ident::parse_any(input)?;
            let value = if input.is_empty() {
                None
            } else {
                input.parse::<Token![=]>()?;
                Some(input.parse()?)
            };
            Ok(Key { name, value })
        };
        match key.parse2(entry.clone()) {
            Err(_) => errors
                .at(entry, format!("expected `key` or `key = value` in `#[{owner}]`; {choices}")),
            Ok(Key { name, .. }) if !known.iter().any(|it| name == it) => {
                errors.at(&name, format!("unknown key `{name}` in `#[{owner}]`; {choices}"));
            }
            Ok(Key { name, .. }) if keys.iter().any(|it| it.name == name) => {
                errors.at(&name, format!("`{name}` is given twice; keep one"));
            }
            Ok(key) => keys.push(key),
        }
    }
    keys
}

impl Key {
    /// The value, or an error that shows `example`.
    pub(crate) fn value<T: Parse>(&self, example: &str, errors: &mut Errors) -> Option<T> {
        self.value_with(T::parse, example, errors)
    }

    pub(crate) fn value_with<T>(
        &self,
        parser: impl Parser<Output = T>,
        example: &str,
        errors: &mut Errors,
    ) -> Option<T> {
        let parsed = self.value.clone().and_then(|value| parser.parse2(value).ok());
        if parsed.is_none() {
            let place = self
                .value
                .clone()
                .filter(|it| !it.is_empty())
                .unwrap_or(self.name.to_token_stream());
            errors.at(place, format!("write this as `{} = {example}`", self.name));
        }
        parsed
    }

    pub(crate) fn list<T: Parse>(&self, example: &str, errors: &mut Errors) -> Vec<T> {
        let list = |input: ParseStream<'_>| {
            let items;
            syn::bracketed!(items in input);
            Punctuated::<T, Token![,]>::parse_terminated(&items)
        };
        self.value_with(list, example, errors).unwrap_or_default().into_iter().collect()
    }

    /// The variant that goes with the word given.
    pub(crate) fn choice(&self, choices: &[(&str, &str)], errors: &mut Errors) -> Option<Ident> {
        let choose = |input: ParseStream<'_>| {
            let word = Ident::parse_any(input)?;
            let (_, variant) =
                choices.iter().find(|(it, _)| word == it).ok_or(input.error("no such choice"))?;
            Ok(Ident::new(variant, Span::call_site()))
        };
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        self.value_with(choose, &words.join(&format!("` or `{} = ", self.name)), errors)
    }

    /// A count, which may be any constant but a literal zero.
    pub(crate) fn count(&self, example: &str, errors: &mut Errors) -> Option<syn::Expr> {
        let count = self.value(example, errors)?;
        if matches!(&count, syn::Expr::Lit(syn::ExprLit { lit: syn::Lit::Int(it), .. }) if it.base10_digits() == "0")
        {
            errors.at(count, format!("`{}` must be at least 1", self.name));
            return None;
        }
        Some(count)
    }

    /// A key that stands alone.
    pub(crate) fn flag(&self, errors: &mut Errors) -> bool {
        if let Some(value) = &self.value {
            errors.at(
                value,
                format!("`{0}` takes no value; write `{0}` alone, or leave it out", self.name),
            );
        }
        true
    }
}

/// The path of the ek-core crate.
pub(crate) struct Krate(pub(crate) TokenStream);

impl Krate {
    pub(crate) fn from_keys(keys: &[Key], errors: &mut Errors) -> Self {
        let path = |input: ParseStream<'_>| match input.parse::<Option<LitStr>>()? {
            Some(text) => text.parse::<Path>(),
            None => input.parse(),
        };
        let key = keys.iter().find(|key| key.name == "crate");
        let path = key.and_then(|key| key.value_with(path, "other_name", errors));
        Self(path.map_or(quote!(::ek_core), ToTokens::into_token_stream))
    }

    /// From the arguments of an attribute that has no other key.
    pub(crate) fn from_args(args: TokenStream, owner: &str, errors: &mut Errors) -> Self {
        let keys = parse(entries(args), owner, &["crate"], errors);
        Self::from_keys(&keys, errors)
    }

    /// The module that generated code takes everything else from.
    pub(crate) fn private(&self) -> TokenStream {
        quote!(#self::__private)
    }
}

impl ToTokens for Krate {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        self.0.to_tokens(tokens);
    }
}

impl Key {
    /// A duration above zero, such as `"100ms"`.
    pub(crate) fn duration(&self, errors: &mut Errors) -> Option<std::time::Duration> {
        let text = self.value::<syn::LitStr>("\"100ms\"", errors)?;
        let period =
            humantime::parse_duration(&text.value()).ok().filter(|period| !period.is_zero());
        if period.is_none() {
            errors.at(text, "write a duration above zero, with its unit: \"250us\", \"100ms\", \"1.5s\" or \"1h 30m\"");
        }
        period
    }
}
