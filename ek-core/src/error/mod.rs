//! What can go wrong: one error type for sends, one for asks, one for the engine's own work.
//! Every message names the plugins involved.

mod batch;
mod calls;
mod engine;
mod fault;

pub use batch::PartlyFailed;
pub use calls::{AskError, Cause, SendError};
pub use engine::{PluginError, Undone};
pub use fault::{BoxError, UserError};
pub(crate) use fault::{Fault, describe, escaped, nearest};
