//! The traits through which the compiler checks a plugin's wiring. The macros implement them;
//! users meet them in error messages, and name them as bounds in generic code.

use std::sync::Arc;

use super::inline::InlineMethod;
use crate::call::{SendCall, Stub};
use crate::mailbox::Owner;
use crate::message::{Broadcast, Route};
use crate::routing::Channel;
use crate::sync::Handle;

/// A `#[plugin]` struct, or a `dyn` `#[service]` trait: something with a stub.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a plugin or a service",
    label = "expected a `#[plugin]` struct, or `dyn Trait` for a `#[service]` trait",
    note = "a hand-written plugin is reached by name: `deps = [\"its_name\"]` and `ask`"
)]
pub trait Addressable: 'static {
    /// The stub type.
    type Ref: Stub;

    /// Each plugin's constant reads those of its dependencies, so rustc finds any cycle.
    #[doc(hidden)]
    const DEPS_MUST_NOT_FORM_A_CYCLE: () = ();
}

/// A `dyn` `#[service]` trait.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a service",
    label = "put `#[service]` on the trait"
)]
pub trait Service: Addressable {
    #[doc(hidden)]
    const COUNT: u32;

    #[doc(hidden)]
    const INLINE: &[InlineMethod];

    #[doc(hidden)]
    const HAS_CONCURRENT: bool;

    /// A route for each method, in order.
    fn routes() -> Vec<Route>;
}

/// A type listed in the `deps` of `P`: the bound of [`Ctx::dep`](crate::Ctx::dep).
///
/// `#[plugin]` makes it hold, so do not implement it yourself. Name it, [`AllOf`] and
/// [`PublishedBy`] to write a helper that works for any plugin with the right wiring:
///
/// ```
/// use ek_core::prelude::*;
/// use ek_core::{AllOf, DependencyOf, PublishedBy};
///
/// #[service]
/// trait Exporter {
///     #[on_notice]
///     fn export(&mut self, id: u64);
/// }
///
/// #[plugin]
/// #[derive(Default)]
/// struct Ids(u64);
///
/// #[handlers]
/// impl Ids {
///     #[on_req]
///     fn next(&mut self) -> u64 {
///         self.0 += 1;
///         self.0
///     }
/// }
///
/// struct Opened(u64);
///
/// fn open<P>(ctx: &Ctx<P>) -> Result<u64, BoxError>
/// where
///     Ids: DependencyOf<P>,
///     dyn Exporter: AllOf<P>,
///     Opened: PublishedBy<P>,
/// {
///     let id = ctx.dep::<Ids>().next().wait()?;
///     for exporter in ctx.all::<dyn Exporter>() {
///         exporter.export(id).send()?;
///     }
///     ctx.publish(Opened(id)).send()?;
///     Ok(id)
/// }
///
/// #[plugin(deps = [Ids, all(dyn Exporter)], publishes = [Opened])]
/// #[derive(Default)]
/// struct Orders;
///
/// #[handlers]
/// impl Orders {
///     #[on_req]
///     fn place(&mut self, ctx: &Ctx<Self>) -> Result<u64, BoxError> {
///         open(ctx)
///     }
/// }
///
/// fn main() -> Result<(), BoxError> {
///     let engine = MainEngine::builder().with::<Orders>().start()?;
///     assert_eq!(engine.get::<Orders>()?.place().wait()??, 1);
///     Ok(engine.close()?)
/// }
/// ```
///
/// A helper that is also generic over the dependency needs `D: ?Sized + Addressable + DependencyOf<P>`.
#[diagnostic::on_unimplemented(
    message = "`{P}` does not depend on `{Self}`",
    label = "not in `deps`",
    note = "add it to the struct's attribute: `#[plugin(deps = [{Self}])]`"
)]
pub trait DependencyOf<P> {
    /// Its place in `deps`.
    #[doc(hidden)]
    const INDEX: usize;
}

#[diagnostic::do_not_recommend]
impl<P: DependsOn<D>, D: ?Sized> DependencyOf<P> for D {
    const INDEX: usize = P::INDEX;
}

/// A service listed in the `deps` of `P` as `all(dyn Service)`: the bound of
/// [`Ctx::all`](crate::Ctx::all).
///
/// `#[plugin]` makes it hold, so do not implement it yourself. [`DependencyOf`] has an example.
#[diagnostic::on_unimplemented(
    message = "`{P}` does not depend on every provider of `{Self}`",
    label = "not in `deps` as `all(..)`",
    note = "add it to the struct's attribute: `#[plugin(deps = [all({Self})])]`"
)]
pub trait AllOf<P> {
    /// Its place in `deps`.
    #[doc(hidden)]
    const INDEX: usize;
}

#[diagnostic::do_not_recommend]
impl<P: DependsOnAll<S>, S: ?Sized> AllOf<P> for S {
    const INDEX: usize = P::INDEX;
}

/// A type listed in the `deps` of `P` as `optional(..)`: the bound of
/// [`Ctx::optional`](crate::Ctx::optional).
///
/// `#[plugin]` makes it hold, so do not implement it yourself. [`DependencyOf`] has an example.
#[diagnostic::on_unimplemented(
    message = "`{P}` has no optional dependency on `{Self}`",
    label = "not in `deps` as `optional(..)`",
    note = "add it to the struct's attribute: `#[plugin(deps = [optional({Self})])]`"
)]
pub trait OptionalOf<P> {
    /// Its place in `deps`.
    #[doc(hidden)]
    const INDEX: usize;
}

#[diagnostic::do_not_recommend]
impl<P: MayDependOn<D>, D: ?Sized> OptionalOf<P> for D {
    const INDEX: usize = P::INDEX;
}

/// A type listed in the `publishes` of `P`: the bound of [`Ctx::publish`](crate::Ctx::publish).
///
/// `#[plugin]` makes it hold, so do not implement it yourself. [`DependencyOf`] has an example.
#[diagnostic::on_unimplemented(
    message = "`{P}` does not publish `{Self}`",
    label = "not in `publishes`",
    note = "add it to the struct's attribute: `#[plugin(publishes = [{Self}])]`"
)]
pub trait PublishedBy<P> {
    #[doc(hidden)]
    #[expect(private_interfaces, reason = "only `Ctx::publish` can call this")]
    fn publish(channels: &[Arc<Channel>], event: Self, owner: Owner) -> SendCall;
}

#[diagnostic::do_not_recommend]
impl<P: Publishes<T>, T: Broadcast> PublishedBy<P> for T {
    #[inline]
    #[expect(private_interfaces, reason = "only `Ctx::publish` can call this")]
    fn publish(channels: &[Arc<Channel>], event: Self, owner: Owner) -> SendCall {
        SendCall::publish(Handle::new(&channels[P::INDEX]), event, Some(owner))
    }
}

/// Implemented by `#[plugin]` for each type in `deps`.
pub trait DependsOn<D: ?Sized> {
    /// Its place in the list.
    const INDEX: usize;
}

/// Implemented by `#[plugin]` for each `all(..)` in `deps`.
pub trait DependsOnAll<S: ?Sized> {
    /// Its place in the list.
    const INDEX: usize;
}

/// Implemented by `#[plugin]` for each `optional(..)` in `deps`.
pub trait MayDependOn<D: ?Sized> {
    /// Its place in the list.
    const INDEX: usize;
}

/// Implemented by `#[plugin]` for each type in `publishes`.
pub trait Publishes<T> {
    /// Its place in the list.
    const INDEX: usize;
}
