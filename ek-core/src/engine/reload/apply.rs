//! Carries a reload out, in three steps. Only the last cannot fail, and only it is seen from outside.
//!
//! 1. In the order of stopping, plugins catch up, stop and are held back.
//! 2. In the order of starting, plugins start or take their settings. They get no events yet.
//! 3. Names, services and subscriptions change, and the events that were held back flow on.

use std::collections::{BTreeMap, HashSet};
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::diff::{Action, Diff};
use super::flow::Flow;
use super::report::Reloaded;
use crate::actor::Value;
use crate::config::ConfigFile;
use crate::engine::change::Change;
use crate::engine::core::Core;
use crate::engine::entry::Entry;
use crate::engine::needs::Needs;
use crate::engine::paused::Paused;
use crate::engine::stop::unfinished;
use crate::error::{Cause, PluginError, Undone};
use crate::mailbox::Mailbox;
use crate::message::RouteKind;
use crate::routing::Channel;
use crate::sync::lock;

/// What reloads claim, so that they take turns. No plugin has this name.
const THE_FILE: &str = "";

struct Reload<'a> {
    core: &'a Core,
    change: &'a Change<'a>,
    diff: &'a Diff,
    /// The plugins that were running, in the order of stopping.
    stop_order: Vec<Arc<Entry>>,
    shut: Vec<Arc<Channel>>,
    stopped: BTreeMap<Arc<str>, Paused<'a>>,
    /// Those that are paused and not stopped, each with the file that it had.
    paused: BTreeMap<Arc<str>, (Paused<'a>, Option<ConfigFile>)>,
    launched: HashSet<Arc<str>>,
}

impl Core {
    pub(in crate::engine) fn reload(&self) -> Result<Reloaded, PluginError> {
        let mut change = Change::begin(self, "reload")?;
        change.claim([THE_FILE.into()])?;
        let diff = self.claimed_diff(&mut change)?;
        let mut reload = Reload {
            core: self,
            change: &change,
            diff: &diff,
            stop_order: self.in_stop_order(&diff.before),
            shut: Vec::new(),
            stopped: BTreeMap::new(),
            paused: BTreeMap::new(),
            launched: HashSet::new(),
        };
        match reload.stop().and_then(|()| reload.start()).and_then(|()| reload.register()) {
            Ok(()) => unfinished(reload.finish()).map(|()| diff.report()),
            Err(error) => {
                reload.undo();
                Err(error)
            }
        }
    }

    /// Finds what is to change, and claims that. It looks again if another change has come first.
    fn claimed_diff(&self, change: &mut Change<'_>) -> Result<Diff, PluginError> {
        let mut claimed = HashSet::new();
        loop {
            let diff = self.diff()?;
            change
                .claim(diff.actions.keys().filter(|&name| claimed.insert(name.clone())).cloned())?;
            let mut changing = diff.before.iter().filter(|entry| diff.action(entry).is_some());
            let is_current = |entry: &Arc<Entry>| {
                self.running(entry.name()).is_ok_and(|it| Arc::ptr_eq(&it, entry))
            };
            if !changing.clone().all(is_current) {
                continue;
            }
            changing.try_for_each(|entry| {
                let busy = |why| {
                    PluginError::Busy(vec![format!(
                        "`{}` cannot be changed, since {why}",
                        entry.name()
                    )])
                };
                entry.check_is_settled().map_err(busy)
            })?;
            return Ok(diff);
        }
    }
}

impl<'a> Reload<'a> {
    fn stop(&mut self) -> Result<(), PluginError> {
        let flow = Flow::of(self.diff);
        for &event in &flow.held_types {
            self.shut(Arc::clone(&self.core.router.channels.of_type(event)));
        }
        for entry in &self.stop_order.clone() {
            let action = self.diff.action(entry);
            let leaves = matches!(action, Some(Action::Remove | Action::Exchange));
            if flow.must_catch_up(entry) && !leaves {
                self.catch_up(entry)?;
            }
            if leaves || matches!(action, Some(Action::Replace | Action::Restart)) {
                let paused = self
                    .stopped
                    .entry(entry.name().clone())
                    .or_insert(Paused::new(self.change, entry));
                paused.stop(leaves)?;
                paused.wait(&self.change.until)?;
            } else if self.loses_a_provider(entry) {
                self.pause(entry).pause()?;
            }
            if action != Some(Action::Remove) && flow.holds(entry) {
                self.hold_back(entry);
            }
        }
        Ok(())
    }

    /// Whether it might ask a plugin that is being removed, having found that through `all` or `optional`.
    fn loses_a_provider(&self, entry: &Entry) -> bool {
        let needs = self.core.registry().needs(&self.core.settings, entry, &mut Vec::new());
        needs.first.iter().any(|dep| self.diff.action(dep) == Some(Action::Remove))
    }

    fn pause(&mut self, entry: &Arc<Entry>) -> &mut Paused<'a> {
        let new = || (Paused::new(self.change, entry), entry.config.file());
        &mut self.paused.entry(entry.name().clone()).or_insert_with(new).0
    }

    fn hold_back(&mut self, entry: &Entry) {
        for &event in &entry.descriptor.options.publishes {
            self.shut(self.core.router.channels.of_publisher(event, entry.name()));
        }
    }

    fn shut(&mut self, channel: Arc<Channel>) {
        channel.shut(self.change.id, || self.change.until.has_passed());
        self.shut.push(channel);
    }

    /// Waits until a plugin has handled the events that it has now. For a stage with `inputs`, it then waits for
    /// as many tasks as that has under way, since they may carry those events.
    fn catch_up(&self, entry: &Entry) -> Result<(), PluginError> {
        self.change.check_caller(entry)?;
        let _waits = self.change.wait_for(entry);
        let caught_up = async {
            for mailbox in &entry.address.all_mailboxes() {
                finished(mailbox, |kind| kind == RouteKind::Event).await;
                if entry.inputs().is_some() {
                    // It may have sent them on to itself.
                    finished(mailbox, |kind| kind == RouteKind::Notice).await;
                    finished(mailbox, |kind| kind == RouteKind::Callback).await;
                }
            }
        };
        self.change.until.wait(caught_up).ok_or_else(|| self.change.busy(entry))
    }

    fn start(&mut self) -> Result<(), PluginError> {
        let needed = self.needed_meanwhile();
        for (entry, needs) in &self.diff.after {
            let action = match self.diff.action(entry) {
                None | Some(Action::Update | Action::Remove) => {
                    if let Some((paused, _)) =
                        self.paused.get_mut(entry.name()).filter(|_| needed.contains(entry.name()))
                    {
                        paused.resume();
                    }
                    continue;
                }
                Some(action) => action,
            };
            if action != Action::Configure {
                self.hold_back(entry);
            }
            let paused = match action {
                Action::Configure => {
                    let file = &self.diff.file;
                    let paused = self.pause(entry);
                    paused.pause()?;
                    entry.config.set_file(file);
                    paused.configure()?;
                    paused
                }
                Action::Replace | Action::Restart => {
                    let paused = self.stopped.get_mut(entry.name()).expect("it has been stopped");
                    paused.replace(entry, needs, || {
                        if action == Action::Restart { Value::Same } else { Value::Built }
                    });
                    paused.wait_for_start()?;
                    paused
                }
                _ => {
                    self.launch(entry, needs, action)?;
                    continue;
                }
            };
            if needed.contains(entry.name()) {
                paused.resume();
                paused.wait_for_start()?;
            }
        }
        Ok(())
    }

    /// The plugins that must take mail before the reload is known to stand, since others may ask them as they start.
    fn needed_meanwhile(&self) -> HashSet<Arc<str>> {
        let mut needed = HashSet::new();
        for (entry, needs) in self.diff.after.iter().rev() {
            let starts = self.diff.action(entry).is_some_and(|action| action != Action::Update);
            if starts || needed.contains(entry.name()) {
                needed.extend(needs.first.iter().map(|dep| dep.name().clone()));
            }
        }
        needed
    }

    fn launch(&mut self, entry: &Entry, needs: &Needs, action: Action) -> Result<(), PluginError> {
        let mut registry = self.core.registry();
        if registry.closing {
            return Err(PluginError::Stopped);
        }
        match action {
            Action::Exchange if !entry.is_log() => {
                self.core.router.directory.pass_name(&entry.address)
            }
            _ => self.core.claim_name(entry)?,
        }
        let _waits = self.core.launch(&mut registry, entry, needs, self.change.id);
        drop(registry);
        self.launched.insert(entry.name().clone());
        let started =
            self.core.await_start_until(entry, &entry.instances, &self.change.start_deadline());
        started.map_err(
            |error| if self.core.registry().closing { PluginError::Stopped } else { error },
        )
    }

    /// Makes the new plugins the engine's, unless it has begun to close.
    fn register(&self) -> Result<(), PluginError> {
        let mut registry = self.core.registry();
        if registry.closing {
            return Err(PluginError::Stopped);
        }
        let mut withdrawn = Vec::new();
        for entry in self.diff.before.iter().filter(|entry| self.diff.action(entry).is_some()) {
            withdrawn.extend(entry.endpoints());
            registry.remove(entry);
        }
        let mut made = Vec::new();
        for (entry, needs, _) in self.changed() {
            made.extend(entry.endpoints());
            registry.insert(entry);
            registry.set_required(entry.name(), &needs.required);
        }
        self.core.router.providers.change(&withdrawn, &made);
        let old_file = registry.file.replace(self.diff.file.clone());
        registry.entries.values().for_each(|entry| entry.config.set_file(&self.diff.file));
        drop(registry);
        drop(old_file);
        Ok(())
    }

    /// The plugins that are to run and that change, in the order of starting.
    fn changed(&self) -> Vec<(&Arc<Entry>, &Needs, Action)> {
        let all = self.diff.after.iter();
        all.filter_map(|(entry, needs)| Some((entry, needs, self.diff.action(entry)?))).collect()
    }

    /// The last step. Returns what the plugins that have stopped left undone.
    fn finish(mut self) -> Vec<Undone> {
        let router = &self.core.router;
        let _catalog = std::mem::replace(&mut *lock(&self.core.catalog), self.diff.catalog.clone());
        for (entry, ..) in
            self.changed().into_iter().filter(|(it, ..)| self.launched.contains(it.name()))
        {
            router.subscribe_to_topics(&entry.address);
        }
        let mut undone = Vec::new();
        for entry in &self.stop_order {
            if let Some(action @ (Action::Remove | Action::Exchange)) = self.diff.action(entry) {
                router.unsubscribe(&entry.address);
                undone
                    .extend(self.stopped.remove(entry.name()).into_iter().flat_map(Paused::remove));
                self.core.disconnect(entry);
                if action == Action::Remove {
                    router.announce("ePlugDown", entry.name(), Some(Cause::Removed));
                }
            }
        }
        for (entry, ..) in self.changed() {
            entry.address.config.capacity.store(entry.chosen.capacity() as u64, Relaxed);
            entry.address.all_mailboxes().iter().for_each(|mailbox| mailbox.refresh());
            router.channels.subscribe(&entry.address, entry.inputs());
        }
        Channel::open_all(&self.shut);
        self.stopped.values_mut().for_each(Paused::confirm);
        self.paused.values_mut().for_each(|(paused, _)| paused.resume());
        for paused in self.stopped.values_mut().chain(self.paused.values_mut().map(|(it, _)| it)) {
            // Each has started, and it carries out its orders whether or not they are waited for.
            let _ = paused.wait_for_start();
            undone.extend(paused.undone());
        }
        for (entry, _, action) in self.changed() {
            if !matches!(action, Action::Update | Action::Configure) {
                entry.instances.iter().for_each(|it| it.producers.release());
                router.announce("ePlugUp", entry.name(), None);
            }
        }
        undone
    }

    /// Stops what has been started, and starts what has been stopped.
    fn undo(mut self) {
        for entry in
            self.stop_order.iter().filter(|it| self.launched.contains(it.name()) && !it.is_log())
        {
            self.core.router.directory.pass_name(&entry.address);
        }
        for (entry, _) in self.diff.after.iter().rev() {
            if self.launched.contains(entry.name()) {
                let _waits = self.change.wait_for(entry);
                self.core.abandon_unstarted(entry);
                // What it leaves undone has been logged.
                self.core.drain_and_stop(entry);
                self.core.disconnect(entry);
            } else if let Some(paused) = self.stopped.get_mut(entry.name()) {
                paused.stop_successor();
            }
        }
        for entry in self.stop_order.iter().rev() {
            if let Some(paused) = self.stopped.remove(entry.name()) {
                paused.restore();
            } else if let Some((paused, Some(file))) = self.paused.remove(entry.name()) {
                entry.config.set_file(&file);
                paused.configure_back();
            }
        }
        Channel::open_all(&self.shut);
    }
}

/// Waits until an instance has finished with as much mail as it has accepted so far, on each route of this kind.
async fn finished(mailbox: &Mailbox, is_wanted: impl Fn(RouteKind) -> bool) {
    let mut goals = vec![0; mailbox.config.routes.len()];
    mailbox.counts_by_route(|route, counts| {
        if is_wanted(mailbox.config.routes[route].kind) {
            goals[route] = counts.accepted;
        }
    });
    let left = |mailbox: &Mailbox| {
        let mut left = 0;
        mailbox.counts_by_route(|route, it| {
            left += goals[route].saturating_sub(it.accepted - it.queued)
        });
        left
    };
    let is_done = |mailbox: &Mailbox| (left(mailbox) == 0).then_some(());
    poll_fn(|cx| mailbox.poll_until(cx, left, is_done)).await;
}
