//! The application's handle on a running engine.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::core::Core;
use super::stats::Stats;
use crate::call::{AskCall, Link, SendCall, Stub};
use crate::error::PluginError;
use crate::mailbox::PluginState;
use crate::message::{Broadcast, Message, TypeTag};
use crate::plugin::bounds::Addressable;
use crate::runtime::StopToken;

/// A running set of plugins. Clones share one engine, and dropping the last closes it.
///
/// ```
/// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
/// # fn main() -> Result<(), BoxError> {
/// let engine = MainEngine::builder().with::<Risk>().start()?;
/// assert!(engine.get::<Risk>()?.reserve(40).wait()?);
/// engine.close()?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct MainEngine(Arc<CloseOnDrop>);

struct CloseOnDrop(Arc<Core>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        // Whatever a close leaves undone has been logged.
        let _ = close(&self.0, self.0.settings.close_timeout);
    }
}

/// Closes here, or on another thread if this one belongs to the engine.
fn close(core: &Arc<Core>, timeout: Duration) -> Result<(), PluginError> {
    if core.insider().is_none() {
        #[cfg(feature = "simulation")]
        if core.is_simulation() {
            return core.close_simulation(timeout);
        }
        return core.close(timeout);
    }
    let closing = core.clone();
    core.close_elsewhere(Box::new(move || _ = closing.close(timeout)));
    Err(PluginError::FromInside("close"))
}

fn settle(core: &Core) -> Result<(), PluginError> {
    let settled = core.settle();
    #[cfg(feature = "simulation")]
    core.check_simulation()?;
    settled
}

impl MainEngine {
    pub(super) fn new(core: Arc<Core>) -> Self {
        Self(Arc::new(CloseOnDrop(core)))
    }

    pub(super) fn core(&self) -> &Arc<Core> {
        &self.0.0
    }
}

/// Sending.
impl MainEngine {
    /// The stub of the plugin of type `P`, or of the provider of the service `dyn P`.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// # fn main() -> Result<(), BoxError> {
    /// # let engine = started()?;
    /// let risk: RiskRef = engine.get::<Risk>()?;
    /// assert!(risk.reserve(40).wait()?);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`PluginError::UnknownName`] if the engine has no such plugin, and [`PluginError::Ambiguous`] if it has several
    /// and none was chosen.
    pub fn get<P: ?Sized + Addressable>(&self) -> Result<P::Ref, PluginError> {
        let wanted = TypeTag::of::<P>();
        let found = self.core().registry().the_one(&self.core().settings, wanted, "")?;
        let found = found.ok_or_else(|| PluginError::UnknownName(wanted.name.to_owned()))?;
        Ok(Stub::__from_link(Link::to(&found, None)))
    }

    /// [`get`](Self::get), for the plugin with this name.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// # fn main() -> Result<(), BoxError> {
    /// let engine = MainEngine::builder().plugin_as("risk_eu", Risk::default()).start()?;
    /// assert!(engine.get_named::<Risk>("risk_eu")?.reserve(40).wait()?);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`PluginError::UnknownName`] if no plugin has the name, and [`PluginError::Invalid`] if that one is no `P`.
    pub fn get_named<P: ?Sized + Addressable>(&self, name: &str) -> Result<P::Ref, PluginError> {
        let found = self.core().registry().endpoint(name, TypeTag::of::<P>())?;
        Ok(Stub::__from_link(Link::to(&found, None)))
    }

    /// Broadcasts an event to every plugin that handles its type.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// # fn main() -> Result<(), BoxError> {
    /// # let engine = started()?;
    /// engine.publish(Tick { price: 40 }).send()?;
    /// # Ok(()) }
    /// ```
    pub fn publish<T: Broadcast>(&self, event: T) -> SendCall {
        SendCall::publish(self.core().router.channels.of_type(TypeTag::of::<T>()), event, None)
    }

    /// Broadcasts on a topic.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// # fn main() -> Result<(), BoxError> {
    /// # let engine = started()?;
    /// engine.put("ePrice.ACME", 40u64).send()?;
    /// # Ok(()) }
    /// ```
    pub fn put<T: Broadcast>(&self, topic: &str, payload: T) -> SendCall {
        SendCall::put(&self.core().router, topic.into(), payload, None)
    }

    /// Asks `"plugin.route"`, or the only request of `"plugin"` that takes this type. Several
    /// arguments are a tuple, and none is `()`.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// # fn main() -> Result<(), BoxError> {
    /// # let engine = started()?;
    /// let fits: bool = engine.ask("risk.reserve", 40u64).wait()?;
    /// assert!(fits);
    /// # Ok(()) }
    /// ```
    pub fn ask<R: 'static>(&self, target: &str, request: impl Message) -> AskCall<R> {
        AskCall::by_name(&self.core().router, target, request, None)
    }

    /// Sends a notice, named as for [`ask`](Self::ask).
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// # fn main() -> Result<(), BoxError> {
    /// # let engine = started()?;
    /// engine.notify("risk.release", 40u64).send()?;
    /// # Ok(()) }
    /// ```
    pub fn notify(&self, target: &str, notice: impl Message) -> SendCall {
        SendCall::by_name(&self.core().router, target, notice, None)
    }
}

/// Looking, waiting and closing.
impl MainEngine {
    /// The state of the plugin with this name.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// # fn main() -> Result<(), BoxError> {
    /// # let engine = started()?;
    /// assert_eq!(engine.state("risk"), Some(PluginState::Running));
    /// # Ok(()) }
    /// ```
    pub fn state(&self, name: &str) -> Option<PluginState> {
        let entry = self.core().registry().entries.get(name).cloned();
        entry.map(|entry| entry.state())
    }

    /// What has become of each plugin's mail. It still answers after a close.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// # fn main() -> Result<(), BoxError> {
    /// # let engine = started()?;
    /// engine.get::<Risk>()?.reserve(40).wait()?;
    /// assert_eq!(engine.stats()["risk"].handled, 1);
    /// println!("{}", engine.stats());
    /// # Ok(()) }
    /// ```
    pub fn stats(&self) -> Stats {
        let entries = self.core().registry().in_start_order();
        let unheard = self.core().router.engine.unheard.load(std::sync::atomic::Ordering::Relaxed);
        Stats { plugins: entries.iter().map(|entry| entry.stats()).collect(), unheard }
    }

    /// Waits until no mail is queued or being handled, no task is under way, and a supplied bus is empty.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// # fn main() -> Result<(), BoxError> {
    /// # let engine = started()?;
    /// engine.publish(Tick { price: 40 }).send()?;
    /// engine.settle()?;
    /// assert_eq!(engine.stats()["risk"].handled, 1);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`PluginError::Busy`] after 30 s, which names who is busy. [`PluginError::FromInside`] in a handler or hook.
    /// [`PluginError::Unfinished`] if persistent state could not be saved.
    pub fn settle(&self) -> Result<(), PluginError> {
        settle(self.core())
    }

    /// Blocks until a plugin calls [`request_close`](crate::PluginContext::request_close), or
    /// until SIGINT or SIGTERM, then closes. A second signal ends the process at once.
    ///
    /// ```no_run
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// # fn main() -> Result<(), BoxError> {
    /// let engine = MainEngine::builder().with::<Risk>().handle_signals().start()?;
    /// engine.publish(Tick { price: 40 }).send()?;
    /// engine.run()?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`PluginError::Unfinished`] if work was lost, or an error if the signals cannot be handled. Inside a plugin it
    /// returns [`PluginError::FromInside`], and closes nothing.
    pub fn run(&self) -> Result<(), PluginError> {
        if self.core().insider().is_some() {
            return Err(PluginError::FromInside("run"));
        }
        #[cfg(feature = "simulation")]
        if self.core().is_simulation() {
            self.core().simulate_until_close_is_wanted();
            return self.close();
        }
        self.core().handle_signals()?;
        let _ = self.core().router.close_wanted.channel().recv();
        self.close()
    }

    /// What [`run`](Self::run) waits for, to a program that does its own waiting. The token stops once a close has
    /// been asked for, or has begun.
    pub fn close_request(&self) -> StopToken {
        self.core().router.close_wanted.clone()
    }

    /// Stops producers and outside senders, and lets all mail and tasks finish. Then it stops each plugin,
    /// before those that it may send to. Calling it again gives the same result.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// # fn main() -> Result<(), BoxError> {
    /// # let engine = started()?;
    /// engine.get::<Risk>()?.release(40).send()?;
    /// engine.close()?;
    /// assert_eq!(engine.stats()["risk"].handled, 1);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`PluginError::Unfinished`] if any work was lost. From inside a plugin it starts the close, and returns
    /// [`PluginError::FromInside`] since it cannot wait for it.
    pub fn close(&self) -> Result<(), PluginError> {
        self.close_within(self.core().settings.close_timeout)
    }

    /// [`close`](Self::close) with this deadline, not 30 s. Past it, each remaining plugin gets 1 s.
    /// It also hurries a close that is already under way.
    ///
    /// # Errors
    /// As for [`close`](Self::close).
    pub fn close_within(&self, timeout: Duration) -> Result<(), PluginError> {
        close(self.core(), timeout)
    }

    /// [`close`](Self::close), and then stops a supplied bus too.
    ///
    /// # Errors
    /// As for [`close`](Self::close).
    pub fn close_all(&self) -> Result<(), PluginError> {
        if self.core().insider().is_some() {
            let engine = self.clone();
            self.core().close_elsewhere(Box::new(move || _ = engine.close_all()));
            return Err(PluginError::FromInside("close_all"));
        }
        let closed = self.close();
        if let Some(bus) = &self.core().router.bus {
            bus.stop();
        }
        closed
    }

    /// [`settle`](Self::settle), without blocking the caller's executor.
    ///
    /// # Errors
    /// As for [`settle`](Self::settle).
    pub async fn settle_async(&self) -> Result<(), PluginError> {
        self.core().may_settle()?;
        let core = self.core().clone();
        self.core().unblock(move || settle(&core)).await
    }

    /// [`close`](Self::close), without blocking the caller's executor.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// async fn serve() -> Result<(), BoxError> {
    ///     let engine = MainEngine::builder().with::<Risk>().start_async().await?;
    ///     engine.get::<Risk>()?.reserve(40).await?;
    ///     Ok(engine.close_async().await?)
    /// }
    /// # fn main() {}
    /// ```
    ///
    /// # Errors
    /// As for [`close`](Self::close).
    pub async fn close_async(&self) -> Result<(), PluginError> {
        if self.core().insider().is_some() {
            return self.close();
        }
        let engine = self.clone();
        self.core().unblock(move || engine.close()).await
    }
}

impl fmt::Debug for MainEngine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.core().registry().entries.keys().cloned().collect();
        f.debug_tuple("MainEngine").field(&names).finish()
    }
}
