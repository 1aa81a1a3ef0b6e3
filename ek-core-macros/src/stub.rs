//! Writes a stub type: a method for each request and notice, and no others.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::ext::IdentExt;
use syn::{Generics, Ident, Visibility};

use crate::handler::{Handler, Role, Table, generated, replace_self, tuple};
use crate::keys::Krate;

pub(crate) struct Stub<'a> {
    pub(crate) krate: &'a Krate,
    /// The plugin or service that it is named after.
    pub(crate) of: &'a Ident,
    pub(crate) vis: Visibility,
    pub(crate) generics: &'a Generics,
    pub(crate) table: &'a Table<'a>,
}

impl Stub<'_> {
    fn ident(&self) -> Ident {
        generated(&format_ident!("{}Ref", self.of.unraw()))
    }

    pub(crate) fn ty(&self) -> TokenStream {
        let ident = self.ident();
        let (_, type_generics, _) = self.generics.split_for_impl();
        quote!(#ident #type_generics)
    }

    pub(crate) fn definition(&self) -> TokenStream {
        let Self { vis, generics, .. } = self;
        let private = self.krate.private();
        let ident = self.ident();
        let owner = self.table.self_ty;
        let where_clause = &generics.where_clause;
        let doc = format!(
            "Sends mail to `{}`. It is cheap to clone, and any thread may use it.",
            self.of.unraw()
        );
        quote! {
            #[doc = #doc]
            #vis struct #ident #generics (#private::Link, #private::Marker<#owner>) #where_clause;
        }
    }

    pub(crate) fn impls(&self, handlers: &[Handler]) -> TokenStream {
        let krate = self.krate;
        let private = self.krate.private();
        let ty = self.ty();
        let (impl_generics, _, where_clause) = self.generics.split_for_impl();
        let name = self.ident().to_string();
        let methods =
            handlers.iter().filter(|it| it.mark.role.is_direct()).map(|it| self.method(it));
        quote! {
            impl #impl_generics #ty #where_clause {
                #(#methods)*
            }

            #[automatically_derived]
            impl #impl_generics #krate::Stub for #ty #where_clause {
                #[inline]
                fn __link(&self) -> &#private::Link {
                    &self.0
                }

                #[inline]
                fn __from_link(link: #private::Link) -> Self {
                    Self(link, #private::PhantomData)
                }
            }

            #[automatically_derived]
            impl #impl_generics #private::Clone for #ty #where_clause {
                #[inline]
                fn clone(&self) -> Self {
                    Self(#private::Clone::clone(&self.0), #private::PhantomData)
                }
            }

            #[automatically_derived]
            impl #impl_generics #private::fmt::Debug for #ty #where_clause {
                fn fmt(&self, f: &mut #private::fmt::Formatter<'_>) -> #private::fmt::Result {
                    f.debug_tuple(#name).field(&self.0).finish()
                }
            }
        }
    }

    fn method(&self, handler: &Handler) -> TokenStream {
        let Handler { sig, docs, cfgs, deprecation, .. } = handler;
        let krate = self.krate;
        let private = self.krate.private();
        let name = generated(&sig.ident);
        // A private handler is the usual kind, and its stub method is the way in.
        let vis = if let Visibility::Inherited = handler.vis {
            quote!(pub)
        } else {
            quote::ToTokens::to_token_stream(&handler.vis)
        };
        let names: Vec<_> = handler.args.iter().map(|arg| generated(&arg.name)).collect();
        let types: Vec<_> =
            handler.args.iter().map(|arg| replace_self(&arg.ty, self.table.self_ty)).collect();
        let reply = replace_self(handler.reply(), self.table.self_ty);
        let (call, send, what) = match handler.mark.role {
            Role::Request => (quote!(#krate::AskCall<#reply>), quote!(ask), "Asks"),
            _ => (quote!(#krate::SendCall), quote!(notify), "Notifies"),
        };
        let doc = format!("{what} `{}::{}`.", self.of.unraw(), name.unraw());
        let docs = if docs.is_empty() { quote!(#[doc = #doc]) } else { quote!(#(#docs)*) };
        let Some(index) = self.table.index_of(handler) else {
            let generics = &sig.generics;
            let call = if reply.to_string().contains("impl ") {
                quote!(#krate::AskCall<()>)
            } else {
                call
            };
            return quote!(#(#cfgs)* #vis fn #name #generics(&self, #(_: #types),*) -> #call { #private::unreachable!() });
        };
        // One bound for each argument, so that rustc blames the one that is wrong.
        let params: Vec<_> = (0..names.len()).map(|at| format_ident!("__Arg{at}")).collect();
        let payload = tuple(&names);
        let link = Ident::new("__link", proc_macro2::Span::mixed_site());
        let (any_call, reply) = match handler.mark.role {
            Role::Request => (quote!(#krate::AskCall<__Reply>), reply),
            _ => (call.clone(), quote!(())),
        };
        quote! {
            #docs
            #(#deprecation)*
            #(#cfgs)*
            #[inline]
            #vis fn #name(&self, #(#names: #types),*) -> #call {
                #[inline]
                fn __send<#(#params: #krate::bounds::Message,)* __Reply: 'static>(#link: &#private::Link, #(#names: #params),*) -> #any_call {
                    #link.#send(#index, #payload)
                }
                __send::<#(#types,)* #reply>(&self.0, #(#names),*)
            }
        }
    }
}
