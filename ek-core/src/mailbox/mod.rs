//! One instance's bounded, ordered queue, its life cycle, and the waits around it. Nothing here
//! knows what a plugin is, or how a sender found the mailbox.
//!
//! ```text
//!   senders ──▶ [ waiters ] ──▶ [ queue ] ══ a batch at a time ══▶ receiver ──▶ handler
//!                when full         │
//!                                  └─ an idle actor is parked here; the first sender schedules it
//! ```

mod binding;
mod counts;
pub(crate) mod deadlock;
mod engine_state;
mod in_flight;
mod inner;
mod key_pressure;
mod key_room;
mod keyed;
mod lifecycle;
mod meter;
mod observe;
mod owner;
mod pause;
mod permit;
mod queue;
mod receiver;
#[cfg(feature = "inspect")]
mod sample;
mod sender;
mod shared;
#[cfg(feature = "simulation")]
mod stamps;
mod transitions;
mod vacancies;
mod waiters;
mod work;

pub(crate) use binding::{Arrival, Dormant};
pub use counts::Counts;
pub(crate) use counts::{Activity, Hook, Outcome};
pub(crate) use engine_state::{EngineState, Limits, Loss, Phase};
pub(crate) use inner::{Actor, Wants};
pub(crate) use key_pressure::{WaitingKey, is_key};
pub(crate) use key_room::{KeyRoom, OWN_ROOM};
pub(crate) use lifecycle::Handover;
pub use lifecycle::PluginState;
pub(crate) use meter::Timed;
#[cfg(feature = "simulation")]
pub(crate) use owner::find as find_instance;
pub(crate) use owner::{Listing, Owner};
pub(crate) use permit::Permit;
pub(crate) use receiver::{Front, Received, Receiver, Revival};
#[cfg(feature = "inspect")]
pub(crate) use sample::{Sample, Usage, Work};
pub(crate) use sender::{Admission, OnFull, Origin, Refusal};
pub use shared::Overflow;
pub(crate) use shared::{Mailbox, MailboxConfig};
pub(crate) use vacancies::Seeker;
