//! Timers, signals, descriptors and paths as mail. Nothing here knows what a plugin is, or runs a
//! plugin's code.

mod event_thread;
mod trigger;
mod watches;

pub(crate) use trigger::{Callback, Fired, Firings, Hold, Recurrence, TickGate, Trigger};
pub(crate) use watches::{Lifetime, WatchKey, Watches};
