//! `#[service]`: a trait as a contract, with a stub, and with `dyn Trait` as its name.

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::{Generics, Ident, ItemTrait, TraitItem, TraitItemFn, Type, Visibility, parse_quote};

use crate::errors::Errors;
use crate::handler::{Handler, Locals, Table, handler, take_mark};
use crate::keys::Krate;
use crate::provider::conform;
use crate::stub::Stub;

pub(crate) fn expand(args: TokenStream, item: TokenStream) -> TokenStream {
    let mut errors = Errors::default();
    let krate = Krate::from_args(args, "service", &mut errors);
    let misplaced = |_| syn::Error::new(Span::call_site(), "`#[service]` goes on a trait");
    let Some(mut contract) = errors.keep(syn::parse2::<ItemTrait>(item.clone()).map_err(misplaced))
    else {
        return quote!(#errors #item);
    };
    let mut handlers = Vec::new();
    contract.items.retain_mut(|item| {
        let TraitItem::Fn(method) = item else {
            errors.at(item, "a service has only methods; move this out of the trait");
            return false;
        };
        handlers.extend(read(&krate, method, &mut errors));
        true
    });
    let private = krate.private();
    contract.items.push(parse_quote! {
        #[doc(hidden)]
        fn __provided() -> &'static [(&'static str, bool)] where Self: #private::Sized {
            &[]
        }
    });
    if !contract.generics.params.is_empty() {
        errors.at(&contract.generics, "a service cannot be generic; declare one for each type");
        return quote!(#errors #contract);
    }
    let generated = write(&krate, &contract, &handlers);
    quote!(#errors #contract #generated)
}

/// Reads a method, and rewrites it to take a context and return a future.
fn read(krate: &Krate, method: &mut TraitItemFn, errors: &mut Errors) -> Option<Handler> {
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
    conform(krate, sig);
    sig.asyncness = None;
    sig.output = parse_quote!(-> impl #private::Future<Output = #output>);
    sig.generics.make_where_clause().predicates.push(parse_quote!(Self: #private::Sized));
    if let Some(body) = &mut method.default {
        *body = parse_quote!({ #private::returning::<#returns, _>(async move #body) });
    }
    handler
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
    let methods = table.methods();
    let inline_methods = table.inline_methods();
    let Locals { plugin, ctx, mail } = Locals::new();
    let index = Ident::new("__index", Span::mixed_site());
    let dispatch = table.dispatch(&quote!(#index), |handler, args| {
        let method = &handler.sig.ident;
        quote!(<__Provider as #name>::#method(#plugin, #ctx #(, #args)*).await)
    });
    quote! {
        #stub_definition

        const _: () = {
            #numbering

            #[automatically_derived]
            impl #krate::Addressable for #ty {
                type Ref = #stub_ty;
            }

            #[automatically_derived]
            impl #private::Service for #ty {
                const COUNT: u32 = #count;
                const INLINE: &[#private::InlineMethod] = #inline_methods;

                fn routes() -> #private::Vec<#krate::Route> {
                    #routes
                }
            }

            #[automatically_derived]
            impl<__Provider: #name> #private::Serves<__Provider> for #ty {
                fn provided() -> &'static [(&'static str, bool)] {
                    <__Provider as #name>::__provided()
                }

                async fn serve(#plugin: &mut __Provider, #ctx: &#krate::Ctx<__Provider>, #mail: &mut #krate::Envelope, #index: u32) -> #private::Done {
                    #dispatch
                }
            }

            #[automatically_derived]
            impl<__Stub: #krate::Stub + #private::Narrows<#ty>> #private::From<__Stub> for #stub_ty {
                fn from(stub: __Stub) -> Self {
                    #krate::Stub::__from_link(#private::narrow::<#ty, __Stub>(&stub))
                }
            }

            #methods

            #stub_impls
        };
    }
}
