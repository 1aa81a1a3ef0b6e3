//! What an instance has started and not yet finished, besides its mail. This is plain data, behind
//! its mailbox's lock.

use std::sync::Arc;

use slab::Slab;

use super::queue::Queue;
use crate::message::oneshot;
use crate::runtime::Spawned;

#[derive(Default)]
pub(super) struct InFlight {
    /// Tasks whose futures have yet to be dropped.
    pub(super) tasks: Slab<RunningTask>,
    /// The outputs of tasks, on their way to their callbacks.
    pub(super) outputs: Queue,
    /// How many producers are running that were started while the plugin drains.
    pub(super) late_producers: usize,
    /// How many of those a timer has set off.
    pub(super) background_producers: usize,
    /// The askers whose handlers have returned, leaving the answer to a `Reply`. Some may have had it.
    owed: Vec<oneshot::Sender>,
}

pub(super) struct RunningTask {
    pub(super) handle: Arc<Spawned>,
    pub(super) is_background: bool,
    pub(super) is_cancelled: bool,
}

impl InFlight {
    pub(super) fn owe(&mut self, asker: oneshot::Sender) {
        // Sweeping only when the list would grow keeps both its size and the cost in proportion.
        if self.owed.len() == self.owed.capacity() {
            self.owed.retain(|asker| asker.is_wanted());
            self.owed.reserve(self.owed.len());
        }
        self.owed.push(asker);
    }

    /// An asker who is still waiting for a `Reply`.
    pub(super) fn owed(&mut self) -> Option<oneshot::Sender> {
        while self.owed.pop_if(|asker| !asker.is_wanted()).is_some() {}
        self.owed.last().copied()
    }

    pub(super) fn forget(&mut self, asker: oneshot::Sender) {
        if let Some(at) = self.owed.iter().rposition(|owed| owed.id() == asker.id()) {
            self.owed.remove(at);
        }
    }

    pub(super) fn is_empty(&mut self) -> bool {
        self.tasks.is_empty()
            && self.outputs.is_empty()
            && self.late_producers == 0
            && self.owed().is_none()
    }
}
