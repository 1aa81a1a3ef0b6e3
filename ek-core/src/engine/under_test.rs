//! What a test needs of the engine's inside: a way into a plugin, and to know when nothing will
//! happen until time moves.

use std::any::TypeId;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use super::handle::MainEngine;
use super::simulated::awaits_outside;
use crate::error::PluginError;
use crate::message::{Route, RouteKind};
use crate::sources::{Callback, Recurrence, Trigger};
use crate::time::Clock;

impl MainEngine {
    pub(crate) fn ask_timeout(&self) -> Duration {
        self.core().settings.limits.ask_timeout
    }

    pub(crate) fn handles<T: 'static>(&self, besides: &str) -> bool {
        let takes = |it: &Route| it.kind == RouteKind::Event && it.payload.id == TypeId::of::<T>();
        let entries = self.core().registry().all();
        entries.iter().any(|it| &**it.name() != besides && it.address.routes.iter().any(takes))
    }

    /// Has a plugin's first instance run a callback.
    pub(crate) fn run_callback(&self, plugin: &str, callback: Callback) {
        let Ok(entry) = self.core().registry().named(plugin).cloned() else { return };
        assert!(entry.address.keys.is_none(), "`{plugin}` is keyed, so ask its instances instead");
        let route = Route::of_watches(&entry.address.routes);
        let gate = &self.core().router.watches.gate;
        Trigger::new(&entry.address.mailboxes[0], route, Recurrence::Once, gate, Some(callback))
            .fire(|_| ());
    }

    pub(crate) fn clock(&self) -> &Arc<Clock> {
        &self.core().router.engine.clock
    }

    /// Ready when nothing is ready or running, and no handler awaits anything but the engine. The waker fires
    /// when that next comes about, and when next a call goes to sleep.
    pub(crate) fn poll_still(&self, cx: &mut Context<'_>) -> Poll<()> {
        let (core, clock) = (self.core(), self.clock());
        let simulator = clock.simulator().expect("a test has one");
        clock.observe(cx.waker());
        let Some(steps) = simulator.steps_if_idle(cx.waker()) else { return Poll::Pending };
        if core.mailboxes().iter().any(|mailbox| awaits_outside(mailbox)) {
            return Poll::Pending;
        }
        let until = core.deadline(core.settings.settle_timeout);
        // A failure has been logged, and has gone to its askers.
        let _ = core.flush_store(&until);
        if core.fence(&until) == Some(true) && simulator.steps_if_idle(cx.waker()) == Some(steps) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    pub(crate) fn wait_until_still(&self) -> Result<(), PluginError> {
        let until = self.core().deadline(self.core().settings.settle_timeout);
        until.wait(poll_fn(|cx| self.poll_still(cx))).ok_or_else(|| self.core().who_is_busy())
    }
}
