//! Where an instance is in its life. This is plain data, behind its mailbox's lock.
//!
//! ```text
//!      ┌───────── revive ─────────┐
//!      ▼                          │
//!   Starting ──▶ Running ──▶ Quarantined
//!      │            │             │
//!      │            ▼             │
//!      ├────────▶ Draining        │       remove_plugin: only its own mail
//!      │            │             │
//!      │            ▼             │
//!      ├────────▶ Stopping ◀──────┘       no more mail; it finishes what it has
//!      │            │     ╲
//!      │            ▼      ╲
//!      └───────▶ Abandoned ──▶ Exited     abandoned: its mail is given up
//! ```
//!
//! A quarantine can also begin while it is starting or draining. A restart is part of `Running`, and
//! so is a [`Handover`], which can be undone.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use crate::error::{Cause, Fault};
use crate::time::Chains;

/// Where a plugin is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub enum PluginState {
    /// Known to the engine, and not yet through `on_start`.
    Ready,
    /// Taking mail.
    Running,
    /// Finishing its mail, or in `on_stop`.
    Stopping,
    /// Stopped for good.
    Exited,
    /// Stopped by panics, until it is [revived](crate::MainEngine::revive).
    Quarantined,
}

impl fmt::Display for PluginState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}"))
    }
}

#[derive(Clone)]
pub(super) enum State {
    /// It takes mail, and makes no sender wait.
    Starting,
    Running,
    /// It refuses mail, for this reason.
    Quarantined(String),
    /// It is being removed, and takes mail only from itself and its producers.
    Draining,
    /// It refuses mail with this cause, as in the two states below.
    Stopping(Cause),
    /// It did not start or stop in time, and the engine no longer waits for it.
    Abandoned(Cause),
    Exited(Cause),
}

/// How far a replacement or a reload has gone in stopping the plugin.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Handover {
    None,
    /// It is to stop, and still takes anyone's mail.
    Announced,
    /// It may never take mail again, so other plugins wait to learn that.
    Sealed,
}

/// A request that the actor leave its mail for a while, and take orders.
pub(super) struct Pause {
    /// Its tasks, and the callbacks that are due, come first.
    pub(super) finishes_work: bool,
    pub(super) chains: Chains,
    pub(super) has_begun: bool,
    pub(super) orders: Arc<dyn Any + Send + Sync>,
    /// One that was asked for before this was over.
    pub(super) next: Option<Box<Self>>,
}

pub(super) struct Lifecycle {
    pub(super) state: State,
    pub(super) handover: Handover,
    pub(super) pause: Option<Box<Pause>>,
    /// How its start, or its latest revival, went. `None` until that is known.
    pub(super) start: Option<Result<(), Box<Fault>>>,
    /// Why its last `on_stop` or `Drop` failed.
    pub(super) stop_failure: Option<Box<Fault>>,
}

impl Lifecycle {
    pub(super) fn new() -> Self {
        Self {
            state: State::Starting,
            handover: Handover::None,
            pause: None,
            start: None,
            stop_failure: None,
        }
    }

    pub(super) fn public(&self) -> PluginState {
        match self.state {
            State::Starting => PluginState::Ready,
            State::Running => PluginState::Running,
            State::Quarantined(_) => PluginState::Quarantined,
            State::Draining | State::Stopping(_) | State::Abandoned(_) => PluginState::Stopping,
            State::Exited(_) => PluginState::Exited,
        }
    }

    /// Why it will never take mail again, if that is so.
    pub(super) fn closed_by(&self) -> Option<&Cause> {
        match &self.state {
            State::Stopping(cause) | State::Abandoned(cause) | State::Exited(cause) => Some(cause),
            _ => None,
        }
    }

    /// Whether it will handle no more mail as things stand.
    pub(super) fn is_down(&self) -> bool {
        matches!(self.state, State::Quarantined(_) | State::Abandoned(_) | State::Exited(_))
    }

    pub(super) fn why_down(&self) -> Option<Cause> {
        match &self.state {
            State::Quarantined(reason) => Some(Cause::Quarantined(reason.clone())),
            State::Abandoned(cause) | State::Exited(cause) => Some(cause.clone()),
            State::Starting | State::Running | State::Draining | State::Stopping(_) => None,
        }
    }

    pub(super) fn started(&mut self) {
        self.start = Some(Ok(()));
        if let State::Starting = self.state {
            self.state = State::Running;
        }
    }

    pub(super) fn quarantine(&mut self, reason: &Fault) {
        self.start.get_or_insert_with(|| Err(reason.clone().into()));
        if self.closed_by().is_none() {
            self.state = State::Quarantined(reason.text.clone());
        }
    }

    /// Returns whether it was quarantined.
    pub(super) fn revive(&mut self) -> bool {
        let was_quarantined = matches!(self.state, State::Quarantined(_));
        if was_quarantined {
            self.state = State::Starting;
            self.start = None;
        }
        was_quarantined
    }

    pub(super) fn drain(&mut self) {
        if let State::Starting | State::Running = self.state {
            self.state = State::Draining;
        }
    }

    pub(super) fn stop(&mut self, cause: Cause) {
        if self.closed_by().is_none() {
            self.state = State::Stopping(cause);
        }
    }

    /// Senders go on hearing an earlier cause, if there is one.
    pub(super) fn abandon(&mut self, cause: Cause) {
        if !matches!(self.state, State::Exited(_)) {
            self.state = State::Abandoned(self.closed_by().cloned().unwrap_or(cause));
        }
    }

    /// `failure` is why it did not start or, if it did, why it did not stop cleanly.
    pub(super) fn exit(&mut self, failure: Option<Box<Fault>>) {
        self.state = State::Exited(self.closed_by().cloned().unwrap_or(Cause::NeverStarted));
        match self.start {
            Some(_) => self.stop_failure = failure,
            None => self.start = Some(Err(failure.unwrap_or_default())),
        }
    }
}
