//! What may cross between a host and its child. Each side is the other's mirror: it takes mail for what the other
//! has, and delivers what the other sends.

mod events;
mod outline;
mod services;
mod side;
mod terms;

pub(crate) use events::Failures;
pub(crate) use outline::{Hello, Outline};
pub(crate) use services::{Providers, Started};
pub(crate) use side::{Outgoing, Side, conclude};
pub use terms::{Contract, Terms};
