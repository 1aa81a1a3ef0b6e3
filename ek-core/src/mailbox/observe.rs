//! Counting a mailbox's mail, and waiting for it to come to rest.

use std::sync::atomic::Ordering::Acquire;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use super::counts::{Activity, Counts, Outcome};
use super::inner::{Buffers, Inner, Observer, Place};
use super::lifecycle::State;
use super::shared::{Mailbox, NEVER, wake_observers};

impl Mailbox {
    /// For the actor alone.
    #[inline]
    pub(crate) fn count(&self, outcome: Outcome, route: u32, messages: u64) {
        self.receiver.outcomes[route as usize].add(outcome, messages);
    }

    pub(crate) fn count_dead(&self, route: u32) {
        let mut inner = self.lock();
        inner.arrivals[route as usize].dead += 1;
        wake_observers(inner);
    }

    /// Counts mail that was refused and has no sender to tell. Returns the count so far.
    pub(crate) fn count_refused(&self) -> u64 {
        let mut inner = self.lock();
        inner.refused += 1;
        inner.refused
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
    pub(crate) fn counts_by_route(&self, mut each: impl FnMut(usize, Counts)) -> Counts {
        let inner = self.lock();
        let routes = self.receiver.outcomes.iter().zip(&inner.arrivals).enumerate();
        let totals = routes.map(|(route, (outcomes, arrivals))| {
            let counts = outcomes.with(arrivals);
            each(route, counts);
            counts
        });
        let Inner { refused, failed_hooks, restarts, .. } = *inner;
        Counts { refused, failed_hooks, restarts, ..totals.sum() }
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
        at_rest(&self.lock())
    }

    /// Whether it is at rest. If so, its next mail lists it as unsettled again.
    pub(crate) fn unlist_if_at_rest(&self) -> bool {
        let mut inner = self.lock();
        let is_at_rest = at_rest(&inner).is_some();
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

    /// Frees the places reserved for waiters who have not come for them since the last call, as when
    /// a future is set aside. Should they come after all, they overdraw. Returns whether any is left.
    pub(crate) fn release_reservations(&self) -> bool {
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

fn at_rest(inner: &Inner) -> Option<u64> {
    let is_at_rest = inner.slot.place() == Place::Idle
        || matches!(inner.life.state, State::Abandoned(_) | State::Exited(_));
    is_at_rest.then(|| inner.arrivals.iter().map(|route| route.accepted).sum())
}
