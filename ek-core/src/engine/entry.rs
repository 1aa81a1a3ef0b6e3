//! One plugin in an engine: its mailboxes, and what can be seen of it.

use std::any::TypeId;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use super::candidate::Candidate;
use super::log::LogPlugin;
use super::settings::Settings;
use super::stats::{Latency, PluginStats, RouteStats};
use crate::actor::{Descriptor, Factory};
use crate::config::{ConfigFile, ConfigSource};
use crate::error::PluginError;
use crate::mailbox::{Counts, EngineState, MailboxConfig, PluginState};
use crate::message::{Route, RouteKind};
use crate::plugin::{Instance, Placement, Timings};
use crate::routing::{Address, Endpoint, NameSlot, Offer, Spread};
use crate::sync::{InstanceId, InstanceIds, PluginId};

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
    /// Its place in the order of starting.
    pub(super) rank: AtomicUsize,
    /// A thread has taken on its removal.
    pub(super) leaving: AtomicBool,
    /// What the recorder has been told.
    #[cfg(feature = "metrics")]
    exported: std::sync::Mutex<super::metrics::Exported>,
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
        let checked = candidate.check(size);
        let config = MailboxConfig {
            plugin: PluginId::new(),
            name: factory.name.clone(),
            instances: InstanceIds::new(if checked.is_ok() { size } else { 0 }),
            capacity: (candidate.capacity() as u64).into(),
            tasks: descriptor.options.tasks,
            routes: descriptor.routes.clone(),
            overflow: descriptor.options.overflow,
            engine: engine.clone(),
        };
        let can_move =
            factory.state_is_send && matches!(placement, Placement::Default | Placement::Shared);
        let spread = Spread {
            per_core: placement == Placement::PerCore,
            may_share_thread: !matches!(placement, Placement::Default | Placement::Thread),
            // A test's own thread must stay free to move the time.
            runs_in_place: factory.can_run_in_place
                && descriptor.routes.iter().any(|route| route.inline.is_some())
                && can_move
                && !settings.under_test,
        };
        let address = Address::new(config, spread, name_slot);
        let mailboxes = address.mailboxes.iter().cloned().enumerate();
        let standing = Standing {
            rank: AtomicUsize::new(usize::MAX),
            leaving: AtomicBool::new(false),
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

    /// What each instance that is not at rest is doing.
    pub(super) fn busy(&self) -> impl Iterator<Item = String> {
        let busy = self.instances.iter().filter(|it| it.mailbox.at_rest().is_none());
        busy.map(|it| format!("{}, with {} queued", it.mailbox.doing(), it.mailbox.counts().queued))
    }

    /// The sums over its instances.
    pub(super) fn counts(&self) -> Counts {
        self.address.mailboxes.iter().map(|mailbox| mailbox.counts()).sum()
    }

    pub(super) fn stats(&self) -> PluginStats {
        let mut by_route = vec![Counts::default(); self.address.routes.len()];
        let mut instances = Vec::new();
        let mut peak = 0;
        let mut waited = Duration::ZERO;
        for mailbox in &self.address.mailboxes {
            let state = mailbox.state();
            let counts = mailbox.counts_by_route(|route, counts| {
                by_route[route] = [by_route[route], counts].into_iter().sum();
            });
            instances.push((state, counts));
            let (its_peak, its_waited) = mailbox.peak_and_waited();
            peak = peak.max(its_peak);
            waited += its_waited;
        }
        let mut routes = Vec::new();
        for (at, (route, counts)) in self.address.routes.iter().zip(by_route).enumerate() {
            if route.kind != RouteKind::Callback || counts.accepted > 0 {
                let latency = self.timings.of(at).map(|[p50, p99, max]| Latency { p50, p99, max });
                routes.push(RouteStats::new(route.name, counts, latency));
            }
        }
        let tasks = self.address.mailboxes.iter().map(|it| u64::from(it.tasks())).sum();
        let counts = instances.iter().map(|&(_, counts)| counts).sum();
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
            routes,
        }
    }

    /// Copies its stats to the `metrics` recorder. They are read under the lock, so they never go back.
    #[cfg(feature = "metrics")]
    pub(super) fn export_metrics(&self, is_leaving: bool) {
        let mut exported = crate::sync::lock(&self.standing.exported);
        exported.update(self.address.id(), self.stats(), is_leaving);
    }
}
