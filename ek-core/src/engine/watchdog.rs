//! Raises alarms about what is stuck, while it is stuck. It samples what workers write anyway, and
//! sleeps without a timer while the engine is idle.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::Core;
use super::registry::Entry;
use crate::address::Level;
use crate::base::stop::StopToken;
use crate::base::sync::locked;
use crate::base::threads::spawn;
use crate::mailbox::Activity;
use crate::worker::Instance;

pub(super) struct Watchdog {
    stop: StopToken,
    thread: Mutex<Option<JoinHandle<()>>>,
}

/// What an instance was doing, and since when.
struct Sighting {
    /// Equal in two sightings only if it has got no further.
    mark: (Activity, u64),
    since: Instant,
    reported: bool,
}

impl Watchdog {
    pub(super) fn new() -> Self {
        Self { stop: StopToken::new(), thread: Mutex::new(None) }
    }

    pub(super) fn start(&self, core: &Arc<Core>) -> io::Result<()> {
        let core = core.clone();

        *locked(&self.thread) = Some(spawn("ek-watchdog", move || watch(&core))?);
        Ok(())
    }

    pub(super) fn stop(&self) {
        self.stop.stop();
        let thread = locked(&self.thread).take();
        thread.into_iter().for_each(|thread| drop(thread.join()));
    }
}

fn watch(core: &Core) {
    let stop = &core.watchdog.stop;
    let tick =
        (core.settings.alarm_after / 5).clamp(Duration::from_millis(1), Duration::from_secs(1));
    let (mut sightings, mut ticket, mut bell) = (HashMap::new(), None, None);
    while stop.sleep(tick) {
        let entries: Vec<_> = core.registry().entries.values().cloned().collect();
        let earlier = std::mem::take(&mut sightings);
        let mut active = false;
        for entry in &entries {
            #[cfg(feature = "metrics")]
            entry.export_metrics();
            for instance in &entry.instances {
                let (sighting, is_active) =
                    look(core, entry, instance, earlier.get(&instance.mailbox.id));
                sightings.insert(instance.mailbox.id, sighting);
                active |= is_active;
            }
        }
        drop((entries, earlier));
        let earlier_ticket = std::mem::replace(&mut ticket, core.hub.bus.oldest_ticket());
        if ticket.is_some() && ticket == earlier_ticket {
            core.hub.bus.check_pulse();
        }
        // The bell is hung a tick before it is relied on, so no worker can have just missed it.
        bell = match bell {
            _ if active || ticket.is_some() => None,
            None => Some(core.hub.site.next_activity()),
            Some(bell) => {
                sightings = HashMap::new();
                crossbeam_channel::select! { recv(bell) -> _ => {}, recv(stop.channel()) -> _ => {} }
                None
            }
        };
    }
}

/// Returns what the instance is doing, and whether it has done anything since the earlier look.
fn look(
    core: &Core,
    entry: &Entry,
    instance: &Instance,
    earlier: Option<&Sighting>,
) -> (Sighting, bool) {
    let (mailbox, limit) = (&instance.mailbox, core.settings.alarm_after);
    let counts = mailbox.counts();
    let mark =
        (mailbox.activity(), counts.handled + counts.failed + counts.expired + counts.restarts);
    let unmoved = earlier.filter(|earlier| earlier.mark == mark);
    let (since, mut reported) =
        unmoved.map_or((Instant::now(), false), |it| (it.since, it.reported));
    let idle = mark.0 == Activity::Idle;
    if !idle && !reported && since.elapsed() >= limit {
        core.hub.log(
            Level::Error,
            entry.name(),
            format!("has been stuck for {limit:?} {}", entry.doing(instance)),
        );
        reported = true;
    }
    if let waiting @ 1.. = mailbox.long_waits(limit) {
        let text = format!(
            "is full: {waiting} sender(s) have waited {limit:?} for room while it is {}",
            entry.doing(instance)
        );
        core.hub.log(Level::Error, entry.name(), text);
    }
    let active = !idle || counts.queued > 0 || unmoved.is_none() || mailbox.release_kept_places();
    if !active {
        mailbox.trim();
    }
    (Sighting { mark, since, reported }, active)
}
