//! What became of the mail, and what the worker is doing. Counted per mailbox, on cache lines
//! that senders leave alone.

use std::fmt;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::{Column, Mailbox, ONE, Queue, Streak};
use crate::base::sync::{AtomicU32, AtomicU64};

/// What became of a plugin's mail.
///
/// `accepted` always equals `handled + failed + expired + dropped + dead + queued`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Counts {
    /// Messages let into the mailbox.
    pub accepted: u64,
    /// Messages whose handler returned. A request that replies with an `Err` is handled.
    pub handled: u64,
    /// Messages whose handler panicked, and notices and events whose handler returned `Err`.
    pub failed: u64,
    /// Requests not started because the asker had given up.
    pub expired: u64,
    /// Broadcasts dropped under an [`Overflow`](crate::Overflow) policy.
    pub dropped: u64,
    /// Messages that became [dead letters](crate::DeadLetter).
    pub dead: u64,
    /// Messages waiting, or being handled now.
    pub queued: u64,
    /// Broadcasts never accepted, with no sender to tell: the plugin was quarantined, stopping or
    /// overdrawn to its limit.
    pub refused: u64,
    /// Constructors, hooks, producers and `Drop`s that returned `Err` or panicked.
    pub failed_hooks: u64,
    /// Times the plugin was started again, after a panic or a quarantine.
    pub restarts: u64,
}

impl std::iter::Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        counts.fold(Self::default(), |a, b| Self {
            accepted: a.accepted + b.accepted,
            handled: a.handled + b.handled,
            failed: a.failed + b.failed,
            expired: a.expired + b.expired,
            dropped: a.dropped + b.dropped,
            dead: a.dead + b.dead,
            queued: a.queued + b.queued,
            refused: a.refused + b.refused,
            failed_hooks: a.failed_hooks + b.failed_hooks,
            restarts: a.restarts + b.restarts,
        })
    }
}

/// How the worker disposed of a message that it took.
#[derive(Clone, Copy)]
pub(crate) enum Outcome {
    Handled,
    Failed,
    Expired,
}

/// A stretch of a plugin's life outside its handlers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Hook {
    Constructor,
    Init,
    Start,
    Stop,
    Drop,
    /// Between a panic and the restart or quarantine that follows.
    Recovery,
}

impl fmt::Display for Hook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Constructor => "its constructor",
            Self::Init => "`on_init`",
            Self::Start => "`on_start`",
            Self::Stop => "`on_stop`",
            Self::Drop => "its `Drop`",
            Self::Recovery => "recovery from a panic",
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Activity {
    Idle,
    Hook(Hook),
    /// The handler of the route with this index.
    Handler(u32),
}

const HOOKS: [Hook; 6] =
    [Hook::Constructor, Hook::Init, Hook::Start, Hook::Stop, Hook::Drop, Hook::Recovery];
const FIRST_HANDLER: u32 = 1 + HOOKS.len() as u32;

/// What the worker writes.
pub(super) struct Progress {
    pub(super) taken: AtomicU64,
    /// The count of `taken` at which the line wants to be called.
    pub(super) call_at: AtomicU64,
    outcomes: [AtomicU64; 3],
    dead: AtomicU64,
    failed_hooks: AtomicU32,
    restarts: AtomicU32,
    activity: AtomicU32,
    pub(super) handling: Streak,
}

impl Progress {
    pub(super) fn new() -> Self {
        Self {
            taken: AtomicU64::new(0),
            call_at: AtomicU64::new(0),
            outcomes: std::array::from_fn(|_| AtomicU64::new(0)),
            dead: AtomicU64::new(0),
            failed_hooks: AtomicU32::new(0),
            restarts: AtomicU32::new(0),
            activity: AtomicU32::new(0),
            handling: Streak::default(),
        }
    }

    pub(super) fn outcome(&self, outcome: Outcome) -> u64 {
        self.outcomes[outcome as usize].load(Acquire)
    }
}

impl Mailbox {
    /// For the worker alone, which is why it need not be a read-modify-write.
    #[inline(always)]
    pub(crate) fn count(&self, outcome: Outcome, route: u32, messages: u64) {
        let counter = &self.progress.outcomes[outcome as usize];
        let total = counter.load(Relaxed);
        match outcome {
            Outcome::Handled => self.note_handling(route, total),
            Outcome::Failed => self.tally(Column::Failed, route, messages),
            Outcome::Expired => self.tally(Column::Expired, route, messages),
        }
        counter.store(total + messages, Release);
    }

    pub(crate) fn count_dead(&self, route: u32) {
        let _one_writer = self.lock();
        self.tally(Column::Dead, route, 1);
        self.progress.dead.fetch_add(1, AcqRel);
    }

    pub(crate) fn count_failed_hook(&self) {
        self.progress.failed_hooks.fetch_add(1, AcqRel);
    }

    pub(crate) fn count_restart(&self) {
        self.progress.restarts.fetch_add(1, AcqRel);
    }

    pub(crate) fn counts(&self) -> Counts {
        // Under the lock nothing is accepted, so `queued` is one that the mailbox really had.
        let queue = self.lock();
        self.counts_given(&queue, self.progress.outcomes.each_ref().map(|it| it.load(Acquire)))
    }

    pub(super) fn counts_given(&self, queue: &Queue, outcomes: [u64; 3]) -> Counts {
        let (progress, [handled, failed, expired]) = (&self.progress, outcomes);
        let dead = progress.dead.load(Acquire);
        Counts {
            accepted: queue.accepted,
            handled,
            failed,
            expired,
            dropped: queue.dropped,
            dead,
            queued: queue.accepted - handled - failed - expired - queue.dropped - dead,
            refused: queue.refused(),
            failed_hooks: progress.failed_hooks.load(Acquire).into(),
            restarts: progress.restarts.load(Acquire).into(),
        }
    }

    pub(crate) fn peak(&self) -> u64 {
        let mut queue = self.lock();
        queue.note_depth(self.progress.taken.load(Acquire) / ONE);
        // The worker does not note the depth when it finds a single message.
        queue.peak.max(queue.accepted.min(1))
    }

    #[inline]
    pub(crate) fn set_activity(&self, activity: Activity) {
        let code = match activity {
            Activity::Idle => 0,
            Activity::Hook(hook) => 1 + hook as u32,
            Activity::Handler(route) => FIRST_HANDLER + route,
        };
        self.progress.activity.store(code, Release);
    }

    pub(crate) fn activity(&self) -> Activity {
        match self.progress.activity.load(Acquire) {
            0 => Activity::Idle,
            code @ 1..FIRST_HANDLER => Activity::Hook(HOOKS[code as usize - 1]),
            code => Activity::Handler(code - FIRST_HANDLER),
        }
    }

    /// How much has been accepted, if all of it is done with and no hook is running.
    ///
    /// The worker marks itself busy with a panic before it counts the message that caused it, so
    /// reading in the opposite order cannot see a false rest between the two.
    pub(crate) fn at_rest(&self) -> Option<u64> {
        let counts = self.counts();
        (counts.queued == 0 && self.activity() == Activity::Idle).then_some(counts.accepted)
    }

    /// Whether the engine need not wait for this mailbox. If so, its next mail lists it again.
    pub(crate) fn unlist_if_at_rest(&self) -> bool {
        let at_rest = self.at_rest();
        let mut queue = self.lock();
        let done = queue.abandoned || at_rest == Some(queue.accepted);
        queue.listed &= !done;
        done
    }
}
