//! `#[plugin]`: what a struct declares, and the `Plugin` impl that follows from it.

mod expand;
mod model;
mod parse;

use proc_macro2::TokenStream;
use quote::quote;
use syn::DeriveInput;

use crate::errors::Errors;
use crate::fragments;

pub(crate) fn expand(args: TokenStream, item: TokenStream) -> TokenStream {
    let mut errors = Errors::default();
    let generated = match syn::parse2::<DeriveInput>(fragments::open(item.clone())) {
        Ok(input) => expand::plugin(&parse::plugin(args, input, &mut errors)),
        Err(_) => {
            let text = "`#[plugin]` goes on a struct; its impl block takes `#[handlers]`";
            syn::Error::new(proc_macro2::Span::call_site(), text).into_compile_error()
        }
    };
    quote!(#errors #item #generated)
}
