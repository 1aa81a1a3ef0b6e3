//! Bringing plugins up: all of them at the start, one more later, or one out of quarantine.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::order::{self, Node};
use super::plan::Plan;
use super::registry::{Entry, Needs, Registry};
use super::{Core, LogPlugin};
use crate::address::{Bus, Link};
use crate::base::caller::{Caller, Role};
use crate::base::{deadline, fresh_id};
use crate::envelope::{Kind, TypeTag};
use crate::error::{Cause, PluginError};
use crate::mailbox::waits::Wait;
use crate::plugin::{Placement, PluginContext, Wiring};
use crate::worker::{Blueprint, Description, Instance, PluginState, Spot};

impl Core {
    /// Starts every plugin. On failure the caller must close the engine, which stops those started.
    pub(super) fn start_all(
        &self,
        plugins: Vec<(Blueprint, Arc<Description>)>,
    ) -> Result<(), PluginError> {
        let starter = fresh_id();
        let started = self.register_all(plugins, starter).and_then(|order| {
            self.hub.bus.start()?;
            for (entry, needs) in order {
                let waits = self.launch(&mut self.registry(), &entry, needs, starter);
                self.await_start(&entry, &entry.instances)?;
                drop(waits);
            }
            Ok(())
        });
        let entries = self.registry().in_start_order();
        for entry in entries {
            match started {
                Ok(()) => entry.instances.iter().for_each(|it| it.producers.release()),
                Err(_) => self.abandon_unstarted(&entry),
            }
        }
        started
    }

    /// Checks everything, and puts every name and subscription in place. Returns the start order.
    fn register_all(
        &self,
        plugins: Vec<(Blueprint, Arc<Description>)>,
        starter: u64,
    ) -> Result<Plan, PluginError> {
        let (mut registry, mut problems) = (self.registry(), Vec::new());
        let plan = registry.plan(&self.settings, &self.hub.site, &plugins, &mut problems);
        problems.into_iter().try_for_each(Err)?;
        for (entry, needs) in &plan {
            self.connect(&mut registry, entry, needs, starter)?;
            self.offer_services(entry);
        }
        Ok(plan)
    }

    /// Makes a plugin reachable by name, type and topic.
    fn connect(
        &self,
        registry: &mut Registry,
        entry: &Arc<Entry>,
        needs: &Needs,
        starter: u64,
    ) -> Result<(), PluginError> {
        entry.instances.iter().for_each(|it| it.mailbox.await_start(starter));
        // Each engine on a bus has its own log, which nobody addresses.
        if !entry.is_log() {
            self.hub.bus.claim_name(&entry.address)?;
        }
        registry.note_needs(entry, needs);
        self.hub.subscribe(&entry.address);
        Ok(())
    }

    fn offer_services(&self, entry: &Entry) {
        for (service, base) in &entry.description.options.provides {
            self.hub.provide(service.id, Link::new(&entry.address, *base));
        }
    }

    /// Sets each instance going. Returns the starter's waits for them.
    fn launch(
        &self,
        registry: &mut Registry,
        entry: &Entry,
        needs: Needs,
        starter: u64,
    ) -> Vec<Wait> {
        entry.rank.store(registry.started, Relaxed);
        registry.started += 1;
        let options = &entry.description.options;
        let said = self.settings.overrides.get(&**entry.name());
        let alone =
            |dep: &Arc<Entry>| if let [only] = &*dep.instances { only.worker() } else { None };
        let near = needs.first.iter().find_map(alone).filter(|_| entry.instances.len() == 1);
        let wiring = Arc::new(Wiring {
            hub: self.hub.clone(),
            threads: self.threads.clone(),
            file: self.settings.file.clone(),
            address: entry.address.clone(),
            #[cfg(feature = "latency")]
            timings: entry.timings.clone(),
            deps: needs.links.into(),
            channels: options.publishes.iter().map(|&event| self.hub.channel(event)).collect(),
        });
        let waits =
            entry.instances.iter().map(|it| Wait::for_start(starter, &it.mailbox)).collect();
        for instance in &entry.instances {
            let spot = match (said.and_then(|it| it.group.as_deref()), options.placement) {
                (Some(group), _) | (_, Placement::Group(group)) => Spot::Group(group),
                (_, Placement::Thread) => Spot::Thread,
                (_, Placement::Shared) => Spot::Near(near),
                (_, Placement::PerCore) => Spot::Worker(instance.index % registry.workers.count()),
            };
            let context = PluginContext { wiring: wiring.clone(), instance: instance.clone() };
            if let Err(error) =
                registry.workers.launch(&entry.recipe, context, options.on_panic, spot)
            {
                instance.enter(PluginState::Exited, Some(format!("it has no thread: {error}")));
            }
        }
        waits
    }

    fn await_start(&self, entry: &Entry, instances: &[Arc<Instance>]) -> Result<(), PluginError> {
        let timeout = self.settings.start_timeout;
        let until = deadline(timeout);
        // Every instance is waited for, so that those which do start are stopped in their turn.
        let failure =
            |instance: &Arc<Instance>| match instance.wait(until, |it| it != PluginState::Ready) {
                None => Some(format!("it was still {} after {timeout:?}", entry.doing(instance))),
                Some(_) if instance.has_started() => None,
                Some(_) => Some(instance.failure().unwrap_or_else(|| Cause::Closing.to_string())),
            };
        let reason = instances.iter().map(failure).fold(None, Option::or);
        reason.map_or(Ok(()), |reason| {
            Err(PluginError::StartFailed { plugin: entry.name().to_string(), reason })
        })
    }

    /// Gives up on instances that have not started. One that is hung stops if it ever returns.
    fn abandon_unstarted(&self, entry: &Entry) {
        for instance in entry.instances.iter().filter(|it| !it.has_started()) {
            let queued = instance.mailbox.abandon(Cause::NeverStarted);
            self.hub.dead_letter(&entry.address, &instance.mailbox, queued, &Cause::NeverStarted);
            // One whose start failed has exited, and is joined like any other.
            if instance.state() != PluginState::Exited {
                self.leave_behind(instance);
            }
        }
    }

    pub(super) fn add(&self, blueprint: Blueprint) -> Result<(), PluginError> {
        let (starter, _stall) = (fresh_id(), Bus::stall());
        let _wait = self.may_wait("add_plugin")?.map(|waiter| Wait::for_starter(waiter, starter));
        let description = Arc::new((blueprint.describe)());
        self.settings.check_config(&blueprint, &description)?;
        // Declared before the lock, so that a refused plugin's value is dropped after it.
        let entry;
        let waits = {
            let mut registry = self.registry();
            let checked;
            (entry, checked) =
                registry.prepare(&self.settings, &self.hub.site, blueprint, description);
            if registry.closing {
                return Err(PluginError::Stopped);
            }
            checked?;
            let mut problems = Vec::new();
            let needs = registry.needs(&self.settings, &entry, &mut problems);
            problems.into_iter().try_for_each(Err)?;
            self.connect(&mut registry, &entry, &needs, starter)?;
            registry.insert(&entry);
            registry.changed = true;
            self.launch(&mut registry, &entry, needs, starter)
        };
        let started = self.await_start(&entry, &entry.instances);
        drop(waits);
        if started.is_err() {
            self.abandon_unstarted(&entry);
            self.take_out(&entry);
            return started;
        }
        if entry.instances.iter().any(|it| it.is_left_behind()) {
            return Err(PluginError::Stopped);
        }
        let registry = self.registry();
        if !entry.leaving.load(Relaxed) {
            self.offer_services(&entry);
            self.hub.announce("ePlugUp", entry.name(), None);
        }
        drop(registry);
        entry.instances.iter().for_each(|it| it.producers.release());
        Ok(())
    }

    pub(super) fn revive(&self, name: &str) -> Result<(), PluginError> {
        let _stall = Bus::stall();
        let entry = self.running(name)?;
        let _waits = self.wait_for(&entry, "revive")?;
        let revived: Vec<_> = entry.instances.iter().filter(|it| it.revive()).cloned().collect();
        if revived.is_empty() {
            return Err(PluginError::Invalid {
                plugin: name.to_owned(),
                problem: "is not quarantined".into(),
            });
        }
        self.await_start(&entry, &revived)?;
        self.hub.announce("ePlugUp", name, None);
        Ok(())
    }

    /// The plugin of this name, if the engine is still open.
    pub(super) fn running(&self, name: &str) -> Result<Arc<Entry>, PluginError> {
        let registry = self.registry();
        if registry.closing { Err(PluginError::Stopped) } else { registry.named(name).cloned() }
    }

    /// Records that this thread is to wait for a plugin to start or stop, unless the plugin would
    /// have to wait for this thread.
    pub(super) fn wait_for(
        &self,
        entry: &Entry,
        operation: &'static str,
    ) -> Result<Vec<Wait>, PluginError> {
        let refusal = PluginError::FromInside(operation);
        if self.insider().is_some_and(|it| it.plugin == entry.address.id()) {
            return Err(refusal);
        }
        let Some(waiter) = self.may_wait(operation)? else { return Ok(Vec::new()) };
        let waits = entry.instances.iter().map(|it| Wait::for_change(waiter, &it.mailbox));
        waits.collect::<Option<_>>().ok_or(refusal)
    }

    /// Whether this thread may block, and its id in the graph of waits if it has one.
    fn may_wait(&self, operation: &'static str) -> Result<Option<u64>, PluginError> {
        match Caller::current() {
            Caller { role: Role::Shared(_), .. } => Err(PluginError::FromInside(operation)),
            caller => Ok(Some(caller.instance).filter(|&id| id != 0)),
        }
    }
}

impl Entry {
    pub(super) fn is_log(&self) -> bool {
        self.description.kind.id == TypeTag::of::<LogPlugin>().id
    }
}

/// The order in which to start `entries`, with ties left as they are.
pub(super) fn sort(entries: &[Arc<Entry>], needs: &[Needs]) -> (Vec<usize>, Vec<Vec<usize>>) {
    let places: HashMap<_, _> =
        entries.iter().enumerate().map(|(at, it)| (it.address.id(), at)).collect();
    let node = |(entry, needs): (&Arc<Entry>, &Needs)| {
        let events = entry.address.routes.iter().filter(|route| route.kind == Kind::Event);
        Node {
            deps: needs.first.iter().map(|dep| places[&dep.address.id()]).collect(),
            publishes: entry.description.options.publishes.iter().map(|event| event.id).collect(),
            subscribes: events.map(|route| route.payload.id).collect(),
        }
    };
    order::sort(&entries.iter().zip(needs).map(node).collect::<Vec<_>>())
}
