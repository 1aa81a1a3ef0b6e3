//! The time of an engine under test. It moves only when told to, from one due thing to the next.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::{Duration, Instant};

use super::sync::locked;

/// When it is due, whose it is, and which came first.
type Key = (Instant, u64, u64);
/// Fires a timer. Returns how long until the next time, if there is one.
type Fire = Box<dyn FnMut() -> Option<Duration> + Send>;

pub(crate) struct VirtualTime(Mutex<State>);

struct State {
    now: Instant,
    serial: u64,
    timers: BTreeMap<Key, Fire>,
    /// Calls that are asleep. One stays here until it has run again.
    sleepers: BTreeMap<Key, Waker>,
}

/// A call's deadline, until this is dropped.
pub(crate) struct Nap(Arc<VirtualTime>, Key);

impl State {
    fn key(&mut self, instance: u64, wait: Duration) -> Key {
        self.serial += 1;
        (self.now + wait.min(super::deadline::LONGEST), instance, self.serial)
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.sleepers.keys().map(|key| key.0).find(|due| *due > self.now)
    }

    fn is_endless(&self, due: Instant) -> bool {
        due >= self.now + super::deadline::LONGEST / 2
    }

    fn wake_at(&mut self, now: Instant) {
        self.now = now;
        self.sleepers.range(..=(now, u64::MAX, 0)).for_each(|(_, waker)| waker.wake_by_ref());
    }
}

impl VirtualTime {
    pub(crate) fn new() -> Arc<Self> {
        let state = State {
            now: Instant::now(),
            serial: 0,
            timers: BTreeMap::new(),
            sleepers: BTreeMap::new(),
        };
        Arc::new(Self(Mutex::new(state)))
    }

    pub(crate) fn now(&self) -> Instant {
        locked(&self.0).now
    }

    pub(crate) fn add_timer(&self, instance: u64, delay: Duration, fire: Fire) {
        let mut state = locked(&self.0);
        let key = state.key(instance, delay);
        state.timers.insert(key, fire);
    }

    pub(crate) fn nap(
        self: &Arc<Self>,
        instance: u64,
        longest: Option<Duration>,
        waker: Waker,
    ) -> Nap {
        let mut state = locked(&self.0);
        let key = state.key(instance, longest.unwrap_or(Duration::MAX));
        state.sleepers.insert(key, waker);
        Nap(self.clone(), key)
    }

    /// Whether an instance has a call asleep, and none whose deadline has come.
    pub(crate) fn is_asleep(&self, instance: u64) -> bool {
        let state = locked(&self.0);
        state.sleepers.keys().find(|key| key.1 == instance).is_some_and(|key| key.0 > state.now)
    }

    /// Moves to the next thing that is due by `until` and fires it, or else to `until`. Tells which.
    /// A deadline comes before a timer of the same moment.
    pub(crate) fn step(&self, until: Instant) -> bool {
        let mut state = locked(&self.0);
        let timer = state.timers.keys().next().map(|key| key.0).filter(|due| *due <= until);
        let deadline = state.next_deadline().filter(|due| *due <= timer.unwrap_or(until));
        if let Some(due) = deadline {
            state.wake_at(due);
        } else if let Some(((due, instance, _), mut fire)) =
            timer.and_then(|_| state.timers.pop_first())
        {
            state.now = state.now.max(due);
            drop(state);
            if let Some(period) = fire() {
                self.add_timer(instance, period, fire);
            }
        } else {
            state.now = state.now.max(until);
        }
        deadline.or(timer).is_some()
    }

    /// Moves to the next deadline, past any timers. `None` if no call is asleep, and `false` if
    /// those that are would sleep for ever.
    pub(crate) fn skip_to_deadline(&self) -> Option<bool> {
        let mut state = locked(&self.0);
        let is_waking = state.sleepers.keys().next()?.0 <= state.now;
        let due = if is_waking { state.now } else { state.next_deadline()? };
        let ends = !state.is_endless(due);
        ends.then(|| state.wake_at(due));
        Some(ends)
    }

    /// The moment `wait` from now.
    pub(crate) fn after(&self, wait: Duration) -> Instant {
        self.now() + wait.min(super::deadline::LONGEST / 2)
    }
}

impl Drop for Nap {
    fn drop(&mut self) {
        locked(&self.0.0).sleepers.remove(&self.1);
    }
}
