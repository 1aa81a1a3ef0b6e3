//! The trait that every plugin implements.

use std::any::Any;

use super::context::Ctx;
use super::mobility::Mobility;
use super::options::{Dep, ErasedFactory, Options};
use crate::error::BoxError;
use crate::message::{Envelope, Route};

/// What a plugin's `on_stop` is like, from the least likely to send mail to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum StopHook {
    /// It has none.
    None,
    /// It does not take `ctx`.
    WithoutCtx,
    /// It takes `ctx`, or may.
    WithCtx,
}

/// An actor that the engine starts, feeds and stops. `#[plugin]` and `#[handlers]` write this impl;
/// you can write it by hand too.
///
/// The hooks and `on_mail` run one at a time. The engine calls only `on_init` and the three `_async`
/// methods. Those are what the macros write, and by default each calls its plain twin.
///
/// ```
/// use ek_core::prelude::*;
/// use ek_core::{Envelope, Plugin, Route};
///
/// struct Total(u64);
///
/// impl Plugin for Total {
///     fn name() -> &'static str {
///         "total"
///     }
///
///     fn routes() -> Vec<Route> {
///         vec![Route::request::<u64, u64>("add")]
///     }
///
///     fn on_mail(&mut self, _: &Ctx<Self>, mail: &mut Envelope) -> Result<(), BoxError> {
///         mail.handle(|amount: u64| {
///             self.0 += amount;
///             self.0
///         })
///     }
/// }
///
/// let engine = MainEngine::builder().plugin(Total(1)).start()?;
/// assert_eq!(engine.ask::<u64>("total.add", 2u64).wait()?, 3);
/// # Ok::<(), BoxError>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a plugin",
    note = "put `#[plugin]` on the struct and `#[handlers]` on its impl, or implement `Plugin` by hand"
)]
pub trait Plugin: Sized + 'static {
    /// The name it has unless it is added under another: `[a-zA-Z][a-zA-Z0-9_-]{0,31}`.
    fn name() -> &'static str;

    /// The plugins that start before it and stop after it.
    fn deps() -> Vec<Dep> {
        Vec::new()
    }

    /// The mail it takes.
    fn routes() -> Vec<Route> {
        Vec::new()
    }

    /// How many messages its mailbox holds.
    fn mailbox_cap() -> usize {
        1024
    }

    /// Where it runs, and what happens on overflow or panic.
    fn options() -> Options {
        Options::new()
    }

    /// Runs once for each value, before its first `on_start`.
    ///
    /// # Errors
    /// An error fails the start.
    fn on_init(&mut self, ctx: &Ctx<Self>) -> Result<(), BoxError> {
        let _ = ctx;
        Ok(())
    }

    /// Runs before any mail, once its dependencies have started.
    ///
    /// # Errors
    /// An error fails the start.
    fn on_start(&mut self, ctx: &Ctx<Self>) -> Result<(), BoxError> {
        let _ = ctx;
        Ok(())
    }

    /// Runs after the last mail, while its dependencies still run.
    ///
    /// # Errors
    /// An error fails the close.
    fn on_stop(&mut self, ctx: &Ctx<Self>) -> Result<(), BoxError> {
        let _ = ctx;
        Ok(())
    }

    /// Handles one message.
    ///
    /// # Errors
    /// An error is logged, and counted as failed.
    fn on_mail(&mut self, ctx: &Ctx<Self>, mail: &mut Envelope) -> Result<(), BoxError> {
        let _ = ctx;
        Err(format!("there is no `on_mail` to handle `{}`", mail.route()).into())
    }

    /// What the engine calls for [`on_start`](Self::on_start). Override it instead, to await.
    fn on_start_async(&mut self, ctx: &Ctx<Self>) -> impl Future<Output = Result<(), BoxError>> {
        async move { self.on_start(ctx) }
    }

    /// What the engine calls for [`on_stop`](Self::on_stop). Override it instead, to await.
    fn on_stop_async(&mut self, ctx: &Ctx<Self>) -> impl Future<Output = Result<(), BoxError>> {
        async move { self.on_stop(ctx) }
    }

    /// What the engine calls for [`on_mail`](Self::on_mail). Override it instead, to await.
    fn on_mail_async(
        &mut self,
        ctx: &Ctx<Self>,
        mail: &mut Envelope,
    ) -> impl Future<Output = Result<(), BoxError>> {
        async move { self.on_mail(ctx, mail) }
    }

    /// Whether any of its routes may be `inline`.
    #[doc(hidden)]
    const __HAS_INLINE: bool = true;

    /// Whether any of its routes is `concurrent`.
    #[doc(hidden)]
    const __HAS_CONCURRENT: bool = false;

    /// Handles a message of a `concurrent` route.
    #[doc(hidden)]
    fn __on_concurrent(
        &self,
        _: &Ctx<Self>,
        _: &mut Envelope,
    ) -> impl Future<Output = Result<(), BoxError>> {
        async { Err("it has no `concurrent` handler".into()) }
    }

    #[doc(hidden)]
    const __IS_KEYED: bool = false;

    #[doc(hidden)]
    const __PERSISTS: bool = false;

    /// How the engine can build one by itself, if it can.
    #[doc(hidden)]
    const __FACTORY: Option<ErasedFactory> = None;

    /// The value as one that may change thread, if it is known to be `Send`.
    #[doc(hidden)]
    fn __into_send(self: Box<Self>) -> Option<Box<dyn Any + Send>> {
        None
    }

    /// Whether it has an `#[on_config]`.
    #[doc(hidden)]
    const __HAS_ON_CONFIG: bool = false;

    #[doc(hidden)]
    fn __on_config(&mut self, _: &Ctx<Self>) -> impl Future<Output = Result<(), BoxError>> {
        async { Ok(()) }
    }

    #[doc(hidden)]
    const __STOP_HOOK: StopHook = StopHook::WithCtx;

    #[doc(hidden)]
    fn __mobility() -> Mobility<Self> {
        Mobility::UNKNOWN
    }
}
