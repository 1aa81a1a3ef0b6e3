//! Turns what a builder has gathered into a running engine, or checks it without starting one.

use std::io;
use std::sync::Arc;

use super::EngineBuilder;
#[cfg(feature = "simulation")]
use super::Pace;
use crate::actor::Factory;
use crate::config::ConfigFile;
use crate::engine::candidate::Candidate;
#[cfg(feature = "config")]
use crate::engine::configure::Catalog;
use crate::engine::core::Core;
use crate::engine::gather::{gather, rename};
use crate::engine::graph::Graph;
use crate::engine::handle::MainEngine;
use crate::engine::log::LogPlugin;
use crate::engine::plan::{Plan, find_unheard};
use crate::engine::registry::Registry;
use crate::engine::settings::Settings;
use crate::engine::watchdog;
use crate::error::{Fault, PluginError};
use crate::mailbox::EngineState;
use crate::plugin::Plugin;
use crate::routing::Router;
use crate::runtime::{Spawner, unblock};
use crate::time::Clock;

impl EngineBuilder {
    /// Starts every plugin, or none: after a failure, those already started are stopped in reverse.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// # fn main() -> Result<(), BoxError> {
    /// let engine = MainEngine::builder().with::<Risk>().start()?;
    /// engine.close()?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// The first mistake in the plugins, their wiring or their settings, before any has run.
    /// [`PluginError::StartFailed`] if a constructor or an `on_start` fails, panics or takes too long.
    pub fn start(mut self) -> Result<MainEngine, PluginError> {
        let no_thread = |error| PluginError::start_failed("the engine", Fault::of(error));
        self.environment.capture();
        let mut problems = Vec::new();
        let chosen = self.choose(&mut problems);
        let (settings, plugins) = (chosen.settings, chosen.plugins);
        // From here on only the engine holds a value that was handed over.
        self.handed_over.clear();
        problems.into_iter().try_for_each(Err)?;
        let spawner = Spawner::new(std::mem::take(&mut self.environment)).map_err(no_thread)?;
        let clock = Clock::start().map_err(no_thread)?;
        let virtual_clock = self.virtual_clock(&spawner).map_err(no_thread)?;
        let state = EngineState::new(settings.limits, clock, virtual_clock);
        let core = Core::new(settings, Router::new(state, self.bus), spawner);
        #[cfg(feature = "simulation")]
        core.take_reviews();
        #[cfg(feature = "inspect")]
        core.allow_inspection();
        // From here on, an early return closes the engine by dropping it.
        let engine = MainEngine::new(core.clone());
        watchdog::start(&core).map_err(no_thread)?;
        core.registry().file = chosen.file;
        #[cfg(feature = "config")]
        core.prepare_reloads(chosen.catalog);
        #[cfg(all(unix, feature = "config"))]
        if self.reload_on_sighup {
            core.reload_on_sighup()?;
        }
        if self.handle_signals {
            core.handle_signals()?;
        }
        self.store.map_or(Ok(()), |open| core.open_store(open))?;
        core.start_all(plugins)?;
        #[cfg(feature = "config")]
        core.allow_reloads();
        Ok(engine)
    }

    #[cfg(not(feature = "simulation"))]
    fn virtual_clock(&self, _: &Arc<Spawner>) -> io::Result<Option<Arc<Clock>>> {
        Ok(None)
    }

    #[cfg(feature = "simulation")]
    fn virtual_clock(&self, spawner: &Arc<Spawner>) -> io::Result<Option<Arc<Clock>>> {
        use crate::runtime::Simulator;
        let simulator = match self.pace {
            Pace::Live => return Ok(None),
            Pace::Test => Simulator::for_test(spawner)?,
            Pace::Simulation { seed } => {
                Simulator::driven(seed, self.settings.settle_timeout, spawner)
            }
        };
        let date = self.opening_time.unwrap_or_else(std::time::SystemTime::now);
        Ok(Some(Clock::simulated(simulator, date)))
    }

    /// [`start`](Self::start)s the engine and [`run`](MainEngine::run)s it. SIGINT and SIGTERM are
    /// handled from the first, so one that comes during the start drains the engine too.
    ///
    /// ```no_run
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// # fn main() -> Result<(), BoxError> {
    /// MainEngine::builder().discover().run()?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As for [`start`](Self::start) and [`close`](MainEngine::close).
    pub fn run(self) -> Result<(), PluginError> {
        self.handle_signals().start()?.run()
    }

    /// [`start`](Self::start), without blocking the caller's executor.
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
    /// As for [`start`](Self::start).
    pub async fn start_async(mut self) -> Result<MainEngine, PluginError> {
        self.environment.capture();
        unblock(|| self.start()).await
    }

    /// Finds every problem with the plugins, their wiring and their settings, and starts nothing.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// # fn main() -> Result<(), BoxError> {
    /// let problems = MainEngine::builder().with::<Risk>().mailbox("rsik", 64).check().unwrap_err();
    /// assert!(problems.to_string().contains("rsik"));
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`PluginError::Problems`], with all that would stop [`start`](Self::start) before a plugin runs, and each event
    /// type that is published to nobody.
    pub fn check(&self) -> Result<(), PluginError> {
        let mut problems = Vec::new();
        find_unheard(&self.dry_run(&mut problems), &mut problems);
        if problems.is_empty() { Ok(()) } else { Err(PluginError::Problems(problems)) }
    }

    /// The plugins' wiring, as far as it can be made out in spite of any [problem](Self::check).
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// # fn main() -> Result<(), BoxError> {
    /// println!("{}", MainEngine::builder().with::<Risk>().graph().mermaid());
    /// # Ok(()) }
    /// ```
    pub fn graph(&self) -> Graph {
        Graph::of(&self.dry_run(&mut Vec::new()))
    }

    fn dry_run(&self, problems: &mut Vec<PluginError>) -> Plan {
        let Chosen { settings, plugins, file, .. } = self.choose(problems);
        let state = EngineState::new(settings.limits, Clock::unstarted(), None);
        let mut registry = Registry::default();
        registry.file = file;
        registry.plan(&settings, &state, &plugins, problems)
    }

    /// Gathers the plugins, applies the file, and checks every plugin's settings.
    fn choose(&self, problems: &mut Vec<PluginError>) -> Chosen {
        let mut factories = self.handed_over.clone();
        if !self.without_log {
            factories.push(Factory::from_value(LogPlugin::name(), Box::new(LogPlugin)));
        }
        let mut gathered = gather(factories, &self.by_type, self.discover);
        problems.extend(
            self.renamed.iter().filter_map(|(path, name)| rename(&mut gathered, path, name).err()),
        );
        let candidate = |(factory, descriptor): (Factory, _)| {
            let said = self.settings.overrides.get(&*factory.name).cloned();
            Candidate::new(factory, descriptor, said.unwrap_or_default())
        };
        #[cfg_attr(not(feature = "config"), expect(unused_mut))]
        let mut chosen = Chosen {
            settings: self.settings.clone(),
            plugins: gathered.into_iter().map(candidate).collect(),
            file: None,
            #[cfg(feature = "config")]
            catalog: self.catalog.clone(),
        };
        #[cfg(feature = "config")]
        {
            let Chosen { settings, plugins, file, catalog } = &mut chosen;
            catalog.names = plugins.iter().map(|it| it.name().clone()).collect();
            match catalog.apply(settings, plugins, problems) {
                Ok(read) => *file = read,
                Err(error) => {
                    problems.push(error);
                    return chosen;
                }
            }
        }
        let file = chosen.file.as_ref();
        problems.extend(chosen.plugins.iter().filter_map(|plugin| plugin.check_config(file).err()));
        chosen
    }
}

/// What an engine starts with.
struct Chosen {
    settings: Settings,
    plugins: Vec<Candidate>,
    file: Option<ConfigFile>,
    #[cfg(feature = "config")]
    catalog: Catalog,
}
