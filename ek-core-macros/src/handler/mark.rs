//! Reads the helper attributes, and takes them off the item.

use syn::{Attribute, LitStr, Meta};

use super::{Mark, Role};
use crate::errors::Errors;
use crate::keys;

/// Removes every helper attribute, and returns the first.
pub(crate) fn take_mark(attrs: &mut Vec<Attribute>, errors: &mut Errors) -> Option<Mark> {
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
    let topic = entries
        .first()
        .filter(|_| role == Role::Event)
        .and_then(|it| syn::parse2::<LitStr>(it.clone()).ok());
    if let Some(topic) = &topic {
        entries.remove(0);
        if ["eReq.", "eTo."].iter().any(|prefix| topic.value().starts_with(prefix)) {
            errors.at(
                topic,
                "this topic carries a plugin's own mail; use `#[on_req]` or `#[on_notice]`",
            );
        }
    }
    let known: &[&str] = match role {
        Role::Request => &["priority"],
        Role::Notice => &["priority", "batch"],
        Role::Event => &["all", "batch"],
        Role::New | Role::Start | Role::Stop => &[],
    };
    let mut mark = Mark { role, attr, topic, priority: false, all: false, batch: None };
    for key in keys::parse(entries, role.name(), known, errors) {
        match key.name.to_string().as_str() {
            "priority" => mark.priority = key.flag(errors),
            "all" => mark.all = key.flag(errors),
            _ => mark.batch = key.count("256", errors).or(Some(syn::parse_quote!(1))),
        }
    }
    if let (true, Some(batch)) = (mark.priority, &mark.batch) {
        errors.at(batch, "priority mail is not batched; keep one of `priority` and `batch`");
    }
    Some(mark)
}

fn role_of(attr: &Attribute) -> Option<Role> {
    let name = &attr.path().segments.last()?.ident;
    Role::ALL.into_iter().find(|role| name == role.name())
}
