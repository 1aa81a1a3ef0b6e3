//! Waiting until no mail is queued or running.

use std::sync::Arc;

use super::Core;
use super::registry::Entry;
use crate::address::Bus;
use crate::base::Deadline;
use crate::base::caller::Role;
use crate::error::PluginError;

impl Core {
    pub(super) fn may_settle(&self) -> Result<(), PluginError> {
        match self.insider() {
            Some(caller) if caller.role != Role::Producer => Err(PluginError::FromInside("settle")),
            _ => Ok(()),
        }
    }

    /// Mailboxes cannot be read at one instant. But if each is found at rest twice, having accepted
    /// nothing in between, then all were at rest together in between, when the bus was found empty.
    pub(super) fn settle(&self) -> Result<(), PluginError> {
        self.may_settle()?;
        let (until, _stall) = (Deadline::after(self.settings.settle_timeout), Bus::stall());
        let entries = || self.registry().entries.values().cloned().collect::<Vec<_>>();
        let settled = self.hub.site.while_settling(|| {
            until.poll(|| {
                let before = at_rest(&entries());
                before.is_some()
                    && self.hub.bus.fence(&until) == Some(true)
                    && at_rest(&entries()) == before
            })
        });
        if settled { Ok(()) } else { Err(self.who_is_busy()) }
    }

    pub(super) fn who_is_busy(&self) -> PluginError {
        let named = |entry: &Arc<Entry>| -> Vec<_> {
            entry.busy().map(|doing| format!("`{}` is {doing}", entry.name())).collect()
        };
        let mut busy: Vec<_> = self
            .registry()
            .entries
            .values()
            .cloned()
            .collect::<Vec<_>>()
            .iter()
            .flat_map(named)
            .collect();
        if busy.is_empty() {
            busy.push("mail keeps arriving, or the bus is busy".into());
        }
        PluginError::Busy(busy)
    }

    /// Waits for the mailboxes of a closing engine. One found at rest lists itself again with its
    /// next mail, which can come only from one not yet found at rest.
    pub(super) fn settle_listed(&self, until: &Deadline) -> bool {
        loop {
            let listed = self.hub.site.take_listed();
            if listed.is_empty() {
                return true;
            }
            let at_rest = listed.iter().all(|it| until.poll(|| it.unlist_if_at_rest()));
            if !at_rest || until.has_passed() {
                return false;
            }
        }
    }
}

impl Entry {
    /// What each instance that is not at rest is doing.
    pub(super) fn busy(&self) -> impl Iterator<Item = String> {
        let busy = self
            .instances
            .iter()
            .filter(|it| !it.is_left_behind() && it.mailbox.at_rest().is_none());
        busy.map(|it| format!("{}, with {} queued", self.doing(it), it.mailbox.counts().queued))
    }

    pub(super) fn has_settled(self: &Arc<Self>) -> bool {
        let look = || at_rest(std::slice::from_ref(self));
        look().is_some_and(|first| look() == Some(first))
    }
}

/// How much each mailbox has accepted, if all are at rest.
fn at_rest(entries: &[Arc<Entry>]) -> Option<Vec<(u64, u64)>> {
    let instances =
        entries.iter().flat_map(|entry| &entry.instances).filter(|it| !it.is_left_behind());
    instances.map(|it| Some((it.mailbox.id, it.mailbox.at_rest()?))).collect()
}
