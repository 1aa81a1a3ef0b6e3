//! Checks a marked function's signature against its mark, and works out what it is sent.

use syn::spanned::Spanned;
use syn::{
    Attribute, FnArg, Ident, Pat, PatType, ReceiverKind, ReturnType, Safety, Signature, Type,
    Visibility,
};

use super::types::{bare, behind_reference, is_named, unmailable, wrapped_in};
use super::{Arg, Handler, Locals, Mark, Role};
use crate::errors::Errors;

pub(crate) fn handler(
    mark: Mark,
    attrs: &[Attribute],
    vis: &Visibility,
    sig: &Signature,
    errors: &mut Errors,
) -> Handler {
    let errors_before = errors.count();
    let named =
        |name: &str| attrs.iter().filter(|attr| attr.path().is_ident(name)).cloned().collect();
    let mut handler = Handler {
        mark,
        vis: vis.clone(),
        sig: sig.clone(),
        docs: named("doc"),
        cfgs: named("cfg"),
        deprecation: named("deprecated"),
        ctx: None,
        takes_topic: false,
        args: Vec::new(),
        reply_later: None,
        broken: false,
    };
    check_header(handler.mark.role, sig, errors);
    if let (Some(_), Some(asyncness)) = (handler.mark.inline, sig.asyncness) {
        let text =
            "an `inline` handler runs to its end on the asker's thread; remove `async` or `inline`";
        errors.at(asyncness, text);
    }
    if handler.mark.concurrent.is_some() {
        check_concurrent(sig, errors);
    }
    let mut inputs = typed_inputs(sig);
    for attr in inputs.iter().flat_map(|it| &it.attrs).filter(|attr| attr.path().is_ident("cfg")) {
        errors.at(attr, "an argument cannot be conditional; put `#[cfg(..)]` on the whole method");
    }
    if takes_ctx(sig) {
        let ctx = &inputs.remove(0).ty;
        handler.ctx = Some(ctx.span());
        if behind_reference(ctx).is_none() {
            errors.at(ctx, "take the context by shared reference: `ctx: &Ctx<Self>`");
        }
    }
    for late in inputs.extract_if(.., |input| is_ctx(&input.ty)) {
        errors.at(late, "the context comes first, before the other arguments");
    }
    match handler.mark.role {
        Role::Request | Role::Notice => handler.direct(inputs, errors),
        Role::Event => handler.event(&inputs, errors),
        role @ (Role::Timer | Role::Signal) => {
            let wanted = if role == Role::Timer { "Tick" } else { "Signal" };
            match inputs.as_slice() {
                [] => {}
                [only] if is_named(&only.ty, wanted) => {
                    handler.args.push(Arg { name: Locals::arg(0), ty: (*only.ty).clone() })
                }
                [.., last] => errors.at(
                    last,
                    format!(
                        "`#[{}]` takes `ctx` and a `reactor::{wanted}`, by value, or less",
                        role.name()
                    ),
                ),
            }
        }
        Role::New | Role::Config if inputs.len() == 1 => {
            let ty = &*inputs[0].ty;
            if let Type::Reference(_) = bare(ty) {
                errors.at(ty, "take the plugin's `config` by value");
            }
            handler.args.push(Arg { name: Locals::arg(0), ty: ty.clone() });
        }
        Role::New => {
            if let Some(extra) = inputs.get(1) {
                let text =
                    "nothing can supply this; `#[new]` takes `ctx` and the plugin's `config`";
                errors.at(extra, text);
            }
        }
        Role::Config => {
            let text =
                "`#[on_config]` takes the new settings: the plugin's `config`, after any `ctx`";
            match inputs.get(1) {
                Some(extra) => errors.at(extra, text),
                None => errors.at(&sig.ident, text),
            }
        }
        role @ (Role::Start | Role::Stop) => {
            if let Some(extra) = inputs.first() {
                let name = role.name();
                let text =
                    format!("nothing can supply this; `#[{name}]` takes only `ctx: &Ctx<Self>`");
                errors.at(extra, text);
            }
        }
    }
    handler.broken = errors.count() > errors_before;
    handler
}

pub(crate) fn takes_ctx(sig: &Signature) -> bool {
    typed_inputs(sig).first().is_some_and(|first| is_ctx(&first.ty))
}

pub(crate) fn takes_reply(sig: &Signature) -> bool {
    typed_inputs(sig).last().is_some_and(|last| wrapped_in(&last.ty, "Reply").is_some())
}

fn typed_inputs(sig: &Signature) -> Vec<&PatType> {
    sig.inputs
        .iter()
        .filter_map(|input| if let FnArg::Typed(typed) = input { Some(typed) } else { None })
        .collect()
}

fn is_ctx(ty: &Type) -> bool {
    let ty = if let Type::Reference(reference) = bare(ty) { &reference.elem } else { ty };
    is_named(ty, "Ctx") || is_named(ty, "PluginContext")
}

fn check_mailable(ty: &Type, errors: &mut Errors) {
    if let Some(problem) = unmailable(ty) {
        errors.at(ty, problem);
    }
}

fn check_concurrent(sig: &Signature, errors: &mut Errors) {
    if sig.asyncness.is_none() {
        errors.at(sig.fn_token, "`concurrent` handlers overlap while they await; write `async fn`");
    }
    if let Some(receiver) = sig.receiver().filter(|it| is_exclusive(it)) {
        let text = "`concurrent` handlers share the plugin; take `&self`, or use `ctx.task`";
        errors.at(receiver, text);
    }
}

fn is_exclusive(receiver: &syn::Receiver) -> bool {
    match &receiver.kind {
        ReceiverKind::Reference(_, _, mutability) => mutability.is_some(),
        ReceiverKind::Typed(_, ty) => behind_reference(ty).is_none(),
        _ => false,
    }
}

fn check_header(role: Role, sig: &Signature, errors: &mut Errors) {
    match (role, sig.receiver()) {
        (Role::New, Some(receiver)) => {
            errors.at(receiver, "a `#[new]` function makes the plugin, so takes no `self`")
        }
        (Role::New, None) if matches!(sig.output, ReturnType::Default) => {
            errors.at(&sig.ident, "a `#[new]` function returns `Self` or `Result<Self, E>`");
        }
        (Role::New, None) => {}
        (_, None) => {
            errors.at(&sig.ident, "this runs on the plugin; add `&mut self` as its first argument")
        }
        (_, Some(receiver)) => match &receiver.kind {
            ReceiverKind::Reference(..) => {}
            ReceiverKind::Typed(_, ty) if matches!(bare(ty), Type::Reference(_)) => {}
            _ => errors.at(receiver, "the plugin lives on after this; take `&mut self` or `&self`"),
        },
    }
    if sig.generics.type_params().next().is_some() || sig.generics.const_params().next().is_some() {
        errors.at(
            &sig.generics,
            "this cannot be generic; use a concrete type, an enum or `Box<dyn Trait + Send>`",
        );
    }
    if let Safety::Unsafe(token) = &sig.safety {
        errors.at(token, "the engine cannot keep an `unsafe` function's conditions; use an `unsafe` block inside");
    }
}

impl Handler {
    /// Whether it takes `&self`.
    pub(super) fn only_reads(&self) -> bool {
        self.sig.receiver().is_some_and(|it| !is_exclusive(it))
    }

    fn direct(&mut self, mut inputs: Vec<&PatType>, errors: &mut Errors) {
        let is_request = self.mark.role == Role::Request;
        let reply = inputs.last().and_then(|last| wrapped_in(&last.ty, "Reply"));
        if is_request && let Some(reply) = reply {
            self.reply_later = Some(reply.clone());
            inputs.pop();
        }
        if let Some(reply) = &self.reply_later {
            check_mailable(reply, errors);
        } else if is_request && let ReturnType::Type(_, reply) = &self.sig.output {
            check_mailable(reply, errors);
        }
        for input in &inputs {
            // A batch that is not a `Vec` gets an error of its own.
            if self.mark.batch.is_none() || is_named(&input.ty, "Vec") {
                check_mailable(&input.ty, errors);
            }
        }
        // A notice may be handed another request's `Reply`. In a request it would never be answered.
        if is_request
            && self.reply_later.is_none()
            && let Some(stray) = inputs.iter().find(|it| wrapped_in(&it.ty, "Reply").is_some())
        {
            errors.at(stray, "a request's `Reply` is its last argument");
        }
        // Two arguments from `macro_rules!` may be spelt alike, which those of a stub may not.
        let is_unique = |name: &Ident| {
            let same = |it: &&&PatType| matches!(&*it.pat, Pat::Ident(it) if it.ident == *name);
            inputs.iter().filter(same).count() == 1
        };
        let arg = |(at, input): (usize, &&PatType)| {
            let name = match &*input.pat {
                Pat::Ident(pattern) if is_unique(&pattern.ident) => pattern.ident.clone(),
                _ => Locals::arg(at),
            };
            Arg { name, ty: (*input.ty).clone() }
        };
        self.args = inputs.iter().enumerate().map(arg).collect();
        if self.mark.batch.is_some() {
            let element = self.batch_of(&inputs, |ty| wrapped_in(ty, "Vec"), "Vec<T>", errors);
            if let Some(element) = element {
                self.args[0].ty = element.clone();
            }
        }
    }

    fn event(&mut self, inputs: &[&PatType], errors: &mut Errors) {
        // Alone, a `&str` that is not called `topic` is more likely meant for the payload.
        let is_text = |input: &&PatType| {
            let named =
                matches!(&*input.pat, Pat::Ident(it) if it.ident.to_string().contains("topic"));
            behind_reference(&input.ty).is_some_and(|it| is_named(it, "str"))
                && (named || inputs.len() > 1)
        };
        let on_topic = self.mark.topic.is_some();
        self.takes_topic =
            on_topic && self.mark.batch.is_none() && inputs.first().is_some_and(is_text);
        let payload = match &inputs[usize::from(self.takes_topic)..] {
            _ if self.mark.batch.is_some() => self.batch_of(
                inputs,
                |ty| wrapped_in(wrapped_in(ty, "Vec")?, "Arc"),
                "Vec<Arc<T>>",
                errors,
            ),
            [] if on_topic => None,
            [] => {
                errors.at(&self.sig.ident, "say which event: add an argument `event: &T`, or a topic `#[on_event(\"..\")]`");
                None
            }
            [payload] => behind_reference(&payload.ty).or_else(|| {
                errors.at(&payload.ty, "subscribers share one payload; take it as `&T`");
                None
            }),
            [_, extra, ..] => {
                errors.at(extra, "an event has one payload; put the rest in its type");
                None
            }
        };
        if let Some(ty) = payload {
            if is_named(ty, "str") {
                let or_topic = if on_topic { "; to take the topic, name this `topic`" } else { "" };
                errors.at(ty, format!("a payload has the type that was sent; write `&String` or `&&'static str`{or_topic}"));
            } else if let Type::Slice(_) | Type::TraitObject(_) = bare(ty) {
                errors.at(
                    ty,
                    "a payload has the type that was sent; write `&Vec<T>` or `&Box<dyn Trait>`",
                );
            }
            check_mailable(ty, errors);
            self.args.push(Arg { name: Locals::arg(0), ty: ty.clone() });
        }
    }

    fn batch_of<'a>(
        &self,
        inputs: &[&'a PatType],
        element: impl Fn(&'a Type) -> Option<&'a Type>,
        shape: &str,
        errors: &mut Errors,
    ) -> Option<&'a Type> {
        let found = if let [only] = inputs { element(&only.ty) } else { None };
        let text = format!("a batch handler takes one argument, a `{shape}`");
        match (found, inputs.last()) {
            (Some(_), _) => {}
            (None, Some(last)) => errors.at(last, text),
            (None, None) => errors.at(&self.sig.ident, text),
        }
        found
    }
}
