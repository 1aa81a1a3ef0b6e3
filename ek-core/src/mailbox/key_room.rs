//! What the keys of one plugin share, so that all their mail together is bounded.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crate::sync::InstanceId;

/// How many messages a key can always hold, if its `mailbox` is no smaller. Room for more is shared.
pub(crate) const OWN_ROOM: u64 = 8;

/// The keys share as much room as this many mailboxes have, and no less than the second number of messages.
const SHARED_MAILBOXES: u64 = 4;
const LEAST_SHARED: u64 = 4096;

/// With this many keys waiting for room elsewhere, the plugin is backed up, and its senders wait too.
const MOST_WAITING: usize = 128;

pub(crate) struct KeyRoom {
    in_use: AtomicU64,
    /// How many keys are asleep until another mailbox has room.
    waiting: AtomicUsize,
    /// The id of the mailbox where senders wait while it is backed up.
    pub(crate) gate: InstanceId,
    /// Lets those senders in.
    pub(crate) open_gate: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl KeyRoom {
    pub(crate) fn new() -> Box<Self> {
        Box::new(Self {
            in_use: AtomicU64::new(0),
            waiting: AtomicUsize::new(0),
            gate: InstanceId::new(),
            open_gate: OnceLock::new(),
        })
    }

    /// Returns how many places it has granted, which may be fewer than were wanted.
    pub(super) fn grant(&self, wanted: u64, capacity: u64) -> u64 {
        let shared = capacity.saturating_mul(SHARED_MAILBOXES).max(LEAST_SHARED);
        let granted = |in_use: u64| wanted.min(shared.saturating_sub(in_use));
        let more = |in_use| (granted(in_use) > 0).then(|| in_use + granted(in_use));
        self.in_use.fetch_update(Relaxed, Relaxed, more).map_or(0, granted)
    }

    pub(super) fn take_back(&self, places: u64) {
        self.in_use.fetch_sub(places, Relaxed);
    }

    pub(super) fn begin_wait(&self) {
        self.waiting.fetch_add(1, SeqCst);
    }

    /// Returns whether the plugin has just ceased to be backed up.
    pub(super) fn end_wait(&self) -> bool {
        self.waiting.fetch_sub(1, SeqCst) == MOST_WAITING
    }

    #[inline]
    pub(crate) fn is_backed_up(&self) -> bool {
        self.waiting.load(SeqCst) >= MOST_WAITING
    }
}
