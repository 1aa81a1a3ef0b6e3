//! Changes to directories' entries, through the `notify` crate and its thread.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use notify::event::ModifyKind;
use notify::{Event, EventKind, RecommendedWatcher, RecursiveMode, Watcher};

use crate::Poll;
use crate::change::{Change, DirectoryId};
use crate::sys::Bell;

/// A watch on a directory near the root would hear of, or even open, far too much.
pub(crate) const WATCHES_ALL_THE_WAY: bool = false;
/// How many events may wait for the loop. Any more are reported as lost.
const MOST_WAITING: usize = 16_384;

/// It is equal for all the names of one entry. Windows and macOS take no notice of letter case.
pub(crate) fn name_key(name: &OsStr) -> OsString {
    match name.to_str() {
        Some(text) if cfg!(any(windows, target_vendor = "apple")) => text.to_lowercase().into(),
        _ => name.to_owned(),
    }
}

pub(crate) struct Directories {
    watcher: RecommendedWatcher,
    /// By the key of each one's path.
    ids: HashMap<OsString, DirectoryId>,
    paths: HashMap<DirectoryId, PathBuf>,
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
        let watcher = notify::recommended_watcher(hear).map_err(to_io)?;
        Ok(Self { watcher, ids: HashMap::new(), paths: HashMap::new(), last_id: 0, waiting, bell })
    }

    /// One that is watched already is watched anew, since its path may lead elsewhere by now.
    pub(crate) fn add(&mut self, directory: &Path, _wants_writes: bool) -> io::Result<DirectoryId> {
        if !directory.metadata()?.is_dir() {
            return Err(io::ErrorKind::NotADirectory.into());
        }
        let id = *self.ids.entry(name_key(directory.as_os_str())).or_insert_with(|| {
            self.last_id = self.last_id.wrapping_add(1);
            self.last_id
        });
        let path = self.paths.entry(id).or_insert_with(|| directory.to_owned());
        self.watcher.watch(path, RecursiveMode::NonRecursive).map_err(to_io)?;
        Ok(id)
    }

    pub(crate) fn remove(&mut self, directory: DirectoryId) {
        if let Some(path) = self.paths.remove(&directory) {
            self.ids.remove(&name_key(path.as_os_str()));
            // It is no longer watched if it has gone.
            let _ = self.watcher.unwatch(&path);
        }
    }

    pub(crate) fn read(&self, mut changed: impl FnMut(Change<'_>)) -> io::Result<()> {
        self.bell.silence();
        let waiting =
            std::mem::take(&mut *self.waiting.lock().unwrap_or_else(PoisonError::into_inner));
        let id_of = |path: &Path| self.ids.get(&name_key(path.as_os_str())).copied();
        for Event { kind, paths, .. } in &waiting.events {
            let is_moved = matches!(kind, EventKind::Modify(ModifyKind::Name(_)));
            let is_replaced = is_moved || !kind.is_modify();
            for path in paths {
                // A directory counts as written whenever an entry of it changes.
                let is_watched = id_of(path).is_some();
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
            changed(Change::Unknown);
        }
        Ok(())
    }
}
