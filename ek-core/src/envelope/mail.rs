//! A message as it sits in a mailbox, with its type erased. Small payloads need no allocation.

use std::sync::Arc;

use ek_event::EventData;

use super::slot::Replier;
use super::{Payload, Stretch};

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

/// The payload of a broadcast.
#[derive(Clone)]
pub(crate) struct Shared {
    pub(crate) data: EventData,
    pub(crate) topic: Option<Arc<str>>,
}

/// One cache line, without `tracing`. It is emptied and filled in place, since each move of it is a cost of every message.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Mail {
    pub(crate) payload: Option<Payload>,
    pub(crate) replier: Option<Replier>,
    /// An index into the receiver's routes.
    pub(crate) route: u32,
    #[cfg(feature = "tracing")]
    pub(crate) trace: super::Trace,
}

impl Mail {
    #[inline(always)]
    pub(crate) fn new<T: Send + 'static>(route: u32, payload: T) -> Self {
        Self {
            route,
            payload: Some(Payload::new(payload)),
            replier: None,
            #[cfg(feature = "tracing")]
            trace: super::Trace::current(),
        }
    }

    #[inline(always)]
    pub(crate) fn take(&mut self) -> Self {
        Self {
            payload: self.payload.take(),
            #[cfg(feature = "tracing")]
            trace: std::mem::take(&mut self.trace),
            ..*self
        }
    }

    /// Empties `from` into this, which has no payload.
    #[inline(always)]
    pub(crate) fn fill(&mut self, from: &mut Self) {
        Payload::shift(&mut from.payload, &mut self.payload);
        (self.replier, self.route) = (from.replier, from.route);
        #[cfg(feature = "tracing")]
        {
            self.trace = std::mem::take(&mut from.trace);
        }
    }

    #[inline(always)]
    pub(crate) fn shared(&self) -> Option<&Shared> {
        self.payload.as_ref()?.get()
    }

    #[inline(always)]
    pub(crate) fn stretch(&self) -> Option<&Stretch> {
        self.payload.as_ref()?.get()
    }

    #[inline(always)]
    pub(crate) fn stretch_mut(&mut self) -> Option<&mut Stretch> {
        self.payload.as_mut()?.get_mut()
    }

    /// Moves on to the next event of a run. Tells whether there is one.
    #[inline(always)]
    pub(crate) fn advance(&mut self) -> bool {
        self.stretch_mut().is_some_and(|stretch| {
            stretch.next += 1;
            stretch.next < stretch.end
        })
    }

    /// Takes away the events of a run that follow the current one.
    pub(crate) fn split_off_rest(&mut self) -> Option<Self> {
        let route = self.route;
        let stretch = self.stretch_mut().filter(|it| it.next + 1 < it.end)?;
        let rest = Stretch { next: stretch.next + 1, ..stretch.clone() };
        stretch.end = rest.next;
        Some(Self::new(route, rest))
    }

    /// How many messages this stands for.
    pub(crate) fn count(&self) -> u64 {
        self.stretch().map_or(1, |it| (it.end - it.next).into())
    }

    pub(crate) fn is_broadcast(&self) -> bool {
        self.shared().is_some()
    }
}
