//! A broadcast's payload, on its way out and in its subscribers' mailboxes.
//!
//! Subscribers share one payload, in an `Arc`. That costs an allocation which another core frees, so
//! a small event is not shared until it is known to need it. One with a single subscriber travels in
//! the mail itself, as a notice does.

use std::sync::Arc;

use ek_event::EventData;

use super::{Broadcast, Payload};

/// The payload of a broadcast, which its subscribers share.
#[derive(Clone)]
pub(crate) struct Event {
    pub(crate) data: EventData,
    /// `None` for one that was published by type.
    pub(crate) topic: Option<Arc<str>>,
}

/// Takes the payload that came with it from [`outgoing`], and makes that fit to share.
pub(crate) type Share = fn(&mut Option<Payload>) -> EventData;

/// The payload of an event that is about to be sent, and how to share it.
#[inline]
pub(crate) fn outgoing<T: Broadcast>(event: T) -> (Payload, Share) {
    const SENT: &str = "an event is sent once";
    if Payload::fits::<T>() {
        (Payload::new(event), |payload| Arc::new(Payload::take::<T>(payload).expect(SENT)))
    } else {
        let event = Event { data: Arc::new(event), topic: None };
        (Payload::new(event), |payload| Payload::take::<Event>(payload).expect(SENT).data)
    }
}
