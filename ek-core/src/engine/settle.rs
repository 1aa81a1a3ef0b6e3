//! Waiting until no mail is queued or running.

use std::collections::HashMap;
use std::sync::Arc;

use super::core::Core;
use crate::error::PluginError;
use crate::mailbox::Mailbox;
use crate::sync::InstanceId;
use crate::time::Deadline;

impl Core {
    pub(super) fn may_settle(&self) -> Result<(), PluginError> {
        match self.insider() {
            Some(insider) if insider.role.is_instance() => Err(PluginError::FromInside("settle")),
            _ => Ok(()),
        }
    }

    pub(super) fn settle(&self) -> Result<(), PluginError> {
        self.may_settle()?;
        let until = self.deadline(self.settings.settle_timeout);
        let is_bus_quiet = || self.fence(&until) == Some(true);
        let settle = || wait_for_rest(|| self.mailboxes(), is_bus_quiet, &until);
        if self.router.watches.gate.hold_during(settle) { Ok(()) } else { Err(self.who_is_busy()) }
    }

    pub(super) fn mailboxes(&self) -> Vec<Arc<Mailbox>> {
        let registry = self.registry();
        registry.entries.values().flat_map(|entry| &entry.address.mailboxes).cloned().collect()
    }

    /// Waits for what is on a supplied bus now. Returns whether nothing more had been put by then, or
    /// `None` at the deadline.
    pub(super) fn fence(&self, until: &Deadline) -> Option<bool> {
        self.router.bus.as_ref().map_or(Some(true), |bus| bus.fence(until))
    }

    pub(super) fn who_is_busy(&self) -> PluginError {
        let entries = self.registry().all();
        let mut busy = Vec::new();
        for entry in entries {
            busy.extend(entry.busy().map(|doing| format!("`{}` is {doing}", entry.name())));
        }
        if busy.is_empty() {
            busy.push("mail keeps arriving, or the bus is busy".into());
        }
        PluginError::Busy(busy)
    }

    /// Waits for the mailboxes of a closing engine. One that is found at rest lists itself again with
    /// its next mail, which can come only from one not yet found at rest.
    pub(super) fn settle_listed(
        &self,
        mailboxes: &HashMap<InstanceId, Arc<Mailbox>>,
        until: &Deadline,
    ) -> bool {
        loop {
            let listed = self.router.engine.take_unsettled();
            if listed.is_empty() {
                return true;
            }
            let all_at_rest = async {
                for mailbox in listed.iter().filter_map(|id| mailboxes.get(id)) {
                    mailbox.until(|it| it.unlist_if_at_rest().then_some(())).await;
                }
            };
            if until.wait(all_at_rest).is_none() || until.has_passed() {
                return false;
            }
        }
    }
}

/// Waits for a moment at which all `mailboxes` are at rest and `is_quiet` holds. Returns whether one
/// came in time.
///
/// They cannot be read at one instant. But if each is found at rest twice, having accepted nothing in
/// between, then all were at rest together in between.
pub(super) fn wait_for_rest(
    mailboxes: impl Fn() -> Vec<Arc<Mailbox>>,
    is_quiet: impl Fn() -> bool,
    until: &Deadline,
) -> bool {
    let look = || {
        until.wait(async {
            let mut accepted = Vec::new();
            for mailbox in mailboxes() {
                accepted.push((mailbox.id, mailbox.until(Mailbox::at_rest).await));
            }
            accepted
        })
    };
    let Some(mut before) = look() else { return false };
    loop {
        let was_quiet = is_quiet();
        let Some(now) = look() else { return false };
        if was_quiet && now == before {
            return true;
        }
        if until.has_passed() {
            return false;
        }
        before = now;
    }
}
