//! Reads the helper attributes, and takes them off the item.

use std::time::Duration;

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Attribute, Expr, Ident, LitStr, Meta};

use super::{Mark, Role};
use crate::errors::Errors;
use crate::fragments;
use crate::keys;

/// Removes every helper attribute, and returns the first.
pub(crate) fn take_mark(attrs: &mut Vec<Attribute>, errors: &mut Errors) -> Option<Mark> {
    refuse_conditional(attrs, errors);
    let mut marks = attrs.extract_if(.., |attr| role_of(attr).is_some());
    let attr = marks.next()?;
    let role = role_of(&attr)?;
    for another in marks {
        let text = format!(
            "this is already `#[{}]`; keep one mark, and have a second method call this one",
            role.name()
        );
        errors.at(another, text);
    }
    let mut entries = match &attr.meta {
        Meta::Path(_) => Vec::new(),
        Meta::List(list) => keys::entries(list.tokens.clone()),
        Meta::NameValue(pair) => {
            errors.at(pair, format!("write `#[{0}]` or `#[{0}(..)]`", role.name()));
            Vec::new()
        }
    };
    let topic = entries.first().filter(|_| role == Role::Event).and_then(as_topic);
    if let Some(topic) = &topic {
        entries.remove(0);
        let text =
            syn::parse2::<LitStr>(topic.to_token_stream()).map(|it| it.value()).unwrap_or_default();
        if ek_names::is_reserved(&text) {
            errors.at(
                topic,
                "this topic carries a plugin's own mail; use `#[on_req]` or `#[on_notice]`",
            );
        }
    }
    let errors_before = errors.count();
    let signals = if role == Role::Signal {
        signals(std::mem::take(&mut entries), errors)
    } else {
        Vec::new()
    };
    let known: &[&str] = match role {
        Role::Request => &["priority", "inline", "concurrent"],
        Role::Notice => &["priority", "batch", "concurrent"],
        Role::Event => &["all", "key", "batch", "concurrent"],
        Role::Timer => &["every"],
        Role::Signal | Role::New | Role::Start | Role::Config | Role::Stop => &[],
    };
    let mut mark = Mark {
        role,
        attr,
        topic,
        priority: false,
        inline: None,
        concurrent: None,
        all: false,
        key: None,
        batch: None,
        period: Duration::ZERO,
        signals,
    };
    for key in keys::parse(entries, role.name(), known, errors) {
        match key.name.to_string().as_str() {
            "priority" => mark.priority = key.flag(errors),
            "every" => mark.period = key.duration(errors).unwrap_or_default(),
            "inline" => mark.inline = key.flag(errors).then(|| key.name.span()),
            "concurrent" => mark.concurrent = key.count("32", errors),
            "key" => mark.key = key.value("Fill::account", errors),
            "all" => mark.all = key.flag(errors),
            _ => mark.batch = key.count("256", errors).or(Some(syn::parse_quote!(1))),
        }
    }
    if let Some(key) = mark.key.as_ref().filter(|_| mark.all) {
        errors.at(key, "an event goes to one key or to all; keep one of `key` and `all`");
    }
    if mark.priority
        && let Some(batch) = &mark.batch
    {
        errors.at(batch, "priority mail is not batched; keep one of `priority` and `batch`");
    }
    if let (Some(limit), true) = (&mark.concurrent, mark.batch.is_some() || mark.inline.is_some()) {
        let other = if mark.batch.is_some() { "batch" } else { "inline" };
        errors.at(
            limit,
            format!("such a handler cannot overlap; keep one of `concurrent` and `{other}`"),
        );
        mark.concurrent = None;
    }
    if errors.count() > errors_before {
        return Some(mark);
    }
    match role {
        Role::Timer if mark.period.is_zero() => {
            errors.at(&mark.attr, "say how often: `#[on_timer(every = \"100ms\")]`")
        }
        Role::Signal if mark.signals.is_empty() => {
            errors.at(&mark.attr, "say which: `#[on_signal(SIGHUP)]`")
        }
        _ => {}
    }
    Some(mark)
}

/// Whether each is the name of a signal is left to rustc.
fn signals(entries: Vec<TokenStream>, errors: &mut Errors) -> Vec<Ident> {
    let mut signals = Vec::new();
    for entry in entries.into_iter().map(fragments::open) {
        match syn::parse2::<Ident>(entry.clone()) {
            Ok(name) if signals.contains(&name) => {
                errors.at(name, "this is listed twice; keep one")
            }
            Ok(name) => signals.push(name),
            Err(_) => errors.at(entry, "write the signal's name alone: `SIGHUP`"),
        }
    }
    signals
}

/// A string, a constant or a macro call. A bare word in lower case is a key, perhaps misspelt.
fn as_topic(entry: &TokenStream) -> Option<Expr> {
    let is_key = |word: &Ident| {
        if fragments::is_fragment(entry) {
            // A `$topic:expr` may name any constant.
            word == "all" || word == "batch"
        } else {
            word.to_string().starts_with(char::is_lowercase)
        }
    };
    syn::parse2(fragments::open(entry.clone())).ok().filter(|entry| match entry {
        Expr::Assign(_) => false,
        Expr::Path(it) => !it.path.get_ident().is_some_and(is_key),
        _ => true,
    })
}

/// Removes a `cfg_attr` that holds a mark or a `cfg`. Those decide the routes, which are fixed
/// before rustc looks at the condition.
fn refuse_conditional(attrs: &mut Vec<Attribute>, errors: &mut Errors) {
    let decides = |token: TokenTree| match token {
        TokenTree::Ident(name) => name == "cfg" || Role::ALL.iter().any(|role| name == role.name()),
        _ => false,
    };
    let conditional = |attr: &mut Attribute| match &attr.meta {
        Meta::List(list) if list.path.is_ident("cfg_attr") => keys::entries(list.tokens.clone())
            .into_iter()
            .skip(1)
            .filter_map(|it| fragments::open(it).into_iter().next())
            .any(decides),
        _ => false,
    };
    for attr in attrs.extract_if(.., conditional) {
        errors.at(attr, "this cannot be inside `cfg_attr`; put `#[cfg(..)]` on the whole method");
    }
}

fn role_of(attr: &Attribute) -> Option<Role> {
    let name = &attr.path().segments.last()?.ident;
    Role::ALL.into_iter().find(|role| name == role.name())
}
