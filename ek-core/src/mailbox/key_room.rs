//! What the keys of one plugin share, so that all their mail together is bounded. This is plain data.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use crossbeam_utils::atomic::AtomicCell;

use crate::sync::InstanceId;

/// How many messages a key can always hold, if its `mailbox` is no smaller. Room for more is shared.
pub(crate) const OWN_ROOM: u64 = 8;

/// The keys share as much room as this many mailboxes have, and no less than the second number of messages.
const SHARED_MAILBOXES: u64 = 4;
const LEAST_SHARED: u64 = 4096;

/// With this many keys waiting for room elsewhere, their senders wait too.
const MOST_WAITING: usize = 128;

#[derive(Default)]
pub(crate) struct KeyRoom {
    in_use: AtomicU64,
    /// How many keys are asleep until another mailbox has room.
    waiting: AtomicUsize,
    /// The mailbox that the latest of those is waiting for.
    waiting_at: AtomicCell<Option<InstanceId>>,
}

impl KeyRoom {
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

    pub(super) fn begin_wait(&self, at: InstanceId) {
        self.waiting_at.store(Some(at));
        self.waiting.fetch_add(1, Relaxed);
    }

    pub(super) fn end_wait(&self) {
        self.waiting.fetch_sub(1, Relaxed);
    }

    /// A mailbox that is holding keys up, if too many are waiting.
    #[inline]
    pub(super) fn bottleneck(&self) -> Option<InstanceId> {
        if self.waiting.load(Relaxed) < MOST_WAITING { None } else { self.waiting_at.load() }
    }
}
