//! Gathers plugins and settings, and starts an engine with them.

use std::any::{TypeId, type_name};
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use ek_event::EventEngine;

use super::plan::{Plan, find_unheard};
use super::registry::Registry;
use super::watchdog::Watchdog;
use super::{Core, Graph, LogPlugin, MainEngine, Override, Settings};
use crate::__private::Registration;
use crate::address::{Bus, Hub};
use crate::base::spin::Linger;
use crate::base::threads::{Ambience, Threads, unblock};
use crate::base::{Deadline, cores};
use crate::error::{BoxError, PluginError};
use crate::mailbox::Site;
use crate::plugin::wiring::{Addressable, Construct};
use crate::plugin::{Ctx, Need, Plugin};
use crate::worker::{Blueprint, Description};

/// Chooses an engine's plugins and settings. The order of calls does not matter.
#[derive(Default)]
#[must_use = "nothing runs until `start` is called"]
pub struct EngineBuilder {
    discover: bool,
    by_type: Vec<fn() -> Blueprint>,
    pub(crate) handed_over: Vec<Blueprint>,
    without_log: bool,
    #[cfg(feature = "config")]
    config_file: Option<std::path::PathBuf>,
    /// Each is named as the file's `connect` names it.
    #[cfg(feature = "config")]
    connectors: Vec<Blueprint>,
    handle_signals: bool,
    bus: Option<Arc<EventEngine>>,
    ambience: Ambience,
    settings: Settings,
    #[cfg(feature = "testing")]
    pub(crate) time: Option<Arc<crate::base::virtual_time::VirtualTime>>,
    #[cfg(feature = "testing")]
    pub(crate) record: Arc<crate::testing::Record>,
}

/// Which plugins.
impl EngineBuilder {
    /// Takes every `#[plugin]` in the program that is not `manual`.
    ///
    /// A crate that no source line names is not linked, and registers nothing. Write
    /// `use that_crate as _;`.
    pub fn discover(mut self) -> Self {
        self.discover = true;
        self
    }

    /// Takes `P`, and the types it depends on, and theirs.
    pub fn with<P: Construct>(mut self) -> Self {
        self.by_type.push(Blueprint::constructed::<P>);
        self
    }

    /// Takes a plugin that is already built. It replaces the one of the same type and name that
    /// [`discover`](Self::discover) or [`with`](Self::with) would take.
    pub fn plugin<P: Plugin + Send>(self, plugin: P) -> Self {
        self.plugin_as(P::name(), plugin)
    }

    /// [`plugin`](Self::plugin), under a name of your choice.
    pub fn plugin_as<P: Plugin + Send>(mut self, name: &str, plugin: P) -> Self {
        self.handed_over.push(Blueprint::built(name, plugin));
        self
    }

    /// Takes a plugin that `build` makes on the plugin's worker: once for each instance of a pool,
    /// and again for each restart.
    pub fn plugin_with<P: Plugin>(
        mut self,
        name: &str,
        build: impl Fn(&Ctx<P>) -> Result<P, BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.handed_over.push(Blueprint::made(name, build));
        self
    }

    /// Takes a `P` for each `[[sources]]` entry of the [file](Self::config_file) that has this
    /// `connect`. The entry's `key` is the plugin's name, and its `params` are the plugin's `config`.
    #[cfg(feature = "config")]
    pub fn source<P: Construct>(mut self, connect: &str) -> Self {
        self.connectors.push(Blueprint { name: connect.into(), ..Blueprint::constructed::<P>() });
        self
    }

    /// Leaves out the built-in [`LogPlugin`]. Subscribe to `eLog` yourself, or failures go unseen.
    pub fn without_log(mut self) -> Self {
        self.without_log = true;
        self
    }

    /// Chooses the plugin that `deps` and `get` mean by a service, or a type, that several have.
    pub fn provider<S: ?Sized + Addressable>(mut self, name: &str) -> Self {
        self.settings.chosen.insert(TypeId::of::<S>(), (type_name::<S>(), name.to_owned()));
        self
    }
}

/// Settings for one plugin, over what its attribute says. The name must be in the engine at start.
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

    /// Puts the plugin on a shared worker, the same one as all others of `group`.
    pub fn shared_with(mut self, name: &str, group: &str) -> Self {
        self.for_plugin(name).group = Some(group.to_owned());
        self
    }

    /// Has `deps` and `get` mean this plugin by the service, unless another has been chosen.
    #[cfg(feature = "testing")]
    pub(crate) fn prefer(&mut self, service: crate::envelope::TypeTag, name: &str) {
        self.settings.chosen.entry(service.id).or_insert((service.name, name.to_owned()));
    }

    fn for_plugin(&mut self, name: &str) -> &mut Override {
        self.settings.overrides.entry(name.to_owned()).or_default()
    }
}

/// Settings for the engine.
impl EngineBuilder {
    /// Reads this TOML file at the start. Its table `[plugins.<name>]` holds a plugin's `config`,
    /// and the engine's own keys `enable`, `mailbox` and `pool`. Its `[[sources]]` [add plugins](Self::source).
    /// Anything else in it is an error.
    #[cfg(feature = "config")]
    pub fn config_file(mut self, path: impl Into<std::path::PathBuf>) -> Self {
        self.config_file = Some(path.into());
        self
    }

    /// Uses an existing ek-event engine as the bus. `start` starts it; only
    /// [`close_all`](MainEngine::close_all) stops it.
    pub fn bus(mut self, bus: impl Into<Arc<EventEngine>>) -> Self {
        self.bus = Some(bus.into());
        self
    }

    /// Runs plugins inside this tokio runtime. Without it they use the multi-thread runtime that
    /// `start` is called in, or else one that the engine starts.
    #[cfg(feature = "tokio")]
    pub fn tokio(mut self, runtime: tokio::runtime::Handle) -> Self {
        self.ambience.handle = Some(runtime);
        self
    }

    /// Handles SIGINT and SIGTERM from the start, and not only once [`run`](MainEngine::run) is
    /// called. One that comes earlier then makes `run` close at once, and does not end the process.
    pub fn handle_signals(mut self) -> Self {
        self.handle_signals = true;
        self
    }

    /// Times every handler, for the percentiles in [`stats`](MainEngine::stats).
    #[cfg(feature = "latency")]
    pub fn measure_latency(mut self) -> Self {
        self.settings.measure_latency = true;
        self
    }

    /// Sets the number of shared workers, which is at least one. Default: one for each core.
    pub fn workers(mut self, count: usize) -> Self {
        self.settings.workers = Some(count.max(1));
        self
    }

    /// Parks a waiting thread at once. By default it first spins and yields for up to 60 µs, for as
    /// long as that pays, which makes asks between busy plugins many times faster.
    pub fn without_spinning(mut self) -> Self {
        self.settings.limits.linger = Linger::Never;
        self
    }

    /// Sets how many messages a mailbox may hold when mail cannot wait. Default: 1,048,576.
    pub fn overdraft(mut self, limit: usize) -> Self {
        self.settings.limits.overdraft = limit;
        self
    }

    /// Sets the deadline of an ask that has no `.timeout` of its own. Default: 5 s.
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

    /// Sets the deadline of `close`, `run`, `remove_plugin` and dropping. Default: 30 s.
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

impl EngineBuilder {
    /// Starts every plugin, or none: after a failure, those already started are stopped in reverse.
    pub fn start(mut self) -> Result<MainEngine, PluginError> {
        let no_thread = |error| PluginError::StartFailed {
            plugin: "the engine".into(),
            reason: format!("{error}"),
        };
        self.ambience.capture();
        let mut problems = Vec::new();
        let (settings, plugins) = self.configured(&mut problems);
        // From here on only the engine holds a value that was handed over.
        self.handed_over.clear();
        problems.into_iter().try_for_each(Err)?;
        let core = Arc::new(Core {
            threads: Arc::new(Threads::new(self.ambience).map_err(no_thread)?),
            hub: Hub::new(Site::new(self.settings.limits), Bus::attach(self.bus)),
            registry: Mutex::new(Registry::new(self.settings.workers.unwrap_or_else(cores))),
            settings,
            watchdog: Watchdog::new(),
            signals: OnceLock::new(),
            close_by: Deadline::after(Duration::MAX),
            closed: OnceLock::new(),
        });
        #[cfg(feature = "testing")]
        self.time.into_iter().for_each(|time| drop(core.hub.site.time.set(time)));
        // From here on, an early return closes the engine by dropping it.
        let engine = MainEngine::new(core.clone());
        core.watchdog.start(&core).map_err(no_thread)?;
        if self.handle_signals {
            core.handle_signals()?;
        }
        core.start_all(plugins)?;
        Ok(engine)
    }

    /// [`start`](Self::start), without blocking the caller's executor.
    pub async fn start_async(mut self) -> Result<MainEngine, PluginError> {
        self.ambience.capture();
        unblock(|| self.start()).await
    }

    /// Finds every problem with the plugins, their wiring and their settings, and starts nothing.
    ///
    /// The error is [`PluginError::Problems`]. It has all that would stop [`start`](Self::start)
    /// before a plugin runs, and each event type that is published to nobody.
    pub fn check(&self) -> Result<(), PluginError> {
        let mut problems = Vec::new();
        find_unheard(&self.dry_run(&mut problems), &mut problems);
        if problems.is_empty() { Ok(()) } else { Err(PluginError::Problems(problems)) }
    }

    /// The plugins' wiring, as far as it can be made out in spite of any [problem](Self::check).
    pub fn graph(&self) -> Graph {
        Graph::of(&self.dry_run(&mut Vec::new()))
    }

    fn dry_run(&self, problems: &mut Vec<PluginError>) -> Plan {
        let (settings, plugins) = self.configured(problems);
        let mut registry = Registry::new(settings.workers.unwrap_or_else(cores));
        registry.plan(&settings, &Site::new(settings.limits), &plugins, problems)
    }

    #[cfg_attr(not(feature = "config"), expect(unused_mut))]
    fn configured(
        &self,
        problems: &mut Vec<PluginError>,
    ) -> (Settings, Vec<(Blueprint, Arc<Description>)>) {
        let (mut settings, mut plugins) = (self.settings.clone(), self.gather());
        #[cfg(all(feature = "config", feature = "testing"))]
        {
            settings.under_test = self.time.is_some();
        }
        #[cfg(feature = "config")]
        if let Some(path) = &self.config_file
            && let Err(error) = settings.apply_file(path, &self.connectors, &mut plugins, problems)
        {
            problems.push(error);
            return (settings, plugins);
        }
        for (plugin, description) in &plugins {
            problems.extend(settings.check_config(plugin, description).err());
        }
        (settings, plugins)
    }

    fn gather(&self) -> Vec<(Blueprint, Arc<Description>)> {
        let mut plugins = self.handed_over.clone();
        if !self.without_log {
            plugins.push(Blueprint::made(LogPlugin::name(), |_| Ok(LogPlugin)));
        }
        let mut descriptions = HashMap::new();
        let mut describe = |plugin: &Blueprint| -> Arc<Description> {
            descriptions
                .entry((plugin.kind.id, plugin.describe as usize))
                .or_insert_with(|| Arc::new((plugin.describe)()))
                .clone()
        };
        let mut taken: HashSet<_> =
            plugins.iter().map(|it| (it.kind.id, it.name.clone())).collect();
        let found = inventory::iter::<Registration>
            .into_iter()
            .filter_map(|it| it.0)
            .filter(|_| self.discover);
        let wanted = self.by_type.iter().copied().chain(found).map(|blueprint| blueprint());
        plugins.extend(wanted.filter(|it| taken.insert((it.kind.id, it.name.clone()))));

        // `with` also takes what its types depend on, unless the engine has that type already.
        let mut present: HashSet<_> = plugins.iter().map(|it| it.kind.id).collect();
        let fakes = plugins.iter().filter(|it| describe(it).options.is_fake);
        let (mut open, mut followed) =
            (self.by_type.clone(), fakes.map(|it| it.kind.id).collect::<HashSet<_>>());
        while let Some(plugin) = open.pop().map(|blueprint| blueprint()) {
            if followed.insert(plugin.kind.id) {
                open.extend(describe(&plugin).deps.iter().filter_map(|dep| match dep.0 {
                    Need::One(_, blueprint) => blueprint,
                    _ => None,
                }));
                plugins.extend(present.insert(plugin.kind.id).then_some(plugin));
            }
        }
        plugins
            .into_iter()
            .map(|plugin| {
                let description = describe(&plugin);
                (plugin, description)
            })
            .collect()
    }
}

impl fmt::Debug for EngineBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EngineBuilder").field("discover", &self.discover).finish_non_exhaustive()
    }
}
