//! Changes to files, through one inotify descriptor for the whole loop.
//!
//! A file is watched through its directory. Editors save by renaming a new file over the old, and a
//! watch on the file itself would stay with the old one.

use std::collections::{BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use super::table::{Action, Entry, News, Trigger};
use super::{EventLoop, Interest, Mode, Outcome, Registered, SourceId};

const TOKEN: usize = usize::MAX - 2;
/// Past this many changed entries, a directory is reported as a whole.
const MOST_CHANGES: usize = 1024;
/// How many events are read in one turn, so that a storm of them cannot hold up the loop.
const READS_PER_TURN: usize = 4096;

/// For each directory, the sources that want all of it (`None`) or the entry of one name.
type Watchers = HashMap<i32, HashMap<Option<OsString>, Vec<SourceId>>>;

pub(super) struct Paths {
    fd: Registered<OwnedFd>,
    watchers: Watchers,
}

/// One source's path, and what has changed since it was last dispatched.
pub(crate) struct Changes {
    path: PathBuf,
    watches: Vec<(i32, Option<OsString>)>,
    changed: BTreeSet<PathBuf>,
}

impl Changes {
    pub(super) fn is_empty(&self) -> bool {
        self.changed.is_empty()
    }

    pub(super) fn take(&mut self) -> Vec<PathBuf> {
        std::mem::take(&mut self.changed).into_iter().collect()
    }
}

/// Adds a changed path to those of the watched `root`, keeping the set bounded.
pub(crate) fn note_change(changed: &mut BTreeSet<PathBuf>, root: &Path, path: PathBuf) {
    changed.insert(if changed.len() < MOST_CHANGES { path } else { root.to_owned() });
}

impl Paths {
    fn watch(
        &mut self,
        id: SourceId,
        directory: &Path,
        name: Option<&OsStr>,
    ) -> io::Result<(i32, Option<OsString>)> {
        let entries = WatchFlags::CREATE
            | WatchFlags::DELETE
            | WatchFlags::MOVE
            | WatchFlags::MODIFY
            | WatchFlags::ATTRIB;
        let flags = entries | WatchFlags::DELETE_SELF | WatchFlags::MOVE_SELF | WatchFlags::ONLYDIR;
        let (watch, name) =
            (inotify::add_watch(&*self.fd, directory, flags)?, name.map(OsStr::to_owned));
        self.watchers.entry(watch).or_default().entry(name.clone()).or_default().push(id);
        Ok((watch, name))
    }

    pub(super) fn forget(&mut self, id: SourceId, changes: &Changes) {
        for (watch, name) in &changes.watches {
            let Some(names) = self.watchers.get_mut(watch) else { continue };
            if names.get_mut(name).is_some_and(|ids| {
                ids.retain(|it| *it != id);
                ids.is_empty()
            }) {
                names.remove(name);
            }
            if names.is_empty() {
                self.watchers.remove(watch);
                // The kernel has removed it already if the directory is gone.
                let _ = inotify::remove_watch(&*self.fd, *watch);
            }
        }
    }
}

impl EventLoop {
    /// Calls back with the paths that have been written, created, removed or renamed: the entries
    /// of `path` if it is a directory, and otherwise `path` itself, which need not exist yet.
    ///
    /// A directory is given itself if it goes away, which ends the watch, or if too much changed to list.
    pub fn add_path(
        &mut self,
        path: impl AsRef<Path>,
        mut callback: impl FnMut(&mut Self, Vec<PathBuf>) -> Outcome + 'static,
    ) -> io::Result<SourceId> {
        let path = path.as_ref();
        let changes =
            Changes { path: path.to_owned(), watches: Vec::new(), changed: BTreeSet::new() };
        let callback = move |event_loop: &mut Self, news| match news {
            News::Paths(paths) => callback(event_loop, paths),
            _ => Ok(()),
        };
        let id =
            self.add(Trigger::Path(changes), Action::Callback(Box::new(callback)), Mode::On)?;
        self.watch_path(id, path).map(|()| id).map_err(|error| {
            self.remove(id);
            io::Error::new(error.kind(), format!("cannot watch {path:?}: {error}"))
        })
    }

    fn watch_path(&mut self, id: SourceId, path: &Path) -> io::Result<()> {
        let paths = match &mut self.paths {
            Some(paths) => paths,
            none => {
                let fd = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
                none.insert(Paths {
                    fd: self.poll.register(fd, TOKEN, Interest::Read)?,
                    watchers: Watchers::new(),
                })
            }
        };
        let Some(Entry { trigger: Trigger::Path(changes), .. }) = self.table.get_mut(id) else {
            return Ok(());
        };
        if path.is_dir() {
            return paths.watch(id, path, None).map(|watch| changes.watches.push(watch));
        }
        // A link can change by being replaced, or by a change to its target.
        let target = path.is_symlink().then(|| path.canonicalize().ok()).flatten();
        for file in [Some(std::path::absolute(path)?), target].into_iter().flatten() {
            let (directory, name) =
                file.parent().zip(file.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
            changes.watches.push(paths.watch(id, directory, Some(name))?);
        }
        Ok(())
    }

    /// Hands the kernel's events to their sources, and makes the armed ones ready.
    pub(super) fn read_path_changes(&mut self) -> io::Result<()> {
        let Some(Paths { fd, watchers }) = &self.paths else { return Ok(()) };
        let mut note = |id: &SourceId, name: Option<&OsStr>| {
            let Some(Entry { trigger: Trigger::Path(changes), armed, .. }) =
                self.table.get_mut(*id)
            else {
                return;
            };
            let path = name.map_or_else(|| changes.path.clone(), |name| changes.path.join(name));
            note_change(&mut changes.changed, &changes.path, path);
            self.lists[0].extend(armed.then_some(id));
        };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(&**fd, &mut buffer);
        for reads in 0.. {
            if reads >= READS_PER_TURN && reader.is_buffer_empty() {
                break;
            }
            let event = match reader.next() {
                Err(rustix::io::Errno::AGAIN) => break,
                Err(rustix::io::Errno::INTR) => continue,
                event => event?,
            };
            let gone = ReadFlags::DELETE_SELF | ReadFlags::MOVE_SELF | ReadFlags::UNMOUNT;
            match (
                watchers.get(&event.wd()),
                event.file_name().map(|it| OsStr::from_bytes(it.to_bytes())),
            ) {
                _ if event.events().contains(ReadFlags::QUEUE_OVERFLOW) => {
                    watchers
                        .values()
                        .flat_map(HashMap::values)
                        .flatten()
                        .for_each(|id| note(id, None));
                }
                (Some(names), Some(name)) => {
                    names.get(&None).into_iter().flatten().for_each(|id| note(id, Some(name)));
                    names
                        .get(&Some(name.to_owned()))
                        .into_iter()
                        .flatten()
                        .for_each(|id| note(id, None));
                }
                (Some(names), None) if event.events().intersects(gone) => {
                    names.values().flatten().for_each(|id| note(id, None))
                }
                _ => {}
            }
        }
        Ok(())
    }
}
