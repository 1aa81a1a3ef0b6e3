//! What became of the mail, and what the actor is doing. The actor writes these without a lock, on
//! cache lines that senders leave alone.

use std::fmt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sync::{AtomicU32, AtomicU64};

/// What became of a plugin's mail.
///
/// `accepted` always equals `handled + failed + expired + dropped + dead + queued`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Counts {
    /// Messages let into the mailbox. Each task counts as one message, from its start.
    pub accepted: u64,
    /// Messages whose handler returned. A request that replies with an `Err` is handled.
    pub handled: u64,
    /// Messages whose handler panicked, and notices and events whose handler returned `Err`.
    pub failed: u64,
    /// Requests not started because the asker had given up, and timers cancelled before they ran.
    pub expired: u64,
    /// Broadcasts dropped under an [`Overflow`](crate::Overflow) policy.
    pub dropped: u64,
    /// Messages that became [dead letters](crate::DeadLetter), and tasks that were cancelled.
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

impl Counts {
    /// The messages that the actor has finished with.
    pub(crate) fn finished(&self) -> u64 {
        self.handled + self.failed + self.expired
    }
}

/// How the actor disposed of a message that it took.
#[derive(Clone, Copy)]
pub(crate) enum Outcome {
    Handled,
    Failed,
    Expired,
}

/// One route's counts that change under the mailbox's lock.
#[derive(Clone, Copy, Default)]
pub(super) struct Arrivals {
    pub(super) accepted: u64,
    pub(super) dropped: u64,
    pub(super) dead: u64,
}

/// The counts that only the actor changes, so that they need no read-modify-write. They are on cache
/// lines of their own.
pub(super) struct Outcomes(Box<[Line]>);

#[derive(Default)]
#[repr(align(64))]
struct Line([AtomicU64; Line::COUNTERS]);

impl Line {
    const COUNTERS: usize = 8;
}

impl Outcomes {
    const PER_ROUTE: usize = 3;

    pub(super) fn new(routes: usize) -> Self {
        let lines = (routes * Self::PER_ROUTE).div_ceil(Line::COUNTERS);
        Self(std::iter::repeat_with(Line::default).take(lines).collect())
    }

    #[inline]
    fn counter(&self, outcome: Outcome, route: u32) -> &AtomicU64 {
        let index = route as usize * Self::PER_ROUTE + outcome as usize;
        &self.0[index / Line::COUNTERS].0[index % Line::COUNTERS]
    }

    #[inline]
    pub(super) fn add(&self, outcome: Outcome, route: u32, messages: u64) {
        let counter = self.counter(outcome, route);
        counter.store(counter.load(Relaxed) + messages, Release);
    }

    /// Under the mailbox's lock nothing is accepted, so `queued` is one that the route really had.
    pub(super) fn with(&self, route: u32, arrivals: &Arrivals) -> Counts {
        let &Arrivals { accepted, dropped, dead } = arrivals;
        let [handled, failed, expired] = [Outcome::Handled, Outcome::Failed, Outcome::Expired]
            .map(|outcome| self.counter(outcome, route).load(Acquire));
        let queued = accepted - handled - failed - expired - dropped - dead;
        Counts { accepted, handled, failed, expired, dropped, dead, queued, ..Counts::default() }
    }
}

/// A stretch of a plugin's life outside its handlers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Hook {
    Constructor,
    Load,
    Save,
    Init,
    Start,
    Config,
    Stop,
    Drop,
    /// While it waits for orders.
    Pause,
    /// Between a panic and the restart or quarantine that follows.
    Recovery,
    /// Once it has been dropped, while what it started is ending.
    Exit,
}

impl fmt::Display for Hook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Constructor => "its constructor",
            Self::Load => "the loading of its stored state",
            Self::Save => "the writing of its state",
            Self::Init => "`on_init`",
            Self::Start => "`on_start`",
            Self::Config => "`on_config`",
            Self::Pause => "a pause for a replacement or a reload",
            Self::Stop => "`on_stop`",
            Self::Drop => "its `Drop`",
            Self::Recovery => "recovery from a panic",
            Self::Exit => "its wait for tasks, producers or replies to end",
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

/// An [`Activity`] that other threads can read.
#[derive(Default)]
pub(super) struct AtomicActivity(AtomicU32);

impl AtomicActivity {
    const HOOKS: [Hook; 11] = [
        Hook::Constructor,
        Hook::Load,
        Hook::Save,
        Hook::Init,
        Hook::Start,
        Hook::Config,
        Hook::Stop,
        Hook::Drop,
        Hook::Pause,
        Hook::Recovery,
        Hook::Exit,
    ];
    const FIRST_HANDLER: u32 = 1 + Self::HOOKS.len() as u32;

    #[inline]
    pub(super) fn set(&self, activity: Activity) {
        let code = match activity {
            Activity::Idle => 0,
            Activity::Hook(hook) => 1 + hook as u32,
            Activity::Handler(route) => Self::FIRST_HANDLER + route,
        };
        self.0.store(code, Release);
    }

    pub(super) fn get(&self) -> Activity {
        match self.0.load(Acquire) {
            0 => Activity::Idle,
            code if code < Self::FIRST_HANDLER => Activity::Hook(Self::HOOKS[code as usize - 1]),
            code => Activity::Handler(code - Self::FIRST_HANDLER),
        }
    }
}
