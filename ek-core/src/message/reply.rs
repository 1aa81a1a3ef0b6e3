//! The right to answer a request after its handler has returned.

use std::fmt;
use std::marker::PhantomData;
use std::time::{Duration, Instant};

use super::held::HeldAnswer;
use super::oneshot::{Failure, Sender};
use super::{Message, Payload};
use crate::error::Cause;

/// Answers one request, later and from any thread. Take it as a request handler's last argument.
///
/// Dropping it unanswered fails the ask as soon as the handler has returned: with the handler's
/// error if it has one, and otherwise with [`Cause::NoReply`](crate::Cause::NoReply).
///
/// ```
/// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
/// #[plugin]
/// #[derive(Default)]
/// struct Trader;
///
/// #[handlers]
/// impl Trader {
///     #[on_req]
///     fn value(&mut self, position: u64, reply: Reply<u64>) {
///         std::thread::spawn(move || reply.send(40 * position));
///     }
/// }
/// # fn main() {}
/// ```
pub struct Reply<T> {
    sender: Option<Sender>,
    reply: PhantomData<fn(T)>,
    #[cfg(feature = "simulation")]
    pub(super) witness: Option<crate::runtime::Witness>,
}

impl<T> Reply<T> {
    pub(super) fn new(sender: Sender) -> Self {
        Self {
            sender: Some(sender),
            reply: PhantomData,
            #[cfg(feature = "simulation")]
            witness: None,
        }
    }

    /// The way to the asker, the first time.
    fn take_sender(&mut self) -> Option<Sender> {
        #[cfg(feature = "simulation")]
        if let Some(witness) = self.witness.take() {
            witness.note_reply_used();
        }
        self.sender.take()
    }

    /// Answers. Never waits. If the asker has given up, the value is dropped.
    pub fn send(mut self, value: T)
    where
        T: Message,
    {
        if let Some(sender) = self.take_sender() {
            HeldAnswer::new(sender, Payload::new(value)).send_or_hold();
        }
    }

    /// Fails the ask with [`TargetGone`](crate::AskError::TargetGone), as a proxy does for a target that it cannot reach.
    pub fn fail(self, cause: Cause) {
        self.end(Failure::Gone(cause));
    }

    /// Fails the ask with [`InvalidPayload`](crate::AskError::InvalidPayload). `delivered` is
    /// whether the request may have run.
    pub fn mismatch(self, expected: String, found: String, delivered: bool) {
        self.end(Failure::Mismatch { expected: expected.into(), found: found.into(), delivered });
    }

    fn end(mut self, failure: Failure) {
        if let Some(sender) = self.take_sender() {
            sender.send(Payload::new(failure));
        }
    }

    pub(crate) fn time_left(&self, default: Duration, now: Instant) -> Duration {
        self.sender.map_or(Duration::ZERO, |it| it.time_left(default, now))
    }

    /// Whether the asker is still waiting: it has neither timed out nor been cancelled.
    pub fn is_wanted(&self) -> bool {
        self.sender.is_some_and(Sender::is_wanted)
    }
}

impl<T> Drop for Reply<T> {
    fn drop(&mut self) {
        if let Some(sender) = self.take_sender() {
            sender.abandon();
        }
    }
}

impl<T> fmt::Debug for Reply<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").field("wanted", &self.is_wanted()).finish()
    }
}
