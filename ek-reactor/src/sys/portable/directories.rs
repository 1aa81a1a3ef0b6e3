//! Changes to directories' entries, through the `notify` crate and its thread.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use notify::event::ModifyKind;
use notify::{Config, Event, EventKind, RecursiveMode, Watcher};

use crate::Poll;
use crate::change::{Change, DirectoryId};
use crate::sys::Bell;

/// A watch on a directory near the root would hear of, or even open, far too much.
pub(crate) const WATCHES_ALL_THE_WAY: bool = false;
/// How many events may wait for the loop. Any more are reported as lost.
const MOST_WAITING: usize = 16_384;

/// How often the BSDs look at each directory.
const BETWEEN_LOOKS: Duration = Duration::from_millis(500);

#[cfg(any(windows, target_os = "macos"))]
type SystemWatcher = notify::RecommendedWatcher;
/// kqueue says nothing of the entries of a directory.
#[cfg(not(any(windows, target_os = "macos")))]
type SystemWatcher = notify::PollWatcher;

/// It is equal for all the names of one entry. Windows and macOS take no notice of letter case.
pub(crate) fn name_key(name: &OsStr) -> OsString {
    match name.to_str() {
        Some(text) if cfg!(any(windows, target_vendor = "apple")) => text.to_lowercase().into(),
        _ => name.to_owned(),
    }
}

pub(crate) struct Directories {
    watcher: SystemWatcher,
    /// By each one's canonical path, which has the letter case that the volume keeps.
    ids: HashMap<PathBuf, DirectoryId>,
    paths: HashMap<DirectoryId, PathBuf>,
    /// Those that are watched, and have not been replaced since.
    current: RefCell<HashSet<DirectoryId>>,
    last_id: DirectoryId,
    waiting: Arc<Mutex<Waiting>>,
    bell: Bell,
}

#[derive(Default)]
struct Waiting {
    events: Vec<Event>,
    has_lost_some: bool,
}

fn to_io(error: notify::Error) -> io::Error {
    match error.kind {
        notify::ErrorKind::Io(error) => error,
        notify::ErrorKind::PathNotFound => io::ErrorKind::NotFound.into(),
        _ => io::Error::other(error),
    }
}

impl Directories {
    pub(crate) fn new(poll: &Poll, token: usize) -> io::Result<Self> {
        let (bell, waiting) = (Bell::new(poll, token)?, Arc::<Mutex<Waiting>>::default());
        let (ringer, shared) = (bell.ringer(), waiting.clone());
        let hear = move |event: notify::Result<Event>| {
            let mut waiting = shared.lock().unwrap_or_else(PoisonError::into_inner);
            match event {
                Ok(event) if event.kind.is_access() => return,
                Ok(event) if !event.need_rescan() && waiting.events.len() < MOST_WAITING => {
                    waiting.events.push(event);
                }
                _ => waiting.has_lost_some = true,
            }
            drop(waiting);
            ringer.ring();
        };
        let config = Config::default().with_poll_interval(BETWEEN_LOOKS);
        let watcher = SystemWatcher::new(hear, config).map_err(to_io)?;
        let (ids, paths, current) = Default::default();
        Ok(Self { watcher, ids, paths, current, last_id: 0, waiting, bell })
    }

    /// One that is watched already is left as it is unless it was replaced, since a new watch loses
    /// the events that the old one has yet to give.
    pub(crate) fn add(&mut self, directory: &Path, _wants_writes: bool) -> io::Result<DirectoryId> {
        if !directory.metadata()?.is_dir() {
            return Err(io::ErrorKind::NotADirectory.into());
        }
        let directory = directory.canonicalize()?;
        let id = *self.ids.entry(directory.clone()).or_insert_with(|| {
            self.last_id = self.last_id.wrapping_add(1);
            self.last_id
        });
        let path = self.paths.entry(id).or_insert(directory);
        if !self.current.get_mut().contains(&id) {
            self.watcher.watch(path, RecursiveMode::NonRecursive).map_err(to_io)?;
            self.current.get_mut().insert(id);
        }
        Ok(id)
    }

    pub(crate) fn remove(&mut self, directory: DirectoryId) {
        if let Some(path) = self.paths.remove(&directory) {
            self.ids.remove(&path);
            self.current.get_mut().remove(&directory);
            // It is no longer watched if it has gone.
            let _ = self.watcher.unwatch(&path);
        }
    }

    pub(crate) fn read(&self, mut changed: impl FnMut(Change<'_>)) -> io::Result<()> {
        self.bell.silence();
        let waiting =
            std::mem::take(&mut *self.waiting.lock().unwrap_or_else(PoisonError::into_inner));
        let id_of = |path: &Path| self.ids.get(path).copied();
        for Event { kind, paths, .. } in &waiting.events {
            let is_moved = matches!(kind, EventKind::Modify(ModifyKind::Name(_)));
            let is_replaced = is_moved || !kind.is_modify();
            for path in paths {
                // A directory counts as written whenever an entry of it changes.
                let is_watched = id_of(path).is_some();
                if is_watched && is_replaced {
                    self.current.borrow_mut().retain(|id| !self.paths[id].starts_with(path));
                }
                if let (Some(directory), Some(name)) =
                    (path.parent().and_then(id_of), path.file_name())
                    && (is_replaced || !is_watched)
                {
                    changed(Change::Entry { directory, name, is_replaced });
                }
                if let Some(directory) = id_of(path).filter(|_| is_moved || kind.is_remove()) {
                    changed(Change::Gone(directory));
                }
            }
        }
        if waiting.has_lost_some {
            self.current.borrow_mut().clear();
            changed(Change::Unknown);
        }
        Ok(())
    }
}
