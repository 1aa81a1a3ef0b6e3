//! Bringing plugins up: all of them at the start, one more later, or one out of quarantine.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::candidate::Candidate;
use super::core::Core;
use super::entry::Entry;
use super::needs::Needs;
use super::plan::Plan;
use super::registry::Registry;
use super::settings::Override;
use crate::actor::{Factory, Home};
use crate::error::{Cause, Fault, PluginError};
use crate::mailbox::deadlock::Wait;
use crate::mailbox::{Mailbox, PluginState};
use crate::plugin::{Instance, Placement, PluginContext, Wiring};
use crate::runtime::Current;
use crate::sync::{InstanceId, Part};
use crate::time::Deadline;

impl Core {
    /// Starts every plugin. On failure the caller must close the engine, which stops those started.
    pub(super) fn start_all(&self, plugins: Vec<Candidate>) -> Result<(), PluginError> {
        let started = self.register_all(plugins).and_then(|plan| self.start_in_order(plan));
        self.registry().is_up = started.is_ok();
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
    fn register_all(&self, plugins: Vec<Candidate>) -> Result<Plan, PluginError> {
        let mut registry = self.registry();
        let mut problems = Vec::new();
        let plan = registry.plan(&self.settings, &self.router.engine, &plugins, &mut problems);
        problems.into_iter().try_for_each(Err)?;
        for (entry, needs) in &plan {
            self.connect(&mut registry, entry, needs)?;
            self.router.providers.change(&[], &entry.endpoints());
        }
        Ok(plan)
    }

    fn start_in_order(&self, plan: Plan) -> Result<(), PluginError> {
        // These waits make it a deadlock to ask a plugin that starts later.
        let starter = InstanceId::new();
        let wait_for_turn = |entry: &Entry| -> Vec<_> {
            entry.instances.iter().map(|it| Wait::for_starter(it.mailbox.id, starter)).collect()
        };
        let turns: Vec<_> = plan.iter().map(|(entry, _)| wait_for_turn(entry)).collect();
        self.router.start_bus()?;
        for ((entry, needs), turn) in plan.into_iter().zip(turns) {
            drop(turn);
            let _waits = self.launch(&mut self.registry(), &entry, &needs, starter);
            self.await_start(&entry, &entry.instances)?;
        }
        Ok(())
    }

    /// Makes a plugin reachable by name, type and topic.
    fn connect(
        &self,
        registry: &mut Registry,
        entry: &Arc<Entry>,
        needs: &Needs,
    ) -> Result<(), PluginError> {
        self.claim_name(entry)?;
        registry.set_required(entry.name(), &needs.required);
        self.router.channels.subscribe(&entry.address, entry.inputs());
        self.router.subscribe_to_topics(&entry.address);
        Ok(())
    }

    pub(super) fn claim_name(&self, entry: &Entry) -> Result<(), PluginError> {
        // Each engine on a bus has its own log, which nobody addresses.
        if entry.is_log() { Ok(()) } else { self.router.directory.claim_name(&entry.address) }
    }

    /// What the instances of a plugin share.
    pub(super) fn wiring(&self, entry: &Entry, needs: &Needs) -> Arc<Wiring> {
        let channel = |&event| self.router.channels.of_publisher(event, entry.name());
        Arc::new(Wiring {
            router: self.router.clone(),
            spawner: self.spawner.clone(),
            pool: self.scheduler().pool.clone(),
            config: entry.config.clone(),
            store: self.saver.get().cloned().zip(entry.descriptor.options.persist),
            address: entry.address.clone(),
            timings: entry.timings.clone(),
            deps: needs.filled.clone().into(),
            channels: entry.descriptor.options.publishes.iter().map(channel).collect(),
        })
    }

    /// Sets each instance going. Returns the starter's waits for them.
    pub(super) fn launch(
        &self,
        registry: &mut Registry,
        entry: &Entry,
        needs: &Needs,
        starter: InstanceId,
    ) -> Vec<Wait> {
        entry.standing.rank.store(registry.started, Relaxed);
        registry.started += 1;
        let options = &entry.descriptor.options;
        let home = self.choose_home(entry, needs);
        let role = entry.role();
        let wiring = self.wiring(entry, needs);
        let waits =
            entry.instances.iter().map(|it| Wait::for_start(starter, &it.mailbox)).collect();
        for instance in entry.instances.iter() {
            let home = home.unwrap_or(Home::Worker(instance.index));
            let context = PluginContext {
                wiring: wiring.clone(),
                instance: instance.clone(),
                is_lent: false,
            };
            let launched =
                self.scheduler().launch(&entry.factory, context, options.on_panic, role, home);
            if let Err(error) = launched {
                self.abandon(instance, Cause::NeverStarted);
                instance.mailbox.exit(Some(Fault::of(error).within("it has no thread").into()));
            }
        }
        if let Some(keys) = &entry.address.keys {
            keys.thaw(self.slot_launcher(entry, needs));
        }
        waits
    }

    /// Where a plugin's instances are to run. `None` if each has a shared worker of its own.
    pub(super) fn choose_home<'a>(&self, entry: &'a Entry, needs: &Needs) -> Option<Home<'a>> {
        let Factory { state_is_send, futures_are_send, .. } = entry.factory;
        // Its requests to a `per_core` pool are to stay on their thread.
        let stays = needs.first.iter().any(|dep| dep.placement == Placement::PerCore);
        Some(match &entry.placement {
            // A simulation's pool has only one thread.
            Placement::Default if self.is_simulation() => Home::Pool,
            // A test must see when a handler is awaiting, which it cannot while that holds a thread.
            Placement::Default if self.settings.under_test && !futures_are_send => Home::OwnThread,
            Placement::Default if state_is_send => Home::Pool,
            Placement::Default | Placement::Thread => Home::OwnThread,
            Placement::Shared if state_is_send && futures_are_send && !stays => Home::Pool,
            Placement::Shared => {
                let worker_of = |dep: &Arc<Entry>| match &*dep.instances {
                    [only] => self.scheduler().worker_of(only.mailbox.id),
                    _ => None,
                };
                let near = needs.first.iter().find_map(worker_of);
                Home::Near(near.filter(|_| entry.instances.len() == 1))
            }
            Placement::Group(group) => Home::Group(group),
            Placement::PerCore => return None,
        })
    }

    fn await_start(&self, entry: &Entry, instances: &[Arc<Instance>]) -> Result<(), PluginError> {
        self.await_start_until(entry, instances, &self.deadline(self.settings.start_timeout))
    }

    pub(super) fn await_start_until(
        &self,
        entry: &Entry,
        instances: &[Arc<Instance>],
        until: &Deadline,
    ) -> Result<(), PluginError> {
        let timeout = self.settings.start_timeout;
        let mut failure = None;
        // Every instance is waited for, so that those which do start are stopped in their turn.
        for instance in instances {
            let reason = match until.wait(instance.mailbox.until(Mailbox::start_outcome)) {
                Some(outcome) => outcome.err().map(|fault| *fault),
                None => Some(
                    format!("it was still {} after {timeout:?}", instance.mailbox.doing()).into(),
                ),
            };
            failure = failure.or(reason);
        }
        failure.map_or(Ok(()), |fault| Err(PluginError::start_failed(entry.name(), fault)))
    }

    /// Gives up on instances that have not started. One that is hung stops if it ever returns.
    pub(super) fn abandon_unstarted(&self, entry: &Entry) {
        for instance in entry.instances.iter().filter(|it| it.mailbox.start_outcome().is_none()) {
            self.abandon(instance, Cause::NeverStarted);
            self.cancel_watches(instance);
        }
    }

    pub(super) fn add(&self, factory: Factory, said: Override) -> Result<(), PluginError> {
        let starter = InstanceId::new();
        let _wait = may_wait("add_plugin")?.map(|waiter| Wait::for_starter(waiter, starter));
        // It outlives the lock, so that a refused plugin's value is not dropped under that.
        let candidate = self.candidate(factory, said)?;

        let mut registry = self.registry();
        if registry.closing {
            return Err(PluginError::Stopped);
        }
        let (entry, checked) = registry.prepare(&candidate, &self.settings, &self.router.engine);
        checked?;
        let mut problems = Vec::new();
        let needs = registry.needs(&self.settings, &entry, &mut problems);
        problems.into_iter().try_for_each(Err)?;
        self.connect(&mut registry, &entry, &needs)?;
        registry.insert(&entry);
        let waits = self.launch(&mut registry, &entry, &needs, starter);
        drop(registry);

        let started = self.await_start(&entry, &entry.instances);
        drop(waits);
        if started.is_err() {
            self.abandon_unstarted(&entry);
            self.take_out(&entry);
            return started;
        }
        let registry = self.registry();
        // A close may have given up on it while it was starting.
        if registry.closing && entry.state() != PluginState::Running {
            return Err(PluginError::Stopped);
        }
        if !entry.is_leaving() {
            self.router.providers.change(&[], &entry.endpoints());
            self.router.announce("ePlugUp", entry.name(), None);
        }
        drop(registry);
        entry.instances.iter().for_each(|it| it.producers.release());
        Ok(())
    }

    /// A plugin that is to be added now, with what the builder and the file say of its name.
    fn candidate(&self, factory: Factory, said: Override) -> Result<Candidate, PluginError> {
        let said = said.or(self.settings.overrides.get(&*factory.name));
        let descriptor = Arc::new((factory.describe)());
        #[cfg_attr(not(feature = "config"), expect(unused_mut))]
        let mut candidate = Candidate::new(factory, descriptor, said);
        let file = self.registry().file.clone();
        #[cfg(feature = "config")]
        if let Some(file) = &file {
            let name = &**candidate.name();
            if self.settings.later.contains(name) && file.switches_off(name) {
                let problem = "cannot be added, since the file switches it off".into();
                return Err(PluginError::Invalid { plugin: name.to_owned(), problem });
            }
            candidate.apply_host_keys(file)?;
        }
        candidate.check_config(file.as_ref()).map(|()| candidate)
    }

    pub(super) fn revive(&self, name: &str) -> Result<(), PluginError> {
        let entry = self.running(name)?;
        let _waits = self.wait_for(&entry, &[], "revive")?;
        let revived: Vec<_> =
            entry.all_instances().into_iter().filter(|it| it.mailbox.revive()).collect();
        if revived.is_empty() {
            let problem = "is not quarantined".into();
            return Err(PluginError::Invalid { plugin: name.to_owned(), problem });
        }
        self.await_start(&entry, &revived)?;
        self.router.announce("ePlugUp", name, None);
        Ok(())
    }

    /// The plugin of this name, if the engine is still open.
    pub(super) fn running(&self, name: &str) -> Result<Arc<Entry>, PluginError> {
        let registry = self.registry();
        if registry.closing { Err(PluginError::Stopped) } else { registry.named(name).cloned() }
    }

    /// Records that this thread is to wait for a plugin to start or stop, and for these parts of it to
    /// end, unless the plugin would
    /// have to wait for this thread.
    pub(super) fn wait_for(
        &self,
        entry: &Entry,
        parts: &[Part],
        operation: &'static str,
    ) -> Result<Vec<Wait>, PluginError> {
        let refusal = PluginError::FromInside(operation);
        if Current::get().plugin == Some(entry.address.id()) {
            return Err(refusal);
        }
        let Some(waiter) = may_wait(operation)? else { return Ok(Vec::new()) };
        let mut waits = Vec::new();
        for mailbox in &entry.address.all_mailboxes() {
            waits.push(Wait::for_change(waiter, mailbox));
            waits.extend(parts.iter().map(|&part| Wait::for_part(waiter, mailbox, part)));
        }
        waits.into_iter().collect::<Option<_>>().ok_or(refusal)
    }
}

/// Whether this thread may block, and its id in the graph of waits if it has one.
pub(super) fn may_wait(operation: &'static str) -> Result<Option<InstanceId>, PluginError> {
    let current = Current::get();
    if current.role.may_block() {
        Ok(current.instance)
    } else {
        Err(PluginError::FromInside(operation))
    }
}
