//! Adding up what the samples show.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::fast::RandomState;

use super::round::{Pair, Round, Wanted};
use super::snapshot::Measured;
use crate::engine::entry::Entry;
use crate::mailbox::Sample;
use crate::message::RouteKind;
use crate::sync::PluginId;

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
        round.note_sleeping_askers();

        let loads = round.loads();
        for entry in entries {
            let id = entry.address.id();
            let load = loads.get(&id).copied().unwrap_or_default();
            // A keyed plugin has one instance that stands for it, and any number of slots.
            let size = load.total().max(entry.instances.len() as f64);
            let measured = self.plugins.entry(id).or_default();
            measured.time += span;
            measured.busy += span.mul_f64(load.busy / size);
            measured.blocked += span.mul_f64(load.blocked / size);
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
        for gate in entry.address.keys.iter().flat_map(|keys| keys.gates()) {
            round.note_waits_for_room(plugin, &gate.waiting_for_room());
        }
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
