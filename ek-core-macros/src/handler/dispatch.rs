//! Writes a route table, and the `match` that takes an envelope to its handler.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote};
use syn::spanned::Spanned;
use syn::{Ident, Type};

use super::{Arg, Handler, Locals, Role, generated, replace_self};
use crate::keys::Krate;

/// The handlers of a plugin or a service that have routes.
pub(crate) struct Table<'a> {
    krate: &'a Krate,
    /// What `Self` means in their signatures.
    pub(crate) self_ty: &'a Type,
    handlers: Vec<&'a Handler>,
}

impl<'a> Table<'a> {
    pub(crate) fn new(krate: &'a Krate, self_ty: &'a Type, handlers: &'a [Handler]) -> Self {
        let routed = |it: &&Handler| !it.broken && it.mark.role.has_route();
        Self { krate, self_ty, handlers: handlers.iter().filter(routed).collect() }
    }

    /// An enum that numbers the routes. rustc does the counting, since `cfg` may remove some.
    pub(crate) fn numbering(&self) -> TokenStream {
        let variants = self.handlers.iter().enumerate().map(|(at, handler)| {
            let cfgs = &handler.cfgs;
            let variant = variant(at);
            quote!(#(#cfgs)* #variant)
        });
        quote!(enum __Route { #(#variants,)* Count })
    }

    pub(crate) fn count(&self) -> TokenStream {
        quote!(__Route::Count as u32)
    }

    pub(crate) fn index_of(&self, handler: &Handler) -> Option<TokenStream> {
        let variant = variant(self.handlers.iter().position(|it| std::ptr::eq(*it, handler))?);
        Some(quote!(__Route::#variant as u32))
    }

    pub(crate) fn routes(&self, stub: &TokenStream) -> TokenStream {
        let krate = self.krate;
        let private = self.krate.private();
        let routes = self.handlers.iter().map(|handler| {
            let Handler { mark, cfgs, .. } = handler;
            let name = handler.route_name();
            let payload = self.payload(handler);
            let reply = replace_self(handler.reply(), self.self_ty);
            let route = match (mark.role, &mark.topic) {
                (Role::Request, _) => quote!(request::<#payload, #reply>(#name)),
                (Role::Notice, _) => quote!(notice::<#payload>(#name)),
                (Role::Timer, _) => {
                    let seconds = mark.period.as_secs();
                    let nanoseconds = mark.period.subsec_nanos();
                    quote!(timer(#name, #private::Duration::new(#seconds, #nanoseconds)))
                }
                (Role::Signal, _) => {
                    let signals = signal_list(&mark.signals, krate);
                    quote!(signals(#name, &[#signals]))
                }
                (_, None) => quote!(event::<#payload>(#name)),
                (_, Some(topic)) => quote!(topic::<#payload>(#name, #topic)),
            };
            let priority = mark.priority.then(|| quote!(.priority()));
            let all = mark.all.then(|| quote!(.all()));
            let batch = mark.batch.iter();
            let method = generated(&handler.sig.ident);
            let allow = handler.allow_deprecated();
            let method = mark.role.is_direct().then(|| quote!(.__method(#allow <#stub>::#method)));
            let only_borrows =
                mark.role == Role::Event && mark.batch.is_none() && !handler.takes_topic;
            let borrows = only_borrows.then(|| quote!(.__borrows_event()));
            let concurrent = mark.concurrent.iter();
            let key = mark.key.iter();
            let reads = handler.only_reads().then(|| quote!(.__only_reads()));
            let options = quote!(#(.__keyed_by::<#payload, _>(#key))* #reads #method #borrows #priority #all #(.batch(#batch))* #(.__concurrent(#concurrent))*);
            quote!(#(#cfgs)* #krate::by_hand::Route::#route #options)
        });
        quote!(#private::vec![#(#routes),*])
    }

    /// A slice with the name of each route, in order.
    pub(crate) fn names(&self) -> TokenStream {
        let names = self.handlers.iter().map(|handler| {
            let (cfgs, name) = (&handler.cfgs, handler.route_name());
            quote!(#(#cfgs)* #name)
        });
        quote!(&[#(#names),*])
    }

    /// A slice with an `InlineMethod` for each `inline` request.
    pub(crate) fn inline_methods(&self) -> TokenStream {
        let private = self.krate.private();
        let methods = self.handlers.iter().filter(|it| it.mark.inline.is_some()).map(|handler| {
            let (cfgs, name) = (&handler.cfgs, handler.route_name());
            let takes_ctx = handler.ctx.is_some();
            let answers_later = handler.reply_later.is_some();
            quote! {
                #(#cfgs)*
                #private::InlineMethod { name: #name, takes_ctx: #takes_ctx, answers_later: #answers_later }
            }
        });
        quote!(&[#(#methods),*])
    }

    /// The impls that show a service's methods to a visitor.
    pub(crate) fn methods(&self) -> TokenStream {
        let krate = self.krate;
        let private = self.krate.private();
        let ty = self.self_ty;
        let shows = |at: usize| quote!(#private::Shows<__Visitor, #at>);
        let steps = self.handlers.iter().enumerate().map(|(at, handler)| {
            let cfgs = &handler.cfgs;
            let shows = shows(at);
            let name = handler.route_name();
            let index = self.index_of(handler);
            let is_request = handler.mark.role == Role::Request;
            let payload = self.payload(handler);
            let reply = if is_request { replace_self(handler.reply(), ty) } else { quote!(()) };
            let conditions = cfgs.iter().filter_map(|it| Some(&it.meta.require_list().ok()?.tokens));
            let removed = (!cfgs.is_empty()).then(|| {
                quote!(#[cfg(not(all(#(all(#conditions)),*)))] impl<__Visitor> #shows for #ty {})
            });
            let span = handler.sig.ident.span();
            let bound = quote::quote_spanned!(span=> Visitor<#ty, #payload, #reply>);
            quote! {
                #(#cfgs)*
                #[automatically_derived]
                impl<__Visitor: #krate::#bound> #shows for #ty {
                    fn show(__visitor: &mut __Visitor) {
                        #krate::bridge::Visitor::visit(__visitor, #krate::Method::__new(#name, #index, #is_request));
                    }
                }
                #removed
            }
        });
        let all: Vec<_> = (0..self.handlers.len()).map(shows).collect();
        quote! {
            #(#steps)*

            #[automatically_derived]
            impl<__Visitor> #krate::bridge::Methods<__Visitor> for #ty where Self: #(#all)+* {
                fn show(__visitor: &mut __Visitor) {
                    #(<Self as #all>::show(__visitor);)*
                }
            }
        }
    }

    /// Runs the handler whose number is `index`, unless it is `concurrent`. `call` writes the call,
    /// given its arguments.
    pub(crate) fn dispatch(
        &self,
        index: &TokenStream,
        call: impl Fn(&Handler, Vec<TokenStream>) -> TokenStream,
    ) -> TokenStream {
        self.dispatch_where(false, index, call)
    }

    /// [`dispatch`](Self::dispatch), for the handlers that are `concurrent` or for the others.
    pub(crate) fn dispatch_where(
        &self,
        is_concurrent: bool,
        index: &TokenStream,
        call: impl Fn(&Handler, Vec<TokenStream>) -> TokenStream,
    ) -> TokenStream {
        let private = self.krate.private();
        let Locals { mail, .. } = Locals::new();
        let route = Ident::new("__route", Span::mixed_site());
        let handlers =
            self.handlers.iter().filter(|it| it.mark.concurrent.is_some() == is_concurrent);
        let arms = handlers.map(|handler| {
            let cfgs = &handler.cfgs;
            let number = self.index_of(handler);
            let run = self.run(handler, &call);
            let deprecated = handler.allow_deprecated();
            quote!(#(#cfgs)* #deprecated #route if #route == #number => #run)
        });
        quote!(match #index { #(#arms)* _ => #private::unrouted(#mail) })
    }

    /// A block that opens the envelope, calls one handler, and deals with what it returns.
    pub(crate) fn run(
        &self,
        handler: &Handler,
        call: impl Fn(&Handler, Vec<TokenStream>) -> TokenStream,
    ) -> TokenStream {
        let Locals { mail, .. } = Locals::new();
        let (open, args) = self.open(handler);
        let call = call(handler, args);
        let output = Ident::new("__output", Span::mixed_site());
        let finish = if handler.returns_reply() {
            let reply = replace_self(handler.output(), self.self_ty);
            quote!(#mail.reply::<#reply>(#output))
        } else {
            outcome(&self.krate.private(), handler, output.to_token_stream())
        };
        quote!({ #open let #output = #call; #finish })
    }

    /// The statements that open the envelope, and the arguments they make.
    fn open(&self, handler: &Handler) -> (TokenStream, Vec<TokenStream>) {
        let Locals { mail, .. } = Locals::new();
        let payload = self.payload(handler);
        let mut names: Vec<_> = (0..handler.args.len()).map(Locals::arg).collect();
        let pattern = tuple(&names);
        let mut open = match (handler.mark.role, handler.mark.batch.is_some()) {
            (Role::Event, true) => quote!(let #pattern = #mail.event_batch::<#payload>()?;),
            (Role::Event | Role::Timer | Role::Signal, false) if names.is_empty() => quote!(),
            (Role::Event, false) => quote!(let #pattern = #mail.event::<#payload>()?;),
            (_, true) => quote!(let #pattern = #mail.take_batch::<#payload>()?;),
            (_, false) => quote!(let #pattern = #mail.take::<#payload>()?;),
        };
        if let Some(reply) = &handler.reply_later {
            let name = Locals::arg(names.len());
            let reply = replace_self(reply, self.self_ty);
            open.extend(quote!(let #name = #mail.reply_later::<#reply>()?;));
            names.push(name);
        }
        let topic = handler.takes_topic.then(|| quote!(#mail.topic().unwrap_or_default()));
        (open, topic.into_iter().chain(names.iter().map(ToTokens::to_token_stream)).collect())
    }

    fn payload(&self, handler: &Handler) -> TokenStream {
        let krate = self.krate;
        let types = handler.args.iter().map(|arg| replace_self(&arg.ty, self.self_ty));
        // These two are known only by name, which may be that of another type.
        match handler.mark.role {
            Role::Timer => quote!(#krate::reactor::Tick),
            Role::Signal => quote!(#krate::reactor::Signal),
            _ => tuple(&types.collect::<Vec<_>>()),
        }
    }
}

impl Handler {
    /// The attribute that lets generated code name this function, if it is deprecated.
    pub(crate) fn allow_deprecated(&self) -> Option<TokenStream> {
        (!self.deprecation.is_empty()).then(|| quote!(#[allow(deprecated)]))
    }

    /// The settings, if this constructor or hook takes them.
    pub(crate) fn config_args(&self, krate: &Krate, self_ty: &Type) -> Vec<TokenStream> {
        let (private, Locals { ctx, .. }) = (krate.private(), Locals::new());
        let read = |Arg { ty, .. }: &Arg| quote!(#private::config::<#self_ty, #ty>(#ctx)?);
        self.args.iter().map(read).collect()
    }

    /// A call of this function of an inherent impl.
    pub(crate) fn call(&self, self_ty: &Type, args: Vec<TokenStream>) -> TokenStream {
        let Locals { plugin, ctx, .. } = Locals::new();
        let name = &self.sig.ident;
        let receiver = self.sig.receiver().map(|_| plugin.to_token_stream());
        let ctx = self.ctx.map(|span| {
            Ident::new(&ctx.to_string(), ctx.span().located_at(span)).to_token_stream()
        });
        let args = receiver.into_iter().chain(ctx).chain(args);
        let wait = self.sig.asyncness.map(|_| quote!(.await));
        quote!(<#self_ty>::#name(#(#args),*) #wait)
    }
}

/// The statement that runs a hook.
pub(crate) fn call_hook(krate: &Krate, self_ty: &Type, hook: &Handler) -> TokenStream {
    let cfgs = &hook.cfgs;
    let output = Ident::new("__output", Span::mixed_site());
    let call = hook.call(self_ty, hook.config_args(krate, self_ty));
    let outcome = outcome(&krate.private(), hook, output.to_token_stream());
    quote!(#(#cfgs)* { let #output = #call; #outcome?; })
}

/// Turns what a hook, notice or event handler returned into a `Result`. A wrong type is reported
/// where the user wrote it.
fn outcome(private: &TokenStream, handler: &Handler, output: TokenStream) -> TokenStream {
    let span = handler.output().span();
    let located = |mut token: TokenTree| {
        token.set_span(token.span().located_at(span));
        token
    };
    let output: TokenStream = output.into_iter().map(located).collect();
    quote!(#private::Outcome::into_result(#output))
}

fn variant(at: usize) -> Ident {
    format_ident!("Route{at}")
}

/// One item as itself; none or several as a tuple.
pub(crate) fn tuple(items: &[impl ToTokens]) -> TokenStream {
    if let [only] = items { only.to_token_stream() } else { quote!((#(#items),*)) }
}

/// The signals as the items of an array. On Windows, those that it lacks give one error.
fn signal_list(signals: &[syn::Ident], krate: &impl quote::ToTokens) -> TokenStream {
    let is_everywhere = |signal: &syn::Ident| signal == "SIGINT" || signal == "SIGTERM";
    let mut list = TokenStream::new();
    for signal in signals {
        let condition = (!is_everywhere(signal)).then(|| quote!(#[cfg(unix)]));
        list.extend(quote!(#condition #krate::reactor::Signal::#signal,));
    }
    if let Some(signal) = signals.iter().find(|it| !is_everywhere(it)) {
        let text = format!(
            "Windows has no `{signal}`, only `SIGINT` and `SIGTERM`; put `#[cfg(unix)]` on this handler"
        );
        list.extend(
            quote::quote_spanned!(signal.span()=> #[cfg(not(unix))] ::core::compile_error!(#text),),
        );
    }
    list
}
