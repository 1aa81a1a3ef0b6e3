//! The plugin that an instance runs. A replacement gives the instance another.

use std::rc::Rc;

use super::factory::Factory;
use super::host::Host;
use super::shared::Shared;
use crate::plugin::{OnPanic, PluginContext};

pub(super) struct Occupant {
    pub(super) host: Rc<dyn Host>,
    /// It cannot be built again, so a quarantine must keep its value for its revival.
    pub(super) keeps_value: bool,
    pub(super) is_default: bool,
    on_panic: OnPanic,
    futures_are_send: bool,
    /// The one that it has replaced, until the replacement is known to stand.
    pub(super) previous: Option<Box<Self>>,
    /// If the previous one was quarantined, the reason and how much mail that had lost.
    pub(super) lifted_quarantine: Option<Box<(String, u64)>>,
    /// Its value is that of the previous one, which gets it back if the replacement is undone.
    pub(super) has_borrowed_value: bool,
    /// The state that `previous` had when it stopped, if it persists.
    pub(super) previous_state: Option<Vec<u8>>,
}

impl Occupant {
    /// One that has no value yet.
    pub(super) fn new(
        shared: &Rc<Shared>,
        factory: &Factory,
        context: PluginContext,
        on_panic: OnPanic,
    ) -> Self {
        assert!(factory.state_is_send || !shared.can_move, "invariant 3 of the cell");
        let persists = context.wiring.store.is_some();
        Self {
            host: (factory.make_host.0)(shared.clone(), context),
            keeps_value: (factory.is_value && !persists) || on_panic == OnPanic::RestartInPlace,
            is_default: factory.is_default,
            on_panic,
            futures_are_send: factory.futures_are_send,
            previous: None,
            lifted_quarantine: None,
            has_borrowed_value: false,
            previous_state: None,
        }
    }

    /// Makes the instance go by its settings. Call this before any of its hooks runs.
    pub(super) fn move_in(&self, shared: &Shared) {
        shared.futures_are_send.set(self.futures_are_send);
        let mut inbox = shared.inbox.borrow_mut();
        inbox.on_panic = self.on_panic;
        inbox.panics = 0;
    }
}
