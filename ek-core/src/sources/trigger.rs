//! Something that keeps firing, such as a timer, and of which a mailbox holds one message at most.
//! What happens before that message is handled is folded into it.
//!
//! The message overdraws. So a full mailbox neither misses its own timer nor delays another's.

use std::any::Any;
use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};

use ek_reactor::{Ready, Signal, Tick};

use crate::error::BoxError;
use crate::mailbox::deadlock::is_awaited;
use crate::mailbox::{Admission, Mailbox};
use crate::message::Mail;
use crate::runtime::Current;
use crate::sync::{InstanceId, drop_safely, lock};

/// What has happened since a trigger was last handled.
#[derive(Default)]
pub(crate) struct Firings {
    pub(crate) ticks: u64,
    pub(crate) ready: Ready,
    pub(crate) signal: Option<Signal>,
    pub(crate) paths: BTreeSet<PathBuf>,
    /// Why its descriptor could not be watched again.
    pub(crate) refusal: Option<io::Error>,
}

impl Firings {
    fn is_empty(&self) -> bool {
        let Self { ticks, ready, signal, paths, refusal } = self;
        *ticks == 0
            && *ready == Ready::default()
            && signal.is_none()
            && paths.is_empty()
            && refusal.is_none()
    }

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
    pub(super) recurrence: Recurrence,
    gate: Arc<TickGate>,
    state: Mutex<State>,
}

/// How a trigger fires, which decides what happens to it while the engine settles.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Recurrence {
    /// A one-off timer, or a child's exit. It is never held back.
    Once,
    /// A one-off timer that was set in the background. It may be setting itself again and again, and
    /// so is held back as a periodic one is.
    Again,
    Periodic,
    /// Input from outside, such as a signal. It is like a periodic timer once its plugin is leaving.
    Input,
}

impl Recurrence {
    /// For a one-off timer that this thread sets.
    pub(crate) fn one_off() -> Self {
        if Current::get().is_background { Self::Again } else { Self::Once }
    }
}

#[derive(Default)]
struct State {
    firings: Firings,
    /// Its message is in the mailbox, or is about to be.
    queued: bool,
    /// It is on the gate's list.
    held: bool,
    /// It has had a message accepted, or is about to.
    has_sent: bool,
    cancelled: bool,
    /// Its plugin is leaving, and its descriptor has not been read to the end.
    has_backlog: bool,
    /// `None` while it runs, and if the route has a handler of its own.
    callback: Option<Callback>,
}

/// The payload of the message. Dropping it unhandled lets the trigger send another.
pub(crate) struct Fired(Option<Arc<Trigger>>);

impl Trigger {
    pub(crate) fn new(
        mailbox: &Arc<Mailbox>,
        route: u32,
        recurrence: Recurrence,
        gate: &Arc<TickGate>,
        callback: Option<Callback>,
    ) -> Arc<Self> {
        let state = Mutex::new(State { callback, ..State::default() });
        Arc::new(Self { mailbox: mailbox.clone(), route, recurrence, gate: gate.clone(), state })
    }

    pub(crate) fn fire(self: &Arc<Self>, record: impl FnOnce(&mut Firings)) {
        let mut state = lock(&self.state);
        record(&mut state.firings);
        self.send_or_hold(state);
    }

    pub(crate) fn tick(self: &Arc<Self>, times: u64) {
        self.fire(|firings| firings.ticks += times);
    }

    /// Fires a one-off timer that is due, whether or not it would be held back. Returns whether its
    /// callback will run.
    pub(super) fn fire_now(self: &Arc<Self>) -> bool {
        let mut state = lock(&self.state);
        if !state.has_sent {
            state.firings.ticks = 1;
            self.send(state, true);
        }
        self.mailbox.takes_own_mail()
    }

    /// Fires for a descriptor, whether or not it would be held back.
    pub(crate) fn fire_readable(self: &Arc<Self>) {
        let mut state = lock(&self.state);
        state.firings.ready.readable = true;
        self.send(state, true);
    }

    pub(crate) fn set_backlog(&self, has_backlog: bool) {
        lock(&self.state).has_backlog = has_backlog;
    }

    pub(crate) fn has_backlog(&self) -> bool {
        lock(&self.state).has_backlog
    }

    pub(super) fn is_readable(&self) -> bool {
        lock(&self.state).firings.ready.readable
    }

    fn send_or_hold(self: &Arc<Self>, mut state: MutexGuard<'_, State>) {
        self.gate.passing.fetch_add(1, SeqCst);
        let is_background = self.recurrence != Recurrence::Input || self.mailbox.is_leaving();
        let may_be_held = is_background && self.recurrence != Recurrence::Once;
        if state.queued || !may_be_held || !self.gate.holds(self, &mut state) {
            self.send(state, is_background);
        }
        self.gate.passing.fetch_sub(1, SeqCst);
    }

    fn send(self: &Arc<Self>, mut state: MutexGuard<'_, State>, is_background: bool) {
        if state.cancelled || state.queued {
            return;
        }
        state.has_sent = true;
        state.queued = true;
        drop(state);
        let mut mail = Mail::new(self.route, Fired(Some(self.clone())));
        mail.set_background(is_background);
        let Err(_) = self.mailbox.push(&mut mail, Admission::OWN) else { return };
        // Only a plugin that is on its way out refuses it, and that one cancels its watches.
        lock(&self.state).has_sent = false;
        drop_safely(mail);
    }

    /// Returns whether it was cancelled before it had sent any mail.
    pub(crate) fn cancel(&self) -> bool {
        let mut state = lock(&self.state);
        state.cancelled = true;
        let (callback, has_sent) = (state.callback.take(), state.has_sent);
        drop(state);
        drop_safely(callback);
        !has_sent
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

/// Holds an engine's periodic timers back once only they keep it from settling.
#[derive(Default)]
pub(crate) struct TickGate {
    held: Mutex<Held>,
    /// How many triggers may have found it open, and have yet to reach their mailboxes.
    passing: AtomicUsize,
}

#[derive(Default)]
struct Held {
    /// How many threads are settling.
    holders: usize,
    triggers: Vec<Arc<Trigger>>,
}

/// The gate is shut until this is dropped.
pub(crate) struct Hold<'a>(&'a TickGate);

impl TickGate {
    pub(crate) fn hold(&self) -> Hold<'_> {
        lock(&self.held).holders += 1;
        Hold(self)
    }

    /// Whether all that got through before it was shut have arrived.
    pub(crate) fn is_clear(&self) -> bool {
        self.passing.load(SeqCst) == 0
    }

    /// Whether the trigger must wait. If so, it is listed.
    fn holds(&self, trigger: &Arc<Trigger>, state: &mut State) -> bool {
        let mailbox = &trigger.mailbox;
        let mut held = lock(&self.held);
        // A plugin that is being removed settles by itself.
        let is_shut = held.holders > 0
            || mailbox.is_paused()
            || (mailbox.is_draining() && mailbox.foreground() == 0);
        // The trigger may be what makes it answer a plugin that cannot settle until then.
        let holds = is_shut && !(mailbox.owed_reply().is_some() && is_awaited(mailbox.id));
        if holds && !std::mem::replace(&mut state.held, true) {
            held.triggers.push(trigger.clone());
        }
        holds
    }

    /// Sends the input that it is holding for these instances. Returns whether there was any.
    pub(super) fn pass_input(&self, of: impl Fn(InstanceId) -> bool) -> bool {
        let mut triggers = lock(&self.held).triggers.clone();
        triggers.retain(|it| it.recurrence == Recurrence::Input && of(it.mailbox.id));
        let mut has_sent = false;
        for trigger in triggers.iter().filter(|it| it.mailbox.takes_own_mail()) {
            let state = lock(&trigger.state);
            if !state.cancelled && !state.firings.is_empty() {
                trigger.send(state, true);
                has_sent = true;
            }
        }
        has_sent
    }

    /// Sends those that need no longer wait.
    pub(crate) fn retry(&self) {
        let triggers = std::mem::take(&mut lock(&self.held).triggers);
        for trigger in triggers {
            let mut state = lock(&trigger.state);
            // It may have got through since it was listed.
            if std::mem::take(&mut state.held) && !state.firings.is_empty() {
                trigger.send_or_hold(state);
            }
        }
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        lock(&self.0.held).holders -= 1;
        self.0.retry();
    }
}
