//! The time of an engine under test. It moves only when told to, from one due thing to the next.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::{Duration, Instant};

use super::sync::locked;

/// When it is due, and then which came first.
type Key = (Instant, u64);
/// Fires a timer. Returns how long until the next time, if there is one.
type Fire = Box<dyn FnMut() -> Option<Duration> + Send>;

pub(crate) struct VirtualTime(Mutex<State>);

struct State {
    now: Instant,
    serial: u64,
    timers: BTreeMap<Key, Fire>,
    /// Calls that are asleep, each with its instance. One stays here until it has run again.
    sleepers: BTreeMap<Key, (u64, Waker)>,
}

/// A call's deadline, until this is dropped.
pub(crate) struct Nap(Arc<VirtualTime>, Key);

impl State {
    fn key(&mut self, wait: Duration) -> Key {
        self.serial += 1;
        (self.now + wait.min(super::deadline::LONGEST), self.serial)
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

    pub(crate) fn add_timer(&self, delay: Duration, fire: Fire) {
        let mut state = locked(&self.0);
        let key = state.key(delay);
        state.timers.insert(key, fire);
    }

    pub(crate) fn nap(
        self: &Arc<Self>,
        instance: u64,
        longest: Option<Duration>,
        waker: Waker,
    ) -> Nap {
        let mut state = locked(&self.0);
        let key = state.key(longest.unwrap_or(Duration::MAX));
        state.sleepers.insert(key, (instance, waker));
        Nap(self.clone(), key)
    }

    /// Whether an instance has a call asleep, and none whose deadline has come.
    pub(crate) fn is_asleep(&self, instance: u64) -> bool {
        let state = locked(&self.0);
        state
            .sleepers
            .iter()
            .find(|(_, (it, _))| *it == instance)
            .is_some_and(|((due, _), _)| *due > state.now)
    }

    /// Moves to the next thing that is due by `until` and fires it, or else to `until`. Tells which.
    pub(crate) fn step(&self, until: Instant) -> bool {
        let mut state = locked(&self.0);
        let deadline = state.sleepers.keys().find(|(due, _)| *due > state.now).copied();
        let timer = state.timers.keys().next().copied();
        let Some(next) = deadline.into_iter().chain(timer).min().filter(|(due, _)| *due <= until)
        else {
            state.now = until;
            return false;
        };
        state.now = next.0;
        state.sleepers.range(..=(next.0, u64::MAX)).for_each(|(_, (_, waker))| waker.wake_by_ref());
        let fire = state.timers.remove(&next);
        drop(state);
        if let Some(mut fire) = fire
            && let Some(period) = fire()
        {
            self.add_timer(period, fire);
        }
        true
    }

    /// Ends the timers, and returns the next deadline.
    pub(crate) fn wind_down(&self) -> Option<Instant> {
        let mut state = locked(&self.0);
        state.timers.clear();
        let endless = state.now + super::deadline::LONGEST / 2;
        state.sleepers.keys().map(|(due, _)| *due).find(|due| (state.now..endless).contains(due))
    }
}

impl Drop for Nap {
    fn drop(&mut self) {
        locked(&self.0.0).sleepers.remove(&self.1);
    }
}
