//! Which plugins an engine has, by name and by what they offer.

use std::any::TypeId;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use super::candidate::Candidate;
use super::entry::Entry;
use super::settings::Settings;
use crate::actor::Factory;
use crate::config::ConfigFile;
use crate::error::PluginError;
use crate::mailbox::EngineState;
use crate::message::TypeTag;
use crate::routing::{Endpoint, NameSlot};

type ByName = BTreeMap<Arc<str>, Arc<Entry>>;

#[derive(Default)]
pub(super) struct Registry {
    pub(super) entries: ByName,
    /// The configuration file, as it was last applied.
    pub(super) file: Option<ConfigFile>,
    offers: HashMap<TypeId, ByName>,
    /// For each name, the plugins that have come to depend on it.
    dependents: HashMap<Arc<str>, BTreeSet<Arc<str>>>,
    /// The reverse, for the plugins that have dependencies.
    required: HashMap<Arc<str>, Vec<Arc<str>>>,
    /// The name slots of removed plugins, for as long as a stub remembers them.
    vacant: HashMap<Arc<str>, Weak<NameSlot>>,
    pub(super) started: usize,
    /// Whether `start` has succeeded.
    pub(super) is_up: bool,
    pub(super) closing: bool,
}

impl Registry {
    pub(super) fn all(&self) -> Vec<Arc<Entry>> {
        self.entries.values().cloned().collect()
    }

    pub(super) fn in_start_order(&self) -> Vec<Arc<Entry>> {
        let mut entries = self.all();
        entries.sort_by_key(|entry| entry.standing.rank.load(Relaxed));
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
        let (entry, checked) =
            Entry::new(candidate, settings, self.file.as_ref(), engine, self.name_slot(name));
        let Some(other) = self.entries.get(name) else { return (entry, checked) };
        let (theirs, its) = (other.descriptor.kind.name, kind.name);
        let plugins = format!("a `{}` and a `{}`", theirs.min(its), theirs.max(its));
        (entry, Err(PluginError::Duplicate { name: name.to_string(), plugins }))
    }

    /// Where stubs look for the next plugin of this name.
    pub(super) fn name_slot(&self, name: &str) -> Arc<NameSlot> {
        let taken = self.entries.get(name).map(|entry| entry.address.name_slot.clone());
        taken.or_else(|| self.vacant.get(name)?.upgrade()).unwrap_or_default()
    }

    /// Puts a plugin in, in place of any with its name.
    pub(super) fn insert(&mut self, entry: &Arc<Entry>) {
        self.list(entry);
        self.vacant.remove(entry.name());
        entry.address.take_name_slot();
    }

    /// [`insert`](Self::insert), for a registry that only serves to check a change. No stub is affected.
    pub(super) fn list(&mut self, entry: &Arc<Entry>) {
        if let Some(earlier) = self.entries.insert(entry.name().clone(), entry.clone()) {
            self.forget_offers(&earlier);
        }
        for (offer, _) in entry.offers() {
            self.offers.entry(offer).or_default().insert(entry.name().clone(), entry.clone());
        }
    }

    fn forget_offers(&mut self, entry: &Entry) {
        for (offer, _) in entry.offers() {
            if let Some(names) = self.offers.get_mut(&offer) {
                names.remove(entry.name());
            }
        }
    }

    /// Records the plugins that this one cannot do without.
    pub(super) fn set_required(&mut self, name: &Arc<str>, required: &[Arc<str>]) {
        for needed in &self.required.remove(name).unwrap_or_default() {
            if let Some(dependents) = self.dependents.get_mut(needed) {
                dependents.remove(name);
                if dependents.is_empty() {
                    self.dependents.remove(needed);
                }
            }
        }
        for needed in required {
            self.dependents.entry(needed.clone()).or_default().insert(name.clone());
            self.required.entry(name.clone()).or_default().push(needed.clone());
        }
    }

    #[cfg(feature = "config")]
    pub(super) fn required_by(&self, name: &str) -> &[Arc<str>] {
        self.required.get(name).map_or(&[], Vec::as_slice)
    }

    pub(super) fn dependents_of(&self, name: &str) -> Vec<Arc<str>> {
        self.dependents.get(name).into_iter().flatten().cloned().collect()
    }

    pub(super) fn remove(&mut self, entry: &Entry) {
        let name = entry.name();
        self.entries.remove(name);
        self.forget_offers(entry);
        self.set_required(name, &[]);
        // Sweeping only when the table would grow keeps both its size and the cost in proportion.
        if self.vacant.len() == self.vacant.capacity() {
            self.vacant.retain(|_, slot| slot.strong_count() > 0);
            self.vacant.reserve(self.vacant.len());
        }
        self.vacant.insert(name.clone(), Arc::downgrade(&entry.address.name_slot));
    }

    /// The plugins, other than `except`, that have this type or provide this service.
    pub(super) fn offering(
        &self,
        wanted: TypeId,
        except: &str,
    ) -> impl Iterator<Item = &Arc<Entry>> {
        let all = self.offers.get(&wanted).into_iter().flat_map(ByName::values);
        all.filter(move |entry| &**entry.name() != except && !entry.is_leaving())
    }

    /// The plugin of this name, as the type or service wanted.
    pub(super) fn endpoint(&self, name: &str, wanted: TypeTag) -> Result<Endpoint, PluginError> {
        let entry = self.named(name)?;
        match entry.endpoint(wanted.id) {
            Some(endpoint) => Ok(endpoint),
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
}
