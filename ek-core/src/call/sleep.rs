//! What a call has once it has gone to sleep: its timeout, its entries in the graph of waits and, if it is queued in a
//! pool, its search for a better instance.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use super::timeout::{Limit, Timeout};
use crate::mailbox::deadlock::{self, Request, Wait, WakeOn};
use crate::mailbox::{Mailbox, Seeker, WaitingKey};
use crate::runtime::Current;
use crate::sync::InstanceId;
use crate::time::{Alarm, Blocker, Clock, after};

/// With this many messages waiting, a plugin is behind.
const LONG_QUEUE: u64 = 8;

/// Why a wait has ended without an error.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Woken {
    Done,
    /// The caller is to look for an idle instance of the pool, and then wait again.
    ToMove,
    /// The same, but any other instance will do, since this one is waiting for the caller.
    ToLeave,
}

/// What a call has once it has slept.
pub(super) struct Sleep {
    pub(super) timeout: Timeout,
    alarm: Option<Alarm>,
    pub(super) recorded: Option<Wait>,
    /// The same wait as that of the whole instance, if a concurrent handler blocks in it.
    recorded_whole: Option<Wait>,
    /// How many tasks the target had begun at the first look. Only those are ahead of the request.
    tasks_ahead: Option<u64>,
    /// How many instances of a pool the request has left, because each was waiting for its asker.
    departures: usize,
    /// A request that can move begins to look for a better instance at a look, and goes on until it cannot move.
    seeks_instance: bool,
    seeker: Option<Seeker>,
    /// The instance that a key's blocking ask is queued at.
    waiting_key: Option<(InstanceId, WaitingKey)>,
}

/// What one poll sleeps on.
pub(super) struct Wakeup {
    pub(super) waker: Waker,
    /// `None` if the call is awaited.
    pub(super) blocker: Option<Blocker>,
}

impl Sleep {
    pub(super) fn since(since: Instant) -> Self {
        Self {
            timeout: Timeout::new(since),
            alarm: None,
            recorded: None,
            recorded_whole: None,
            tasks_ahead: None,
            departures: 0,
            seeks_instance: false,
            seeker: None,
            waiting_key: None,
        }
    }

    /// Records the wait for a reply, if a plugin is asking. Fails with the cycle that it would close.
    pub(super) fn record(
        &mut self,
        from: &Arc<Mailbox>,
        request: Request,
        blocks: bool,
    ) -> Result<(), Vec<String>> {
        let current = Current::get();
        let Some(asker) = current.instance else { return Ok(()) };
        // Concurrent handlers hold an instance up only while a request that must wait for them is
        // there. So one that has been all round its pool has nowhere left to go.
        let is_movable = request.is_movable && self.has_instances_left(from);
        let request = Request { is_movable, ..request };
        self.recorded = Some(Wait::for_reply(asker, from, request)?);
        if let Some(whole) = current.handler().filter(|&whole| whole != asker && blocks) {
            self.recorded_whole = Some(Wait::for_reply(whole, from, request)?);
        }
        Ok(())
    }

    /// For a blocking ask. A key that holds a thread behind a queue counts as waiting for room, so that the keys
    /// cannot come to hold a thread for every place in the mailbox.
    pub(super) fn count_if_in_line(&mut self, at: &Arc<Mailbox>, request: Request) {
        self.waiting_key.take_if(|(instance, _)| *instance != at.id);
        if let (None, Some(asker)) = (&self.waiting_key, Current::get().instance)
            && at.depth() >= LONG_QUEUE
            && !request.asker.is_handed_on()
        {
            self.waiting_key = WaitingKey::new(asker, at).map(|key| (at.id, key));
        }
        self.waiting_key.take_if(|_| request.asker.poll_handed_on().is_ready());
    }

    /// Why a queued request should move now, if it should. Until then, `waker` fires when it may.
    pub(super) fn poll_move(
        &mut self,
        from: &Mailbox,
        request: Request,
        waker: &Waker,
    ) -> Option<Woken> {
        if !self.seeks_instance {
            return None;
        }
        let should_look = self.should_look(from, request, waker);
        let mut must_leave = false;
        for wait in [&self.recorded, &self.recorded_whole].into_iter().flatten() {
            wait.listen(WakeOn::NeedForAMove, waker);
            must_leave |= wait.needs_a_move();
        }
        // One that has been all round its pool goes on only at each look, or it might never rest.
        if !(should_look || (must_leave && self.has_instances_left(from))) {
            return None;
        }
        // The wait is judged anew, wherever the request is by then.
        self.recorded = None;
        self.recorded_whole = None;
        self.departures += usize::from(must_leave);
        Some(if must_leave { Woken::ToLeave } else { Woken::ToMove })
    }

    /// Whether to look for an idle instance of the pool: after each look for progress, and when one has become idle.
    pub(super) fn should_look(&mut self, at: &Mailbox, request: Request, waker: &Waker) -> bool {
        let Some(pool) = at.config.vacancies.as_ref().filter(|_| self.seeks_instance) else {
            return false;
        };
        self.seeker.get_or_insert_with(|| pool.seeker(request.asker)).should_look(waker)
    }

    /// The request will not move to the instance that is idle, so another may.
    pub(super) fn pass_vacancy_on(&mut self) {
        self.seeks_instance = false;
        if let Some(seeker) = self.seeker.take() {
            seeker.pass_on();
        }
    }

    /// Ends one wait. The timeout runs on into the next.
    pub(super) fn reset(&mut self) {
        self.recorded = None;
        self.recorded_whole = None;
        self.alarm = None;
        self.seeker = None;
        self.waiting_key = None;
    }

    fn has_instances_left(&self, of: &Mailbox) -> bool {
        self.departures < of.config.instances.iter().count()
    }

    /// When to wake. It also tells the plugin how long an asker will wait.
    pub(super) fn wake_at(&self, limit: Limit, request: Option<Request>) -> Option<Instant> {
        if let (Some(request), Some(duration)) = (request, limit.duration()) {
            request.asker.set_timeout(duration, Some(self.timeout.since));
        }
        self.timeout.wake_at(limit, request.is_some_and(|it| it.is_movable))
    }

    /// Looks for progress. Returns the timeout, if it has passed.
    pub(super) fn look(
        &mut self,
        now: Instant,
        limit: Limit,
        at: &Mailbox,
        request: Option<Request>,
    ) -> Option<Duration> {
        self.seeks_instance = request.is_some_and(|it| it.is_movable);
        self.seeker = None;
        let progress = || {
            let tasks = at.task_counts();
            let ahead = *self.tasks_ahead.get_or_insert(tasks.accepted);
            let mail = deadlock::progress(at, request.map(|it| it.asker));
            mail.wrapping_add(tasks.finished().min(ahead))
        };
        limit.duration().filter(|_| self.timeout.look(now, limit, progress))
    }

    /// Sleeps until woken, or until the deadline.
    pub(super) fn until(
        &mut self,
        deadline: Option<Instant>,
        clock: &Arc<Clock>,
        on: &Wakeup,
    ) -> Poll<()> {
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
