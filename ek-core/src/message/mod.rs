//! One message: its route, its payload, and the way back to whoever asked.
//! Nothing here knows where mail is queued or who runs it.

mod bounds;
mod envelope;
mod event;
mod held;
mod key;
mod mail;
pub(crate) mod oneshot;
mod payload;
mod reply;
mod route;
mod trace;
mod undelivered;

pub use bounds::{Broadcast, Message};
pub use envelope::Envelope;
pub(crate) use event::{Event, Share, outgoing};
pub(crate) use held::{HeldAnswer, hold_replies};
pub use key::Key;
pub(crate) use key::{AnyKey, KeyOf};
pub(crate) use mail::Mail;
pub(crate) use payload::Payload;
pub use reply::Reply;
pub use route::Route;
pub(crate) use route::{Inline, LOG_TOPIC, RouteKind, TypeTag};
pub(crate) use trace::Trace;
pub(crate) use undelivered::Undelivered;
