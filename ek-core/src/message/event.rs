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

/// What can be done with the payload that came with it from [`outgoing`].
pub(crate) type Share = &'static Sharing;

pub(crate) struct Sharing {
    /// Takes the payload, and makes it fit to share.
    pub(crate) share: fn(&mut Option<Payload>) -> EventData,
    /// Turns a payload that nobody got back into the value that its sender gave.
    pub(crate) restore: fn(&mut Option<Payload>),
}

/// The payload of an event that is about to be sent, and how to share it.
#[inline]
pub(crate) fn outgoing<T: Broadcast>(event: T) -> (Payload, Share) {
    let sharing = const { &Sharing { share: share::<T>, restore: restore::<T> } };
    if Payload::fits::<T>() {
        (Payload::new(event), sharing)
    } else {
        (Payload::new(Event { data: Arc::new(event), topic: None }), sharing)
    }
}

fn share<T: Broadcast>(payload: &mut Option<Payload>) -> EventData {
    const SENT: &str = "an event is sent once";
    if Payload::fits::<T>() {
        Arc::new(Payload::take::<T>(payload).expect(SENT))
    } else {
        Payload::take::<Event>(payload).expect(SENT).data
    }
}

fn restore<T: Broadcast>(payload: &mut Option<Payload>) {
    if let Some(event) = Payload::take::<Event>(payload) {
        *payload = event.data.downcast::<T>().ok().and_then(Arc::into_inner).map(Payload::new);
    }
}
