//! What a test needs of the engine's inside: a way into a plugin, and to know when nothing will
//! happen until time moves.

use std::time::{Duration, Instant};

use super::MainEngine;
use crate::address::Outlet;
use crate::base::Deadline;
use crate::base::virtual_time::VirtualTime;
use crate::envelope::{Callback, Kind, Pulse, Route};
use crate::error::PluginError;
use crate::mailbox::{Counts, waits};

/// For how long a wait yields, before it sleeps between looks.
const EAGER: Duration = Duration::from_micros(200);

impl MainEngine {
    pub(crate) fn ask_timeout(&self) -> Duration {
        self.core().settings.limits.ask_timeout
    }

    pub(crate) fn handles<T: 'static>(&self, besides: &str) -> bool {
        let takes = |route: &Route| {
            route.kind == Kind::Event && route.payload.id == std::any::TypeId::of::<T>()
        };
        self.core()
            .registry()
            .entries
            .values()
            .any(|entry| &**entry.name() != besides && entry.address.routes.iter().any(takes))
    }

    pub(crate) fn run_on(&self, plugin: &str, callback: Callback) {
        if let Ok(entry) = self.core().registry().named(plugin) {
            let (mailbox, route) =
                (entry.instances[0].mailbox.clone(), entry.address.routes.len() as u32 - 1);
            Outlet { pulse: Pulse::new(Some(callback)), mailbox, route }.happen(|_| ());
        }
    }

    /// Whether each instance is at rest, or asleep in a call that only time can end. It looks twice,
    /// for the reason that `settle` does.
    pub(crate) fn is_still(&self, time: &VirtualTime) -> bool {
        let core = self.core();
        let look = || -> Option<Vec<Counts>> {
            let entries = core.registry().in_start_order();
            let mailboxes = entries.iter().flat_map(|entry| &entry.instances).map(|it| &it.mailbox);
            let still = |it: &crate::mailbox::Mailbox| {
                it.at_rest().is_some()
                    || (waits::describe(it.id).is_some() && time.is_asleep(it.id))
            };
            mailboxes.map(|it| still(it).then(|| it.counts())).collect()
        };
        let fence =
            || core.hub.bus.fence(&Deadline::after(core.settings.settle_timeout)) == Some(true);
        look().is_some_and(|before| fence() && look() == Some(before))
    }

    pub(crate) fn settle_or_sleep(&self, time: &VirtualTime) -> Result<(), PluginError> {
        let begun = Instant::now();
        while begun.elapsed() < EAGER {
            if self.is_still(time) {
                return Ok(());
            }
            std::thread::yield_now();
        }
        let still =
            Deadline::after(self.core().settings.settle_timeout).poll(|| self.is_still(time));
        if still { Ok(()) } else { Err(self.core().who_is_busy()) }
    }
}
