//! Changes to files, through one inotify descriptor for the whole loop.
//!
//! A file is watched through its directory. Editors save by renaming a new file over the old, and a
//! watch on the file itself would stay with the old one. The same goes for each directory and link
//! on the way to it, so all of them are watched, and the path is traced anew when one is replaced.

use std::collections::{BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use crate::{Interest, Poll, Registered, SourceId};

const TOKEN: usize = usize::MAX - 2;
/// Past this many changed entries, a directory is reported as a whole.
const MOST_CHANGES: usize = 1024;
/// How many events are read in one iteration, so that a storm of them cannot hold up the loop.
const READS_PER_ITERATION: usize = 4096;

/// As many links as Linux follows in one path.
const MOST_LINKS: usize = 40;

/// For each directory, the sources that want all of it (`None`) or the entry of one name.
type Watchers = HashMap<i32, HashMap<Option<OsString>, Vec<SourceId>>>;

pub(crate) struct Paths {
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
    pub(crate) fn new(path: &Path) -> io::Result<Self> {
        Ok(Self {
            path: path.to_owned(),
            absolute: std::path::absolute(path)?,
            watches: Vec::new(),
            changed: BTreeSet::new(),
        })
    }

    /// Records a change to the entry `name` of the watched directory, or else to the path itself.
    pub(crate) fn note(&mut self, name: Option<&OsStr>) {
        let path = match name {
            Some(name) => self.path.join(name),
            None => self.path.clone(),
        };
        note_change(&mut self.changed, &self.path, path);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.changed.is_empty()
    }

    pub(crate) fn take(&mut self) -> Vec<PathBuf> {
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
    let mut steps = Vec::new();
    let mut at = PathBuf::new();
    let mut left = backwards(absolute);
    let mut links = 0;
    while let Some(name) = left.pop() {
        match name.to_str() {
            Some("/") => at = name.into(),
            Some(".") => {}
            Some("..") => {
                at.pop();
            }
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
    pub(crate) fn new(poll: &Poll) -> io::Result<Self> {
        let fd = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        Ok(Self { fd: poll.register(fd, TOKEN, Interest::Read)?, watchers: Watchers::new() })
    }

    /// Reads the kernel's events, and calls `changed` for each source that one concerns. It is
    /// given the entry that changed, if the source watches a directory, and whether the path was
    /// replaced.
    pub(crate) fn read_events(
        &self,
        mut changed: impl FnMut(SourceId, Option<&OsStr>, bool),
    ) -> io::Result<()> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(&*self.fd, &mut buffer);
        let mut reads = 0;
        while reads < READS_PER_ITERATION || !reader.is_buffer_empty() {
            reads += 1;
            let event = match reader.next() {
                Err(rustix::io::Errno::AGAIN) => break,
                Err(rustix::io::Errno::INTR) => continue,
                event => event?,
            };
            let flags = event.events();
            if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
                for &id in self.watchers.values().flat_map(HashMap::values).flatten() {
                    changed(id, None, true);
                }
                continue;
            }
            let Some(names) = self.watchers.get(&event.wd()) else { continue };
            if let Some(name) = event.file_name() {
                let name = OsStr::from_bytes(name.to_bytes());
                let replaced = !flags.intersects(ReadFlags::MODIFY | ReadFlags::ATTRIB);
                let watching = |key| names.get(&key).map(Vec::as_slice).unwrap_or_default();
                for &id in watching(None) {
                    changed(id, Some(name), false);
                }
                for &id in watching(Some(name.to_owned())) {
                    changed(id, None, replaced);
                }
            } else if flags.contains(ReadFlags::UNMOUNT) {
                for &id in names.values().flatten() {
                    changed(id, None, true);
                }
            }
        }
        Ok(())
    }

    /// Watches as much of the way to a path as exists now. Fails if the last directory does not.
    pub(crate) fn follow(&mut self, id: SourceId, changes: &mut Changes) -> io::Result<()> {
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

    pub(crate) fn forget(&mut self, id: SourceId, changes: &Changes) {
        for (watch, name) in &changes.watches {
            let Some(names) = self.watchers.get_mut(watch) else { continue };
            if let Some(ids) = names.get_mut(name) {
                ids.retain(|it| *it != id);
                if ids.is_empty() {
                    names.remove(name);
                }
            }
            if names.is_empty() {
                self.watchers.remove(watch);
                // The kernel has removed it already if the directory is gone.
                let _ = inotify::remove_watch(&*self.fd, *watch);
            }
        }
    }
}
