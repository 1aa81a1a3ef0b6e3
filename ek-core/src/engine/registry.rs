//! Which plugins an engine has, and which of them meet a dependency.

use std::any::TypeId;
use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use super::entry::{Candidate, Entry};
use super::settings::Settings;
use crate::actor::Factory;
use crate::error::PluginError;
use crate::mailbox::EngineState;
use crate::message::TypeTag;
use crate::plugin::Need;
use crate::routing::{Endpoint, NameSlot};

/// A plugin's dependencies, found.
#[derive(Default)]
pub(super) struct Needs {
    /// One for each entry of `deps`.
    pub(super) endpoints: Vec<Option<Endpoint>>,
    /// All that must start first.
    pub(super) first: Vec<Arc<Entry>>,
    /// The names of those it cannot do without.
    pub(super) required: Vec<Arc<str>>,
}

type ByName = BTreeMap<Arc<str>, Arc<Entry>>;

#[derive(Default)]
pub(super) struct Registry {
    pub(super) entries: ByName,
    offers: HashMap<TypeId, ByName>,
    /// For each name, the plugins that have come to depend on it.
    dependents: HashMap<Arc<str>, ByName>,
    /// The reverse, for the plugins that have dependencies.
    required: HashMap<Arc<str>, Vec<Arc<str>>>,
    /// The name slots of removed plugins, for as long as a stub remembers them.
    vacant: HashMap<Arc<str>, Weak<NameSlot>>,
    pub(super) started: usize,
    pub(super) closing: bool,
}

impl Registry {
    pub(super) fn all(&self) -> Vec<Arc<Entry>> {
        self.entries.values().cloned().collect()
    }

    pub(super) fn in_start_order(&self) -> Vec<Arc<Entry>> {
        let mut entries = self.all();
        entries.sort_by_key(|entry| entry.rank.load(Relaxed));
        entries
    }

    pub(super) fn named(&self, name: &str) -> Result<&Arc<Entry>, PluginError> {
        self.entries.get(name).ok_or_else(|| PluginError::UnknownName(name.to_owned()))
    }

    /// Checks a plugin and gives it mailboxes. Nobody can reach it yet.
    pub(super) fn prepare(
        &self,
        candidate: &Candidate,
        settings: &Settings,
        engine: &Arc<EngineState>,
    ) -> (Arc<Entry>, Result<(), PluginError>) {
        let Factory { name, kind, .. } = &candidate.factory;
        let name_slot = self.vacant.get(name).and_then(Weak::upgrade).unwrap_or_default();
        let (entry, checked) = Entry::new(candidate, settings, engine, name_slot);
        let Some(other) = self.entries.get(name) else { return (entry, checked) };
        let (theirs, its) = (other.descriptor.kind.name, kind.name);
        let plugins = format!("a `{}` and a `{}`", theirs.min(its), theirs.max(its));
        (entry, Err(PluginError::Duplicate { name: name.to_string(), plugins }))
    }

    pub(super) fn insert(&mut self, entry: &Arc<Entry>) {
        for (offer, _) in entry.offers() {
            self.offers.entry(offer).or_default().insert(entry.name().clone(), entry.clone());
        }
        self.vacant.remove(entry.name());
        self.entries.insert(entry.name().clone(), entry.clone());
        entry.address.take_name_slot();
    }

    pub(super) fn note_needs(&mut self, entry: &Arc<Entry>, needs: &Needs) {
        for name in &needs.required {
            self.dependents
                .entry(name.clone())
                .or_default()
                .insert(entry.name().clone(), entry.clone());
            self.required.entry(entry.name().clone()).or_default().push(name.clone());
        }
    }

    pub(super) fn dependents_of(&self, name: &str) -> Vec<Arc<str>> {
        self.dependents.get(name).into_iter().flat_map(ByName::keys).cloned().collect()
    }

    pub(super) fn remove(&mut self, entry: &Entry) {
        let name = entry.name();
        self.entries.remove(name);
        for (offer, _) in entry.offers() {
            if let Some(names) = self.offers.get_mut(&offer) {
                names.remove(name);
            }
        }
        for needed in &self.required.remove(name).unwrap_or_default() {
            if let Some(dependents) = self.dependents.get_mut(needed) {
                dependents.remove(name);
                if dependents.is_empty() {
                    self.dependents.remove(needed);
                }
            }
        }
        // Sweeping only when the table would grow keeps both its size and the cost in proportion.
        if self.vacant.len() == self.vacant.capacity() {
            self.vacant.retain(|_, slot| slot.strong_count() > 0);
            self.vacant.reserve(self.vacant.len());
        }
        self.vacant.insert(name.clone(), Arc::downgrade(&entry.address.name_slot));
    }

    /// The plugins, other than `except`, that have this type or provide this service.
    fn offering(&self, wanted: TypeId, except: &str) -> impl Iterator<Item = &Arc<Entry>> {
        let all = self.offers.get(&wanted).into_iter().flat_map(ByName::values);
        all.filter(move |entry| &**entry.name() != except && !entry.leaving.load(Relaxed))
    }

    /// The plugin of this name, as the type or service wanted.
    pub(super) fn endpoint(&self, name: &str, wanted: TypeTag) -> Result<Endpoint, PluginError> {
        let entry = self.named(name)?;
        match entry.offers().find(|&(offer, _)| offer == wanted.id) {
            Some((_, base)) => Ok(Endpoint { address: entry.address.clone(), base }),
            None => Err(PluginError::Invalid {
                plugin: name.to_owned(),
                problem: format!(
                    "is a `{}`, which neither is nor provides `{}`",
                    entry.descriptor.kind.name, wanted.name
                ),
            }),
        }
    }

    /// The one plugin meant by a type or service: the one chosen on the builder, the only one, or
    /// the one of that type which has the type's own name.
    pub(super) fn the_one(
        &self,
        settings: &Settings,
        wanted: TypeTag,
        except: &str,
    ) -> Result<Option<Endpoint>, PluginError> {
        let chosen = settings.chosen.get(&wanted.id).map(|(_, name)| name.as_str());
        if let Some(name) = chosen.filter(|&name| name != except && self.entries.contains_key(name))
        {
            return self.endpoint(name, wanted).map(Some);
        }
        let mut candidates = self.offering(wanted.id, except);
        let Some(first) = candidates.next() else { return Ok(None) };
        if candidates.next().is_none() {
            return self.endpoint(first.name(), wanted).map(Some);
        }
        let usual = Some(first.descriptor.default_name)
            .filter(|&name| first.descriptor.kind.id == wanted.id && name != except);
        usual.and_then(|name| self.endpoint(name, wanted).ok()).map(Some).ok_or_else(|| {
            PluginError::Ambiguous {
                wanted: wanted.name.to_owned(),
                candidates: self
                    .offering(wanted.id, except)
                    .map(|it| it.name().to_string())
                    .collect(),
            }
        })
    }

    /// Finds what it can of a plugin's dependencies, and says what is wrong with the rest.
    pub(super) fn needs(
        &self,
        settings: &Settings,
        entry: &Entry,
        problems: &mut Vec<PluginError>,
    ) -> Needs {
        let mut needs = Needs::default();
        let unknown = |dep: &str| PluginError::UnknownDep {
            plugin: entry.name().to_string(),
            dep: dep.to_owned(),
            switched_off: settings.switched_off.clone(),
        };
        for dep in &entry.descriptor.deps {
            let found = match &dep.0 {
                Need::Name(name) => {
                    let named =
                        self.entries.get(name.as_str()).filter(|it| !it.leaving.load(Relaxed));
                    named.map(|it| (it.name().clone(), None)).ok_or_else(|| unknown(name))
                }
                Need::One(wanted, _) => {
                    self.the_one(settings, *wanted, entry.name()).and_then(|endpoint| {
                        let endpoint = endpoint.ok_or_else(|| unknown(wanted.name))?;
                        Ok((endpoint.address.config.name.clone(), Some(endpoint)))
                    })
                }
                Need::All(service) => {
                    needs.first.extend(self.offering(service.id, entry.name()).cloned());
                    needs.endpoints.push(None);
                    continue;
                }
            };
            match found {
                Ok((name, endpoint)) => {
                    needs.first.push(self.entries[&name].clone());
                    needs.required.push(name);
                    needs.endpoints.push(endpoint);
                }
                Err(error) => {
                    problems.push(error);
                    needs.endpoints.push(None);
                }
            }
        }
        needs
    }
}
