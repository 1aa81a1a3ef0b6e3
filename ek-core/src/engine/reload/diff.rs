//! Reads the file again, checks all of it, and finds what is to happen to each plugin. Nothing is changed.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::report::Reloaded;
use crate::config::ConfigFile;
use crate::engine::candidate::Candidate;
use crate::engine::configure::Catalog;
use crate::engine::core::Core;
use crate::engine::entry::Entry;
use crate::engine::order::Subject;
use crate::engine::plan::Plan;
use crate::engine::registry::Registry;
use crate::error::PluginError;
use crate::mailbox::PluginState;
use crate::sync::lock;

/// What happens to the plugin of one name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    /// It goes on running, perhaps with other `inputs` or another mailbox size.
    Update,
    /// The same, and its `on_config` runs.
    Configure,
    /// Another is built, behind the same mailboxes.
    Replace,
    /// It cannot be built again, so its value is stopped and started with new dependencies.
    Restart,
    Add,
    Remove,
    /// It is removed and another is added, since they cannot have the same mailboxes.
    Exchange,
}

pub(super) struct Diff {
    pub(super) file: ConfigFile,
    pub(super) catalog: Catalog,
    /// The plugins that run, in the order that they started.
    pub(super) before: Vec<Arc<Entry>>,
    /// Those that are to run, in the order of starting.
    pub(super) after: Plan,
    /// For the plugins that change.
    pub(super) actions: BTreeMap<Arc<str>, Action>,
}

impl Core {
    pub(super) fn diff(&self) -> Result<Diff, PluginError> {
        let registry = self.registry();
        let (mut before, old_file) = (registry.in_start_order(), registry.file.clone());
        drop(registry);
        before.retain(|entry| !entry.is_leaving());
        let problem = "has no file to reload; give it one with `config_file`".to_owned();
        let old_file =
            old_file.ok_or(PluginError::Invalid { plugin: "the engine".into(), problem })?;

        let mut catalog = lock(&self.catalog).clone();
        let mut problems = Vec::new();
        let (file, wanted) = self.read_again(&mut catalog, &before, &old_file, &mut problems)?;
        let mut running = Registry::default();
        before.iter().for_each(|entry| running.list(entry));
        let mut planned = Registry::default();
        planned.file = Some(file.clone());
        let mut diff = Diff { file, catalog, before, after: Plan::new(), actions: BTreeMap::new() };
        for candidate in wanted {
            let old = running.entries.get(candidate.name());
            planned.list(&self.decide(&mut diff, old, candidate, &old_file, &mut problems));
        }
        for entry in diff.before.iter().filter(|it| !planned.entries.contains_key(it.name())) {
            diff.actions.insert(entry.name().clone(), Action::Remove);
        }
        self.wire(&mut diff, &running, &planned, &mut problems);
        if problems.is_empty() {
            diff.find_cut_off(&mut problems);
        }
        match problems.len() {
            0 => Ok(diff),
            1 => Err(problems.remove(0)),
            _ => Err(PluginError::Problems(problems)),
        }
    }

    /// The file, and the plugins that are to run.
    fn read_again(
        &self,
        catalog: &mut Catalog,
        running: &[Arc<Entry>],
        old_file: &ConfigFile,
        problems: &mut Vec<PluginError>,
    ) -> Result<(ConfigFile, Vec<Candidate>), PluginError> {
        let names: HashSet<_> = running.iter().map(|entry| entry.name()).collect();
        let mut wanted = std::mem::take(&mut catalog.switched_off);
        wanted.retain(|it| !names.contains(it.name()));
        wanted
            .extend(running.iter().filter(|it| !it.chosen.is_declared).map(|it| it.chosen.clone()));
        let file = catalog.apply(&self.settings, &mut wanted, problems)?;
        let file = file.expect("it had a file at the start");
        file.check_is_whole(old_file)?;
        // The application has added these in spite of the file.
        let is_kept =
            |it: &mut Candidate| names.contains(it.name()) && old_file.switches_off(it.name());
        wanted.extend(catalog.switched_off.extract_if(.., is_kept));
        Ok((file, wanted))
    }

    /// Decides what happens to one plugin, its dependencies apart. Returns the entry that it is to have.
    fn decide(
        &self,
        diff: &mut Diff,
        old: Option<&Arc<Entry>>,
        new: Candidate,
        old_file: &ConfigFile,
        problems: &mut Vec<PluginError>,
    ) -> Arc<Entry> {
        let (name, size) = (new.name().clone(), new.size(&self.settings));
        let action = match old {
            Some(old) => {
                match compare(old, &new, size, diff.file.has_same_settings(old_file, &name)) {
                    Some(action) => action,
                    None => return old.clone(),
                }
            }
            None => Action::Add,
        };
        diff.actions.insert(name.clone(), action);
        if old.is_some_and(|it| it.inputs().is_some())
            && new.said.inputs.is_none()
            && diff.file.ends_with(&name)
        {
            let problem =
                format!("it ends before the `inputs` that `{name}` had, so it may be half-written");
            problems.push(diff.file.error_about(&name, &problem));
        }
        problems.extend(new.check_config(Some(&diff.file)).and_then(|()| new.check(size)).err());
        match (action, old) {
            (Action::Update | Action::Configure, Some(old)) => {
                Arc::new(Entry { chosen: new, ..Entry::clone(old) })
            }
            (Action::Replace, Some(old)) => rebuilt(old, new, &diff.file),
            _ => {
                let name_slot = self.registry().name_slot(&name);
                Entry::new(&new, &self.settings, Some(&diff.file), &self.router.engine, name_slot).0
            }
        }
    }

    /// Finds each plugin's dependencies and the order of starting. One whose dependencies change starts anew.
    fn wire(
        &self,
        diff: &mut Diff,
        running: &Registry,
        planned: &Registry,
        problems: &mut Vec<PluginError>,
    ) {
        let mut plan = Plan::new();
        for mut entry in planned.all() {
            let action = diff.action(&entry);
            let mut own = Vec::new();
            let needs = planned.needs(&self.settings, &entry, &mut own);
            if action.is_none() && !own.is_empty() {
                // The application may have removed what it needs, which is no fault of the file's.
                let mut earlier = Vec::new();
                running.needs(&self.settings, &entry, &mut earlier);
                own.drain(..earlier.len().min(own.len()));
            } else if matches!(action, None | Some(Action::Update | Action::Configure))
                && needs.required != self.registry().required_by(entry.name())
            {
                if entry.factory.is_value && action != Some(Action::Configure) {
                    diff.actions.insert(entry.name().clone(), Action::Restart);
                } else {
                    diff.actions.insert(entry.name().clone(), Action::Replace);
                    entry = rebuilt(&entry, entry.chosen.clone(), &diff.file);
                }
            }
            problems.append(&mut own);
            plan.push((entry, needs));
        }
        diff.after = planned.in_order(plan, problems);
    }
}

/// What must happen to a running plugin, if anything.
fn compare(old: &Entry, new: &Candidate, size: usize, has_same_settings: bool) -> Option<Action> {
    let was = &old.chosen;
    let is_same_type = was.factory.kind.id == new.factory.kind.id;
    let is_up = || old.address.mailboxes.iter().all(|it| it.state() == PluginState::Running);
    let runs_as_chosen = old.factory.kind.id == was.factory.kind.id;
    if size != old.instances.len() || new.placement() != old.placement {
        Some(Action::Exchange)
    } else if is_same_type && was.said.uses == new.said.uses && has_same_settings {
        (was.said.inputs != new.said.inputs || was.capacity() != new.capacity())
            .then_some(Action::Update)
    } else if is_same_type
        && was.said.uses == new.said.uses
        && old.factory.has_on_config
        && runs_as_chosen
        && is_up()
    {
        Some(Action::Configure)
    } else if old.check_fit(new).is_ok() {
        Some(Action::Replace)
    } else {
        Some(Action::Exchange)
    }
}

/// The entry of a plugin that is built anew behind the same mailboxes.
fn rebuilt(old: &Entry, chosen: Candidate, file: &ConfigFile) -> Arc<Entry> {
    Arc::new(Entry {
        factory: chosen.factory.clone(),
        descriptor: chosen.descriptor.clone(),
        former_types: Vec::new(),
        config: chosen.config_source(Some(file)),
        chosen,
        ..old.clone()
    })
}

impl Diff {
    pub(super) fn action(&self, entry: &Entry) -> Option<Action> {
        self.actions.get(entry.name()).copied()
    }

    /// Finds publishers that would be left with nobody to take what has been wired up until now. Their events
    /// would be lost, and that is also what the first half of a file looks like.
    fn find_cut_off(&self, problems: &mut Vec<PluginError>) {
        let heard_before: HashSet<_> =
            self.before.iter().flat_map(|it| it.subscriptions()).collect();
        let heard: HashSet<_> = self.after.iter().flat_map(|(it, _)| it.subscriptions()).collect();
        let wired_type = |subject: &Subject| match subject {
            Subject::Input(_, event) => Some(*event),
            _ => None,
        };
        let wired_types: HashSet<_> = heard_before.iter().filter_map(wired_type).collect();
        for (entry, _) in &self.after {
            for &event in &entry.descriptor.options.publishes {
                let [anyone, wired] = entry.subjects_of(event);
                let is_new =
                    self.action(entry) == Some(Action::Add) && wired_types.contains(&event.id);
                if (is_new || heard_before.contains(&wired))
                    && !heard.contains(&anyone)
                    && !heard.contains(&wired)
                {
                    let (name, event) = (entry.name(), event.name);
                    problems.push(self.file.error_about(name, &format!(
                        "it would leave `{name}` publishing `{event}` to nobody, so it may be half-written; \
                         put `{name}` in some plugin's `inputs`, or take it out too"
                    )));
                }
            }
        }
    }

    pub(super) fn report(&self) -> Reloaded {
        let mut report = Reloaded::default();
        for (name, action) in &self.actions {
            let list = match action {
                Action::Add => &mut report.added,
                Action::Remove => &mut report.removed,
                Action::Replace | Action::Restart | Action::Exchange => &mut report.replaced,
                Action::Update | Action::Configure => &mut report.updated,
            };
            list.push(name.to_string());
        }
        let unchanged = self.before.iter().filter(|entry| self.action(entry).is_none());
        report.unchanged = unchanged.map(|entry| entry.name().to_string()).collect();
        report.unchanged.sort_unstable();
        report
    }
}
