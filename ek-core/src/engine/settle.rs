//! Waiting until no mail is queued or running, and no task is under way.
//!
//! Periodic timers go on meanwhile, since mail may be waiting for one. What any timer sets off is in the
//! *background*. Once only that is left they are held back, or they might never let the engine settle.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::core::Core;
use crate::error::PluginError;
use crate::mailbox::Mailbox;
use crate::routing::Router;
use crate::sources::{Hold, Recurrence};
use crate::sync::InstanceId;
use crate::time::{CHAINS_FOR, Chains, Deadline};

/// Runs the one-off timers that are due, for one wait. A timer that keeps setting itself would never let
/// that end, so those that were set in the background are run only for a while. For plugins that are
/// about to stop, so is the input that has arrived for their watches.
pub(super) struct Due<'a> {
    core: &'a Core,
    chains: RefCell<Chains>,
    takes_input: bool,
}

impl<'a> Due<'a> {
    pub(super) fn new(core: &'a Core, chains_for: Duration) -> Self {
        Self { core, chains: RefCell::new(Chains::for_at_most(chains_for)), takes_input: false }
    }

    pub(super) fn with_input(self) -> Self {
        Self { takes_input: true, ..self }
    }

    /// Returns whether these instances have any that have yet to run.
    pub(super) fn fire(&self, of: impl Fn(InstanceId) -> bool) -> bool {
        let Router { watches, engine, .. } = &*self.core.router;
        let follows_chains = self.chains.borrow().may_go_on(&engine.clock);
        let is_wanted =
            |id, recurrence| of(id) && (follows_chains || recurrence == Recurrence::Once);
        let has_input = self.takes_input && follows_chains && watches.fire_input(&of);
        let has_fired = watches.fire_due(engine.clock.now(), is_wanted) || has_input;
        if has_fired {
            self.chains.borrow_mut().count_link();
        }
        has_fired
    }
}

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
        // A reload holds events that are in no mailbox.
        let is_quiet = || self.claims.are_no_changes(&until) & (self.fence(&until) == Some(true));
        let hold = self.come_to_rest(is_quiet, &Due::new(self, CHAINS_FOR), &until);
        hold.map(drop).ok_or_else(|| self.who_is_busy())?;
        self.flush_store(&until).map_err(|unsaved| PluginError::Unfinished(vec![unsaved]))
    }

    /// Waits for a moment at which the whole engine is at rest and `is_quiet` holds. Returns the hold on
    /// its timers, or `None` at the deadline.
    pub(super) fn come_to_rest(
        &self,
        is_quiet: impl Fn() -> bool,
        due: &Due<'_>,
        until: &Deadline,
    ) -> Option<Hold<'_>> {
        let gate = &self.router.watches.gate;
        let is_quiet = || is_quiet() & gate.is_clear() & !due.fire(|_| true);
        loop {
            until.wait(async {
                for mailbox in self.mailboxes() {
                    mailbox.foreground_done().await;
                }
            })?;
            let hold = gate.hold();
            let has_foreground = |mailbox: &Mailbox| mailbox.foreground() > 0;
            if wait_for_rest(|| self.mailboxes(), is_quiet, has_foreground, until) {
                return Some(hold);
            }
            if until.has_passed() {
                return None;
            }
        }
    }

    pub(super) fn mailboxes(&self) -> Vec<Arc<Mailbox>> {
        self.registry().entries.values().flat_map(|entry| entry.address.all_mailboxes()).collect()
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
        mailboxes: &mut HashMap<InstanceId, Arc<Mailbox>>,
        until: &Deadline,
    ) -> bool {
        let due = Due::new(self, Duration::ZERO);
        loop {
            let listed = self.router.engine.take_unsettled();
            if listed.is_empty() && !due.fire(|_| true) {
                return true;
            }
            if listed.iter().any(|id| !mailboxes.contains_key(id)) {
                // It may be a new slot of a keyed plugin.
                mailboxes.extend(self.mailboxes().into_iter().map(|mailbox| (mailbox.id, mailbox)));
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
/// came in time, and before `gives_up` held for a mailbox that was not at rest.
///
/// They cannot be read at one instant. But if each is found at rest twice, having accepted nothing in
/// between, then all were at rest together in between.
pub(super) fn wait_for_rest(
    mailboxes: impl Fn() -> Vec<Arc<Mailbox>>,
    is_quiet: impl Fn() -> bool,
    gives_up: impl Fn(&Mailbox) -> bool,
    until: &Deadline,
) -> bool {
    let rest = |it: &Mailbox| it.at_rest().map(Some).or_else(|| gives_up(it).then_some(None));
    let look = || {
        until.wait(async {
            let mut accepted = Vec::new();
            for mailbox in mailboxes() {
                accepted.push((mailbox.id, mailbox.until(rest).await?));
            }
            Some(accepted)
        })?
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
