//! Checks a set of plugins and orders it, starting nothing. It goes on past each problem.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::candidate::Candidate;
use super::entry::Entry;
use super::needs::Needs;
use super::order::{self, Node, Subject};
use super::registry::Registry;
use super::settings::Settings;
use crate::error::PluginError;
use crate::mailbox::EngineState;
use crate::message::TypeTag;
use crate::routing::inputs_of;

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
        let is_off =
            |name: &String| self.file.as_ref().is_some_and(|it| it.switched_off().contains(name));
        for name in
            settings.overrides.keys().filter(|it| !settings.later.contains(*it) && !is_off(it))
        {
            problems.extend(self.named(name).err());
        }
        for (&id, (name, plugin)) in &settings.chosen {
            problems.extend(self.endpoint(plugin, TypeTag { id, name }).err());
        }
        let plan = self.all().into_iter().map(|entry| {
            let needs = self.needs(settings, &entry, problems);
            (entry, needs)
        });
        let plan = plan.collect();
        self.in_order(plan, problems)
    }

    /// Puts plugins in the order of starting. Where that is free, it keeps theirs.
    pub(super) fn in_order(&self, mut plan: Plan, problems: &mut Vec<PluginError>) -> Plan {
        plan.sort_by_key(|(entry, _)| (!entry.is_log(), !entry.is_observer()));
        let (entries, mut needs): (Vec<_>, Vec<_>) = plan.into_iter().unzip();
        let (order, cycles) = order::sort(&nodes(&entries, &needs));
        for cycle in cycles {
            let mut error = PluginError::DepCycle(
                cycle.iter().map(|&at| entries[at].name().to_string()).collect(),
            );
            for step in cycle.windows(2) {
                if let PluginError::DepCycle(_) = error {
                    error = self.locate(&entries[step[0]], "uses", entries[step[1]].name(), error);
                }
            }
            problems.push(error);
        }
        order.into_iter().map(|at| (entries[at].clone(), std::mem::take(&mut needs[at]))).collect()
    }
}

impl Entry {
    /// What it takes by type: each from anyone, or from each of its inputs.
    pub(super) fn subscriptions(&self) -> Vec<Subject> {
        let mut subjects = Vec::new();
        for route in self.event_routes() {
            let event = route.payload.id;
            match inputs_of(route, self.inputs()) {
                Some(inputs) => {
                    subjects.extend(inputs.iter().map(|it| Subject::Input(it.clone(), event)))
                }
                None => subjects.push(Subject::Type(event)),
            }
        }
        subjects
    }

    /// The two ways in which others may take a type from it.
    pub(super) fn subjects_of(&self, event: TypeTag) -> [Subject; 2] {
        [Subject::Type(event.id), Subject::Input(self.name().clone(), event.id)]
    }
}

/// Finds the events that are published to nobody.
pub(super) fn find_unheard(plan: &Plan, problems: &mut Vec<PluginError>) {
    let heard: HashSet<_> = plan.iter().flat_map(|(entry, _)| entry.subscriptions()).collect();
    let handled: HashSet<_> =
        plan.iter().flat_map(|(entry, _)| entry.event_routes()).map(|it| it.payload.id).collect();
    for (entry, _) in plan {
        for &event in &entry.descriptor.options.publishes {
            if !entry.subjects_of(event).iter().any(|it| heard.contains(it)) {
                problems.push(PluginError::Unheard {
                    plugin: entry.name().to_string(),
                    event: event.name.to_owned(),
                    is_wired: handled.contains(&event.id),
                });
            }
        }
    }
}

/// Who depends on whom among `entries`, and the types that each publishes and takes.
pub(super) fn nodes(entries: &[Arc<Entry>], needs: &[Needs]) -> Vec<Node> {
    let places: HashMap<_, _> =
        entries.iter().enumerate().map(|(at, it)| (it.address.id(), at)).collect();
    let node = |(entry, needs): (&Arc<Entry>, &Needs)| Node {
        deps: needs.first.iter().filter_map(|dep| places.get(&dep.address.id()).copied()).collect(),
        publishes: entry
            .descriptor
            .options
            .publishes
            .iter()
            .flat_map(|&it| entry.subjects_of(it))
            .collect(),
        subscribes: entry.subscriptions(),
    };
    entries.iter().zip(needs).map(node).collect()
}
