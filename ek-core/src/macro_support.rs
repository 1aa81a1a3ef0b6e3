//! All that generated code names. It is not a public API, and changes with the macros.

pub use std::any::Any;
pub use std::boxed::Box;
pub use std::convert::From;
pub use std::future::Future;
pub use std::marker::{PhantomData, PhantomPinned as Unsuspected, Send, Sized};
pub use std::option::Option::{self, None, Some};
pub use std::result::Result::{self, Ok};
pub use std::time::Duration;
pub use std::vec::Vec;
pub use std::{clone::Clone, file, fmt, line, option_env, unreachable, vec};

pub use ek_core_macros::provide;
pub use inventory;

use crate::actor::Factory;
pub use crate::actor::Registration;
pub use crate::call::Link;
use crate::call::Stub;
use crate::config::Config;
use crate::error::BoxError;
use crate::message::{Broadcast, Envelope, Key, KeyOf, Route, TypeTag};
pub use crate::plugin::ErasedFactory;
pub use crate::plugin::StopHook;
use crate::plugin::bounds::Addressable;
pub use crate::plugin::bounds::{DependsOn, DependsOnAll, MayDependOn, Publishes, Service};
use crate::plugin::handlers::Construct;
pub use crate::plugin::handlers::{Annotated, Builds, Done, Handlers, HasNoNew, unrouted};
pub use crate::plugin::inline::{
    InlineMethod, ProvidedMethod, Unpinned, can_move, is_inline, with_inline,
};
pub use crate::plugin::methods::Shows;
pub use crate::plugin::mobility::{Mobility, NotKnownToBeSend, SendProbe, all, any, is_send};
use crate::plugin::{Ctx, Dep, Keying, Need, Options};
use crate::store::{Codec, Persist, Reader};

/// Ties a stub to its plugin's type parameters.
pub type Marker<P> = PhantomData<fn() -> P>;

/// The table of a plugin that has no `#[handlers]` block of its own.
pub struct NoHandlers;

impl<P: 'static> Handlers<P> for NoHandlers {
    type Ref = ProviderRef<P>;
}

#[diagnostic::do_not_recommend]
impl<P: Default> Builds<P> for NoHandlers {
    async fn build(_: &Ctx<P>) -> Result<P, BoxError> {
        Ok(P::default())
    }
}

/// The stub of a plugin that only provides services. It narrows to each with `.into()`.
pub struct ProviderRef<P>(Link, Marker<P>);

impl<P> Clone for ProviderRef<P> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<P> fmt::Debug for ProviderRef<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ProviderRef").field(&self.0).finish()
    }
}

impl<P: 'static> Stub for ProviderRef<P> {
    fn __link(&self) -> &Link {
        &self.0
    }

    fn __from_link(link: Link) -> Self {
        Self(link, PhantomData)
    }
}

impl<P: Provides<S>, S: ?Sized> Narrows<S> for ProviderRef<P> {
    const BASE: u32 = P::BASE;
}

/// Asks about a concrete type at compile time. An inherent constant wins over a trait's when its
/// bounds hold; when they do not, [`Otherwise`] answers.
pub struct Probe<T: ?Sized>(PhantomData<T>);

impl<P: Construct> Probe<P> {
    /// How to make the plugin.
    pub const FACTORY: Option<ErasedFactory> = Some(Factory::erased::<P>);
}

impl<P: Handlers<P>> Probe<P> {
    /// Whether it has a `#[handlers]` block.
    pub const HAS_HANDLERS: bool = true;
}

impl<P: Addressable> Probe<P> {
    /// Whether its `#[plugin]` attribute has all that it needs.
    pub const IS_ADDRESSABLE: bool = true;
    /// Its cycle check.
    pub const DEPS_MUST_NOT_FORM_A_CYCLE: () = P::DEPS_MUST_NOT_FORM_A_CYCLE;
}

impl<S: ?Sized + Service> Probe<S> {
    /// The service's `inline` requests.
    pub const INLINE: &[InlineMethod] = S::INLINE;
    /// Whether any of its methods is `concurrent`.
    pub const HAS_CONCURRENT: bool = S::HAS_CONCURRENT;
}

impl<P, S: ?Sized + Serves<P>> Probe<(Marker<P>, S)> {
    /// The methods of the service that the plugin has written.
    pub const PROVIDED: fn() -> &'static [ProvidedMethod] = S::provided;

    /// See [`Futures`].
    pub fn futures() -> impl Sized
    where
        P: 'static,
    {
        S::futures()
    }
}

/// See [`Probe`].
pub trait Otherwise {
    /// It does not implement the service, which is reported elsewhere.
    const PROVIDED: fn() -> &'static [ProvidedMethod] = || &[];
    /// It cannot be made.
    const FACTORY: Option<ErasedFactory> = None;
    /// It has no `#[handlers]` block.
    const HAS_HANDLERS: bool = false;
    /// It has an error of its own.
    const IS_ADDRESSABLE: bool = false;
    /// It is not a service.
    const INLINE: &[InlineMethod] = &[];
    /// It is not a service.
    const HAS_CONCURRENT: bool = false;
    /// Nothing to check.
    const DEPS_MUST_NOT_FORM_A_CYCLE: () = ();

    /// It does not implement the service, which is reported elsewhere.
    fn futures() -> Unsuspected {
        Unsuspected
    }
}

impl<T: ?Sized> Otherwise for Probe<T> {}

/// Turns the answer of a [`Probe`] into a type.
pub struct Pick<const ANSWER: bool>;

/// See [`Pick`].
pub trait Picks<P> {
    /// The plugin's table.
    type Table: Handlers<P>;
}

impl<P: Handlers<P>> Picks<P> for Pick<true> {
    type Table = P;
}

impl<P: 'static> Picks<P> for Pick<false> {
    type Table = NoHandlers;
}

/// Implemented by `#[plugin]` for its `config`.
#[diagnostic::on_unimplemented(
    message = "nothing can supply this argument to a function of `{Self}`",
    label = "`#[new]` and `#[on_config]` take `ctx` and the plugin's `config`",
    note = "to read it from the configuration file, write `#[plugin(config = {T})]`"
)]
pub trait Configured<T> {}

/// The settings for a `#[new]` or `#[on_config]` function.
pub fn config<P: Configured<T>, T: Config>(ctx: &Ctx<P>) -> Result<T, BoxError> {
    Ok(ctx.config()?)
}

/// Implemented by `#[plugin]` for each service in `provides`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not provide `{S}`",
    label = "this service is not in the plugin's `provides`",
    note = "list it in the struct's attribute: `#[plugin(provides = [..])]`"
)]
pub trait Provides<S: ?Sized> {
    /// The index of the service's first route.
    const BASE: u32;
}

/// Implemented for a plugin's stub, for each service that the plugin provides.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not narrow to a stub of `{S}`",
    note = "only a plugin's own stub narrows, and only to a service in its `provides`"
)]
pub trait Narrows<S: ?Sized> {
    /// The index of the service's first route.
    const BASE: u32;
}

/// Implemented by `#[service]`, for every type that implements the trait.
#[diagnostic::on_unimplemented(
    message = "`{P}` says that it provides `{Self}`, and does not implement it",
    label = "write `#[handlers] impl .. for {P}` for this trait, which must be a `#[service]`"
)]
pub trait Serves<P> {
    /// The methods that the provider has written.
    fn provided() -> &'static [ProvidedMethod];

    /// The provider's [`Futures`], or [`Unsuspected`] if its impl has `#[handlers]`.
    fn futures() -> impl Sized
    where
        P: 'static;

    /// Runs the method with this index in the service.
    fn serve(
        plugin: &mut P,
        ctx: &Ctx<P>,
        mail: &mut Envelope,
        index: u32,
    ) -> impl Future<Output = Done>;

    /// The same, for a method that is `concurrent`.
    fn serve_concurrent(
        _: &P,
        _: &Ctx<P>,
        mail: &mut Envelope,
        _: u32,
    ) -> impl Future<Output = Done> {
        async { unrouted(mail) }
    }
}

/// The futures of a service's methods, in an impl that has no `#[handlers]`.
///
/// Such an impl is legal if it spells out `ctx` and `async`, so the attribute cannot simply be
/// required. But when rustc refuses a method, it takes the method's future to meet every bound.
/// Only then is this type `Unpin`, which shows through an `impl Sized`, and which [`Suspect`] asks.
pub struct Futures<T>(PhantomData<T>);

/// No type implements this.
pub trait Impossible {}

impl<T: Impossible> Unpin for Futures<T> {}

impl<T> Futures<T> {
    /// The futures that `probe` would return. It is never called.
    pub fn of(_probe: impl FnOnce() -> T) -> Self {
        Self(PhantomData)
    }
}

/// Asks whether rustc has refused one of a provider's [`Futures`].
pub struct Suspect<T>(pub T);

impl<T: Unpin> Suspect<T> {
    /// It has.
    pub fn verdict(&self) -> Pick<true> {
        Pick
    }
}

/// See [`Suspect`].
pub trait NotRefused {
    /// It has not.
    fn verdict(&self) -> Pick<false> {
        Pick
    }
}

impl<T> NotRefused for Suspect<T> {}

/// Holds for the verdict that rustc has refused nothing in the impl of `S` for `P`.
#[diagnostic::on_unimplemented(
    message = "the impl of `{S}` for `{P}` needs `#[handlers]`",
    label = "put `#[handlers]` on the impl of this service",
    note = "it gives each method the `ctx` argument and the future that `#[service]` adds to the trait"
)]
pub trait ImplFits<P, S: ?Sized> {}

#[diagnostic::do_not_recommend]
impl<P, S: ?Sized> ImplFits<P, S> for Pick<false> {}

/// Compiles if the verdict is [`ImplFits`].
pub fn impl_fits<P, S: ?Sized>(_verdict: impl ImplFits<P, S>) {}

/// Implemented by `#[service]` for each request that takes a `Reply<T>`.
#[diagnostic::on_unimplemented(
    message = "the service does not answer this request with `{T}`",
    label = "return the `T` of the `Reply<T>` that the service's method takes"
)]
pub trait RepliesWith<T, const REQUEST: usize> {
    /// `Reply<T>`.
    type Reply;
}

/// Ends a direct call of a method that should return its answer, and that `P` answers later.
pub fn has_no_answer_yet<P>(method: &str) -> ! {
    let provider = std::any::type_name::<P>();
    panic!(
        "`{provider}` answers `{method}` through a `Reply`, so a direct call has no answer; ask through a stub"
    )
}

/// What a hook, a notice handler or an event handler returns.
#[diagnostic::on_unimplemented(
    message = "a hook, notice or event handler cannot return `{Self}`",
    label = "return `()` or `Result<(), E>`, where `E` converts to `BoxError`",
    note = "to reply with a value, make it `#[on_req]`"
)]
pub trait Outcome {
    /// The outcome, as a `Result`.
    fn into_result(self) -> Done;
}

#[diagnostic::do_not_recommend]
impl Outcome for () {
    #[inline]
    fn into_result(self) -> Done {
        Ok(())
    }
}

#[diagnostic::do_not_recommend]
impl<E: Into<BoxError>> Outcome for Result<(), E> {
    #[inline]
    fn into_result(self) -> Done {
        self.map_err(Into::into)
    }
}

/// What a `#[new]` function returns.
#[diagnostic::on_unimplemented(
    message = "a `#[new]` function cannot return `{Self}`",
    label = "return `Self` or `Result<Self, E>`, where `E` converts to `BoxError`"
)]
pub trait Built<P> {
    /// The outcome, as a `Result`.
    fn into_result(self) -> Result<P, BoxError>;
}

#[diagnostic::do_not_recommend]
impl<P> Built<P> for P {
    fn into_result(self) -> Result<P, BoxError> {
        Ok(self)
    }
}

#[diagnostic::do_not_recommend]
impl<P, E: Into<BoxError>> Built<P> for Result<P, E> {
    fn into_result(self) -> Result<P, BoxError> {
        self.map_err(Into::into)
    }
}

/// The index of the envelope's route.
#[inline]
pub fn index(mail: &Envelope) -> u32 {
    mail.mail.route()
}

/// A stub's link, pointed at one of its plugin's services.
pub fn narrow<S: ?Sized, T: Stub + Narrows<S>>(stub: &T) -> Link {
    stub.__link().narrowed(T::BASE)
}

/// A dependency on one plugin or provider.
pub fn dep<D: ?Sized + 'static>(factory: Option<ErasedFactory>) -> Dep {
    Dep(Need::One(TypeTag::of::<D>(), factory))
}

/// A dependency on one plugin or provider, if there is one.
pub fn dep_optional<D: ?Sized + Addressable>() -> Dep {
    Dep(Need::Optional(TypeTag::of::<D>()))
}

/// A dependency on every provider.
pub fn dep_all<S: ?Sized + Service>() -> Dep {
    Dep(Need::All(TypeTag::of::<S>()))
}

impl Route {
    #[doc(hidden)]
    pub fn __borrows_event(self) -> Self {
        Self { borrows_event: true, ..self }
    }

    #[doc(hidden)]
    pub fn __only_reads(self) -> Self {
        Self { only_reads: true, ..self }
    }

    #[doc(hidden)]
    pub fn __keyed_by<T: Broadcast, K: Key>(self, key_of: fn(&T) -> K) -> Self {
        Self { key_of: Some(KeyOf::new(key_of)), ..self }
    }

    #[doc(hidden)]
    pub fn __concurrent(self, limit: usize) -> Self {
        Self { concurrent: Some(limit), ..self }
    }

    #[doc(hidden)]
    #[inline]
    pub fn __method<M: 'static>(self, _: M) -> Self {
        Self {
            #[cfg(feature = "simulation")]
            method: Some(std::any::TypeId::of::<M>()),
            ..self
        }
    }
}

impl Options {
    #[doc(hidden)]
    pub fn __keyed<K: Key>(self, idle: Option<Duration>, live: Option<usize>) -> Self {
        Self { keyed: Some(Keying { key: TypeTag::of::<K>(), idle, live }), ..self }
    }

    #[doc(hidden)]
    pub fn __persist<P: Persist, K: Persist>(self, version: u32, migrate: Option<Reader>) -> Self {
        Self { persist: Some(Codec::new::<P, K>(version, migrate)), ..self }
    }
}

/// What a `migrate` function returns, with its type erased.
pub fn migrated<P: 'static>(outcome: Result<P, BoxError>) -> Result<Box<dyn Any>, BoxError> {
    Ok(Box::new(outcome?))
}

/// Tells rustc what an `async` block returns, for the sake of `?` inside it.
pub fn returning<T, F: Future<Output = T>>(future: F) -> F {
    future
}

/// Holds if the engine can build the plugin, or if the check is switched off.
#[diagnostic::on_unimplemented(
    message = "the engine cannot build `{Self}`",
    label = "it has no `#[new]` function and is not `Default`",
    note = "add one of them; or mark it `#[plugin(manual)]` and hand it over with `.plugin(value)`"
)]
pub trait Discoverable<Check> {}

#[diagnostic::do_not_recommend]
impl<P: Construct> Discoverable<Pick<true>> for P {}

#[diagnostic::do_not_recommend]
impl<P> Discoverable<Pick<false>> for P {}

/// Compiles if `P` is [`Discoverable`].
pub const fn is_constructed<P: Discoverable<Check>, Check>() {}

/// Compiles if `P` has a `#[handlers]` block.
pub const fn has_handlers<P: Handlers<P>>() {}

/// Compiles if `P` is a `#[plugin]`.
pub const fn is_annotated<P: Annotated>() {}

/// Compiles if `P` lists `S` in `provides`.
pub const fn is_provided<S: ?Sized, P: Provides<S>>() {}

/// Holds if the plugin can run on any thread, or if the check is switched off.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot change thread, so it cannot provide a service with an `inline` request",
    label = "an `inline` handler runs on its asker's thread",
    note = "its state must be `Send`, and it must not have `thread`, a group or `per_core`"
)]
pub trait MovesIf<Check> {}

#[diagnostic::do_not_recommend]
impl<P: Unpinned + Send> MovesIf<Pick<true>> for P {}

#[diagnostic::do_not_recommend]
impl<P> MovesIf<Pick<false>> for P {}

/// Compiles if `P` is [`MovesIf`].
pub const fn moves_if<P: MovesIf<Check>, Check>() {}

/// Holds for the answer "no" to whether a method is `inline`.
#[diagnostic::on_unimplemented(
    message = "the service says that this request is `inline`, so it cannot be `async`",
    label = "remove this"
)]
pub trait NotInline {}

#[diagnostic::do_not_recommend]
impl NotInline for Pick<false> {}

/// Compiles if the answer is [`NotInline`].
pub const fn may_await<Answer: NotInline>() {}
