//! Watched paths, in the event loop on its own.

use std::fs::{create_dir_all, remove_dir_all, rename, write};
use std::path::{Path, PathBuf};

use ek_core::reactor::EventLoop;
use ek_tests::*;

/// A loop that watches one path.
struct Watching(EventLoop, Trace<PathBuf>);

impl Watching {
    fn new(path: &Path) -> Self {
        let (mut event_loop, changed) = (EventLoop::new().unwrap(), Trace::<PathBuf>::default());
        let noted = changed.clone();
        let note = move |_: &mut EventLoop, paths: Vec<PathBuf>| {
            paths.into_iter().for_each(|path| noted.push(path));
            Ok(())
        };
        event_loop.add_path(path, note).unwrap();
        Self(event_loop, changed)
    }

    /// Makes a change, and waits until it is told of this path.
    #[track_caller]
    fn hears(&mut self, path: PathBuf, change: impl FnOnce() -> std::io::Result<()>) {
        while self.0.run(Some(BRIEFLY)).unwrap() > 0 {}
        let before = self.1.all().len();
        change().unwrap();
        while !self.1.all()[before..].contains(&path) {
            assert_ne!(self.0.run(Some(PATIENCE)).unwrap(), 0, "{path:?}: {:?}", self.1.all());
        }
    }
}

#[test]
fn a_file_is_heard_of_when_it_is_made_written_and_saved_by_renaming() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    let mut watching = Watching::new(&at("file"));
    for _ in 0..2 {
        watching.hears(at("file"), || write(at("file"), "written"));
        watching.hears(at("file"), || write(at("new"), "").and(rename(at("new"), at("file"))));
    }
    assert!(watching.1.all().iter().all(|path| *path == at("file")));
}

fn a_directory_is_heard_of_by_its_entries_and_when_it_goes_and_comes_back(
    take_away: impl Fn(&Path, &str) -> std::io::Result<()>,
) {
    let folder = tempfile::tempdir().unwrap();
    let etc = folder.path().join("a").join("etc");
    create_dir_all(&etc).unwrap();
    let mut watching = Watching::new(&etc);
    for name in ["first", "second"] {
        watching.hears(etc.join(name), || write(etc.join(name), "x"));
        watching.hears(etc.clone(), || take_away(&etc, name));
        watching.hears(etc.clone(), || create_dir_all(&etc));
    }
}

#[test]
fn a_directory_may_be_moved_away() {
    a_directory_is_heard_of_by_its_entries_and_when_it_goes_and_comes_back(|etc, name| {
        rename(etc, etc.with_file_name(name))
    });
}

#[test]
fn a_directory_may_be_deleted() {
    a_directory_is_heard_of_by_its_entries_and_when_it_goes_and_comes_back(|etc, _| {
        remove_dir_all(etc)
    });
}

/// inotify has an event ready as soon as the change has been made, so these can expect exact lists.
#[cfg(target_os = "linux")]
mod exactly {
    use std::cell::RefCell;
    use std::rc::Rc;

    use ek_core::reactor::Mode;

    use super::*;

    fn turns(event_loop: &mut EventLoop, count: usize) {
        (0..count).for_each(|_| _ = event_loop.run(Some(std::time::Duration::ZERO)).unwrap());
    }

    #[test]
    fn a_file_is_followed_through_renames_and_links_and_a_directory_by_its_entries() {
        let (mut event_loop, folder) = (EventLoop::new().unwrap(), tempfile::tempdir().unwrap());
        let at = |name: &str| folder.path().join(name);
        std::fs::write(at("target"), "").unwrap();
        std::os::unix::fs::symlink("target", at("link")).unwrap();
        let changed = Rc::new(RefCell::new(Vec::new()));
        let ids =
            [("file", at("file")), ("link", at("link")), ("folder", folder.path().to_owned())].map(
                |(source, path)| {
                    let changed = changed.clone();
                    let note =
                        move |_: &mut EventLoop, paths: Vec<std::path::PathBuf>| {
                            changed.borrow_mut().extend(paths.iter().map(|it| {
                                format!("{source}: {}", it.file_name().unwrap().display())
                            }));
                            Ok(())
                        };
                    event_loop.add_path(path, note).unwrap()
                },
            );
        let changes = |event_loop: &mut EventLoop| {
            turns(event_loop, 2);
            changed.take()
        };
        for _ in 0..2 {
            std::fs::write(at("new"), "saved").unwrap();
            std::fs::rename(at("new"), at("file")).unwrap();
            assert_eq!(changes(&mut event_loop), ["file: file", "folder: file", "folder: new"]);
        }
        event_loop.remove(ids[2]);
        event_loop.set_mode(ids[0], Mode::Off).unwrap();
        std::fs::remove_file(at("file")).unwrap();
        std::fs::write(at("target"), "changed").unwrap();
        assert_eq!(changes(&mut event_loop), ["link: link"]);
        event_loop.set_mode(ids[0], Mode::On).unwrap();
        assert_eq!(changes(&mut event_loop), ["file: file"]);
    }

    #[test]
    fn a_path_is_followed_when_a_directory_or_link_on_the_way_to_it_is_replaced() {
        let (mut event_loop, folder) = (EventLoop::new().unwrap(), tempfile::tempdir().unwrap());
        let at = |name: &str| folder.path().join(name);
        let point_at = |release: &str| {
            std::os::unix::fs::symlink(release, at("next")).unwrap();
            rename(at("next"), at("current")).unwrap();
        };
        ["a/etc", "b/etc"].iter().for_each(|it| create_dir_all(at(it)).unwrap());
        point_at("a");
        let changed = Rc::new(RefCell::new(Vec::new()));
        let noted = changed.clone();
        let note = move |_: &mut EventLoop, paths| {
            noted.borrow_mut().extend(paths);
            Ok(())
        };
        event_loop.add_path(at("current/etc"), note).unwrap();
        let mut after = |change: &dyn Fn()| -> Vec<std::path::PathBuf> {
            change();
            turns(&mut event_loop, 2);
            changed.take()
        };
        let touch = |name: &str| write(at(name), "x").unwrap();
        assert_eq!(after(&|| point_at("b")), [at("current/etc")]);
        assert_eq!(after(&|| _ = ["a/etc/old", "b/etc/new"].map(touch)), [at("current/etc/new")]);
        let move_away = || {
            rename(at("b"), at("moved")).unwrap();
            touch("moved/etc/gone");
        };
        assert_eq!(after(&move_away), [at("current/etc")]);
        assert!(after(&|| remove_dir_all(at("moved")).unwrap()).is_empty());
        assert_eq!(after(&|| create_dir_all(at("b/etc")).unwrap()), [at("current/etc")]);
        assert_eq!(after(&|| touch("b/etc/back")), [at("current/etc/back")]);
    }
}
