//! The bus thread's side of the named lane. It runs no plugin code and waits for no mailbox.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use crossbeam_channel::{Receiver, RecvTimeoutError};
use ek_event::{EVENT_TIMER, Event};
use smallvec::SmallVec;

use super::bus::{Board, Bus, Transit};
use super::delivery::Sending;
use super::fanout::Aftermath;
use super::reports::{Level, LogRecord};
use crate::base::Deadline;
use crate::base::guard::discard;
use crate::base::spin::spin_until;
use crate::base::sync::locked;
use crate::envelope::{LOG_TOPIC, Shared};

const FENCE_TOPIC: &str = "eFence";

thread_local! {
    /// The bus that this thread dispatches for.
    static DISPATCHING: RefCell<Weak<Bus>> = const { RefCell::new(Weak::new()) };
}

/// While this lives, named mail does not wait for the bus thread, because that thread is waiting
/// for a plugin: an ek-event handler has called a stub.
pub(crate) struct Stall(Arc<Bus>);

impl Drop for Stall {
    fn drop(&mut self) {
        locked(&self.0.board).stalled = false;
    }
}

impl Bus {
    pub(super) fn forward(self: &Arc<Self>, event: &Event) {
        DISPATCHING.with_borrow_mut(|bus| {
            if !std::ptr::eq(bus.as_ptr(), &**self) {
                *bus = Arc::downgrade(self);
            }
        });
        let topic = event.event_type.as_str();
        let mut after = Aftermath::default();
        let mut board = locked(&self.board);
        let previous = board.last_payload.take();
        let (mut fence, mut forged, mut linger) = (None, None, None);
        if topic == EVENT_TIMER {
            board.ticks.values().flatten().for_each(|outlet| outlet.tick(1));
        }
        if let Some(mut ours) = board.transit.pop_front_if(|it| it.mark == topic.as_ptr().addr()) {
            linger = ours.holding.first().map(|it| it.owner.site.limits.linger);
            ours.let_through();
            fence = ours.fence;
            board.last_payload = Some(event.data.clone());
        } else if let Some(subscribers) = board.topics.get_mut(topic) {
            let shared = Shared { data: event.data.clone(), topic: Some(topic.into()) };
            subscribers.deliver(&shared, &Sending::AT_ONCE, 0, 0, &mut after);
            board.last_payload = Some(shared.data);
        } else if let Some(name) = topic.strip_prefix("eReq.").or(topic.strip_prefix("eTo.")) {
            forged = board.names.get(name).map(|address| address.instances[0].clone());
        }
        drop(board);
        discard(previous);
        if let Some(fence) = fence {
            let _ = fence.send(self.events.pending_events() == 0);
        }
        let alarm = |mailbox: &crate::mailbox::Mailbox, text: String| {
            let record = LogRecord::new(Level::Error, mailbox.name(), text);
            self.report(mailbox.owner.site.id, LOG_TOPIC, Arc::new(record));
        };
        for (mailbox, count) in &after.overdrawn {
            alarm(
                mailbox,
                format!(
                    "is overdrawn to its limit, and refused {topic:?} from the bus ({count} refused so far)"
                ),
            );
        }
        if let Some(mailbox) = forged {
            mailbox.count_refused();
            alarm(
                &mailbox,
                format!("refused {topic:?} put on the bus directly; use `ask` or `notify`"),
            );
        }
        // Left to itself the bus thread spins for microseconds, on a core that the receiver may need.
        // Lingering here would hold up a supplied bus's other handlers.
        let has_more = || self.events.pending_events() > 0;
        if let Some(linger) = linger.filter(|_| self.private && !has_more()) {
            spin_until(linger, has_more);
        }
    }

    /// To be held while this thread blocks, in case it is a bus thread.
    pub(crate) fn stall() -> Option<Stall> {
        let bus = DISPATCHING.try_with(|bus| bus.borrow().upgrade()).ok()??;
        let mut board = locked(&bus.board);
        board.transit.iter_mut().for_each(Transit::let_through);
        let nested = std::mem::replace(&mut board.stalled, true);
        drop(board);
        (!nested).then(|| Stall(bus))
    }

    /// `None` if the bus has stopped.
    pub(super) fn put_fence(&self, board: &mut Board) -> Option<Receiver<bool>> {
        let (sender, receiver) = crossbeam_channel::bounded(1);
        let transit = Transit { mark: 0, ticket: 0, holding: SmallVec::new(), fence: Some(sender) };
        self.launch(board, &[FENCE_TOPIC], Arc::new(()), transit);
        (!board.dead).then_some(receiver)
    }

    /// Waits until all that is on the bus now has been dispatched. Tells whether nothing more had
    /// been put by then, or `None` if `until` came first.
    pub(crate) fn fence(&self, until: &Deadline) -> Option<bool> {
        let mut board = locked(&self.board);
        if !self.started.is_completed() || board.stalled {
            return Some(true);
        }
        let Some(passed) = self.put_fence(&mut board) else { return Some(true) };
        drop(board);
        until.wait(|slice| match passed.recv_deadline(slice) {
            Ok(quiet) => Some(quiet),
            Err(RecvTimeoutError::Disconnected) => Some(true),
            Err(RecvTimeoutError::Timeout) => {
                self.check_pulse();
                None
            }
        })
    }

    /// The ticket of the oldest mail that is waiting for the bus.
    pub(crate) fn oldest_ticket(&self) -> Option<u64> {
        locked(&self.board).transit.iter().find(|it| !it.holding.is_empty()).map(|it| it.ticket)
    }

    /// Lets waiting mail through if the bus has stopped, or its thread has died. Only a `put`
    /// shows the latter: ek-event still calls itself active.
    pub(crate) fn check_pulse(&self) {
        self.put_fence(&mut locked(&self.board));
    }
}
