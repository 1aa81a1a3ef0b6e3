//! Asks the compiler whether a type is `Send`, without requiring it to be.

use proc_macro2::TokenStream;
use quote::quote;

use crate::keys::Krate;

/// An expression that says whether the type of `value` is `Send`. It does not evaluate `value`.
///
/// The probe is unreachable, so that only its types are checked. rustc cannot always prove the
/// lifetimes in a future that is `Send`, and that must not stop a program from compiling.
pub(crate) fn is_send(krate: &Krate, value: &TokenStream) -> TokenStream {
    let private = krate.private();
    quote! {
        #private::is_send(|| {
            use #private::NotKnownToBeSend as _;
            #private::unreachable!();
            #[allow(unreachable_code)]
            #private::SendProbe::of(#value).answer()
        })
    }
}
