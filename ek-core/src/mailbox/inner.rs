//! All of a mailbox that its lock guards. This is plain data, with no threads in sight.

use std::task::Waker;
use std::time::Duration;

use super::counts::Arrivals;
use super::lifecycle::Lifecycle;
use super::queue::Queue;
use super::waiters::Waiters;
use crate::message::{Mail, Payload};
use crate::runtime::Task;

/// The task that takes a mailbox's mail.
pub(crate) trait Actor: Task {
    /// Handles one `inline` request on this thread. Leaves the answer in `answer`, unless the
    /// request has a oneshot for it.
    fn run_in_place(&mut self, request: &mut Mail, answer: &mut Option<Payload>);
}

/// Where the actor is, and the actor itself if that is here.
#[derive(Default)]
pub(super) struct Slot {
    place: Place,
    actor: Option<Box<dyn Actor>>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Place {
    /// With the scheduler, or not yet made, or finished.
    #[default]
    Away,
    /// With an asker, who is running a request in place.
    Borrowed,
    /// Here, until there is mail or its state changes.
    Idle,
    /// Here, until its waker fires.
    Suspended,
}

impl Slot {
    #[inline]
    pub(super) fn place(&self) -> Place {
        self.place
    }

    /// Takes the actor to `to`, if it is at `from`.
    #[inline]
    pub(super) fn take(&mut self, from: Place, to: Place) -> Option<Box<dyn Actor>> {
        if self.place != from {
            return None;
        }
        self.place = to;
        self.actor.take()
    }

    /// Fills a slot that has no actor.
    #[inline]
    pub(super) fn fill(&mut self, place: Place, actor: Option<Box<dyn Actor>>) {
        debug_assert!(self.actor.is_none());
        self.place = place;
        std::mem::forget(std::mem::replace(&mut self.actor, actor));
    }
}

/// Somebody who is waiting for the mailbox to change.
pub(super) struct Observer {
    pub(super) waker: Waker,
    /// It also wants to hear when this many messages have been taken.
    pub(super) at_taken: u64,
}

#[repr(C)] // What both sides write for every message comes first, on the lock's cache line.
pub(super) struct Inner {
    /// Messages that have entered, less those that left without being taken.
    pub(super) entered: u64,
    pub(super) queue: Queue,
    /// While `entered` is below this, a message needs no other check.
    pub(super) open_until: u64,
    pub(super) slot: Slot,
    /// By route.
    pub(super) arrivals: Box<[Arrivals]>,
    pub(super) peak: u64,
    pub(super) buffers: Buffers,
    /// It is on the closing engine's list of instances to wait for.
    pub(super) is_listed: bool,
    pub(super) observers: Vec<Observer>,
    pub(super) priority: Queue,
    pub(super) life: Lifecycle,
    pub(super) waiters: Waiters,
    pub(super) waited: Duration,
    pub(super) refused: u64,
    pub(super) failed_hooks: u64,
    pub(super) restarts: u64,
}

/// Whether the queue and the receiver have memory to give back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Buffers {
    Unused,
    Used,
    ToBeFreed,
}

impl Inner {
    pub(super) fn new(routes: usize) -> Self {
        Self {
            open_until: 0,
            entered: 0,
            slot: Slot::default(),
            queue: Queue::default(),
            arrivals: vec![Arrivals::default(); routes].into(),
            peak: 0,
            buffers: Buffers::Unused,
            is_listed: false,
            observers: Vec::new(),
            priority: Queue::default(),
            life: Lifecycle::new(),
            waiters: Waiters::default(),
            waited: Duration::ZERO,
            refused: 0,
            failed_hooks: 0,
            restarts: 0,
        }
    }

    /// Counts a message as accepted, and queues it.
    #[inline]
    pub(super) fn push(&mut self, mail: &mut Mail) {
        self.count_entry(mail.route);
        self.queue.push(mail);
    }

    pub(super) fn push_priority(&mut self, mail: &mut Mail) {
        self.count_entry(mail.route);
        self.priority.push(mail);
    }

    #[inline]
    fn count_entry(&mut self, route: u32) {
        self.arrivals[route as usize].accepted += 1;
        self.entered += 1;
    }

    /// Whether a message can enter with no other check.
    #[inline]
    pub(super) fn is_open(&self) -> bool {
        self.entered < self.open_until
    }

    /// How much room has ever been used or reserved. Less what was taken, this is what is in use.
    pub(super) fn claimed(&self) -> u64 {
        self.entered + self.waiters.reserved()
    }

    #[inline]
    pub(super) fn note_depth(&mut self, taken: u64) {
        if self.entered - taken > self.peak {
            self.peak = self.entered - taken;
        }
    }

    /// Takes out all that is queued, priority mail first.
    pub(super) fn remove_all(&mut self) -> impl Iterator<Item = Mail> + use<> {
        let priority = std::mem::take(&mut self.priority);
        let queue = std::mem::take(&mut self.queue);
        self.entered -= (priority.len() + queue.len()) as u64;
        priority.into_mail().chain(queue.into_mail())
    }
}
