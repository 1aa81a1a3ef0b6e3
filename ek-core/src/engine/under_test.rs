//! What a test needs of the engine's inside: a way into a plugin, and to know when nothing will
//! happen until time moves.

use std::any::TypeId;
use std::future::poll_fn;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use super::handle::MainEngine;
use crate::error::PluginError;
use crate::mailbox::{Counts, Mailbox, Parked, deadlock};
use crate::message::{Route, RouteKind};
use crate::sources::{Callback, Recurrence, Trigger};
use crate::sync::Part;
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

    /// Ready when each instance is at rest, or asleep in a call that only time can end. It looks
    /// twice, for the reason that `settle` does. The waker also fires when next a call goes to sleep.
    pub(crate) fn poll_still(&self, cx: &mut Context<'_>) -> Poll<()> {
        let core = self.core();
        let clock = &core.router.engine.clock;
        clock.observe(cx.waker());
        let waker = cx.waker().clone();
        let still = |mailbox: &Mailbox| is_still(mailbox, clock, &waker).then(|| mailbox.counts());
        let mut look = || -> Poll<Vec<Counts>> {
            let mut counts = Vec::new();
            for mailbox in core.mailboxes() {
                counts.push(ready!(mailbox.poll_until(cx, |_| u64::MAX, still)));
            }
            Poll::Ready(counts)
        };
        let before = ready!(look());
        let until = core.deadline(core.settings.settle_timeout);
        // A failure has been logged, and has gone to its askers.
        let _ = core.flush_store(&until);
        let is_bus_quiet = core.fence(&until) == Some(true);
        if ready!(look()) == before && is_bus_quiet {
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

/// Whether an instance and its tasks can do nothing more for now. If a task is why not, `waker` fires
/// when that next parks.
fn is_still(mailbox: &Mailbox, clock: &Clock, waker: &Waker) -> bool {
    let handlers = [mailbox.id, mailbox.id.part(Part::ConcurrentHandlers)];
    let actor_is_still = || match mailbox.parked() {
        Some(Parked::Idle) => true,
        Some(Parked::Awaiting) => handlers.into_iter().any(|id| clock.is_asleep(id)),
        None => {
            handlers.into_iter().any(|id| clock.is_asleep(id) && deadlock::blocked_calls(id) > 0)
        }
    };
    let tasks_are_still = || {
        let awake = mailbox.running_tasks().iter().filter(|task| !task.is_parked(waker)).count();
        // One that blocks in a call is never parked.
        let tasks = mailbox.id.part(Part::Tasks);
        awake == 0 || (clock.is_asleep(tasks) && awake <= deadlock::blocked_calls(tasks))
    };
    // Each can wake the other.
    actor_is_still() && tasks_are_still() && actor_is_still()
}
