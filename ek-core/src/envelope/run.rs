//! Events of one type in a row, which every subscriber's mailbox holds as a single entry.
//!
//! While a run is open, publishing one more event touches the run and no mailbox.
//!
//! Invariant: an open run is the last entry of every mailbox that holds it, and no worker has taken
//! it. Whoever would change either seals it first, under that mailbox's lock. So an event added to
//! it comes after all earlier mail and before all later, and its workers have already been woken.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use super::Broadcast;
use crate::base::guard::discard;
use crate::base::sync::Lock;

/// A run of any type.
pub(crate) trait Run: Any + Send + Sync {
    /// Returns the final number of events.
    fn seal(&self) -> u32;
}

struct Events<T> {
    /// Empty once sealed.
    open: Lock<Vec<T>>,
    sealed: OnceLock<Vec<T>>,
}

impl<T: Broadcast> Run for Events<T> {
    fn seal(&self) -> u32 {
        let freeze = || {
            let mut open = self.open.lock();
            self.sealed.get_or_init(|| std::mem::take(&mut open))
        };
        self.sealed.get().unwrap_or_else(freeze).len() as u32
    }
}

impl<T> Drop for Events<T> {
    /// One by one, since a second panic during the first would end the process.
    fn drop(&mut self) {
        let open = std::mem::take(&mut *self.open.lock());
        open.into_iter().chain(self.sealed.take().into_iter().flatten()).for_each(discard);
    }
}

impl dyn Run {
    pub(crate) fn open<T: Broadcast>(first: T, capacity: u32) -> Arc<Self> {
        let mut events = Vec::with_capacity(capacity as usize);
        events.push(first);
        Arc::new(Events { open: Lock::new(events), sealed: OnceLock::new() })
    }

    /// Adds the event that `take` gives, unless the run is sealed.
    #[inline(always)]
    pub(crate) fn push<T: 'static>(&self, take: impl FnOnce() -> T) -> bool {
        let open = self.events().map(|events| events.open.lock());
        open.filter(|open| !open.is_empty()).map(|mut open| open.push(take())).is_some()
    }

    #[inline(always)]
    fn events<T: 'static>(&self) -> Option<&Events<T>> {
        (self as &dyn Any).downcast_ref()
    }
}

/// The part of a run that one subscriber has yet to handle.
#[derive(Clone)]
pub(crate) struct Stretch {
    pub(crate) run: Arc<dyn Run>,
    pub(crate) next: u32,
    /// Right once the run is sealed.
    pub(crate) end: u32,
}

impl Stretch {
    #[inline(always)]
    pub(crate) fn event<T: 'static>(&self) -> Option<&T> {
        self.run.events()?.sealed.get()?.get(self.next as usize)
    }
}
