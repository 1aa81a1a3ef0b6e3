//! The application's handle on a running engine.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{Core, EngineBuilder, PluginStats, Stats};
use crate::address::{AskCall, SendCall, Stub};
use crate::base::threads::{spawn, unblock};
use crate::envelope::{Broadcast, Message, TypeTag};
use crate::error::{BoxError, PluginError};
use crate::plugin::wiring::{Addressable, Construct};
use crate::plugin::{Ctx, Plugin};
use crate::worker::{Blueprint, PluginState};

/// A running set of plugins. Clones share one engine, and dropping the last closes it.
#[derive(Clone)]
pub struct MainEngine(Arc<Owner>);

struct Owner(Arc<Core>);

impl Drop for Owner {
    fn drop(&mut self) {
        // Whatever a close leaves undone has been logged.
        let _ = close(&self.0, self.0.settings.close_timeout);
    }
}

/// Closes here, or on another thread if this one belongs to the engine.
fn close(core: &Arc<Core>, timeout: Duration) -> Result<(), PluginError> {
    if core.insider().is_none() {
        return core.close(timeout);
    }
    let core = core.clone();
    let _ = spawn("ek-close", move || _ = core.close(timeout));
    Err(PluginError::FromInside("close"))
}

impl MainEngine {
    /// A builder with no plugins yet.
    pub fn builder() -> EngineBuilder {
        EngineBuilder::default()
    }

    pub(super) fn new(core: Arc<Core>) -> Self {
        Self(Arc::new(Owner(core)))
    }

    pub(super) fn core(&self) -> &Arc<Core> {
        &self.0.0
    }
}

/// Sending.
impl MainEngine {
    /// The stub of the plugin of type `P`, or of the provider of the service `dyn P`.
    pub fn get<P: ?Sized + Addressable>(&self) -> Result<P::Ref, PluginError> {
        let (core, wanted) = (self.core(), TypeTag::of::<P>());
        let link = core.registry().the_one(&core.settings, wanted, "")?;
        link.map(Stub::__from_link).ok_or_else(|| PluginError::UnknownName(wanted.name.to_owned()))
    }

    /// [`get`](Self::get), for the plugin with this name.
    pub fn get_named<P: ?Sized + Addressable>(&self, name: &str) -> Result<P::Ref, PluginError> {
        self.core().registry().link(name, TypeTag::of::<P>()).map(Stub::__from_link)
    }

    /// Broadcasts an event to every plugin that handles its type.
    pub fn publish<T: Broadcast>(&self, event: T) -> SendCall {
        self.core().hub.channel(TypeTag::of::<T>()).call(event)
    }

    /// Broadcasts on a topic of the bus.
    pub fn put<T: Broadcast>(&self, topic: &str, payload: T) -> SendCall {
        self.core().hub.put(topic, payload)
    }

    /// Asks `"plugin.route"`, or the only request of `"plugin"` that takes this type. Several
    /// arguments are a tuple, and none is `()`.
    pub fn ask<R: 'static>(&self, target: &str, request: impl Message) -> AskCall<R> {
        self.core().hub.ask(target, request)
    }

    /// Sends a notice, named as for [`ask`](Self::ask).
    pub fn notify(&self, target: &str, notice: impl Message) -> SendCall {
        self.core().hub.notify(target, notice)
    }
}

/// Changing plugins while running. Each call returns when the change is complete. Any thread may
/// make it, except a shared worker or the plugin concerned.
impl MainEngine {
    /// Starts a plugin that is already built, and broadcasts `ePlugUp`. Its dependencies must be
    /// in the engine. If it fails to start, the engine is as it was.
    pub fn add_plugin<P: Plugin + Send>(&self, plugin: P) -> Result<(), PluginError> {
        self.add_plugin_as(P::name(), plugin)
    }

    /// [`add_plugin`](Self::add_plugin), under a name of your choice.
    pub fn add_plugin_as<P: Plugin + Send>(
        &self,
        name: &str,
        plugin: P,
    ) -> Result<(), PluginError> {
        self.core().add(Blueprint::built(name, plugin))
    }

    /// [`add_plugin`](Self::add_plugin), built as by [`EngineBuilder::plugin_with`].
    pub fn add_plugin_with<P: Plugin>(
        &self,
        name: &str,
        build: impl Fn(&Ctx<P>) -> Result<P, BoxError> + Send + Sync + 'static,
    ) -> Result<(), PluginError> {
        self.core().add(Blueprint::made(name, build))
    }

    /// [`add_plugin`](Self::add_plugin), built by its `#[new]` or `Default`.
    pub fn add<P: Construct>(&self) -> Result<(), PluginError> {
        self.core().add(Blueprint::constructed::<P>())
    }

    /// Drains and stops a plugin as [`close`](Self::close) would, and broadcasts `ePlugDown`.
    /// Returns its final counts.
    ///
    /// Its stubs fail with `TargetGone` until a plugin of the same name is added that has the
    /// same type or, for the stub of a service, provides that. After
    /// [`PluginError::Unfinished`] it is gone all the same.
    pub fn remove_plugin(&self, name: &str) -> Result<PluginStats, PluginError> {
        self.core().remove(name)
    }

    /// Starts a quarantined plugin again, and broadcasts `ePlugUp`. It is built anew, unless it was
    /// handed over as a value: that value runs `on_start` again. If the start only takes too long,
    /// this fails and the plugin still comes up when it is done.
    pub fn revive(&self, name: &str) -> Result<(), PluginError> {
        self.core().revive(name)
    }
}

/// Looking, waiting and closing.
impl MainEngine {
    /// The state of the plugin with this name.
    pub fn state(&self, name: &str) -> Option<PluginState> {
        let entry = self.core().registry().entries.get(name).cloned();
        entry.map(|entry| entry.state())
    }

    /// What has become of each plugin's mail. It still answers after a close.
    pub fn stats(&self) -> Stats {
        let entries = self.core().registry().in_start_order();
        Stats { plugins: entries.iter().map(|entry| entry.stats()).collect() }
    }

    /// Returns when no mail is queued or running, on the bus either. After 30 s it fails, naming
    /// who is busy.
    pub fn settle(&self) -> Result<(), PluginError> {
        self.core().settle()
    }

    /// Blocks until a plugin calls [`request_close`](crate::PluginContext::request_close), or
    /// until SIGINT or SIGTERM, then closes. A second signal ends the process at once.
    pub fn run(&self) -> Result<(), PluginError> {
        if self.core().insider().is_some() {
            return Err(PluginError::FromInside("run"));
        }
        self.core().handle_signals()?;
        let _ = self.core().hub.close_wanted.channel().recv();
        self.close()
    }

    /// Stops producers and outside senders, lets all mail be handled, and stops the plugins in
    /// reverse order. Fails with [`PluginError::Unfinished`] if that left anything undone.
    ///
    /// Calling it again gives the same result. From inside a plugin it starts the close, and returns
    /// [`PluginError::FromInside`] since it cannot wait for it.
    pub fn close(&self) -> Result<(), PluginError> {
        self.close_within(self.core().settings.close_timeout)
    }

    /// [`close`](Self::close) with this deadline, not 30 s. Past it, each remaining plugin gets 1 s.
    /// It also hurries a close that is already under way.
    pub fn close_within(&self, timeout: Duration) -> Result<(), PluginError> {
        close(self.core(), timeout)
    }

    /// [`close`](Self::close), and then stops a supplied bus too.
    pub fn close_all(&self) -> Result<(), PluginError> {
        if self.core().insider().is_some() {
            let engine = self.clone();
            let _ = spawn("ek-close", move || _ = engine.close_all());
            return Err(PluginError::FromInside("close_all"));
        }
        let closed = self.close();
        self.core().hub.bus.stop();
        closed
    }

    /// [`settle`](Self::settle), without blocking the caller's executor.
    pub async fn settle_async(&self) -> Result<(), PluginError> {
        self.core().may_settle()?;
        let core = self.core().clone();
        unblock(move || core.settle()).await
    }

    /// [`close`](Self::close), without blocking the caller's executor.
    pub async fn close_async(&self) -> Result<(), PluginError> {
        if self.core().insider().is_some() {
            return self.close();
        }
        let engine = self.clone();
        unblock(move || engine.close()).await
    }
}

impl fmt::Debug for MainEngine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.core().registry().entries.keys().cloned().collect();
        f.debug_tuple("MainEngine").field(&names).finish()
    }
}
