//! Taking a snapshot.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::round::Pair;
use super::snapshot::{Edge, EnginePhase, Failure, Measured, PluginSnapshot, Snapshot, Status};
use super::totals::{Totals, Traffic};
use crate::engine::core::Core;
use crate::engine::entry::Entry;
use crate::engine::graph::without_paths;
use crate::engine::plan;
use crate::mailbox::{Mailbox, Phase, PluginState};
use crate::sync::{catch_panic, lock};

/// How many of a plugin's instances say what they are doing.
const MOST_DOING: usize = 8;
/// How many bytes each may take for that.
const LONGEST_DOING: usize = 512;

impl Core {
    fn phase(&self) -> EnginePhase {
        let registry = self.registry();
        match (registry.is_up, registry.closing) {
            _ if self.router.engine.has_reached(Phase::Closed) => EnginePhase::Closed,
            (_, true) => EnginePhase::Closing,
            (true, false) => EnginePhase::Running,
            (false, false) => EnginePhase::Starting,
        }
    }

    pub(super) fn status(&self) -> Status {
        let entries = self.registry().all();
        Status {
            phase: self.phase(),
            stuck: entries.iter().filter(|it| it.standing.is_stuck.load(Relaxed)).count(),
            quarantined: entries.iter().filter(|it| it.state() == PluginState::Quarantined).count(),
        }
    }

    pub(super) fn snapshot(&self, totals: &Totals) -> Snapshot {
        let entries = self.registry().in_start_order();
        let plugin = |entry: &Arc<Entry>| {
            entry.snapshot(totals.plugins.get(&entry.address.id()).copied().unwrap_or_default())
        };
        Snapshot {
            phase: self.phase(),
            plugins: entries.iter().map(plugin).collect(),
            edges: edges(&entries, self.wired_pairs(&entries), totals),
            unheard: self.router.engine.unheard.load(Relaxed),
        }
    }

    /// Each plugin with each of its dependencies, and with each subscriber to what it publishes.
    fn wired_pairs(&self, entries: &[Arc<Entry>]) -> Vec<Pair> {
        let needs =
            |entry: &Arc<Entry>| self.registry().needs(&self.settings, entry, &mut Vec::new());
        let nodes = plan::nodes(entries, &entries.iter().map(needs).collect::<Vec<_>>());
        let mut subscribers: HashMap<_, Vec<_>> = HashMap::new();
        for (at, node) in nodes.iter().enumerate() {
            node.subscribes.iter().for_each(|it| subscribers.entry(it).or_default().push(at));
        }
        let mut pairs = Vec::new();
        for (entry, node) in entries.iter().zip(&nodes) {
            let hearers = node.publishes.iter().filter_map(|it| subscribers.get(it)).flatten();
            let pair = |&to: &usize| (Some(entry.address.id()), entries[to].address.id());
            pairs.extend(node.deps.iter().chain(hearers).map(pair));
        }
        pairs
    }
}

fn edges(entries: &[Arc<Entry>], wired: Vec<Pair>, totals: &Totals) -> Vec<Edge> {
    let names: HashMap<_, _> = entries.iter().map(|it| (it.address.id(), it.name())).collect();
    let mut all: BTreeMap<_, _> =
        wired.into_iter().map(|pair| (pair, (true, Traffic::default()))).collect();
    for (&pair, &traffic) in &totals.edges {
        all.entry(pair).or_default().1 = traffic;
    }
    let edge = |((from, to), (is_wired, traffic)): (Pair, (bool, Traffic))| {
        let from = match from {
            Some(from) => Some(Arc::clone(names.get(&from)?)),
            None => None,
        };
        let Traffic { messages, waited_for_room, waited_for_reply } = traffic;
        let to = Arc::clone(names.get(&to)?);
        Some(Edge { from, to, is_wired, messages, waited_for_room, waited_for_reply })
    };
    all.into_iter().filter_map(edge).collect()
}

impl Entry {
    fn snapshot(&self, measured: Measured) -> PluginSnapshot {
        let config = &self.address.config;
        let mailboxes = self.address.all_mailboxes();
        let busy = mailboxes.iter().filter(|mailbox| mailbox.load() > 0 && !mailbox.is_down());
        let last_failure = lock(&config.last_failure).clone();
        PluginSnapshot {
            id: config.plugin.number(),
            stats: self.stats(),
            type_name: without_paths(self.descriptor.kind.name),
            is_observer: self.is_observer(),
            capacity: config.capacity(),
            depth: mailboxes.iter().map(|mailbox| mailbox.depth()).sum(),
            fullest: mailboxes.iter().map(|mailbox| mailbox.depth()).max().unwrap_or(0),
            doing: busy.take(MOST_DOING).map(|mailbox| doing(mailbox)).collect(),
            is_stuck: self.standing.is_stuck.load(Relaxed),
            last_failure: last_failure.map(|(at, text)| Failure { at, text }),
            measured,
        }
    }
}

/// It names the key, whose `Debug` is the user's.
fn doing(mailbox: &Mailbox) -> String {
    let mut text = catch_panic(|| mailbox.doing())
        .unwrap_or_else(|_| "busy with a key that cannot be printed".into());
    text.truncate(text.floor_char_boundary(LONGEST_DOING));
    text
}
