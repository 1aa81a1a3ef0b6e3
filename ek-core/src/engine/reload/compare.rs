//! Reads the file again, checks all of it, and finds what is to happen to each plugin. Nothing is changed.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::diff::{Action, Diff};
use crate::config::ConfigFile;
use crate::engine::candidate::Candidate;
use crate::engine::configure::Catalog;
use crate::engine::core::Core;
use crate::engine::entry::Entry;
use crate::error::PluginError;
use crate::mailbox::PluginState;
use crate::sync::lock;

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
        let mut gone: HashMap<_, _> =
            before.iter().map(|it| (it.name().clone(), it.clone())).collect();
        let (after, actions, unchanged) = Default::default();
        let mut diff = Diff { file, catalog, before, after, actions, unchanged };
        let mut planned = Vec::new();
        let mut is_rewired = false;
        for candidate in wanted {
            let old = gone.remove(candidate.name());
            let new = self.decide(&mut diff, old.as_ref(), candidate, &old_file, &mut problems);
            is_rewired |= !old.is_some_and(|old| is_wired_alike(&old, &new));
            planned.push(new);
        }
        if is_rewired || !gone.is_empty() {
            diff.actions.extend(gone.into_keys().map(|name| (name, Action::Remove)));
            self.wire(&mut diff, &planned, &mut problems);
            if problems.is_empty() {
                diff.find_cut_off(&mut problems);
            }
        } else {
            self.keep_wiring(&mut diff, &planned, &mut problems);
        }
        let unchanged = planned.iter().filter(|entry| diff.action(entry).is_none());
        diff.unchanged = unchanged.map(|entry| entry.name().to_string()).collect();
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
        problems.extend(diff.file.check_last_entry(old_file, &name).err());
        problems.extend(
            new.check_config(Some(&diff.file)).and_then(|()| new.check(&self.settings)).err(),
        );
        match (action, old) {
            (Action::Update | Action::Configure, Some(old)) => {
                Arc::new(Entry { chosen: new, ..Entry::clone(old) })
            }
            (Action::Replace, Some(old)) => old.rebuilt(new, &diff.file),
            _ => {
                let name_slot = self.registry().name_slot(&name);
                Entry::new(&new, &self.settings, Some(&diff.file), &self.router.engine, name_slot).0
            }
        }
    }
}

fn is_wired_alike(old: &Entry, new: &Entry) -> bool {
    old.address.id() == new.address.id()
        && old.descriptor.kind.id == new.descriptor.kind.id
        && (old.inputs(), old.uses()) == (new.inputs(), new.uses())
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
