//! Runs one instance of a plugin, from its constructor to its `Drop`. The same future does so on a
//! thread of its own and on a shared worker. Nothing here knows of other plugins or of the engine.

mod blueprint;
mod desk;
mod instance;
mod life;
mod observe;
mod pace;
mod placement;

pub use blueprint::Blueprint;
pub(crate) use blueprint::{Description, Recipe};
pub(crate) use instance::Instance;
pub use instance::PluginState;
pub(crate) use observe::Timings;
pub(crate) use placement::{Spot, Workers};
