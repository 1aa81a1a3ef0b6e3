//! Reads and checks the keys of `#[plugin]`. What is wrong is reported and left out.

use ek_names::{RULE as NAME_RULE, is_legal};
use heck::ToSnakeCase;
use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, LitStr, Type};

use super::model::{Dep, Plugin};
use crate::errors::Errors;
use crate::keys::{self, Key, Krate};

const KEYS: [&str; 20] = [
    "name",
    "version",
    "deps",
    "publishes",
    "provides",
    "config",
    "mailbox",
    "tasks",
    "overflow",
    "on_panic",
    "pool",
    "keyed",
    "idle",
    "live",
    "persist",
    "migrate",
    "thread",
    "shared",
    "manual",
    "crate",
];

/// Keys that cannot be combined, and why not.
const CONFLICTS: [(&str, &str, &str); 3] = [
    ("pool", "keyed", "a keyed plugin has an instance for each key"),
    ("provides", "keyed", "the stub of a service has no key"),
    ("pool", "persist", "the instances of a pool would overwrite each other's state"),
];

pub(super) fn plugin(args: TokenStream, input: DeriveInput, errors: &mut Errors) -> Plugin {
    let DeriveInput { ident, generics, data, .. } = input;
    match data {
        Data::Struct(_) => {}
        Data::Enum(it) => {
            errors.at(it.enum_token, "`#[plugin]` goes on a struct; keep the enum in a field")
        }
        Data::Union(it) => {
            errors.at(it.union_token, "`#[plugin]` goes on a struct; keep the union in a field")
        }
    }
    let keys = keys::parse(keys::entries(args), "plugin", &KEYS, errors);
    let mut plugin = Plugin {
        krate: Krate::from_keys(&keys, errors),
        name: ident.unraw().to_string().to_snake_case(),
        ident,
        generics,
        version: None,
        manual: false,
        is_pinned: false,
        deps: Vec::new(),
        publishes: Vec::new(),
        provides: Vec::new(),
        config: None,
        keyed: None,
        idle: None,
        live: None,
        persist: None,
        migrate: None,
        mailbox: None,
        options: Vec::new(),
    };
    for key in &keys {
        plugin.apply(key, errors);
    }
    let key = |name: &str| keys.iter().find(|key| key.name == name);
    if key("name").is_none() && !is_legal(&plugin.name) {
        let text =
            format!("`{}` is not a plugin name; add `name = \"..\"` with {NAME_RULE}", plugin.name);
        errors.at(&plugin.ident, text);
    }
    for (name, needed) in [("idle", "keyed"), ("live", "keyed"), ("migrate", "persist")] {
        if let Some(stray) = key(name).filter(|_| key(needed).is_none()) {
            errors.at(
                &stray.name,
                format!("this is for a plugin that has `{needed}`; add that, or remove this"),
            );
        }
    }
    for (name, other, why) in CONFLICTS {
        if let Some(conflicting) = key(name).filter(|_| key(other).is_some()) {
            errors.at(&conflicting.name, format!("{why}; keep one of `{name}` and `{other}`"));
        }
    }
    let per_core = key("pool").is_some_and(is_per_core);
    if per_core
        && let Some(shared) = key("shared")
        && shared.value.is_some()
    {
        errors.at(
            &shared.name,
            "`pool = per_core` is on every shared worker, so in no group; remove this",
        );
    }
    if let Some(thread) = key("thread")
        && (per_core || key("shared").is_some())
    {
        let other = if per_core { "pool = per_core" } else { "shared" };
        errors.at(
            &thread.name,
            format!("a plugin has one place to run; keep one of `thread` and `{other}`"),
        );
    }
    plugin.is_pinned =
        per_core || key("thread").is_some() || key("shared").is_some_and(|it| it.value.is_some());
    if let Some(lifetime) = plugin.generics.lifetimes().next() {
        errors.at(lifetime, "a plugin cannot borrow; let it own its data, or share it with `Arc`");
    } else if !plugin.generics.params.is_empty() && !plugin.manual {
        let text = "a generic plugin cannot be discovered; write `#[plugin(manual)]` and add it with `.with::<..>()`";
        errors.at(&plugin.generics, text);
    }
    // The pool's placement outranks a bare `shared`, whichever was written first.
    if per_core {
        plugin.options.push(quote!(pool_per_core()));
    }
    plugin
}

impl Plugin {
    fn apply(&mut self, key: &Key, errors: &mut Errors) {
        let krate = &self.krate;
        match key.name.to_string().as_str() {
            "name" => {
                if let Some(name) = key.value::<LitStr>("\"risk\"", errors) {
                    check_name(&name, errors);
                    self.name = name.value();
                }
            }
            "version" => self.version = key.value("\"2.1\"", errors),
            "deps" => {
                self.deps = distinct(key.list("[Risk, dyn Pricing, \"audit\"]", errors), errors);
                for dep in &self.deps {
                    if let Dep::Name(name) = dep {
                        check_name(name, errors);
                    }
                }
            }
            "publishes" => self.publishes = distinct(key.list("[Filled]", errors), errors),
            "provides" => {
                let as_dyn = |service: Type| match service {
                    Type::Path(path) => syn::parse_quote_spanned!(path.span()=> dyn #path),
                    other => other,
                };
                self.provides = distinct(
                    key.list("[Pricing]", errors).into_iter().map(as_dyn).collect(),
                    errors,
                );
            }
            "config" => self.config = key.value("Settings", errors),
            "keyed" => self.keyed = key.value("u64", errors),
            "idle" => self.idle = key.duration(errors),
            "live" => self.live = key.count("10_000", errors),
            "persist" if key.value.is_none() => self.persist = Some(syn::parse_quote!(1)),
            "persist" => self.persist = key.count("2` or `persist", errors),
            "migrate" => self.migrate = key.value("Self::migrate", errors),
            "mailbox" => self.mailbox = key.count("64", errors),
            "tasks" => {
                if let Some(count) = key.count("32", errors) {
                    self.options.push(quote!(tasks(#count)));
                }
            }
            "overflow" => {
                let choices = [
                    ("wait", "Wait"),
                    ("drop_newest", "DropNewest"),
                    ("drop_oldest", "DropOldest"),
                ];
                if let Some(choice) = key.choice(&choices, errors) {
                    self.options.push(quote!(overflow(#krate::by_hand::Overflow::#choice)));
                }
            }
            "on_panic" => {
                let choices = [
                    ("continue", "Continue"),
                    ("restart", "Restart"),
                    ("quarantine", "Quarantine"),
                ];
                if let Some(choice) = key.choice(&choices, errors) {
                    self.options.push(quote!(on_panic(#krate::by_hand::OnPanic::#choice)));
                }
            }
            "pool" if !is_per_core(key) => {
                if let Some(count) = key.count("4` or `pool = per_core", errors) {
                    self.options.push(quote!(pool(#count)));
                }
            }
            "shared" if key.value.is_none() => self.options.push(quote!(shared())),
            "shared" => {
                if let Some(group) = key.value::<LitStr>("\"group\"` or `shared", errors) {
                    self.options.push(quote!(shared_with(#group)));
                }
            }
            "thread" if key.flag(errors) => self.options.push(quote!(thread())),
            "manual" => self.manual = key.flag(errors),
            _ => {}
        }
    }
}

fn is_per_core(key: &Key) -> bool {
    key.value.as_ref().is_some_and(|value| value.to_string() == "per_core")
}

fn check_name(name: &LitStr, errors: &mut Errors) {
    if !is_legal(&name.value()) {
        errors.at(name, format!("this is not a plugin name; use {NAME_RULE}"));
    }
}

fn distinct<T: ToTokens>(mut items: Vec<T>, errors: &mut Errors) -> Vec<T> {
    let mut seen = std::collections::HashSet::new();
    items.retain(|item| {
        let first = seen.insert(item.to_token_stream().to_string());
        if !first {
            errors.at(item, "this is listed twice; keep one");
        }
        first
    });
    items
}

mod keyword {
    syn::custom_keyword!(all);
    syn::custom_keyword!(optional);
}

impl Parse for Dep {
    fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        if input.peek(LitStr) {
            return input.parse().map(Self::Name);
        }
        let is_all = input.peek(keyword::all);
        if !((is_all || input.peek(keyword::optional)) && input.peek2(syn::token::Paren)) {
            return input.parse().map(Self::One);
        }
        input.parse::<syn::Ident>()?;
        let inside;
        syn::parenthesized!(inside in input);
        inside.parse().map(if is_all { Self::All } else { Self::Optional })
    }
}

impl ToTokens for Dep {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        match self {
            Self::Name(name) => name.to_tokens(tokens),
            Self::One(ty) => ty.to_tokens(tokens),
            Self::Optional(ty) => tokens.extend(quote::quote_spanned!(ty.span()=> optional(#ty))),
            Self::All(ty) => tokens.extend(quote::quote_spanned!(ty.span()=> all(#ty))),
        }
    }
}
