//! How mail finds its mailboxes: by stub, by type, by name and by topic, and from an ek-event bus.
//! Nothing here waits for room, or knows how a plugin is built or run.

mod address;
mod bus;
mod by_name;
mod directory;
mod forwarder;
mod inbound;
mod reporting;
mod reports;
mod router;
mod subscribers;

pub(crate) use address::{Address, Endpoint, NameSlot, Spread};
pub(crate) use bus::BusLink;
pub(crate) use by_name::Query;
pub use reports::{DeadLetter, Level, LogRecord, PluginEvent};
pub(crate) use router::{Channel, Router};
pub(crate) use subscribers::{Attempt, Blocked};
