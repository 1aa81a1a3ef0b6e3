//! Back-pressure across the keys of one plugin.
//!
//! A slot's capacity grows and shrinks with its depth, out of room that all the slots share. That bounds the mail of
//! the keys that are busy. To bound their number, senders queue behind them once many are waiting for room. Either way
//! a sender waits at one real mailbox, so deadlock detection has nothing new to know.

use std::sync::Arc;

use super::inner::Inner;
use super::key_room::OWN_ROOM;
use super::owner::find;
use super::shared::{Mailbox, NEVER};
use crate::sync::InstanceId;

impl Mailbox {
    /// How many messages it holds before it is full.
    pub(super) fn capacity(&self, inner: &Inner) -> u64 {
        let most = self.config.capacity();
        if self.config.key_room.is_some() { most.min(OWN_ROOM + inner.extra_room) } else { most }
    }

    /// Has a slot take or return shared room. Returns the count of `taken` at which it will have more to return.
    pub(super) fn fit_room(&self, inner: &mut Inner, taken: u64) -> u64 {
        let Some(shared) = &self.config.key_room else { return NEVER };
        let (most, room) = (self.config.capacity(), OWN_ROOM + inner.extra_room);
        let needed = inner.claimed() - taken + inner.waiters.waiting.len() as u64 + 1;
        let fitting = (2 * needed).min(most).max(OWN_ROOM);
        if needed > room && fitting > room {
            inner.extra_room += shared.grant(fitting - room, most);
        } else if needed <= room / 4 && fitting < room {
            shared.take_back(room - fitting);
            inner.extra_room -= room - fitting;
        }
        match inner.extra_room {
            0 => NEVER,
            extra => taken + needed.saturating_sub((OWN_ROOM + extra) / 4).max(1),
        }
    }

    /// For a keyed plugin. The mailbox where its senders are to wait, if many of its keys are waiting for room.
    #[inline]
    pub(crate) fn bottleneck(&self) -> Option<Arc<Self>> {
        find(self.config.key_room.as_ref()?.bottleneck()?)
    }
}

/// Counts a key among those that are waiting for room. It counts once, however many of its sends wait.
pub(crate) struct WaitingKey(Arc<Mailbox>);

impl WaitingKey {
    /// `None` unless the waiter is a key's instance, or a part of one.
    pub(crate) fn new(waiter: InstanceId, at: &Mailbox) -> Option<Self> {
        let slot = find(waiter.whole())?;
        let shared = slot.config.key_room.as_ref()?;
        let mut inner = slot.lock();
        inner.waits_for_room += 1;
        if inner.waits_for_room == 1 {
            shared.begin_wait(at.id);
        }
        drop(inner);
        Some(Self(slot))
    }
}

impl Drop for WaitingKey {
    fn drop(&mut self) {
        let mut inner = self.0.lock();
        inner.waits_for_room -= 1;
        if let (0, Some(shared)) = (inner.waits_for_room, &self.0.config.key_room) {
            shared.end_wait();
        }
    }
}
