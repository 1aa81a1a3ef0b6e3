//! The timer driver. It wakes calls at their deadlines and fires plugins' timers, so that neither
//! needs a timer from an executor or from the system.
//!
//! A real clock has a thread that sleeps until the next alarm. A virtual one stands still until a
//! test moves it. Of one moment, deadlines come before timers.

use std::collections::BTreeSet;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Waker;
use std::time::{Duration, Instant};

use slab::Slab;

use crate::runtime::{Parker, park_blocked, spawn_precise};
use crate::sync::{InstanceId, catch_panic, lock};

/// Longer waits are cut to this, so that none overflows.
const FOR_EVER: Duration = Duration::from_secs(30 * 365 * 24 * 3600);

/// Room for more alarms than this is given back after the burst that needed it.
const KEPT_CAPACITY: usize = 1024;

/// The moment that is `wait` after `from`.
pub(crate) fn after(from: Instant, wait: Duration) -> Instant {
    from + wait.min(FOR_EVER)
}

pub(crate) struct Clock {
    is_virtual: bool,
    state: Mutex<State>,
}

struct State {
    /// The time, if it is virtual.
    now: Instant,
    /// An alarm stays here after it has fired, until its owner drops it.
    alarms: Slab<Entry>,
    /// Those that have yet to fire.
    queue: BTreeSet<Key>,
    serial: u64,
    /// Who is to hear of a change: a real clock's thread, or whoever moves a virtual one.
    observers: Vec<Waker>,
    /// When a real clock's thread will look again unprompted. Later alarms need not wake it.
    next_look: Option<Instant>,
    has_thread: bool,
    /// The thread is to end with the last alarm.
    closed: bool,
}

/// The order of firing.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    at: Instant,
    is_timer: bool,
    owner: Option<InstanceId>,
    serial: u64,
    index: usize,
}

struct Entry {
    key: Key,
    action: Action,
}

#[derive(Clone)]
enum Action {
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
        let clock = Self::new(false);
        clock.start_thread(clock.state())?;
        Ok(clock)
    }

    /// One that has no thread, and so fires nothing by itself.
    pub(crate) fn new(is_virtual: bool) -> Arc<Self> {
        let state = State {
            now: Instant::now(),
            alarms: Slab::new(),
            queue: BTreeSet::new(),
            serial: 0,
            observers: Vec::new(),
            next_look: None,
            has_thread: false,
            closed: false,
        };
        Arc::new(Self { is_virtual, state: Mutex::new(state) })
    }

    pub(crate) fn is_virtual(&self) -> bool {
        self.is_virtual
    }

    pub(crate) fn now(&self) -> Instant {
        if self.is_virtual { self.state().now } else { Instant::now() }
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

    /// Calls `fire` after `delay`, and then at each multiple of the period. It must not block.
    pub(crate) fn timer(
        self: &Arc<Self>,
        delay: Duration,
        period: Option<Duration>,
        owner: Option<InstanceId>,
        fire: impl Fn(u64) + Send + Sync + 'static,
    ) -> Alarm {
        self.add(after(self.now(), delay), owner, Action::Fire { fire: Arc::new(fire), period })
    }

    /// Lets the thread end with the last alarm.
    pub(crate) fn close(&self) {
        let mut state = self.state();
        state.closed = true;
        notify(state);
    }

    fn state(&self) -> MutexGuard<'_, State> {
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
        if state.closed && !state.has_thread && !self.is_virtual {
            // Only a plugin that was left behind comes this late, and there is nobody to tell.
            let _ = self.start_thread(state);
        } else if self.is_virtual || state.next_look.is_none_or(|next| at < next) {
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
    fn fire_next(&self, now: Instant) -> bool {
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

/// Moving a virtual clock.
#[cfg(feature = "testing")]
impl Clock {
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

    /// Whether an instance has a call asleep, and none whose deadline has come.
    pub(crate) fn is_asleep(&self, instance: InstanceId) -> bool {
        let state = self.state();
        let keys = state.alarms.iter().map(|(_, entry)| entry.key);
        let first = keys.filter(|key| !key.is_timer && key.owner == Some(instance)).min();
        first.is_some_and(|key| key.at > state.now)
    }

    /// Moves to the next timer, or the next moment with deadlines, and fires it. If none is due by
    /// `until` it moves there, and returns `false`.
    pub(crate) fn step(&self, until: Instant) -> bool {
        let mut state = self.state();
        let next = state.queue.first().copied().filter(|key| key.at <= until);
        state.now = state.now.max(next.map_or(until, |key| key.at));
        let now = state.now;
        drop(state);
        match next {
            Some(key) if key.is_timer => _ = self.fire_next(now),
            Some(_) => self.wake_due_calls(),
            None => return false,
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
        let State { now, queue, alarms, .. } = &mut *state;
        let due = queue.extract_if(.., |key| !key.is_timer && key.at <= *now);
        let actions: Vec<_> = due.map(|key| alarms[key.index].action.clone()).collect();
        drop(state);
        for action in actions {
            if let Action::Wake(waker) = action {
                waker.wake();
            }
        }
    }
}
