//! Back-pressure across the keys of one plugin.
//!
//! A slot's capacity grows and shrinks with its depth, out of room that all the slots share. That bounds the mail of
//! the keys that are busy. To bound their number, senders wait at a gate while many keys are waiting for room.

use std::sync::Arc;
use std::task::Wake;

use super::deadlock::Wait;
use super::inner::Inner;
use super::key_room::{KeyRoom, OWN_ROOM};
use super::owner::find;
use super::permit::Permit;
use super::shared::{Mailbox, NEVER, Overflow};
use crate::sync::InstanceId;

impl Mailbox {
    /// `None` unless it is a slot. Nor does one share that drops events, or it would lose them to another key's backlog.
    fn shared_room(&self) -> Option<&KeyRoom> {
        self.config.key_room.as_deref().filter(|_| self.config.overflow == Overflow::Wait)
    }

    /// How many messages it holds before it is full.
    pub(super) fn current_capacity(&self, inner: &Inner) -> u64 {
        let most = self.config.capacity();
        if self.shared_room().is_some() { most.min(OWN_ROOM + inner.extra_room) } else { most }
    }

    /// Has a slot take or return shared room. Returns the count of `taken` at which it will have more to return.
    ///
    /// It grows when it is full and shrinks when it is a quarter full, each time to twice what it needs.
    pub(super) fn fit_room(&self, inner: &mut Inner, taken: u64) -> u64 {
        let Some(shared) = self.shared_room() else { return NEVER };
        let (most, room) = (self.config.capacity(), OWN_ROOM + inner.extra_room);
        // It needs room for its mail, for its waiters, and for the next message.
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
}

/// Whether this is a key's instance, or a part of one.
pub(crate) fn is_key(instance: InstanceId) -> bool {
    find(instance.whole()).is_some_and(|mailbox| mailbox.config.is_keyed())
}

/// Counts a key among those that are waiting for room, until this is dropped. It counts once, however many of its sends wait.
pub(crate) struct WaitingKey {
    slot: Arc<Mailbox>,
    /// Whoever waits at the plugin's gate is waiting for that room too.
    _wait: Wait,
}

/// Waking it does nothing but let go of it.
impl Wake for WaitingKey {
    fn wake(self: Arc<Self>) {}
}

impl WaitingKey {
    /// `None` unless the waiter is a key's instance, or a part of one.
    pub(crate) fn new(waiter: InstanceId, at: &Arc<Mailbox>) -> Option<Self> {
        let slot = find(waiter.whole())?;
        let shared = slot.config.key_room.as_ref()?;
        // Keys that wait for one mailbox are one step for a search. But another plugin's gate may lead back to this
        // one, and that cycle must pass through a wait that can be broken.
        let through = if at.is_stand_in() { waiter } else { at.id };
        let _wait = Wait::behind_key(shared.gate, through, at);
        let mut inner = slot.lock();
        inner.waits_for_room += 1;
        if inner.waits_for_room == 1 {
            shared.begin_wait();
        }
        drop(inner);
        Some(Self { slot, _wait })
    }

    /// Lasts until the permit has its turn or is dropped, whether or not the send is still being polled.
    pub(crate) fn until_turn(self, permit: &Permit) {
        permit.also_wake(Arc::new(self).into());
    }
}

impl Drop for WaitingKey {
    fn drop(&mut self) {
        let Some(shared) = &self.slot.config.key_room else { return };
        let mut inner = self.slot.lock();
        inner.waits_for_room -= 1;
        let may_open = inner.waits_for_room == 0 && shared.end_wait();
        drop(inner);
        if may_open && let Some(open_gate) = shared.open_gate.get() {
            open_gate();
        }
    }
}
