//! The host: finds plugins, starts them in order, changes them while running, and closes them.

mod builder;
mod configure;
mod graph;
mod handle;
mod log;
#[cfg(feature = "metrics")]
mod metrics;
mod order;
mod plan;
mod registry;
mod settle;
mod signals;
mod start;
mod stats;
mod stop;
#[cfg(feature = "testing")]
mod under_test;
mod watchdog;

use std::any::TypeId;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

pub use builder::EngineBuilder;
pub use graph::Graph;
pub use handle::MainEngine;
pub use log::LogPlugin;
pub use stats::{Latency, PluginStats, RouteStats, Stats};

use crate::address::Hub;
use crate::base::Deadline;
use crate::base::caller::Caller;
use crate::base::sync::locked;
use crate::base::threads::Threads;
use crate::config::ConfigFile;
use crate::error::PluginError;
use crate::mailbox::Limits;
use registry::Registry;
use watchdog::Watchdog;

/// What the application has said on the builder, apart from which plugins there are.
#[derive(Clone)]
struct Settings {
    #[cfg(feature = "latency")]
    measure_latency: bool,
    #[cfg(feature = "config")]
    under_test: bool,
    limits: Limits,
    start_timeout: Duration,
    settle_timeout: Duration,
    close_timeout: Duration,
    alarm_after: Duration,
    workers: Option<usize>,
    overrides: HashMap<String, Override>,
    file: Option<ConfigFile>,
    /// The plugins that the file has taken out, sorted.
    switched_off: Vec<String>,
    /// The plugin chosen for a type or service that several have.
    chosen: HashMap<TypeId, (&'static str, String)>,
}

/// What the application has said about one plugin, over what its type says.
#[derive(Clone, Default)]
struct Override {
    mailbox: Option<usize>,
    pool: Option<usize>,
    group: Option<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            #[cfg(feature = "latency")]
            measure_latency: false,
            #[cfg(feature = "config")]
            under_test: false,
            limits: Limits::default(),
            start_timeout: Duration::from_secs(30),
            settle_timeout: Duration::from_secs(30),
            close_timeout: Duration::from_secs(30),
            alarm_after: Duration::from_secs(5),
            workers: None,
            overrides: HashMap::new(),
            file: None,
            switched_off: Vec::new(),
            chosen: HashMap::new(),
        }
    }
}

/// One engine. Its lock is never held while a plugin is waited for, so any thread may call in.
struct Core {
    hub: Arc<Hub>,
    threads: Arc<Threads>,
    settings: Settings,
    registry: Mutex<Registry>,
    watchdog: Watchdog,
    signals: OnceLock<Result<(), PluginError>>,
    close_by: Deadline,
    closed: OnceLock<Result<(), PluginError>>,
}

impl Core {
    fn registry(&self) -> MutexGuard<'_, Registry> {
        locked(&self.registry)
    }

    /// The plugin or producer of this engine that is running on this thread.
    fn insider(&self) -> Option<Caller> {
        Some(Caller::current()).filter(|caller| caller.engine == self.hub.site.id)
    }
}
