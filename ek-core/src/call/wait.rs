//! How a call waits, for room or for a reply: it spins or yields briefly, then records the wait for
//! deadlock detection, and sleeps.
//!
//! Until it sleeps, a call reads no clock and takes no shared lock. Its timeout runs from then.

use std::cell::Cell;
use std::sync::Arc;
use std::task::{Poll, Waker, ready};
use std::time::Duration;

use super::sleep::{Sleep, Wakeup, Woken};
use super::timeout::Limit;
use crate::error::{AskError, SendError};
use crate::mailbox::deadlock::{Request, Wait};
use crate::mailbox::{Mailbox, Permit, WaitingKey};
use crate::message::oneshot;
use crate::runtime::{self, Current, Neighbours, Spin};
use crate::sync::Part;
use crate::time::Clock;

/// How long a blocked sender waits for half a mailbox of room, before any room will do.
const PATIENCE: Duration = Duration::from_millis(1);

/// For how long, in virtual time, a simulation's driver waits for room in a plugin that makes no progress.
const DRIVERS_PATIENCE: Duration = Duration::from_secs(3600);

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
    CALLS.with(|calls| calls.replace(calls.get().wrapping_add(1))) == u8::MAX
}

#[derive(Default)]
pub(super) struct Waiter {
    /// The call's own.
    pub(super) timeout: Option<Duration>,
    yields: u8,
    sleep: Option<Sleep>,
}

impl Waiter {
    /// Ends one wait. The timeout runs on into the next.
    #[inline]
    pub(super) fn reset(&mut self) {
        self.yields = 0;
        if let Some(sleep) = &mut self.sleep {
            sleep.reset();
        }
    }

    /// The request will not move to the instance that is idle, so another may.
    pub(super) fn pass_vacancy_on(&mut self) {
        if let Some(sleep) = &mut self.sleep {
            sleep.pass_vacancy_on();
        }
    }

    fn limit(&self, at: &Mailbox, request: Option<&Request>) -> Limit {
        let clock = &at.config.engine.clock;
        match (self.timeout, request) {
            // The simulation may be waiting for this thread, so no wait here could end.
            _ if clock.is_simulation() && !clock.governs_this_thread() => {
                at.config
                    .engine
                    .refuse_in_simulation(at.config.plugin, "was called by another thread");
                Limit::Absolute(Duration::ZERO)
            }
            (Some(timeout), _) => Limit::Absolute(timeout),
            (None, Some(_)) => Limit::WithoutProgress(at.config.engine.limits.ask_timeout),
            // Nobody else could end its wait, or notice that it has none.
            (None, None) if clock.is_driver() => Limit::WithoutProgress(DRIVERS_PATIENCE),
            (None, None) => Limit::None,
        }
    }

    /// Waits until the permit's turn has come. `request` is `None` for any other mail.
    pub(super) fn poll_turn(
        &mut self,
        permit: &Permit,
        request: Option<Request>,
        mode: Mode<'_>,
    ) -> Poll<Result<Woken, SendError>> {
        let mailbox = &permit.mailbox;
        if ready!(self.wait_briefly(mailbox, mode, || permit.has_turn())) {
            return Poll::Ready(Ok(Woken::Done));
        }
        let limit = self.limit(mailbox, request.as_ref());
        let clock = mailbox.config.engine.clock_for_sleep();
        let wakeup = Wakeup::new(mode, clock);
        loop {
            let now = clock.now();
            let sleep = self.sleep.get_or_insert_with(|| Sleep::since(now));
            let wake_at = sleep.wake_at(limit, request);
            let patience = Some(sleep.timeout.since + PATIENCE).filter(|&until| {
                let is_real_thread = wakeup.blocker.is_some() && !clock.is_virtual();
                is_real_thread && now < until && wake_at.is_none_or(|at| until < at)
            });
            if permit.poll(&wakeup.waker, patience.is_none()).is_ready() {
                return Poll::Ready(Ok(Woken::Done));
            }
            if wake_at.is_some_and(|at| now >= at) {
                if let Some(after) = sleep.look(now, limit, mailbox, request) {
                    let (target, backlog, doing) = state_of(mailbox);
                    return Poll::Ready(Err(SendError::Timeout { target, after, backlog, doing }));
                }
                continue;
            }
            if request.is_some_and(|request| sleep.should_look(mailbox, request, &wakeup.waker)) {
                return Poll::Ready(Ok(Woken::ToMove));
            }
            if let (None, Some(waiter)) = (&sleep.recorded, Current::get().instance)
                // It is more likely to be feeding its plugin than to be holding it up.
                && waiter != mailbox.id.part(Part::Helpers)
            {
                sleep.recorded = Some(Wait::for_room(waiter, permit));
                if let Some(key) = WaitingKey::new(waiter, mailbox) {
                    key.until_turn(permit);
                }
            }
            ready!(sleep.until(patience.or(wake_at), clock, &wakeup));
        }
    }

    /// Waits a moment for the reply. Returns whether it has come.
    #[inline]
    pub(super) fn poll_prompt_reply(
        &mut self,
        reply: &oneshot::Receiver,
        from: &Mailbox,
        mode: Mode<'_>,
    ) -> Poll<bool> {
        self.wait_briefly(from, mode, || reply.is_answered())
    }

    /// Sleeps until the request has been answered.
    pub(super) fn poll_reply(
        &mut self,
        reply: &oneshot::Receiver,
        from: &Arc<Mailbox>,
        request: Request,
        mode: Mode<'_>,
    ) -> Poll<Result<Woken, Box<AskError>>> {
        let limit = self.limit(from, Some(&request));
        let clock = from.config.engine.clock_for_sleep();
        let wakeup = Wakeup::new(mode, clock);
        while reply.poll(&wakeup.waker).is_pending() {
            let now = clock.now();
            let sleep = self.sleep.get_or_insert_with(|| Sleep::since(now));
            if sleep.recorded.is_none() {
                sleep
                    .record(from, request, mode.blocks())
                    .map_err(|cycle| AskError::Deadlock { cycle })?;
            }
            if mode.blocks() {
                sleep.count_if_in_line(from, request);
            }
            let wake_at = sleep.wake_at(limit, Some(request));
            if wake_at.is_some_and(|at| now >= at) {
                if let Some(after) = sleep.look(now, limit, from, Some(request)) {
                    let (target, backlog, doing) = state_of(from);
                    let error =
                        AskError::Timeout { target, after, delivered: true, backlog, doing };
                    return Poll::Ready(Err(error.into()));
                }
            } else if let Some(reason) = sleep.poll_move(from, request, &wakeup.waker) {
                return Poll::Ready(Ok(reason));
            } else {
                ready!(sleep.until(wake_at, clock, &wakeup));
            }
        }
        Poll::Ready(Ok(Woken::Done))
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
        let clock = &at.config.engine.clock;
        match mode {
            Mode::Await(waker) if clock.governs_this_thread() && !clock.is_driver() => {
                self.yields = YIELDS;
                waker.wake_by_ref();
                return Poll::Pending;
            }
            _ if clock.governs_this_thread() => clock.give_way(),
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

/// A plugin's name, its backlog and what it is doing, for a timeout's error.
fn state_of(mailbox: &Mailbox) -> (String, u64, String) {
    (mailbox.name().to_owned(), mailbox.counts().queued, mailbox.doing())
}

impl Wakeup {
    fn new(mode: Mode<'_>, clock: &Clock) -> Self {
        match mode {
            Mode::Await(waker) if !clock.is_driver() => {
                Self { waker: waker.clone(), blocker: None }
            }
            _ => {
                let blocker = clock.blocker();
                Self { waker: blocker.waker(), blocker: Some(blocker) }
            }
        }
    }
}
