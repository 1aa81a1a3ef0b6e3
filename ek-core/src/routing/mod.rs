//! How mail finds its mailboxes: by stub, by type, by name and by topic, and from an ek-event bus.
//! Nothing here waits for room, or knows how a plugin is built or run.

mod address;
mod attempt;
mod bus;
mod by_name;
mod channel;
mod channels;
mod directory;
mod forwarder;
mod handles;
mod inbound;
mod keys;
mod providers;
mod reporting;
mod reports;
mod router;
mod subscribers;
mod valve;

pub(crate) use address::{Address, Endpoint, NameSlot, Spread};
pub(crate) use attempt::{Attempt, Blocked};
pub(crate) use bus::BusLink;
pub(crate) use by_name::Query;
pub(crate) use channel::Channel;
pub(crate) use channels::inputs_of;
pub(crate) use handles::{FEW_TARGETS, MANY_TARGETS, cache_handles};
pub(crate) use keys::{KeyLimits, Keys, Launch, Slot};
pub(crate) use providers::Offer;
pub use reports::{DeadLetter, Level, LogRecord, PluginEvent};
pub(crate) use router::Router;
