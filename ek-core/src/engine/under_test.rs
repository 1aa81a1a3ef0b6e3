//! What a test needs of the engine's inside: a way into a plugin, and to know when nothing will
//! happen until time moves.

use std::any::TypeId;
use std::future::poll_fn;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::handle::MainEngine;
use crate::error::PluginError;
use crate::mailbox::{Counts, Mailbox, deadlock};
use crate::message::{Route, RouteKind};
use crate::sources::{Callback, Trigger};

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
        let route = entry.address.routes.len() as u32 - 1;
        let gate = &self.core().router.watches.gate;
        Trigger::new(&entry.address.mailboxes[0], route, gate, Some(callback)).fire(|_| ());
    }

    /// Ready when each instance is at rest, or asleep in a call that only time can end. It looks
    /// twice, for the reason that `settle` does. The waker also fires when next a call goes to sleep.
    pub(crate) fn poll_still(&self, cx: &mut Context<'_>) -> Poll<()> {
        let core = self.core();
        let clock = &core.router.engine.clock;
        clock.observe(cx.waker());
        let still = |mailbox: &Mailbox| {
            let is_asleep =
                || deadlock::describe(mailbox.id).is_some() && clock.is_asleep(mailbox.id);
            (mailbox.at_rest().is_some() || is_asleep()).then(|| mailbox.counts())
        };
        let mut look = || -> Poll<Vec<Counts>> {
            let mut counts = Vec::new();
            for mailbox in core.mailboxes() {
                counts.push(ready!(mailbox.poll_until(cx, |_| u64::MAX, still)));
            }
            Poll::Ready(counts)
        };
        let before = ready!(look());
        let is_bus_quiet = core.fence(&core.deadline(core.settings.settle_timeout)) == Some(true);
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
