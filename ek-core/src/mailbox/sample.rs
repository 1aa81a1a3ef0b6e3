//! One look at a mailbox, for whoever is measuring its engine.

use super::counts::Activity;
use super::inner::Place;
use super::meter::{Source, Times};
use super::shared::Mailbox;
use crate::sync::InstanceId;

/// How many of the senders that are waiting for room are looked at, since that is done under the lock.
const MOST_WAITERS: usize = 1024;

/// What a mailbox is doing now, and what it has noted since the last look. A sender is `None` if it is the application.
#[derive(Default)]
pub(crate) struct Sample {
    pub(crate) is_in_handler: bool,
    pub(crate) is_at_task_limit: bool,
    pub(crate) waiting_for_room: Vec<Option<InstanceId>>,
    /// Only the latest asker.
    pub(crate) waiting_for_reply: Option<Option<InstanceId>>,
    pub(crate) sent: Vec<(Source, u64)>,
    pub(crate) times: Times,
}

impl Mailbox {
    /// Gives the mailbox a meter, if it has none, and writes over `sample`.
    pub(crate) fn sample(&self, sample: &mut Sample) {
        sample.sent.clear();
        sample.waiting_for_room.clear();
        let mut inner = self.lock();
        sample.is_in_handler = self.activity() != Activity::Idle;
        sample.is_at_task_limit = self.is_at_task_limit();
        let waiters = inner.waiters.waiting.values().take(MOST_WAITERS);
        sample.waiting_for_room.extend(waiters.map(|waiter| waiter.sender.instance));
        let is_borrowed = inner.slot.place() == Place::Borrowed;
        let meter = inner.meter.get_or_insert_default();
        let open = meter.request.filter(|it| it.reply_to.map_or(is_borrowed, |to| to.is_wanted()));
        sample.waiting_for_reply = open.map(|request| request.asker);
        sample.times = meter.read(&mut sample.sent);
    }

    pub(crate) fn remove_meter(&self) {
        let _meter = self.lock().meter.take();
    }
}
