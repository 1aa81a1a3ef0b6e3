//! Something that keeps firing, such as a timer, and of which a mailbox holds one message at most.
//! What happens before that message is handled is folded into it.
//!
//! The message overdraws. So a full mailbox neither misses its own timer nor delays another's.

use std::any::Any;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use ek_reactor::{Ready, Signal, Tick};

use crate::error::BoxError;
use crate::mailbox::{Admission, Mailbox, OnFull};
use crate::message::Mail;
use crate::sync::{drop_safely, lock};

/// What has happened since a trigger was last handled.
#[derive(Default)]
pub(crate) struct Firings {
    pub(crate) ticks: u64,
    pub(crate) ready: Ready,
    pub(crate) signal: Option<Signal>,
    pub(crate) paths: BTreeSet<PathBuf>,
}

impl Firings {
    pub(crate) fn tick(&self) -> Tick {
        ek_reactor::__host::tick(self.ticks.saturating_sub(1))
    }
}

/// It is given the plugin and its `Ctx`.
pub(crate) type Callback =
    Box<dyn FnMut(&mut dyn Any, &dyn Any, Firings) -> Result<(), BoxError> + Send>;

pub(crate) struct Trigger {
    mailbox: Arc<Mailbox>,
    pub(crate) route: u32,
    gate: Arc<TickGate>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    firings: Firings,
    /// Its message is in the mailbox, or is about to be.
    queued: bool,
    cancelled: bool,
    /// `None` while it runs, and if the route has a handler of its own.
    callback: Option<Callback>,
}

/// The payload of the message. Dropping it unhandled lets the trigger send another.
pub(crate) struct Fired(Option<Arc<Trigger>>);

impl Trigger {
    pub(crate) fn new(
        mailbox: &Arc<Mailbox>,
        route: u32,
        gate: &Arc<TickGate>,
        callback: Option<Callback>,
    ) -> Arc<Self> {
        let state = Mutex::new(State { callback, ..State::default() });
        Arc::new(Self { mailbox: mailbox.clone(), route, gate: gate.clone(), state })
    }

    /// For anything but a timer.
    pub(crate) fn fire(self: &Arc<Self>, record: impl FnOnce(&mut Firings)) {
        if self.record(record) {
            self.send();
        }
    }

    pub(crate) fn tick(self: &Arc<Self>, times: u64) {
        if self.record(|firings| firings.ticks += times) && !self.gate.holds(self) {
            self.send();
        }
    }

    /// Returns whether a message must be sent.
    fn record(&self, record: impl FnOnce(&mut Firings)) -> bool {
        let mut state = lock(&self.state);
        record(&mut state.firings);
        !state.cancelled && !std::mem::replace(&mut state.queued, true)
    }

    fn send(self: &Arc<Self>) {
        let mut mail = Mail::new(self.route, Fired(Some(self.clone())));
        // Only a plugin that is on its way out refuses it, and that one cancels its watches.
        let _ = self.mailbox.push(&mut mail, Admission::direct(OnFull::Force));
        drop_safely(mail);
    }

    pub(crate) fn cancel(&self) {
        let mut state = lock(&self.state);
        state.cancelled = true;
        let callback = state.callback.take();
        drop(state);
        drop_safely(callback);
    }

    pub(crate) fn take_callback(&self) -> Option<Callback> {
        lock(&self.state).callback.take()
    }

    /// Keeps the callback for the next time, unless the trigger has been cancelled meanwhile.
    pub(crate) fn return_callback(&self, callback: Callback) {
        let mut state = lock(&self.state);
        let spare = if state.cancelled { Some(callback) } else { state.callback.replace(callback) };
        drop(state);
        drop_safely(spare);
    }
}

impl Fired {
    /// What has happened, unless the trigger has been cancelled.
    pub(crate) fn open(mut self) -> Option<(Arc<Trigger>, Firings)> {
        let trigger = self.0.take()?;
        let mut state = lock(&trigger.state);
        state.queued = false;
        let firings = std::mem::take(&mut state.firings);
        let cancelled = state.cancelled;
        drop(state);
        (!cancelled).then_some((trigger, firings))
    }
}

impl Drop for Fired {
    fn drop(&mut self) {
        if let Some(trigger) = &self.0 {
            lock(&trigger.state).queued = false;
        }
    }
}

/// Holds an engine's timers back while it settles, or it might never.
#[derive(Default)]
pub(crate) struct TickGate(Mutex<Held>);

#[derive(Default)]
struct Held {
    /// How many threads are settling.
    holders: usize,
    triggers: Vec<Arc<Trigger>>,
}

impl TickGate {
    fn holds(&self, trigger: &Arc<Trigger>) -> bool {
        let mut held = lock(&self.0);
        if held.holders > 0 {
            held.triggers.push(trigger.clone());
        }
        held.holders > 0
    }

    pub(crate) fn hold_during<T>(&self, work: impl FnOnce() -> T) -> T {
        lock(&self.0).holders += 1;
        let result = work();
        let mut held = lock(&self.0);
        held.holders -= 1;
        let triggers = std::mem::take(&mut held.triggers);
        drop(held);
        triggers.iter().for_each(Trigger::send);
        result
    }
}
