//! How a call waits, for room or for a reply: it spins or yields briefly, then records the wait for
//! deadlock detection, and sleeps.
//!
//! Until it sleeps, a call reads no clock and takes no shared lock. Its timeout runs from then.

use std::cell::Cell;
use std::sync::Arc;
use std::task::{Poll, Waker, ready};
use std::time::{Duration, Instant};

use crate::error::{AskError, SendError};
use crate::mailbox::deadlock::Wait;
use crate::mailbox::{Mailbox, Permit};
use crate::message::oneshot;
use crate::runtime::{self, Current, Neighbours, Parker, Spin};
use crate::time::{Alarm, Clock, after};

/// How long a blocked sender waits for half a mailbox of room, before any room will do.
const PATIENCE: Duration = Duration::from_millis(1);

/// How often an awaited call yields before it sleeps.
const YIELDS: u8 = 16;

#[derive(Clone, Copy)]
pub(super) enum Mode<'a> {
    /// It parks the thread, and so is never pending.
    Block,
    Await(&'a Waker),
}

impl Mode<'_> {
    #[inline]
    pub(super) fn blocks(self) -> bool {
        matches!(self, Self::Block)
    }
}

/// The output of a call that was polled with [`Mode::Block`].
#[inline]
pub(super) fn blocked<T>(poll: Poll<T>) -> T {
    match poll {
        Poll::Ready(output) => output,
        Poll::Pending => unreachable!("a blocking call parks instead"),
    }
}

/// Counts an awaited call on this thread that need not have been pending. Returns `true` for one in
/// 256, since a loop of such calls must let its neighbours run now and then.
#[inline]
pub(super) fn is_due_to_yield() -> bool {
    thread_local!(static CALLS: Cell<u8> = const { Cell::new(0) });
    CALLS.set(CALLS.get().wrapping_add(1));
    CALLS.get() == 0
}

#[derive(Default)]
pub(super) struct Waiter {
    pub(super) timeout: Option<Duration>,
    yields: u8,
    sleep: Option<Sleep>,
}

/// What a call has once it has slept.
struct Sleep {
    since: Instant,
    alarm: Option<Alarm>,
    recorded: Option<Wait>,
}

/// What one poll sleeps on.
struct Wakeup {
    waker: Waker,
    /// `None` if the call is awaited.
    parker: Option<Arc<Parker>>,
}

impl Waiter {
    /// Ends one wait. The timeout runs on into the next.
    #[inline]
    pub(super) fn reset(&mut self) {
        self.yields = 0;
        if let Some(sleep) = &mut self.sleep {
            sleep.recorded = None;
            sleep.alarm = None;
        }
    }

    /// Waits until the permit's turn has come.
    pub(super) fn poll_turn(
        &mut self,
        permit: &Permit,
        mode: Mode<'_>,
    ) -> Poll<Result<(), SendError>> {
        let mailbox = &permit.mailbox;
        if ready!(self.wait_briefly(mailbox, mode, || permit.has_turn())) {
            return Poll::Ready(Ok(()));
        }
        let clock = mailbox.config.engine.clock_for_call();
        let wakeup = Wakeup::new(mode);
        loop {
            let now = clock.now();
            let sleep = self.sleep.get_or_insert_with(|| Sleep::since(now));
            let deadline = self.timeout.map(|timeout| after(sleep.since, timeout));
            let patience = Some(sleep.since + PATIENCE).filter(|&until| {
                let is_real_thread = wakeup.parker.is_some() && !clock.is_virtual();
                is_real_thread && now < until && deadline.is_none_or(|deadline| until < deadline)
            });
            if permit.poll(&wakeup.waker, patience.is_none()).is_ready() {
                return Poll::Ready(Ok(()));
            }
            if let Some(after) = self.timeout.filter(|_| deadline <= Some(now)) {
                let target = mailbox.name().to_owned();
                return Poll::Ready(Err(SendError::Timeout { target, after }));
            }
            if let (None, Some(waiter)) = (&sleep.recorded, Current::get().instance) {
                sleep.recorded = Some(Wait::for_room(waiter, permit));
            }
            ready!(sleep.until(patience.or(deadline), clock, &wakeup));
        }
    }

    /// Waits until the request has been answered.
    #[inline]
    pub(super) fn poll_reply(
        &mut self,
        reply: &oneshot::Receiver,
        from: &Arc<Mailbox>,
        mode: Mode<'_>,
    ) -> Poll<Result<(), Box<AskError>>> {
        if ready!(self.wait_briefly(from, mode, || reply.is_answered())) {
            return Poll::Ready(Ok(()));
        }
        self.sleep_for_reply(reply, from, mode)
    }

    fn sleep_for_reply(
        &mut self,
        reply: &oneshot::Receiver,
        from: &Arc<Mailbox>,
        mode: Mode<'_>,
    ) -> Poll<Result<(), Box<AskError>>> {
        let engine = &from.config.engine;
        let timeout = self.timeout.unwrap_or(engine.limits.ask_timeout);
        let clock = engine.clock_for_call();
        let wakeup = Wakeup::new(mode);
        while reply.poll(&wakeup.waker).is_pending() {
            let now = clock.now();
            let sleep = self.sleep.get_or_insert_with(|| Sleep::since(now));
            reply.sender().set_timeout(timeout, Some(sleep.since));
            let deadline = after(sleep.since, timeout);
            if now >= deadline {
                let target = from.name().to_owned();
                let error = AskError::Timeout { target, after: timeout, delivered: true };
                return Poll::Ready(Err(error.into()));
            }
            if let (None, Some(asker)) = (&sleep.recorded, Current::get().instance) {
                let wait = Wait::for_reply(asker, from, reply.sender());
                sleep.recorded = Some(wait.map_err(|cycle| AskError::Deadlock { cycle })?);
            }
            ready!(sleep.until(Some(deadline), clock, &wakeup));
        }
        Poll::Ready(Ok(()))
    }

    /// Gives `done` a moment to come true, unless this wait has had that. Returns whether it has.
    #[inline]
    fn wait_briefly(
        &mut self,
        at: &Mailbox,
        mode: Mode<'_>,
        done: impl Fn() -> bool,
    ) -> Poll<bool> {
        if done() || self.yields >= YIELDS {
            return Poll::Ready(done());
        }
        let spin = at.config.engine.limits.spin;
        match mode {
            Mode::Block => _ = runtime::spin_blocked(spin, &done),
            Mode::Await(waker) => match (runtime::neighbours(), spin) {
                // The one that will answer is most likely next on this thread, or on another.
                (Neighbours::JustWoken, _) | (Neighbours::None, Spin::Briefly) => {
                    self.yields += 1;
                    runtime::yield_now(waker);
                    return Poll::Pending;
                }
                // To yield there would make that executor wake more of its threads.
                (Neighbours::Unknown, Spin::Briefly) => {
                    if runtime::spin_in_poll(&done) && is_due_to_yield() {
                        waker.wake_by_ref();
                        return Poll::Pending;
                    }
                }
                (Neighbours::Waiting | Neighbours::None | Neighbours::Unknown, _) => {}
            },
        }
        self.yields = YIELDS;
        Poll::Ready(done())
    }
}

impl Wakeup {
    fn new(mode: Mode<'_>) -> Self {
        match mode {
            Mode::Await(waker) => Self { waker: waker.clone(), parker: None },
            Mode::Block => {
                let parker = Parker::current();
                Self { waker: parker.clone().into(), parker: Some(parker) }
            }
        }
    }
}

impl Sleep {
    fn since(since: Instant) -> Self {
        Self { since, alarm: None, recorded: None }
    }

    /// Sleeps until woken, or until the deadline.
    fn until(&mut self, deadline: Option<Instant>, clock: &Arc<Clock>, on: &Wakeup) -> Poll<()> {
        // A test must hear of every call that is asleep, with a deadline or without.
        let needs_alarm = clock.is_virtual() || (on.parker.is_none() && deadline.is_some());
        if needs_alarm {
            let at = deadline.unwrap_or_else(|| after(self.since, Duration::MAX));
            self.alarm = Some(clock.wake_at(at, Current::get().instance, on.waker.clone()));
        }
        let Some(parker) = &on.parker else { return Poll::Pending };
        runtime::park_blocked(parker, deadline.filter(|_| !needs_alarm));
        Poll::Ready(())
    }
}
