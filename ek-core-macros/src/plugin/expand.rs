//! Writes the impls for a `#[plugin]` struct.
//!
//! The struct's attribute cannot see the `#[handlers]` block, so it reaches it through the
//! `Handlers` trait. The bound on that is deferred with `for<'_>`: were the block missing, every
//! impl here would otherwise say so, and one check is enough.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Generics, Ident, parse_quote};

use super::model::{Dep, Plugin};
use crate::handler::Locals;
use crate::probe;

pub(super) fn plugin(plugin: &Plugin) -> TokenStream {
    let Plugin { krate, ident, .. } = plugin;
    let private = krate.private();
    let (_, type_generics, _) = plugin.generics.split_for_impl();
    let ty = quote!(#ident #type_generics);
    let concrete = plugin.generics.params.is_empty();

    let mut generics = plugin.generics.clone();
    let bounds = &mut generics.make_where_clause().predicates;
    let table = if concrete && !plugin.provides.is_empty() {
        quote!(<#private::Pick<{ #private::Probe::<#ty>::HAS_HANDLERS }> as #private::Picks<#ty>>::Table)
    } else {
        bounds.push(parse_quote!(for<'deferred> #ty: #private::Handlers<#ty> + 'static));
        ty.clone()
    };
    if !concrete {
        for dep in &plugin.deps {
            if let Dep::One(dep) | Dep::Optional(dep) = dep {
                bounds.push(parse_quote!(#dep: #krate::bounds::Addressable));
            }
        }
    }
    let (impl_generics, _, where_clause) = generics.split_for_impl();
    let handlers = quote!(<#table as #private::Handlers<#ty>>);

    let stub = match &plugin.keyed {
        Some(key) => quote!(#krate::Keyed<#key, #handlers::Ref>),
        None => quote!(#handlers::Ref),
    };
    let keyed = plugin.keyed.iter();
    let typed_deps = plugin.typed_deps();
    let declarations = declarations(plugin, &ty);
    let bases = (0..plugin.provides.len()).map(|at| {
        let earlier = &plugin.provides[..at];
        quote!(#handlers::COUNT #(+ <#earlier as #private::Service>::COUNT)*)
    });
    let provides = &plugin.provides;
    let plugin_impl = plugin_impl(plugin, &generics, &ty, &handlers);
    let checks = concrete.then(|| checks(plugin));
    let impls_fit = impls_fit(plugin, &ty);
    quote! {
        const _: () = {
            use #private::Otherwise as _;

            #impls_fit

            #[automatically_derived]
            impl #impl_generics #private::Annotated for #ty #where_clause {
                type Table = #table;
            }

            #[automatically_derived]
            impl #impl_generics #krate::bounds::Addressable for #ty #where_clause {
                type Ref = #stub;
                const DEPS_MUST_NOT_FORM_A_CYCLE: () = {
                    #(let () = <#typed_deps as #krate::bounds::Addressable>::DEPS_MUST_NOT_FORM_A_CYCLE;)*
                };
            }

            #(
                #[automatically_derived]
                impl #impl_generics #private::Provides<#provides> for #ty #where_clause {
                    const BASE: u32 = #bases;
                }
            )*

            #(
                #[automatically_derived]
                impl #impl_generics #krate::bounds::HasKey for #ty #where_clause {
                    type Key = #keyed;
                }
            )*

            #declarations
            #plugin_impl
            #checks
        };
    }
}

impl Plugin {
    fn typed_deps(&self) -> impl Iterator<Item = &syn::Type> {
        self.deps.iter().filter_map(|dep| match dep {
            Dep::One(ty) => Some(ty),
            Dep::Name(_) | Dep::Optional(_) | Dep::All(_) => None,
        })
    }
}

/// What lets `ctx.dep`, `ctx.all`, `ctx.publish` and `inline` compile.
fn declarations(plugin: &Plugin, ty: &TokenStream) -> TokenStream {
    let private = plugin.krate.private();
    let (impl_generics, _, where_clause) = plugin.generics.split_for_impl();
    let index = |at: usize| quote!(const INDEX: usize = #at;);
    let deps = plugin.deps.iter().enumerate().filter_map(|(at, dep)| match dep {
        Dep::Name(_) => None,
        Dep::One(dep) => Some((quote!(DependsOn<#dep>), index(at))),
        Dep::Optional(dep) => Some((quote!(MayDependOn<#dep>), index(at))),
        Dep::All(service) => Some((quote!(DependsOnAll<#service>), index(at))),
    });
    let events =
        plugin.publishes.iter().enumerate().map(|(at, it)| (quote!(Publishes<#it>), index(at)));
    let declare = |(declaration, body)| {
        quote! {
            #[automatically_derived]
            impl #impl_generics #private::#declaration for #ty #where_clause { #body }
        }
    };
    let config = plugin.config.iter().map(|it| (quote!(Configured<#it>), quote!()));
    let unpinned = (!plugin.is_pinned).then(|| (quote!(Unpinned), quote!()));
    deps.chain(events).chain(config).chain(unpinned).map(declare).collect()
}

fn plugin_impl(
    plugin: &Plugin,
    generics: &Generics,
    ty: &TokenStream,
    handlers: &TokenStream,
) -> TokenStream {
    let Plugin { krate, name, publishes, provides, options, .. } = plugin;
    let private = krate.private();
    let mut generics = generics.clone();
    if !generics.params.is_empty() {
        let bounds = &mut generics.make_where_clause().predicates;
        for event in publishes {
            bounds.push(parse_quote!(#event: #krate::bounds::Broadcast));
        }
        for service in provides {
            bounds.push(parse_quote!(#service: #private::Serves<#ty>));
        }
    }
    let (impl_generics, _, where_clause) = generics.split_for_impl();
    let deps = plugin.deps.iter().map(|dep| match dep {
        Dep::Name(name) => quote!(#private::From::from(#name)),
        Dep::One(dep) => quote!(#private::dep::<#dep>(#private::Probe::<#dep>::FACTORY)),
        Dep::Optional(dep) => quote!(#private::dep_optional::<#dep>()),
        Dep::All(service) => quote!(#private::dep_all::<#service>()),
    });
    let version = match &plugin.version {
        Some(version) => quote!(#version),
        None => quote!(#private::option_env!("CARGO_PKG_VERSION").unwrap_or_default()),
    };
    let (state_options, state_items) = state(plugin);
    let mailbox = plugin.mailbox.iter();
    let config = plugin.config.iter();
    let serves: Vec<_> = provides
        .iter()
        .map(|it| quote_spanned!(it.span()=> <#it as #private::Serves<Self>>))
        .collect();
    let mobility = mobility(plugin, handlers, &serves);
    let Locals { ctx, mail, .. } = Locals::new();
    let done = quote!(impl #private::Future<Output = #private::Done>);
    // Hands the mail to the service whose route it is, or else to the plugin's own handlers.
    let dispatch = |own: TokenStream, served: TokenStream| {
        if provides.is_empty() {
            return quote!(#handlers::#own(self, #ctx, #mail));
        }
        let (last_first, serves) = (provides.iter().rev(), serves.iter().rev());
        quote!(async move {
            #(
                let base = <Self as #private::Provides<#last_first>>::BASE;
                if let #private::Some(index) = #private::index(#mail).checked_sub(base) {
                    return #serves::#served(self, #ctx, #mail, index).await;
                }
            )*
            #handlers::#own(self, #ctx, #mail).await
        })
    };
    let on_mail = dispatch(quote!(on_mail), quote!(serve));
    let on_concurrent = dispatch(quote!(on_concurrent), quote!(serve_concurrent));
    quote! {
        #[automatically_derived]
        impl #impl_generics #krate::by_hand::Plugin for #ty #where_clause {
            fn name() -> &'static str {
                #name
            }

            fn deps() -> #private::Vec<#krate::by_hand::Dep> {
                #private::vec![#(#deps),*]
            }

            fn routes() -> #private::Vec<#krate::by_hand::Route> {
                let own = #private::with_inline(#handlers::routes(), #handlers::INLINE, &[]);
                [own #(, #private::with_inline(
                    <#provides as #private::Service>::routes(),
                    <#provides as #private::Service>::INLINE,
                    #private::Probe::<(#private::Marker<Self>, #provides)>::PROVIDED(),
                ))*].concat()
            }

            #(fn mailbox_cap() -> usize { #mailbox })*

            fn options() -> #krate::by_hand::Options {
                #krate::by_hand::Options::new()
                    .version(#version)
                    #(.#options)*
                    #state_options
                    #(.config::<#config>())*
                    #(.publishes::<#publishes>())*
                    #(.__provides::<#provides>(<Self as #private::Provides<#provides>>::BASE))*
            }

            fn on_start_async(&mut self, #ctx: &#krate::Ctx<Self>) -> #done {
                #handlers::on_start(self, #ctx)
            }

            fn on_stop_async(&mut self, #ctx: &#krate::Ctx<Self>) -> #done {
                #handlers::on_stop(self, #ctx)
            }

            #[inline]
            fn on_mail_async(&mut self, #ctx: &#krate::Ctx<Self>, #mail: &mut #krate::by_hand::Envelope) -> #done {
                #on_mail
            }

            fn __on_config(&mut self, #ctx: &#krate::Ctx<Self>) -> #done {
                #handlers::on_config(self, #ctx)
            }

            const __HAS_ON_CONFIG: bool = #handlers::HAS_ON_CONFIG;
            const __STOP_HOOK: #private::StopHook = #handlers::STOP_HOOK;
            const __HAS_CONCURRENT: bool = #handlers::HAS_CONCURRENT
                #(|| #private::Probe::<#provides>::HAS_CONCURRENT)*;

            fn __on_concurrent(&self, #ctx: &#krate::Ctx<Self>, #mail: &mut #krate::by_hand::Envelope) -> #done {
                #on_concurrent
            }

            #state_items
            #mobility
        }
    }
}

/// The calls on `Options` and the items of `Plugin` for `keyed` and `persist`.
fn state(plugin: &Plugin) -> (TokenStream, TokenStream) {
    let private = plugin.krate.private();
    let optional = |value: Option<TokenStream>| {
        value.map_or(quote!(#private::None), |it| quote!(#private::Some(#it)))
    };
    let mut options = TokenStream::new();
    let mut items = quote!(const __FACTORY: #private::Option<#private::ErasedFactory> = #private::Probe::<Self>::FACTORY;);
    if let Some(key) = &plugin.keyed {
        let idle = optional(plugin.idle.map(|idle| {
            let (seconds, nanoseconds) = (idle.as_secs(), idle.subsec_nanos());
            quote!(#private::Duration::new(#seconds, #nanoseconds))
        }));
        let live = optional(plugin.live.as_ref().map(|live| quote!(#live)));
        options.extend(quote!(.__keyed::<#key>(#idle, #live)));
        items.extend(quote! {
            const __IS_KEYED: bool = true;

            fn __into_send(self: #private::Box<Self>) -> #private::Option<#private::Box<dyn #private::Any + #private::Send>> {
                use #private::NotKnownToBeSend as _;
                #private::SendProbe::<Self>::NEW.vouch(self)
            }
        });
    }
    if let Some(version) = &plugin.persist {
        let key = plugin.keyed.as_ref().map_or(quote!(()), |key| quote!(#key));
        let this = quote_spanned!(plugin.ident.span()=> Self);
        let migrate = optional(
            plugin
                .migrate
                .as_ref()
                .map(|it| quote!(|stored| #private::migrated::<Self>((#it)(stored)))),
        );
        options.extend(quote!(.__persist::<#this, #key>(#version, #migrate)));
        items.extend(quote!(
            const __PERSISTS: bool = true;
        ));
    }
    (options, items)
}

/// The items that tell the engine where the plugin can run.
fn mobility(plugin: &Plugin, handlers: &TokenStream, serves: &[TokenStream]) -> TokenStream {
    let Plugin { krate, provides, .. } = plugin;
    let private = krate.private();
    let any = quote!(#private::any());
    let state = probe::is_send(krate, &quote!(#private::any::<Self>()));
    let served =
        serves.iter().map(|it| probe::is_send(krate, &quote!(#it::serve(#any, #any, #any, 0))));
    let moves_if = provides.iter().map(|service| {
        let has_inline = quote!(!#private::Probe::<#service>::INLINE.is_empty());
        let this = quote_spanned!(service.span()=> Self);
        quote!(#private::moves_if::<#this, #private::Pick<{ #has_inline }>>();)
    });
    quote! {
        const __HAS_INLINE: bool = !#handlers::INLINE.is_empty()
            #(|| !#private::Probe::<#provides>::INLINE.is_empty())*;

        fn __mobility() -> #private::Mobility<Self> {
            #(#moves_if)*
            #private::Mobility::probed(#state, #handlers::futures_are_send() #(&& #served)*)
        }
    }
}

/// Items that compile unless the impl of a provided service lacks `#[handlers]` and needs it.
fn impls_fit(plugin: &Plugin, ty: &TokenStream) -> TokenStream {
    let private = plugin.krate.private();
    let mut generics = plugin.generics.clone();
    generics.make_where_clause().predicates.push(parse_quote!(#ty: 'static));
    let (impl_generics, _, where_clause) = generics.split_for_impl();
    let item = |service: &syn::Type| {
        let verdict = Ident::new("__verdict", Span::mixed_site().located_at(service.span()));
        let check = quote! {
            use #private::NotRefused as _;
            let _ = || {
                let __futures = #private::Probe::<(#private::Marker<#ty>, #service)>::futures();
                let #verdict = #private::Suspect(__futures).verdict();
                #private::impl_fits::<#ty, #service>(#verdict)
            };
        };
        if plugin.generics.params.is_empty() {
            // rustc checks the length of an array before it checks any impl further down.
            quote!(const _: [(); { #check 0 }] = [];)
        } else {
            quote!(const _: () = { fn __check #impl_generics () #where_clause { #check } };)
        }
    };
    plugin.provides.iter().map(item).collect()
}

/// Makes rustc look for a `#[handlers]` block, then for a cycle and a constructor, and registers
/// the plugin. The probes keep the later checks quiet when the first has failed.
fn checks(plugin: &Plugin) -> TokenStream {
    let ident = &plugin.ident;
    let private = plugin.krate.private();
    let probe = quote!(#private::Probe::<#ident>);
    let handlers = plugin.provides.is_empty().then(|| quote!(#private::has_handlers::<#ident>();));
    let discovery = (!plugin.manual).then(|| {
        quote! {
            #private::is_constructed::<#ident, #private::Pick<{ #probe::IS_ADDRESSABLE }>>();
            #private::inventory::submit!(#private::Registration {
                factory: #probe::FACTORY,
                place: (#private::file!(), #private::line!()),
            });
        }
    });
    quote! {
        #handlers
        let () = #probe::DEPS_MUST_NOT_FORM_A_CYCLE;
        #discovery
    }
}
