//! Checks a set of plugins and orders it, starting nothing. It goes on past each problem.

use std::collections::HashSet;
use std::sync::Arc;

use super::registry::{Entry, Needs, Registry};
use super::{Settings, start};
use crate::envelope::{Kind, TypeTag};
use crate::error::PluginError;
use crate::mailbox::Site;
use crate::worker::{Blueprint, Description};

/// Plugins in the order of starting, each with what could be found of its dependencies.
pub(super) type Plan = Vec<(Arc<Entry>, Needs)>;

impl Registry {
    /// The plugins are borrowed, so that no user's value is dropped under the registry's lock.
    pub(super) fn plan(
        &mut self,
        settings: &Settings,
        site: &Arc<Site>,
        plugins: &[(Blueprint, Arc<Description>)],
        problems: &mut Vec<PluginError>,
    ) -> Plan {
        for (blueprint, description) in plugins {
            let (entry, checked) =
                self.prepare(settings, site, blueprint.clone(), description.clone());
            problems.extend(checked.err());
            if !self.entries.contains_key(entry.name()) {
                self.insert(&entry);
            }
        }
        for name in settings.overrides.keys() {
            problems.extend(self.named(name).err());
        }
        for (&id, (name, plugin)) in &settings.chosen {
            problems.extend(self.link(plugin, TypeTag { id, name }).err());
        }
        let (mut entries, others): (Vec<_>, Vec<_>) =
            self.entries.values().cloned().partition(|it| it.is_log());
        entries.extend(others);
        let mut needs: Vec<_> =
            entries.iter().map(|entry| self.needs(settings, entry, problems)).collect();
        let (order, cycles) = start::sort(&entries, &needs);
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
        for route in entry.address.routes.iter().filter(|route| route.kind == Kind::Event) {
            heard.insert(route.payload.id);
        }
    }
    for (entry, _) in plan {
        for event in entry.description.options.publishes.iter().filter(|it| !heard.contains(&it.id))
        {
            problems.push(PluginError::Unheard {
                plugin: entry.name().to_string(),
                event: event.name.to_owned(),
            });
        }
    }
}
