//! What the parts of one actor share, and how a run ends.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use super::inbox::Inbox;
use crate::mailbox::{EngineState, Phase};
use crate::runtime::Status;

pub(super) struct Shared {
    /// How many more messages this run may take.
    pub(super) budget: Cell<u32>,
    /// Why the run is ending. Whatever awaits something else leaves this as `Suspended`.
    pub(super) status: Cell<Status>,
    /// Whether the instance may ever be on another thread.
    pub(super) can_move: bool,
    /// Whether those of the plugin that it has now are.
    pub(super) futures_are_send: Cell<bool>,
    pub(super) engine: Arc<EngineState>,
    pub(super) inbox: RefCell<Inbox>,
}

impl Shared {
    /// Counts a message against the budget. Returns whether the run may go on.
    #[inline]
    pub(super) fn spend(&self) -> bool {
        self.budget.set(self.budget.get().saturating_sub(1));
        // A close gives each plugin little time, so then none may keep its neighbours waiting.
        self.budget.get() > 0 && !self.engine.has_reached(Phase::Closing)
    }

    /// Ends the run. The next goes on from here.
    pub(super) fn pause(&self, status: Status) -> impl Future<Output = ()> {
        let mut status = Some(status);
        poll_fn(move |_| {
            let Some(status) = status.take() else { return Poll::Ready(()) };
            self.status.set(status);
            Poll::Pending
        })
    }
}
