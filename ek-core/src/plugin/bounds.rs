//! The traits through which the compiler checks a plugin's wiring. The macros implement them;
//! users meet them only as bounds, and in error messages.

use std::sync::Arc;

use super::inline::InlineMethod;
use crate::call::{SendCall, Stub};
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

    /// A route for each method, in order.
    fn routes() -> Vec<Route>;
}

/// A type listed in the `deps` of `P`.
#[diagnostic::on_unimplemented(
    message = "`{P}` does not depend on `{Self}`",
    label = "not in `deps`",
    note = "add it to the struct's attribute: `#[plugin(deps = [{Self}])]`"
)]
pub trait DependencyOf<P> {
    /// Its place in `deps`.
    const INDEX: usize;
}

#[diagnostic::do_not_recommend]
impl<P: DependsOn<D>, D: ?Sized> DependencyOf<P> for D {
    const INDEX: usize = P::INDEX;
}

/// A service listed in the `deps` of `P` as `all(dyn Service)`.
#[diagnostic::on_unimplemented(
    message = "`{P}` does not depend on every provider of `{Self}`",
    label = "not in `deps` as `all(..)`",
    note = "add it to the struct's attribute: `#[plugin(deps = [all({Self})])]`"
)]
pub trait AllOf<P> {}

#[diagnostic::do_not_recommend]
impl<P: DependsOnAll<S>, S: ?Sized> AllOf<P> for S {}

/// A type listed in the `publishes` of `P`.
#[diagnostic::on_unimplemented(
    message = "`{P}` does not publish `{Self}`",
    label = "not in `publishes`",
    note = "add it to the struct's attribute: `#[plugin(publishes = [{Self}])]`"
)]
pub trait PublishedBy<P> {
    #[doc(hidden)]
    #[expect(private_interfaces, reason = "only `Ctx::publish` can call this")]
    fn publish(channels: &[Arc<Channel>], event: Self) -> SendCall;
}

#[diagnostic::do_not_recommend]
impl<P: Publishes<T>, T: Broadcast> PublishedBy<P> for T {
    #[inline]
    #[expect(private_interfaces, reason = "only `Ctx::publish` can call this")]
    fn publish(channels: &[Arc<Channel>], event: Self) -> SendCall {
        SendCall::publish(Handle::new(&channels[P::INDEX]), event)
    }
}

/// Implemented by `#[plugin]` for each type in `deps`.
pub trait DependsOn<D: ?Sized> {
    /// Its place in the list.
    const INDEX: usize;
}

/// Implemented by `#[plugin]` for each `all(..)` in `deps`.
pub trait DependsOnAll<S: ?Sized> {}

/// Implemented by `#[plugin]` for each type in `publishes`.
pub trait Publishes<T> {
    /// Its place in the list.
    const INDEX: usize;
}
