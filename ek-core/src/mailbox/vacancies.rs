//! The requests that are queued in a pool, and are to hear when an instance becomes idle.
//!
//! Each such instance wakes one asker, and one that cannot use the news passes it on. An asker that is not being
//! polled cannot do even that, so the watchdog wakes them all if it finds an instance idle.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::Waker;

use crate::message::oneshot;
use crate::sync::{lock, next_serial, wake_safely};

#[derive(Default)]
pub(crate) struct Vacancies {
    /// In the order that they came.
    seekers: Mutex<BTreeMap<u64, (oneshot::Sender, Waker)>>,
    /// A seeker sets this before it looks at the mailboxes, and an instance reads it after it has parked. Both
    /// take that mailbox's lock in between, so one sees the other.
    has_seekers: AtomicBool,
}

impl Vacancies {
    /// Wakes the first seeker whose request is still wanted.
    pub(crate) fn announce(&self) {
        while self.has_seekers.load(Relaxed) {
            let mut seekers = lock(&self.seekers);
            let first = seekers.pop_first();
            self.has_seekers.store(!seekers.is_empty(), Relaxed);
            drop(seekers);
            if let Some((_, (asker, waker))) = first
                && asker.is_wanted()
            {
                return wake_safely(waker);
            }
        }
    }

    pub(crate) fn announce_to_all(&self) {
        let seekers = std::mem::take(&mut *lock(&self.seekers));
        for (_, waker) in seekers.into_values() {
            wake_safely(waker);
        }
    }

    pub(crate) fn seeker(self: &Arc<Self>, asker: oneshot::Sender) -> Seeker {
        Seeker { vacancies: self.clone(), asker, serial: next_serial(), passes_on: false }
    }
}

/// One request's place among those that want an idle instance.
pub(crate) struct Seeker {
    vacancies: Arc<Vacancies>,
    asker: oneshot::Sender,
    serial: u64,
    passes_on: bool,
}

impl Seeker {
    /// Returns whether to look for an idle instance: at the first call, and after each announcement.
    /// Either way, `waker` fires at the next.
    pub(crate) fn should_look(&self, waker: &Waker) -> bool {
        let entry = (self.asker, waker.clone());
        let mut seekers = lock(&self.vacancies.seekers);
        let earlier = seekers.insert(self.serial, entry);
        self.vacancies.has_seekers.store(true, Relaxed);
        drop(seekers);
        earlier.is_none()
    }

    /// Gives up its place, and leaves the idle instance to the next.
    pub(crate) fn pass_on(mut self) {
        self.passes_on = true;
    }
}

impl Drop for Seeker {
    fn drop(&mut self) {
        let entry = lock(&self.vacancies.seekers).remove(&self.serial);
        let has_unread_news = entry.is_none();
        if self.passes_on || has_unread_news {
            self.vacancies.announce();
        }
    }
}
