//! Checks the wiring that a reload would leave, and puts its plugins in order.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::diff::{Action, Diff};
use crate::engine::core::Core;
use crate::engine::entry::Entry;
use crate::engine::order::Subject;
use crate::engine::plan::Plan;
use crate::engine::registry::Registry;
use crate::error::PluginError;

impl Core {
    /// Finds each plugin's dependencies and the order of starting. One whose dependencies change starts anew.
    pub(super) fn wire(
        &self,
        diff: &mut Diff,
        entries: &[Arc<Entry>],
        problems: &mut Vec<PluginError>,
    ) {
        let mut planned = Registry::default();
        planned.file = Some(diff.file.clone());
        entries.iter().for_each(|entry| planned.list(entry));
        let mut plan = Plan::new();
        for mut entry in planned.all() {
            let action = diff.action(&entry);
            let mut own = Vec::new();
            let needs = planned.needs(&self.settings, &entry, &mut own);
            if action.is_none() && !own.is_empty() {
                // The application may have removed what it needs, which is no fault of the file's.
                let mut earlier = Vec::new();
                self.registry().needs(&self.settings, &entry, &mut earlier);
                own.drain(..earlier.len().min(own.len()));
            } else if matches!(action, None | Some(Action::Update | Action::Configure))
                && needs.required != self.registry().required_by(entry.name())
            {
                if entry.factory.is_value && action != Some(Action::Configure) {
                    diff.actions.insert(entry.name().clone(), Action::Restart);
                } else {
                    diff.actions.insert(entry.name().clone(), Action::Replace);
                    entry = entry.rebuilt(entry.chosen.clone(), &diff.file);
                }
            }
            problems.append(&mut own);
            plan.push((entry, needs));
        }
        diff.after = planned.in_order(plan, problems);
    }

    /// [`wire`](Self::wire), where only settings change. It looks only at the plugins concerned.
    pub(super) fn keep_wiring(
        &self,
        diff: &mut Diff,
        entries: &[Arc<Entry>],
        problems: &mut Vec<PluginError>,
    ) {
        let registry = self.registry();
        let mut open: Vec<_> =
            entries.iter().filter(|it| diff.action(it).is_some()).cloned().collect();
        let mut concerned: HashSet<_> = diff.actions.keys().cloned().collect();
        let mut plan = Plan::new();
        while let Some(entry) = open.pop() {
            let mut own = Vec::new();
            let needs = registry.needs(&self.settings, &entry, &mut own);
            if diff.action(&entry) == Some(Action::Replace) {
                problems.append(&mut own);
            }
            open.extend(
                needs.first.iter().filter(|dep| concerned.insert(dep.name().clone())).cloned(),
            );
            plan.push((entry, needs));
        }
        plan.sort_by_key(|(entry, _)| entry.standing.rank.load(Relaxed));
        diff.before.retain(|entry| concerned.contains(entry.name()));
        diff.after = registry.in_order(plan, &mut Vec::new());
    }
}

impl Diff {
    /// Finds publishers that would be left with nobody to take what has been wired up until now. Their events
    /// would be lost, and that is also what the first half of a file looks like.
    pub(super) fn find_cut_off(&self, problems: &mut Vec<PluginError>) {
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
}
