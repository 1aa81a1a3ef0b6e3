//! A message as it sits in a mailbox, with its type erased. Small payloads need no allocation.

use std::num::NonZeroU8;

use super::{Event, Payload, Trace, oneshot};
use crate::runtime::Current;

/// One message. Without `tracing` it is the size of a cache line.
#[derive(Default)]
pub(crate) struct Mail {
    /// `None` once it has been taken.
    pub(crate) payload: Option<Payload>,
    pub(crate) reply_to: Option<oneshot::Sender>,
    /// An index into the receiver's routes.
    route: u16,
    /// A `bool` would give `Option<Mail>` its niche, and each message that leaves a queue would then be copied
    /// in overlapping pieces, which stalls the processor.
    background: u8,
    /// Where its mailbox's meter has the time that it entered, if it is being timed.
    pub(crate) stamp: Option<NonZeroU8>,
    pub(crate) trace: Trace,
}

impl Mail {
    /// How many routes a plugin may have.
    pub(crate) const MOST_ROUTES: usize = u16::MAX as usize;

    #[inline]
    pub(crate) fn new<T: Send + 'static>(route: u32, payload: T) -> Self {
        Self::carrying(route, Payload::new(payload))
    }

    #[inline]
    pub(crate) fn carrying(route: u32, payload: Payload) -> Self {
        Self {
            payload: Some(payload),
            reply_to: None,
            route: route as u16,
            background: Current::in_background().into(),
            stamp: None,
            trace: Trace::current(),
        }
    }

    #[inline]
    pub(crate) fn route(&self) -> u32 {
        self.route.into()
    }

    #[inline]
    pub(crate) fn set_route(&mut self, route: u32) {
        self.route = route as u16;
    }

    /// Whether a timer set it off, directly or through other mail. Such mail keeps no periodic timer going
    /// while the engine settles.
    #[inline]
    pub(crate) fn is_background(&self) -> bool {
        self.background != 0
    }

    pub(crate) fn set_background(&mut self, is_background: bool) {
        self.background = is_background.into();
    }

    /// Moves the message out, and leaves one with no payload.
    #[inline]
    pub(crate) fn take(&mut self) -> Self {
        std::mem::replace(
            self,
            Self { route: self.route, background: self.background, ..Self::default() },
        )
    }

    #[inline]
    pub(crate) fn event(&self) -> Option<&Event> {
        self.payload.as_ref()?.get()
    }

    pub(crate) fn is_from(&self, asker: oneshot::Sender) -> bool {
        self.reply_to.is_some_and(|it| it.id() == asker.id())
    }

    /// Whether it is a request whose asker has given up.
    #[inline]
    pub(crate) fn has_expired(&self) -> bool {
        self.reply_to.is_some_and(|asker| !asker.is_wanted())
    }
}
