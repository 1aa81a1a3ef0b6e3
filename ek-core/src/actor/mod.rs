//! Runs one instance of a plugin, from its constructor to its `Drop`. Nothing here knows of other
//! plugins or of the engine.
//!
//! ```text
//!   cell         the task that the scheduler runs; it polls one of these two at a time
//!    ├─ host        the loop over mail, which is the only code compiled for each plugin type
//!    │   ├─ inbox      takes a message, and afterwards counts it and answers its asker
//!    │   └─ concurrent overlaps the handlers that allow it
//!    └─ supervisor  starts, restarts and stops the plugin
//!        ├─ pause      carries out the orders of a replacement or a reload
//!        ├─ keyed      makes and retires the instances of a keyed plugin
//!        └─ saving     loads and saves a persistent one
//! ```

mod cell;
mod concurrent;
mod factory;
mod held;
mod host;
mod inbox;
mod keyed;
mod occupant;
mod orders;
mod pause;
mod saving;
mod scheduler;
mod shared;
mod supervisor;

pub use factory::Registration;
pub(crate) use factory::{Descriptor, Factory};
pub(crate) use orders::{Make, Order, Orders, Successor, Value};
pub(crate) use scheduler::{Home, Scheduler};
