//! Gathers an engine's plugins and settings.

mod build;

use std::any::{TypeId, type_name};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use ek_event::EventEngine;

#[cfg(feature = "config")]
use super::configure::Catalog;
use super::handle::MainEngine;
use super::settings::{Override, Settings, names};
use super::storing::OpenStore;
use crate::actor::Factory;
use crate::error::BoxError;
use crate::plugin::bounds::Addressable;
use crate::plugin::handlers::Construct;
use crate::plugin::{Ctx, ErasedFactory, Placement, Plugin};
use crate::runtime::{Environment, Spin};
use crate::store::Store;

/// Chooses an engine's plugins and settings. The order of calls matters only as the last tie-break
/// in the order of stopping.
///
/// ```
/// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
/// # fn main() -> Result<(), BoxError> {
/// let engine = MainEngine::builder()
///     .with::<Risk>()
///     .mailbox("risk", 64)
///     .ask_timeout(Duration::from_secs(1))
///     .start()?;
/// # Ok(()) }
/// ```
#[derive(Default)]
#[must_use = "nothing runs until `start` is called"]
pub struct EngineBuilder {
    discover: bool,
    by_type: Vec<ErasedFactory>,
    pub(crate) handed_over: Vec<Factory>,
    without_log: bool,
    /// New names, by the path of the type.
    renamed: Vec<(String, String)>,
    #[cfg(feature = "config")]
    catalog: Catalog,
    #[cfg(all(unix, feature = "config"))]
    reload_on_sighup: bool,
    store: Option<OpenStore>,
    handle_signals: bool,
    pub(super) bus: Option<Arc<EventEngine>>,
    pub(super) environment: Environment,
    pub(super) settings: Settings,
    /// The application has said how many.
    pub(super) has_workers: bool,
    #[cfg(feature = "simulation")]
    pub(crate) pace: Pace,
    /// The date at which virtual time begins.
    #[cfg(feature = "simulation")]
    pub(crate) opening_time: Option<std::time::SystemTime>,
    /// What the test kit keeps between a test's fakes and its start.
    #[cfg(feature = "simulation")]
    pub(crate) test_record: Option<Arc<dyn std::any::Any + Send + Sync>>,
}

/// What makes an engine go on.
#[cfg(feature = "simulation")]
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Pace {
    #[default]
    Live,
    Test,
    Simulation {
        seed: u64,
    },
}

impl MainEngine {
    /// A builder with no plugins yet.
    pub fn builder() -> EngineBuilder {
        EngineBuilder::default()
    }
}

/// Which plugins.
impl EngineBuilder {
    /// Takes every `#[plugin]` in the program that is not `manual`.
    ///
    /// A crate that no source line names is not linked, and registers nothing. Write
    /// `use that_crate as _;`.
    ///
    /// ```standalone_crate
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// #[plugin]
    /// #[derive(Default)]
    /// struct Audit;
    ///
    /// #[handlers]
    /// impl Audit {}
    ///
    /// # fn main() -> Result<(), BoxError> {
    /// let engine = MainEngine::builder().discover().start()?;
    /// assert!(engine.state("audit").is_some());
    /// # Ok(()) }
    /// ```
    pub fn discover(mut self) -> Self {
        self.discover = true;
        self
    }

    /// Takes `P`, and the types it depends on, and theirs.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// #[plugin(deps = [Risk])]
    /// #[derive(Default)]
    /// struct Trader;
    /// # #[handlers] impl Trader {}
    ///
    /// # fn main() -> Result<(), BoxError> {
    /// let engine = MainEngine::builder().with::<Trader>().start()?;
    /// assert!(engine.state("risk").is_some());
    /// # Ok(()) }
    /// ```
    pub fn with<P: Construct>(mut self) -> Self {
        self.by_type.push(Factory::erased::<P>);
        self
    }

    /// Takes a plugin that is already built. It replaces the one of the same type and name that
    /// [`discover`](Self::discover) or [`with`](Self::with) would take.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// # fn main() -> Result<(), BoxError> {
    /// let engine = MainEngine::builder().plugin(Risk { exposure: 990 }).start()?;
    /// assert!(!engine.get::<Risk>()?.reserve(40).wait()?);
    /// # Ok(()) }
    /// ```
    pub fn plugin<P: Plugin + Send>(mut self, plugin: P) -> Self {
        self.handed_over.push(Factory::from_value(P::name(), Box::new(plugin)));
        self
    }

    /// [`plugin`](Self::plugin), under a name of your choice.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// # fn main() -> Result<(), BoxError> {
    /// MainEngine::builder().plugin_as("risk_eu", Risk::default()).plugin_as("risk_us", Risk::default()).start()?;
    /// # Ok(()) }
    /// ```
    pub fn plugin_as<P: Plugin + Send>(mut self, name: &str, plugin: P) -> Self {
        self.handed_over.push(Factory::from_value(name, Box::new(plugin)));
        self
    }

    /// Takes a plugin that `build` makes on one of the engine's threads: once for each instance of a pool,
    /// and again for each restart.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// # fn main() -> Result<(), BoxError> {
    /// MainEngine::builder().plugin_with("risk", |_ctx| Ok(Risk { exposure: 100 })).pool("risk", 4).start()?;
    /// # Ok(()) }
    /// ```
    pub fn plugin_with<P: Plugin>(
        mut self,
        name: &str,
        build: impl Fn(&Ctx<P>) -> Result<P, BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.handed_over.push(Factory::from_fn(name, build));
        self
    }

    /// Takes a `P` for each entry of the [file](Self::config_file)'s `[[instances]]` or `[[sources]]` that has
    /// this `connect`. The entry's `key` is the plugin's name, and its `params` are the plugin's `config`.
    ///
    /// *Needs the `config` feature.*
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// # fn main() -> Result<(), BoxError> {
    /// let file = "[[instances]]\nkey = 'risk_eu'\nconnect = 'risk'";
    /// let engine = MainEngine::builder().source::<Risk>("risk").config_text("app.toml", file).start()?;
    /// assert!(engine.state("risk_eu").is_some());
    /// # Ok(()) }
    /// ```
    #[cfg(feature = "config")]
    pub fn source<P: Construct>(mut self, connect: &str) -> Self {
        self.catalog
            .connectors
            .push(Factory { name: connect.into(), ..Factory::constructed::<P>() });
        self
    }

    /// Gives another name to the plugin whose type has this path, such as `"their_crate::Cache"`. That is
    /// the path which [`type_name`] gives, and which the error about two plugins of one name shows.
    pub fn rename(mut self, type_path: &str, name: &str) -> Self {
        self.renamed.push((type_path.to_owned(), name.to_owned()));
        self
    }

    /// Says that a plugin of this name may be added while the engine runs. Until then it may have a table
    /// in the file, settings on the builder, and a place in the `inputs` of others.
    pub fn later(mut self, name: &str) -> Self {
        self.settings.later.insert(name.to_owned());
        self
    }

    /// Leaves out the built-in [`LogPlugin`](super::log::LogPlugin). Subscribe to `eLog` yourself, or failures go unseen.
    pub fn without_log(mut self) -> Self {
        self.without_log = true;
        self
    }

    /// Chooses the plugin that `deps` and `get` mean by a service, or a type, that several have.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// # fn main() -> Result<(), BoxError> {
    /// let engine = MainEngine::builder()
    ///     .plugin_as("risk_eu", Risk::default())
    ///     .plugin_as("risk_us", Risk::default())
    ///     .provider::<Risk>("risk_eu")
    ///     .start()?;
    /// assert_eq!(engine.get::<Risk>()?.plugin_name(), "risk_eu");
    /// # Ok(()) }
    /// ```
    pub fn provider<S: ?Sized + Addressable>(mut self, name: &str) -> Self {
        self.settings.chosen.insert(TypeId::of::<S>(), (type_name::<S>(), name.to_owned()));
        self
    }
}

/// Settings for one plugin, over what its attribute says. The name must be in the engine at start, or
/// be one for [`later`](Self::later).
impl EngineBuilder {
    /// Sets how many messages the plugin's mailbox holds.
    pub fn mailbox(mut self, name: &str, capacity: usize) -> Self {
        self.for_plugin(name).mailbox = Some(capacity);
        self
    }

    /// Sets how many instances the plugin has.
    pub fn pool(mut self, name: &str, size: usize) -> Self {
        self.for_plugin(name).pool = Some(size);
        self
    }

    /// Sets how many instances a keyed plugin may have at once. Past that, a persistent one evicts the least
    /// recently used, and mail for any other's new key fails. Default: 100,000 and 1,048,576.
    pub fn live(mut self, name: &str, limit: usize) -> Self {
        self.for_plugin(name).live = Some(limit);
        self
    }

    /// Has the plugin take events by type only from these publishers. By default it takes them from anyone.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// #[plugin(manual, publishes = [Tick])]
    /// struct Feed;
    /// # #[handlers] impl Feed {}
    ///
    /// # fn main() -> Result<(), BoxError> {
    /// MainEngine::builder().with::<Risk>().plugin_as("feed_eu", Feed).inputs("risk", ["feed_eu"]).start()?;
    /// # Ok(()) }
    /// ```
    pub fn inputs(
        mut self,
        name: &str,
        publishers: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Self {
        self.for_plugin(name).inputs = names(publishers);
        self
    }

    /// Chooses the plugins that fill this one's `deps`. Those for an `all(..)` keep their order.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// #[plugin(manual, deps = [Risk])]
    /// struct Trader;
    /// # #[handlers] impl Trader {}
    ///
    /// # fn main() -> Result<(), BoxError> {
    /// MainEngine::builder()
    ///     .plugin_as("risk_eu", Risk::default())
    ///     .plugin_as("risk_us", Risk::default())
    ///     .plugin(Trader)
    ///     .uses("trader", ["risk_eu"])
    ///     .start()?;
    /// # Ok(()) }
    /// ```
    pub fn uses(mut self, name: &str, plugins: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.for_plugin(name).uses = names(plugins);
        self
    }

    /// Puts the plugin on a shared worker, the same one as all others of `group`.
    pub fn shared_with(mut self, name: &str, group: &str) -> Self {
        self.for_plugin(name).placement = Some(Placement::Group(group.to_owned()));
        self
    }

    /// Gives each instance of the plugin a thread of its own, which it never leaves. That is for
    /// thread-locals, C libraries and CPU pinning.
    pub fn thread(mut self, name: &str) -> Self {
        self.for_plugin(name).placement = Some(Placement::Thread);
        self
    }

    /// Has `deps` and `get` mean this plugin by the service, unless another has been chosen.
    #[cfg(feature = "simulation")]
    pub(crate) fn prefer(&mut self, service: crate::message::TypeTag, name: &str) {
        self.settings.chosen.entry(service.id).or_insert((service.name, name.to_owned()));
    }

    fn for_plugin(&mut self, name: &str) -> &mut Override {
        self.settings.overrides.entry(name.to_owned()).or_default()
    }
}

/// Settings for the engine.
impl EngineBuilder {
    /// Reads this TOML file at the start. Its table `[plugins.<name>]` holds a plugin's `config`,
    /// and the engine's own keys `enable`, `mailbox` and `pool`. Its `[[instances]]` [add plugins](Self::source).
    /// Anything else in it is an error.
    ///
    /// *Needs the `config` feature.*
    ///
    /// ```no_run
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// # fn main() -> Result<(), BoxError> {
    /// MainEngine::builder().discover().config_file("app.toml").run()?;
    /// # Ok(()) }
    /// ```
    #[cfg(feature = "config")]
    pub fn config_file(mut self, path: impl Into<std::path::PathBuf>) -> Self {
        self.catalog.path = Some(path.into());
        self.catalog.text = None;
        self
    }

    /// [`config_file`](Self::config_file), for text that is in no file. Errors call it by `name`.
    ///
    /// *Needs the `config` feature.*
    #[cfg(feature = "config")]
    pub fn config_text(mut self, name: &str, text: &str) -> Self {
        self.catalog.path = Some(name.into());
        self.catalog.text = Some(text.into());
        self
    }

    /// Has SIGHUP [request a reload](crate::PluginContext::request_reload), from the start.
    ///
    /// *Needs the `config` feature.*
    #[cfg(all(unix, feature = "config"))]
    pub fn reload_on_sighup(mut self) -> Self {
        self.reload_on_sighup = true;
        self
    }

    /// Keeps the state of `persist` plugins in the store that `open` gives. That is called by `start`, and the
    /// store is dropped by the close.
    pub fn open_store<S: Store>(
        mut self,
        open: impl FnOnce() -> Result<S, BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.store = Some(Box::new(|| Ok(Box::new(open()?))));
        self.settings.has_store = true;
        self
    }

    /// Puts the engine on virtual time. Unless it has a store, it gets one in memory.
    #[cfg(feature = "simulation")]
    pub(crate) fn paced(mut self, pace: Pace) -> Self {
        self.pace = pace;
        self.settings.under_test = pace == Pace::Test;
        if self.store.is_some() {
            self
        } else {
            self.open_store(|| Ok(crate::store::Memory::default()))
        }
    }

    /// Uses an existing ek-event engine as the bus. `start` starts it; only
    /// [`close_all`](MainEngine::close_all) stops it.
    pub fn bus(mut self, bus: impl Into<Arc<EventEngine>>) -> Self {
        self.bus = Some(bus.into());
        self
    }

    /// Runs plugins inside this tokio runtime. Without it they use the multi-thread runtime that
    /// `start` is called in, or else one that the engine starts.
    ///
    /// *Needs the `tokio` feature.*
    #[cfg(feature = "tokio")]
    pub fn tokio(mut self, runtime: tokio::runtime::Handle) -> Self {
        self.environment.runtime = Some(runtime);
        self
    }

    /// Handles SIGINT and SIGTERM from the start, and not only once [`run`](MainEngine::run) is
    /// called. One that comes earlier then makes `run` close at once, and does not end the process.
    pub fn handle_signals(mut self) -> Self {
        self.handle_signals = true;
        self
    }

    /// Times every handler, for the percentiles in [`stats`](MainEngine::stats).
    ///
    /// *Needs the `latency` feature.*
    #[cfg(feature = "latency")]
    pub fn measure_latency(mut self) -> Self {
        self.settings.measure_latency = true;
        self
    }

    /// Sets how many threads of the pool run at once, not counting those that a slow handler holds. It
    /// is also the number of shared workers, and is at least one. Default: one for each core.
    pub fn workers(mut self, count: usize) -> Self {
        self.settings.workers = count.max(1);
        self.has_workers = true;
        self
    }

    /// Parks a waiting thread at once. By default it first spins and yields for up to 60 µs, for as
    /// long as that pays, which makes asks between busy plugins many times faster.
    pub fn without_spinning(mut self) -> Self {
        self.settings.limits.spin = Spin::Never;
        self
    }

    /// Sets how many messages a mailbox may hold when mail cannot wait. Default: 1,048,576.
    pub fn overdraft(mut self, limit: usize) -> Self {
        self.settings.limits.overdraft = limit;
        self
    }

    /// Sets how long an ask that has no `.timeout` of its own waits for a plugin that makes no
    /// progress towards it. Default: 5 s.
    pub fn ask_timeout(mut self, timeout: Duration) -> Self {
        self.settings.limits.ask_timeout = timeout;
        self
    }

    /// Sets how long each plugin has for its constructor and `on_start`. Default: 30 s.
    pub fn start_timeout(mut self, timeout: Duration) -> Self {
        self.settings.start_timeout = timeout;
        self
    }

    /// Sets how long `settle` waits. Default: 30 s.
    pub fn settle_timeout(mut self, timeout: Duration) -> Self {
        self.settings.settle_timeout = timeout;
        self
    }

    /// Sets the deadline of `close`, `run`, `remove_plugin` and dropping, and how long a replacement or
    /// a reload waits for plugins to stop. Default: 30 s.
    pub fn close_timeout(mut self, timeout: Duration) -> Self {
        self.settings.close_timeout = timeout;
        self
    }

    /// Sets how long a handler may run, or a sender wait, before an alarm is logged. Default: 5 s.
    pub fn alarm_after(mut self, limit: Duration) -> Self {
        self.settings.alarm_after = limit;
        self
    }
}

impl fmt::Debug for EngineBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EngineBuilder").field("discover", &self.discover).finish_non_exhaustive()
    }
}
