//! A message from its making to its acceptance or its reply: the calls that users hold, and how they
//! wait. Nothing here knows how a plugin is built or run.

mod ask;
mod delivery;
mod key;
mod keyed;
mod link;
mod refused;
mod relay;
mod send;
mod sleep;
mod timeout;
mod wait;

pub use ask::AskCall;
pub use keyed::Keyed;
pub use link::{Link, Stub};
pub use refused::{OrReturn, Refused};
pub use relay::Relay;
pub use send::SendCall;
