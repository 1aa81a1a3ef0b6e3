//! One replacement or reload: who makes it, what it has claimed, and how it waits for a plugin.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::claims::Claim;
use super::core::Core;
use super::entry::Entry;
use super::start::may_wait;
use super::stop::GRACE;
use crate::error::PluginError;
use crate::mailbox::deadlock::{Wait, describe};
use crate::sync::{InstanceId, Part};
use crate::time::Deadline;

const PARTS: [Part; 3] = [Part::Tasks, Part::ConcurrentHandlers, Part::Producers];

pub(super) struct Change<'a> {
    pub(super) core: &'a Core,
    /// Its id in the graph of waits. A plugin that it has paused is waiting for this.
    pub(super) id: InstanceId,
    /// The plugins that it stops must have done so by then.
    pub(super) until: Deadline,
    /// It never comes, unless a close brings it forward. Every wait ends with it.
    latest: Arc<Deadline>,
    operation: &'static str,
    claims: Vec<Claim<'a>>,
    _caller: Option<Wait>,
}

impl<'a> Change<'a> {
    pub(super) fn begin(core: &'a Core, operation: &'static str) -> Result<Self, PluginError> {
        let id = InstanceId::new();
        let _caller = may_wait(operation)?.map(|caller| Wait::for_starter(caller, id));
        let latest = Arc::new(core.deadline(Duration::MAX));
        let until = latest.within(core.settings.close_timeout);
        core.router.engine.changes.fetch_add(1, Relaxed);
        Ok(Self { core, id, until, latest, operation, claims: Vec::new(), _caller })
    }

    /// Waits until no other change concerns these names, and keeps others from them.
    pub(super) fn claim(
        &mut self,
        names: impl IntoIterator<Item = Arc<str>>,
    ) -> Result<(), PluginError> {
        self.claims.push(self.core.claims.claim(names, Some(&self.latest), &self.until)?);
        self.until = self.latest.within(self.core.settings.close_timeout);
        // A close that this does not see will see the claim.
        if self.core.registry().closing { Err(PluginError::Stopped) } else { Ok(()) }
    }

    /// When a plugin that is asked to pause now must have done so.
    #[cfg(feature = "config")]
    pub(super) fn stop_deadline(&self) -> Deadline {
        self.latest.within(self.core.settings.close_timeout)
    }

    /// When a start that begins now must be over.
    pub(super) fn start_deadline(&self) -> Deadline {
        self.latest.or_after(GRACE).within(self.core.settings.start_timeout)
    }

    /// Fails if the plugin is the caller, or is waiting for it.
    pub(super) fn check_caller(&self, entry: &Entry) -> Result<(), PluginError> {
        self.core.wait_for(entry, &PARTS, self.operation).map(drop)
    }

    /// Records that the change is waiting for a plugin, until the result is dropped.
    pub(super) fn wait_for(&self, entry: &Entry) -> Vec<Wait> {
        let mut waits = Vec::new();
        for mailbox in &entry.address.all_mailboxes() {
            waits.push(Wait::for_start(self.id, mailbox));
            waits.extend(
                PARTS.into_iter().filter_map(|part| Wait::for_part(self.id, mailbox, part)),
            );
        }
        waits
    }

    /// Why the change gives up on a plugin that has not done its part in time.
    pub(super) fn busy(&self, entry: &Entry) -> PluginError {
        if self.core.registry().closing {
            return PluginError::Stopped;
        }
        let mut busy: Vec<_> =
            entry.busy().map(|doing| format!("`{}` is {doing}", entry.name())).collect();
        if busy.is_empty() {
            let whom = entry
                .all_instances()
                .iter()
                .find_map(|it| describe(it.mailbox.id.part(Part::Producers)));
            let whom = whom.map(|whom| format!(", waiting for {whom}")).unwrap_or_default();
            busy.push(format!("`{}` is in a producer{whom}", entry.name()));
        }
        PluginError::Busy(busy)
    }
}

impl Drop for Change<'_> {
    fn drop(&mut self) {
        self.core.router.engine.changes.fetch_sub(1, Relaxed);
    }
}
