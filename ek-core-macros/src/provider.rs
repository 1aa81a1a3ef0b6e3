//! `#[handlers]` on `impl Service for Plugin`. A provider may leave out `ctx` and `async`; this puts
//! them in, so that rustc can hold each method against the contract.

use proc_macro2::{Group, Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::{FnArg, Signature, parse_quote};

use crate::block::{Block, Item};
use crate::contract::Contract;
use crate::errors::Errors;
use crate::handler::{take_mark, takes_ctx};
use crate::keys::Krate;
use crate::other_form::{self, OtherForm};

/// Takes the outline of the contract, the path of ek-core in brackets, and the impl block.
pub(crate) fn expand(input: TokenStream) -> syn::Result<TokenStream> {
    let parts = |input: ParseStream<'_>| Ok((input.parse()?, input.parse()?, input.parse()?));
    let (contract, krate, item): (Contract, Group, TokenStream) = parts.parse2(input)?;
    let misplaced = || syn::Error::new(Span::call_site(), "expected an impl block");
    let mut block = Block::parse(item).ok_or_else(misplaced)??;
    let mut errors = Errors::default();
    let generated = rewrite(&Krate(krate.stream()), &contract, &mut block, &mut errors);
    Ok(quote!(#errors #block #generated))
}

fn rewrite(
    krate: &Krate,
    contract: &Contract,
    block: &mut Block,
    errors: &mut Errors,
) -> TokenStream {
    let private = krate.private();
    let Some((service, _)) = block.header.trait_.clone() else { return TokenStream::new() };
    let mut other_forms = Vec::new();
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
        let is_concurrent = contract.is_concurrent(&function.sig.ident);
        let has_other_form = contract.is_in_other_form(&function.sig);
        if is_concurrent && has_other_form {
            errors.at(&function.sig.ident, "the service says that this is `concurrent`; answer in the form that it declares");
        }
        let other_form = has_other_form.then(|| OtherForm::new((**function).clone(), &contract.id, errors));
        let sig = &mut function.sig;
        let name = sig.ident.unraw().to_string();
        let cfgs = function.attrs.iter().filter(|attr| attr.path().is_ident("cfg"));
        let has_ctx = takes_ctx(sig);
        provided.push(quote! {
            #(#cfgs)*
            #private::ProvidedMethod { name: #name, takes_ctx: #has_ctx, has_other_form: #has_other_form }
        });
        conform(krate, sig, is_concurrent);
        match sig.asyncness {
            Some(asyncness) => awaiting.push((name, asyncness.span)),
            None => sig.asyncness = Some(syn::Token![async](sig.fn_token.span)),
        }
        if let Some(other_form) = other_form {
            *item = Item::Other(Vec::new(), other_form.stand_in(krate, contract, &service, sig.clone()));
            other_forms.push(other_form);
        }
        true
    });
    let overrides = other_form::overrides(krate, &block.header, &other_forms);
    let functions = other_form::functions(&block.header, &other_forms);
    let provided = quote! {
        fn __provided() -> &'static [#private::ProvidedMethod] {
            &[#(#provided),*]
        }

        fn __futures() -> impl #private::Sized {
            #private::Unsuspected
        }

        #overrides
    };
    block.items.push(Item::Other(Vec::new(), provided));

    let header = &mut block.header;
    // A notice's contract says only that it returns an outcome, and each provider names its own.
    header.attrs.push(parse_quote!(#[allow(refining_impl_trait)]));
    let ty = &header.self_ty;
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
        #functions

        const _: () = {
            use #private::{Otherwise as _, Pick, may_await};
            #is_provided
            #(#may_await)*
        };
    }
}

/// Gives a method the receiver and the context that every method of a service has. Only one that is
/// `concurrent` keeps its `&self`.
pub(crate) fn conform(krate: &Krate, sig: &mut Signature, is_concurrent: bool) {
    let Some(FnArg::Receiver(receiver)) = sig.inputs.first_mut() else { return };
    if let syn::ReceiverKind::Reference(and, _, mutability) = &mut receiver.kind
        && mutability.is_none()
        && !is_concurrent
    {
        *mutability = Some(syn::Token![mut](and.span));
    }
    if !takes_ctx(sig) {
        sig.inputs.insert(1, parse_quote!(_: &#krate::Ctx<Self>));
    }
}
