//! What a `#[plugin]` struct declares. `parse` fills this in, and `expand` reads it.

use proc_macro2::TokenStream;
use syn::{Expr, Generics, Ident, LitStr, Type};

use crate::keys::Krate;

pub(super) struct Plugin {
    pub(super) krate: Krate,
    pub(super) ident: Ident,
    pub(super) generics: Generics,
    pub(super) name: String,
    pub(super) version: Option<Expr>,
    pub(super) manual: bool,
    /// Its keys keep it on one thread.
    pub(super) is_pinned: bool,
    pub(super) deps: Vec<Dep>,
    pub(super) publishes: Vec<Type>,
    /// Each as `dyn Trait`.
    pub(super) provides: Vec<Type>,
    pub(super) config: Option<Type>,
    /// The type of its key.
    pub(super) keyed: Option<Type>,
    pub(super) idle: Option<std::time::Duration>,
    pub(super) live: Option<Expr>,
    /// The version of its stored state.
    pub(super) persist: Option<Expr>,
    pub(super) migrate: Option<Expr>,
    pub(super) mailbox: Option<Expr>,
    /// Calls on `Options`.
    pub(super) options: Vec<TokenStream>,
}

pub(super) enum Dep {
    Name(LitStr),
    One(Type),
    Optional(Type),
    All(Type),
}
