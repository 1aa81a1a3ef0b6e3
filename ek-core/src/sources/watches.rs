//! All of one engine's timers and watches, so that each can be cancelled, alone or with its owner.
//!
//! A timer is an alarm on the engine's clock. Anything else is a source in an event loop, whose
//! thread starts with the first.

use std::collections::BTreeMap;
use std::io;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};

use ek_reactor::{EventLoop, SourceId, Timer};

use super::event_thread::{EventThread, Pending};
use super::trigger::{TickGate, Trigger};
use crate::runtime::Thread;
use crate::sync::{InstanceId, lock};
use crate::time::{Alarm, Clock};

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

#[derive(Default)]
pub(crate) struct Watches {
    pub(crate) gate: Arc<TickGate>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    active: BTreeMap<WatchKey, Active>,
    events: Option<(Arc<EventThread<WatchKey>>, Thread)>,
    closed: bool,
}

struct Active {
    trigger: Option<Arc<Trigger>>,
    /// `None` for one that is in the event loop.
    alarm: Option<Alarm>,
}

impl Watches {
    pub(crate) fn has(&self, key: WatchKey) -> bool {
        lock(&self.state).active.contains_key(&key)
    }

    pub(crate) fn add_timer(
        &self,
        key: WatchKey,
        trigger: Arc<Trigger>,
        timer: Timer,
        clock: &Arc<Clock>,
    ) -> io::Result<()> {
        let fired = trigger.clone();
        if timer.clock() != ek_reactor::Clock::Monotonic && !clock.is_virtual() {
            return self.add_source(key, Some(trigger), move |event_loop| {
                event_loop.add_timer(timer, move |_, tick| {
                    fired.tick(1 + tick.missed);
                    Ok(())
                })
            });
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
        state.active.insert(key, Active { trigger: Some(trigger), alarm: None });
        drop(state);
        let alarm =
            clock.timer(timer.delay(), timer.period(), owner, move |times| fired.tick(times));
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
        state.active.insert(key, Active { trigger, alarm: None });
        // Under the lock, so that no removal can overtake it.
        let adding = events.add(key, add);
        drop(state);
        adding.wait().unwrap_or_else(|| Err(closed())).inspect_err(|_| self.cancel(key))
    }

    /// Lets a descriptor fire once more.
    pub(crate) fn rearm(&self, key: WatchKey) {
        let events = lock(&self.state).events.as_ref().map(|(events, _)| events.clone());
        if let Some(events) = events {
            events.rearm(key).detach();
        }
    }

    pub(crate) fn cancel(&self, key: WatchKey) {
        if let Some(removal) = self.cancel_range(key..=key) {
            removal.detach();
        }
    }

    /// Cancels all that have this lifetime, and waits until their descriptors are closed and their
    /// signals let go.
    pub(crate) fn end(&self, lifetime: Lifetime) {
        let keys = WatchKey { lifetime, number: 0 }..=WatchKey { lifetime, number: u64::MAX };
        if let Some(removal) = self.cancel_range(keys) {
            removal.wait();
        }
    }

    fn cancel_range(&self, keys: RangeInclusive<WatchKey>) -> Option<Pending<()>> {
        let mut state = lock(&self.state);
        let cancelled: Vec<_> = state.active.extract_if(keys, |_, _| true).collect();
        let sources = cancelled.iter().filter(|(_, active)| active.alarm.is_none());
        let sources: Vec<_> = sources.map(|&(key, _)| key).collect();
        let events = state.events.as_ref().filter(|_| !sources.is_empty());
        let removal = events.map(|(events, _)| events.remove(sources));
        drop(state);
        cancelled.into_iter().for_each(|(_, active)| active.cancel());
        removal
    }

    pub(crate) fn close(&self) {
        let mut state = lock(&self.state);
        state.closed = true;
        let active = std::mem::take(&mut state.active);
        let events = state.events.take();
        drop(state);
        active.into_values().for_each(Active::cancel);
        if let Some((events, thread)) = events {
            events.exit();
            thread.join();
        }
    }
}

impl Active {
    fn cancel(self) {
        if let Some(trigger) = self.trigger {
            trigger.cancel();
        }
    }
}

fn closed() -> io::Error {
    io::Error::other("the engine has been closed")
}
