//! Adding up what the samples show.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::fast::RandomState;

use super::snapshot::Measured;
use crate::engine::entry::Entry;
use crate::mailbox::{Sample, deadlock};
use crate::message::RouteKind;
use crate::sync::{InstanceId, Part, PluginId};

/// A sender, which is `None` for the application, and a receiver.
pub(super) type Pair = (Option<PluginId>, PluginId);

/// All that has been measured of the plugins that are in one engine.
#[derive(Clone, Default)]
pub(super) struct Totals {
    pub(super) plugins: HashMap<PluginId, Measured, RandomState>,
    pub(super) edges: HashMap<Pair, Traffic, RandomState>,
    /// When the last round was. `None` while nobody is measuring.
    pub(super) last_round: Option<Instant>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Traffic {
    pub(super) messages: u64,
    pub(super) waited_for_room: Duration,
    pub(super) waited_for_reply: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Wanted {
    Room,
    Reply,
}

/// What one look at every mailbox has found.
#[derive(Default)]
struct Round {
    owners: HashMap<InstanceId, PluginId, RandomState>,
    /// Who is waiting for which plugin. `None` is the application.
    waits: Vec<(Option<InstanceId>, PluginId, Wanted)>,
    at_work: Vec<AtWork>,
}

struct AtWork {
    instance: InstanceId,
    plugin: PluginId,
    /// Whether its tasks are what keeps it from its mail.
    is_held_by_tasks: bool,
}

impl Totals {
    /// Looks at every mailbox. What it finds is taken to have held since the last round.
    pub(super) fn add_round(&mut self, entries: &[Arc<Entry>]) {
        let now = Instant::now();
        let span = self.last_round.replace(now).map_or(Duration::ZERO, |last| now - last);
        let mut round = Round::default();
        let mut sample = Sample::default();
        for entry in entries {
            self.plugins.entry(entry.address.id()).or_default();
        }
        for entry in entries {
            self.add_plugin(entry, &mut round, &mut sample);
        }
        let asleep = deadlock::waits_for_replies().into_iter();
        round.waits.extend(asleep.map(|(asker, asked)| (Some(asker), asked, Wanted::Reply)));

        let busy = round.busy_instances();
        for entry in entries {
            let id = entry.address.id();
            // A keyed plugin has one instance that stands for it, and any number of slots.
            let size = entry.instances.len() as u32;
            let measured = self.plugins.entry(id).or_default();
            measured.time += span;
            measured.busy += span * busy.get(&id).map_or(0, |&busy| busy.min(size)) / size;
        }
        for (pair, wanted) in round.waiting_pairs() {
            if self.plugins.contains_key(&pair.1) {
                let traffic = self.edges.entry(pair).or_default();
                match wanted {
                    Wanted::Room => traffic.waited_for_room += span,
                    Wanted::Reply => traffic.waited_for_reply += span,
                }
            }
        }
        if self.plugins.len() > entries.len() {
            self.forget_all_but(entries);
        }
    }

    fn add_plugin(&mut self, entry: &Entry, round: &mut Round, sample: &mut Sample) {
        let plugin = entry.address.id();
        for mailbox in entry.address.all_mailboxes() {
            mailbox.sample(sample);
            round.note(mailbox.id, plugin, sample);
            let measured = self.plugins.entry(plugin).or_default();
            measured.timed += sample.times.messages;
            measured.in_mailbox += sample.times.in_mailbox;
            measured.in_handler += sample.times.in_handler;
            for &((sender, route), count) in &sample.sent {
                if has_sender(entry.address.routes[route as usize].kind) {
                    // It may be a plugin of another engine.
                    let sender = sender.filter(|it| self.plugins.contains_key(it));
                    self.edges.entry((sender, plugin)).or_default().messages += count;
                }
            }
        }
    }

    fn forget_all_but(&mut self, entries: &[Arc<Entry>]) {
        let present: HashSet<_> = entries.iter().map(|entry| entry.address.id()).collect();
        self.plugins.retain(|plugin, _| present.contains(plugin));
        self.edges.retain(|(from, to), _| {
            present.contains(to) && from.is_none_or(|from| present.contains(&from))
        });
    }
}

/// Whether mail of this kind comes from somebody, and not from the plugin's own timers and watches.
fn has_sender(kind: RouteKind) -> bool {
    let is_own = matches!(kind, RouteKind::Timer(_) | RouteKind::Signals(_) | RouteKind::Callback);
    !is_own && kind != RouteKind::Topic(ek_event::EVENT_TIMER)
}

impl Round {
    fn note(&mut self, instance: InstanceId, plugin: PluginId, sample: &Sample) {
        self.owners.insert(instance, plugin);
        self.waits.extend(sample.waiting_for_room.iter().map(|&it| (it, plugin, Wanted::Room)));
        self.waits.extend(sample.waiting_for_reply.map(|it| (it, plugin, Wanted::Reply)));
        if sample.is_in_handler || sample.is_at_task_limit {
            self.at_work.push(AtWork { instance, plugin, is_held_by_tasks: !sample.is_in_handler });
        }
    }

    /// How many instances of each plugin are at work, and are not waiting for a plugin.
    fn busy_instances(&self) -> HashMap<PluginId, u32, RandomState> {
        let waiting: HashSet<_, RandomState> = self.waits.iter().filter_map(|it| it.0).collect();
        let mut busy = HashMap::default();
        for &AtWork { instance, plugin, is_held_by_tasks } in &self.at_work {
            let part = if is_held_by_tasks { Part::Tasks } else { Part::ConcurrentHandlers };
            if !waiting.contains(&instance) && !waiting.contains(&instance.part(part)) {
                *busy.entry(plugin).or_default() += 1;
            }
        }
        busy
    }

    /// Each pair counts once, however many of the sender's instances or tasks are waiting.
    fn waiting_pairs(&self) -> HashSet<(Pair, Wanted), RandomState> {
        let owner = |waiter: InstanceId| self.owners.get(&waiter.whole()).copied();
        self.waits.iter().map(|&(from, to, wanted)| ((from.and_then(owner), to), wanted)).collect()
    }
}
