//! Raises alarms about what is stuck, while it is stuck. It samples what actors write anyway, and
//! sleeps without a timer while the engine is idle.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::core::Core;
use super::entry::Entry;
use crate::mailbox::deadlock::{self, Wait};
use crate::mailbox::{Activity, Mailbox};
use crate::plugin::Instance;
use crate::routing::Level;
use crate::runtime::spawn;
use crate::sync::{InstanceId, Part, lock};

/// What an instance was doing, and since when.
struct Sighting {
    /// It is equal in two sightings only if the instance has got no further.
    progress: (Activity, u64),
    since: Instant,
    reported: bool,
    /// A handler that gets no further may be waiting for a thread that is sending for it.
    _suspicion: Option<Wait>,
}

/// The alarms about one plugin in one look. A keyed plugin may have any number of instances, so only a few are named.
struct Alarms {
    allowed: usize,
    left_out: usize,
}

impl Alarms {
    fn of(entry: &Entry) -> Self {
        Self { allowed: entry.most_named(), left_out: 0 }
    }

    fn allows_one(&mut self) -> bool {
        let is_allowed = self.allowed > 0;
        if is_allowed {
            self.allowed -= 1
        } else {
            self.left_out += 1
        }
        is_allowed
    }
}

struct Watchdog {
    core: Arc<Core>,
    sightings: HashMap<InstanceId, Sighting>,
    /// How many of the engine's events the bus had dispatched at the last look.
    dispatched: u64,
    /// The pool was short of threads at the last look.
    lacked_threads: bool,
}

pub(super) fn start(core: &Arc<Core>) -> io::Result<()> {
    let watchdog = Watchdog {
        core: core.clone(),
        sightings: HashMap::new(),
        dispatched: 0,
        lacked_threads: false,
    };
    let run = move || {
        #[cfg(feature = "simulation")]
        if watchdog.core.is_simulation() {
            return watchdog.core.watch_steps();
        }
        watchdog.run();
    };
    *lock(&core.watchdog) = Some(spawn("ek-watchdog", run)?);
    Ok(())
}

pub(super) fn stop(core: &Core) {
    core.stop_watchdog.stop();
    let thread = lock(&core.watchdog).take();
    if let Some(thread) = thread {
        thread.join();
    }
}

/// For an instance that gets no further. Tasks and concurrent handlers may rightly take long while no mail waits
/// behind them, and one that waits for another plugin is not at fault.
fn is_cause_of_delay(mailbox: &Mailbox) -> bool {
    (mailbox.is_occupied() || mailbox.depth() > 0) && deadlock::describe(mailbox.id).is_none()
}

impl Watchdog {
    fn run(mut self) {
        let core = self.core.clone();
        let stop = &core.stop_watchdog;
        let tick = core.settings.watchdog_tick();
        let mut activity = None;
        while stop.sleep(tick) {
            let is_active = self.look_at_plugins() | self.look_at_bus() | self.look_at_threads();
            core.router.watches.gate.retry();
            core.router.announce_dropped_lines();
            // It asks to hear of activity a tick before it relies on that, so that no actor can have
            // just missed the request.
            activity = match activity {
                _ if is_active => None,
                None => Some(core.router.engine.next_activity()),
                Some(activity) => {
                    self.sightings = HashMap::new();
                    crossbeam_channel::select! {
                        recv(activity) -> _ => {},
                        recv(stop.channel()) -> _ => {},
                    }
                    None
                }
            };
        }
    }

    fn alarm(&self, about: &str, text: String) {
        self.core.router.log(Level::Error, about, text);
    }

    /// Returns whether any has done anything since the last look.
    fn look_at_plugins(&mut self) -> bool {
        let entries = self.core.registry().all();
        let earlier = std::mem::take(&mut self.sightings);
        let mut is_active = false;
        for entry in &entries {
            #[cfg(feature = "metrics")]
            entry.export_metrics(false);
            is_active |= self.core.reap_slots(entry);
            let mut is_stuck = false;
            let mut alarms = Alarms::of(entry);
            for instance in &entry.all_instances() {
                let mailbox = &instance.mailbox;
                is_active |= self.look_at(instance, earlier.get(&mailbox.id), &mut alarms);
                is_stuck |= self.sightings[&mailbox.id].reported && is_cause_of_delay(mailbox);
            }
            entry.address.repeat_vacancy();
            entry.standing.is_stuck.store(is_stuck, Relaxed);
            if alarms.left_out > 0 {
                self.alarm(
                    entry.name(),
                    format!("has {} more keys that are stuck or full", alarms.left_out),
                );
            }
        }
        is_active
    }

    fn look_at(
        &mut self,
        instance: &Instance,
        earlier: Option<&Sighting>,
        alarms: &mut Alarms,
    ) -> bool {
        let mailbox = &instance.mailbox;
        let limit = self.core.settings.alarm_after;
        let counts = mailbox.counts();
        let activity = mailbox.activity();
        let progress = (activity, counts.finished() + counts.restarts);
        let unmoved = earlier.filter(|earlier| earlier.progress == progress);
        let since = unmoved.map_or_else(Instant::now, |it| it.since);
        let is_busy = activity != Activity::Idle;
        let is_stuck = (is_busy || mailbox.tasks() > 0) && since.elapsed() >= limit;
        if is_stuck && !unmoved.is_some_and(|it| it.reported) && alarms.allows_one() {
            // Tasks may rightly take long, so they are a fault only once they hold mail up.
            let level =
                if is_busy || mailbox.is_at_task_limit() { Level::Error } else { Level::Warn };
            let text = format!("has been stuck for {limit:?} {}", mailbox.doing());
            self.core.router.log(level, mailbox.name(), text);
        }
        let _suspicion =
            (is_busy && unmoved.is_some()).then(|| Wait::suspected(mailbox, Part::Helpers));
        self.sightings
            .insert(mailbox.id, Sighting { progress, since, reported: is_stuck, _suspicion });
        self.report_long_waits(mailbox, || alarms.allows_one().then(|| mailbox.doing()));

        let has_reservations = mailbox.unstick_waiters();
        let is_active = activity != Activity::Idle
            || counts.queued > 0
            || unmoved.is_none()
            || has_reservations;
        if !is_active {
            mailbox.shrink();
        }
        is_active
    }

    /// `doing` gives `None` if the alarm is to be left out.
    fn report_long_waits(&self, mailbox: &Mailbox, doing: impl FnOnce() -> Option<String>) {
        let limit = self.core.settings.alarm_after;
        if let waiting @ 1.. = mailbox.count_long_waits(limit)
            && let Some(doing) = doing()
        {
            let waits = format!("{waiting} sender(s) have waited {limit:?} for room");
            self.alarm(mailbox.name(), format!("is full: {waits} while it is {doing}"));
        }
    }

    /// Returns whether events of ours are waiting there.
    fn look_at_bus(&mut self) -> bool {
        let Some(bus) = &self.core.router.bus else { return false };
        let counts = bus.backlog().counts();
        let earlier = std::mem::replace(&mut self.dispatched, counts.handled);
        let has_reservations = bus.backlog().unstick_waiters();
        if counts.queued == 0 {
            return has_reservations;
        }
        if counts.handled == earlier {
            bus.probe();
        }
        self.report_long_waits(bus.backlog(), || Some("in another's handler".to_owned()));
        true
    }

    /// Returns whether anything is waiting for the system to give it a thread.
    fn look_at_threads(&mut self) -> bool {
        let error = self.core.scheduler().take_spawn_error();
        if let Some(error) = error.as_ref().filter(|_| !self.lacked_threads) {
            self.alarm(
                "the engine",
                format!("cannot start a thread, so plugins must wait: {error}"),
            );
        }
        self.lacked_threads = error.is_some();
        let close = lock(&self.core.postponed_close).take();
        let Some(close) = close else { return self.lacked_threads };
        self.core.close_elsewhere(close);
        true
    }
}
