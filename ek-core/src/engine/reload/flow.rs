//! Finds where events must be held back during a reload, so that none is lost, repeated or overtaken.
//!
//! A publisher whose subscribers change is held back. What it published before must then leave every stage
//! that a later event could pass, or that has new subscribers itself. So the reload goes downstream: it lets
//! a stage catch up, and then holds that back in turn.
//!
//! ```text
//!   before   source ──▶ filter ──▶ sink        source is held back, and filter catches up,
//!   after    source ─────────────▶ sink        before source's events go straight to sink
//! ```
//!
//! None of this is needed if plugins only gain subscriptions.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::diff::Diff;
use crate::engine::entry::Entry;
use crate::engine::order::Subject;
use crate::message::TypeTag;
use crate::sync::PluginId;

#[derive(Default)]
pub(super) struct Flow {
    /// What some plugin begins or ceases to take.
    changed: HashSet<Subject>,
    /// The types that the application's own publishing is held back for.
    pub(super) held_types: Vec<TypeTag>,
    /// The plugins that must catch up.
    behind: HashSet<Arc<str>>,
}

impl Flow {
    pub(super) fn of(diff: &Diff) -> Self {
        let before: Vec<_> = diff.before.iter().collect();
        let after: Vec<_> = diff.after.iter().map(|(entry, _)| entry).collect();
        let [taken_before, taken_after] = [&before, &after].map(|entries| {
            let changing = entries.iter().filter(|entry| diff.action(entry).is_some());
            changing.flat_map(|entry| subscriptions(entry)).collect::<HashSet<_>>()
        });
        if taken_before.is_subset(&taken_after) {
            return Self::default();
        }
        let changed = taken_before.symmetric_difference(&taken_after).map(|(_, it)| it.clone());
        let mut flow = Self { changed: changed.collect(), ..Self::default() };
        let routes = before.iter().chain(&after).flat_map(|entry| entry.event_routes());
        let types: HashMap<_, _> = routes.map(|route| (route.payload.id, route.payload)).collect();
        flow.held_types =
            types.into_values().filter(|it| flow.changed.contains(&Subject::Type(it.id))).collect();

        let held: Vec<_> = before.iter().copied().filter(|it| flow.holds(it)).collect();
        let published = held.iter().flat_map(|entry| outputs(entry));
        let from_outside = flow.held_types.iter().map(|it| Subject::Type(it.id));
        let below_held =
            reach(&before, published.chain(from_outside), Entry::subscriptions, outputs);

        // Where new events can arrive, and who is to publish elsewhere.
        let gained = taken_after.difference(&taken_before).map(|(_, it)| it.clone());
        let mut goals = reach(&after, gained, Entry::subscriptions, outputs);
        goals.extend(held.iter().map(|entry| entry.name().clone()));
        let feeding =
            before.iter().filter(|it| goals.contains(it.name())).flat_map(|it| it.subscriptions());
        let mut above_goals = reach(&before, feeding, outputs, Entry::subscriptions);
        above_goals.extend(held.iter().map(|entry| entry.name().clone()));
        flow.behind = below_held.intersection(&above_goals).cloned().collect();
        flow
    }

    /// Whether a plugin's publishing is held back.
    pub(super) fn holds(&self, entry: &Entry) -> bool {
        outputs(entry).iter().any(|subject| self.changed.contains(subject))
    }

    /// Whether a plugin must finish the mail that it has, once those upstream are held back.
    pub(super) fn must_catch_up(&self, entry: &Entry) -> bool {
        self.behind.contains(entry.name())
    }
}

fn subscriptions(entry: &Entry) -> impl Iterator<Item = (PluginId, Subject)> {
    entry.subscriptions().into_iter().map(|subject| (entry.address.id(), subject))
}

fn outputs(entry: &Entry) -> Vec<Subject> {
    entry.descriptor.options.publishes.iter().flat_map(|&event| entry.subjects_of(event)).collect()
}

/// The plugins that a walk from these subjects comes to. It enters a plugin by one of `way_in`, and leaves
/// it by all of `way_out`.
fn reach(
    entries: &[&Arc<Entry>],
    from: impl Iterator<Item = Subject>,
    way_in: fn(&Entry) -> Vec<Subject>,
    way_out: fn(&Entry) -> Vec<Subject>,
) -> HashSet<Arc<str>> {
    let mut doors: HashMap<Subject, Vec<&Entry>> = HashMap::new();
    for entry in entries {
        for subject in way_in(entry) {
            doors.entry(subject).or_default().push(entry);
        }
    }
    let mut open: Vec<_> = from.collect();
    let mut reached = HashSet::new();
    while let Some(subject) = open.pop() {
        for entry in doors.remove(&subject).unwrap_or_default() {
            if reached.insert(entry.name().clone()) {
                open.extend(way_out(entry));
            }
        }
    }
    reached
}
