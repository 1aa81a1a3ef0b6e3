//! One instance as others see it: its state, and a way to wait for that to change.

use std::fmt;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Instant;

use crate::base::spin::spin_until;
use crate::base::sync::locked;
use crate::mailbox::Mailbox;
use crate::plugin::Producers;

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

pub(crate) struct Instance {
    pub(crate) mailbox: Arc<Mailbox>,
    pub(crate) index: usize,
    pub(crate) producers: Producers,
    status: Mutex<Status>,
    changed: Condvar,
}

struct Status {
    state: PluginState,
    /// Why it is quarantined, did not start, or did not stop cleanly.
    failure: Option<Box<str>>,
    /// Its latest start, or revival, succeeded.
    has_started: bool,
    /// The engine no longer waits for it.
    left_behind: bool,
    /// Its shared worker, until it has exited.
    worker: Option<u32>,
    thread: Option<Box<JoinHandle<()>>>,
}

impl Instance {
    pub(crate) fn new(mailbox: Arc<Mailbox>, index: usize) -> Arc<Self> {
        let status = Status {
            state: PluginState::Ready,
            failure: None,
            has_started: false,
            left_behind: false,
            worker: None,
            thread: None,
        };
        Arc::new(Self {
            mailbox,
            index,
            producers: Producers::default(),
            status: status.into(),
            changed: Condvar::new(),
        })
    }

    pub(crate) fn state(&self) -> PluginState {
        locked(&self.status).state
    }

    pub(crate) fn has_started(&self) -> bool {
        locked(&self.status).has_started
    }

    pub(crate) fn leave_behind(&self) {
        locked(&self.status).left_behind = true;
    }

    pub(crate) fn is_left_behind(&self) -> bool {
        locked(&self.status).left_behind
    }

    pub(crate) fn failure(&self) -> Option<String> {
        locked(&self.status).failure.as_deref().map(str::to_owned)
    }

    pub(crate) fn enter(&self, state: PluginState, failure: Option<String>) {
        self.enter_with(state, failure, || ());
    }

    /// Changes the state and makes `change` as one step, so that nobody sees one without the other.
    pub(super) fn enter_with<T>(
        &self,
        state: PluginState,
        failure: Option<String>,
        change: impl FnOnce() -> T,
    ) -> T {
        let mut status = locked(&self.status);
        (status.state, status.failure) = (state, failure.map(Into::into));
        let result = change();
        drop(status);
        self.changed.notify_all();
        result
    }

    pub(super) fn came_up(&self) {
        let mut status = locked(&self.status);
        status.has_started = true;
        if status.state == PluginState::Ready {
            (status.state, status.failure) = (PluginState::Running, None);
        }
        drop(status);
        self.changed.notify_all();
    }

    pub(crate) fn begin_stopping(&self) {
        let mut status = locked(&self.status);
        if status.state == PluginState::Running {
            status.state = PluginState::Stopping;
        }
    }

    /// Ends a quarantine. Returns whether there was one.
    pub(crate) fn revive(&self) -> bool {
        let mut status = locked(&self.status);
        let revived = status.state == PluginState::Quarantined && self.mailbox.revive();
        if revived {
            (status.state, status.has_started) = (PluginState::Ready, false);
        }
        revived
    }

    /// Waits until the state is one that `done` accepts. Returns it, or `None` at `until`.
    pub(crate) fn wait(
        &self,
        until: Instant,
        done: impl Fn(PluginState) -> bool,
    ) -> Option<PluginState> {
        spin_until(self.mailbox.owner.site.limits.linger, || {
            self.status.try_lock().is_ok_and(|status| done(status.state))
        });
        let left = until.saturating_duration_since(Instant::now());
        let waited =
            self.changed.wait_timeout_while(locked(&self.status), left, |it| !done(it.state));
        Some(waited.unwrap_or_else(PoisonError::into_inner).0.state).filter(|&state| done(state))
    }

    pub(super) fn own_thread(&self, thread: JoinHandle<()>) {
        locked(&self.status).thread = Some(thread.into());
    }

    pub(super) fn share_worker(&self, worker: usize) {
        locked(&self.status).worker = Some(worker as u32);
    }

    pub(crate) fn worker(&self) -> Option<usize> {
        locked(&self.status).worker.map(|it| it as usize)
    }

    /// Joins the thread of an instance that has exited. Returns its shared worker, once.
    pub(crate) fn join(&self) -> Option<usize> {
        let mut status = locked(&self.status);
        let (thread, worker) = (status.thread.take(), status.worker.take());
        drop(status);
        thread.into_iter().for_each(|thread| drop(thread.join()));
        worker.map(|it| it as usize)
    }
}
