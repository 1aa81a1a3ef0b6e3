//! Which plugins an engine has, and which of them meet a dependency.

use std::any::TypeId;
use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use super::Settings;
use crate::address::{Address, Link, Seat};
use crate::base::fresh_id;
use crate::envelope::TypeTag;
use crate::error::PluginError;
use crate::mailbox::waits;
use crate::mailbox::{Activity, Owner, Site};
use crate::plugin::{Need, OnPanic, Placement};
use crate::worker::{Blueprint, Description, Instance, PluginState, Recipe, Timings, Workers};

/// Past this a mailbox or a pool is a slip, which would otherwise show as memory running out.
const LARGEST_MAILBOX: usize = u32::MAX as usize;
const LARGEST_POOL: usize = 1 << 20;

pub(super) struct Entry {
    pub(super) recipe: Recipe,
    pub(super) description: Arc<Description>,
    pub(super) address: Arc<Address>,
    pub(super) instances: Box<[Arc<Instance>]>,
    /// Its place in the order of starting.
    pub(super) rank: AtomicUsize,
    pub(super) leaving: AtomicBool,
    pub(super) timings: Timings,
    /// What the recorder has been told.
    #[cfg(feature = "metrics")]
    pub(super) exported: std::sync::Mutex<Option<Box<super::PluginStats>>>,
}

impl Entry {
    pub(super) fn name(&self) -> &Arc<str> {
        &self.address.owner.name
    }

    /// A pool is in the first of these states that any of its instances is in.
    pub(super) fn state(&self) -> PluginState {
        use PluginState::{Exited, Quarantined, Ready, Running, Stopping};
        let states: Vec<_> = self.instances.iter().map(|instance| instance.state()).collect();
        [Stopping, Running, Ready, Quarantined]
            .into_iter()
            .find(|it| states.contains(it))
            .unwrap_or(Exited)
    }

    /// What an instance is doing, to follow "is" or "is stuck".
    pub(super) fn doing(&self, instance: &Instance) -> String {
        let doing = match instance.mailbox.activity() {
            Activity::Idle => "waiting for its worker or for the bus".to_owned(),
            Activity::Hook(hook) => format!("in {hook}"),
            Activity::Handler(route) => {
                format!("in `{}`", self.address.routes[route as usize].name)
            }
        };
        let which = if self.instances.len() > 1 {
            format!(" (instance {})", instance.index)
        } else {
            String::new()
        };
        let wait = waits::describe(instance.mailbox.id).map(|whom| format!(", waiting for {whom}"));
        format!("{doing}{which}{}", wait.unwrap_or_default())
    }

    /// Its own type and each service it provides, with the index of the first route of each.
    fn offers(&self) -> impl Iterator<Item = (TypeId, u32)> {
        let services =
            self.description.options.provides.iter().map(|(service, base)| (service.id, *base));
        std::iter::once((self.description.kind.id, 0)).chain(services)
    }
}

/// A plugin's dependencies, found.
#[derive(Default)]
pub(super) struct Needs {
    /// One for each entry of `deps`.
    pub(super) links: Vec<Option<Link>>,
    /// All that must start first.
    pub(super) first: Vec<Arc<Entry>>,
    /// The names of those it cannot do without.
    pub(super) required: Vec<Arc<str>>,
}

type ByName = BTreeMap<Arc<str>, Arc<Entry>>;

pub(super) struct Registry {
    pub(super) entries: ByName,
    offers: HashMap<TypeId, ByName>,
    /// For each name, the plugins that have come to depend on it.
    dependents: HashMap<Arc<str>, ByName>,
    /// The reverse, for the plugins that have dependencies.
    required: HashMap<Arc<str>, Vec<Arc<str>>>,
    /// The seats of removed plugins, for as long as a stub remembers them.
    vacant: HashMap<Arc<str>, Weak<Seat>>,
    pub(super) workers: Workers,
    pub(super) started: usize,
    /// Plugins have been added since the start, so the order of stopping must be worked out anew.
    pub(super) changed: bool,
    pub(super) closing: bool,
}

impl Registry {
    pub(super) fn new(workers: usize) -> Self {
        let (entries, offers, dependents, required, vacant) = Default::default();
        Self {
            entries,
            offers,
            dependents,
            required,
            vacant,
            workers: Workers::new(workers),
            started: 0,
            changed: false,
            closing: false,
        }
    }

    pub(super) fn in_start_order(&self) -> Vec<Arc<Entry>> {
        let mut entries: Vec<_> = self.entries.values().cloned().collect();
        entries.sort_by_key(|entry| entry.rank.load(Relaxed));
        entries
    }

    pub(super) fn named(&self, name: &str) -> Result<&Arc<Entry>, PluginError> {
        self.entries.get(name).ok_or_else(|| PluginError::UnknownName(name.to_owned()))
    }

    /// Checks a plugin and gives it mailboxes. Nobody can reach it yet.
    pub(super) fn prepare(
        &self,
        settings: &Settings,
        site: &Arc<Site>,
        blueprint: Blueprint,
        description: Arc<Description>,
    ) -> (Arc<Entry>, Result<(), PluginError>) {
        let name = blueprint.name.clone();
        let said = settings.overrides.get(&*name);
        let capacity = said.and_then(|it| it.mailbox).unwrap_or(description.capacity);
        let options = &description.options;
        let said_size = said.and_then(|it| it.pool);
        let per_core = options.placement == Placement::PerCore
            && said_size.is_none()
            && said.is_none_or(|it| it.group.is_none());
        let usual_size = if options.placement == Placement::PerCore {
            self.workers.count()
        } else {
            options.pool
        };
        let size = said_size.unwrap_or(usual_size);
        let checked = self.check(&blueprint, &description, capacity, size);
        let owner = Owner {
            plugin: fresh_id(),
            name: name.clone(),
            capacity: capacity as u64,
            routes: description.routes.len() as u32,
            overflow: options.overflow,
            site: site.clone(),
        };
        let seat = self.vacant.get(&name).and_then(Weak::upgrade).unwrap_or_default();
        let size = if checked.is_ok() { size } else { 0 };
        let address = Address::new(owner, description.routes.clone(), size, per_core, seat);
        let instances =
            address.instances.iter().enumerate().map(|(at, it)| Instance::new(it.clone(), at));
        let timings = Timings::default();
        #[cfg(feature = "latency")]
        let timings = if settings.measure_latency {
            Timings::measured(address.routes.len())
        } else {
            timings
        };
        let entry = Entry {
            instances: instances.collect(),
            rank: AtomicUsize::new(usize::MAX),
            leaving: AtomicBool::new(false),
            timings,
            #[cfg(feature = "metrics")]
            exported: Default::default(),
            recipe: blueprint.recipe,
            description,
            address,
        };
        (Arc::new(entry), checked)
    }

    fn check(
        &self,
        blueprint: &Blueprint,
        description: &Description,
        capacity: usize,
        size: usize,
    ) -> Result<(), PluginError> {
        let name = &*blueprint.name;
        if !ek_names::is_legal(name) {
            return Err(PluginError::IllegalName(name.to_owned()));
        }
        if let Some(other) = self.entries.get(name) {
            let (theirs, its) = (other.description.kind.name, blueprint.kind.name);
            return Err(PluginError::Duplicate {
                name: name.to_owned(),
                plugins: format!("a `{}` and a `{}`", theirs.min(its), theirs.max(its)),
            });
        }
        let instead = "add it by type, or with `plugin_with` and a function that builds it";
        let bad_route =
            description.routes.iter().find_map(|route| Some((route.name, route.problem()?)));
        let problem = if let Some((route, problem)) = bad_route {
            format!("has a route `{route}` that {problem}")
        } else if !(1..=LARGEST_MAILBOX).contains(&capacity) {
            format!("has a mailbox of {capacity}; the range is 1 to {LARGEST_MAILBOX}")
        } else if !(1..=LARGEST_POOL).contains(&size) {
            format!("has a pool of {size}; the range is 1 to {LARGEST_POOL}")
        } else if blueprint.recipe.built
            && (size > 1 || description.options.placement == Placement::PerCore)
        {
            format!("is a pool, which one value cannot fill; {instead}")
        } else if blueprint.recipe.built && description.options.on_panic == OnPanic::Restart {
            format!("has `on_panic = restart`, and a value cannot be built again; {instead}")
        } else {
            return Ok(());
        };
        Err(PluginError::Invalid { plugin: name.to_owned(), problem })
    }

    pub(super) fn insert(&mut self, entry: &Arc<Entry>) {
        for (offer, _) in entry.offers() {
            self.offers.entry(offer).or_default().insert(entry.name().clone(), entry.clone());
        }
        self.vacant.remove(entry.name());
        self.entries.insert(entry.name().clone(), entry.clone());
        entry.address.take_seat();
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
            self.offers.get_mut(&offer).and_then(|names| names.remove(name));
        }
        for needed in &self.required.remove(name).unwrap_or_default() {
            if self
                .dependents
                .get_mut(needed)
                .is_some_and(|it| it.remove(name).is_some() && it.is_empty())
            {
                self.dependents.remove(needed);
            }
        }
        // Sweeping only when the table would grow keeps both its size and the cost in proportion.
        if self.vacant.len() == self.vacant.capacity() {
            self.vacant.retain(|_, seat| seat.strong_count() > 0);
            self.vacant.reserve(self.vacant.len());
        }
        self.vacant.insert(name.clone(), Arc::downgrade(&entry.address.seat));
    }

    /// The plugins, other than `except`, that have this type or provide this service.
    fn offering(&self, wanted: TypeId, except: &str) -> impl Iterator<Item = &Arc<Entry>> {
        let all = self.offers.get(&wanted).into_iter().flat_map(ByName::values);
        all.filter(move |entry| &**entry.name() != except && !entry.leaving.load(Relaxed))
    }

    /// A link to the plugin of this name, as the type or service wanted.
    pub(super) fn link(&self, name: &str, wanted: TypeTag) -> Result<Link, PluginError> {
        let entry = self.named(name)?;
        match entry.offers().find(|&(offer, _)| offer == wanted.id) {
            Some((_, base)) => Ok(Link::new(&entry.address, base)),
            None => Err(PluginError::Invalid {
                plugin: name.to_owned(),
                problem: format!(
                    "is a `{}`, which neither is nor provides `{}`",
                    entry.description.kind.name, wanted.name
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
    ) -> Result<Option<Link>, PluginError> {
        let chosen = settings.chosen.get(&wanted.id).map(|(_, name)| name.as_str());
        if let Some(name) = chosen.filter(|&name| name != except && self.entries.contains_key(name))
        {
            return self.link(name, wanted).map(Some);
        }
        let mut candidates = self.offering(wanted.id, except);
        let Some(first) = candidates.next() else { return Ok(None) };
        if candidates.next().is_none() {
            return self.link(first.name(), wanted).map(Some);
        }
        let usual = Some(first.description.default_name)
            .filter(|&name| first.description.kind.id == wanted.id && name != except);
        usual.and_then(|name| self.link(name, wanted).ok()).map(Some).ok_or_else(|| {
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
        for dep in &entry.description.deps {
            let found = match &dep.0 {
                Need::Name(name) => {
                    let named =
                        self.entries.get(name.as_str()).filter(|it| !it.leaving.load(Relaxed));
                    named.map(|it| (it.name().clone(), None)).ok_or_else(|| unknown(name))
                }
                Need::One(wanted, _) => {
                    self.the_one(settings, *wanted, entry.name()).and_then(|link| {
                        let link = link.ok_or_else(|| unknown(wanted.name))?;
                        Ok((link.address.owner.name.clone(), Some(link)))
                    })
                }
                Need::All(service) => {
                    needs.first.extend(self.offering(service.id, entry.name()).cloned());
                    needs.links.push(None);
                    continue;
                }
            };
            match found {
                Ok((name, link)) => {
                    needs.first.push(self.entries[&name].clone());
                    needs.required.push(name);
                    needs.links.push(link);
                }
                Err(error) => {
                    problems.push(error);
                    needs.links.push(None);
                }
            }
        }
        needs
    }
}
