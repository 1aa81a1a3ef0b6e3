//! One plugin in an engine: its mailboxes, and what can be seen of it.

use std::any::TypeId;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::candidate::Candidate;
use super::log::LogPlugin;
use super::settings::Settings;
use super::stats::{KeyStats, Latency, PluginStats, RouteStats};
use super::tally::Tally;
use crate::actor::{Descriptor, Factory};
use crate::config::{ConfigFile, ConfigSource};
use crate::error::PluginError;
use crate::mailbox::{Counts, EngineState, KeyRoom, Mailbox, MailboxConfig, PluginState};
use crate::message::{Route, RouteKind};
use crate::plugin::{Instance, Placement, Timings};
use crate::routing::{Address, Endpoint, NameSlot, Offer, Spread};
use crate::runtime::Role;
use crate::sync::{InstanceId, InstanceIds, PluginId, lock};

/// How many of a plugin's keys an error or an alarm names.
const MOST_NAMED: usize = 8;

/// A replacement or a reload makes another, with the same mailboxes.
#[derive(Clone)]
pub(super) struct Entry {
    /// The plugin as it was chosen. It is not the one that runs, if the application has replaced that.
    pub(super) chosen: Candidate,
    pub(super) factory: Factory,
    pub(super) descriptor: Arc<Descriptor>,
    /// The types that it has replaced. Their stubs fit it too.
    pub(super) former_types: Vec<TypeId>,
    pub(super) config: Arc<ConfigSource>,
    pub(super) placement: Placement,
    /// Whether its instances may change thread.
    pub(super) can_move: bool,
    pub(super) address: Arc<Address>,
    pub(super) instances: Arc<[Arc<Instance>]>,
    pub(super) standing: Arc<Standing>,
    pub(super) timings: Timings,
}

/// What the engine keeps of a plugin through its replacements.
pub(super) struct Standing {
    address: Arc<Address>,
    /// Its place in the order of starting.
    pub(super) rank: AtomicUsize,
    /// A thread has taken on its removal.
    pub(super) leaving: AtomicBool,
    /// The watchdog has found a handler or hook that gets no further.
    pub(super) is_stuck: AtomicBool,
    /// What the slots that have exited have counted.
    pub(super) reaped: Mutex<Tally>,
    /// What the recorder has been told.
    #[cfg(feature = "metrics")]
    exported: Mutex<super::metrics::Exported>,
}

impl Drop for Standing {
    fn drop(&mut self) {
        for mailbox in &self.address.mailboxes {
            mailbox.forget_errors();
        }
    }
}

impl Entry {
    /// Gives a plugin its mailboxes, unless there is a problem with it. Nobody can reach it yet.
    pub(super) fn new(
        candidate: &Candidate,
        settings: &Settings,
        file: Option<&ConfigFile>,
        engine: &Arc<EngineState>,
        name_slot: Arc<NameSlot>,
    ) -> (Arc<Self>, Result<(), PluginError>) {
        let Candidate { factory, descriptor, .. } = candidate.clone();
        let (size, placement) = (candidate.size(settings), candidate.placement());
        let checked = candidate.check(settings);
        let config = MailboxConfig {
            plugin: PluginId::new(),
            name: factory.name.clone(),
            instances: InstanceIds::new(if checked.is_ok() { size } else { 0 }),
            capacity: (candidate.capacity() as u64).into(),
            tasks: descriptor.options.tasks,
            routes: descriptor.routes.clone(),
            overflow: descriptor.options.overflow,
            key_room: descriptor.options.keyed.is_some().then(KeyRoom::new),
            vacancies: (size > 1).then(Arc::default),
            engine: engine.clone(),
            last_failure: Mutex::default(),
        };
        let can_move =
            factory.state_is_send && matches!(placement, Placement::Default | Placement::Shared);
        let spread = Spread {
            per_core: placement == Placement::PerCore,
            may_share_thread: !matches!(placement, Placement::Default | Placement::Thread),
            // On virtual time, the asker's thread must stay free to move that.
            runs_in_place: factory.can_run_in_place
                && descriptor.routes.iter().any(|route| route.inline.is_some())
                && can_move
                && !engine.clock.is_virtual(),
        };
        let address = Address::new(config, spread, candidate.key_limits(), name_slot);
        let mailboxes = address.mailboxes.iter().cloned().enumerate();
        let standing = Standing {
            address: address.clone(),
            rank: AtomicUsize::new(usize::MAX),
            leaving: AtomicBool::new(false),
            is_stuck: AtomicBool::new(false),
            reaped: Mutex::default(),
            #[cfg(feature = "metrics")]
            exported: Default::default(),
        };
        let entry = Self {
            chosen: candidate.clone(),
            former_types: Vec::new(),
            config: candidate.config_source(file),
            instances: mailboxes.map(|(index, mailbox)| Instance::new(mailbox, index)).collect(),
            standing: Arc::new(standing),
            timings: Timings::new(settings.measure_latency, address.routes.len()),
            factory,
            descriptor,
            placement,
            can_move,
            address,
        };
        (Arc::new(entry), checked)
    }

    /// That of a plugin which is built anew, behind the same mailboxes.
    #[cfg(feature = "config")]
    pub(super) fn rebuilt(&self, chosen: Candidate, file: &ConfigFile) -> Arc<Self> {
        Arc::new(Self {
            factory: chosen.factory.clone(),
            descriptor: chosen.descriptor.clone(),
            former_types: Vec::new(),
            config: chosen.config_source(Some(file)),
            chosen,
            ..self.clone()
        })
    }

    pub(super) fn is_leaving(&self) -> bool {
        self.standing.leaving.load(Relaxed)
    }

    pub(super) fn has_instance(&self, id: InstanceId) -> bool {
        self.address.mailboxes.binary_search_by_key(&id, |mailbox| mailbox.id).is_ok()
            || self.address.keys.as_ref().is_some_and(|keys| keys.slots.contains(id))
    }

    /// Its instances, with its slots if it is keyed.
    pub(super) fn all_instances(&self) -> Vec<Arc<Instance>> {
        let slots = self.address.keys.iter().flat_map(|keys| keys.slots.all());
        let slots = slots.map(|slot| slot.instance.downcast().expect("the engine has made it"));
        self.instances.iter().cloned().chain(slots).collect()
    }

    /// What its handlers may do.
    pub(super) fn role(&self) -> Role {
        match self.placement {
            Placement::Default | Placement::Thread => Role::Blocking,
            _ => Role::Shared,
        }
    }

    /// `None` if it takes events from anyone.
    pub(super) fn inputs(&self) -> Option<&[Arc<str>]> {
        self.chosen.said.inputs.as_deref()
    }

    pub(super) fn uses(&self) -> &[Arc<str>] {
        self.chosen.said.uses.as_deref().unwrap_or_default()
    }

    /// Its routes that take events by type.
    pub(super) fn event_routes(&self) -> impl Iterator<Item = &Route> {
        self.address.routes.iter().filter(|route| route.kind == RouteKind::Event)
    }

    pub(super) fn name(&self) -> &Arc<str> {
        &self.address.config.name
    }

    pub(super) fn is_log(&self) -> bool {
        self.descriptor.kind.id == TypeId::of::<LogPlugin>()
    }

    pub(super) fn is_observer(&self) -> bool {
        self.descriptor.options.is_observer
    }

    /// Its types and each service it provides, with the index of the first route of each.
    pub(super) fn offers(&self) -> impl Iterator<Item = (TypeId, u32)> {
        let types = self.former_types.iter().chain([&self.descriptor.kind.id]).map(|&id| (id, 0));
        types.chain(self.descriptor.options.provides.iter().map(|(it, base)| (it.id, *base)))
    }

    /// The same, as the router lists them.
    pub(super) fn endpoints(&self) -> Vec<Offer> {
        self.offers()
            .map(|(id, base)| (id, Endpoint { address: self.address.clone(), base }))
            .collect()
    }

    /// The plugin as this type or service, if it offers that.
    pub(super) fn endpoint(&self, wanted: TypeId) -> Option<Endpoint> {
        let (_, base) = self.offers().find(|&(offer, _)| offer == wanted)?;
        Some(Endpoint { address: self.address.clone(), base })
    }

    /// A pool is in the first of these states that any of its instances is in.
    pub(super) fn state(&self) -> PluginState {
        use PluginState::{Exited, Quarantined, Ready, Running, Stopping};
        let states: Vec<_> = self.address.mailboxes.iter().map(|it| it.state()).collect();
        let by_precedence = [Stopping, Running, Ready, Quarantined];
        by_precedence.into_iter().find(|state| states.contains(state)).unwrap_or(Exited)
    }

    /// How many of its instances a report names. A keyed plugin may have any number.
    pub(super) fn most_named(&self) -> usize {
        if self.address.keys.is_some() { MOST_NAMED } else { usize::MAX }
    }

    /// What each instance that is not at rest is doing.
    pub(super) fn busy(&self) -> impl Iterator<Item = String> {
        let busy = self.all_instances().into_iter().filter(|it| it.mailbox.at_rest().is_none());
        let busy = busy.take(self.most_named());
        busy.map(|it| format!("{}, with {} queued", it.mailbox.doing(), it.mailbox.counts().queued))
    }

    /// The sums over its instances.
    pub(super) fn counts(&self) -> Counts {
        self.tally(|_, _| ()).counts
    }

    /// Shows `each` the counts of its own mailboxes, which its slots are not.
    fn tally(&self, mut each: impl FnMut(&Mailbox, Counts)) -> Tally {
        let reaped = lock(&self.standing.reaped);
        let mut tally = reaped.clone();
        for (at, mailbox) in self.address.all_mailboxes().iter().enumerate() {
            let counts = tally.add(mailbox);
            if at < self.instances.len() {
                each(mailbox, counts);
            }
        }
        tally
    }

    pub(super) fn stats(&self) -> PluginStats {
        let mut instances = Vec::new();
        let Tally { counts, by_route, tasks, peak, waited } =
            self.tally(|mailbox, counts| instances.push((mailbox.state(), counts)));
        let keys = self.address.keys.as_ref().map(|keys| {
            instances = vec![(self.state(), counts)];
            let (retired, created) = (keys.retired.load(Relaxed), keys.created.load(Relaxed));
            // One that has retired counts against the limit for a moment longer.
            let live = created.saturating_sub(retired).max(keys.counted() as u64);
            KeyStats { live, created, retired }
        });
        let mut routes = Vec::new();
        for (at, (route, counts)) in self.address.routes.iter().zip(by_route).enumerate() {
            if route.kind != RouteKind::Callback || counts.accepted > 0 {
                let latency = self.timings.of(at).map(|[p50, p99, max]| Latency { p50, p99, max });
                routes.push(RouteStats::new(route.name, counts, latency));
            }
        }
        let name = self.name().to_string();
        let version = self.descriptor.options.version;
        PluginStats {
            name,
            version,
            state: self.state(),
            counts,
            tasks,
            peak,
            waited,
            instances,
            keys,
            routes,
        }
    }

    /// Copies its stats to the `metrics` recorder. They are read under the lock, so they never go back.
    #[cfg(feature = "metrics")]
    pub(super) fn export_metrics(&self, is_leaving: bool) {
        let mut exported = lock(&self.standing.exported);
        exported.update(self.address.id(), self.stats(), is_leaving);
    }
}
