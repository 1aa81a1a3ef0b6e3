//! Taking plugins down: all of them at close, or one while the rest run. Both drain first.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::registry::Entry;
use super::{Core, PluginStats, start};
use crate::address::{Bus, Level};
use crate::base::Deadline;
use crate::error::{Cause, PluginError, Undone};
use crate::mailbox::{Door, Phase};
use crate::worker::{Instance, PluginState};

/// What each plugin gets once the deadline has passed.
const GRACE: Duration = Duration::from_secs(1);
/// How many times a close lets the bus run dry, for handlers on it that put further events.
const BUS_ROUNDS: usize = 4;

impl Core {
    /// Closes once. Later and concurrent callers get the first one's result, and the earliest of
    /// their deadlines holds.
    pub(super) fn close(&self, timeout: Duration) -> Result<(), PluginError> {
        let _stall = Bus::stall();
        self.close_by.bring_within(timeout);
        self.closed.get_or_init(|| unfinished(self.close_all_plugins(&self.close_by))).clone()
    }

    fn close_all_plugins(&self, until: &Deadline) -> Vec<Undone> {
        let entries = self.begin_closing();
        let dead_before: Vec<_> = entries.iter().map(|entry| entry.counts().dead).collect();
        let mut undone = stop_producers(&entries, until);
        undone.extend(self.drain_bus(until));
        self.hub.enter(Phase::Deaf);
        if !self.settle_listed(until) {
            for entry in &entries {
                for busy in entry.busy() {
                    self.hub.log(
                        Level::Warn,
                        entry.name(),
                        format!("is still {busy} at the deadline for closing"),
                    );
                }
            }
        }
        for (entry, dead_before) in entries.iter().zip(dead_before).rev() {
            undone.extend(self.stop(entry, Cause::Closing, until, dead_before));
            // What `on_stop` sent runs its course before the next plugin shuts its door.
            self.settle_listed(until);
        }
        self.hub.enter(Phase::Closed);
        self.hub.bus.fence(&until.or_after(GRACE));
        for entry in entries.iter().rev() {
            self.disconnect(entry);
        }
        self.hub.bus.detach();
        self.hub.events.stop();
        self.watchdog.stop();
        let workers = self.registry().workers.retire();
        workers.into_iter().for_each(|worker| drop(worker.join()));
        self.hub.site.clock.retire();
        self.threads.retire();
        undone
    }

    /// Turns away outside senders. Returns the plugins, in an order that they could start in.
    fn begin_closing(&self) -> Vec<Arc<Entry>> {
        let mut registry = self.registry();
        registry.closing = true;
        let mut entries = registry.in_start_order();
        if registry.changed {
            let needs: Vec<_> = entries
                .iter()
                .map(|it| registry.needs(&self.settings, it, &mut Vec::new()))
                .collect();
            // Plugins added one by one can form a cycle, which is no reason not to stop them.
            let (order, _) = start::sort(&entries, &needs);
            entries = order.into_iter().map(|at| entries[at].clone()).collect();
        }
        drop(registry);
        self.hub.close_wanted.stop();
        self.hub.enter(Phase::Closing);
        for instance in entries.iter().flat_map(|entry| &entry.instances) {
            instance.mailbox.narrow(Door::Engine);
            self.hub.site.list(&instance.mailbox);
        }
        entries
    }

    /// Lets what is on the bus reach its subscribers.
    fn drain_bus(&self, until: &Deadline) -> Option<Undone> {
        let until = until.or_after(GRACE);
        match self.hub.bus.fence(&until) {
            Some(true) => {}
            Some(false) => _ = (1..BUS_ROUNDS).find(|_| self.hub.bus.fence(&until) != Some(false)),
            None => {
                self.hub.log(Level::Error, "the engine", Undone::BusBusy.to_string());
                return Some(Undone::BusBusy);
            }
        }
        None
    }

    pub(super) fn remove(&self, name: &str) -> Result<PluginStats, PluginError> {
        let _stall = Bus::stall();
        let entry = self.running(name)?;
        let _waits = self.wait_for(&entry, "remove_plugin")?;
        let dependents = self.registry().dependents_of(name);
        if !dependents.is_empty() {
            let text =
                format!("is being removed, though these depend on it: {}", dependents.join(", "));
            self.hub.log(Level::Warn, name, text);
        }
        let undone =
            self.take_out(&entry).ok_or_else(|| PluginError::UnknownName(name.to_owned()))?;
        unfinished(undone).map(|()| entry.stats())
    }

    /// Drains and stops one plugin, and forgets it. `None` if another thread is doing so.
    pub(super) fn take_out(&self, entry: &Arc<Entry>) -> Option<Vec<Undone>> {
        let until = &Deadline::after(self.settings.close_timeout);
        let registry = self.registry();
        if entry.leaving.swap(true, Relaxed) {
            return None;
        }
        self.withdraw_services(entry);
        drop(registry);
        let dead_before = entry.counts().dead;
        let mut undone = stop_producers(std::slice::from_ref(entry), until);
        undone.extend(self.drain_bus(until));
        self.hub.unsubscribe(&entry.address);
        for instance in &entry.instances {
            instance.begin_stopping();
            instance.mailbox.narrow(Door::Plugin);
        }
        until.poll(|| entry.has_settled());
        undone.extend(self.stop(entry, Cause::Removed, until, dead_before));
        let mut registry = self.registry();
        self.disconnect(entry);
        registry.remove(entry);
        if entry.instances.iter().all(|it| it.has_started()) {
            self.hub.announce("ePlugDown", entry.name(), Some(Cause::Removed));
        }
        Some(undone)
    }

    fn withdraw_services(&self, entry: &Entry) {
        for (service, _) in &entry.description.options.provides {
            self.hub.withdraw(service.id, &entry.address);
        }
    }

    fn disconnect(&self, entry: &Entry) {
        #[cfg(feature = "metrics")]
        entry.export_metrics();
        self.withdraw_services(entry);
        self.hub.unsubscribe(&entry.address);
        self.hub.bus.forget(&entry.address);
        entry.instances.iter().for_each(|it| self.hub.events.release_signals(&it.mailbox));
    }

    /// Shuts a plugin's mailboxes, and waits while it finishes its mail and runs `on_stop`.
    fn stop(&self, entry: &Entry, cause: Cause, until: &Deadline, dead_before: u64) -> Vec<Undone> {
        let plugin = entry.name().to_string();
        let done = |instance: &Instance| {
            let counts = instance.mailbox.counts();
            counts.handled + counts.failed + counts.expired
        };
        let running: Vec<_> = entry
            .instances
            .iter()
            .filter(|it| !it.is_left_behind())
            .map(|it| (&**it, done(it)))
            .collect();
        for (instance, _) in &running {
            instance.begin_stopping();
            instance.mailbox.narrow(Door::Shut(cause.clone().into()));
        }
        let until = &until.or_after(GRACE);
        let late: Vec<_> = running.iter().filter(|(it, _)| !self.await_exit(it, until)).collect();
        for (instance, _) in &late {
            let queued = instance.mailbox.abandon(Cause::OutOfTime);
            self.hub.dead_letter(&entry.address, &instance.mailbox, queued, &Cause::OutOfTime);
        }
        // One that was only slow has now lost its backlog, and may yet get through `on_stop`.
        let (until, mut undone) = (&Deadline::after(GRACE), Vec::new());
        for &(instance, done_before) in late {
            if done(instance) == done_before || !self.await_exit(instance, until) {
                let doing = entry.doing(instance);
                self.hub.log(
                    Level::Error,
                    &plugin,
                    format!("is stuck {doing}, and is left behind"),
                );
                undone.push(Undone::Stuck { plugin: plugin.clone(), doing });
                instance.worker().into_iter().for_each(|it| self.registry().workers.mark_stuck(it));
                self.leave_behind(instance);
            }
        }
        let stopped =
            running.iter().filter(|(it, _)| it.state() == PluginState::Exited && it.has_started());
        let failures = stopped.filter_map(|(instance, _)| instance.failure());
        undone.extend(failures.map(|reason| Undone::StopFailed { plugin: plugin.clone(), reason }));
        let counts = entry.counts();
        if let count @ 1.. = counts.dead - dead_before + counts.queued {
            undone.push(Undone::Unhandled { plugin, count });
        }
        undone
    }

    /// Stops waiting for an instance, and cancels what it cannot cancel for itself.
    pub(super) fn leave_behind(&self, instance: &Instance) {
        instance.leave_behind();
        self.hub.events.cancel_all(&instance.mailbox);
    }

    fn await_exit(&self, instance: &Instance, until: &Deadline) -> bool {
        let hopeless = instance.worker().is_some_and(|it| self.registry().workers.is_stuck(it));
        let exit = |until| instance.wait(until, |state| state == PluginState::Exited);
        let exited = if hopeless { exit(Instant::now()) } else { until.wait(exit) }.is_some();
        if exited {
            instance.join().into_iter().for_each(|worker| self.registry().workers.vacate(worker));
        }
        exited
    }
}

/// Tells every producer to stop, then waits for them. Their mail is still taken meanwhile.
fn stop_producers(entries: &[Arc<Entry>], until: &Deadline) -> Vec<Undone> {
    let instances =
        || entries.iter().flat_map(|entry| entry.instances.iter().map(move |it| (entry, it)));
    instances().for_each(|(_, instance)| instance.producers.close());
    let until = &until.or_after(GRACE);
    let stuck = instances().filter(|(_, instance)| !until.poll(|| instance.producers.reap()));
    let report = |(entry, instance): (&Arc<Entry>, &Arc<Instance>)| {
        instance.producers.cut_off();
        Undone::Stuck { plugin: entry.name().to_string(), doing: "in a producer".into() }
    };
    stuck.map(report).collect()
}

fn unfinished(undone: Vec<Undone>) -> Result<(), PluginError> {
    if undone.is_empty() { Ok(()) } else { Err(PluginError::Unfinished(undone)) }
}
