//! A notice or a broadcast that is ready to go.

use std::fmt;
use std::hash::Hash;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use super::delivery::{Delivery, Target};
use super::refused::{OrReturn, Refused};
use super::wait::{Mode, blocked};
use crate::error::SendError;
use crate::mailbox::Owner;
use crate::message::{Broadcast, Mail, Message, RouteKind, Share, TypeTag, outgoing};
use crate::routing::{Channel, Query, Router};
use crate::sync::{Handle, drop_safely};

/// A notice or a broadcast, not yet sent. Finish with [`send`](Self::send),
/// [`try_send`](Self::try_send) or `.await`.
///
/// `Ok` means that the message was accepted, by every running subscriber if it is a broadcast. An error, or
/// dropping the call while it waits, means that nobody got it.
#[must_use = "nothing is sent until you call `.send()` or `.try_send()`, or `.await` it"]
pub struct SendCall(Delivery);

impl SendCall {
    #[inline]
    pub(super) fn new(target: Target, mail: Mail, owner: Option<Owner>) -> Self {
        Self(Delivery::new(target, mail, owner))
    }

    #[inline]
    pub(super) fn broadcast<T: Broadcast>(
        event: T,
        owner: Option<Owner>,
        target: impl FnOnce(Share) -> Target,
    ) -> Self {
        let (payload, share) = outgoing(event);
        Self::new(target(share), Mail::carrying(0, payload), owner)
    }

    #[inline]
    pub(crate) fn publish<T: Broadcast>(
        channel: Handle<Channel>,
        event: T,
        owner: Option<Owner>,
    ) -> Self {
        Self::broadcast(event, owner, |share| Target::Channel(channel, share))
    }

    pub(crate) fn put<T: Broadcast>(
        router: &Arc<Router>,
        topic: Arc<str>,
        payload: T,
        owner: Option<Owner>,
    ) -> Self {
        Self::broadcast(payload, owner, |share| {
            if ek_names::is_reserved(&topic) {
                Target::Nowhere(Box::new(SendError::ReservedTopic(topic.to_string())))
            } else {
                Target::Topic(router.clone(), topic, share)
            }
        })
    }

    pub(crate) fn by_name<T: Message>(
        router: &Router,
        target: &str,
        notice: T,
        owner: Option<Owner>,
    ) -> Self {
        let query =
            Query { target, kind: RouteKind::Notice, payload: TypeTag::of::<T>(), reply: None };
        Self(Delivery::by_name(router, &query, notice, owner))
    }

    /// Gives up after waiting this long for room. Without it, the call waits as long as it takes.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.0.waiter.timeout = Some(timeout);
        self
    }

    /// In a pool, goes to the one instance that all mail with an equal key goes to.
    #[inline]
    pub fn key(mut self, key: impl Hash) -> Self {
        self.0.set_key(key);
        self
    }

    /// Has a failed send [give the message back](Refused::message).
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// # fn main() -> Result<(), BoxError> {
    /// # let engine = started()?;
    /// let risk = engine.get::<Risk>()?;
    /// engine.close()?;
    /// let refused = risk.release(40).or_return().send().unwrap_err();
    /// assert_eq!(refused.message::<u64>(), Some(40));
    /// # Ok(()) }
    /// ```
    pub fn or_return(self) -> OrReturn<Self> {
        OrReturn(self)
    }

    /// Sends, blocking while there is no room.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// # fn main() -> Result<(), BoxError> {
    /// # let engine = started()?;
    /// # let risk = engine.get::<Risk>()?;
    /// risk.release(40).send()?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// If the message was not accepted: the plugin has gone, the timeout has passed, the overdraft is full, or the name
    /// or type is wrong. An event with no subscriber is no error. In a `shared` plugin, or an `inline` handler without
    /// `ctx`, it always fails, with [`SendError::WouldBlock`].
    #[inline]
    pub fn send(mut self) -> Result<(), SendError> {
        blocked(self.poll_send(Mode::Block)).map_err(|error| self.give_up(*error))
    }

    /// Sends if there is room now and nobody is waiting for it.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// # fn main() -> Result<(), BoxError> {
    /// # let engine = started()?;
    /// # let risk = engine.get::<Risk>()?;
    /// match risk.release(40).try_send() {
    ///     Err(SendError::Full { .. }) => println!("it is behind"),
    ///     other => other?,
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`SendError::Full`] if it would have to wait. It also fails if the plugin has gone, the engine is closing,
    /// or the name or type is wrong.
    #[inline]
    pub fn try_send(mut self) -> Result<(), SendError> {
        self.try_once().map_err(|error| self.give_up(error))
    }

    #[inline]
    fn try_once(&mut self) -> Result<(), SendError> {
        if self.0.try_fast(false) { Ok(()) } else { self.0.try_once() }
    }

    fn poll_send(&mut self, mode: Mode<'_>) -> Poll<Result<(), Box<SendError>>> {
        if self.0.try_fast(mode.blocks()) {
            return Poll::Ready(Ok(()));
        }
        self.0.poll_accept(mode)
    }

    #[cold]
    fn give_up(&mut self, error: SendError) -> SendError {
        drop_safely(self.0.mail.take());
        error
    }

    fn refused(&mut self, error: SendError) -> Refused<SendError> {
        Refused::new(error, self.0.take_back())
    }
}

impl OrReturn<SendCall> {
    /// As [`SendCall::send`].
    ///
    /// # Errors
    /// As for that, with the message.
    pub fn send(mut self) -> Result<(), Refused<SendError>> {
        blocked(self.0.poll_send(Mode::Block)).map_err(|error| self.0.refused(*error))
    }

    /// As [`SendCall::try_send`].
    ///
    /// # Errors
    /// As for that, with the message.
    pub fn try_send(mut self) -> Result<(), Refused<SendError>> {
        self.0.try_once().map_err(|error| self.0.refused(error))
    }
}

impl Future for OrReturn<SendCall> {
    type Output = Result<(), Refused<SendError>>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll_send(Mode::Await(cx.waker())).map_err(|error| self.0.refused(*error))
    }
}

impl Future for SendCall {
    type Output = Result<(), SendError>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.poll_send(Mode::Await(cx.waker())).map_err(|error| self.give_up(*error))
    }
}

// It never pins its payload, and is `!Unpin` only for want of knowing that type.
impl Unpin for SendCall {}

impl fmt::Debug for SendCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SendCall").field(&self.0.target_name()).finish()
    }
}
