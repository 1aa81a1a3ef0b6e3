//! Finds the plugins at the root of a backlog, and says in plain sentences how the engine is doing.
//!
//! A plugin is *under pressure* if senders wait for room in it, if its mailbox stays half full, or if it is
//! always busy while askers wait. It may only be passing that on: it waits for another plugin more than it works, or
//! waits for one that has no time to spare. Then the search follows its longest wait, and the plugin where that ends is a bottleneck.

use std::collections::{BTreeMap, HashMap, HashSet};

use ek_core::PluginState;
use ek_core::inspect::EnginePhase;
use serde::Serialize;

use super::view::{EdgeView, PluginView, View};

/// A shorter share of waiting is not worth a word.
const NOTABLE_WAIT: f64 = 0.2;
/// A shorter share may be a moment's hitch.
const SLIGHT_WAIT: f64 = 0.1;
const NOTABLE_FILL: f64 = 0.5;
/// A plugin that is this busy has no time to spare for its askers.
const SATURATED: f64 = 0.8;
/// How many plugins a sentence names, and how many bottlenecks get a sentence.
const MOST_NAMED: usize = 3;

#[derive(Serialize)]
pub(crate) struct Summary<'a> {
    /// The worst comes first.
    bottlenecks: Vec<&'a str>,
    /// Plugins' names are in backticks.
    sentences: Vec<String>,
    is_well: bool,
}

/// A view, by plugin.
struct Waits<'a> {
    plugins: HashMap<&'a str, &'a PluginView>,
    longest_of: HashMap<&'a str, &'a EdgeView>,
    /// The notable waits for each plugin, longest first.
    notable_for: HashMap<&'a str, Vec<&'a EdgeView>>,
}

impl View {
    pub(crate) fn summary(&self) -> Summary<'_> {
        let waits = Waits::of(self);
        let bottlenecks = if self.has_rates { waits.bottlenecks() } else { Vec::new() };
        let mut sentences = Vec::new();
        for (at, name) in bottlenecks.iter().take(MOST_NAMED).enumerate() {
            let role = if at == 0 { "the bottleneck" } else { "another bottleneck" };
            sentences.push(format!("`{name}` is {role}: {}.", waits.evidence(name)));
        }
        sentences.extend(self.sentence_about(|it| it.is_stuck, "stuck"));
        let is_failing = |it: &PluginView| it.is_failing && it.state == PluginState::Running;
        sentences.extend(self.sentence_about(is_failing, "failing on most messages"));
        sentences
            .extend(self.sentence_about(|it| it.state == PluginState::Quarantined, "quarantined"));
        let is_well = sentences.is_empty();
        match self.phase {
            EnginePhase::Running if !is_well => {}
            EnginePhase::Running if self.has_rates => {
                sentences.push("Nothing is backed up.".into())
            }
            EnginePhase::Running => sentences.push("Measuring has just begun.".into()),
            EnginePhase::Starting => sentences.insert(0, "The engine is starting.".into()),
            _ => sentences.insert(0, "The engine is closing.".into()),
        }
        Summary { bottlenecks, sentences, is_well }
    }

    fn sentence_about(&self, fits: impl Fn(&PluginView) -> bool, what: &str) -> Option<String> {
        let names = self.plugins.iter().filter(|it| fits(it)).map(|it| format!("`{}`", it.name));
        Some(format!("{} {what}.", subject(names.collect())?))
    }
}

impl<'a> Waits<'a> {
    fn of(view: &'a View) -> Self {
        let watched = view.plugins.iter().filter(|plugin| !plugin.is_observer);
        let mut waits = Self {
            plugins: watched.map(|plugin| (&*plugin.name, plugin)).collect(),
            longest_of: HashMap::new(),
            notable_for: HashMap::new(),
        };
        for edge in &view.edges {
            // A plugin's own producers and tasks may wait for it, which leads nowhere.
            if let Some(from) = edge.from.as_deref().filter(|&from| from != &*edge.to) {
                waits.longest_of.entry(from).or_insert(edge);
            }
            if edge.waiting() >= NOTABLE_WAIT {
                waits.notable_for.entry(&edge.to).or_default().push(edge);
            }
        }
        waits
    }

    fn bottlenecks(&self) -> Vec<&'a str> {
        let mut pressures = BTreeMap::new();
        for plugin in self.plugins.values() {
            let pressure = self.pressure_on(plugin);
            if pressure > 0.0 {
                *pressures.entry(&*self.root_of(plugin).name).or_insert(0.0) += pressure;
            }
        }
        let mut roots: Vec<_> = pressures.into_iter().collect();
        roots.sort_by(|a, b| b.1.total_cmp(&a.1));
        roots.into_iter().map(|(name, _)| name).collect()
    }

    fn pressure_on(&self, plugin: &PluginView) -> f64 {
        let mut pressure =
            if plugin.lasting_fill >= NOTABLE_FILL { plugin.lasting_fill.min(1.0) } else { 0.0 };
        for edge in self.waits_for(&plugin.name) {
            if edge.room >= NOTABLE_WAIT || plugin.busy >= SATURATED {
                pressure += edge.waiting();
            }
        }
        pressure
    }

    fn waits_for(&self, name: &str) -> &[&'a EdgeView] {
        self.notable_for.get(name).map_or(&[], Vec::as_slice)
    }

    /// The plugin that holds this one up, if one does.
    fn cause_of(&self, plugin: &PluginView) -> Option<&'a PluginView> {
        let longest = self.longest_of.get(&*plugin.name)?;
        let cause = *self.plugins.get(&*longest.to)?;
        let is_at_its_limit = longest.room >= SLIGHT_WAIT || cause.busy >= SATURATED;
        let holds_it_up =
            plugin.blocked > plugin.busy || (is_at_its_limit && plugin.blocked >= SLIGHT_WAIT);
        holds_it_up.then_some(cause)
    }

    fn root_of(&self, mut plugin: &'a PluginView) -> &'a PluginView {
        let mut seen = HashSet::from([&*plugin.name]);
        while let Some(cause) = self.cause_of(plugin).filter(|cause| seen.insert(&cause.name)) {
            plugin = cause;
        }
        plugin
    }

    fn evidence(&self, name: &str) -> String {
        let plugin = self.plugins[name];
        let waiter = |edge: &&EdgeView| match edge.from.as_deref() {
            None => Some("the application".to_owned()),
            Some(from) => (from != name).then(|| format!("`{from}`")),
        };
        let mut waiters: Vec<_> = self.waits_for(name).iter().filter_map(waiter).collect();
        // The sentence stays the same from one second to the next.
        waiters.sort();
        let busy = 100.0 * plugin.busy;
        let answers_later =
            plugin.busy < NOTABLE_WAIT && self.waits_for(name).iter().all(|it| it.room < it.reply);
        match subject(waiters) {
            Some(waiters) if answers_later => {
                format!("it is slow to reply, and {waiters} waiting for it")
            }
            Some(waiters) => format!("{busy:.0}% busy, and {waiters} waiting for it"),
            None => format!("{busy:.0}% busy, and its mailbox is {:.0}% full", 100.0 * plugin.fill),
        }
    }
}

/// "a is", "a and b are", or "a, b and 7 others are". `None` if there are no names.
fn subject(mut names: Vec<String>) -> Option<String> {
    if names.len() > MOST_NAMED {
        let others = names.split_off(MOST_NAMED - 1).len();
        names.push(format!("{others} others"));
    }
    let last = names.pop()?;
    Some(if names.is_empty() {
        format!("{last} is")
    } else {
        format!("{} and {last} are", names.join(", "))
    })
}
