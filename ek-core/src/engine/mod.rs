//! The host: finds plugins, starts them in order, changes them while running, and closes them.

mod builder;
mod configure;
mod core;
mod entry;
mod graph;
mod handle;
mod log;
#[cfg(feature = "metrics")]
mod metrics;
mod order;
mod plan;
mod registry;
mod settings;
mod settle;
mod signals;
mod start;
mod stats;
mod stop;
mod stop_order;
#[cfg(feature = "testing")]
mod under_test;
mod watchdog;

pub use builder::EngineBuilder;
pub use graph::Graph;
pub use handle::MainEngine;
pub use log::LogPlugin;
pub use stats::{Latency, PluginStats, RouteStats, Stats};
