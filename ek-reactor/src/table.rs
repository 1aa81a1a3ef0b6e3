//! The loop's sources. A key is reused, and an id never is.

use std::time::Duration;

use slab::Slab;

use crate::descriptor::Descriptor;
use crate::paths::Changes;
use crate::sys::{Exit, Signal};
use crate::timers::Schedule;
use crate::{Mode, SourceId};

/// What makes a source ready.
pub(crate) enum Trigger {
    Descriptor(Descriptor),
    Timer(Schedule),
    Signal(Cursor),
    Child(Exit),
    Path(Changes),
    /// The start of an iteration.
    Defer,
    /// The end of an iteration in which something else ran.
    Post,
    Exit,
}

/// One source's place among the arrivals of its signal.
pub(crate) struct Cursor {
    pub(crate) signal: Signal,
    pub(crate) taken: u64,
}

impl Cursor {
    pub(crate) fn is_behind(&self) -> bool {
        self.taken < self.signal.arrivals()
    }
}

pub(crate) struct RateLimit {
    pub(crate) burst: u32,
    pub(crate) interval: Duration,
    /// On the monotonic clock.
    pub(crate) window_ends: Duration,
    pub(crate) used: u32,
}

/// One source. `A` is what the loop runs for it, which the table never looks into.
pub(crate) struct Entry<A> {
    pub(crate) serial: u64,
    pub(crate) trigger: Trigger,
    /// `None` while it is being dispatched.
    pub(crate) action: Option<A>,
    pub(crate) priority: i32,
    pub(crate) mode: Mode,
    /// It is in the poll, the timer queue or the list for its trigger.
    pub(crate) armed: bool,
    /// It has used up its rate limit, and is in the timer queue for the end of the window.
    pub(crate) throttled: bool,
    /// It has no use once it has gone off by running, and is then removed.
    pub(crate) transient: bool,
    pub(crate) limit: Option<Box<RateLimit>>,
}

pub(crate) struct Table<A> {
    entries: Slab<Entry<A>>,
}

impl<A> Table<A> {
    pub(crate) fn new() -> Self {
        Self { entries: Slab::new() }
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn insert(&mut self, entry: Entry<A>) -> SourceId {
        let serial = entry.serial;
        SourceId { serial, key: self.entries.insert(entry) as u32 }
    }

    #[inline]
    pub(crate) fn get(&self, id: SourceId) -> Option<&Entry<A>> {
        self.entries.get(id.key()).filter(|entry| entry.serial == id.serial)
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, id: SourceId) -> Option<&mut Entry<A>> {
        self.entries.get_mut(id.key()).filter(|entry| entry.serial == id.serial)
    }

    /// The source that has this key now.
    #[inline]
    pub(crate) fn by_key(&self, key: usize) -> Option<(SourceId, &Entry<A>)> {
        let entry = self.entries.get(key)?;
        Some((entry.id(key), entry))
    }

    pub(crate) fn ids(&self) -> Vec<SourceId> {
        self.entries.iter().map(|(key, entry)| entry.id(key)).collect()
    }

    pub(crate) fn remove(&mut self, id: SourceId) -> Option<Entry<A>> {
        self.get(id)?;
        self.entries.try_remove(id.key())
    }
}

impl<A> Entry<A> {
    fn id(&self, key: usize) -> SourceId {
        SourceId { serial: self.serial, key: key as u32 }
    }
}
