//! One plugin in an engine: how it is checked and given mailboxes, and what can be seen of it.

use std::any::TypeId;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use super::log::LogPlugin;
use super::settings::Settings;
use super::stats::{Latency, PluginStats, RouteStats};
use crate::actor::{Descriptor, Factory};
use crate::error::PluginError;
use crate::mailbox::{Counts, EngineState, MailboxConfig, PluginState};
use crate::message::{Mail, RouteKind};
use crate::plugin::{Instance, OnPanic, Placement, Timings};
use crate::routing::{Address, NameSlot, Spread};
use crate::sync::{InstanceIds, PluginId};

/// Past this a mailbox or a pool is a slip, which would otherwise show as memory running out.
const LARGEST_MAILBOX: usize = u32::MAX as usize;
const LARGEST_POOL: usize = 1 << 20;

/// A plugin that the application has chosen.
#[derive(Clone)]
pub(super) struct Candidate {
    pub(super) factory: Factory,
    pub(super) descriptor: Arc<Descriptor>,
}

impl Candidate {
    pub(super) fn new(factory: Factory) -> Self {
        Self { descriptor: Arc::new((factory.describe)()), factory }
    }

    fn check(&self, capacity: usize, size: usize) -> Result<(), PluginError> {
        let Self { factory, descriptor } = self;
        let name = &*factory.name;
        if !ek_names::is_legal(name) {
            return Err(PluginError::IllegalName(name.to_owned()));
        }
        let instead = "add it by type, or with `plugin_with` and a function that builds it";
        let bad_route =
            descriptor.routes.iter().find_map(|route| Some((route.name, route.problem()?)));
        let problem = if let Some((route, problem)) = bad_route {
            format!("has a route `{route}` that {problem}")
        } else if !(1..=LARGEST_MAILBOX).contains(&capacity) {
            format!("has a mailbox of {capacity}; the range is 1 to {LARGEST_MAILBOX}")
        } else if !(1..=LARGEST_POOL).contains(&size) {
            format!("has a pool of {size}; the range is 1 to {LARGEST_POOL}")
        } else if descriptor.options.tasks == Some(0) {
            "has `tasks = 0`; it must be at least 1".to_owned()
        } else if descriptor.routes.len() > Mail::MOST_ROUTES {
            format!("has more than {} routes", Mail::MOST_ROUTES)
        } else if factory.is_value
            && (size > 1 || descriptor.options.placement == Placement::PerCore)
        {
            format!("is a pool, which one value cannot fill; {instead}")
        } else if factory.is_value && descriptor.options.on_panic == OnPanic::Restart {
            format!("has `on_panic = restart`, and a value cannot be built again; {instead}")
        } else {
            return Ok(());
        };
        Err(PluginError::Invalid { plugin: name.to_owned(), problem })
    }
}

pub(super) struct Entry {
    pub(super) factory: Factory,
    pub(super) descriptor: Arc<Descriptor>,
    /// What its type says, or the builder over that.
    pub(super) placement: Placement,
    pub(super) address: Arc<Address>,
    pub(super) instances: Box<[Arc<Instance>]>,
    /// Its place in the order of starting.
    pub(super) rank: AtomicUsize,
    /// A thread has taken on its removal.
    pub(super) leaving: AtomicBool,
    pub(super) timings: Timings,
    /// What the recorder has been told.
    #[cfg(feature = "metrics")]
    pub(super) exported: std::sync::Mutex<super::metrics::Exported>,
}

impl Entry {
    /// Copies its stats to the `metrics` recorder. They are read under the lock, so they never go back.
    #[cfg(feature = "metrics")]
    pub(super) fn export_metrics(&self, is_leaving: bool) {
        let mut exported = crate::sync::lock(&self.exported);
        exported.update(self.address.id(), self.stats(), is_leaving);
    }

    /// Gives a plugin its mailboxes, unless there is a problem with it. Nobody can reach it yet.
    pub(super) fn new(
        candidate: &Candidate,
        settings: &Settings,
        engine: &Arc<EngineState>,
        name_slot: Arc<NameSlot>,
    ) -> (Arc<Self>, Result<(), PluginError>) {
        let Candidate { factory, descriptor } = candidate.clone();
        let options = &descriptor.options;
        let said = settings.overrides.get(&*factory.name).cloned().unwrap_or_default();
        let capacity = said.mailbox.unwrap_or(descriptor.capacity);
        let is_per_core = options.placement == Placement::PerCore;
        let size = said.pool.unwrap_or(if is_per_core { settings.workers } else { options.pool });
        let placement = match said.placement {
            Some(placement) => placement,
            None if is_per_core && said.pool.is_some() => Placement::Shared,
            None => options.placement.clone(),
        };
        let checked = candidate.check(capacity, size);

        let config = MailboxConfig {
            plugin: PluginId::new(),
            name: factory.name.clone(),
            instances: InstanceIds::new(if checked.is_ok() { size } else { 0 }),
            capacity: capacity as u64,
            task_limit: options.tasks.unwrap_or(capacity).try_into().unwrap_or(u32::MAX),
            routes: descriptor.routes.clone(),
            overflow: options.overflow,
            engine: engine.clone(),
        };
        let spread = Spread {
            per_core: placement == Placement::PerCore,
            may_share_thread: !matches!(placement, Placement::Default | Placement::Thread),
            // A test's own thread must stay free to move the time.
            runs_in_place: factory.can_run_in_place
                && descriptor.routes.iter().any(|route| route.inline.is_some())
                && factory.state_is_send
                && matches!(placement, Placement::Default | Placement::Shared)
                && !settings.under_test,
        };
        let address = Address::new(config, spread, name_slot);
        let mailboxes = address.mailboxes.iter().cloned().enumerate();
        let entry = Self {
            instances: mailboxes.map(|(index, mailbox)| Instance::new(mailbox, index)).collect(),
            rank: AtomicUsize::new(usize::MAX),
            leaving: AtomicBool::new(false),
            timings: Timings::new(settings.measure_latency, address.routes.len()),
            #[cfg(feature = "metrics")]
            exported: Default::default(),
            factory,
            descriptor,
            placement,
            address,
        };
        (Arc::new(entry), checked)
    }

    pub(super) fn name(&self) -> &Arc<str> {
        &self.address.config.name
    }

    pub(super) fn is_log(&self) -> bool {
        self.descriptor.kind.id == TypeId::of::<LogPlugin>()
    }

    /// Its own type and each service it provides, with the index of the first route of each.
    pub(super) fn offers(&self) -> impl Iterator<Item = (TypeId, u32)> {
        let services = self.descriptor.options.provides.iter().map(|(it, base)| (it.id, *base));
        std::iter::once((self.descriptor.kind.id, 0)).chain(services)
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
        PluginStats { name, state: self.state(), counts, tasks, peak, waited, instances, routes }
    }
}
