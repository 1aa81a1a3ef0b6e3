//! A provider's request that takes a `Reply<T>` where the contract returns `T`, or the other way
//! round.
//!
//! Such a function does not fit the trait, so it moves to an inherent impl under a hidden name, and
//! mail reaches it through the trait's `__serve_other_form`. A stand-in in the contract's form takes
//! its place, which is where rustc holds its types against the contract.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{FnArg, Ident, ItemImpl, Path, Signature, parse_quote, parse_quote_spanned};

use crate::block::Function;
use crate::contract::Contract;
use crate::errors::Errors;
use crate::handler::{Handler, Locals, Table, handler, take_mark};
use crate::keys::Krate;

pub(crate) struct OtherForm {
    /// Its name in the contract.
    name: String,
    /// The user's function, under its hidden name.
    function: Function,
    handler: Handler,
}

impl OtherForm {
    /// Takes the function as the user wrote it. `service` is the id of its contract.
    pub(crate) fn new(mut function: Function, service: &Ident, errors: &mut Errors) -> Self {
        let name = function.sig.ident.unraw().to_string();
        function.sig.ident = format_ident!("{service}_{name}", span = Span::call_site());
        let mark = take_mark(&mut vec![parse_quote!(#[on_req])], errors).expect("this is a mark");
        let handler = handler(mark, &function.attrs, &function.vis, &function.sig, errors);
        Self { name, function, handler }
    }

    /// The method that implements the trait. `sig` is the user's, already `async` and with `ctx`.
    pub(crate) fn stand_in(
        &self,
        krate: &Krate,
        contract: &Contract,
        service: &Path,
        mut sig: Signature,
    ) -> TokenStream {
        let Self { name, handler, .. } = self;
        let private = krate.private();
        let Locals { plugin, ctx, .. } = Locals::new();
        let receiver = sig.receiver().map(|it| it.self_token);
        let mut args = Vec::new();
        for (at, input) in sig.inputs.iter_mut().skip(1).enumerate() {
            let FnArg::Typed(input) = input else { continue };
            let arg = if at == 0 { ctx.clone() } else { Locals::arg(at) };
            input.attrs.clear();
            *input.pat = parse_quote!(#arg);
            args.push(arg.into_token_stream());
        }
        let answer = handler.reply();
        let body = if handler.returns_reply() {
            let reply = Ident::new("__reply", Span::mixed_site());
            let place = contract.place_of(&sig.ident);
            // rustc reports a wrong answer at both of these types. With one span, that is one error.
            let span = answer.span();
            let ty = quote_spanned!(span=> <dyn #service as #private::RepliesWith<#answer, #place>>::Reply);
            sig.inputs.push(parse_quote!(#reply: #ty));
            sig.asyncness = None;
            sig.output = parse_quote_spanned!(span=> -> impl #private::Future<Output = ()>);
            let call = handler.call(&parse_quote!(Self), args.split_off(1));
            quote!(let #plugin = #receiver; async move { #reply.send(#call) })
        } else {
            sig.inputs.pop();
            sig.output = parse_quote!(-> #answer);
            quote!(#private::has_no_answer_yet::<Self>(#name))
        };
        let cfgs = &handler.cfgs;
        quote!(#(#cfgs)* #sig { #body })
    }
}

/// The hidden methods of the trait that take mail to `requests`.
pub(crate) fn overrides(krate: &Krate, header: &ItemImpl, requests: &[OtherForm]) -> TokenStream {
    if requests.is_empty() {
        return TokenStream::new();
    }
    let private = krate.private();
    let Locals { plugin, ctx, mail } = Locals::new();
    let request = Ident::new("__request", Span::mixed_site());
    let table = Table::new(krate, &header.self_ty, &[]);
    let mut names = Vec::new();
    let mut arms = Vec::new();
    for OtherForm { name, handler, .. } in requests.iter().filter(|it| !it.handler.broken) {
        let cfgs = &handler.cfgs;
        let run = table.run(handler, |handler, args| handler.call(&header.self_ty, args));
        names.push(quote!(#(#cfgs)* #name));
        arms.push(quote!(#(#cfgs)* #name => #run));
    }
    quote! {
        #[inline]
        fn __has_other_form(#request: &str) -> bool {
            [#(#names),*].contains(&#request)
        }

        async fn __serve_other_form(#plugin: &mut Self, #ctx: &#krate::Ctx<Self>, #mail: &mut #krate::by_hand::Envelope, #request: &str) -> #private::Done {
            match #request { #(#arms)* _ => #private::unrouted(#mail) }
        }
    }
}

/// The inherent impl that holds the user's functions.
pub(crate) fn functions(header: &ItemImpl, requests: &[OtherForm]) -> Option<TokenStream> {
    if requests.is_empty() {
        return None;
    }
    let ItemImpl { attrs, generics, self_ty, .. } = header;
    let lints = attrs.iter().filter(|it| it.path().is_ident("allow"));
    let (impl_generics, _, where_clause) = generics.split_for_impl();
    let functions = requests.iter().map(|it| &it.function);
    Some(quote!(#(#lints)* impl #impl_generics #self_ty #where_clause { #(#functions)* }))
}
