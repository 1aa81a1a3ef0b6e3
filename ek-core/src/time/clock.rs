//! The timer driver. It wakes calls at their deadlines and fires plugins' timers, so that neither
//! needs a timer from an executor or from the system.
//!
//! A real clock has a thread that sleeps until the next alarm. A virtual one stands still until a
//! test or a simulation moves it. Of one moment, deadlines come before timers.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Waker;
use std::time::{Duration, Instant, SystemTime};

use slab::Slab;

use crate::runtime::{Parker, park_blocked, spawn_precise};
#[cfg(feature = "simulation")]
use crate::runtime::{Review, Simulator};
use crate::sync::{InstanceId, catch_panic, lock};

/// Longer waits are cut to this, so that none overflows.
pub(super) const FOR_EVER: Duration = Duration::from_secs(10_000 * 365 * 24 * 3600);

/// Room for more alarms than this is given back after the burst that needed it.
const KEPT_CAPACITY: usize = 1024;

/// The moment that is `wait` after `from`.
pub(crate) fn after(from: Instant, wait: Duration) -> Instant {
    from + wait.min(FOR_EVER)
}

pub(crate) struct Clock {
    /// `None` if it is real.
    #[cfg(feature = "simulation")]
    pub(super) simulated: Option<Virtual>,
    state: Mutex<State>,
}

#[cfg(feature = "simulation")]
pub(super) struct Virtual {
    pub(super) simulator: Arc<Simulator>,
    /// Its first moment, and the date of that.
    pub(super) origin: Instant,
    pub(super) date: SystemTime,
    pub(super) review: std::sync::OnceLock<Box<dyn Fn(Review) + Send + Sync>>,
}

pub(super) struct State {
    /// The time, if it is virtual.
    pub(super) now: Instant,
    /// An alarm stays here after it has fired, until its owner drops it.
    pub(super) alarms: Slab<Entry>,
    /// Those that have yet to fire.
    pub(super) queue: BTreeSet<Key>,
    /// How many deadlines each waiter has, if it is virtual.
    pub(super) sleepers: BTreeMap<InstanceId, usize>,
    serial: u64,
    /// Who is to hear of a change: a real clock's thread, or whoever moves a virtual one.
    pub(super) observers: Vec<Waker>,
    /// When a real clock's thread will look again unprompted. Later alarms need not wake it.
    next_look: Option<Instant>,
    has_thread: bool,
    /// The thread is to end with the last alarm.
    closed: bool,
}

/// The order of firing.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    pub(super) at: Instant,
    pub(super) is_timer: bool,
    owner: Option<InstanceId>,
    serial: u64,
    pub(super) index: usize,
}

pub(super) struct Entry {
    pub(super) key: Key,
    pub(super) action: Action,
}

#[derive(Clone)]
pub(super) enum Action {
    Wake(Waker),
    /// It is given the number of times that it has fallen due.
    Fire {
        fire: Arc<dyn Fn(u64) + Send + Sync>,
        period: Option<Duration>,
    },
}

/// A deadline or timer, which is cancelled when this is dropped.
pub(crate) struct Alarm {
    clock: Arc<Clock>,
    index: usize,
}

impl Clock {
    /// A real clock. Its thread starts now, since a call that needed it could not report a failure.
    pub(crate) fn start() -> io::Result<Arc<Self>> {
        let clock = Self::unstarted();
        clock.start_thread(clock.state())?;
        Ok(clock)
    }

    /// One that has no thread, and so fires nothing by itself.
    pub(crate) fn unstarted() -> Arc<Self> {
        let state = State {
            now: Instant::now(),
            alarms: Slab::new(),
            queue: BTreeSet::new(),
            sleepers: BTreeMap::new(),
            serial: 0,
            observers: Vec::new(),
            next_look: None,
            has_thread: false,
            closed: false,
        };
        Arc::new(Self {
            #[cfg(feature = "simulation")]
            simulated: None,
            state: Mutex::new(state),
        })
    }

    /// What runs the tasks that go by it, if it is virtual.
    #[cfg(feature = "simulation")]
    #[inline]
    pub(crate) fn simulator(&self) -> Option<&Arc<Simulator>> {
        self.simulated.as_ref().map(|it| &it.simulator)
    }

    #[inline]
    pub(crate) fn is_virtual(&self) -> bool {
        #[cfg(feature = "simulation")]
        if self.simulated.is_some() {
            return true;
        }
        false
    }

    /// Whether it is a simulation's, and not a test's or a real one.
    #[inline]
    pub(crate) fn is_simulation(&self) -> bool {
        #[cfg(feature = "simulation")]
        if let Some(simulator) = self.simulator() {
            return simulator.is_simulation();
        }
        false
    }

    /// Whether it is virtual, and this thread's waits go by it.
    #[inline]
    pub(crate) fn governs_this_thread(&self) -> bool {
        #[cfg(feature = "simulation")]
        if let Some(simulator) = self.simulator() {
            return simulator.is_inside();
        }
        false
    }

    pub(crate) fn now(&self) -> Instant {
        if self.is_virtual() { self.state().now } else { Instant::now() }
    }

    pub(crate) fn wall_time(&self) -> SystemTime {
        #[cfg(feature = "simulation")]
        if let Some(Virtual { origin, date, .. }) = &self.simulated {
            return *date + (self.now() - *origin);
        }
        SystemTime::now()
    }

    /// Wakes a call of `owner` at its deadline.
    pub(crate) fn wake_at(
        self: &Arc<Self>,
        at: Instant,
        owner: Option<InstanceId>,
        waker: Waker,
    ) -> Alarm {
        self.add(at, owner, Action::Wake(waker))
    }

    /// Calls `fire` at `first`, and then at each multiple of the period. It must not block.
    pub(crate) fn timer(
        self: &Arc<Self>,
        first: Instant,
        period: Option<Duration>,
        owner: Option<InstanceId>,
        fire: impl Fn(u64) + Send + Sync + 'static,
    ) -> Alarm {
        self.add(first, owner, Action::Fire { fire: Arc::new(fire), period })
    }

    /// Lets the thread end with the last alarm.
    pub(crate) fn close(&self) {
        let mut state = self.state();
        state.closed = true;
        notify(state);
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    fn add(self: &Arc<Self>, at: Instant, owner: Option<InstanceId>, action: Action) -> Alarm {
        let mut state = self.state();
        state.serial += 1;
        let is_timer = matches!(action, Action::Fire { .. });
        let index = state.alarms.vacant_key();
        let key = Key { at, is_timer, owner, serial: state.serial, index };
        state.alarms.insert(Entry { key, action });
        state.queue.insert(key);
        if let Some(owner) = owner.filter(|_| self.is_virtual() && !is_timer) {
            *state.sleepers.entry(owner).or_default() += 1;
        }
        if state.closed && !state.has_thread && !self.is_virtual() {
            // Only a plugin that was left behind comes this late, and there is nobody to tell.
            let _ = self.start_thread(state);
        } else if self.is_virtual() || state.next_look.is_none_or(|next| at < next) {
            state.next_look = Some(at);
            notify(state);
        }
        Alarm { clock: self.clone(), index }
    }

    fn start_thread(self: &Arc<Self>, mut state: MutexGuard<'_, State>) -> io::Result<()> {
        state.has_thread = true;
        drop(state);
        let clock = self.clone();
        let started = spawn_precise("ek-clock", move || clock.run());
        started.map(drop).inspect_err(|_| self.state().has_thread = false)
    }

    fn run(&self) {
        let parker = Parker::new();
        loop {
            let now = Instant::now();
            if self.fire_next(now) {
                continue;
            }
            let mut state = self.state();
            let first = state.queue.first().map(|key| key.at);
            if first.is_none() && state.closed {
                state.has_thread = false;
                return;
            }
            // Keeping the time of an alarm since cancelled spares a wake-up for each of a stream of
            // calls that are answered long before their deadlines.
            let promised = state.next_look.filter(|&next| next > now);
            let next_look = first.into_iter().chain(promised).min();
            state.next_look = next_look;
            state.observers.clear();
            state.observers.push(parker.clone().into());
            drop(state);
            park_blocked(&parker, next_look);
        }
    }

    /// Fires the first alarm, if it is due at `now`. Returns whether it was.
    pub(super) fn fire_next(&self, now: Instant) -> bool {
        let mut state = self.state();
        let Some(mut key) = state.queue.first().copied().filter(|key| key.at <= now) else {
            return false;
        };
        state.queue.remove(&key);
        let action = state.alarms[key.index].action.clone();
        let mut times = 1;
        if let Action::Fire { period: Some(period), .. } = action {
            let missed = (now - key.at).as_nanos() / period.as_nanos();
            times += missed as u64;
            key.at = after(key.at + Duration::from_nanos_u128(missed * period.as_nanos()), period);
            state.alarms[key.index].key = key;
            state.queue.insert(key);
        }
        drop(state);
        let _ = catch_panic(|| match action {
            Action::Wake(waker) => waker.wake(),
            Action::Fire { fire, .. } => fire(times),
        });
        true
    }
}

fn notify(mut state: MutexGuard<'_, State>) {
    // One at a time, so that a real clock's list is never freed and made anew.
    let first = state.observers.pop();
    let rest: Vec<_> = state.observers.drain(..).collect();
    drop(state);
    first.into_iter().chain(rest).for_each(Waker::wake);
}

impl Drop for Alarm {
    fn drop(&mut self) {
        let mut state = self.clock.state();
        let entry = state.alarms.remove(self.index);
        state.queue.remove(&entry.key);
        if let Some(owner) = entry.key.owner.filter(|_| !entry.key.is_timer)
            && let Some(count) = state.sleepers.get_mut(&owner)
        {
            *count -= 1;
            if *count == 0 {
                state.sleepers.remove(&owner);
            }
        }
        if state.alarms.is_empty() && state.alarms.capacity() > KEPT_CAPACITY {
            state.alarms = Slab::new();
        }
        if state.closed {
            notify(state);
        } else {
            drop(state);
        }
        drop(entry);
    }
}
