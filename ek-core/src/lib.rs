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
//! | To | See |
//! |---|---|
//! | Learn it | The [tutorial](manual::tutorial), the [concepts](manual::concepts) and the [recipes](manual::recipes), in the [`manual`] |
//! | Write a plugin | [`macro@plugin`], [`macro@handlers`], [`macro@service`] and [`Ctx`] |
//! | Start and stop a program | [`EngineBuilder`] and [`MainEngine`] |
//! | Send mail | [`AskCall`] and [`SendCall`] |
//!
//! Most examples here use one plugin, `Risk`. It has the request `reserve(u64) -> bool` and the notice `release(u64)`,
//! and it takes the event `Tick`.
//!
//! # Features
//!
//! None is on by default. An item that needs one says so.
//!
//! | Feature | Gives |
//! |---|---|
//! | `config` | Plugins' settings from a file, and reloading it |
//! | `tokio` | tokio's timers and sockets inside plugins |
//! | `persist` | State that is kept in a store |
//! | `simulation`, `testing` | A whole engine, or one plugin with fakes, on virtual time |
//! | `inspect` | Snapshots of a running engine |
//! | `tracing`, `metrics`, `latency`, `serde` | Spans, metrics, percentiles, and stats that serialise |

mod actor;
mod call;
mod config;
mod engine;
mod error;
mod mailbox;
#[cfg(all(doc, not(doctest)))]
pub mod manual;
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

/// Snapshots of a running engine, with its traffic and its waits. It needs the `inspect` feature.
#[cfg(feature = "inspect")]
pub mod inspect {
    pub use crate::engine::inspect::{
        Edge, EnginePhase, Failure, Inspector, Measured, Measuring, PluginSnapshot, Snapshot,
        Status,
    };
}

/// The traits that say what a plugin may send and depend on. Name them only in code that is generic over plugins.
pub mod bounds {
    pub use crate::config::Config;
    pub use crate::message::{Broadcast, Key, Message};
    pub use crate::plugin::HasKey;
    pub use crate::plugin::bounds::{
        Addressable, AllOf, DependencyOf, OptionalOf, PublishedBy, Service,
    };
    pub use crate::plugin::handlers::Construct;
}

/// For a plugin that carries mail to another process, as those of ek-nats and ek-process do.
pub mod bridge {
    pub use crate::call::Relay;
    pub use crate::error::PartlyFailed;
    pub use crate::plugin::methods::{Method, Methods, Visitor};
}

/// For writing a plugin without the macros. Start with [`Plugin`].
pub mod by_hand {
    pub use crate::mailbox::Overflow;
    pub use crate::message::{Envelope, Route};
    pub use crate::plugin::{Dep, OnPanic, Options, Plugin};
}

/// What [`MainEngine::stats`] gives.
pub mod stats {
    pub use crate::engine::{KeyStats, Latency, PluginStats, RouteStats, Stats};
    pub use crate::mailbox::Counts;
}

/// For migrating a `persist` plugin's state, or keeping it in a store of your own. `persist` needs the feature of that name.
pub mod storage {
    pub use crate::store::{Persist, Readable, Store, Stored, Write};
}

pub use call::{AskCall, Keyed, OrReturn, Refused, SendCall, Stub};
#[cfg(feature = "config")]
pub use config::duration;
#[cfg(feature = "config")]
pub use engine::Reloaded;
#[cfg(feature = "simulation")]
pub use engine::Simulation;
pub use engine::{EngineBuilder, Graph, LogPlugin, MainEngine, PluginSpec};
pub use error::{AskError, BoxError, Cause, PluginError, SendError, Undone, UserError};
pub use mailbox::PluginState;
pub use message::Reply;
pub use plugin::{Ctx, PluginContext, Producer, Watch};
pub use routing::{DeadLetter, Level, LogRecord, PluginEvent};
pub use runtime::StopToken;
// These short paths are public too. Each item is documented once, in its module.
#[doc(hidden)]
pub use {
    bounds::{
        Addressable, AllOf, Broadcast, Config, Construct, DependencyOf, Message, PublishedBy,
        Service,
    },
    bridge::{Method, Methods, Relay, Visitor},
    by_hand::{Dep, Envelope, OnPanic, Options, Overflow, Plugin, Route},
    stats::{Counts, Latency, PluginStats, RouteStats, Stats},
    storage::{Store, Stored},
};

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
