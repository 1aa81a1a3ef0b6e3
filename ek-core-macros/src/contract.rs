//! Carries the outline of a service from `#[service]` to the `#[handlers]` of each provider.
//!
//! An attribute sees only its own item, and how a provider's method is rewritten depends on whether
//! the contract takes a `Reply`. So `#[service]` defines a hidden macro with the trait's name, which
//! every `use` of the trait also imports:
//!
//! ```text
//! #[handlers] impl Pricing for Broker { .. }
//!     -> Pricing! { [ek_core] impl Pricing for Broker { .. } }
//!     -> ek_core::__private::provide! { outline [ek_core] impl Pricing for Broker { .. } }
//! ```

use std::sync::atomic::{AtomicU32, Ordering};

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::{Ident, LitBool, LitInt, Path, PathArguments, Signature, Type, Visibility};

use crate::handler::{Handler, Role, generated, replace_self, takes_ctx, takes_reply};
use crate::keys::Krate;

pub(crate) struct Contract {
    /// A name that no other service of its crate has.
    pub(crate) id: Ident,
    requests: Vec<Request>,
    /// The names of its `concurrent` methods.
    concurrent: Vec<Ident>,
}

struct Request {
    name: Ident,
    /// How many arguments a sender gives.
    arguments: usize,
    takes_reply: bool,
}

/// The hidden macro of the service `name`.
pub(crate) fn define(name: &Ident, vis: &Visibility, handlers: &[Handler]) -> TokenStream {
    // Exported macros all live in the crate's root, where two services may not share a name.
    static SERVICES: AtomicU32 = AtomicU32::new(0);
    let number = SERVICES.fetch_add(1, Ordering::Relaxed);
    let id = format_ident!("__service_{}_{number}", name.unraw(), span = Span::call_site());
    let requests = handlers.iter().filter(|it| it.mark.role == Role::Request).map(|request| {
        let name = &request.sig.ident;
        let arguments = request.args.len();
        let takes_reply = !request.returns_reply();
        quote!(#name #arguments #takes_reply)
    });
    let concurrent =
        handlers.iter().filter(|it| it.mark.concurrent.is_some()).map(|it| &it.sig.ident);
    let export = matches!(vis, Visibility::Public(_))
        .then(|| quote!(#[macro_export] #[allow(non_local_definitions)]));
    let name = generated(name);
    quote! {
        #[doc(hidden)]
        #export
        macro_rules! #id {
            ([$($krate:tt)*] $($item:tt)*) => {
                $($krate)*::__private::provide! { #id [#(#requests)*] [#(#concurrent)*] [$($krate)*] $($item)* }
            };
        }

        #[doc(hidden)]
        #vis use #id as #name;
    }
}

/// An impl of `RepliesWith` for each request that takes a `Reply`.
pub(crate) fn replies(krate: &Krate, service: &Type, handlers: &[Handler]) -> TokenStream {
    let private = krate.private();
    let requests: Vec<_> = handlers.iter().filter(|it| it.mark.role == Role::Request).collect();
    let impls = requests.iter().filter(|it| !it.broken && !it.returns_reply()).map(|request| {
        let place =
            requests.iter().position(|it| it.sig.ident.unraw() == request.sig.ident.unraw());
        let cfgs = &request.cfgs;
        let reply = replace_self(request.reply(), service);
        quote! {
            #(#cfgs)*
            impl #private::RepliesWith<#reply, #place> for #service {
                type Reply = #krate::Reply<#reply>;
            }
        }
    });
    impls.collect()
}

/// Hands a provider's impl block to the hidden macro of its service.
pub(crate) fn consult(krate: &Krate, service: &Path, item: &TokenStream) -> TokenStream {
    let mut service = service.clone();
    for segment in &mut service.segments {
        segment.arguments = PathArguments::None;
    }
    quote!(#service! { [#krate] #item })
}

impl Contract {
    pub(crate) fn is_concurrent(&self, name: &Ident) -> bool {
        self.concurrent.iter().any(|it| it.unraw() == name.unraw())
    }

    /// The place of the first request with this name, which identifies it to `RepliesWith`.
    pub(crate) fn place_of(&self, name: &Ident) -> Option<usize> {
        self.requests.iter().position(|it| it.name.unraw() == name.unraw())
    }

    /// Whether this method of a provider takes a `Reply` where the contract returns the answer, or
    /// the other way round.
    pub(crate) fn is_in_other_form(&self, sig: &Signature) -> bool {
        if sig.receiver().is_none() {
            return false;
        }
        let inputs = sig.inputs.len() - 1 - usize::from(takes_ctx(sig));
        let takes_reply = takes_reply(sig);
        let arguments = inputs - usize::from(takes_reply);
        // Under `cfg`, a contract may have several requests of one name.
        let mut namesakes = self.requests.iter().filter(|it| it.name.unraw() == sig.ident.unraw());
        namesakes.clone().all(|it| it.arguments + usize::from(it.takes_reply) != inputs)
            && namesakes.any(|it| it.arguments == arguments && it.takes_reply != takes_reply)
    }
}

impl Parse for Contract {
    fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        let id = input.parse()?;
        let list;
        syn::bracketed!(list in input);
        let mut requests = Vec::new();
        while !list.is_empty() {
            requests.push(Request {
                name: Ident::parse_any(&list)?,
                arguments: list.parse::<LitInt>()?.base10_parse()?,
                takes_reply: list.parse::<LitBool>()?.value,
            });
        }
        let list;
        syn::bracketed!(list in input);
        let mut concurrent = Vec::new();
        while !list.is_empty() {
            concurrent.push(Ident::parse_any(&list)?);
        }
        Ok(Self { id, requests, concurrent })
    }
}
