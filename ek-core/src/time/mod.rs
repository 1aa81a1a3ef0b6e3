//! Time, real or virtual: alarms for calls' deadlines, plugins' timers, and the engine's own waits.

mod blocking;
mod chains;
mod clock;
mod deadline;
mod sleep;
#[cfg(feature = "simulation")]
mod virtual_time;

pub(crate) use blocking::Blocker;
pub(crate) use chains::{CHAINS_FOR, Chains};
pub(crate) use clock::{Alarm, Clock, after};
pub(crate) use deadline::Deadline;
#[cfg(feature = "simulation")]
pub(crate) use virtual_time::Until;
