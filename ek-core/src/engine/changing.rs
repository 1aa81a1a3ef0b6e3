//! The application's ways of changing a running engine.

use super::handle::MainEngine;
#[cfg(feature = "config")]
use super::reload::Reloaded;
use super::replace::Replacement;
use super::spec::PluginSpec;
use super::stats::PluginStats;
use crate::actor::{Factory, Make};
use crate::error::{BoxError, PluginError};
use crate::message::TypeTag;
use crate::plugin::handlers::Construct;
use crate::plugin::{Ctx, Plugin};
use crate::runtime::{Current, Role};

/// Changing plugins while running. Each call returns when the change is complete. Where waiting could deadlock,
/// it returns [`PluginError::FromInside`]. The manual's page on changing a running program lists the cases.
impl MainEngine {
    /// Starts a plugin that is already built, and broadcasts `ePlugUp`. Its dependencies must be
    /// in the engine.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// # fn main() -> Result<(), BoxError> {
    /// let engine = MainEngine::builder().start()?;
    /// engine.add_plugin(Risk::default())?;
    /// assert!(engine.get::<Risk>()?.reserve(40).wait()?);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// If its name is taken, a dependency is missing, it fails to start, or the engine is closing. The engine is then
    /// as it was.
    pub fn add_plugin<P: Plugin + Send>(&self, plugin: P) -> Result<(), PluginError> {
        self.add_spec(PluginSpec::boxed(P::name(), Box::new(plugin)))
    }

    /// [`add_plugin`](Self::add_plugin), under a name of your choice.
    ///
    /// # Errors
    /// As for [`add_plugin`](Self::add_plugin).
    pub fn add_plugin_as<P: Plugin + Send>(
        &self,
        name: &str,
        plugin: P,
    ) -> Result<(), PluginError> {
        self.add_spec(PluginSpec::boxed(name, Box::new(plugin)))
    }

    /// [`add_plugin`](Self::add_plugin), built as by
    /// [`plugin_with`](crate::EngineBuilder::plugin_with).
    ///
    /// # Errors
    /// As for [`add_plugin`](Self::add_plugin).
    pub fn add_plugin_with<P: Plugin>(
        &self,
        name: &str,
        build: impl Fn(&Ctx<P>) -> Result<P, BoxError> + Send + Sync + 'static,
    ) -> Result<(), PluginError> {
        self.add_spec(PluginSpec::built_by(name, build))
    }

    /// [`add_plugin`](Self::add_plugin), built by its `#[new]` or `Default`.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// # fn main() -> Result<(), BoxError> {
    /// let engine = MainEngine::builder().start()?;
    /// engine.add::<Risk>()?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As for [`add_plugin`](Self::add_plugin).
    pub fn add<P: Construct>(&self) -> Result<(), PluginError> {
        self.add_spec(PluginSpec::of::<P>(P::name()))
    }

    /// [`add_plugin`](Self::add_plugin), with settings, a mailbox size or wiring.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// # fn main() -> Result<(), BoxError> {
    /// # let engine = started()?;
    /// engine.add_spec(ek_core::PluginSpec::of::<Risk>("risk_eu").mailbox(64))?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As for [`add_plugin`](Self::add_plugin).
    pub fn add_spec(&self, spec: PluginSpec) -> Result<(), PluginError> {
        self.core().add(spec.factory, spec.said)
    }

    /// Drains and stops a plugin as [`close`](Self::close) would, and broadcasts `ePlugDown`.
    /// Returns its final counts.
    ///
    /// Its stubs fail with `TargetGone` until a plugin of the same name is added that has the
    /// same type or, for the stub of a service, provides that.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// # fn main() -> Result<(), BoxError> {
    /// # let engine = started()?;
    /// engine.get::<Risk>()?.release(40).send()?;
    /// assert_eq!(engine.remove_plugin("risk")?.handled, 1);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`PluginError::UnknownName`] if there is no such plugin. [`PluginError::Unfinished`] if it lost work as it
    /// stopped; it is gone all the same.
    pub fn remove_plugin(&self, name: &str) -> Result<PluginStats, PluginError> {
        self.core().remove(name)
    }

    /// Starts a quarantined plugin again, and broadcasts `ePlugUp`. It is built anew, unless it was
    /// handed over as a value: that value runs `on_start` again.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// # fn main() -> Result<(), BoxError> {
    /// # let engine = started()?;
    /// if engine.state("risk") == Some(PluginState::Quarantined) {
    ///     engine.revive("risk")?;
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// If it is not quarantined, or fails to start. If the start only takes too long, the plugin still comes up when it
    /// is done.
    pub fn revive(&self, name: &str) -> Result<(), PluginError> {
        self.core().revive(name)
    }

    /// Puts a plugin in the place of the one with this name, and broadcasts `ePlugUp`. The mailbox, stubs
    /// and subscriptions stay, so senders notice only a pause. Mail that is still queued goes to the new one.
    ///
    /// The old one finishes its handler and its tasks, and runs `on_stop`. Then the new one starts. It may be
    /// another type with the same handlers.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// # fn main() -> Result<(), BoxError> {
    /// # let engine = started()?;
    /// let risk = engine.get::<Risk>()?;
    /// engine.replace("risk", Risk { exposure: 1_000 })?;
    /// assert!(!risk.reserve(40).wait()?);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// If the new one does not fit or fails to start, or the old one does not stop in time, the old one runs
    /// again. After [`PluginError::Unfinished`] it has been replaced all the same.
    pub fn replace<P: Plugin + Send>(&self, name: &str, plugin: P) -> Result<(), PluginError> {
        let factory = Factory { state_is_send: true, ..Factory::unbuildable::<P>(name) };
        let mut value = Some(Box::new(plugin));
        let make = move || {
            let value = value.take().expect("it is no pool");
            Make::new(|_| Ok(value))
        };
        self.core().replace(Replacement { factory, carried: None, make })
    }

    /// [`replace`](Self::replace), with a function that makes the new plugin from the old. That runs on the
    /// plugin's thread, after `on_stop`, and a clone of it runs for each instance of a pool.
    ///
    /// ```
    /// use ek_core::prelude::*;
    ///
    /// #[plugin(manual)]
    /// struct Counter {
    ///     total: u64,
    ///     step: u64,
    /// }
    ///
    /// #[handlers]
    /// impl Counter {
    ///     #[on_req]
    ///     fn count(&mut self) -> u64 {
    ///         self.total += self.step;
    ///         self.total
    ///     }
    /// }
    ///
    /// # fn main() -> Result<(), BoxError> {
    /// let engine = MainEngine::builder().plugin(Counter { total: 0, step: 1 }).start()?;
    /// let counter = engine.get::<Counter>()?;
    /// assert_eq!(counter.count().wait()?, 1);
    /// engine.replace_with("counter", |old: &mut Counter| Ok(Counter { total: old.total, step: 10 }))?;
    /// assert_eq!(counter.count().wait()?, 11);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As for `replace`. The old plugin then runs again as the function has left it.
    pub fn replace_with<Old: Plugin, New: Plugin>(
        &self,
        name: &str,
        carry: impl FnOnce(&mut Old) -> Result<New, BoxError> + Clone + Send + 'static,
    ) -> Result<(), PluginError> {
        let make = move || {
            let carry = carry.clone();
            Make::new(move |old| {
                let old = old.and_then(|it| it.downcast_mut());
                Ok(Box::new(carry(old.ok_or("a quarantine has dropped the old plugin")?)?))
            })
        };
        let carried = Some(TypeTag::of::<Old>());
        self.core().replace(Replacement {
            factory: Factory::unbuildable::<New>(name),
            carried,
            make,
        })
    }

    /// Reads the configuration file again, checks all of it, and then adds, removes, rewires and replaces
    /// what has changed. Other plugins go on running, and no event is lost, repeated or overtaken.
    ///
    /// *Needs the `config` feature.*
    ///
    /// ```no_run
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// # fn main() -> Result<(), BoxError> {
    /// let engine = MainEngine::builder().discover().config_file("app.toml").start()?;
    /// // The file is edited.
    /// println!("{}", engine.reload()?);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// If the file has a mistake, or a plugin fails to start or to stop in time, the old configuration runs
    /// on. After [`PluginError::Unfinished`] the new one runs, but a plugin lost work as it stopped.
    #[cfg(feature = "config")]
    pub fn reload(&self) -> Result<Reloaded, PluginError> {
        self.core().reload()
    }
}

/// The same for async code, which includes a `shared` plugin. Once such a future has been polled, its change
/// goes on even if it is dropped.
impl MainEngine {
    /// [`add_plugin`](Self::add_plugin), without blocking.
    ///
    /// # Errors
    /// As for [`add_plugin`](Self::add_plugin).
    pub async fn add_plugin_async<P: Plugin + Send>(&self, plugin: P) -> Result<(), PluginError> {
        self.elsewhere(move |engine| engine.add_plugin(plugin)).await
    }

    /// [`add_plugin_as`](Self::add_plugin_as), without blocking.
    ///
    /// # Errors
    /// As for [`add_plugin`](Self::add_plugin).
    pub async fn add_plugin_as_async<P: Plugin + Send>(
        &self,
        name: &str,
        plugin: P,
    ) -> Result<(), PluginError> {
        let name = name.to_owned();
        self.elsewhere(move |engine| engine.add_plugin_as(&name, plugin)).await
    }

    /// [`add_plugin_with`](Self::add_plugin_with), without blocking.
    ///
    /// # Errors
    /// As for [`add_plugin`](Self::add_plugin).
    pub async fn add_plugin_with_async<P: Plugin>(
        &self,
        name: &str,
        build: impl Fn(&Ctx<P>) -> Result<P, BoxError> + Send + Sync + 'static,
    ) -> Result<(), PluginError> {
        let name = name.to_owned();
        self.elsewhere(move |engine| engine.add_plugin_with(&name, build)).await
    }

    /// [`add`](Self::add), without blocking.
    ///
    /// # Errors
    /// As for [`add_plugin`](Self::add_plugin).
    pub async fn add_async<P: Construct>(&self) -> Result<(), PluginError> {
        self.elsewhere(Self::add::<P>).await
    }

    /// [`add_spec`](Self::add_spec), without blocking.
    ///
    /// # Errors
    /// As for [`add_plugin`](Self::add_plugin).
    pub async fn add_spec_async(&self, spec: PluginSpec) -> Result<(), PluginError> {
        self.elsewhere(move |engine| engine.add_spec(spec)).await
    }

    /// [`remove_plugin`](Self::remove_plugin), without blocking.
    ///
    /// # Errors
    /// As for [`remove_plugin`](Self::remove_plugin).
    pub async fn remove_plugin_async(&self, name: &str) -> Result<PluginStats, PluginError> {
        let name = name.to_owned();
        self.elsewhere(move |engine| engine.remove_plugin(&name)).await
    }

    /// [`revive`](Self::revive), without blocking.
    ///
    /// # Errors
    /// As for [`revive`](Self::revive).
    pub async fn revive_async(&self, name: &str) -> Result<(), PluginError> {
        let name = name.to_owned();
        self.elsewhere(move |engine| engine.revive(&name)).await
    }

    /// [`replace`](Self::replace), without blocking.
    ///
    /// # Errors
    /// As for [`replace`](Self::replace).
    pub async fn replace_async<P: Plugin + Send>(
        &self,
        name: &str,
        plugin: P,
    ) -> Result<(), PluginError> {
        let name = name.to_owned();
        self.elsewhere(move |engine| engine.replace(&name, plugin)).await
    }

    /// [`replace_with`](Self::replace_with), without blocking.
    ///
    /// # Errors
    /// As for [`replace_with`](Self::replace_with).
    pub async fn replace_with_async<Old: Plugin, New: Plugin>(
        &self,
        name: &str,
        carry: impl FnOnce(&mut Old) -> Result<New, BoxError> + Clone + Send + 'static,
    ) -> Result<(), PluginError> {
        let name = name.to_owned();
        self.elsewhere(move |engine| engine.replace_with(&name, carry)).await
    }

    /// [`reload`](Self::reload), without blocking.
    ///
    /// *Needs the `config` feature.*
    ///
    /// # Errors
    /// As for [`reload`](Self::reload).
    #[cfg(feature = "config")]
    pub async fn reload_async(&self) -> Result<Reloaded, PluginError> {
        self.elsewhere(Self::reload).await
    }

    /// Makes a change on another thread. That stands for the caller, so that a wait for itself is refused.
    async fn elsewhere<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        let mut caller = Current::get();
        if caller.role != Role::Outside {
            caller.role = Role::Blocking;
        }
        let engine = self.clone();
        self.core().unblock(move || caller.during(move || change(&engine))).await
    }
}
