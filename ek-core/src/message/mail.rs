//! A message as it sits in a mailbox, with its type erased. Small payloads need no allocation.

use super::{Event, Payload, Trace, oneshot};

/// One message. Without `tracing` it is the size of a cache line.
#[derive(Default)]
pub(crate) struct Mail {
    /// `None` once it has been taken.
    pub(crate) payload: Option<Payload>,
    pub(crate) reply_to: Option<oneshot::Sender>,
    /// An index into the receiver's routes.
    pub(crate) route: u32,
    pub(crate) trace: Trace,
}

impl Mail {
    #[inline]
    pub(crate) fn new<T: Send + 'static>(route: u32, payload: T) -> Self {
        Self::carrying(route, Payload::new(payload))
    }

    #[inline]
    pub(crate) fn carrying(route: u32, payload: Payload) -> Self {
        Self { payload: Some(payload), reply_to: None, route, trace: Trace::current() }
    }

    /// Moves the message out, and leaves one with no payload.
    #[inline]
    pub(crate) fn take(&mut self) -> Self {
        std::mem::replace(self, Self { route: self.route, ..Self::default() })
    }

    #[inline]
    pub(crate) fn event(&self) -> Option<&Event> {
        self.payload.as_ref()?.get()
    }

    /// Whether it is a request whose asker has given up.
    #[inline]
    pub(crate) fn has_expired(&self) -> bool {
        self.reply_to.is_some_and(|asker| !asker.is_wanted())
    }
}
