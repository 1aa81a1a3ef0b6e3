//! The requests that are queued in a pool, and are to hear when an instance becomes idle. Each such instance wakes the
//! one that has listened for longest. A listener that cannot use the news passes it on.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::Waker;

use crate::sync::{lock, next_serial, wake_safely};

#[derive(Default)]
pub(crate) struct Vacancies {
    listeners: Mutex<BTreeMap<u64, Waker>>,
    /// A listener sets this before it looks at the mailboxes, and an instance reads it after it has parked. Both
    /// take that mailbox's lock in between, so one sees the other.
    has_listeners: AtomicBool,
}

impl Vacancies {
    /// An instance has become idle.
    pub(crate) fn announce(&self) {
        if !self.has_listeners.load(Relaxed) {
            return;
        }
        let mut listeners = lock(&self.listeners);
        let first = listeners.pop_first();
        self.has_listeners.store(!listeners.is_empty(), Relaxed);
        drop(listeners);
        if let Some((_, waker)) = first {
            wake_safely(waker);
        }
    }

    /// A listener that has news at its first [`poll`](VacancyListener::poll).
    pub(crate) fn listener(self: &Arc<Self>) -> VacancyListener {
        VacancyListener { vacancies: self.clone(), serial: next_serial() }
    }
}

pub(crate) struct VacancyListener {
    vacancies: Arc<Vacancies>,
    serial: u64,
}

impl VacancyListener {
    /// Returns whether an instance may have become idle since the last call. It listens on in either case.
    pub(crate) fn poll(&self, waker: &Waker) -> bool {
        let waker = waker.clone();
        let mut listeners = lock(&self.vacancies.listeners);
        let earlier = listeners.insert(self.serial, waker);
        self.vacancies.has_listeners.store(true, Relaxed);
        drop(listeners);
        earlier.is_none()
    }

    /// Stops listening, and leaves an idle instance to the next.
    pub(crate) fn pass_on(self) {
        let _waker = lock(&self.vacancies.listeners).remove(&self.serial);
    }
}

impl Drop for VacancyListener {
    fn drop(&mut self) {
        let waker = lock(&self.vacancies.listeners).remove(&self.serial);
        if waker.is_none() {
            self.vacancies.announce();
        }
    }
}
