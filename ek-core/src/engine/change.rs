//! One replacement or reload: who makes it, what it has claimed, and how it waits for a plugin.

use std::sync::Arc;

use super::claims::Claim;
use super::core::Core;
use super::entry::Entry;
use super::start::may_wait;
use crate::error::PluginError;
use crate::mailbox::deadlock::Wait;
use crate::sync::{InstanceId, Part};
use crate::time::Deadline;

const PARTS: [Part; 3] = [Part::Tasks, Part::ConcurrentHandlers, Part::Producers];

pub(super) struct Change<'a> {
    pub(super) core: &'a Core,
    /// Its id in the graph of waits. A plugin that it has paused is waiting for this.
    pub(super) id: InstanceId,
    /// The plugins that it stops must have done so by then.
    pub(super) until: Arc<Deadline>,
    operation: &'static str,
    claims: Vec<Claim<'a>>,
    _caller: Option<Wait>,
}

impl<'a> Change<'a> {
    pub(super) fn begin(core: &'a Core, operation: &'static str) -> Result<Self, PluginError> {
        let id = InstanceId::new();
        let _caller = may_wait(operation)?.map(|caller| Wait::for_starter(caller, id));
        let until = Arc::new(core.deadline(core.settings.close_timeout));
        Ok(Self { core, id, until, operation, claims: Vec::new(), _caller })
    }

    /// Waits until no other change concerns these names, and keeps others from them.
    pub(super) fn claim(
        &mut self,
        names: impl IntoIterator<Item = Arc<str>>,
    ) -> Result<(), PluginError> {
        self.claims.push(self.core.claims.claim(names, Some(&self.until), &self.until)?);
        // A close that this does not see will see the claim.
        if self.core.registry().closing { Err(PluginError::Stopped) } else { Ok(()) }
    }

    /// Fails if the plugin is the caller, or is waiting for it.
    pub(super) fn check_caller(&self, entry: &Entry) -> Result<(), PluginError> {
        self.core.wait_for(entry, &PARTS, self.operation).map(drop)
    }

    /// Records that the change is waiting for a plugin, until the result is dropped.
    pub(super) fn wait_for(&self, entry: &Entry) -> Vec<Wait> {
        let mut waits = Vec::new();
        for mailbox in &entry.address.mailboxes {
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
            busy.push(format!("`{}` is in a producer", entry.name()));
        }
        PluginError::Busy(busy)
    }
}
