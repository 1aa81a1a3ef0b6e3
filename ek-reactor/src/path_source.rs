//! Watched paths as sources of the loop: adding one, and making it ready when it changes.

use std::collections::HashSet;
use std::io::{self, ErrorKind::NotADirectory, ErrorKind::NotFound};
use std::path::{Path, PathBuf};

use crate::event_loop::{Action, Payload};
use crate::paths::{Changes, Paths};
use crate::source::CallbackResult;
use crate::table::Trigger;
use crate::{EventLoop, Mode, SourceId};

impl EventLoop {
    /// Calls back with the paths that have been written, created, removed or renamed: the entries
    /// of `path` if it is a directory, and otherwise `path` itself, which need not exist yet.
    ///
    /// `path` itself is given if it, or a directory or link on the way to it, is replaced, goes or
    /// comes back, and if too much changed to list. The watch stays with the path.
    ///
    /// # Errors
    /// If the path's directory does not exist, or cannot be watched.
    pub fn add_path(
        &mut self,
        path: impl AsRef<Path>,
        mut callback: impl FnMut(&mut Self, Vec<PathBuf>) -> CallbackResult + 'static,
    ) -> io::Result<SourceId> {
        let path = path.as_ref();
        let failed = |error: io::Error| {
            io::Error::new(error.kind(), format!("cannot watch {path:?}: {error}"))
        };
        let changes = Changes::new(path).map_err(failed)?;
        let callback = move |event_loop: &mut Self, payload| match payload {
            Payload::Paths(paths) => callback(event_loop, paths),
            _ => Ok(()),
        };
        let id =
            self.add(Trigger::Path(changes), Action::Callback(Box::new(callback)), Mode::On)?;
        if let Err(error) = self.watch_path(id) {
            self.remove(id);
            return Err(failed(error));
        }
        Ok(id)
    }

    fn watch_path(&mut self, id: SourceId) -> io::Result<()> {
        let paths = match &mut self.paths {
            Some(paths) => paths,
            None => self.paths.insert(Paths::new(&self.poll)?),
        };
        match self.table.get_mut(id).map(|entry| &mut entry.trigger) {
            Some(Trigger::Path(changes)) => paths.follow(id, changes),
            _ => Ok(()),
        }
    }

    /// Hands the system's events to their sources, and makes the armed ones ready.
    pub(crate) fn read_path_changes(&mut self) -> io::Result<()> {
        let Some(paths) = &self.paths else { return Ok(()) };
        // Sources whose path may lead elsewhere now, so that names from the old place would be
        // false.
        let mut stale = HashSet::new();
        paths.read_events(|id, name, replaced| {
            if stale.contains(&id) {
                return;
            }
            if replaced {
                stale.insert(id);
            }
            if let Some(entry) = self.table.get_mut(id)
                && let Trigger::Path(changes) = &mut entry.trigger
            {
                changes.note(name);
                if entry.armed {
                    self.lists.defer.insert(id);
                }
            }
        })?;
        for id in stale {
            if let Err(error) = self.watch_path(id)
                && !matches!(error.kind(), NotFound | NotADirectory)
            {
                self.fail(id, format!("its path can no longer be watched: {error}"));
            }
        }
        Ok(())
    }
}
