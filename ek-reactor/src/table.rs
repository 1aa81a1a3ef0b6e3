//! The loop's sources. A place is reused, and an id never is.

use std::os::fd::RawFd;
use std::time::Duration;

use super::timers::Schedule;
use super::{EventLoop, Interest, Mode, Outcome, Source, SourceId};

/// What makes a source ready.
pub(super) enum Trigger {
    Descriptor(RawFd, Interest),
    Timer(Schedule),
    #[cfg(target_os = "linux")]
    Path(super::paths::Changes),
    /// The start of a turn.
    Defer,
    /// The end of a turn in which something else ran.
    Post,
    Exit,
}

/// What a source has to tell.
pub(super) enum News {
    Missed(u64),
    #[cfg(target_os = "linux")]
    Paths(Vec<std::path::PathBuf>),
    None,
}

pub(super) type Callback = Box<dyn FnMut(&mut EventLoop, News) -> Outcome>;

pub(super) enum Action {
    Source(Box<dyn Source>),
    Callback(Callback),
}

pub(super) struct RateLimit {
    pub(super) burst: u32,
    pub(super) interval: Duration,
    /// On the monotonic clock.
    pub(super) window_ends: Duration,
    pub(super) used: u32,
}

pub(super) struct Entry {
    pub(super) serial: u64,
    pub(super) trigger: Trigger,
    /// `None` while it is being dispatched.
    pub(super) action: Option<Action>,
    pub(super) priority: i32,
    pub(super) mode: Mode,
    /// It is in the poll, the timer queue or the list for its trigger.
    pub(super) armed: bool,
    /// It has used up its rate limit, and is in the timer queue for the end of the window.
    pub(super) resting: bool,
    /// It has no use once it has gone off by running, and is then removed.
    pub(super) transient: bool,
    pub(super) limit: Option<Box<RateLimit>>,
}

#[derive(Default)]
pub(super) struct Table {
    entries: Vec<Option<Entry>>,
    vacant: Vec<u32>,
}

impl Table {
    pub(super) fn len(&self) -> usize {
        self.entries.len() - self.vacant.len()
    }

    pub(super) fn insert(&mut self, entry: Entry) -> SourceId {
        let place = self.vacant.pop().unwrap_or_else(|| {
            self.entries.push(None);
            self.entries.len() as u32 - 1
        });
        SourceId { serial: self.entries[place as usize].insert(entry).serial, place }
    }

    #[inline]
    pub(super) fn get(&self, id: SourceId) -> Option<&Entry> {
        self.at(id.place as usize).map(|(_, entry)| entry).filter(|entry| entry.serial == id.serial)
    }

    #[inline]
    pub(super) fn get_mut(&mut self, id: SourceId) -> Option<&mut Entry> {
        self.entries.get_mut(id.place as usize)?.as_mut().filter(|entry| entry.serial == id.serial)
    }

    #[inline]
    pub(super) fn at(&self, place: usize) -> Option<(SourceId, &Entry)> {
        let entry = self.entries.get(place)?.as_ref()?;
        Some((SourceId { serial: entry.serial, place: place as u32 }, entry))
    }

    pub(super) fn ids(&self) -> Vec<SourceId> {
        (0..self.entries.len()).filter_map(|place| self.at(place)).map(|(id, _)| id).collect()
    }

    pub(super) fn remove(&mut self, id: SourceId) -> Option<Entry> {
        self.get(id)?;
        self.vacant.push(id.place);
        self.entries[id.place as usize].take()
    }
}
