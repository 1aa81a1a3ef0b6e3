//! Changes to files, through one inotify descriptor for the whole loop.
//!
//! A file is watched through its directory. Editors save by renaming a new file over the old, and a
//! watch on the file itself would stay with the old one. The same goes for each directory and link
//! on the way to it, so all of them are watched, and the path is traced anew when one is replaced.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind::NotADirectory, ErrorKind::NotFound};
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

/// As many links as Linux follows in one path.
const MOST_LINKS: usize = 40;

/// For each directory, the sources that want all of it (`None`) or the entry of one name.
type Watchers = HashMap<i32, HashMap<Option<OsString>, Vec<SourceId>>>;

pub(super) struct Paths {
    fd: Registered<OwnedFd>,
    watchers: Watchers,
}

/// One source's path, and what has changed since it was last dispatched.
pub(crate) struct Changes {
    path: PathBuf,
    /// Fixed when the watch is made, since the working directory may change.
    absolute: PathBuf,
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
pub fn note_change(changed: &mut BTreeSet<PathBuf>, root: &Path, path: PathBuf) {
    changed.insert(if changed.len() < MOST_CHANGES { path } else { root.to_owned() });
}

/// Each directory that is looked in on the way to `absolute` and the name looked for, and the end.
fn trace(absolute: &Path) -> (Vec<(PathBuf, OsString)>, PathBuf) {
    let backwards = |path: &Path| path.iter().rev().map(OsStr::to_owned).collect::<Vec<_>>();
    let (mut steps, mut at, mut left) = (Vec::new(), PathBuf::new(), backwards(absolute));
    let mut links = 0;
    while let Some(name) = left.pop() {
        match name.to_str() {
            Some("/") => at = name.into(),
            Some(".") => {}
            Some("..") => _ = at.pop(),
            _ => {
                let next = at.join(&name);
                steps.push((at.clone(), name));
                match next.read_link() {
                    Ok(target) if links < MOST_LINKS => {
                        links += 1;
                        left.extend(backwards(&target));
                    }
                    _ => at = next,
                }
            }
        }
    }
    (steps, at)
}

impl Paths {
    /// Watches as much of the way to a path as exists now. Fails if the last directory does not.
    fn follow(&mut self, id: SourceId, changes: &mut Changes) -> io::Result<()> {
        self.forget(id, changes);
        changes.watches.clear();
        let replaced = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        let changed = replaced | WatchFlags::MODIFY | WatchFlags::ATTRIB;
        let mut watch = |directory: &Path, name: Option<OsString>, flags| {
            let flags = flags | WatchFlags::ONLYDIR | WatchFlags::MASK_ADD;
            let watch = inotify::add_watch(&*self.fd, directory, flags)?;
            self.watchers.entry(watch).or_default().entry(name.clone()).or_default().push(id);
            changes.watches.push((watch, name));
            Ok(())
        };
        let (steps, end) = trace(&changes.absolute);
        let mut outcome = Ok(());
        for (directory, name) in steps {
            let flags = if directory.join(&name) == end { changed } else { replaced };
            // One on the way that may be passed through but not read is no reason to refuse.
            outcome = watch(&directory, Some(name), flags);
        }
        if end.is_dir() { watch(&end, None, changed) } else { outcome }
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
    /// `path` itself is given if it, or a directory or link on the way to it, is replaced, goes or
    /// comes back, and if too much changed to list. The watch stays with the path.
    pub fn add_path(
        &mut self,
        path: impl AsRef<Path>,
        mut callback: impl FnMut(&mut Self, Vec<PathBuf>) -> Outcome + 'static,
    ) -> io::Result<SourceId> {
        let path = path.as_ref();
        let failed = |error: io::Error| {
            io::Error::new(error.kind(), format!("cannot watch {path:?}: {error}"))
        };
        let absolute = std::path::absolute(path).map_err(failed)?;
        let changes = Changes {
            path: path.to_owned(),
            absolute,
            watches: Vec::new(),
            changed: BTreeSet::new(),
        };
        let callback = move |event_loop: &mut Self, news| match news {
            News::Paths(paths) => callback(event_loop, paths),
            _ => Ok(()),
        };
        let id =
            self.add(Trigger::Path(changes), Action::Callback(Box::new(callback)), Mode::On)?;
        self.watch_path(id).map(|()| id).map_err(|error| {
            self.remove(id);
            failed(error)
        })
    }

    fn watch_path(&mut self, id: SourceId) -> io::Result<()> {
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
        paths.follow(id, changes)
    }

    /// Hands the kernel's events to their sources, and makes the armed ones ready.
    pub(super) fn read_path_changes(&mut self) -> io::Result<()> {
        let Some(Paths { fd, watchers }) = &self.paths else { return Ok(()) };
        // Sources whose path may lead elsewhere now, so that names from the old place would be false.
        let mut astray = HashSet::new();
        let mut note = |id: &SourceId, name: Option<&OsStr>, replaced: bool| {
            if astray.contains(id) {
                return;
            }
            astray.extend(replaced.then_some(*id));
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
            let replaced = !event.events().intersects(ReadFlags::MODIFY | ReadFlags::ATTRIB);
            match (
                watchers.get(&event.wd()),
                event.file_name().map(|it| OsStr::from_bytes(it.to_bytes())),
            ) {
                _ if event.events().contains(ReadFlags::QUEUE_OVERFLOW) => {
                    watchers
                        .values()
                        .flat_map(HashMap::values)
                        .flatten()
                        .for_each(|id| note(id, None, true));
                }
                (Some(names), Some(name)) => {
                    names
                        .get(&None)
                        .into_iter()
                        .flatten()
                        .for_each(|id| note(id, Some(name), false));
                    names
                        .get(&Some(name.to_owned()))
                        .into_iter()
                        .flatten()
                        .for_each(|id| note(id, None, replaced));
                }
                (Some(names), None) if event.events().contains(ReadFlags::UNMOUNT) => {
                    names.values().flatten().for_each(|id| note(id, None, true))
                }
                _ => {}
            }
        }
        for id in astray {
            match self.watch_path(id) {
                Err(error) if !matches!(error.kind(), NotFound | NotADirectory) => {
                    self.fail(id, format!("its path can no longer be watched: {error}"));
                }
                _ => {}
            }
        }
        Ok(())
    }
}
