//! What a plugin declares about itself, besides its routes.

use std::any::Any;
use std::time::Duration;

use super::bounds::Service;
use crate::config::{Check, Config};
use crate::mailbox::Overflow;
use crate::message::{Broadcast, TypeTag};
use crate::store::Codec;

/// What happens when a handler panics. Under each, an asker hears at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnPanic {
    /// The plugin carries on with its next message. Three panics in a row quarantine it.
    #[default]
    Continue,
    /// The plugin is stopped and built again. It keeps its mailbox and its stubs.
    Restart,
    /// The same value runs `on_stop` and `on_start` again. It is for a hand-written plugin whose state is
    /// elsewhere, as in another process.
    RestartInPlace,
    /// The plugin is quarantined at the first panic.
    Quarantine,
}

/// Where a plugin has asked to run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Placement {
    /// On the engine's thread pool if it can move, and otherwise on a thread of its own.
    Default,
    Thread,
    /// On the pool if it can move, and otherwise on any shared worker. It may not block.
    Shared,
    /// On the shared worker of the group with this name.
    Group(String),
    PerCore,
}

/// The keys `keyed`, `idle` and `live`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Keying {
    pub(crate) key: TypeTag,
    pub(crate) idle: Option<Duration>,
    pub(crate) live: Option<usize>,
}

/// The settings that a hand-written plugin returns from [`Plugin::options`](crate::Plugin::options).
/// Each is the `#[plugin(..)]` key of the same name.
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(crate) version: &'static str,
    pub(crate) overflow: Overflow,
    pub(crate) on_panic: OnPanic,
    pub(crate) placement: Placement,
    pub(crate) pool: usize,
    pub(crate) tasks: Option<usize>,
    pub(crate) config: Option<Check>,
    pub(crate) keyed: Option<Keying>,
    pub(crate) persist: Option<Codec>,
    /// A test's stand-in, to which the file's table for the real one does not apply.
    pub(crate) is_fake: bool,
    pub(crate) is_observer: bool,
    pub(crate) publishes: Vec<TypeTag>,
    /// Each service, and the index of its first route.
    pub(crate) provides: Vec<(TypeTag, u32)>,
}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}

impl Options {
    /// One instance that may block, makes publishers wait, and outlives two panics in a row.
    pub fn new() -> Self {
        Self {
            version: "",
            overflow: Overflow::Wait,
            on_panic: OnPanic::Continue,
            placement: Placement::Default,
            pool: 1,
            tasks: None,
            config: None,
            keyed: None,
            persist: None,
            is_fake: false,
            is_observer: false,
            publishes: Vec::new(),
            provides: Vec::new(),
        }
    }

    /// Sets the version that the stats show. A hand-written plugin has none by default.
    pub fn version(self, version: &'static str) -> Self {
        Self { version, ..self }
    }

    /// Sets what happens to a broadcast when the mailbox is full.
    pub fn overflow(self, overflow: Overflow) -> Self {
        Self { overflow, ..self }
    }

    /// Sets what happens when a handler panics.
    pub fn on_panic(self, on_panic: OnPanic) -> Self {
        Self { on_panic, ..self }
    }

    /// Says that the plugin's settings are a `T`. They are checked before any plugin starts, and
    /// [`PluginContext::config`](crate::PluginContext::config) reads them.
    pub fn config<T: Config>(self) -> Self {
        Self { config: Some(|plugin, source| source.read::<T>(plugin).map(drop)), ..self }
    }

    /// Says that the plugin publishes `T`, for the order of starting, `check` and the graph.
    pub fn publishes<T: Broadcast>(mut self) -> Self {
        self.publishes.push(TypeTag::of::<T>());
        self
    }

    /// Provides the service `S`. The plugin's routes must then be [those of the service](Service::routes).
    pub fn provides<S: ?Sized + Service>(self) -> Self {
        self.provides_at::<S>(0)
    }

    /// [`provides`](Self::provides), for a plugin that has other routes too. Those of the service begin at this
    /// index. Give the services in the order of their routes, after the plugin's own.
    pub fn provides_at<S: ?Sized + Service>(self, index: usize) -> Self {
        self.__provides::<S>(index as u32)
    }

    #[doc(hidden)]
    pub fn __provides<S: ?Sized + 'static>(mut self, base: u32) -> Self {
        self.provides.push((TypeTag::of::<S>(), base));
        self
    }

    /// Runs this many instances behind one name.
    pub fn pool(self, pool: usize) -> Self {
        Self { pool, ..self }
    }

    /// With this many [tasks](crate::Ctx::task) under way, an instance takes no more mail. The default
    /// is the size of its mailbox.
    pub fn tasks(self, limit: usize) -> Self {
        Self { tasks: Some(limit), ..self }
    }

    /// Says that the plugin only watches the others. It starts before them and stops after them, as far as its
    /// `deps` allow, and graphs leave it out. `#[plugin]` has no such key.
    pub fn observer(self) -> Self {
        Self { is_observer: true, ..self }
    }

    /// Runs one instance on each shared worker.
    pub fn pool_per_core(self) -> Self {
        Self { placement: Placement::PerCore, ..self }
    }

    /// Runs each instance on a thread of its own, which it never leaves.
    pub fn thread(self) -> Self {
        Self { placement: Placement::Thread, ..self }
    }

    /// Promises never to block. A hand-written plugin then runs on a shared worker.
    pub fn shared(self) -> Self {
        Self { placement: Placement::Shared, ..self }
    }

    /// Runs on the same shared worker as every other plugin of this group.
    pub fn shared_with(self, group: &'static str) -> Self {
        Self { placement: Placement::Group(group.to_owned()), ..self }
    }
}

/// A plugin that must start before another. A hand-written plugin names it: `"risk".into()`.
#[derive(Clone, Debug)]
pub struct Dep(pub(crate) Need);

/// Makes a plugin's factory. That holds its `Dep`s, so it cannot be named here.
pub type ErasedFactory = fn() -> Box<dyn Any>;

#[derive(Clone, Debug)]
pub(crate) enum Need {
    Name(String),
    /// The one plugin of this type or with this service, and how to make it if that is known.
    One(TypeTag, Option<ErasedFactory>),
    /// The same, if the engine has one.
    Optional(TypeTag),
    /// Every provider of this service.
    All(TypeTag),
}

impl Dep {
    /// The provider of a service. [`PluginContext::service`](crate::PluginContext::service) gives its stub.
    pub fn service<S: ?Sized + Service>() -> Self {
        Self(Need::One(TypeTag::of::<S>(), None))
    }
}

impl From<&str> for Dep {
    fn from(name: &str) -> Self {
        Self(Need::Name(name.to_owned()))
    }
}
