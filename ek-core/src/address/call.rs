//! A message that is ready to go. Nothing is sent until the call is waited for, sent or awaited.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::ask::Ask;
use super::delivery::Delivery;
use super::pause::How;
use crate::envelope::Payload;
use crate::error::{AskError, SendError};

/// A notice or a broadcast, not yet sent. Finish with [`send`](Self::send),
/// [`try_send`](Self::try_send) or `.await`.
///
/// `Ok` means that the message was accepted, by every subscriber if it is a broadcast. An error, or
/// dropping the call while it waits, means that nobody got it.
#[must_use = "nothing is sent until you call `.send()` or `.try_send()`, or `.await` it"]
pub struct SendCall(Delivery);

/// A request, not yet sent. Finish with [`wait`](Self::wait) or `.await`.
///
/// Dropping the call while it waits withdraws the request, unless its handler has begun.
#[must_use = "nothing is sent until you call `.wait()`, or `.await` it"]
pub struct AskCall<R> {
    ask: Ask,
    reply: PhantomData<fn() -> R>,
}

impl SendCall {
    #[inline(always)]
    pub(super) fn new(delivery: Delivery) -> Self {
        Self(delivery)
    }

    /// Gives up after waiting this long for room. Without it, the call waits as long as it takes.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.0.pause.timeout = Some(timeout);
        self
    }

    /// In a pool, goes to the one instance that all mail with an equal key goes to.
    pub fn key(mut self, key: impl Hash) -> Self {
        self.0.key = Some(hash(key));
        self
    }

    /// Sends, blocking while there is no room. On a shared worker this always fails.
    #[inline(always)]
    pub fn send(mut self) -> Result<(), SendError> {
        if !self.0.send_simply(true) {
            return finished(self.0.poll_accept(How::Block));
        }
        Ok(())
    }

    /// Sends if there is room now and nobody is waiting for it.
    #[inline(always)]
    pub fn try_send(mut self) -> Result<(), SendError> {
        if !self.0.send_simply(false) {
            return self.0.try_once();
        }
        Ok(())
    }
}

impl Future for SendCall {
    type Output = Result<(), SendError>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if self.0.send_simply(false) {
            Poll::Ready(Ok(()))
        } else {
            self.0.poll_accept(How::Await(cx.waker()))
        }
    }
}

impl<R: 'static> AskCall<R> {
    #[inline(always)]
    pub(super) fn new(delivery: Delivery) -> Self {
        Self { ask: Ask::new(delivery), reply: PhantomData }
    }

    /// Replaces the deadline, which is 5 s by default and includes waiting for room.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.ask.delivery.pause.timeout = Some(timeout);
        self
    }

    /// In a pool, goes to the one instance that all mail with an equal key goes to.
    pub fn key(mut self, key: impl Hash) -> Self {
        self.ask.delivery.key = Some(hash(key));
        self
    }

    #[cfg(feature = "testing")]
    pub(crate) fn own_timeout(&self) -> Option<Duration> {
        self.ask.delivery.pause.timeout
    }

    /// Sends, and blocks until the reply comes. On a shared worker this always fails.
    #[inline(always)]
    pub fn wait(mut self) -> Result<R, AskError> {
        finished(self.poll_reply(How::Block))
    }

    #[inline(always)]
    fn poll_reply(&mut self, how: How<'_>) -> Poll<Result<R, AskError>> {
        let mut reply = None;
        ready!(self.ask.poll(how, &mut reply)).map_err(|error| *error)?;
        Poll::Ready(Ok(Payload::take(&mut reply).expect("a reply is of its route's type")))
    }
}

impl<R: 'static> Future for AskCall<R> {
    type Output = Result<R, AskError>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.poll_reply(How::Await(cx.waker()))
    }
}

// Neither call pins its payload: it is `!Unpin` only for want of knowing its type.
impl Unpin for SendCall {}
impl<R> Unpin for AskCall<R> {}

#[inline(always)]
fn finished<T>(poll: Poll<T>) -> T {
    match poll {
        Poll::Ready(output) => output,
        Poll::Pending => unreachable!("a blocking call parks instead"),
    }
}

fn hash(key: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    hasher.finish()
}

impl fmt::Debug for SendCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SendCall").field(&self.0.target_name()).finish()
    }
}

impl<R> fmt::Debug for AskCall<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AskCall").field(&self.ask.delivery.target_name()).finish()
    }
}
