//! Time, real or virtual: alarms for calls' deadlines, plugins' timers, and the engine's own waits.

mod clock;
mod deadline;
mod sleep;

pub(crate) use clock::{Alarm, Clock, after};
pub(crate) use deadline::Deadline;
