//! The senders that are waiting for room, first come first. This is plain data, behind the mailbox's
//! lock.
//!
//! A waiter may leave its message here. That is let in the moment its turn comes, so others cannot
//! pass it while its sender wakes. A broadcast cannot do that, since it enters many mailboxes or
//! none. Nor can an awaited notice, since dropping its future must mean that it was not sent. For
//! those a place is reserved, and they send for themselves.

use std::collections::BTreeMap;
use std::task::Waker;
use std::time::{Duration, Instant};

use crate::message::Mail;
use crate::runtime::Current;

/// Later waiters have greater ones.
pub(super) type WaiterId = u64;

pub(super) struct WaitingSender {
    pub(super) mail: Option<Mail>,
    pub(super) sender: Current,
    pub(super) waker: Option<Waker>,
    pub(super) also_wakes: Option<Waker>,
    /// When it began to wait, until the alarm for a long wait has been raised.
    pub(super) since: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Waiters {
    pub(super) waiting: BTreeMap<WaiterId, WaitingSender>,
    /// The messages of those who are to send for themselves after all.
    pub(super) returned: BTreeMap<WaiterId, Mail>,
    /// Those who have had their turn and have yet to send. Each has a place reserved. The value says
    /// whether [`expire_reservations`](Self::expire_reservations) has seen it.
    pub(super) reservations: BTreeMap<WaiterId, bool>,
    /// One of them wants the first free place, and not only enough to be worth waking for.
    pub(super) impatient: bool,
    last_id: WaiterId,
}

impl Waiters {
    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(super) fn add(&mut self, mail: Option<Mail>, now: Instant) -> WaiterId {
        self.last_id += 1;
        self.waiting.insert(
            self.last_id,
            WaitingSender {
                mail,
                sender: Current::get(),
                waker: None,
                also_wakes: None,
                since: Some(now),
            },
        );
        self.last_id
    }

    /// Lets a waiter that has left `waiting` send for itself. Returns its wakers.
    pub(super) fn reserve(
        &mut self,
        id: WaiterId,
        waiter: WaitingSender,
    ) -> impl Iterator<Item = Waker> + use<> {
        self.reservations.insert(id, false);
        if let Some(mail) = waiter.mail {
            self.returned.insert(id, mail);
        }
        waiter.also_wakes.into_iter().chain(waiter.waker)
    }

    /// How many places are reserved.
    pub(super) fn reserved(&self) -> u64 {
        self.reservations.len() as u64
    }

    /// Frees the places that were already reserved at the last call.
    pub(super) fn expire_reservations(&mut self) {
        self.reservations.retain(|_, seen| !std::mem::replace(seen, true));
    }

    /// How many have newly been waiting for longer than `limit`.
    pub(super) fn count_overdue(&mut self, limit: Duration, now: Instant) -> usize {
        let waiters = self.waiting.values_mut();
        waiters.filter_map(|waiter| waiter.since.take_if(|since| now - *since >= limit)).count()
    }

    pub(super) fn shrink(&mut self) {
        if self.waiting.is_empty() && self.returned.is_empty() && self.reservations.is_empty() {
            self.reservations = BTreeMap::new();
            self.waiting = BTreeMap::new();
            self.returned = BTreeMap::new();
        }
    }
}
