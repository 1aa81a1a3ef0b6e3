//! Changes to directories' entries, through one inotify descriptor.

use std::ffi::{OsStr, OsString};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use crate::change::{Change, DirectoryId};
use crate::{Interest, Poll, Registered};

/// A watch costs so little that each directory on the way to a path has one.
pub(crate) const WATCHES_ALL_THE_WAY: bool = true;
/// How many events are read in one iteration, so that a storm of them cannot hold up the loop.
const READS_PER_ITERATION: usize = 4096;

/// It is equal for all the names of one entry.
pub(crate) fn name_key(name: &OsStr) -> OsString {
    name.to_owned()
}

pub(crate) struct Directories(Registered<OwnedFd>);

impl Directories {
    pub(crate) fn new(poll: &Poll, token: usize) -> io::Result<Self> {
        let fd = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        Ok(Self(poll.register(fd, token, Interest::Read)?))
    }

    /// Watches for entries that are replaced, and if it `wants_writes` for those that are changed.
    pub(crate) fn add(&mut self, directory: &Path, wants_writes: bool) -> io::Result<DirectoryId> {
        let mut flags = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        flags.set(WatchFlags::MODIFY | WatchFlags::ATTRIB, wants_writes);
        let flags = flags | WatchFlags::ONLYDIR | WatchFlags::MASK_ADD;
        Ok(inotify::add_watch(&*self.0, directory, flags)?)
    }

    pub(crate) fn remove(&mut self, directory: DirectoryId) {
        // The kernel has removed it already if the directory is gone.
        let _ = inotify::remove_watch(&*self.0, directory);
    }

    pub(crate) fn read(&self, mut changed: impl FnMut(Change<'_>)) -> io::Result<()> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(&*self.0, &mut buffer);
        let mut reads = 0;
        while reads < READS_PER_ITERATION || !reader.is_buffer_empty() {
            reads += 1;
            let event = match reader.next() {
                Err(rustix::io::Errno::AGAIN) => break,
                Err(rustix::io::Errno::INTR) => continue,
                event => event?,
            };
            let (directory, flags) = (event.wd(), event.events());
            if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
                changed(Change::Unknown);
            } else if let Some(name) = event.file_name() {
                let name = OsStr::from_bytes(name.to_bytes());
                let is_replaced = !flags.intersects(ReadFlags::MODIFY | ReadFlags::ATTRIB);
                changed(Change::Entry { directory, name, is_replaced });
            } else if flags.contains(ReadFlags::UNMOUNT) {
                changed(Change::Gone(directory));
            }
        }
        Ok(())
    }
}
