//! The traits through which `#[plugin]` and `#[handlers]` meet, since neither can see the other.

use super::context::Ctx;
use super::definition::{Plugin, StopHook};
use super::inline::InlineMethod;
use crate::call::Stub;
use crate::error::BoxError;
use crate::message::{Envelope, Route};

/// What hooks and `on_mail` return.
pub type Done = Result<(), BoxError>;
/// Implemented by `#[plugin]`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no `#[plugin]` attribute",
    label = "this needs `#[plugin]` on the struct",
    note = "a hand-written plugin is added as a value: `.plugin(value)`"
)]
pub trait Annotated: Sized + 'static {
    /// `Self`, or `NoHandlers` for a plugin that only provides services.
    type Table: Handlers<Self>;
}

/// Implemented by `#[handlers]`, for the plugin itself.
#[diagnostic::on_unimplemented(
    message = "the plugin `{Self}` has no `#[handlers]` block",
    label = "add `#[handlers] impl {Self} {{}}`, with its handlers and hooks inside",
    note = "a plugin that only implements services needs none, once it lists them: `provides = [..]`"
)]
pub trait Handlers<P> {
    /// The stub.
    type Ref: Stub;
    /// How many routes there are.
    const COUNT: u32 = 0;

    /// Its `inline` requests.
    const INLINE: &[InlineMethod] = &[];

    /// Whether any handler is `concurrent`.
    const HAS_CONCURRENT: bool = false;

    /// Whether it has an `#[on_config]`.
    const HAS_ON_CONFIG: bool = false;

    /// What its `on_stop` is like.
    const STOP_HOOK: StopHook = StopHook::None;

    /// Whether the futures of its constructor, hooks and handlers are all `Send`.
    fn futures_are_send() -> bool {
        true
    }

    /// As in [`Plugin`], as are the rest.
    fn routes() -> Vec<Route> {
        Vec::new()
    }

    /// The start hook.
    fn on_start(_: &mut P, _: &Ctx<P>) -> impl Future<Output = Done> {
        async { Ok(()) }
    }

    /// The hook for new settings.
    fn on_config(_: &mut P, _: &Ctx<P>) -> impl Future<Output = Done> {
        async { Ok(()) }
    }

    /// The stop hook.
    fn on_stop(_: &mut P, _: &Ctx<P>) -> impl Future<Output = Done> {
        async { Ok(()) }
    }

    /// Runs the handler of a route.
    fn on_mail(_: &mut P, _: &Ctx<P>, mail: &mut Envelope) -> impl Future<Output = Done> {
        async { unrouted(mail) }
    }

    /// Runs the handler of a `concurrent` route.
    fn on_concurrent(_: &P, _: &Ctx<P>, mail: &mut Envelope) -> impl Future<Output = Done> {
        async { unrouted(mail) }
    }
}

/// How a plugin is built: by its `#[new]`, or by `Default`.
pub trait Builds<P> {
    /// Whether that is by `Default`.
    const IS_DEFAULT: bool = false;

    /// Builds the plugin.
    fn build(ctx: &Ctx<P>) -> impl Future<Output = Result<P, BoxError>>;
}

/// Implemented by `#[handlers]` when the block has no `#[new]`.
pub trait HasNoNew {}

#[diagnostic::do_not_recommend]
impl<P: HasNoNew + Default> Builds<P> for P {
    const IS_DEFAULT: bool = true;

    async fn build(_: &Ctx<P>) -> Result<P, BoxError> {
        Ok(P::default())
    }
}

/// A `#[plugin]` struct that the engine can build: it has a `#[new]` or is `Default`. A hand-written plugin may
/// implement this too.
#[diagnostic::on_unimplemented(
    message = "the engine cannot build `{Self}`",
    label = "expected a `#[plugin]` with a `#[new]` function or `Default`",
    note = "hand it over built, with `.plugin(value)`, or give `.plugin_with` a function that builds it"
)]
pub trait Construct: Plugin {
    #[doc(hidden)]
    const IS_DEFAULT: bool = false;

    /// Builds one instance.
    fn construct(ctx: &Ctx<Self>) -> impl Future<Output = Result<Self, BoxError>>;
}

#[diagnostic::do_not_recommend]
impl<P: Plugin + Annotated<Table: Builds<P>>> Construct for P {
    const IS_DEFAULT: bool = P::Table::IS_DEFAULT;

    fn construct(ctx: &Ctx<Self>) -> impl Future<Output = Result<Self, BoxError>> {
        P::Table::build(ctx)
    }
}

/// The arm for an index that no handler has.
///
/// # Errors
/// Always.
pub fn unrouted(mail: &Envelope) -> Done {
    Err(format!("there is no handler for `{}`", mail.route()).into())
}
