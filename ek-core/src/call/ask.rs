//! A request, from its sending to its reply.

use std::fmt;
use std::hash::Hash;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use super::delivery::{Delivery, Target};
use super::refused::{OrReturn, Refused};
use super::sleep::Woken;
use super::wait::{Mode, blocked, is_due_to_yield};
use crate::error::AskError;
use crate::mailbox::Owner;
use crate::mailbox::deadlock::InPlace;
use crate::message::oneshot::{self, Failure};
use crate::message::{Inline, Message, Payload, RouteKind, TypeTag};
use crate::routing::{Query, Router};
use crate::runtime::yield_now;
use crate::sync::drop_safely;

/// A request, not yet sent. Finish with [`wait`](Self::wait) or `.await`.
///
/// Dropping the call while it waits withdraws the request, unless its handler has begun.
#[must_use = "nothing is sent until you call `.wait()`, or `.await` it"]
pub struct AskCall<R> {
    ask: Ask,
    reply: PhantomData<fn() -> R>,
}

impl<R: 'static> AskCall<R> {
    #[inline]
    pub(super) fn new(delivery: Delivery) -> Self {
        Self { ask: Ask { delivery, reply: None, progress: Progress::Unsent }, reply: PhantomData }
    }

    pub(crate) fn by_name<T: Message>(
        router: &Router,
        target: &str,
        request: T,
        owner: Option<Owner>,
    ) -> Self {
        let reply = Some(TypeTag::of::<R>());
        let query = Query { target, kind: RouteKind::Request, payload: TypeTag::of::<T>(), reply };
        Self::new(Delivery::by_name(router, &query, request, owner))
    }

    /// Has an ask that was never delivered [give the request back](Refused::message).
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// # fn main() -> Result<(), BoxError> {
    /// # let engine = started()?;
    /// let risk = engine.get::<Risk>()?;
    /// engine.close()?;
    /// let refused = risk.reserve(40).or_return().wait().unwrap_err();
    /// assert_eq!(refused.message::<u64>(), Some(40));
    /// # Ok(()) }
    /// ```
    pub fn or_return(self) -> OrReturn<Self> {
        OrReturn(self)
    }

    /// Gives up after this long, which includes waiting for room. Without it, the ask gives up once
    /// the plugin has made no progress towards it for 5 s.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// # fn main() -> Result<(), BoxError> {
    /// # let engine = started()?;
    /// # let risk = engine.get::<Risk>()?;
    /// risk.reserve(40).timeout(Duration::from_secs(60)).wait()?;
    /// # Ok(()) }
    /// ```
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.ask.delivery.waiter.timeout = Some(timeout);
        self
    }

    /// In a pool, goes to the one instance that all mail with an equal key goes to.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// # fn main() -> Result<(), BoxError> {
    /// let engine = MainEngine::builder().with::<Risk>().pool("risk", 4).start()?;
    /// let risk = engine.get::<Risk>()?;
    /// assert!(risk.reserve(1_000).key("ACME").wait()?);
    /// assert!(!risk.reserve(1).key("ACME").wait()?);
    /// # Ok(()) }
    /// ```
    #[inline]
    pub fn key(mut self, key: impl Hash) -> Self {
        self.ask.delivery.set_key(key);
        self
    }

    #[cfg(feature = "simulation")]
    pub(crate) fn own_timeout(&self) -> Option<Duration> {
        self.ask.delivery.waiter.timeout
    }

    /// Sends now if that is quick, and returns whether it has been sent. Finish with [`wait`](Self::wait)
    /// or `.await` either way; those send it if this did not. Set a key or a timeout before it.
    ///
    /// Code outside the engine that has many asks to make can start them all before it awaits any. The
    /// plugin then handles them in one run. Stop at the first that returns `false`, to keep their order.
    ///
    /// It returns `false` for a full mailbox, for a `priority` request, for an ask by name
    /// on a supplied bus, and where blocking is not allowed.
    ///
    /// ```standalone_crate
    /// # use ek_core::prelude::*;
    /// # #[plugin] #[derive(Default)] struct Squares;
    /// # #[handlers] impl Squares { #[on_req] fn of(&self, number: u64) -> u64 { number * number } }
    /// # let engine = MainEngine::builder().with::<Squares>().start()?;
    /// let squares = engine.get::<Squares>()?;
    /// let mut asks = [1, 2, 3].map(|number| squares.of(number));
    /// asks.iter_mut().all(|ask| ask.start());
    /// assert_eq!(asks.map(|ask| ask.wait()), [Ok(1), Ok(4), Ok(9)]);
    /// # Ok::<(), BoxError>(())
    /// ```
    pub fn start(&mut self) -> bool {
        self.ask.start()
    }

    /// Whether it has been sent, and its plugin goes on with other mail before it answers. That is so once its
    /// handler has returned with a [`Reply`](crate::Reply) unused, or has begun and is `concurrent`.
    pub fn is_handed_on(&self) -> bool {
        let asker = self.ask.reply.as_ref().map(oneshot::Receiver::sender);
        asker.is_some_and(oneshot::Sender::is_handed_on)
    }

    /// Sends, and blocks until the reply comes.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// # fn main() -> Result<(), BoxError> {
    /// # let engine = started()?;
    /// # let risk = engine.get::<Risk>()?;
    /// let fits = risk.reserve(40).wait()?;
    /// assert!(fits);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// If the request was not accepted, or has no answer. [`AskError::was_delivered`] tells which. In a `shared` plugin,
    /// or an `inline` handler without `ctx`, it always fails, with [`AskError::WouldBlock`].
    #[inline]
    pub fn wait(mut self) -> Result<R, AskError> {
        blocked(self.poll_reply(Mode::Block)).map_err(|error| self.give_up(*error))
    }

    #[cold]
    fn give_up(&mut self, error: AskError) -> AskError {
        drop_safely(self.ask.delivery.mail.take());
        error
    }

    fn refused(&mut self, error: AskError) -> Refused<AskError> {
        Refused::new(error, self.ask.delivery.take_back())
    }

    /// The error is boxed, or a reply would be copied about at the error's size.
    #[inline]
    fn poll_reply(&mut self, mode: Mode<'_>) -> Poll<Result<R, Box<AskError>>> {
        let mut answer = None;
        ready!(self.ask.poll(mode, &mut answer))?;
        Poll::Ready(Payload::take(&mut answer).ok_or_else(|| self.ask.failure(&mut answer)))
    }
}

impl<R: 'static> Future for AskCall<R> {
    type Output = Result<R, AskError>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.poll_reply(Mode::Await(cx.waker())).map_err(|error| self.give_up(*error))
    }
}

impl<R: 'static> OrReturn<AskCall<R>> {
    /// As [`AskCall::wait`].
    ///
    /// # Errors
    /// As for that, with the request if it was never delivered.
    pub fn wait(mut self) -> Result<R, Refused<AskError>> {
        blocked(self.0.poll_reply(Mode::Block)).map_err(|error| self.0.refused(*error))
    }
}

impl<R: 'static> Future for OrReturn<AskCall<R>> {
    type Output = Result<R, Refused<AskError>>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll_reply(Mode::Await(cx.waker())).map_err(|error| self.0.refused(*error))
    }
}

// It never pins its payload, and is `!Unpin` only for want of knowing that type.
impl<R> Unpin for AskCall<R> {}

impl<R> fmt::Debug for AskCall<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AskCall").field(&self.ask.delivery.target_name()).finish()
    }
}

/// An [`AskCall`], whatever the type of its reply.
struct Ask {
    /// It comes first, so that a request that is withdrawn is no longer wanted by then.
    reply: Option<oneshot::Receiver>,
    delivery: Delivery,
    progress: Progress,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Unsent,
    WaitingForRoom,
    Accepted,
    Finished,
}

impl Ask {
    fn start(&mut self) -> bool {
        // It may yet be finished with `wait`.
        if self.progress == Progress::Unsent && Delivery::may_send(true) {
            self.open_oneshot();
            let inline = self.inline(Mode::Await(Waker::noop()));
            let is_accepted = inline.is_some_and(|inline| self.run_in_place(inline, &mut None))
                || self.delivery.try_fast(true);
            self.progress = if is_accepted { Progress::Accepted } else { Progress::WaitingForRoom };
        }
        matches!(self.progress, Progress::Accepted | Progress::Finished)
    }

    /// On success `answer` holds the reply, or a [`Failure`].
    fn poll(
        &mut self,
        mode: Mode<'_>,
        answer: &mut Option<Payload>,
    ) -> Poll<Result<(), Box<AskError>>> {
        let outcome = ready!(self.poll_answer(mode, answer));
        // Finished, a call may live on inside a `join`, where it must not look like a wait.
        self.progress = Progress::Finished;
        self.delivery.waiter.reset();
        if outcome.is_err() {
            self.reply = None;
        }
        Poll::Ready(outcome)
    }

    #[inline]
    fn poll_answer(
        &mut self,
        mode: Mode<'_>,
        answer: &mut Option<Payload>,
    ) -> Poll<Result<(), Box<AskError>>> {
        assert!(self.progress != Progress::Finished, "an ask was polled after it had finished");
        if self.progress == Progress::Unsent {
            let inline = self.inline(mode);
            let yields = inline.is_some() && !mode.blocks() && is_due_to_yield();
            if yields || inline.is_none_or(|inline| inline.answers_later) {
                self.open_oneshot();
            }
            if inline.is_some_and(|inline| self.run_in_place(inline, answer)) {
                if self.reply.is_none() {
                    return Poll::Ready(Ok(()));
                }
                self.progress = Progress::Accepted;
                if let (true, Mode::Await(waker)) = (yields, mode) {
                    yield_now(waker);
                    return Poll::Pending;
                }
            } else {
                self.open_oneshot();
                let is_accepted = self.delivery.try_fast(mode.blocks());
                self.progress =
                    if is_accepted { Progress::Accepted } else { Progress::WaitingForRoom };
            }
        }
        if self.progress == Progress::WaitingForRoom {
            ready!(self.delivery.poll_accept(mode))
                .map_err(|error| AskError::undelivered(*error))?;
            self.progress = Progress::Accepted;
        }
        let (Some(reply), Some((mailbox, _, waiter))) = (&self.reply, self.delivery.destination())
        else {
            unreachable!("an accepted request has a oneshot and one mailbox");
        };
        if !ready!(waiter.poll_prompt_reply(reply, mailbox, mode)) {
            ready!(match self.delivery.helper() {
                Some(helper) => helper.during(|| self.sleep_for_reply(mode)),
                None => self.sleep_for_reply(mode),
            })?;
        }
        self.reply.take().expect("an accepted request has a oneshot").take_into(answer);
        Poll::Ready(Ok(()))
    }

    #[inline(never)]
    fn sleep_for_reply(&mut self, mode: Mode<'_>) -> Poll<Result<(), Box<AskError>>> {
        let reply = self.reply.as_ref().expect("an accepted request has a oneshot");
        let request = self.delivery.request(reply.sender());
        while let Some((mailbox, _, waiter)) = self.delivery.destination() {
            match ready!(waiter.poll_reply(reply, mailbox, request, mode))? {
                Woken::Done => break,
                woken => self.delivery.move_request(request.asker, woken == Woken::ToLeave),
            }
        }
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn open_oneshot(&mut self) {
        if self.reply.is_none() {
            let sender = self.reply.insert(oneshot::Receiver::new()).sender();
            self.delivery.mail.reply_to = Some(sender);
            if let Some(timeout) = self.delivery.waiter.timeout {
                sender.set_timeout(timeout, None);
            }
        }
    }

    /// How the request may be run on this thread, if it may.
    #[inline]
    fn inline(&self, mode: Mode<'_>) -> Option<Inline> {
        let Target::Plugin(address) = &self.delivery.target else { return None };
        if !address.spread.runs_in_place {
            return None;
        }
        let inline = address.routes[self.delivery.mail.route() as usize].inline?;
        // A handler that may block can run only for an asker that was going to block anyway.
        let is_allowed = inline.is_leaf || mode.blocks();
        (is_allowed && Delivery::may_send(mode.blocks())).then_some(inline)
    }

    /// Runs the handler here, if its plugin is idle. Returns whether it did.
    fn run_in_place(&mut self, inline: Inline, answer: &mut Option<Payload>) -> bool {
        let Some((mailbox, mail, _)) = self.delivery.destination() else { return false };
        let mut _frame = None;
        if !inline.is_leaf {
            _frame = InPlace::enter(mailbox);
            if _frame.is_none() {
                return false;
            }
        }
        let Some(mut actor) = mailbox.borrow_actor(mail) else { return false };
        actor.run_in_place(mail, answer);
        mailbox.return_actor(actor);
        true
    }

    #[cold]
    fn failure(&self, answer: &mut Option<Payload>) -> Box<AskError> {
        let failure: Failure = Payload::take(answer).expect("a reply is of its route's type");
        failure.into_error(self.delivery.target_name()).into()
    }
}
