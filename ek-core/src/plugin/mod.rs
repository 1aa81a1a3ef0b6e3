//! What a plugin is, and what it is given. Nothing here knows about the engine.

pub(crate) mod bounds;
mod bridging;
mod context;
mod definition;
pub(crate) mod handlers;
pub(crate) mod inline;
mod keyed;
mod last_input;
pub(crate) mod methods;
pub(crate) mod mobility;
mod options;
mod producer;
mod producers;
mod task;
mod timings;
mod topics;
mod watch;
mod wiring;

pub use context::{Ctx, PluginContext};
pub use definition::{Plugin, StopHook};
pub use keyed::HasKey;
pub use options::{Dep, ErasedFactory, OnPanic, Options};
pub(crate) use options::{Keying, Need, Placement};
pub use producer::Producer;
pub(crate) use task::Finished;
pub(crate) use timings::Timings;
pub use watch::Watch;
pub(crate) use {
    context::Instance,
    wiring::{Filled, Wiring},
};
