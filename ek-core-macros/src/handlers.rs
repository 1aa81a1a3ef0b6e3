//! `#[handlers]` on a plugin's own impl block: its routes, hooks, constructor and stub.

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::{Generics, Ident, Type, parse_quote};

use crate::block::{Block, Item};
use crate::errors::Errors;
use crate::handler::{Handler, Locals, Role, Table, call_hook, handler, replace_self, take_mark};
use crate::keys::Krate;
use crate::stub::Stub;
use crate::{contract, probe};

pub(crate) fn expand(args: TokenStream, item: TokenStream) -> TokenStream {
    let mut errors = Errors::default();
    let krate = Krate::from_args(args, "handlers", &mut errors);
    let misplaced = "`#[handlers]` goes on an impl block; the struct takes `#[plugin]`";
    let block = <Block>::parse(item.clone())
        .unwrap_or_else(|| Err(syn::Error::new(Span::call_site(), misplaced)));
    let Some(mut block) = errors.keep(block) else { return quote!(#errors #item) };
    if let Some((service, _)) = &block.header.trait_ {
        let provider = contract::consult(&krate, service, &item);
        return quote!(#errors #provider);
    }
    let handlers = read(&mut block, &mut errors);
    let generated = match last_name(&block.header.self_ty) {
        Some(name) => write(&krate, &block, name, &handlers),
        None => {
            errors.at(&block.header.self_ty, "expected the name of a `#[plugin]` struct");
            TokenStream::new()
        }
    };
    quote!(#errors #block #generated)
}

fn last_name(ty: &Type) -> Option<&Ident> {
    match ty {
        Type::Group(group) => last_name(&group.elem),
        Type::Path(path) => path.path.segments.last().map(|last| &last.ident),
        _ => None,
    }
}

fn read(block: &mut Block, errors: &mut Errors) -> Vec<Handler> {
    let mut handlers: Vec<Handler> = Vec::new();
    for item in &mut block.items {
        let function = match item {
            Item::Function(function) => function,
            Item::Other(attrs, _) => {
                if let Some(mark) = take_mark(attrs, errors) {
                    errors.at(mark.attr, "this goes on a function");
                }
                continue;
            }
        };
        let Some(mark) = take_mark(&mut function.attrs, errors) else { continue };
        let next = handler(mark, &function.attrs, &function.vis, &function.sig, errors);
        let role = next.mark.role;
        if role == Role::Event {
            // An event is taken as the very type that was sent, so `&str` would not do for `&String`.
            function.attrs.push(parse_quote!(#[allow(clippy::ptr_arg)]));
        }
        // Two under `cfg` may never be compiled together.
        let rival =
            |it: &&Handler| it.mark.role == role && (it.cfgs.is_empty() || next.cfgs.is_empty());
        if !role.has_route()
            && let Some(first) = handlers.iter().find(rival)
        {
            let text =
                format!("`{}` is already `#[{}]`; a plugin has one", first.sig.ident, role.name());
            errors.at(&next.mark.attr, text);
            continue;
        }
        handlers.push(next);
    }
    handlers
}

fn write(krate: &Krate, block: &Block, name: &Ident, handlers: &[Handler]) -> TokenStream {
    let private = krate.private();
    let ty = &*block.header.self_ty;
    let mut generics = block.header.generics.clone();
    if !generics.params.is_empty() {
        generics.make_where_clause().predicates.push(parse_quote!(#ty: 'static));
    }
    let spelled_out = replace_self(&generics.where_clause, ty);
    generics.where_clause = parse_quote!(#spelled_out);
    let (impl_generics, _, where_clause) = generics.split_for_impl();

    let table = Table::new(krate, ty, handlers);
    let stub = Stub { krate, of: name, vis: parse_quote!(pub), generics: &generics, table: &table };
    let stub_definition = stub.definition();
    let stub_ty = stub.ty();
    let stub_impls = stub.impls(handlers);
    let narrows = narrows(krate, &generics, ty, &stub_ty);
    let constructor = constructor(krate, &generics, ty, handlers);

    let Locals { plugin, ctx, mail } = Locals::new();
    let numbering = table.numbering();
    let count = table.count();
    let routes = table.routes(&stub_ty);
    let dispatch =
        table.dispatch(&quote!(#private::index(#mail)), |handler, args| handler.call(ty, args));
    let inline_methods = table.inline_methods();
    let can_move = can_move(krate, ty, handlers);
    let futures_are_send = futures_are_send(krate, handlers);
    let on_start = hook(krate, ty, handlers, Role::Start);
    let on_stop = hook(krate, ty, handlers, Role::Stop);
    let on_config = on_config(krate, ty, handlers);
    let stop_hook = stop_hook(krate, handlers);
    let concurrent = concurrent(krate, &table, handlers);
    let is_annotated = generics.params.is_empty().then(|| quote!(#private::is_annotated::<#ty>();));
    quote! {
        #stub_definition

        const _: () = {
            #numbering

            #[automatically_derived]
            impl #impl_generics #private::Handlers<#ty> for #ty #where_clause {
                type Ref = #stub_ty;
                const COUNT: u32 = #count;
                const INLINE: &[#private::InlineMethod] = #inline_methods;

                fn futures_are_send() -> bool {
                    #can_move
                    #futures_are_send
                }

                fn routes() -> #private::Vec<#krate::by_hand::Route> {
                    #routes
                }

                #on_start
                #on_config
                #on_stop
                #stop_hook
                #concurrent

                #[inline]
                async fn on_mail(#plugin: &mut Self, #ctx: &#krate::Ctx<Self>, #mail: &mut #krate::by_hand::Envelope) -> #private::Done {
                    #dispatch
                }
            }

            #constructor
            #stub_impls
            #narrows
            #is_annotated
        };
    }
}

/// Statements that compile if the plugin can move, or has no `inline` request.
fn can_move(krate: &Krate, ty: &Type, handlers: &[Handler]) -> TokenStream {
    let private = krate.private();
    let mut checks = TokenStream::new();
    for handler in handlers.iter().filter(|it| !it.broken) {
        if let Some(span) = handler.mark.inline {
            let cfgs = &handler.cfgs;
            let mut ty = quote!(#ty).into_iter().collect::<Vec<_>>();
            ty.iter_mut().for_each(|token| token.set_span(token.span().located_at(span)));
            checks.extend(quote!(#(#cfgs)* #private::can_move::<#(#ty)*>();));
        }
    }
    checks
}

/// An expression that says whether the futures of the block's `async` functions are all `Send`.
fn futures_are_send(krate: &Krate, handlers: &[Handler]) -> TokenStream {
    let private = krate.private();
    let any = quote!(#private::any());
    let mut answers = Vec::new();
    for handler in handlers.iter().filter(|it| it.sig.asyncness.is_some() && !it.broken) {
        let (cfgs, name) = (&handler.cfgs, &handler.sig.ident);
        let args = handler.sig.inputs.iter().map(|_| &any);
        let is_send = probe::is_send(krate, &quote!(Self::#name(#(#args),*)));
        let deprecated = (!handler.deprecation.is_empty()).then(|| quote!(#[allow(deprecated)]));
        answers.push(quote!(#(#cfgs)* #deprecated #is_send));
    }
    quote!(#private::all(&[#(#answers),*]))
}

/// The method that runs a hook, if the block has one.
fn hook(krate: &Krate, ty: &Type, handlers: &[Handler], role: Role) -> Option<TokenStream> {
    let hooks = handlers.iter().filter(|it| it.mark.role == role && !it.broken);
    let calls: Vec<_> = hooks.map(|hook| call_hook(krate, ty, hook)).collect();
    if calls.is_empty() {
        return None;
    }
    let private = krate.private();
    let method = Ident::new(role.name(), Span::call_site());
    let Locals { plugin, ctx, .. } = Locals::new();
    Some(quote! {
        async fn #method(#plugin: &mut Self, #ctx: &#krate::Ctx<Self>) -> #private::Done {
            #(#calls)*
            #private::Ok(())
        }
    })
}

/// The items for `#[on_config]`, if the block has one.
fn on_config(krate: &Krate, ty: &Type, handlers: &[Handler]) -> Option<TokenStream> {
    let method = hook(krate, ty, handlers, Role::Config)?;
    let cfgs = handlers.iter().filter(|it| it.mark.role == Role::Config).map(|it| &it.cfgs);
    let units = cfgs.map(|cfgs| quote!(#(#cfgs)* ()));
    Some(quote! {
        const HAS_ON_CONFIG: bool = !<[()]>::is_empty(&[#(#units),*]);
        #method
    })
}

/// The constant that says what the stop hook is like, if the block has one.
fn stop_hook(krate: &Krate, handlers: &[Handler]) -> Option<TokenStream> {
    let hooks = handlers.iter().filter(|it| it.mark.role == Role::Stop);
    let takes_ctx = hooks.map(|hook| hook.ctx.is_some()).max()?;
    let private = krate.private();
    let kind = if takes_ctx { quote!(WithCtx) } else { quote!(WithoutCtx) };
    Some(quote!(const STOP_HOOK: #private::StopHook = #private::StopHook::#kind;))
}

/// The items that run `concurrent` handlers, if the block has any.
fn concurrent(krate: &Krate, table: &Table<'_>, handlers: &[Handler]) -> Option<TokenStream> {
    handlers.iter().find(|it| it.mark.concurrent.is_some())?;
    let private = krate.private();
    let Locals { plugin, ctx, mail } = Locals::new();
    let index = quote!(#private::index(#mail));
    let dispatch = table.dispatch_where(true, &index, |it, args| it.call(table.self_ty, args));
    Some(quote! {
        const HAS_CONCURRENT: bool = true;

        async fn on_concurrent(#plugin: &Self, #ctx: &#krate::Ctx<Self>, #mail: &mut #krate::by_hand::Envelope) -> #private::Done {
            #dispatch
        }
    })
}

/// The stub narrows to whatever the plugin provides, which only the struct's attribute knows.
fn narrows(krate: &Krate, generics: &Generics, ty: &Type, stub: &TokenStream) -> TokenStream {
    let private = krate.private();
    let mut generics = generics.clone();
    generics.params.push(parse_quote!(__Service: ?#private::Sized));
    generics.make_where_clause().predicates.push(parse_quote!(#ty: #private::Provides<__Service>));
    let (impl_generics, _, where_clause) = generics.split_for_impl();
    quote! {
        #[automatically_derived]
        impl #impl_generics #private::Narrows<__Service> for #stub #where_clause {
            const BASE: u32 = <#ty as #private::Provides<__Service>>::BASE;
        }
    }
}

/// From `#[new]` where there is one, and otherwise from `Default`. This block cannot see whether
/// the plugin is `manual`, so `Default` is required only where the plugin is built.
fn constructor(krate: &Krate, generics: &Generics, ty: &Type, handlers: &[Handler]) -> TokenStream {
    let private = krate.private();
    let Locals { ctx, .. } = Locals::new();
    let (impl_generics, _, where_clause) = generics.split_for_impl();
    let mut output = TokenStream::new();
    let mut conditions = Vec::new();
    for new in handlers.iter().filter(|it| it.mark.role == Role::New) {
        let cfgs = &new.cfgs;
        let returns = new.output();
        let call = new.call(ty, new.config_args(krate, ty));
        let body = if new.broken {
            quote!(#private::unreachable!())
        } else {
            quote!(<#returns as #private::Built<Self>>::into_result(#call))
        };
        output.extend(quote! {
            #(#cfgs)*
            #[automatically_derived]
            impl #impl_generics #private::Builds<#ty> for #ty #where_clause {
                async fn build(#ctx: &#krate::Ctx<Self>) -> #private::Result<Self, #krate::BoxError> {
                    #body
                }
            }
        });
        let predicates =
            cfgs.iter().filter_map(|cfg| cfg.meta.require_list().ok()).map(|list| &list.tokens);
        conditions.push(quote!(all(#(#predicates),*)));
    }
    quote! {
        #output

        #[cfg(not(any(#(#conditions),*)))]
        #[automatically_derived]
        impl #impl_generics #private::HasNoNew for #ty #where_clause {}
    }
}
