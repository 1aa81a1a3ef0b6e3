//! What the engine does differently in a simulation: the watchdog's work, closing, and naming what went wrong.

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::core::Core;
use super::entry::Entry;
use crate::error::PluginError;
use crate::mailbox::{Activity, Hook, Mailbox, PluginState, find_instance};
use crate::routing::{Level, LogRecord};
use crate::runtime::{Problem, Review};
use crate::sources::Lifetime;
use crate::sync::{Part, PluginId, lock};
use crate::time::Until;

/// Whether a hook or handler is awaiting something that the engine knows nothing of.
pub(super) fn awaits_outside(mailbox: &Mailbox) -> bool {
    let clock = &mailbox.config.engine.clock;
    let handlers = [mailbox.id, mailbox.id.part(Part::ConcurrentHandlers)];
    mailbox.is_awaiting() && !handlers.into_iter().any(|id| clock.is_asleep(id))
}

/// The same, for the plugin's own code and for its tasks.
fn plugin_awaits_outside(mailbox: &Mailbox) -> bool {
    use Hook::{Config, Constructor, Start, Stop};
    let is_in_plugin = matches!(
        mailbox.activity(),
        Activity::Handler(_) | Activity::Hook(Constructor | Start | Config | Stop)
    );
    let tasks_are_asleep = || mailbox.config.engine.clock.is_asleep(mailbox.id.part(Part::Tasks));
    (is_in_plugin && awaits_outside(mailbox)) || (mailbox.has_leftovers() && !tasks_are_asleep())
}

impl Core {
    /// Has the driver do the watchdog's work, between steps.
    pub(super) fn take_reviews(&self) {
        if !self.is_simulation() {
            return;
        }
        let (core, warned) = (self.this.clone(), Mutex::default());
        self.router.engine.clock.on_review(move |review| {
            if let Some(core) = core.upgrade() {
                core.review(review, &mut lock(&warned));
            }
        });
    }

    fn review(&self, review: Review, warned: &mut BTreeSet<PluginId>) {
        self.router.watches.gate.retry();
        for mailbox in review.waiting.into_iter().filter_map(find_instance) {
            if plugin_awaits_outside(&mailbox) && warned.insert(mailbox.config.plugin) {
                let text = format!(
                    "is {}, and awaits something that the simulation cannot see; time goes on without it",
                    mailbox.doing()
                );
                self.router.log(Level::Warn, mailbox.name(), text);
            }
        }
        if review.is_time_to_tidy {
            let entries = self.registry().all();
            for entry in &entries {
                self.reap_slots(entry);
                entry.address.repeat_vacancy();
            }
            for mailbox in self.mailboxes() {
                mailbox.unstick_waiters();
            }
        }
    }

    /// The watchdog's thread. A step that never ends holds up the log too, so this prints for itself.
    pub(super) fn watch_steps(&self) {
        let Some(simulator) = self.router.engine.clock.simulator() else { return };
        let limit = self.settings.alarm_after;
        let (mut seen, mut since) = (None, None);
        while self.stop_watchdog.sleep(self.settings.watchdog_tick()) {
            let step = simulator.current_step();
            if std::mem::replace(&mut seen, step) != step {
                since = step.map(|_| Instant::now());
            } else if since.take_if(|since| since.elapsed() >= limit).is_some() {
                let text = format!(
                    "has been held up by one handler for {limit:?}; {}",
                    self.who_is_busy()
                );
                let line = format!("{}\n", LogRecord::new(Level::Error, "the simulation", text));
                let _ = std::io::stderr().write_all(line.as_bytes());
            }
        }
    }

    /// Fails if this is a simulation that cannot go on.
    #[inline]
    pub(super) fn check_simulation(&self) -> Result<(), PluginError> {
        match self.router.engine.clock.simulator().and_then(|it| it.problem()) {
            None => Ok(()),
            Some(problem) => Err(self.failure.get_or_init(|| self.log_problem(problem)).clone()),
        }
    }

    #[cold]
    fn log_problem(&self, problem: Problem) -> PluginError {
        let error = match problem {
            Problem::NotSimulated(plugin, what) => {
                let entries = self.registry().all();
                let entry = entries.iter().find(|entry| Some(entry.address.id()) == plugin);
                let plugin = entry.map_or("the engine", |entry| entry.name()).to_owned();
                PluginError::NotSimulated { plugin, what }
            }
            Problem::Stalled => {
                let limit = self.settings.settle_timeout;
                let mut busy = vec![format!("virtual time has stood still for {limit:?}")];
                for entry in self.registry().all() {
                    let has_timer = |it: &Arc<Mailbox>| self.has_timer_due(it);
                    if entry.busy().next().is_some()
                        || entry.address.all_mailboxes().iter().any(has_timer)
                    {
                        busy.push(format!("`{}` has more to do", entry.name()));
                    }
                }
                PluginError::Busy(busy)
            }
        };
        self.router.log(Level::Error, "the simulation", error.to_string());
        error
    }

    fn has_timer_due(&self, mailbox: &Mailbox) -> bool {
        let (lifetime, now) = (Lifetime::Start(mailbox.id), self.router.engine.clock.now());
        self.router.watches.next_firings(lifetime, now).contains(&Duration::ZERO)
    }

    /// Time goes on until a plugin asks for the close, or nothing more can happen.
    pub(super) fn simulate_until_close_is_wanted(&self) {
        let clock = &self.router.engine.clock;
        if clock.is_driver() {
            clock.run_until(Until::NextAlarm, || self.router.close_wanted.is_stopped());
        }
    }

    /// Once the plugins have been dropped, a `Reply` can only be with somebody else, who has not used it in time.
    fn report_stray_reply(&self) {
        let Some(simulator) = self.router.engine.clock.simulator() else { return };
        let (owing, entries) = (simulator.plugins_with_replies(), self.registry().all());
        let is_gone =
            |it: &&Arc<Entry>| !it.descriptor.options.is_fake && it.state() == PluginState::Exited;
        // A plugin that was left behind may hold any other's.
        let has_stuck = entries.iter().any(|it| it.state() == PluginState::Stopping);
        let mut plugins = entries.iter().filter(is_gone).map(|entry| entry.address.id());
        if let Some(plugin) = plugins.find(|plugin| owing.contains(plugin) && !has_stuck) {
            let what = "has given a `Reply` to something outside the simulation";
            simulator.report(Problem::NotSimulated(Some(plugin), what));
        }
    }

    pub(super) fn close_simulation(&self, timeout: Duration) -> Result<(), PluginError> {
        if self.closed.get().is_none() && !self.router.engine.clock.is_driver() {
            let problem = "can be closed only by the thread that began it".into();
            return Err(PluginError::Invalid { plugin: "the simulation".into(), problem });
        }
        // First, while the plugins are as the problem has left them.
        let checked = self.check_simulation();
        let closed = self.close(timeout);
        self.report_stray_reply();
        checked.and(self.check_simulation()).and(closed)
    }
}
