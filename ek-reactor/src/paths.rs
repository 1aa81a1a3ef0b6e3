//! Changes to files, through one set of watched directories for the whole loop.
//!
//! A file is watched through its directory. Editors save by renaming a new file over the old, and a
//! watch on the file itself would stay with the old one. The same goes for each directory and link
//! on the way to it, so all of them are watched, and the path is traced anew when one is replaced.
//! Where watches are costly, only the links and the last two directories are.

use std::collections::{BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Component, Path, PathBuf};

use crate::change::{Change, DirectoryId};
use crate::sys::{Directories, WATCHES_ALL_THE_WAY, name_key};
use crate::{Poll, SourceId};

const TOKEN: usize = usize::MAX - 2;
/// Past this many changed entries, a directory is reported as a whole.
const MOST_CHANGES: usize = 1024;

/// As many links as Linux follows in one path.
const MOST_LINKS: usize = 40;

/// For each directory, the sources that want all of it (`None`) or the entry of one name.
type Watchers = HashMap<DirectoryId, HashMap<Option<OsString>, Vec<SourceId>>>;

pub(crate) struct Paths {
    directories: Directories,
    watchers: Watchers,
}

/// One source's path, and what has changed since it was last dispatched.
pub(crate) struct Changes {
    path: PathBuf,
    /// Fixed when the watch is made, since the working directory may change.
    absolute: PathBuf,
    watches: Vec<(DirectoryId, Option<OsString>)>,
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
        match Path::new(&name).components().next() {
            Some(Component::Prefix(_) | Component::RootDir) => at.push(name),
            Some(Component::CurDir) => {}
            Some(Component::ParentDir) => {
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
        Ok(Self { directories: Directories::new(poll, TOKEN)?, watchers: Watchers::new() })
    }

    /// Reads the system's events, and calls `changed` for each source that one concerns. It is
    /// given the entry that changed, if the source watches a directory, and whether the path was
    /// replaced.
    pub(crate) fn read_events(
        &self,
        mut changed: impl FnMut(SourceId, Option<&OsStr>, bool),
    ) -> io::Result<()> {
        self.directories.read(|change| match change {
            Change::Entry { directory, name, is_replaced } => {
                let Some(names) = self.watchers.get(&directory) else { return };
                let watching = |key| names.get(&key).map(Vec::as_slice).unwrap_or_default();
                for &id in watching(None) {
                    changed(id, Some(name), false);
                }
                for &id in watching(Some(name_key(name))) {
                    changed(id, None, is_replaced);
                }
            }
            Change::Gone(directory) => {
                let names = self.watchers.get(&directory).into_iter();
                names.flat_map(HashMap::values).flatten().for_each(|&id| changed(id, None, true));
            }
            Change::Unknown => {
                let names = self.watchers.values();
                names.flat_map(HashMap::values).flatten().for_each(|&id| changed(id, None, true));
            }
        })
    }

    /// Watches as much of the way to a path as exists now. Fails if the last directory does not.
    pub(crate) fn follow(&mut self, id: SourceId, changes: &mut Changes) -> io::Result<()> {
        self.forget(id, changes);
        changes.watches.clear();
        let mut watch = |directory: &Path, name: Option<OsString>, wants_writes| {
            let watch = self.directories.add(directory, wants_writes)?;
            self.watchers.entry(watch).or_default().entry(name.clone()).or_default().push(id);
            changes.watches.push((watch, name));
            Ok(())
        };
        let (steps, end) = trace(&changes.absolute);
        let mut outcome = Ok(());
        for (at, (directory, name)) in steps.iter().enumerate() {
            let entry = directory.join(name);
            let is_plain = || entry.symlink_metadata().is_ok_and(|it| it.is_dir());
            // On macOS `/tmp`, `/var` and `/etc` are links, and a watch on the root hears of the whole disk.
            let is_worth_it =
                || directory.parent().is_some() && (at + 2 >= steps.len() || !is_plain());
            if WATCHES_ALL_THE_WAY || at + 1 == steps.len() || is_worth_it() {
                // One on the way that may be passed through but not read is no reason to refuse.
                outcome = watch(directory, Some(name_key(name)), entry == end);
            }
        }
        if end.is_dir() { watch(&end, None, true) } else { outcome }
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
                self.directories.remove(*watch);
            }
        }
    }
}
