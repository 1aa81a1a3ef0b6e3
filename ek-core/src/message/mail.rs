//! A message as it sits in a mailbox, with its type erased. Small payloads need no allocation.

use std::sync::Arc;

use ek_event::EventData;

use super::{Payload, Trace, oneshot};

/// What a request, a notice or a reply can carry: any type that is `Send + 'static`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be sent to or from a plugin",
    label = "this crosses threads, so it must be `Send + 'static`",
    note = "use owned, thread-safe types: `Arc` for `Rc`, `Box<dyn Trait + Send>` for `Box<dyn Trait>`"
)]
pub trait Message: Send + 'static {}

#[diagnostic::do_not_recommend]
impl<T: Send + 'static> Message for T {}

/// What an event can carry: any type that is `Send + Sync + 'static`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be broadcast",
    label = "subscribers share one payload, so it must be `Sized + Send + Sync + 'static`",
    note = "use `String` for `str`, `Arc` for `Rc`, and `Mutex` or an atomic for `Cell` or `RefCell`"
)]
pub trait Broadcast: Send + Sync + Sized + 'static {}

#[diagnostic::do_not_recommend]
impl<T: Send + Sync + 'static> Broadcast for T {}

/// The payload of a broadcast, which its subscribers share.
#[derive(Clone)]
pub(crate) struct Event {
    pub(crate) data: EventData,
    /// `None` for one that was published by type.
    pub(crate) topic: Option<Arc<str>>,
}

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
        Self {
            payload: Some(Payload::new(payload)),
            reply_to: None,
            route,
            trace: Trace::current(),
        }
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
