//! How a call waits, for room or for a reply: it spins or yields briefly, then records the wait for
//! deadlock detection, and sleeps.
//!
//! Until it sleeps, a call reads no clock and takes no shared lock. Its timeout runs from then.

use std::cell::Cell;
use std::sync::Arc;
use std::task::{Poll, Waker, ready};
use std::time::{Duration, Instant};

use super::timeout::{Limit, Timeout};
use crate::error::{AskError, SendError};
use crate::mailbox::deadlock::{self, Request, Wait};
use crate::mailbox::{Mailbox, Permit, VacancyListener, WaitingKey};
use crate::message::oneshot;
use crate::runtime::{self, Current, Neighbours, Spin};
use crate::sync::Part;
use crate::time::{Alarm, Blocker, Clock, after};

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

/// Why a wait has ended without an error.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Woken {
    Done,
    /// The caller is to look for an idle instance of the pool, and then wait again.
    ToMove,
    /// The same, but any other instance will do, since this one is waiting for the caller.
    ToLeave,
}

#[derive(Default)]
pub(super) struct Waiter {
    /// The call's own.
    pub(super) timeout: Option<Duration>,
    yields: u8,
    sleep: Option<Sleep>,
}

/// What a call has once it has slept.
struct Sleep {
    timeout: Timeout,
    alarm: Option<Alarm>,
    recorded: Option<Wait>,
    /// The same wait as that of the whole instance, if a concurrent handler blocks in it.
    recorded_whole: Option<Wait>,
    /// How many tasks the target had begun at the first look. Only those are ahead of the request.
    tasks_ahead: Option<u64>,
    /// How many instances of a pool the request has left, because each was waiting for its asker.
    departures: usize,
    /// A request that can move begins to look for a better instance at a look, and goes on until it cannot move.
    seeks_instance: bool,
    vacancies: Option<VacancyListener>,
    waiting_key: Option<WaitingKey>,
}

/// What one poll sleeps on.
struct Wakeup {
    waker: Waker,
    /// `None` if the call is awaited.
    blocker: Option<Blocker>,
}

impl Waiter {
    /// Ends one wait. The timeout runs on into the next.
    #[inline]
    pub(super) fn reset(&mut self) {
        self.yields = 0;
        if let Some(sleep) = &mut self.sleep {
            sleep.recorded = None;
            sleep.recorded_whole = None;
            sleep.alarm = None;
            sleep.vacancies = None;
            sleep.waiting_key = None;
        }
    }

    /// The request will not move to the instance that is idle, so another may.
    pub(super) fn pass_vacancy_on(&mut self) {
        let Some(sleep) = &mut self.sleep else { return };
        sleep.seeks_instance = false;
        if let Some(vacancies) = sleep.vacancies.take() {
            vacancies.pass_on();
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
            if sleep.seeks_instance && sleep.poll_vacancy(mailbox, &wakeup.waker) {
                return Poll::Ready(Ok(Woken::ToMove));
            }
            if let (None, Some(waiter)) = (&sleep.recorded, Current::get().instance)
                // It is more likely to be feeding its plugin than to be holding it up.
                && waiter != mailbox.id.part(Part::Helpers)
            {
                sleep.recorded = Some(Wait::for_room(waiter, permit));
                sleep.waiting_key = WaitingKey::new(waiter, mailbox);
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
                sleep.record(from, request, mode).map_err(|cycle| AskError::Deadlock { cycle })?;
            }
            let wake_at = sleep.wake_at(limit, Some(request));
            if wake_at.is_some_and(|at| now >= at) {
                if let Some(after) = sleep.look(now, limit, from, Some(request)) {
                    let (target, backlog, doing) = state_of(from);
                    let error =
                        AskError::Timeout { target, after, delivered: true, backlog, doing };
                    return Poll::Ready(Err(error.into()));
                }
            } else if let Some(reason) = sleep.poll_move(from, &wakeup.waker) {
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

impl Sleep {
    fn since(since: Instant) -> Self {
        Self {
            timeout: Timeout::new(since),
            alarm: None,
            recorded: None,
            recorded_whole: None,
            tasks_ahead: None,
            departures: 0,
            seeks_instance: false,
            vacancies: None,
            waiting_key: None,
        }
    }

    /// Records the wait for a reply, if a plugin is asking. Fails with the cycle that it would close.
    fn record(
        &mut self,
        from: &Arc<Mailbox>,
        request: Request,
        mode: Mode<'_>,
    ) -> Result<(), Vec<String>> {
        let current = Current::get();
        let Some(asker) = current.instance else { return Ok(()) };
        // Concurrent handlers hold an instance up only while a request that must wait for them is
        // there. So one that has been all round its pool has nowhere left to go.
        let is_movable = request.is_movable && self.has_instances_left(from);
        let request = Request { is_movable, ..request };
        self.recorded = Some(Wait::for_reply(asker, from, request)?);
        if let Some(whole) = current.handler().filter(|&whole| whole != asker && mode.blocks()) {
            self.recorded_whole = Some(Wait::for_reply(whole, from, request)?);
        }
        Ok(())
    }

    /// Why a queued request should move now, if it should. Until then, `waker` fires when it may.
    fn poll_move(&mut self, from: &Mailbox, waker: &Waker) -> Option<Woken> {
        if !self.seeks_instance {
            return None;
        }
        let has_vacancy = self.poll_vacancy(from, waker);
        let mut must_leave = false;
        for wait in [&self.recorded, &self.recorded_whole].into_iter().flatten() {
            wait.listen(waker);
            must_leave |= wait.needs_a_move();
        }
        // One that has been all round its pool goes on only at each look, or it might never rest.
        if !(has_vacancy || (must_leave && self.has_instances_left(from))) {
            return None;
        }
        // The wait is judged anew, wherever the request is by then.
        self.recorded = None;
        self.recorded_whole = None;
        self.departures += usize::from(must_leave);
        Some(if must_leave { Woken::ToLeave } else { Woken::ToMove })
    }

    /// Whether an instance of the pool may have become idle. Until then, `waker` fires when one has.
    fn poll_vacancy(&mut self, of: &Mailbox, waker: &Waker) -> bool {
        let Some(pool) = &of.config.vacancies else { return false };
        self.vacancies.get_or_insert_with(|| pool.listener()).poll(waker)
    }

    fn has_instances_left(&self, of: &Mailbox) -> bool {
        self.departures < of.config.instances.iter().count()
    }

    /// When to wake. It also tells the plugin how long an asker will wait.
    fn wake_at(&self, limit: Limit, request: Option<Request>) -> Option<Instant> {
        if let (Some(request), Some(duration)) = (request, limit.duration()) {
            request.asker.set_timeout(duration, Some(self.timeout.since));
        }
        self.timeout.wake_at(limit, request.is_some_and(|it| it.is_movable))
    }

    /// Looks for progress. Returns the timeout, if it has passed.
    fn look(
        &mut self,
        now: Instant,
        limit: Limit,
        at: &Mailbox,
        request: Option<Request>,
    ) -> Option<Duration> {
        self.seeks_instance = request.is_some_and(|it| it.is_movable);
        self.vacancies = None;
        let progress = || {
            let tasks = at.task_counts();
            let ahead = *self.tasks_ahead.get_or_insert(tasks.accepted);
            let mail = deadlock::progress(at, request.map(|it| it.asker));
            mail.wrapping_add(tasks.finished().min(ahead))
        };
        limit.duration().filter(|_| self.timeout.look(now, limit, progress))
    }

    /// Sleeps until woken, or until the deadline.
    fn until(&mut self, deadline: Option<Instant>, clock: &Arc<Clock>, on: &Wakeup) -> Poll<()> {
        self.alarm = None;
        if let Some(blocker) = &on.blocker {
            clock.block(blocker, deadline);
            return Poll::Ready(());
        }
        // A virtual clock must hear of every call that is asleep, with a deadline or without.
        let never = || clock.is_virtual().then(|| after(clock.now(), Duration::MAX));
        let wake_at = |at| clock.wake_at(at, Current::get().instance, on.waker.clone());
        self.alarm = deadline.or_else(never).map(wake_at);
        Poll::Pending
    }
}
