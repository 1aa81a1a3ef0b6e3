//! Taking plugins down: all of them at close, or one while the rest run. Both drain first.

use std::collections::{HashMap, HashSet};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::core::Core;
use super::entry::Entry;
use super::settle::{Due, wait_for_rest};
use super::stats::PluginStats;
use super::stop_order::stop_order;
use super::watchdog;
use crate::error::{Cause, Fault, PluginError, Undone};
use crate::mailbox::{Activity, Hook, Loss, Mailbox, Phase, PluginState};
use crate::plugin::Instance;
use crate::routing::Level;
use crate::runtime::StopToken;
use crate::sources::{Hold, Lifetime};
use crate::sync::{Part, PluginId, catch_panic, lock};
use crate::time::Deadline;

/// What each plugin gets once the deadline has passed.
pub(super) const GRACE: Duration = Duration::from_secs(1);

/// How many times a close lets the bus run dry, for handlers on it that put further events.
const BUS_ROUNDS: usize = 4;

impl Core {
    /// Closes once. Later and concurrent callers get the first one's result, and the earliest of
    /// their deadlines holds.
    pub(super) fn close(&self, timeout: Duration) -> Result<(), PluginError> {
        self.close_by.bring_within(timeout);
        self.closed.get_or_init(|| unfinished(self.close_all_plugins(&self.close_by))).clone()
    }

    fn close_all_plugins(&self, until: &Deadline) -> Vec<Undone> {
        let engine = &self.router.engine;
        self.registry().closing = true;
        self.router.close_wanted.stop();
        self.claims.hurry(GRACE);
        until.wait_at_most(until.half_left(), self.claims.changes_ended());
        let entries = self.begin_closing();
        let mut mailboxes = HashMap::new();
        let dead = |entry: &Arc<Entry>| (entry.address.id(), entry.counts().dead);
        let dead_before: HashMap<_, _> = entries.iter().map(dead).collect();

        let mut undone = stop_input(self, &entries, until);
        until.or_after(GRACE).wait(engine.outside_broadcasts_ended());
        undone.extend(self.drain_bus(until));
        engine.enter(Phase::OffTheBus);
        let hold = self.drain(until);
        if hold.is_none() {
            let advice = "has not drained in time. A longer `close_timeout` gives it more, and smaller mailboxes leave it less to do";
            self.router.log(Level::Warn, "the engine", advice.to_owned());
            for entry in &entries {
                for busy in entry.busy() {
                    let text = format!("is still {busy} at the deadline for closing");
                    self.router.log(Level::Warn, entry.name(), text);
                }
            }
        }
        // From here on a tick could find those that it sends to stopped.
        let hold = hold.unwrap_or_else(|| self.router.watches.gate.hold());
        self.router.announce_dropped_lines();
        let entries = self.in_stop_order(&entries);
        for entry in &entries {
            let dead_before = dead_before[&entry.address.id()];
            undone.extend(self.stop(entry, Cause::Closing, until, dead_before));
            // What `on_stop` sent runs its course before the next plugin stops.
            self.settle_listed(&mut mailboxes, until);
        }

        undone.extend(self.close_store(&until.or_after(GRACE)));
        engine.enter(Phase::Closed);
        until.or_after(GRACE).wait(engine.outside_broadcasts_ended());
        self.fence(&until.or_after(GRACE));
        for loss in self.losses(&entries, &dead_before) {
            self.router.log(Level::Error, "the engine", loss.to_string());
            undone.push(loss);
        }
        for entry in &entries {
            self.disconnect(entry);
        }
        self.router.close();
        drop(hold);
        watchdog::stop(self);
        let finished = self.scheduler().close();
        finished.iter().for_each(|executor| executor.join());
        engine.close_clocks();
        self.spawner.close();
        undone
    }

    /// Lets mail and tasks run their course. Returns the hold on the timers, or `None` at the deadline.
    fn drain(&self, until: &Deadline) -> Option<Hold<'_>> {
        let due = &Due::new(self, GRACE.min(until.half_left())).with_input();
        let hold = self.come_to_rest(|| true, due, until)?;
        let mut owing = self.mailboxes();
        owing.retain(|mailbox| mailbox.owed_reply().is_some());
        if owing.is_empty() {
            return Some(hold);
        }
        drop(hold);
        self.await_replies(&owing, until);
        self.come_to_rest(|| true, due, until)
    }

    /// Gives a timer or another thread a moment to use the `Reply`s that these owe. It is only a moment,
    /// since a plugin may be keeping them for its `on_stop`.
    fn await_replies(&self, mailboxes: &[Arc<Mailbox>], until: &Deadline) {
        if !self.router.engine.is_under_test() {
            let moment =
                mailboxes.iter().map(|it| self.until_timers_fire(it)).fold(GRACE, Ord::max);
            until.wait_at_most(moment, async {
                for mailbox in mailboxes {
                    mailbox.replies_given().await;
                }
            });
        }
    }

    /// How long an instance needs for those of its timers that will fire before an asker gives up.
    fn until_timers_fire(&self, mailbox: &Mailbox) -> Duration {
        let Some(asker) = mailbox.owed_reply() else { return Duration::ZERO };
        let engine = &self.router.engine;
        let now = engine.own_clock().now();
        let left = asker.time_left(engine.limits.ask_timeout, now);
        let firings = self.router.watches.next_firings(Lifetime::Start(mailbox.id), now);
        let last = firings.into_iter().filter(|&firing| firing < left).max();
        // Some time is kept back, in case it is `on_stop` that answers after all.
        last.map_or(Duration::ZERO, |last| last + GRACE.min((left - last) / 2))
    }

    pub(super) fn in_stop_order(&self, entries: &[Arc<Entry>]) -> Vec<Arc<Entry>> {
        let registry = self.registry();
        let needs = |entry: &Arc<Entry>| registry.needs(&self.settings, entry, &mut Vec::new());
        let needs: Vec<_> = entries.iter().map(needs).collect();
        drop(registry);
        stop_order(&self.router, entries, &needs)
    }

    /// The mail that was lost in other ways than by a plugin's stopping with some left.
    fn losses(&self, entries: &[Arc<Entry>], dead_before: &HashMap<PluginId, u64>) -> Vec<Undone> {
        let mut losses = Vec::new();
        for entry in entries {
            let lost: u64 =
                entry.address.all_mailboxes().iter().map(|it| it.lost_to_quarantine()).sum();
            let reported = entry.counts().dead - dead_before[&entry.address.id()];
            if let count @ 1.. = lost.saturating_sub(reported) {
                losses.push(Undone::Quarantined { plugin: entry.name().to_string(), count });
            }
        }
        for ((plugin, loss), count) in self.router.engine.losses() {
            losses.push(match loss {
                Loss::Refused => Undone::Refused { plugin, count },
                Loss::Overdrawn => Undone::Overdrawn { plugin, count },
            });
        }
        losses
    }

    /// Turns away outside senders. Returns the plugins, in the order they started.
    fn begin_closing(&self) -> Vec<Arc<Entry>> {
        let entries = self.registry().in_start_order();
        self.router.engine.enter(Phase::Closing);
        for mailbox in entries.iter().flat_map(|entry| entry.address.all_mailboxes()) {
            mailbox.begin_closing();
        }
        for keys in entries.iter().filter_map(|entry| entry.address.keys.as_ref()) {
            keys.release_senders();
        }
        entries
    }

    /// Lets what is on the bus reach its subscribers.
    fn drain_bus(&self, until: &Deadline) -> Option<Undone> {
        let until = until.or_after(GRACE);
        for round in 0..BUS_ROUNDS {
            match self.fence(&until) {
                Some(false) => {}
                None if round == 0 => {
                    self.router.log(Level::Error, "the engine", Undone::BusBusy.to_string());
                    return Some(Undone::BusBusy);
                }
                Some(true) | None => break,
            }
        }
        None
    }

    pub(super) fn remove(&self, name: &str) -> Result<PluginStats, PluginError> {
        let entry = self.running(name)?;
        let _waits = self.wait_for(
            &entry,
            &[Part::Tasks, Part::ConcurrentHandlers, Part::Producers],
            "remove_plugin",
        )?;
        if entry.is_leaving() {
            return Err(PluginError::UnknownName(name.to_owned()));
        }
        let until = &self.deadline(self.settings.close_timeout);
        let _claim = self.claims.claim([entry.name().clone()], None, until)?;
        // It may have been replaced meanwhile.
        let entry = self.running(name)?;
        let mut dependents = self.registry().dependents_of(name);
        for &event in &entry.descriptor.options.publishes {
            dependents
                .extend(self.router.channels.of_publisher(event, entry.name()).wired_subscribers());
        }
        dependents.sort_unstable();
        dependents.dedup();
        if !dependents.is_empty() {
            let text =
                format!("is being removed, though these depend on it: {}", dependents.join(", "));
            self.router.log(Level::Warn, name, text);
        }
        let undone =
            self.take_out(&entry).ok_or_else(|| PluginError::UnknownName(name.to_owned()))?;
        unfinished(undone).map(|()| entry.stats())
    }

    /// Drains and stops one plugin, and forgets it. `None` if another thread is doing so.
    pub(super) fn take_out(&self, entry: &Arc<Entry>) -> Option<Vec<Undone>> {
        let registry = self.registry();
        if entry.standing.leaving.swap(true, Relaxed) {
            return None;
        }
        self.router.providers.change(&entry.endpoints(), &[]);
        drop(registry);
        let undone = self.drain_and_stop(entry);

        let mut registry = self.registry();
        self.disconnect(entry);
        registry.remove(entry);
        if entry.address.mailboxes.iter().all(|mailbox| mailbox.has_started()) {
            self.router.announce("ePlugDown", entry.name(), Some(Cause::Removed));
        }
        Some(undone)
    }

    pub(super) fn drain_and_stop(&self, entry: &Arc<Entry>) -> Vec<Undone> {
        let until = &self.deadline(self.settings.close_timeout);
        let dead_before = entry.counts().dead;
        let mut undone = stop_input(self, std::slice::from_ref(entry), until);
        undone.extend(self.drain_bus(until));
        self.router.unsubscribe(&entry.address);
        entry.address.mailboxes.iter().for_each(|mailbox| mailbox.drain());
        if let Some(keys) = &entry.address.keys {
            keys.release_senders();
        }
        self.drain_one(entry, until);
        undone.extend(self.stop(entry, Cause::Removed, until, dead_before));
        if entry.descriptor.options.persist.is_some() {
            undone.extend(self.flush_store(&until.or_after(GRACE)).err());
        }
        undone
    }

    /// Lets a plugin that gets no more mail from others finish its work. Returns whether it did in time.
    pub(super) fn drain_one(&self, entry: &Entry, until: &Deadline) -> bool {
        let mailboxes = || entry.address.all_mailboxes();
        let due = Due::new(self, GRACE.min(until.half_left())).with_input();
        let is_quiet = || !due.fire(|id| entry.has_instance(id));
        let is_at_rest = wait_for_rest(mailboxes, is_quiet, |_| false, until);
        self.await_replies(&mailboxes(), until);
        is_at_rest
    }

    pub(super) fn disconnect(&self, entry: &Entry) {
        #[cfg(feature = "metrics")]
        entry.export_metrics(true);
        self.router.providers.change(&entry.endpoints(), &[]);
        self.router.unsubscribe(&entry.address);
        self.router.directory.release_name(&entry.address);
        for mailbox in &entry.address.mailboxes {
            self.router.watches.end(Lifetime::Instance(mailbox.id));
        }
    }

    /// Closes a plugin's mailboxes, and waits while it finishes its mail and runs `on_stop`.
    pub(super) fn stop(
        &self,
        entry: &Entry,
        cause: Cause,
        until: &Deadline,
        dead_before: u64,
    ) -> Vec<Undone> {
        let plugin = entry.name().to_string();
        let finished = |instance: &Instance| instance.mailbox.counts().finished();
        let keys = entry.address.keys.as_ref();
        let mut undone = keys.map_or_else(Vec::new, |keys| {
            self.retire_keys(entry, keys, &cause, &until.or_after(GRACE))
        });
        let instances = entry.all_instances();
        let running = instances.iter().filter(|it| !it.mailbox.is_abandoned());
        let running: Vec<_> = running.map(|it| (&**it, finished(it))).collect();
        for (instance, _) in &running {
            instance.mailbox.stop(cause.clone());
        }
        let until = &until.or_after(GRACE);
        let mut late = Vec::new();
        for &(instance, finished_before) in &running {
            if !self.await_exit(instance, until) {
                // It may only have been waiting for its tasks, or for a `Reply`.
                let activity = instance.mailbox.activity();
                let was_waiting = matches!(activity, Activity::Idle | Activity::Hook(Hook::Exit));
                late.push((instance, finished_before, was_waiting));
            }
        }
        for (instance, ..) in &late {
            self.abandon(instance, Cause::OutOfTime);
        }

        // One that was only slow has now lost its backlog, and may yet get through `on_stop`.
        let until = &self.deadline(GRACE);
        let mut stuck = Vec::new();
        for (instance, finished_before, was_waiting) in late {
            let is_moving = was_waiting || finished(instance) != finished_before;
            if !is_moving || !self.await_exit(instance, until) {
                stuck.push(instance.mailbox.doing());
                self.scheduler().mark_stuck(instance.mailbox.id);
                self.cancel_watches(instance);
                instance.producers.cut_off();
            }
        }
        if let more @ 1.. = stuck.len().saturating_sub(entry.most_named()) {
            stuck.truncate(entry.most_named());
            stuck.push(format!("with {more} more keys"));
        }
        for doing in stuck {
            self.router.log(Level::Error, &plugin, format!("is stuck {doing}, and is left behind"));
            undone.push(Undone::Stuck { plugin: plugin.clone(), doing });
        }
        for fault in running.iter().filter_map(|(instance, _)| instance.mailbox.stop_failure()) {
            let Fault { text: reason, source } = *fault;
            undone.push(Undone::StopFailed { plugin: plugin.clone(), reason, source });
        }
        if let descriptors @ 1.. = instances.iter().map(|it| it.last_input.take_unread()).sum() {
            undone.push(Undone::Unread { plugin: plugin.clone(), descriptors });
        }
        let counts = entry.counts();
        if let count @ 1.. = counts.dead - dead_before + counts.queued {
            undone.push(Undone::Unhandled { plugin, count });
        }
        undone
    }

    /// Stops waiting for an instance, and gives up on its mail and its tasks.
    pub(super) fn abandon(&self, instance: &Instance, cause: Cause) {
        let queued = instance.mailbox.abandon(cause.clone());
        self.router.dead_letter(&instance.mailbox, queued, &cause);
        self.router.cancel_tasks(&instance.mailbox, &cause);
        let end = lock(&instance.on_abandon).take();
        let _ = end.map(catch_panic);
    }

    /// For an instance that cannot do so itself.
    pub(super) fn cancel_watches(&self, instance: &Instance) {
        self.router.watches.end(Lifetime::Start(instance.mailbox.id));
    }

    fn await_exit(&self, instance: &Instance, until: &Deadline) -> bool {
        let mailbox = &instance.mailbox;
        let exited = |mailbox: &Mailbox| (mailbox.state() == PluginState::Exited).then_some(());
        let is_hopeless = self.scheduler().is_behind_stuck(mailbox.id);
        let exit = if is_hopeless { exited(mailbox) } else { until.wait(mailbox.until(exited)) };
        if exit.is_none() {
            return false;
        }
        let own_executor = self.scheduler().vacate(mailbox.id);
        if let Some(executor) = own_executor {
            executor.join();
        }
        true
    }
}

/// Sets a limit on watched input, and tells every producer to stop. The future waits for those, whose mail is
/// still taken meanwhile.
pub(super) fn end_input(
    entries: &[Arc<Entry>],
    until: &Deadline,
) -> impl Future<Output = ()> + use<> {
    let instances: Vec<_> = entries.iter().flat_map(|entry| entry.all_instances()).collect();
    for instance in &instances {
        instance.last_input.allow(until.half_left());
        instance.producers.drain();
    }
    async move {
        for instance in instances {
            instance.producers.ended().await;
        }
    }
}

/// [`end_input`], and cuts off the producers that do not end.
fn stop_input(core: &Core, entries: &[Arc<Entry>], until: &Deadline) -> Vec<Undone> {
    let instances = || entries.iter().flat_map(|entry| entry.all_instances());
    let mut cut_off = HashSet::new();
    let (patience, alarm_after) = (until.half_left(), core.settings.alarm_after);
    let mut ended = pin!(end_input(entries, until));
    let mut is_in_time = until.wait_at_most(patience.min(alarm_after), ended.as_mut()).is_some();
    if !is_in_time && alarm_after < patience {
        for instance in instances().filter(|it| !it.producers.tokens().is_empty()) {
            let text = "is stopping, and is still waiting for a producer, which should return once `is_stopped` is true";
            core.router.log(Level::Warn, instance.mailbox.name(), text.to_owned());
        }
        is_in_time = until.wait_at_most(patience - alarm_after, ended).is_some();
    }
    // One that never looks at its signal, and is always waiting for room, would never use up its grace.
    if !is_in_time {
        for instance in instances() {
            let tokens = instance.producers.tokens();
            tokens.iter().for_each(StopToken::cut_off_if_unheeded);
            // A close counts each send that is refused.
            let is_closing = instance.mailbox.config.engine.has_reached(Phase::Closing);
            if !is_closing && tokens.iter().any(StopToken::is_cut_off) {
                cut_off.insert(instance.mailbox.id);
            }
        }
    }
    let until = &until.or_after(GRACE);
    let mut undone = Vec::new();
    for instance in instances() {
        if until.wait(instance.producers.ended()).is_none()
            || cut_off.contains(&instance.mailbox.id)
        {
            instance.producers.cut_off();
            let plugin = instance.mailbox.name().to_owned();
            undone.push(Undone::Stuck { plugin, doing: "in a producer".into() });
        }
    }
    undone
}

pub(super) fn unfinished(undone: Vec<Undone>) -> Result<(), PluginError> {
    if undone.is_empty() { Ok(()) } else { Err(PluginError::Unfinished(undone)) }
}
