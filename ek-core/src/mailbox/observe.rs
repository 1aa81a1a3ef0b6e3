//! Counting a mailbox's mail, and waiting for it to come to rest.

use std::sync::atomic::Ordering::Acquire;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use super::counts::{Activity, Counts, Outcome};
use super::deadlock;
use super::inner::{Buffers, Inner, Observer, Place};
use super::lifecycle::State;
use super::meter::Timed;
use super::shared::{Mailbox, NEVER, wake_observers};
use crate::error::escaped;
use crate::message::{Mail, Route};

impl Mailbox {
    /// For the actor alone.
    #[inline]
    pub(crate) fn count(&self, outcome: Outcome, route: u32, messages: u64) {
        self.receiver.outcomes.add(outcome, route, messages);
    }

    /// [`count`](Self::count), for messages of which some are in the background.
    pub(crate) fn count_background(&self, outcome: Outcome, route: u32, messages: u64, some: u64) {
        let mut inner = self.lock();
        inner.background -= some;
        self.count(outcome, route, messages);
    }

    /// For the actor alone. Counts timers that it has cancelled before they were due.
    pub(crate) fn count_expired_timers(&self, timers: u64) {
        let route = Route::of_watches(&self.config.routes);
        let mut inner = self.lock();
        inner.arrivals[route as usize].accepted += timers;
        self.count(Outcome::Expired, route, timers);
    }

    /// For the actor alone. The handler of a timed message has returned.
    #[cold]
    pub(crate) fn count_time(&self, timed: Timed) {
        let ended = Instant::now();
        if let Some(meter) = &mut self.lock().meter {
            meter.end(timed, ended);
        }
    }

    /// For mail that was accepted for it elsewhere.
    pub(crate) fn count_accepted(&self, mail: &Mail) {
        self.lock().count_accepted(mail);
    }

    pub(crate) fn count_dead(&self, mail: &Mail) {
        let mut inner = self.lock();
        inner.arrivals[mail.route() as usize].dead += 1;
        inner.background -= u64::from(mail.is_background());
        wake_observers(inner);
    }

    /// Counts mail that was refused and has no sender to tell. Returns the count so far.
    pub(crate) fn count_refused(&self) -> u64 {
        let mut inner = self.lock();
        inner.refused += 1;
        inner.refused
    }

    pub(crate) fn count_lost_to_quarantine(&self, messages: u64) {
        self.lock().lost_to_quarantine += messages;
    }

    /// How much mail its quarantine has lost, unless it has been revived since.
    pub(crate) fn lost_to_quarantine(&self) -> u64 {
        self.lock().lost_to_quarantine
    }

    pub(crate) fn count_failed_hook(&self) {
        self.lock().failed_hooks += 1;
    }

    /// How many messages are waiting.
    pub(crate) fn depth(&self) -> u64 {
        let inner = self.lock();
        inner.entered - self.receiver.taken.load(Acquire)
    }

    pub(crate) fn counts(&self) -> Counts {
        self.counts_by_route(|_, _| ())
    }

    /// Shows `each` the index and the counts of every route, and returns the totals.
    pub(crate) fn counts_by_route(&self, each: impl FnMut(usize, Counts)) -> Counts {
        self.counts_in(&self.lock(), each)
    }

    pub(super) fn counts_in(&self, inner: &Inner, mut each: impl FnMut(usize, Counts)) -> Counts {
        let totals = inner.arrivals.iter().enumerate().map(|(route, arrivals)| {
            let counts = self.receiver.outcomes.with(route as u32, arrivals);
            each(route, counts);
            counts
        });
        let Inner { refused, failed_hooks, restarts, .. } = *inner;
        Counts { refused, failed_hooks, restarts, ..totals.sum() }
    }

    /// How much it has to do. This is zero while it is idle.
    pub(crate) fn load(&self) -> u64 {
        self.depth() + u64::from(self.tasks()) + u64::from(self.activity() != Activity::Idle)
    }

    /// Whether it is in a hook, or in a handler that no other can overlap.
    pub(crate) fn is_occupied(&self) -> bool {
        match self.activity() {
            Activity::Idle => false,
            Activity::Hook(_) => true,
            Activity::Handler(route) => self.config.routes[route as usize].concurrent.is_none(),
        }
    }

    /// How many messages it has finished with, tasks apart.
    pub(crate) fn progress(&self) -> u64 {
        let (all, tasks) = self.counts_and_task_counts();
        all.finished() - tasks.finished()
    }

    /// The counts of its tasks alone.
    pub(crate) fn task_counts(&self) -> Counts {
        self.counts_and_task_counts().1
    }

    /// Both come from one reading, so the first includes the second.
    fn counts_and_task_counts(&self) -> (Counts, Counts) {
        let of_tasks = Route::of_tasks(&self.config.routes) as usize;
        let mut tasks = Counts::default();
        let all = self.counts_by_route(|route, counts| {
            if route == of_tasks {
                tasks = counts;
            }
        });
        (all, tasks)
    }

    /// What the instance is doing, to follow "is" or "is stuck".
    pub(crate) fn doing(&self) -> String {
        let inner = self.lock();
        let (late_producers, place) = (inner.late_producers(), inner.slot.place());
        drop(inner);
        let mut doing = match self.activity() {
            Activity::Hook(hook) => format!("in {hook}"),
            Activity::Handler(route) => format!("in `{}`", self.config.routes[route as usize].name),
            Activity::Idle if self.tasks() > 0 => format!("waiting for {} task(s)", self.tasks()),
            Activity::Idle if late_producers > 0 => "waiting for a producer".to_owned(),
            Activity::Idle if place == Place::Idle => "idle".to_owned(),
            Activity::Idle if self.is_stand_in() => "behind".to_owned(),
            Activity::Idle => "waiting for its worker".to_owned(),
        };
        let instances = self.config.instances;
        if instances.is_pool() {
            let index = instances.iter().take_while(|&id| id != self.id).count();
            doing += &format!(" (instance {index})");
        }
        if let Some(key) = self.key() {
            doing += &format!(" (key {})", escaped(&format!("{key:?}")));
        }
        if let Some(whom) = deadlock::describe(self.id) {
            doing += &format!(", waiting for {whom}");
        }
        doing
    }

    /// The greatest depth seen, and how long senders have waited for room.
    pub(crate) fn peak_and_waited(&self) -> (u64, Duration) {
        let mut inner = self.lock();
        inner.note_depth(self.receiver.taken.load(Acquire));
        (inner.peak, inner.waited)
    }

    #[inline]
    pub(crate) fn set_activity(&self, activity: Activity) {
        self.receiver.activity.set(activity);
    }

    pub(crate) fn activity(&self) -> Activity {
        self.receiver.activity.get()
    }

    /// How much has been accepted, if the engine has nothing to wait for here.
    pub(crate) fn at_rest(&self) -> Option<u64> {
        self.rest_in(&self.lock())
    }

    fn rest_in(&self, inner: &Inner) -> Option<u64> {
        let is_idle =
            inner.slot.place() == Place::Idle && self.tasks() == 0 && inner.late_producers() == 0;
        (is_idle || is_gone(inner)).then(|| inner.arrivals.iter().map(|route| route.accepted).sum())
    }

    /// How much it has yet to finish that is not in the background.
    pub(crate) fn foreground(&self) -> u64 {
        let inner = self.lock();
        if is_gone(&inner) {
            return 0;
        }
        let is_in_hook = matches!(self.activity(), Activity::Hook(_));
        let messages = self.counts_in(&inner, |_, _| ()).queued - inner.background;
        let producers =
            inner.in_flight.as_ref().map_or(0, |it| it.late_producers - it.background_producers);
        messages + producers as u64 + u64::from(is_in_hook)
    }

    /// Waits until it has no [`foreground`](Self::foreground) work.
    pub(crate) fn foreground_done(&self) -> impl Future<Output = ()> {
        let is_done = |mailbox: &Self| (mailbox.foreground() == 0).then_some(());
        std::future::poll_fn(move |cx| self.poll_until(cx, |it| it.foreground().max(1), is_done))
    }

    /// Whether a hook or handler is awaiting something.
    #[cfg(feature = "simulation")]
    pub(crate) fn is_awaiting(&self) -> bool {
        let inner = self.lock();
        let is_held = inner.listener.as_ref().is_some_and(|it| it.wants != super::Wants::AnyMail);
        inner.slot.place() == Place::Suspended && !(is_held && self.activity() == Activity::Idle)
    }

    /// Whether it is at rest. If so, its next mail lists it as unsettled again.
    pub(crate) fn unlist_if_at_rest(&self) -> bool {
        let mut inner = self.lock();
        let is_at_rest = self.rest_in(&inner).is_some();
        inner.is_listed &= !is_at_rest;
        is_at_rest
    }

    /// Waits until `look` finds something. It looks when the state changes or the actor parks.
    pub(crate) fn until<T>(&self, look: impl Fn(&Self) -> Option<T>) -> impl Future<Output = T> {
        std::future::poll_fn(move |cx| self.poll_until(cx, |_| NEVER, &look))
    }

    /// One poll of [`until`](Self::until). It also looks once as many `more` messages have been taken.
    pub(crate) fn poll_until<T>(
        &self,
        cx: &mut Context<'_>,
        more: impl FnOnce(&Self) -> u64,
        look: impl Fn(&Self) -> Option<T>,
    ) -> Poll<T> {
        let taken = self.receiver.taken.load(Acquire);
        if let Some(found) = look(self) {
            return Poll::Ready(found);
        }
        let at_taken = taken.saturating_add(more(self));
        let observer = Observer { waker: cx.waker().clone(), at_taken };
        let _earlier = self.change(|inner, _| {
            let earlier = inner.observers.iter().position(|it| it.waker.will_wake(cx.waker()));
            let earlier = earlier.map(|at| inner.observers.swap_remove(at));
            inner.observers.push(observer);
            earlier
        });
        look(self).map_or(Poll::Pending, Poll::Ready)
    }

    /// How many senders have newly been waiting for longer than `limit`.
    pub(crate) fn count_long_waits(&self, limit: Duration) -> usize {
        let now = Instant::now();
        self.lock().waiters.count_overdue(limit, now)
    }

    /// For the watchdog. Lets in a waiter whom the receiver has missed. It also frees the places reserved for waiters
    /// who have not come for them since the last call, as when a future is set aside. Should they come after all, they
    /// overdraw. Returns whether any place is still reserved.
    pub(crate) fn unstick_waiters(&self) -> bool {
        self.change(|inner, _| inner.waiters.expire_reservations());
        self.lock().waiters.reserved() > 0
    }

    /// Has an idle actor give back the memory that its mail has left in buffers.
    pub(crate) fn shrink(&self) {
        self.change(|inner, wakeups| {
            if inner.buffers == Buffers::Used && inner.slot.place() == Place::Idle {
                inner.buffers = Buffers::ToBeFreed;
                wakeups.actor = self.notify(inner);
            }
        });
    }
}

fn is_gone(inner: &Inner) -> bool {
    matches!(inner.life.state, State::Abandoned(_) | State::Exited(_))
}
