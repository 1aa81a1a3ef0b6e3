//! A plugin host. Annotate a struct, and it runs as an actor that is started in dependency order
//! and loses no mail.
//!
//! ```
//! use ek_core::prelude::*;
//!
//! #[plugin]
//! #[derive(Default)]
//! struct Counter(u64);
//!
//! #[handlers]
//! impl Counter {
//!     #[on_req]
//!     fn add(&mut self, amount: u64) -> u64 {
//!         self.0 += amount;
//!         self.0
//!     }
//! }
//!
//! fn main() -> Result<(), BoxError> {
//!     let engine = MainEngine::builder().with::<Counter>().start()?;
//!     assert_eq!(engine.get::<Counter>()?.add(2).wait()?, 2);
//!     Ok(engine.close()?)
//! }
//! ```
//!
//! Start with [`macro@plugin`], [`macro@handlers`] and [`MainEngine`]. The guide, the attribute
//! reference and the promises are in the repository's `docs` folder.

mod actor;
mod call;
mod config;
mod engine;
mod error;
mod mailbox;
mod message;
#[cfg(test)]
mod models;
mod plugin;
mod routing;
mod runtime;
mod sources;
mod store;
mod sync;
#[cfg(feature = "simulation")]
pub mod testing;
mod time;

#[doc(hidden)]
#[path = "macro_support.rs"]
pub mod __private;

pub use ek_core_macros::{
    handlers, new, on_config, on_event, on_notice, on_req, on_signal, on_start, on_stop, on_timer,
    plugin, service,
};
/// The bus. Re-exported so that an application need not match its version.
pub use ek_event;

/// An event loop for descriptors, timers and signals, which needs no engine. Plugins get the same
/// events as mail: see [`Ctx::every`] and its neighbours.
pub mod reactor {
    pub use ek_reactor::*;
}

/// Snapshots of a running engine, with its traffic and its waits. Start with [`Inspector`](inspect::Inspector).
#[cfg(feature = "inspect")]
pub mod inspect {
    pub use crate::engine::inspect::{
        Edge, EnginePhase, Failure, Inspector, Measured, Measuring, PluginSnapshot, Snapshot,
        Status,
    };
}

pub use call::{AskCall, Keyed, OrReturn, Refused, Relay, SendCall, Stub};
pub use config::Config;
#[cfg(feature = "config")]
pub use config::duration;
#[cfg(feature = "config")]
pub use engine::Reloaded;
#[cfg(feature = "simulation")]
pub use engine::Simulation;
pub use engine::{
    EngineBuilder, Graph, KeyStats, Latency, LogPlugin, MainEngine, PluginSpec, PluginStats,
    RouteStats, Stats,
};
pub use error::{
    AskError, BoxError, Cause, PartlyFailed, PluginError, SendError, Undone, UserError,
};
pub use mailbox::{Counts, Overflow, PluginState};
pub use message::{Broadcast, Envelope, Key, Message, Reply, Route};
pub use plugin::bounds::{Addressable, AllOf, DependencyOf, OptionalOf, PublishedBy, Service};
pub use plugin::handlers::Construct;
pub use plugin::methods::{Method, Methods, Visitor};
pub use plugin::{Ctx, Dep, HasKey, OnPanic, Options, Plugin, PluginContext, Producer, Watch};
pub use routing::{DeadLetter, Level, LogRecord, PluginEvent};
pub use runtime::StopToken;
pub use store::{Persist, Readable, Store, Stored, Write};

/// What most programs need: `use ek_core::prelude::*;`.
pub mod prelude {
    pub use ek_core_macros::{
        handlers, new, on_config, on_event, on_notice, on_req, on_signal, on_start, on_stop,
        on_timer, plugin, service,
    };

    pub use crate::Stub as _;
    pub use crate::{
        AskError, BoxError, Ctx, MainEngine, PluginError, PluginState, Reply, SendError,
    };
}
