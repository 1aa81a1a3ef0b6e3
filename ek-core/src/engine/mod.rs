//! The host: finds plugins, starts them in order, changes them while running, and closes them.

mod builder;
mod candidate;
mod change;
mod changing;
mod claims;
#[cfg(feature = "config")]
mod configure;
mod core;
mod entry;
mod gather;
mod graph;
mod handle;
#[cfg(feature = "inspect")]
pub(crate) mod inspect;
mod log;
#[cfg(feature = "metrics")]
mod metrics;
mod needs;
mod order;
mod paused;
mod plan;
mod registry;
#[cfg(feature = "config")]
mod reload;
mod replace;
mod settings;
mod settle;
mod signals;
#[cfg(feature = "simulation")]
mod simulated;
#[cfg(feature = "simulation")]
mod simulation;
mod slots;
mod spec;
mod start;
mod stats;
mod stop;
mod stop_order;
mod storing;
mod tally;
#[cfg(feature = "simulation")]
mod under_test;
mod watchdog;

pub use builder::EngineBuilder;
#[cfg(feature = "simulation")]
pub(crate) use builder::Pace;
pub use graph::Graph;
pub use handle::MainEngine;
pub use log::LogPlugin;
#[cfg(feature = "config")]
pub use reload::Reloaded;
#[cfg(feature = "simulation")]
pub use simulation::Simulation;
pub use spec::PluginSpec;
pub use stats::{KeyStats, Latency, PluginStats, RouteStats, Stats};
