//! What may cross between a host and its child. Each side is the other's mirror: it takes mail for what the other
//! has, and delivers what the other sends.

mod events;
mod outline;
mod services;
mod side;
mod terms;

pub(crate) use events::{BATCH, Failures, Publisher};
pub(crate) use outline::{Hello, Outline};
pub(crate) use services::{Providers, Started};
pub(crate) use side::{Outgoing, Side, conclude};
pub use terms::{Contract, Terms};

/// All that is known of a notice or an event that has failed in a child in Rust.
const HANDLER_FAILED: &str = "the handler has failed, and has logged why";
