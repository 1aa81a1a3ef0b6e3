//! One look at every mailbox: who is at work, and who is waiting for whom.

use std::collections::{HashMap, HashSet};

use foldhash::fast::RandomState;

use crate::mailbox::{Sample, Usage, Work, deadlock};
use crate::sync::{InstanceId, Part, PluginId};

/// A sender, which is `None` for the application, and a receiver.
pub(super) type Pair = (Option<PluginId>, PluginId);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Wanted {
    Room,
    Reply,
}

#[derive(Default)]
pub(super) struct Round {
    instances: HashMap<InstanceId, (PluginId, Work), RandomState>,
    /// How many calls of an instance, or of a part of one, are waiting for a plugin. `None` is the application.
    waits: HashMap<(Option<InstanceId>, PluginId, Wanted), usize, RandomState>,
}

/// How much of an instance is in use, from 0 to 1; or the sums over several.
#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    pub(super) busy: f64,
    /// In use, and waiting for a plugin.
    pub(super) blocked: f64,
}

impl Round {
    pub(super) fn note(&mut self, instance: InstanceId, plugin: PluginId, sample: &Sample) {
        self.instances.insert(instance, (plugin, sample.work));
        self.note_waits_for_room(plugin, &sample.waiting_for_room);
        if let Some(asker) = sample.waiting_for_reply {
            self.waits.insert((asker, plugin, Wanted::Reply), 1);
        }
    }

    pub(super) fn note_waits_for_room(&mut self, plugin: PluginId, senders: &[Option<InstanceId>]) {
        for &sender in senders {
            *self.waits.entry((sender, plugin, Wanted::Room)).or_default() += 1;
        }
    }

    /// A mailbox knows only its latest asker, who may not have slept yet. The graph of waits has all who have.
    pub(super) fn note_sleeping_askers(&mut self) {
        let mut asleep: HashMap<_, usize, RandomState> = HashMap::default();
        for (asker, asked, count) in deadlock::waits_for_replies() {
            *asleep.entry((Some(asker), asked, Wanted::Reply)).or_default() += count;
        }
        self.waits.extend(asleep);
    }

    /// The sum over each plugin's instances.
    pub(super) fn loads(&self) -> HashMap<PluginId, Load, RandomState> {
        let mut waiting: HashMap<_, usize, RandomState> = HashMap::default();
        for (&(waiter, ..), count) in &self.waits {
            *waiting.entry(waiter).or_default() += count;
        }
        let waiting = |waiter| waiting.get(&Some(waiter)).copied().unwrap_or(0);
        let mut loads: HashMap<_, Load, _> = HashMap::default();
        for (&id, &(plugin, work)) in &self.instances {
            let parts = [
                Load::of(work.tasks, waiting(id.part(Part::Tasks))),
                Load::of(work.concurrent_handlers, waiting(id.part(Part::ConcurrentHandlers))),
                Load::of(Usage { running: work.is_occupied.into(), limit: 1 }, waiting(id)),
            ];
            // The part that is nearest to its limit stands for the instance.
            let load = parts
                .into_iter()
                .max_by(|a, b| a.total().total_cmp(&b.total()))
                .unwrap_or_default();
            let sum = loads.entry(plugin).or_default();
            sum.busy += load.busy;
            sum.blocked += load.blocked;
        }
        loads
    }

    /// Each pair counts once, however many of the sender's instances or tasks are waiting.
    pub(super) fn waiting_pairs(&self) -> HashSet<(Pair, Wanted), RandomState> {
        let owner = |waiter: InstanceId| Some(self.instances.get(&waiter.whole())?.0);
        self.waits.keys().map(|&(from, to, wanted)| ((from.and_then(owner), to), wanted)).collect()
    }
}

impl Load {
    fn of(Usage { running, limit }: Usage, waiting: usize) -> Self {
        let whole = limit.max(running).max(1) as f64;
        let blocked = waiting.min(running);
        Self { busy: (running - blocked) as f64 / whole, blocked: blocked as f64 / whole }
    }

    pub(super) fn total(self) -> f64 {
        self.busy + self.blocked
    }
}
