//! One look at a mailbox, for whoever is measuring its engine.

use std::sync::atomic::Ordering::Acquire;

use super::inner::{Inner, Place};
use super::meter::{Source, Times};
use super::shared::Mailbox;
use crate::sync::InstanceId;

/// How many of the senders that are waiting for room are looked at, since that is done under the lock.
const MOST_WAITERS: usize = 1024;

/// What a mailbox is doing now, and what it has noted since the last look. A sender is `None` if it is the application.
#[derive(Default)]
pub(crate) struct Sample {
    pub(crate) work: Work,
    pub(crate) waiting_for_room: Vec<Option<InstanceId>>,
    /// Only the latest asker.
    pub(crate) waiting_for_reply: Option<Option<InstanceId>>,
    pub(crate) sent: Vec<(Source, u64)>,
    pub(crate) times: Times,
}

/// What an instance has under way.
#[derive(Clone, Copy, Default)]
pub(crate) struct Work {
    /// It is in a hook, or in a handler that no other can overlap.
    pub(crate) is_occupied: bool,
    pub(crate) concurrent_handlers: Usage,
    pub(crate) tasks: Usage,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    pub(crate) running: usize,
    pub(crate) limit: usize,
}

impl Mailbox {
    /// Gives the mailbox a meter, if it has none, and writes over `sample`.
    pub(crate) fn sample(&self, sample: &mut Sample) {
        sample.sent.clear();
        sample.waiting_for_room.clear();
        let mut inner = self.lock();
        sample.work = self.work(&inner);
        sample.waiting_for_room.extend(waiting_for_room(&inner));
        let is_borrowed = inner.slot.place() == Place::Borrowed;
        let meter = inner.meter.get_or_insert_default();
        let open = meter.request.filter(|it| it.reply_to.map_or(is_borrowed, |to| to.is_wanted()));
        sample.waiting_for_reply = open.map(|request| request.asker);
        sample.times = meter.read(&mut sample.sent);
    }

    pub(crate) fn waiting_for_room(&self) -> Vec<Option<InstanceId>> {
        waiting_for_room(&self.lock()).collect()
    }

    pub(crate) fn remove_meter(&self) {
        let _meter = self.lock().meter.take();
    }

    fn work(&self, inner: &Inner) -> Work {
        let is_occupied = self.is_occupied();
        let tasks = Usage { running: self.tasks() as usize, limit: self.config.task_limit() };
        let mut concurrent_handlers = Usage::default();
        let limits = self.config.routes.iter().filter_map(|route| route.concurrent);
        if let (Some(limit), false) = (limits.max(), is_occupied) {
            let depth = inner.entered - self.receiver.taken.load(Acquire);
            let begun = self.counts_in(inner, |_, _| ()).queued.saturating_sub(depth) as usize;
            concurrent_handlers = Usage { running: begun.saturating_sub(tasks.running), limit };
        }
        Work { is_occupied, concurrent_handlers, tasks }
    }
}

fn waiting_for_room(inner: &Inner) -> impl Iterator<Item = Option<InstanceId>> {
    inner.waiters.waiting.values().take(MOST_WAITERS).map(|waiter| waiter.sender.instance)
}
