//! `#[handlers]` on `impl Service for Plugin`. A provider may leave out `ctx` and `async`; this puts
//! them in, so that rustc can hold each method against the contract.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::{FnArg, Signature, parse_quote};

use crate::block::{Block, Item};
use crate::errors::Errors;
use crate::handler::{take_mark, takes_ctx};
use crate::keys::Krate;

pub(crate) fn rewrite(krate: &Krate, block: &mut Block, errors: &mut Errors) -> TokenStream {
    let mut provided = Vec::new();
    let mut awaiting = Vec::new();
    block.items.retain_mut(|item| {
        let Item::Function(function) = item else { return true };
        match take_mark(&mut function.attrs, errors) {
            Some(mark) if !mark.role.is_direct() => {
                errors.at(mark.attr, "a service has only requests and notices; move this to the plugin's own `#[handlers]` block");
                return false;
            }
            Some(mark) if !matches!(mark.attr.meta, syn::Meta::Path(_)) => {
                errors.at(mark.attr, "these options belong to the contract; set them in the `#[service]` trait");
            }
            _ => {}
        }
        let sig = &mut function.sig;
        let name = sig.ident.unraw().to_string();
        let cfgs = function.attrs.iter().filter(|attr| attr.path().is_ident("cfg"));
        let has_ctx = takes_ctx(sig);
        provided.push(quote!(#(#cfgs)* (#name, #has_ctx)));
        conform(krate, sig);
        match sig.asyncness {
            Some(asyncness) => awaiting.push((name, asyncness.span)),
            None => sig.asyncness = Some(syn::Token![async](sig.fn_token.span)),
        }
        true
    });
    let provided = quote! {
        fn __provided() -> &'static [(&'static str, bool)] {
            &[#(#provided),*]
        }
    };
    block.items.push(Item::Other(Vec::new(), provided));

    let header = &mut block.header;
    // A notice's contract says only that it returns an outcome, and each provider names its own.
    header.attrs.push(parse_quote!(#[allow(refining_impl_trait)]));
    let private = krate.private();
    let ty = &header.self_ty;
    let service = header.trait_.as_ref().map(|(path, _)| path);
    let is_provided = header
        .generics
        .params
        .is_empty()
        .then(|| quote!(#private::is_provided::<dyn #service, #ty>();));
    let may_await = awaiting.into_iter().map(|(name, span)| {
        let is_inline = quote!(#private::is_inline(#private::Probe::<dyn #service>::INLINE, #name));
        quote_spanned!(span=> may_await::<Pick<{ #is_inline }>>();)
    });
    quote! {
        const _: () = {
            use #private::{Otherwise as _, Pick, may_await};
            #is_provided
            #(#may_await)*
        };
    }
}

/// Gives a method the receiver and the context that every method of a service has.
pub(crate) fn conform(krate: &Krate, sig: &mut Signature) {
    let Some(FnArg::Receiver(receiver)) = sig.inputs.first_mut() else { return };
    if let syn::ReceiverKind::Reference(and, _, mutability) = &mut receiver.kind
        && mutability.is_none()
    {
        *mutability = Some(syn::Token![mut](and.span));
    }
    if !takes_ctx(sig) {
        sig.inputs.insert(1, parse_quote!(_: &#krate::Ctx<Self>));
    }
}
