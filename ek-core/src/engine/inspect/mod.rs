//! Looking at a running engine from outside its plugins' mail.
//!
//! A snapshot waits for no plugin. While anybody is measuring, each mailbox has a meter, and one thread samples them all.

mod inspector;
mod round;
mod sampler;
mod snapshot;
mod taking;
mod totals;

pub use inspector::{Inspector, Measuring};
pub use snapshot::{Edge, EnginePhase, Failure, Measured, PluginSnapshot, Snapshot, Status};
