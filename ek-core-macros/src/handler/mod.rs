//! One marked function, in a `#[handlers]` block or a `#[service]` trait.

mod dispatch;
mod mark;
mod signature;
mod types;

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident};
use syn::ext::IdentExt;
use syn::{Attribute, Expr, Ident, Signature, Type, Visibility};

pub(crate) use dispatch::{Table, call_hook, tuple};
pub(crate) use mark::take_mark;
pub(crate) use signature::{handler, takes_ctx, takes_reply};
pub(crate) use types::replace_self;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Request,
    Notice,
    Event,
    Timer,
    Signal,
    New,
    Start,
    Config,
    Stop,
}

/// A helper attribute such as `#[on_req(priority)]`.
pub(crate) struct Mark {
    pub(crate) role: Role,
    pub(crate) attr: Attribute,
    topic: Option<Expr>,
    priority: bool,
    /// Where it says `inline`, if it does.
    pub(crate) inline: Option<Span>,
    /// How many of its calls may overlap.
    pub(crate) concurrent: Option<Expr>,
    all: bool,
    /// The function that gives an event's key.
    key: Option<Expr>,
    batch: Option<Expr>,
    period: std::time::Duration,
    signals: Vec<Ident>,
}

pub(crate) struct Handler {
    pub(crate) mark: Mark,
    pub(crate) vis: Visibility,
    pub(crate) sig: Signature,
    pub(crate) docs: Vec<Attribute>,
    pub(crate) cfgs: Vec<Attribute>,
    /// Its `#[deprecated]`, which goes to its stub method.
    pub(crate) deprecation: Vec<Attribute>,
    /// Where `ctx` is declared, if it is.
    pub(crate) ctx: Option<Span>,
    /// Whether a topic handler takes the topic.
    takes_topic: bool,
    /// What a sender gives: for a batch, one element; for an event, the type behind the reference.
    pub(crate) args: Vec<Arg>,
    /// The `T` of a last argument `Reply<T>`.
    reply_later: Option<Type>,
    /// Its signature was refused, so it gets a stub method that stands in and no route.
    pub(crate) broken: bool,
}

pub(crate) struct Arg {
    pub(crate) name: Ident,
    pub(crate) ty: Type,
}

impl Role {
    const ALL: [Self; 9] = [
        Self::Request,
        Self::Notice,
        Self::Event,
        Self::Timer,
        Self::Signal,
        Self::New,
        Self::Start,
        Self::Config,
        Self::Stop,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Request => "on_req",
            Self::Notice => "on_notice",
            Self::Event => "on_event",
            Self::Timer => "on_timer",
            Self::Signal => "on_signal",
            Self::New => "new",
            Self::Start => "on_start",
            Self::Config => "on_config",
            Self::Stop => "on_stop",
        }
    }

    pub(crate) fn has_route(self) -> bool {
        !matches!(self, Self::New | Self::Start | Self::Config | Self::Stop)
    }

    /// Whether senders address it through a stub.
    pub(crate) fn is_direct(self) -> bool {
        matches!(self, Self::Request | Self::Notice)
    }
}

impl Handler {
    /// What the function returns.
    pub(crate) fn output(&self) -> TokenStream {
        match &self.sig.output {
            syn::ReturnType::Default => quote::quote!(()),
            syn::ReturnType::Type(_, ty) => ty.to_token_stream(),
        }
    }

    /// Whether the value it returns is a reply, and not an outcome.
    pub(crate) fn returns_reply(&self) -> bool {
        self.mark.role == Role::Request && self.reply_later.is_none()
    }

    /// The type that an asker gets.
    pub(crate) fn reply(&self) -> TokenStream {
        self.reply_later.as_ref().map_or_else(|| self.output(), ToTokens::to_token_stream)
    }

    fn route_name(&self) -> String {
        self.sig.ident.unraw().to_string()
    }
}

/// The user's name as generated code. It means the same, and lints pass it over.
pub(crate) fn generated(name: &Ident) -> Ident {
    let mut name = name.clone();
    name.set_span(name.span().resolved_at(Span::call_site()));
    name
}

/// The variables of generated code, which no name of the user's can capture.
pub(crate) struct Locals {
    pub(crate) plugin: Ident,
    pub(crate) ctx: Ident,
    pub(crate) mail: Ident,
}

impl Locals {
    pub(crate) fn new() -> Self {
        let local = |name| Ident::new(name, Span::mixed_site());
        Self { plugin: local("__plugin"), ctx: local("__ctx"), mail: local("__mail") }
    }

    pub(crate) fn arg(at: usize) -> Ident {
        format_ident!("arg{at}", span = Span::mixed_site())
    }
}
