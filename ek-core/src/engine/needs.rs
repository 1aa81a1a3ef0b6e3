//! Finds the plugins that fill one plugin's `deps`, and checks its `uses` and `inputs`.

use std::collections::HashSet;
use std::sync::Arc;

use super::entry::Entry;
use super::registry::Registry;
use super::settings::Settings;
use crate::error::{PluginError, escaped, nearest};
use crate::message::TypeTag;
use crate::plugin::{Filled, Need};

/// A plugin's dependencies, found.
#[derive(Clone, Default)]
pub(super) struct Needs {
    /// One for each entry of `deps`.
    pub(super) filled: Vec<Filled>,
    /// All that must start first.
    pub(super) first: Vec<Arc<Entry>>,
    /// The names of those it cannot do without.
    pub(super) required: Vec<Arc<str>>,
}

impl Needs {
    fn require(&mut self, entry: &Arc<Entry>) {
        self.first.push(entry.clone());
        self.required.push(entry.name().clone());
    }
}

impl Registry {
    /// Finds what it can of a plugin's dependencies, and says what is wrong with the rest of its wiring.
    pub(super) fn needs(
        &self,
        settings: &Settings,
        entry: &Entry,
        problems: &mut Vec<PluginError>,
    ) -> Needs {
        let fills =
            |other: &Entry| match entry.descriptor.deps.iter().any(|dep| can_fill(other, &dep.0)) {
                _ if other.name() == entry.name() => Err("which is itself".to_owned()),
                true => Ok(()),
                false => {
                    Err(format!("a `{}` that fills none of its `deps`", other.descriptor.kind.name))
                }
            };
        let feeds = |other: &Entry| {
            let is_taken =
                |event: &TypeTag| entry.event_routes().any(|it| it.payload.id == event.id);
            let feeds = other.descriptor.options.publishes.iter().any(is_taken);
            if feeds { Ok(()) } else { Err("which publishes nothing that it takes".to_owned()) }
        };
        let used = self.find_wired(entry, "uses", entry.uses().iter(), fills, problems);
        let is_due = |name: &&Arc<str>| {
            self.entries.contains_key(*name) || !settings.later.contains(&***name)
        };
        let inputs = entry.inputs().unwrap_or_default().iter().filter(is_due);
        self.find_wired(entry, "inputs", inputs, feeds, problems);

        let mut needs = Needs::default();
        for dep in &entry.descriptor.deps {
            let used: Vec<_> = used.iter().copied().filter(|it| can_fill(it, &dep.0)).collect();
            let filled = self.fill(settings, entry, &dep.0, &used, &mut needs);
            needs.filled.push(filled.unwrap_or_else(|error| {
                problems.push(error);
                Filled::Any(None)
            }));
        }
        needs
    }

    /// The plugins that are named under `key`, and that pass `check`.
    fn find_wired<'a>(
        &self,
        entry: &Entry,
        key: &str,
        names: impl Iterator<Item = &'a Arc<str>>,
        check: impl Fn(&Entry) -> Result<(), String>,
        problems: &mut Vec<PluginError>,
    ) -> Vec<&Arc<Entry>> {
        let mut seen = HashSet::new();
        let mut found = Vec::new();
        for name in names {
            let checked = match self.present(name) {
                _ if !seen.insert(name) => Err("and has it twice".to_owned()),
                Some(other) => check(other).map(|()| other),
                None if self.switched_off().iter().any(|it| **it == **name) => {
                    Err("which the file switches off".to_owned())
                }
                None => Err("which is not in the engine".to_owned()),
            };
            match checked {
                Ok(other) => found.push(other),
                Err(why) => {
                    let fitting = self
                        .entries
                        .values()
                        .filter(|it| it.name() != entry.name() && check(it).is_ok());
                    let hint =
                        nearest(name, fitting.map(|it| &**it.name())).filter(|it| *it != &**name);
                    let hint = hint
                        .map(|it| format!("; the nearest name that fits is `{it}`"))
                        .unwrap_or_default();
                    problems.push(self.miswired(entry, key, name, &format!("{why}{hint}")));
                }
            }
        }
        found
    }

    fn miswired(&self, entry: &Entry, key: &str, name: &str, why: &str) -> PluginError {
        let problem = format!("has `{}` in its `{key}`, {why}", escaped(name));
        let error = PluginError::Invalid { plugin: entry.name().to_string(), problem };
        self.locate(entry, key, name, error)
    }

    /// Gives an error the line where the file has `name` under the plugin's `key`, if it has.
    pub(super) fn locate(
        &self,
        entry: &Entry,
        key: &str,
        name: &str,
        error: PluginError,
    ) -> PluginError {
        match &self.file {
            Some(file) => file.locate(entry.name(), key, name, error),
            None => error,
        }
    }

    fn present(&self, name: &str) -> Option<&Arc<Entry>> {
        self.entries.get(name).filter(|it| !it.is_leaving())
    }

    fn switched_off(&self) -> &[String] {
        self.file.as_ref().map_or(&[], |file| file.switched_off())
    }

    /// Fills one dependency, given those of the plugin's `uses` that can.
    fn fill(
        &self,
        settings: &Settings,
        entry: &Entry,
        need: &Need,
        used: &[&Arc<Entry>],
        needs: &mut Needs,
    ) -> Result<Filled, PluginError> {
        let unknown = |dep: &str| PluginError::UnknownDep {
            plugin: entry.name().to_string(),
            dep: dep.to_owned(),
            switched_off: self.switched_off().to_vec(),
        };
        match (need, used) {
            (Need::Name(name), _) => {
                needs.require(self.present(name).ok_or_else(|| unknown(name))?);
                Ok(Filled::Any(None))
            }
            (Need::All(service), []) => {
                needs.first.extend(self.offering(service.id, entry.name()).cloned());
                Ok(Filled::Any(None))
            }
            (Need::All(service), _) => {
                used.iter().for_each(|other| needs.require(other));
                Ok(Filled::Listed(used.iter().filter_map(|it| it.endpoint(service.id)).collect()))
            }
            (Need::One(wanted, _), []) => {
                let found = self.the_one(settings, *wanted, entry.name())?;
                let found = found.ok_or_else(|| unknown(wanted.name))?;
                needs.require(&self.entries[found.address.name()]);
                Ok(Filled::One(found))
            }
            (Need::Optional(wanted), []) => {
                let found = self.the_one(settings, *wanted, entry.name())?;
                let name = found.map(|it| it.address.config.name.clone());
                needs.first.extend(name.iter().map(|name| self.entries[name].clone()));
                Ok(Filled::Any(name))
            }
            (Need::One(wanted, _) | Need::Optional(wanted), [first, rest @ ..]) => {
                // A plugin may be there for another dependency, and happen to fit this one too.
                let deps = &entry.descriptor.deps;
                let has_no_other_use = |other: &&&Arc<Entry>| {
                    deps.iter().filter(|dep| can_fill(other, &dep.0)).count() == 1
                };
                if let Some(spare) = rest.iter().find(has_no_other_use) {
                    let why =
                        format!("but `{}` is its one `{}` already", first.name(), wanted.name);
                    return Err(self.miswired(entry, "uses", spare.name(), &why));
                }
                needs.require(first);
                self.endpoint(first.name(), *wanted).map(Filled::One)
            }
        }
    }
}

fn can_fill(entry: &Entry, need: &Need) -> bool {
    match need {
        Need::Name(name) => **name == **entry.name(),
        Need::One(wanted, _) | Need::Optional(wanted) | Need::All(wanted) => {
            entry.offers().any(|(offer, _)| offer == wanted.id)
        }
    }
}
