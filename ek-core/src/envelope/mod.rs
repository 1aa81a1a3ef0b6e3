//! One message: its route, its payload, and the way back to whoever asked.
//! Nothing here knows where mail is queued or who runs it.

mod mail;
mod opened;
mod payload;
mod pulse;
mod reply;
mod route;
mod run;
pub(crate) mod slot;
#[cfg(feature = "tracing")]
mod trace;

pub use mail::{Broadcast, Message};
pub(crate) use mail::{Mail, Shared};
pub use opened::Envelope;
pub(crate) use payload::Payload;
pub(crate) use pulse::{Callback, Due, Happened, Pulse};
pub use reply::Reply;
pub use route::Route;
pub(crate) use route::{Kind, LOG_TOPIC, TypeTag, is_reserved};
pub(crate) use run::{Run, Stretch};
#[cfg(feature = "tracing")]
pub(crate) use trace::Trace;
