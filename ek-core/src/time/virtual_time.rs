//! Moving a virtual clock, and blocking by one.
//!
//! Time stands still while anything is ready to run. In a simulation the driver then moves it to the next
//! alarm, for as long as the driver itself has something to wait for.

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant, SystemTime};

use super::clock::{Action, Clock, FOR_EVER, Virtual, after};
use crate::runtime::{Current, Review, Simulator, Stall, Waiter};
use crate::sync::InstanceId;

/// Why [`Clock::drive`] has returned.
#[derive(PartialEq, Eq)]
enum Driven {
    Done,
    NothingIsDue,
    Stalled,
}

impl Clock {
    /// A virtual clock, which shows `date` at first.
    pub(crate) fn simulated(simulator: Arc<Simulator>, date: SystemTime) -> Arc<Self> {
        let mut clock = Self::unstarted();
        let origin = clock.state().now;
        let review = Default::default();
        Arc::get_mut(&mut clock).expect("it is new").simulated =
            Some(Virtual { simulator, origin, date, review });
        clock
    }

    fn virtual_time(&self) -> &Virtual {
        self.simulated.as_ref().expect("it is virtual")
    }

    /// Says what the driver is to do with each review.
    pub(crate) fn on_review(&self, review: impl Fn(Review) + Send + Sync + 'static) {
        self.virtual_time().review.get_or_init(|| Box::new(review));
    }

    /// Fires `waker` when the next alarm is set.
    pub(crate) fn observe(&self, waker: &Waker) {
        let mut state = self.state();
        if !state.observers.iter().any(|other| other.will_wake(waker)) {
            state.observers.push(waker.clone());
        }
    }

    /// The moment `wait` from now, short of the deadlines of calls that have none.
    pub(crate) fn in_time(&self, wait: Duration) -> Instant {
        self.now() + wait.min(FOR_EVER / 2)
    }

    /// Whether this waiter is asleep in a call, or in `ctx.sleep`.
    pub(crate) fn is_asleep(&self, waiter: InstanceId) -> bool {
        self.state().sleepers.contains_key(&waiter)
    }

    /// Moves to the next timer, or the next moment with deadlines, and fires it. Returns `false` if none is due
    /// by `until`.
    pub(crate) fn step(&self, until: Instant) -> bool {
        let mut state = self.state();
        let Some(next) = state.queue.first().copied().filter(|key| key.at <= until) else {
            return false;
        };
        state.now = state.now.max(next.at);
        let now = state.now;
        drop(state);
        if !next.is_timer {
            self.wake_due_calls();
        } else if self.virtual_time().simulator.is_plain() {
            self.fire_next(now);
        } else {
            // The seed chooses among the timers of one moment.
            while self.fire_next(now) {}
        }
        true
    }

    /// Moves to a moment by which nothing is due, unless that is past.
    pub(crate) fn move_to(&self, moment: Instant) {
        let mut state = self.state();
        state.now = state.now.max(moment);
    }

    /// Moves to the next deadline, past any timers, unless a call has yet to notice an earlier one.
    pub(crate) fn skip_to_deadline(&self) {
        let mut state = self.state();
        let deadlines = state.alarms.iter().map(|(_, entry)| entry.key).filter(|key| !key.is_timer);
        let first = deadlines.map(|key| key.at).min();
        if let Some(at) = first.filter(|&at| at < state.now + FOR_EVER / 2) {
            state.now = state.now.max(at);
            drop(state);
            self.wake_due_calls();
        }
    }

    fn wake_due_calls(&self) {
        let mut state = self.state();
        let state_mut = &mut *state;
        let (now, alarms) = (state_mut.now, &state_mut.alarms);
        let due = state_mut.queue.extract_if(.., |key| !key.is_timer && key.at <= now);
        let actions: Vec<_> = due.map(|key| alarms[key.index].action.clone()).collect();
        drop(state);
        for action in actions {
            if let Action::Wake(waker) = action {
                waker.wake();
            }
        }
    }
}

/// The driver's side.
impl Clock {
    /// Runs all that is ready, and all that falls due by `until`. Then it is that moment, unless there is a problem.
    pub(crate) fn run_until(&self, until: Instant) {
        let simulator = &self.virtual_time().simulator;
        if self.drive(until, || simulator.problem().is_some()) == Driven::NothingIsDue {
            self.move_to(until);
        }
    }

    /// Runs until `is_done`, there is a problem, or nothing more will fall due.
    pub(crate) fn run_out(&self, is_done: impl Fn() -> bool) {
        let simulator = &self.virtual_time().simulator;
        self.drive(self.in_time(Duration::MAX), || simulator.problem().is_some() || is_done());
    }

    fn drive(&self, until: Instant, is_done: impl Fn() -> bool) -> Driven {
        let Virtual { simulator, review, .. } = self.virtual_time();
        let (mut stall, mut moment) = (Stall::default(), None);
        loop {
            let outcome = simulator.run(&mut stall);
            if let Ok(Some(wanted)) = outcome {
                review.get().expect("it is set before any plugin starts")(wanted);
            } else if outcome.is_err() {
                return Driven::Stalled;
            } else if is_done() {
                return Driven::Done;
            } else if !self.step(until) {
                return Driven::NothingIsDue;
            } else if moment.replace(self.now()) != moment {
                stall = Stall::default();
            }
        }
    }

    /// Lets the work that is ready go first, with time standing still.
    pub(super) fn give_way_virtually(&self) {
        let simulator = &self.virtual_time().simulator;
        if simulator.is_driver() {
            self.drive(self.now(), || true);
        } else {
            simulator.give_way();
        }
    }

    /// Returns once the waiter has been woken, which it is at the deadline.
    pub(super) fn block_virtually(
        self: &Arc<Self>,
        waiter: &Arc<Waiter>,
        deadline: Option<Instant>,
    ) {
        let simulator = &self.virtual_time().simulator;
        let at = deadline.unwrap_or_else(|| after(self.now(), Duration::MAX));
        let _alarm = self.wake_at(at, Current::get().instance, waiter.clone().into());
        if !simulator.is_driver() {
            return waiter.block();
        }
        loop {
            match self.drive(self.in_time(Duration::MAX), || waiter.take_woken()) {
                Driven::Done => return,
                // Otherwise no deadline would ever come.
                Driven::Stalled => return self.skip_to_deadline(),
                Driven::NothingIsDue if simulator.await_outside(|| waiter.take_woken()) => return,
                Driven::NothingIsDue => {}
            }
        }
    }
}
