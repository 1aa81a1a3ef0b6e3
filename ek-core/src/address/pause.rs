//! How a call waits, for room or for a reply: linger briefly, then record the wait and sleep.
//!
//! Until it sleeps, a call reads no clock and takes no shared lock. Its timeout runs from then.

use std::sync::Arc;
use std::task::{Poll, Waker, ready};
use std::time::{Duration, Instant};

use super::Bus;
use crate::base::caller::{Caller, Role};
use crate::base::clock::Alarm;
use crate::base::executor::others_are_ready;
use crate::base::park::Parker;
use crate::base::spin::{Linger, spin_until};
use crate::envelope::Payload;
use crate::envelope::slot::Asker;
use crate::error::{AskError, SendError};
use crate::mailbox::waits::Wait;
use crate::mailbox::{Mailbox, Turn};

/// How long a blocked sender waits for room enough to be worth waking for, before any will do.
const PATIENCE: Duration = Duration::from_millis(1);
/// How often a call on a shared worker lets the others run before it sleeps.
const YIELDS: u8 = 8;
const DONE_LINGERING: u8 = u8::MAX;

#[derive(Clone, Copy)]
pub(super) enum How<'a> {
    Block,
    Await(&'a Waker),
}

impl How<'_> {
    fn waker(self) -> Waker {
        match self {
            Self::Block => Parker::current().into(),
            Self::Await(waker) => waker.clone(),
        }
    }
}

pub(super) struct Pause {
    pub(super) timeout: Option<Duration>,
    /// When the call first went to sleep.
    since: Option<Instant>,
    yields: u8,
    alarm: Option<Alarm>,
    wait: Option<Wait>,
}

impl Pause {
    #[inline]
    pub(super) fn new() -> Self {
        Self { timeout: None, since: None, yields: 0, alarm: None, wait: None }
    }

    /// Ends one wait. The timeout runs on into the next.
    #[inline]
    pub(super) fn reset(&mut self) {
        (self.yields, self.alarm, self.wait) = (0, None, None);
    }

    pub(super) fn poll_turn(&mut self, turn: &Turn, how: How<'_>) -> Poll<Result<(), SendError>> {
        if ready!(self.linger(how, &turn.mailbox, || turn.has_come())) {
            return Poll::Ready(Ok(()));
        }
        loop {
            let (since, waited) = self.read_clock();
            let left = self.timeout.map(|timeout| timeout.saturating_sub(waited));
            let patience = PATIENCE.checked_sub(waited).filter(|patience| {
                matches!(how, How::Block) && left.is_none_or(|left| left > *patience)
            });
            if turn.poll(how.waker(), patience.is_none(), since) {
                return Poll::Ready(Ok(()));
            }
            if let (Some(after), Some(Duration::ZERO)) = (self.timeout, left) {
                return Poll::Ready(Err(SendError::Timeout {
                    target: turn.mailbox.name().to_owned(),
                    after,
                }));
            }
            if let (None, waiter @ 1..) = (&self.wait, Caller::current().instance) {
                self.wait = Some(Wait::for_room(waiter, turn));
            }
            ready!(self.sleep(how, &turn.mailbox, patience.or(left)));
        }
    }

    #[inline]
    pub(super) fn poll_reply(
        &mut self,
        asker: &mut Asker,
        from: &Arc<Mailbox>,
        how: How<'_>,
    ) -> Poll<Result<Payload, AskError>> {
        if ready!(self.linger(how, from, || asker.is_answered()))
            && let Some(answer) = asker.poll(None)
        {
            return Poll::Ready(Ok(answer));
        }
        self.sleep_for_reply(asker, from, how)
    }

    #[inline(never)]
    fn sleep_for_reply(
        &mut self,
        asker: &mut Asker,
        from: &Arc<Mailbox>,
        how: How<'_>,
    ) -> Poll<Result<Payload, AskError>> {
        let after = self.timeout.unwrap_or(from.owner.site.limits.ask_timeout);
        loop {
            if let Some(answer) = asker.poll(Some(how.waker())) {
                return Poll::Ready(Ok(answer));
            }
            let left = after.saturating_sub(self.read_clock().1);
            if left.is_zero() {
                let target = from.name().to_owned();
                return Poll::Ready(Err(AskError::Timeout { target, after, delivered: true }));
            }
            if let (None, waiter @ 1..) = (&self.wait, Caller::current().instance) {
                let wait = Wait::for_reply(waiter, from, asker.replier());
                self.wait = Some(wait.map_err(|cycle| AskError::Deadlock { cycle })?);
            }
            ready!(self.sleep(how, from, Some(left)));
        }
    }

    /// Whether `done` came true without sleeping.
    #[inline]
    fn linger(&mut self, how: How<'_>, at: &Mailbox, done: impl Fn() -> bool) -> Poll<bool> {
        if self.yields != DONE_LINGERING && !done() {
            let allowed = at.owner.site.limits.linger;
            let linger = if let How::Block = how { allowed } else { allowed.min(Linger::Spin) };
            if let (How::Await(waker), Role::Shared(_)) = (how, Caller::current().role) {
                let others =
                    others_are_ready() || spin_until(linger, || done() || others_are_ready());
                if others && !done() && self.yields < YIELDS {
                    self.yields += 1;
                    waker.wake_by_ref();
                    return Poll::Pending;
                }
            } else {
                spin_until(linger, &done);
            }
            self.yields = DONE_LINGERING;
        }
        Poll::Ready(done())
    }

    /// When the call first slept, and how long ago that is.
    fn read_clock(&mut self) -> (Instant, Duration) {
        let now = Instant::now();
        let since = *self.since.get_or_insert(now);
        (since, now - since)
    }

    fn sleep(&mut self, how: How<'_>, at: &Mailbox, longest: Option<Duration>) -> Poll<()> {
        let until = longest.map(crate::base::deadline);
        if let How::Await(waker) = how {
            self.alarm = until.map(|until| at.owner.site.clock.alarm(until, waker));
            return Poll::Pending;
        }
        let _stall = Bus::stall();
        match until {
            Some(until) => Parker::current().park_until(until),
            None => Parker::current().park(),
        }
        Poll::Ready(())
    }
}
