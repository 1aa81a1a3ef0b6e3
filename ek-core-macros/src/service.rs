//! `#[service]`: a trait as a contract, with a stub, and with `dyn Trait` as its name.

use proc_macro2::{Group, Span, TokenStream, TokenTree};
use quote::quote;
use syn::parse::{ParseStream, Parser};
use syn::{
    AttrStyle, Attribute, FnArg, Generics, Ident, ItemTrait, Pat, Type, Visibility, parse_quote,
};

use crate::block::{Block, Function, Item};
use crate::contract;
use crate::errors::Errors;
use crate::handler::{Handler, Locals, Table, handler, take_mark, takes_ctx};
use crate::keys::Krate;
use crate::provider::conform;
use crate::stub::Stub;

pub(crate) fn expand(args: TokenStream, item: TokenStream) -> TokenStream {
    let mut errors = Errors::default();
    let krate = Krate::from_args(args, "service", &mut errors);
    let misplaced = syn::Error::new(Span::call_site(), "`#[service]` goes on a trait");
    let block = Block::<ItemTrait>::parse(item.clone()).unwrap_or(Err(misplaced));
    let Some(mut block) = errors.keep(block) else { return quote!(#errors #item) };
    let mut handlers = Vec::new();
    block.items.retain_mut(|item| {
        let Item::Function(method) = item else {
            errors.at(item, "a service has only methods; move this out of the trait");
            return false;
        };
        handlers.extend(read(&krate, method, &mut errors));
        true
    });
    block.items.push(Item::Other(Vec::new(), hidden_methods(&krate, &handlers)));
    let header = &block.header;
    let outline = contract::define(&header.ident, &header.vis, &handlers);
    if !header.generics.params.is_empty() {
        errors.at(&header.generics, "a service cannot be generic; declare one for each type");
        return quote!(#errors #block #outline);
    }
    let generated = write(&krate, header, &handlers);
    quote!(#errors #block #outline #generated)
}

/// Reads a method, and rewrites it to take a context and return a future.
fn read(krate: &Krate, method: &mut Function, errors: &mut Errors) -> Option<Handler> {
    let private = krate.private();
    let handler = match take_mark(&mut method.attrs, errors) {
        Some(mark) if mark.role.is_direct() => {
            Some(handler(mark, &method.attrs, &Visibility::Inherited, &method.sig, errors))
        }
        Some(mark) => {
            errors.at(mark.attr, "a service has only `#[on_req]` and `#[on_notice]` methods");
            None
        }
        None => {
            errors.at(&method.sig.ident, "mark this `#[on_req]` or `#[on_notice]`");
            None
        }
    };
    let returns: Type = match &method.sig.output {
        syn::ReturnType::Default => parse_quote!(()),
        syn::ReturnType::Type(_, ty) => (**ty).clone(),
    };
    let output = match &handler {
        Some(handler) if !handler.returns_reply() => quote!(impl #private::Outcome),
        _ => quote!(#returns),
    };
    let sig = &mut method.sig;
    conform(krate, sig, handler.as_ref().is_some_and(|it| it.mark.concurrent.is_some()));
    sig.asyncness = None;
    sig.output = parse_quote!(-> impl #private::Future<Output = #output>);
    sig.generics.make_where_clause().predicates.push(parse_quote!(Self: #private::Sized));
    if let TokenTree::Group(body) = &method.body {
        method.attrs.extend(inner_allows(body));
        let bindings = rebind(sig.inputs.iter_mut().skip(2));
        let future = quote!(async move { #bindings #[allow(unused_braces)] #body });
        method.body = parse_quote!({ #private::returning::<#returns, _>(#future) });
    }
    handler
}

/// Gives each argument a plain name, and returns the statements that bind the user's patterns.
///
/// An `async` block takes only what it uses, and the rest would be dropped before it ran. These
/// statements move every argument in, as rustc does for an `async fn`, which keeps the drop order.
fn rebind<'a>(inputs: impl Iterator<Item = &'a mut FnArg>) -> TokenStream {
    let mut bindings = TokenStream::new();
    for (at, input) in inputs.enumerate() {
        let FnArg::Typed(input) = input else { continue };
        // The signature keeps a simple name, for the docs. A capital may mean a unit struct.
        let name = match &*input.pat {
            Pat::Ident(it) if !it.ident.to_string().starts_with(char::is_uppercase) => {
                it.ident.clone()
            }
            _ => Locals::arg(at),
        };
        let pattern = std::mem::replace(&mut *input.pat, parse_quote!(#name));
        let attrs = std::mem::take(&mut input.attrs);
        let whole = Ident::new("__whole", Span::mixed_site());
        bindings.extend(quote!(let mut #whole = #name; #(#attrs)* let #pattern = #whole;));
    }
    bindings
}

/// The `#![allow(..)]` at the top of a body, as outer attributes, since they cover the arguments too.
fn inner_allows(body: &Group) -> Vec<Attribute> {
    let leading = |input: ParseStream<'_>| {
        let attrs = Attribute::parse_inner(input)?;
        input.parse::<TokenStream>()?;
        Ok(attrs)
    };
    let attrs = leading.parse2(body.stream()).unwrap_or_default().into_iter();
    let allows = attrs.filter(|attr| attr.path().is_ident("allow"));
    allows.map(|attr| Attribute { style: AttrStyle::Outer, ..attr }).collect()
}

/// The methods that `#[handlers]` overrides, to tell the engine about a provider.
fn hidden_methods(krate: &Krate, handlers: &[Handler]) -> TokenStream {
    let private = krate.private();
    let futures = handlers.iter().filter(|it| !it.broken).map(|handler| {
        let (cfgs, name) = (&handler.cfgs, &handler.sig.ident);
        let inputs = handler.sig.inputs.len() + usize::from(!takes_ctx(&handler.sig));
        let args = (0..inputs).map(|_| quote!(#private::any()));
        let deprecated = handler.allow_deprecated();
        quote!(#(#cfgs)* #deprecated Self::#name(#(#args),*))
    });
    quote! {
        #[doc(hidden)]
        fn __provided() -> &'static [#private::ProvidedMethod] where Self: #private::Sized {
            &[]
        }

        #[doc(hidden)]
        fn __futures() -> impl #private::Sized where Self: #private::Sized + 'static {
            #private::Futures::of(|| (#(#futures,)*))
        }

        #[doc(hidden)]
        #[inline]
        fn __has_other_form(_: &str) -> bool where Self: #private::Sized {
            false
        }

        #[doc(hidden)]
        fn __serve_other_form(_: &mut Self, _: &#krate::Ctx<Self>, _: &mut #krate::by_hand::Envelope, _: &str)
            -> impl #private::Future<Output = #private::Done> where Self: #private::Sized
        {
            async { #private::unreachable!() }
        }
    }
}

fn write(krate: &Krate, contract: &ItemTrait, handlers: &[Handler]) -> TokenStream {
    let private = krate.private();
    let name = &contract.ident;
    let ty: Type = parse_quote!(dyn #name);
    let table = Table::new(krate, &ty, handlers);
    let stub = Stub {
        krate,
        of: name,
        vis: contract.vis.clone(),
        generics: &Generics::default(),
        table: &table,
    };
    let stub_definition = stub.definition();
    let stub_ty = stub.ty();
    let stub_impls = stub.impls(handlers);
    let numbering = table.numbering();
    let count = table.count();
    let routes = table.routes(&stub_ty);
    let replies = contract::replies(krate, &ty, handlers);
    let names = table.names();
    let methods = table.methods();
    let inline_methods = table.inline_methods();
    let Locals { plugin, ctx, mail } = Locals::new();
    let index = Ident::new("__index", Span::mixed_site());
    let request = Ident::new("__request", Span::mixed_site());
    let call = |handler: &Handler, args: Vec<TokenStream>| {
        let method = &handler.sig.ident;
        quote!(<__Provider as #name>::#method(#plugin, #ctx #(, #args)*).await)
    };
    let dispatch = table.dispatch(&quote!(#index), call);
    let has_concurrent = handlers.iter().any(|it| it.mark.concurrent.is_some());
    let serve_concurrent = has_concurrent.then(|| {
        let dispatch = table.dispatch_where(true, &quote!(#index), call);
        quote! {
            async fn serve_concurrent(#plugin: &__Provider, #ctx: &#krate::Ctx<__Provider>, #mail: &mut #krate::by_hand::Envelope, #index: u32) -> #private::Done {
                #dispatch
            }
        }
    });
    quote! {
        #stub_definition

        const _: () = {
            #numbering

            #[automatically_derived]
            impl #krate::bounds::Addressable for #ty {
                type Ref = #stub_ty;
            }

            #[automatically_derived]
            impl #private::Service for #ty {
                const COUNT: u32 = #count;
                const INLINE: &[#private::InlineMethod] = #inline_methods;
                const HAS_CONCURRENT: bool = #has_concurrent;

                fn routes() -> #private::Vec<#krate::by_hand::Route> {
                    #routes
                }
            }

            #[automatically_derived]
            impl<__Provider: #name> #private::Serves<__Provider> for #ty {
                fn provided() -> &'static [#private::ProvidedMethod] {
                    <__Provider as #name>::__provided()
                }

                fn futures() -> impl #private::Sized where __Provider: 'static {
                    <__Provider as #name>::__futures()
                }

                async fn serve(#plugin: &mut __Provider, #ctx: &#krate::Ctx<__Provider>, #mail: &mut #krate::by_hand::Envelope, #index: u32) -> #private::Done {
                    const __NAMES: &[&str] = #names;
                    if let #private::Some(#request) = __NAMES.get(#index as usize) {
                        if <__Provider as #name>::__has_other_form(#request) {
                            return <__Provider as #name>::__serve_other_form(#plugin, #ctx, #mail, #request).await;
                        }
                    }
                    #dispatch
                }

                #serve_concurrent
            }

            #[automatically_derived]
            impl<__Stub: #krate::Stub + #private::Narrows<#ty>> #private::From<__Stub> for #stub_ty {
                fn from(stub: __Stub) -> Self {
                    #krate::Stub::__from_link(#private::narrow::<#ty, __Stub>(&stub))
                }
            }

            #replies

            #methods

            #stub_impls
        };
    }
}
