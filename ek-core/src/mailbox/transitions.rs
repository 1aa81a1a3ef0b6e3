//! Changing and reading an instance's state. [`lifecycle`](super::lifecycle) has the diagram.

use std::sync::atomic::Ordering::{Acquire, Release};

use super::engine_state::Phase;
use super::inner::Inner;
use super::lifecycle::{Handover, Lifecycle, PluginState, State};
use super::shared::Mailbox;
use crate::error::{Cause, Fault};
use crate::message::Mail;

impl Mailbox {
    /// Changes the state, and tells the actor and the observers.
    pub(super) fn transition<T>(&self, transition: impl FnOnce(&mut Inner) -> T) -> T {
        self.change(|inner, wakeups| {
            let result = transition(inner);
            self.is_down.store(inner.life.is_down(), Release);
            self.release_waiters(inner, wakeups);
            wakeups.actor = self.notify(inner).or(wakeups.actor.take());
            wakeups.wakers.extend(inner.observers.drain(..).map(|observer| observer.waker));
            result
        })
    }

    /// The instance has started, or started again.
    pub(crate) fn started(&self, again: bool) {
        self.transition(|inner| {
            inner.life.started();
            inner.restarts += u64::from(again);
        });
    }

    /// Refuses mail until it is revived. The caller must dead-letter what this returns.
    pub(super) fn quarantine(&self, reason: &Fault) -> impl Iterator<Item = Mail> + use<> {
        self.transition(|inner| {
            inner.life.quarantine(reason);
            inner.remove_all()
        })
    }

    /// Ends a quarantine. Returns whether there was one.
    pub(crate) fn revive(&self) -> bool {
        self.transition(|inner| {
            let was_quarantined = inner.life.revive();
            if was_quarantined {
                inner.lost_to_quarantine = 0;
            }
            was_quarantined
        })
    }

    /// The engine has begun to close.
    pub(crate) fn begin_closing(&self) {
        self.change(|inner, wakeups| {
            self.release_waiters(inner, wakeups);
            self.list_as_unsettled(inner);
        });
    }

    pub(crate) fn drain(&self) {
        self.transition(|inner| inner.life.drain());
    }

    pub(crate) fn stop(&self, cause: Cause) {
        self.transition(|inner| inner.life.stop(cause));
    }

    /// Gives up on what is queued, which the caller must dead-letter. An actor that is still there
    /// gives up on the batch that it has in hand.
    pub(crate) fn abandon(&self, cause: Cause) -> Vec<Mail> {
        let queued = self.transition(|inner| {
            inner.life.abandon(cause);
            inner.remove_all()
        });
        queued.collect()
    }

    /// See [`Lifecycle::exit`].
    pub(crate) fn exit(&self, failure: Option<Box<Fault>>) {
        // The listener's waker may be this very mailbox.
        let _listener = self.transition(|inner| {
            inner.life.exit(failure);
            inner.free_memory();
            inner.listener.take()
        });
    }

    /// Drops the user's own errors, and keeps their text. A stub, or a thread's spare reference, must not keep those alive.
    pub(crate) fn forget_errors(&self) {
        let mut inner = self.lock();
        let Lifecycle { start, stop_failure, .. } = &mut inner.life;
        let start_failure = start.as_mut().and_then(|start| start.as_mut().err());
        let errors = [start_failure, stop_failure.as_mut()].map(|fault| fault?.source.take());
        drop(inner);
        drop(errors);
    }

    fn life<T>(&self, read: impl FnOnce(&Lifecycle) -> T) -> T {
        read(&self.lock().life)
    }

    pub(crate) fn state(&self) -> PluginState {
        self.life(Lifecycle::public)
    }

    /// Whether it is quarantined, or will never handle mail again.
    #[inline]
    pub(crate) fn is_down(&self) -> bool {
        self.is_down.load(Acquire)
    }

    /// Why it [is down](Self::is_down), if it is.
    pub(crate) fn why_down(&self) -> Option<Cause> {
        self.life(Lifecycle::why_down)
    }

    /// Why it will never take mail again, if that is so.
    pub(crate) fn why_closed(&self) -> Option<Cause> {
        self.life(|life| life.closed_by().cloned())
    }

    pub(crate) fn is_abandoned(&self) -> bool {
        self.life(|life| matches!(life.state, State::Abandoned(_)))
    }

    /// Whether it would accept the mail of its own timer.
    pub(crate) fn takes_own_mail(&self) -> bool {
        self.life(|life| !life.is_down() && life.closed_by().is_none())
    }

    /// Whether a removal has begun to drain it.
    pub(crate) fn is_draining(&self) -> bool {
        self.life(|life| matches!(life.state, State::Draining) || life.handover == Handover::Sealed)
    }

    /// Whether a close, a removal or a replacement has begun.
    pub(crate) fn is_leaving(&self) -> bool {
        let is_leaving = |life: &Lifecycle| {
            matches!(life.state, State::Draining)
                || life.closed_by().is_some()
                || life.handover != Handover::None
        };
        self.config.engine.has_reached(Phase::Closing) || self.life(is_leaving)
    }

    /// How its start, or its latest revival, went. `None` until that is known.
    pub(crate) fn start_outcome(&self) -> Option<Result<(), Box<Fault>>> {
        self.life(|life| life.start.clone())
    }

    /// Whether its start, or its latest revival, succeeded.
    pub(crate) fn has_started(&self) -> bool {
        self.life(|life| matches!(life.start, Some(Ok(()))))
    }

    pub(crate) fn stop_failure(&self) -> Option<Box<Fault>> {
        self.life(|life| life.stop_failure.clone())
    }
}
