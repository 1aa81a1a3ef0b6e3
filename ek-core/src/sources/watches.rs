//! All of one engine's timers and watches, so that each can be cancelled, alone or with its owner.
//!
//! A timer is an alarm on the engine's clock. Anything else is a source in an event loop, whose
//! thread starts with the first.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ek_reactor::{EventLoop, SourceId, Timer};

use super::event_thread::{EventThread, Pending};
use super::trigger::{Recurrence, TickGate, Trigger};
use crate::runtime::Thread;
use crate::sync::{InstanceId, lock};
use crate::time::{Alarm, Clock, after};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct WatchKey {
    pub(crate) lifetime: Lifetime,
    /// It tells apart those of one lifetime.
    pub(crate) number: u64,
}

/// What a watch ends with, unless it is cancelled before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Lifetime {
    /// One start of this instance, until it stops, restarts or is quarantined.
    Start(InstanceId),
    /// The instance, until it is removed. A signal let go during a restart would end the process.
    Instance(InstanceId),
    Engine,
}

impl Lifetime {
    fn keys(self) -> RangeInclusive<WatchKey> {
        WatchKey { lifetime: self, number: 0 }..=WatchKey { lifetime: self, number: u64::MAX }
    }
}

/// When a timer on the engine's clock fires.
#[derive(Clone, Copy)]
struct Schedule {
    first: Instant,
    period: Option<Duration>,
}

impl Schedule {
    fn until_next(self, now: Instant) -> Duration {
        match self.period.filter(|_| self.first < now) {
            Some(period) => {
                period
                    - Duration::from_nanos_u128((now - self.first).as_nanos() % period.as_nanos())
            }
            None => self.first.saturating_duration_since(now),
        }
    }
}

#[derive(Default)]
pub(crate) struct Watches {
    pub(crate) gate: Arc<TickGate>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    active: BTreeMap<WatchKey, Active>,
    /// The one-off timers among those, by when they are due.
    one_offs: BTreeSet<(Instant, WatchKey)>,
    events: Option<(Arc<EventThread<WatchKey>>, Thread)>,
    closed: bool,
}

struct Active {
    trigger: Option<Arc<Trigger>>,
    /// `None` for one that is in the event loop.
    alarm: Option<Alarm>,
    /// When it is due, if it is a one-off timer.
    due: Option<Instant>,
    schedule: Option<Schedule>,
}

impl Watches {
    pub(crate) fn has(&self, key: WatchKey) -> bool {
        lock(&self.state).active.contains_key(&key)
    }

    pub(crate) fn has_any(&self, lifetime: Lifetime) -> bool {
        lock(&self.state).active.range(lifetime.keys()).next().is_some()
    }

    pub(crate) fn has_one_off(&self, lifetime: Lifetime) -> bool {
        lock(&self.state).active.range(lifetime.keys()).any(|(_, active)| active.due.is_some())
    }

    pub(crate) fn trigger(&self, key: WatchKey) -> Option<Arc<Trigger>> {
        lock(&self.state).active.get(&key)?.trigger.clone()
    }

    pub(crate) fn add_timer(
        &self,
        key: WatchKey,
        trigger: Arc<Trigger>,
        timer: Timer,
        clock: &Arc<Clock>,
    ) -> io::Result<()> {
        let fired = trigger.clone();
        let first = first_firing(timer, clock);
        let due = timer.period().is_none().then_some(first);
        if timer.clock() != ek_reactor::Clock::Monotonic && !clock.is_virtual() {
            self.add_source(key, Some(trigger), move |event_loop| {
                event_loop.add_timer(timer, move |_, tick| {
                    fired.tick(1 + tick.missed);
                    Ok(())
                })
            })?;
            // Its clock may jump, so it is known to be due only once it has fired.
            lock(&self.state).set_due(key, due.map(|_| after(clock.now(), Duration::MAX)));
            return Ok(());
        }
        let owner = match key.lifetime {
            Lifetime::Start(owner) | Lifetime::Instance(owner) => Some(owner),
            Lifetime::Engine => None,
        };
        // It is listed before it can fire, so that its callback finds it there to cancel.
        let mut state = lock(&self.state);
        if state.closed {
            return Err(closed());
        }
        let schedule = Some(Schedule { first, period: timer.period() });
        state
            .active
            .insert(key, Active { trigger: Some(trigger), alarm: None, due: None, schedule });
        state.set_due(key, due);
        drop(state);
        let alarm = clock.timer(first, timer.period(), owner, move |times| fired.tick(times));
        if let Some(active) = lock(&self.state).active.get_mut(&key) {
            active.alarm = Some(alarm);
        }
        Ok(())
    }

    /// Has `add` make a source, and waits the few microseconds until it has.
    pub(crate) fn add_source(
        &self,
        key: WatchKey,
        trigger: Option<Arc<Trigger>>,
        add: impl FnOnce(&mut EventLoop) -> io::Result<SourceId> + Send + 'static,
    ) -> io::Result<()> {
        let mut state = lock(&self.state);
        if state.closed {
            return Err(closed());
        }
        let events = match &state.events {
            Some((events, _)) => events.clone(),
            None => state.events.insert(EventThread::start()?).0.clone(),
        };
        state.active.insert(key, Active { trigger, alarm: None, due: None, schedule: None });
        // Under the lock, so that no removal can overtake it.
        let adding = events.add(key, add);
        drop(state);
        adding.wait().unwrap_or_else(|| Err(closed())).inspect_err(|_| self.cancel(key))
    }

    /// Lets a descriptor fire once more.
    pub(crate) fn rearm(&self, key: WatchKey, trigger: Arc<Trigger>) {
        if let Some(events) = self.events() {
            let refused = move |error| trigger.fire(|firings| firings.refusal = Some(error));
            events.rearm(key, refused).detach();
        }
    }

    /// Fires the one-off timers that are due and are wanted, without waiting for the clock to. Returns
    /// whether there are any whose callbacks have yet to run.
    pub(crate) fn fire_due(
        &self,
        now: Instant,
        is_wanted: impl Fn(InstanceId, Recurrence) -> bool,
    ) -> bool {
        let mut triggers = Vec::new();
        let state = lock(&self.state);
        for (_, key) in state.one_offs.iter().take_while(|(at, _)| *at <= now) {
            if let (Lifetime::Start(id), Some(trigger)) = (key.lifetime, &state.active[key].trigger)
                && is_wanted(id, trigger.recurrence)
            {
                triggers.push(trigger.clone());
            }
        }
        drop(state);
        triggers.iter().filter(|trigger| trigger.fire_now()).count() > 0
    }

    /// Lets in the input that has arrived for these instances, though the gate is shut. Returns whether
    /// any had been held back.
    pub(crate) fn fire_input(&self, of: impl Fn(InstanceId) -> bool) -> bool {
        self.catch_up();
        self.gate.pass_input(of)
    }

    /// Those of these descriptors that have input that their callbacks have yet to be told of.
    pub(crate) fn readable(&self, lifetime: Lifetime) -> Vec<Arc<Trigger>> {
        let state = lock(&self.state);
        let sources = state.active.range(lifetime.keys()).filter(|(_, it)| it.schedule.is_none());
        let triggers: Vec<_> = sources.filter_map(|(_, it)| it.trigger.clone()).collect();
        drop(state);
        if !triggers.is_empty() {
            self.catch_up();
        }
        triggers.into_iter().filter(|trigger| trigger.is_readable()).collect()
    }

    /// How long it is until each of these timers next fires.
    pub(crate) fn next_firings(&self, lifetime: Lifetime, now: Instant) -> Vec<Duration> {
        let state = lock(&self.state);
        let schedules = state.active.range(lifetime.keys()).filter_map(|(_, it)| it.schedule);
        schedules.map(|schedule| schedule.until_next(now)).collect()
    }

    /// The event loop's thread, if it has been started.
    fn events(&self) -> Option<Arc<EventThread<WatchKey>>> {
        lock(&self.state).events.as_ref().map(|(events, _)| events.clone())
    }

    /// Has the event loop fire all that is ready now.
    fn catch_up(&self) {
        if let Some(events) = self.events() {
            events.catch_up().wait();
        }
    }

    pub(crate) fn cancel(&self, key: WatchKey) {
        if let (_, Some(removal)) = self.cancel_range(key..=key) {
            removal.detach();
        }
    }

    /// Cancels all that have this lifetime, and waits until their descriptors are closed and their
    /// signals let go. Returns how many were one-off timers that had not fired.
    pub(crate) fn end(&self, lifetime: Lifetime) -> u64 {
        let (expired, removal) = self.cancel_range(lifetime.keys());
        if let Some(removal) = removal {
            removal.wait();
        }
        expired
    }

    fn cancel_range(&self, keys: RangeInclusive<WatchKey>) -> (u64, Option<Pending<()>>) {
        let mut state = lock(&self.state);
        let cancelled: Vec<_> = state.active.extract_if(keys, |_, _| true).collect();
        for (key, active) in &cancelled {
            if let Some(due) = active.due {
                state.one_offs.remove(&(due, *key));
            }
        }
        let sources = cancelled.iter().filter(|(_, active)| active.alarm.is_none());
        let sources: Vec<_> = sources.map(|&(key, _)| key).collect();
        let events = state.events.as_ref().filter(|_| !sources.is_empty());
        let removal = events.map(|(events, _)| events.remove(sources));
        drop(state);
        (cancelled.into_iter().map(|(_, active)| u64::from(active.cancel())).sum(), removal)
    }

    pub(crate) fn close(&self) {
        let mut state = lock(&self.state);
        state.closed = true;
        let active = std::mem::take(&mut state.active);
        state.one_offs.clear();
        let events = state.events.take();
        drop(state);
        for active in active.into_values() {
            active.cancel();
        }
        if let Some((events, thread)) = events {
            events.exit();
            thread.join();
        }
    }
}

impl State {
    fn set_due(&mut self, key: WatchKey, due: Option<Instant>) {
        if let (Some(active), Some(at)) = (self.active.get_mut(&key), due) {
            active.due = due;
            self.one_offs.insert((at, key));
        }
    }
}

impl Active {
    /// Returns whether it was a one-off timer that had not fired.
    fn cancel(self) -> bool {
        let is_unfired = self.trigger.is_some_and(|trigger| trigger.cancel());
        is_unfired && self.due.is_some()
    }
}

fn first_firing(timer: Timer, clock: &Clock) -> Instant {
    let now = clock.now();
    let Some(time) = ek_reactor::__host::time_of_day(&timer).filter(|_| clock.is_virtual()) else {
        return after(now, timer.delay());
    };
    match (time.duration_since(clock.wall_time()), timer.period()) {
        (Ok(ahead), _) => after(now, ahead),
        (Err(_), None) => now,
        // Its later firings keep to the multiples of its period, as on a real clock.
        (Err(behind), Some(period)) => {
            let last = Duration::from_nanos_u128(behind.duration().as_nanos() % period.as_nanos());
            now.checked_sub(behind.duration()).or(now.checked_sub(last)).unwrap_or(now)
        }
    }
}

fn closed() -> io::Error {
    io::Error::other("the engine has been closed")
}
