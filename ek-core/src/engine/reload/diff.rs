//! What a reload is to do with each plugin.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::report::Reloaded;
use crate::config::ConfigFile;
use crate::engine::configure::Catalog;
use crate::engine::entry::Entry;
use crate::engine::plan::Plan;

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
    /// The plugins that run, in the order that they started. If no wiring changes, this and `after` have only
    /// those that change, and what they depend on.
    pub(super) before: Vec<Arc<Entry>>,
    /// Those that are to run, in the order of starting.
    pub(super) after: Plan,
    /// For the plugins that change.
    pub(super) actions: BTreeMap<Arc<str>, Action>,
    pub(super) unchanged: Vec<String>,
}

impl Diff {
    pub(super) fn action(&self, entry: &Entry) -> Option<Action> {
        self.actions.get(entry.name()).copied()
    }

    pub(super) fn report(&self) -> Reloaded {
        let mut report = Reloaded { unchanged: self.unchanged.clone(), ..Reloaded::default() };
        for (name, action) in &self.actions {
            let list = match action {
                Action::Add => &mut report.added,
                Action::Remove => &mut report.removed,
                Action::Replace | Action::Restart | Action::Exchange => &mut report.replaced,
                Action::Update | Action::Configure => &mut report.updated,
            };
            list.push(name.to_string());
        }
        report.unchanged.sort_unstable();
        report
    }
}
