//! Moving a virtual clock, and blocking by one.
//!
//! Time stands still while anything is ready to run. In a simulation the driver then moves it to the next
//! alarm, for as long as the driver itself has something to wait for.

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant, SystemTime};

use super::clock::{Action, Clock, FOR_EVER, Virtual, after};
use crate::runtime::{Current, Review, Simulator, Stall, Suspension};
use crate::sync::InstanceId;

/// How far virtual time may move.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Until {
    Now,
    /// To this moment, unless that is past.
    Moment(Instant),
    /// To an alarm, short of the deadlines of calls that have none.
    NextAlarm,
}

/// Why [`Clock::drive`] has returned.
enum Driven {
    Done,
    NothingIsDue,
    Stalled,
}

impl Clock {
    /// A virtual clock, which shows `date` at first.
    pub(crate) fn simulated(simulator: Arc<Simulator>, date: SystemTime) -> Arc<Self> {
        let mut clock = Self::unstarted();
        if simulator.is_simulation() {
            // On some systems no `Instant` is earlier than the machine's start, and a timer may count from 1970.
            clock.state().now += FOR_EVER / 2;
        }
        let origin = clock.state().now;
        let review = Default::default();
        Arc::get_mut(&mut clock).expect("it is new").simulated =
            Some(Virtual { simulator, origin, date, review });
        clock
    }

    fn virtual_time(&self) -> &Virtual {
        self.simulated.as_ref().expect("it is virtual")
    }

    /// The moment at which it shows this date, or its first if that is later. `None` if that is out of range.
    #[inline]
    pub(crate) fn moment_of(&self, date: SystemTime) -> Option<Instant> {
        let Virtual { origin, date: first, .. } = self.virtual_time();
        origin.checked_add(date.duration_since(*first).unwrap_or_default())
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

    /// Moves to the next timer, or the next moment with deadlines, and fires it. If none is due by `until` it
    /// returns `false`, having moved as far as that says.
    #[inline]
    pub(crate) fn step(&self, until: Until) -> bool {
        let mut state = self.state();
        let last = match until {
            Until::Now => state.now,
            Until::Moment(moment) => moment.max(state.now),
            Until::NextAlarm => state.now + FOR_EVER / 2,
        };
        let Some(next) = state.queue.first().copied().filter(|key| key.at <= last) else {
            if until != Until::NextAlarm {
                state.now = last;
            }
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
    /// Runs all that is ready, and all that falls due by `until`. It stops early at a problem, or once `is_done`.
    #[inline]
    pub(crate) fn run_until(&self, until: Until, is_done: impl Fn() -> bool) {
        let simulator = &self.virtual_time().simulator;
        self.drive(until, || simulator.problem().is_some() || is_done());
    }

    #[inline]
    fn drive(&self, until: Until, is_done: impl Fn() -> bool) -> Driven {
        let Virtual { simulator, review, .. } = self.virtual_time();
        let (mut stall, mut moment) = (Stall::default(), None);
        loop {
            match simulator.run(&mut stall) {
                Ok(Some(wanted)) => {
                    review.get().expect("it is set before any plugin starts")(wanted)
                }
                Err(_) => return Driven::Stalled,
                Ok(None) if is_done() => return Driven::Done,
                Ok(None) => {
                    if !self.step(until) {
                        return Driven::NothingIsDue;
                    }
                    let now = Some(self.now());
                    if moment != now {
                        (stall, moment) = (Stall::default(), now);
                    }
                }
            }
        }
    }

    /// Lets the work that is ready go first, with time standing still.
    pub(super) fn give_way_virtually(&self) {
        let simulator = &self.virtual_time().simulator;
        if simulator.is_driver() {
            self.drive(Until::Now, || true);
        } else {
            simulator.give_way();
        }
    }

    /// Returns once the waiter has been woken, which it is at the deadline.
    pub(super) fn block_virtually(
        self: &Arc<Self>,
        waiter: &Arc<Suspension>,
        deadline: Option<Instant>,
    ) {
        let simulator = &self.virtual_time().simulator;
        let at = deadline.unwrap_or_else(|| after(self.now(), Duration::MAX));
        let _alarm = self.wake_at(at, Current::get().instance, waiter.clone().into());
        if !simulator.is_driver() {
            return waiter.block();
        }
        match self.drive(Until::NextAlarm, || waiter.take_woken()) {
            Driven::Done => {}
            // Otherwise no deadline would ever come.
            Driven::Stalled => self.skip_to_deadline(),
            // Nothing else can end the wait, however far off its deadline is.
            Driven::NothingIsDue => _ = self.step(Until::Moment(at)),
        }
    }
}
