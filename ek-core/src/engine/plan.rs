//! Checks a set of plugins and orders it, starting nothing. It goes on past each problem.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::entry::{Candidate, Entry};
use super::order::{self, Node, Subject};
use super::registry::{Needs, Registry};
use super::settings::Settings;
use crate::error::PluginError;
use crate::mailbox::EngineState;
use crate::message::{RouteKind, TypeTag};

/// Plugins in the order of starting, each with what could be found of its dependencies.
pub(super) type Plan = Vec<(Arc<Entry>, Needs)>;

impl Registry {
    /// The plugins are borrowed, so that no user's value is dropped under the registry's lock.
    pub(super) fn plan(
        &mut self,
        settings: &Settings,
        engine: &Arc<EngineState>,
        plugins: &[Candidate],
        problems: &mut Vec<PluginError>,
    ) -> Plan {
        for plugin in plugins {
            let (entry, checked) = self.prepare(plugin, settings, engine);
            problems.extend(checked.err());
            if !self.entries.contains_key(entry.name()) {
                self.insert(&entry);
            }
        }
        for name in settings.overrides.keys() {
            problems.extend(self.named(name).err());
        }
        for (&id, (name, plugin)) in &settings.chosen {
            problems.extend(self.endpoint(plugin, TypeTag { id, name }).err());
        }
        let (mut entries, others): (Vec<_>, Vec<_>) =
            self.entries.values().cloned().partition(|it| it.is_log());
        entries.extend(others);
        let mut needs: Vec<_> =
            entries.iter().map(|entry| self.needs(settings, entry, problems)).collect();
        let (order, cycles) = order::sort(&nodes(&entries, &needs));
        for cycle in cycles {
            problems.push(PluginError::DepCycle(
                cycle.iter().map(|&at| entries[at].name().to_string()).collect(),
            ));
        }
        order.into_iter().map(|at| (entries[at].clone(), std::mem::take(&mut needs[at]))).collect()
    }
}

/// Finds the events that are published to nobody.
pub(super) fn find_unheard(plan: &Plan, problems: &mut Vec<PluginError>) {
    let mut heard = HashSet::new();
    for (entry, _) in plan {
        for route in entry.address.routes.iter().filter(|route| route.kind == RouteKind::Event) {
            heard.insert(route.payload.id);
        }
    }
    for (entry, _) in plan {
        for event in entry.descriptor.options.publishes.iter().filter(|it| !heard.contains(&it.id))
        {
            problems.push(PluginError::Unheard {
                plugin: entry.name().to_string(),
                event: event.name.to_owned(),
            });
        }
    }
}

/// Who depends on whom among `entries`, and the types that each publishes and takes.
pub(super) fn nodes(entries: &[Arc<Entry>], needs: &[Needs]) -> Vec<Node> {
    let places: HashMap<_, _> =
        entries.iter().enumerate().map(|(at, it)| (it.address.id(), at)).collect();
    let node = |(entry, needs): (&Arc<Entry>, &Needs)| {
        let events = entry.address.routes.iter().filter(|route| route.kind == RouteKind::Event);
        Node {
            deps: needs
                .first
                .iter()
                .filter_map(|dep| places.get(&dep.address.id()).copied())
                .collect(),
            publishes: entry
                .descriptor
                .options
                .publishes
                .iter()
                .map(|event| Subject::Type(event.id))
                .collect(),
            subscribes: events.map(|route| Subject::Type(route.payload.id)).collect(),
        }
    };
    entries.iter().zip(needs).map(node).collect()
}
