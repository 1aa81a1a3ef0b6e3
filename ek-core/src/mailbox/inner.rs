//! All of a mailbox that its lock guards. This is plain data, with no threads in sight.

use std::task::Waker;
use std::time::Duration;

use super::counts::Arrivals;
use super::in_flight::InFlight;
use super::lifecycle::Lifecycle;
use super::meter::Meter;
use super::queue::Queue;
use super::waiters::Waiters;
use crate::message::{Mail, Payload};
use crate::runtime::Task;

/// The task that takes a mailbox's mail.
pub(crate) trait Actor: Task {
    /// Handles one `inline` request on this thread. Leaves the answer in `answer`, unless the
    /// request has a oneshot for it.
    fn run_in_place(&mut self, request: &mut Mail, answer: &mut Option<Payload>);

    /// Takes a message that has been counted as taken, for its next run. See [`Receiver::hand`](super::Receiver::hand).
    fn hand(&mut self, mail: &mut Mail);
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

/// An actor that is awaiting something else, and is also to be woken by mail.
pub(super) struct Listener {
    pub(super) waker: Waker,
    pub(super) wants: Wants,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wants {
    AnyMail,
    /// A task's output, or priority mail.
    UrgentMail,
    /// A task's output.
    Output,
    /// What must come before a pause, which with `takes_any` is all mail; or that the pause no longer waits for that.
    BeforePause {
        takes_any: bool,
    },
    /// The end of a pause.
    Resumption,
    /// Only to hear that a message has left the queue, which every listener does.
    Withdrawal,
}

impl Wants {
    /// Whether any message will do.
    pub(super) fn any_mail(self) -> bool {
        matches!(self, Self::AnyMail | Self::BeforePause { takes_any: true })
    }

    /// Whether a message without priority may do.
    pub(super) fn some_plain_mail(self) -> bool {
        matches!(self, Self::AnyMail | Self::BeforePause { .. })
    }
}

#[repr(C)] // What both sides write for every message comes first, on the lock's cache line.
pub(super) struct Inner {
    /// Messages that have entered, less those that left without being taken.
    pub(super) entered: u64,
    pub(super) queue: Queue,
    /// While `entered` is below this, a message needs no other check.
    pub(super) open_until: u64,
    pub(super) slot: Slot,
    /// Whether a sender who finds the actor idle may hand it the message, which then skips the queue.
    pub(super) may_hand: bool,
    /// By route.
    pub(super) arrivals: Box<[Arrivals]>,
    /// `None` unless the engine is being measured.
    pub(super) meter: Option<Box<Meter>>,
    /// No request is left once this many messages have been taken.
    pub(super) last_request: u64,
    /// `None` unless it is simulated.
    #[cfg(feature = "simulation")]
    pub(super) stamps: Option<Box<super::stamps::Stamps>>,
    pub(super) peak: u64,
    pub(super) buffers: Buffers,
    /// It is on the closing engine's list of instances to wait for.
    pub(super) is_listed: bool,
    pub(super) observers: Vec<Observer>,
    /// `None` while there has been none of late.
    pub(super) in_flight: Option<Box<InFlight>>,
    pub(super) priority: Queue,
    pub(super) listener: Option<Listener>,
    /// How many of the unfinished messages are in the background.
    pub(super) background: u64,
    /// The depth of the overdraft at its last alarm.
    pub(super) overdrawn_to: u64,
    /// How much mail its quarantine has lost, unless it has been revived since.
    pub(super) lost_to_quarantine: u64,
    /// How many places a slot has of the room that its plugin's keys share.
    pub(super) extra_room: u64,
    /// How many of a slot's own sends are asleep until there is room.
    pub(super) waits_for_room: u32,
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
    pub(super) fn new(routes: usize, is_measured: bool) -> Self {
        Self {
            open_until: 0,
            entered: 0,
            slot: Slot::default(),
            may_hand: false,
            queue: Queue::default(),
            arrivals: vec![Arrivals::default(); routes].into(),
            meter: is_measured.then(Box::default),
            last_request: 0,
            #[cfg(feature = "simulation")]
            stamps: None,
            peak: 0,
            in_flight: None,
            listener: None,
            background: 0,
            overdrawn_to: 0,
            lost_to_quarantine: 0,
            extra_room: 0,
            waits_for_room: 0,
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
        self.count_entry(mail);
        self.queue.push(mail);
    }

    pub(super) fn push_priority(&mut self, mail: &mut Mail) {
        self.last_request += 1;
        self.count_entry(mail);
        self.priority.push(mail);
    }

    #[inline]
    pub(super) fn count_entry(&mut self, mail: &mut Mail) {
        self.count_accepted(mail);
        if cfg!(feature = "inspect")
            && let Some(meter) = &mut self.meter
        {
            meter.enter(mail, Some(&self.queue));
        }
        self.entered += 1;
        if mail.reply_to.is_some() {
            self.last_request = self.entered;
        }
        #[cfg(feature = "simulation")]
        if let Some(stamps) = &mut self.stamps {
            stamps.add(self.slot.place() == Place::Idle);
        }
    }

    #[inline]
    pub(super) fn count_accepted(&mut self, mail: &Mail) {
        self.arrivals[mail.route() as usize].accepted += 1;
        if mail.is_background() {
            self.background += 1;
        }
    }

    pub(super) fn in_flight(&mut self) -> &mut InFlight {
        self.in_flight.get_or_insert_default()
    }

    #[inline]
    pub(super) fn has_output(&self) -> bool {
        self.in_flight.as_ref().is_some_and(|it| !it.outputs.is_empty())
    }

    pub(super) fn late_producers(&self) -> usize {
        self.in_flight.as_ref().map_or(0, |it| it.late_producers)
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

    /// Gives back the memory that mail has left. Nothing may be queued.
    pub(super) fn free_memory(&mut self) {
        self.queue = Queue::default();
        self.priority = Queue::default();
        self.waiters.shrink();
        self.in_flight.take_if(|in_flight| in_flight.is_empty());
    }

    /// Takes out all that is queued, priority mail first.
    pub(super) fn remove_all(&mut self) -> impl Iterator<Item = Mail> + use<> {
        let priority = std::mem::take(&mut self.priority);
        let queue = std::mem::take(&mut self.queue);
        self.entered -= (priority.len() + queue.len()) as u64;
        priority.into_mail().chain(queue.into_mail())
    }
}
